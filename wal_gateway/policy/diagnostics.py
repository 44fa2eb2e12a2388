"""What is wrong with a rule file, and where, in the manner of a compiler."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

import attrs

from wal_gateway.errors import PolicyError
from wal_gateway.text import visible

_SHOWN_AROUND = 100
_SHOWN_PROBLEMS = 200
# Spaces, dashes, quotes, and the full-width forms of ASCII.
_LOOK_ALIKE = re.compile(r"[\xa0\u2000-\u201f\u202f\u2212\u3000\uff01-\uff5e]")


def character_name(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def look_alike(text: str) -> str | None:
    """Names the first character that a web page or a word processor puts for a plain one."""
    found = _LOOK_ALIKE.search(text)
    return found and character_name(found[0])


@attrs.frozen(order=True)
class Position:
    """`line` and `column` count from 1. `text` is the whole source line."""

    file: str
    line: int
    column: int
    text: str = attrs.field(default="", repr=False)

    def __str__(self) -> str:
        return f"{visible(self.file)}:{self.line}:{self.column}"


@attrs.frozen(order=True)
class Problem:
    position: Position
    message: str = attrs.field(converter=visible)
    suggestion: str = attrs.field(converter=visible)
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        at = self.position
        start = max(at.column - 1 - _SHOWN_AROUND, 0)
        before = ("..." if start else "") + visible(at.text[start : at.column - 1])
        after = visible(at.text[at.column - 1 :][:_SHOWN_AROUND])
        margin = " " * len(str(at.line))
        return (
            f"{at}: {self.severity}: {self.message}\n"
            f" {at.line} | {before}{after}\n"
            f" {margin} | {' ' * _width(before)}^\n"
            f" {margin} = {self.suggestion}"
        )


class InvalidPolicy(PolicyError):
    """The rule files were read, and `problems` is all that is wrong with them."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems), key=_order))
        count = f"{len(self.problems)} error{'s' if len(self.problems) > 1 else ''}"
        summary = f"The policy has {count}, so none of it was loaded."
        if len(self.problems) > _SHOWN_PROBLEMS:
            summary += f" The first {_SHOWN_PROBLEMS} are shown."
        super().__init__("\n\n".join([*map(str, self.problems[:_SHOWN_PROBLEMS]), summary]))

    def __reduce__(self) -> tuple[type["InvalidPolicy"], tuple[tuple[Problem, ...]]]:
        return InvalidPolicy, (self.problems,)


class Problems(list[Problem]):
    def add(self, position: Position, message: str, suggestion: str) -> None:
        self.append(Problem(position, message, suggestion))


class Unevaluable(Exception):
    """A rule cannot be evaluated for a call. The message says why, and holds no values."""


class Unreadable(Unevaluable):
    """A condition holds only if a command line that cannot be read is taken to match."""


def _order(problem: Problem) -> tuple[str, int, int, str, str]:
    """As the classes compare, and many times faster."""
    at = problem.position
    return at.file, at.line, at.column, problem.message, problem.suggestion


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
