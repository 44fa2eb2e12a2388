"""SQLite's statements and values, as PostgreSQL takes them."""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

from wal_gateway.store.sql import Glob

# The "C" collation orders text by its bytes, as SQLite does.
_TYPES = {"INTEGER": "bigint", "BLOB": "bytea", "TEXT": 'text COLLATE "C"', "WITHOUT ROWID": ""}
_GLOB_PART = re.compile(r"\[(\^?+)(.[^]]*)]|.", re.DOTALL)
_NOTHING = "(?!)"


@functools.lru_cache(maxsize=1024)
def statement(sql: str) -> bytes:
    numbers = itertools.count(1)
    sql = re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", sql)
    return sql.replace(" GLOB ", " ~ ").replace(" AS BLOB)", " AS bytea)").encode()


def definitions(schema: str) -> list[str]:
    translated = re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda word: _TYPES[word[0]], schema)
    return [each.strip() for each in translated.split(";") if each.strip()]


def parameter(value: Any) -> bytes | None:
    """Bytes go in binary format and all else as text. It refuses what SQLite refuses."""
    if isinstance(value, str):
        return _escape(_regex(value) if isinstance(value, Glob) else value).encode()
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise OverflowError("the integer does not fit in 64 bits")
        return b"%d" % value
    if value is None or isinstance(value, bytes):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _escape(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. This stand-in keeps the order of strings."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def _text(data: bytes) -> str:
    return re.sub(b"\1([\1\2])", _unescaped, data).decode() if 1 in data else data.decode()


def _unescaped(pair: re.Match[bytes]) -> bytes:
    return bytes([pair[1][0] - 1])


def _integer(data: bytes) -> int:
    return int.from_bytes(data, signed=True)


# Readers of binary values, by the oid of their type: bool, name, int8, int4 and text.
LOADERS: dict[int, Callable[[bytes], Any]] = {
    16: any,
    19: _text,
    20: _integer,
    23: _integer,
    25: _text,
}


def _regex(glob: str) -> str:
    wildcards = {"*": ".*", "?": ".", "[": _NOTHING}
    parts = (
        _one_of(part[1], part[2]) if part[2] else wildcards.get(part[0]) or _literal(part[0])
        for part in _GLOB_PART.finditer(glob)
    )
    return f"^{''.join(parts)}$"


def _one_of(negation: str, members: str) -> str:
    ranges = [
        f"{_literal(first)}-{_literal(max(first, last))}"
        for first, last in re.findall(r"(.)(?:(?<!])-(.))?", members, re.DOTALL)
    ]
    return f"[{negation}{''.join(ranges)}]"


def _literal(character: str) -> str:
    return f"\\U{ord(character):08x}"
