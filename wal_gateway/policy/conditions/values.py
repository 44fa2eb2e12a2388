"""Arguments as CEL may see them. What it would get wrong cannot be evaluated."""

import datetime
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from wal_gateway.policy.conditions import schemas
from wal_gateway.policy.conditions.schemas import Schema
from wal_gateway.policy.diagnostics import Unevaluable

MAX_DEPTH = 100
# Doubles tell whole numbers apart only up to here.
LARGEST_EXACT = 2**53

_NUMBERS = (int, float, Decimal)
_PLAIN_NUMBERS: dict[type, str] = {int: "integer", float: "number"}


def exact(number: int | float | Decimal) -> Decimal:
    """A float stands for the shortest decimal that gives it: 0.1 is one tenth."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, bool)


def to_double(number: int | float | Decimal) -> float:
    """Two numbers that pass keep their order and their equality as doubles."""
    decimal = exact(number)
    if not decimal.is_finite():
        raise Unevaluable("is not a finite number")
    double = float(decimal)
    if exact(double) != decimal:
        raise Unevaluable("has more digits than a condition can compare exactly")
    return double


class Converter:
    """Converts the values of one evaluation. The Unevaluable that it raises lacks its subject."""

    __slots__ = ("long_types",)

    def __init__(self) -> None:
        # Of the numbers beyond LARGEST_EXACT. CEL rounds an int that it compares with a double.
        self.long_types: set[type] = set()

    def convert(self, value: Any, schema: Schema | None, depth: int = 0) -> Any:
        plain = _PLAIN_NUMBERS.get(type(value))
        if plain and abs(value) < LARGEST_EXACT and (not schema or schema.get("type") == plain):
            return value
        if schema:
            schema = schemas.narrowed(schema, value)
        if isinstance(value, str):
            return checked_text(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, _NUMBERS):
            return self._number(value, schemas.number_type(schema) if schema else None)
        if not isinstance(value, list | tuple | Mapping):
            return _other(value)
        if depth > MAX_DEPTH:
            raise Unevaluable(f"is nested more than {MAX_DEPTH} levels deep")
        try:
            return self._members(value, schema, depth + 1)
        except Unevaluable as error:
            raise (error if depth else Unevaluable(f"holds a value that {error}")) from None

    def _members(self, value: Any, schema: Schema | None, depth: int) -> Any:
        if not isinstance(value, Mapping):
            return [
                self.convert(item, schemas.of_item(schema, index), depth)
                for index, item in enumerate(value)
            ]
        if not all(isinstance(key, str | int) for key in value):
            raise Unevaluable("is a key of another type than text, an integer or a boolean")
        return {
            self.convert(key, None): self.convert(item, schemas.of_field(schema, key), depth)
            for key, item in value.items()
        }

    def _number(self, number: int | float | Decimal, declared: str | None) -> int | float:
        if declared == "integer" or (declared is None and isinstance(number, int)):
            if not -(2**63) <= number < 2**63:
                raise Unevaluable("is too large an integer")
            number = int(number)
        elif not (isinstance(number, float) and math.isfinite(number)):
            number = to_double(number)
        if abs(number) >= LARGEST_EXACT:
            self.long_types.add(type(number))
        return number


def checked_text(text: str) -> str:
    if "\0" in text:
        raise Unevaluable("has a NUL character in it")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Unevaluable("is not valid Unicode") from None
    return text


def _other(value: Any) -> str | bytes:
    """Times are text, as they are in JSON, for `timestamp()` and `duration()` to read."""
    if isinstance(value, bytes):
        if b"\0" in value:
            raise Unevaluable("has a NUL byte in it")
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{Decimal(value // datetime.timedelta(microseconds=1)).scaleb(-6):f}s"
    raise Unevaluable("is of a type that conditions cannot read")


def spelt_number(value: Any) -> Decimal | None:
    """The number that a value is, or that it spells if it is text."""
    if isinstance(value, str):
        return Decimal(value) if re.fullmatch(r"-?[0-9]{1,100}(\.[0-9]{1,100})?", value) else None
    return exact(value) if is_number(value) else None
