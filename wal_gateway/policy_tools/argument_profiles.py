"""The narrowest simple constraint that covers the values which one argument was given."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import attrs

# With more patterns than this an argument is taken to be free, and gets no constraint.
_MAX_PATTERNS = 12
_MAX_TEXT_LENGTH = 1000
_NAMES_A_PATH = re.compile(r"(^|_)(path|file|filename|dir|directory|folder)s?$", re.IGNORECASE)
_NAMES_A_COMMAND = re.compile(r"(^|_)(command|cmd)$", re.IGNORECASE)
_URL = re.compile(r"https?://([\w.-]+)(?::\d+)?(?:[/?#]\S*)?", re.ASCII)
_ADDRESS = re.compile(r"[\w.+-]+@([\w.-]+)", re.ASCII)
_SIMPLE_COMMAND = re.compile(r"(\w[\w.-]*(?: [a-z][a-z-]*\b(?![./_=]))?)[\w ./=:,@+-]*", re.ASCII)
_WORD = re.compile(r"[A-Za-z_-]{1,32}")


def _folder_of(path: str) -> str:
    folder = re.sub(r"[*?\[{}]", r"[\g<0>]", os.path.dirname(os.path.normpath(path)))
    return f"{folder.rstrip('/')}/**" if folder.strip("/") else f"{folder or './'}*"


def _outermost(folders: set[str]) -> set[str]:
    """`a/**` makes `a/b/**` needless."""
    trees = {each.removesuffix("**") for each in folders if each.endswith("/**")}
    return {f for f in folders if not any(f.startswith(t) and f != f"{t}**" for t in trees)}


def _found_by(pattern: re.Pattern[str], prefix: str = "") -> Callable[[str], str | None]:
    return lambda text: prefix + found[1] if (found := pattern.fullmatch(text)) else None


_PATTERN_MAKERS: dict[str, Callable[[str], str | None]] = {
    "host": _found_by(_URL),
    "email": _found_by(_ADDRESS, "*@"),
    "command": _found_by(_SIMPLE_COMMAND),
    "path": _folder_of,
    "text": lambda text: text if _WORD.fullmatch(text) else None,
}


@attrs.define
class Profile:
    name: str
    seen: int = 0
    _numbers: int = 0
    _lowest: Decimal = Decimal(0)
    _highest: Decimal = Decimal(0)
    # The patterns of each kind of matcher that has fitted every value so far.
    _patterns: dict[str, set[str]] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._patterns = {kind: set() for kind in _PATTERN_MAKERS}
        for kind, names in (("path", _NAMES_A_PATH), ("command", _NAMES_A_COMMAND)):
            if not names.search(self.name):
                del self._patterns[kind]

    def add(self, value: Any) -> None:
        self.seen += 1
        if type(value) in (int, float, Decimal) and (number := Decimal(str(value))).is_finite():
            self._numbers += 1
            self._lowest, self._highest = min(self._lowest, number), max(self._highest, number)
        for text in value if isinstance(value, list) and value else [value]:
            usable = isinstance(text, str) and 0 < len(text) <= _MAX_TEXT_LENGTH
            for kind in list(self._patterns):
                pattern = _PATTERN_MAKERS[kind](text) if usable else None
                if pattern is None or len(self._patterns[kind]) > _MAX_PATTERNS:
                    del self._patterns[kind]
                elif kind == "path":
                    self._patterns[kind] = _outermost({*self._patterns[kind], pattern})
                else:
                    self._patterns[kind].add(pattern)

    def condition(self) -> str | None:
        """For a quantity. An id is a number too, but its size says nothing."""
        is_id = re.search(r"(^|_)(ids?|number|no)$|Id$", self.name)
        if self._numbers < self.seen or is_id or max(self._highest, -self._lowest) >= 10**15:
            return None
        low, high = math.floor(self._lowest), math.ceil(self._highest)
        return f"args.{self.name} >= {low} && args.{self.name} <= {high}"

    def matcher(self) -> str | None:
        for kind, patterns in self._patterns.items():
            # A word counts as one of a fixed set only if the same few came again and again.
            if len(patterns) <= (self.seen // 3 if kind == "text" else _MAX_PATTERNS):
                return f"{{{kind}: {as_yaml(sorted(patterns))}}}"
        return None


def as_yaml(value: object) -> str:
    """JSON is YAML, and its quoting keeps a recorded value from becoming a key or a tag."""
    text = json.dumps(value, ensure_ascii=False, default=float)
    if text.isprintable() and unicodedata.is_normalized("NFC", text):
        return text
    # A rule file takes an odd space or a separate accent only as an escape.
    return text.encode("ascii", "backslashreplace").decode()
