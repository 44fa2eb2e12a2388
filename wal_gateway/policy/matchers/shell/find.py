"""`find`, whose arguments are an expression and not options."""

import itertools
import re
from collections.abc import Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.shell.disk import joined
from wal_gateway.policy.matchers.shell.model import Search, Word
from wal_gateway.policy.matchers.shell.operands import Operands
from wal_gateway.policy.matchers.shell.programs import PROGRAMS
from wal_gateway.policy.matchers.shell.syntax import CannotRead

_FIND = PROGRAMS["find"]
# Over one letter for each part: `n` tests the name, `x` acts, and `t` is any other test.
_NARROWED = re.compile(r"(?:!?t)*(n|\(n(?:on)*\))(?:!?[tn]|x)*")
_LETTERS = {"(": "(", ")": ")", "!": "!", "-not": "!", "-o": "o", "-or": "o", ",": "o"}


@attrs.frozen
class Found:
    # The commands that it runs, and the words that it prints, if it prints only names.
    commands: list[tuple[Word, ...]]
    output: list[Word] | None


def read_find(words: Sequence[Word], operands: Operands) -> Found:
    if not all(word.is_known or word.text[:1].isalnum() for word in words):
        raise CannotRead("a value that is known only when the line runs")
    rest = list(itertools.dropwhile(lambda word: re.fullmatch("-[HLPEXdsx]", word.text), words[1:]))
    starts = list(itertools.takewhile(lambda word: not re.match(r"-|[(!]$", word.text), rest))
    expression, starts = iter(rest[len(starts) :]), starts or [Word(".")]
    for start in starts:
        operands.path(start, "list")
    outline, names, commands, prints_names = "", {}, [], True
    for word in expression:
        role, letter = _FIND.options.get(word.text), _LETTERS.get(word.text, "t")
        prints_names &= not _FIND.has("alters", {word.text})
        if role == "hidden" or word.text in ("-f", "-D") or not word.is_known:
            raise CannotRead("an option that runs or opens something else")
        if role == "command":
            commands.append(_command(expression))
        elif role == "replace":
            for start in starts:
                operands.path(start, "replace")
        elif role in ("only", "text", "write"):
            value = next(expression, Word(""))
            if role == "write":
                operands.path(value, "write")
            elif role == "only":
                names[len(outline)], letter = value.text, "n"
        outline += "x" if role == "command" or word.text.startswith("-print") else letter
    narrowed = _NARROWED.fullmatch(outline)
    only = tuple(names[at] for at in range(*narrowed.span(1)) if at in names) if narrowed else ()
    # Whatever opens these names follows a link among them.
    follows = any(word.text in ("-L", "-follow") for word in words)
    search = Search("", only, follows_links=follows, opens_links=True)
    folders = (joined(operands.folder, start.text) for start in starts)
    found = [Word("", "words", attrs.evolve(search, folder=folder)) for folder in folders]
    return Found(
        [with_names(each, "{}", found) for each in commands], found if prints_names else None
    )


def with_names(words: Sequence[Word], mark: str, names: Sequence[Word]) -> tuple[Word, ...]:
    def replaced(word: Word) -> Sequence[Word]:
        if word.text == mark:
            return names
        return [Word("", "unknown") if mark in word.text else word]

    return tuple(each for word in words for each in replaced(word))


def _command(expression: Iterator[Word]) -> list[Word]:
    words: list[Word] = []
    for word in expression:
        if word.text == ";" or (word.text == "+" and words[-1:] == [Word("{}")]):
            break
        words.append(word)
    return words
