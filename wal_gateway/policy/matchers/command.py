"""The `command` matcher: the leading words of each simple command in a shell line."""

import functools
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import attrs

from wal_gateway.policy.matchers.base import ArgumentMatcher, BadPattern, Files, texts_of
from wal_gateway.policy.matchers.shell import programs
from wal_gateway.policy.matchers.shell.disk import Disk
from wal_gateway.policy.matchers.shell.model import Command, Reading, Word, program_name
from wal_gateway.policy.model import MatchResult

# Patterns for a redirection, for setting a variable, and for a folder of installed programs.
_MARK = re.compile(r"[<>]|[A-Za-z_][A-Za-z0-9_]*=|\.?venv/bin/|node_modules/\.bin/")
_END = " $"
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
        names = {program_name(each) for each in found}
        return Unreadable(
            frozenset({*found, *names, *(name.partition(".")[0] for name in names if "-" in name)}),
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
    # Narrowly, nothing but options may follow its words.
    is_closed: bool = False

    def test(self, item: Item, *, broad: bool) -> MatchResult:
        if isinstance(item, Unreadable):
            return self._appears_in(item) if broad else MatchResult.NO
        if broad:
            return self._may_be(item)
        forms = ((item.words, range(0)), *item.forms)
        return MatchResult.of(
            any(self._starts(w) for w, unfit in forms if len(self.words) not in unfit)
        )

    def _starts(self, words: tuple[Word, ...]) -> bool:
        if words[: len(self.words)] != self.words:
            return False
        rest = words[len(self.words) :] if self.is_closed else ()
        return all(
            w.is_known and w.text.startswith("-") and w.text not in ("-", "--") for w in rest
        )

    def _appears_in(self, line: Unreadable) -> MatchResult:
        appears = self.fragments <= line.fragments and self._has_options(line.options)
        return MatchResult.YES if appears else MatchResult.UNREADABLE

    def _may_be(self, command: Command) -> MatchResult:
        name = program_name(command.words[0].text)
        if self.program not in (name, name.partition(".")[0] if command.is_module else name):
            return MatchResult.NO
        arguments = command.words[1:]
        texts = [word.text.casefold() for word in arguments]
        leading = _leading(texts)
        if self._has_operands(texts, leading):
            others = [word for at, word in enumerate(arguments, 1) if at not in command.values]
            given = [*(word.text for word in others), *command.aliases]
            if self._has_options(_options(map(str.casefold, given))):
                return MatchResult.YES
            doubtful: Sequence[Word] = [word for word in others if _may_be_option(word)]
        elif self.operands[0] in texts[:leading]:
            doubtful = arguments
        else:
            doubtful = arguments[:leading]
        return MatchResult.NO if all(word.is_known for word in doubtful) else MatchResult.UNREADABLE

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
        first, *rest = (word.text for word in _words(pattern))
        if broad and first.endswith("/"):
            raise BadPattern("a folder can only be allowed; name a program, which matches anywhere")
        runs_script = first in ("sh", "bash", "dash", "zsh", "source", ".") and not any(
            text.startswith("-") or programs.ACTIVATE.fullmatch(text) for text in rest
        )
        if (runs_script or programs.OPAQUE.fullmatch(program_name(first))) and not broad:
            raise BadPattern(
                "this program can run any other, so a line that uses it is never allowed by "
                "`command`; name the program that it runs, or match the whole line with `text`"
            )

    def compile(self, pattern: str, base_dir: str) -> CommandPattern:
        words = _words(pattern)
        program = program_name(words[0].text)
        texts = [word.text for word in words[1:]]
        operands = tuple(text.casefold() for text in texts if not _is_option(text))
        # A redirection has no word, and would otherwise be found in every line.
        fragments = frozenset(_FRAGMENT.findall(" ".join([program, *operands])) or [program])
        options = _required_options(texts)
        return CommandPattern(words, program, operands, options, fragments, pattern.endswith(_END))

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Item]:
        from wal_gateway.policy.matchers.shell.reader import MAX_LINE_CHARS

        if sum(map(len, texts)) > MAX_LINE_CHARS:
            yield Unreadable.of(" ".join(texts))
            return
        # `["ls", "reboot"]` may be two lines or one argv. Only a deny can take it both ways.
        for line in (*texts, shlex.join(texts)) if broad and len(texts) > 1 else texts:
            yield from items_of(_read(line), line)


def items_of(reading: Reading, line: str) -> Iterator[Item]:
    yield from reading.commands
    if reading.doubts:
        yield _unreadable(line)


def caught(matcher: ArgumentMatcher, items: Iterable[Item]) -> list[str]:
    """The patterns of a deny or an ask that match, as they were written."""
    hits = [item for item in items if matcher.match([item], broad=True) is MatchResult.YES]
    return [text for item in hits for text in _matching(matcher.patterns, item)[:1]]


def uncovered(matcher: ArgumentMatcher, commands: Iterable[Command]) -> list[str]:
    """What an allow lacks. A command is cut after the first word that no pattern has there."""
    names = []
    for command in commands:
        if matcher.match([command], broad=False) is MatchResult.YES:
            continue
        if excepted := _matching(matcher.excepts, command):
            names.append(excepted[0])
        elif any(each.test(command, broad=False) is MatchResult.YES for each in matcher.patterns):
            names += uncovered(matcher, command.needs)
        else:
            names.append(_start_of(command, matcher.patterns))
    return names


def _matching(patterns: Iterable[Any], item: Item) -> list[str]:
    hits = (each for each in patterns if each.test(item, broad=True) is MatchResult.YES)
    return [" ".join(word.text for word in each.words) for each in hits]


def _start_of(command: Command, patterns: Sequence[Any]) -> str:
    def shared(words: tuple[Word, ...]) -> int:
        counts = ((n, each.words) for each in patterns for n in range(len(each.words) + 1))
        return max((n for n, start in counts if start[:n] == words[:n]), default=0)

    # Longer forms have its launcher, and the others only leave out a folder or a leading option.
    forms = [form for form, _ in command.forms if len(form) <= len(command.words)]
    words = max([command.words, *forms], key=shared)
    return " ".join(re.sub("(?s)(?<=[=:]).*", "", word.text) for word in words[: shared(words) + 1])


def foreign_items(value: object) -> list[Item]:
    """Of a line for another shell, such as PowerShell."""
    return [_unreadable(" ".join(texts_of(value, CommandKind.max_chars)))]


# Each of a call's rules asks about the same line.
_unreadable = functools.lru_cache(maxsize=4)(Unreadable.of)


@functools.lru_cache(maxsize=4)
def _read(line: str) -> Reading:
    from wal_gateway.policy.matchers.shell.reader import read_line

    return read_line(line, Disk())


def _words(pattern: str) -> tuple[Word, ...]:
    if _MARK.fullmatch(pattern):
        return (Word(pattern),)
    pattern = pattern.removesuffix(_END)
    bare = re.sub(r"""'[^']*'|"[^"$`\\]*\"""", "q", pattern)
    if re.search(r"[|&;()<>]", bare):
        raise BadPattern(
            "a pattern is the first words of one command, with no pipe, list or redirect; "
            "write a pattern for each command, or match the whole line with `text`"
        )
    if re.search(r"""['"\\`$#]|^!""", bare) or not bare.strip():
        raise BadPattern(
            "write a program and its first arguments, such as `git push`; close every quote, "
            "and put `$`, `#`, backslashes and backticks in single quotes"
        )
    if re.match(r"\w+\+?=", bare):
        raise BadPattern(
            "a pattern starts with the program; remove the assignment, and list `NAME=` by itself"
        )
    if any(word != "[" and re.search(r"[*?\[]|\{.*(,|\.\.)", word) for word in bare.split()):
        raise BadPattern(
            "a pattern has no wildcards: `git push` already matches whatever follows it; "
            "list each alternative, or quote the character if it is meant literally"
        )
    words = tuple(map(Word, shlex.split(pattern)))
    if _is_option(words[0].text) or not program_name(words[0].text):
        raise BadPattern("a pattern starts with the program, as in `git push --force`")
    return words


def _may_be_option(word: Word) -> bool:
    if word.found or word.certainty == "number":
        return False
    return word.certainty != "glob" or bool(_OPEN_START.match(word.text))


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
