"""One named value, indexed so that a look-up costs the same whatever its size."""

import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

from wal_gateway.policy.conditions.schemas import noun
from wal_gateway.policy.conditions.values import exact, is_number, spelt_number
from wal_gateway.policy.diagnostics import Unevaluable

# Smaller lists and mappings are indexed anew for each look-up.
_SMALL = 8

_Index = dict[Hashable, Any]


class Row(dict[str, str]):
    """Of a CSV file. Its fields are found in any letter case, as the file's columns are."""

    __slots__ = ()


class DataValue:
    def __init__(self, value: Any) -> None:
        self.value = value
        self._indexes: dict[int, _Index] = {}
        pending = [value] if isinstance(value, list | dict) else []
        while pending:
            part = pending.pop()
            if len(part) > _SMALL and not isinstance(part, Row):
                self._indexes[id(part)] = _index(part)
            members = part.values() if isinstance(part, dict) else part
            pending += [each for each in members if isinstance(each, list | dict)]

    def find(self, part: Any, wanted: Any) -> Any:
        """The item or the key of a part of the value that is the same as `wanted`, or None.

        A number is the same as text that spells it, since a CSV file has only text.
        """
        if not isinstance(part, list | dict):
            raise Unevaluable(f"is {noun(part)}, which has no items")
        if isinstance(part, Row) and isinstance(wanted, str):
            return next((name for name in part if name.casefold() == wanted.casefold()), None)
        keys: tuple[Hashable, ...]
        if is_number(wanted):
            keys = exact(wanted), (exact(wanted),)
        elif isinstance(wanted, str | bool):
            text = _text(wanted)
            keys = (text,) if (number := spelt_number(text)) is None else (text, number)
        else:  # CEL would find a list of addresses absent without a word, and a deny would miss
            raise Unevaluable(f"is searched for {noun(wanted)}, not for text or a number")
        index = self._indexes.get(id(part)) or _index(part)
        if None in index:
            raise Unevaluable("holds lists or mappings, so it cannot be searched for one value")
        return next((index[key] for key in keys if key in index), None)


def is_searchable(part: Any) -> bool:
    return isinstance(part, dict) or (
        isinstance(part, list) and not any(isinstance(each, list | dict) for each in part)
    )


def _index(members: Iterable[Any]) -> _Index:
    """Text is under itself, a number under its Decimal, and text that spells one under a tuple."""
    index: _Index = {}
    for member in members:
        if isinstance(member, str | bool):
            index[text := _text(member)] = member
            if (number := spelt_number(text)) is not None:
                index.setdefault((number,), member)
        elif member is not None:
            index[exact(member) if is_number(member) else None] = member
    return index


def _text(value: str | bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if value.isascii() else unicodedata.normalize("NFC", value)
