"""What all matchers share: lists, breadth and `except`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.model import MatchResult

MAX_ELEMENTS = 10_000

Item = TypeVar("Item")
Item_contra = TypeVar("Item_contra", contravariant=True)


class BadPattern(ValueError):
    """A pattern is wrong or could never match. The message gives the remedy."""


@attrs.define
class Files:
    """What is known of the files that a call names. `PolicyInput` explains the first two."""

    paths: Mapping[str, Any]
    root: str | None = None
    # The tool is no read, so it may copy, move or delete a folder with all that it holds.
    may_change: bool = False


class Pattern(Protocol[Item_contra]):
    def test(self, item: Item_contra, *, broad: bool) -> MatchResult: ...


class Kind(Protocol[Item]):
    """One matcher. An item is what a pattern is compared with: a path, an address, a command."""

    # The most characters in one argument, over all its elements.
    max_chars: int

    def check(self, pattern: str, *, broad: bool) -> None:
        """Raise `BadPattern` if the pattern is of no use."""
        self.compile(pattern, "")

    def compile(self, pattern: str, base_dir: str) -> Pattern[Item]: ...

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Item]: ...


@attrs.frozen
class ArgumentMatcher:
    _kind: Kind[Any]
    patterns: tuple[Pattern[Any], ...]
    excepts: tuple[Pattern[Any], ...]
    # The patterns and the exceptions, as they were written.
    texts: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())

    def test(
        self,
        value: object,
        *,
        broad: bool,
        paths: Mapping[str, Any],
        root: str | None = None,
        may_change: bool = False,
    ) -> MatchResult:
        """Broadly, whether any item of the value matches; narrowly, whether all do.

        A value with no items matches neither way. Raises `Unevaluable`.
        """
        texts = texts_of(value, self._kind.max_chars)
        items = self._kind.items(texts, Files(paths, root, may_change), broad=broad)
        return self.match(items, broad=broad)

    def match(self, items: Iterable[object], *, broad: bool) -> MatchResult:
        if not broad:
            return MatchResult.of({self._covers(item) for item in items} == {True})
        strongest = MatchResult.NO
        for match in map(self._catches, items):
            if match is MatchResult.YES:
                return match
            if match is MatchResult.UNREADABLE:
                strongest = match
        return strongest

    def _catches(self, item: object) -> MatchResult:
        found = _any_pattern(self.patterns, item, broad=True)
        if found is MatchResult.NO:
            return found
        return MatchResult.NO if _is_listed(self.excepts, item) else found

    def _covers(self, item: object) -> bool:
        return (
            _is_listed(self.patterns, item)
            and _any_pattern(self.excepts, item, broad=True) is MatchResult.NO
        )


def texts_of(value: object, max_chars: int) -> Sequence[str]:
    if value is None:
        return ()
    texts = value if isinstance(value, list | tuple) else (value,)
    if len(texts) > MAX_ELEMENTS:
        raise Unevaluable(f"the list has more than {MAX_ELEMENTS:,} elements")
    for text in texts:
        if not isinstance(text, str):
            raise Unevaluable(f"expected text or a list of texts, found {type(text).__name__}")
    if sum(map(len, texts)) > max_chars:
        raise Unevaluable(f"the value is longer than {max_chars:,} characters")
    return texts


def _is_listed(patterns: Sequence[Pattern[Any]], item: object) -> bool:
    """Narrowly. A command also `needs` its launchers, variables and redirections to be listed."""
    return _any_pattern(patterns, item, broad=False) is MatchResult.YES and all(
        _is_listed(patterns, each) for each in getattr(item, "needs", ())
    )


def _any_pattern(patterns: Iterable[Pattern[Any]], item: object, *, broad: bool) -> MatchResult:
    """One that matches settles it, even if another cannot be evaluated."""
    strongest, doubt = MatchResult.NO, None
    for pattern in patterns:
        try:
            match = pattern.test(item, broad=broad)
        except Unevaluable as error:
            doubt = error
            continue
        if match is MatchResult.YES:
            return match
        if match is MatchResult.UNREADABLE:
            strongest = match
    if doubt is not None:
        raise doubt
    return strongest
