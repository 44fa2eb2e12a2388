"""The `command` matcher: the leading words of each simple command in a shell line."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.base import BadPattern, Files
from wal_gateway.policy.matchers.shell import Command, Word, program_name, read_line
from wal_gateway.policy.model import MatchResult

MAX_LINE_CHARS = 2**16

_QUOTING = re.compile(r"""\\\n|['"\\]""")
_FRAGMENT = re.compile(r"""[^\s\x00-\x1f'"\\`$#|&;()<>{},=]+""")
# `*.py` can expand to an option, and `src/*.py` cannot.
_OPEN_START = re.compile(r"[-+*?\[{]")
_VALUED_OPTION = re.compile(r"(?<![\w-])-[\w-]++=[\w./:-]++")


@attrs.frozen
class Unreadable:
    """All that is known of a line that cannot be read: the words in it, without case."""

    fragments: frozenset[str]
    options: frozenset[str]

    @staticmethod
    def of(line: str) -> "Unreadable":
        line = line.casefold()
        # A quote or a backslash can join two pieces of a word, or stand between two words.
        found = {*_FRAGMENT.findall(line), *_FRAGMENT.findall(_QUOTING.sub("", line))}
        return Unreadable(
            frozenset({*found, *map(program_name, found)}),
            _options([*found, *_VALUED_OPTION.findall(line)]),
        )


Item = Command | Unreadable


@attrs.frozen
class CommandPattern:
    words: tuple[Word, ...]
    # For broad matching, without case.
    program: str
    operands: tuple[str, ...]
    options: frozenset[str]
    fragments: frozenset[str]

    def test(self, item: Item, *, broad: bool) -> MatchResult:
        if isinstance(item, Unreadable):
            return self._appears_in(item) if broad else MatchResult.NO
        if broad:
            return self._may_be(item)
        return MatchResult.of(item.plain and item.words[: len(self.words)] == self.words)

    def _appears_in(self, line: Unreadable) -> MatchResult:
        appears = self.fragments <= line.fragments and self._has_options(line.options)
        return MatchResult.YES if appears else MatchResult.UNREADABLE

    def _may_be(self, command: Command) -> MatchResult:
        if not command.words or program_name(command.words[0].text) != self.program:
            return MatchResult.NO
        arguments = command.words[1:]
        texts = [word.text.casefold() for word in arguments]
        leading = _leading(texts)
        if self._has_operands(texts, leading):
            if self._has_options(_options(texts)):
                return MatchResult.YES
            doubtful: Sequence[Word] = [word for word in arguments if _OPEN_START.match(word.text)]
        elif self.operands[0] in texts[:leading]:
            doubtful = arguments
        else:
            doubtful = arguments[:leading]
        return MatchResult.UNREADABLE if any(word.expands for word in doubtful) else MatchResult.NO

    def _has_operands(self, texts: Sequence[str], leading: int) -> bool:
        if self.operands and self.operands[0] not in texts[:leading]:
            return False
        remaining = iter(texts)
        return all(operand in remaining for operand in self.operands)

    def _has_options(self, given: Collection[str]) -> bool:
        return all(any(form in given for form in _spellings(option)) for option in self.options)


class CommandKind:
    max_chars = 2**20

    def check(self, pattern: str, *, broad: bool) -> None:
        if _one_command(pattern).launches and not broad:
            raise BadPattern(
                "this program can run any other, so a line that uses it is never allowed by "
                "`command`; name the program that it runs, or match the whole line with `text`"
            )

    def compile(self, pattern: str, base_dir: str) -> CommandPattern:
        words = _one_command(pattern).words
        program = program_name(words[0].text)
        texts = [word.text for word in words[1:]]
        operands = tuple(text.casefold() for text in texts if not _is_option(text))
        fragments = frozenset(_FRAGMENT.findall(" ".join([program, *operands])))
        return CommandPattern(words, program, operands, _required_options(texts), fragments)

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Item]:
        if sum(map(len, texts)) > MAX_LINE_CHARS:
            yield Unreadable.of(" ".join(texts))
            return
        for line in texts:
            yield from _items(read_line(line), line)
        # `["ls", "reboot"]` may be two lines or one argv. Only a deny can take it both ways.
        if broad and len(texts) > 1:
            yield from _items([Command(tuple(map(Word, texts)))], " ".join(texts))


def _items(commands: Sequence[Command] | None, line: str) -> Iterator[Item]:
    yield from commands or ()
    if commands is None or any(command.launches for command in commands):
        yield Unreadable.of(line)


def _one_command(pattern: str) -> Command:
    commands = read_line(pattern)
    bare = re.sub(r"""'[^']*'|"[^"]*\"""", "", pattern)
    if re.search(r"[|&;()<>]", bare):
        raise BadPattern(
            "a pattern is the first words of one command, with no pipe, list or redirect; "
            "write a pattern for each command, or match the whole line with `text`"
        )
    if not commands or not commands[0].words or pattern.startswith("!"):
        raise BadPattern(
            "write a program and its first arguments, such as `git push`; close every quote, "
            "and put `$`, `#`, backslashes and backticks in single quotes"
        )
    [command] = commands
    if not command.plain:
        raise BadPattern("a pattern starts with the program; remove the assignment before it")
    if any(word.expands for word in command.words):
        raise BadPattern(
            "a pattern has no wildcards: `git push` already matches whatever follows it; "
            "list each alternative, or quote the character if it is meant literally"
        )
    if _is_option(command.words[0].text) or not program_name(command.words[0].text):
        raise BadPattern("a pattern starts with the program, as in `git push --force`")
    return command


def _is_option(text: str) -> bool:
    return text.startswith(("-", "+")) and text not in ("-", "+")


def _leading(texts: Sequence[str]) -> int:
    """How many arguments could be the subcommand, which in `git -C x push` is the third."""
    may_be_value = False
    for count, text in enumerate(texts, 1):
        if not (may_be_value or _is_option(text)):
            return count
        may_be_value = _is_option(text) and "=" not in text
    return len(texts)


def _options(texts: Iterable[str]) -> frozenset[str]:
    """Every option that words may give: `-rf` gives `-r` and `-f`, and `--a=b` gives `--a`."""
    found: set[str] = set()
    for text in filter(_is_option, texts):
        found |= {text, text.partition("=")[0]}
        if not text.startswith("--"):
            found |= _letters(text)
    return frozenset(found)


def _required_options(texts: Iterable[str]) -> frozenset[str]:
    """A pattern's options. `-rf` is a group of two, but `-delete` repeats a letter, so is one."""
    found: set[str] = set()
    for text in filter(_is_option, texts):
        is_group = text[1:].isalnum() and len(set(text)) == len(text)
        found |= _letters(text.casefold()) if is_group else {text.casefold()}
    return frozenset(found)


def _letters(group: str) -> set[str]:
    return {group[0] + letter for letter in set(group[1:])}


def _spellings(option: str) -> Iterable[str]:
    """Most programs take any start of a long option for the whole."""
    if not option.startswith("--") or "=" in option or option == "--":
        return (option,)
    return (option[:end] for end in range(len("--x"), len(option) + 1))
