"""The part of a database connection that the store uses, on SQLite and on PostgreSQL."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

MAX_INTEGER = 2**63 - 1


class Glob(str):
    """The parameter of a GLOB, which PostgreSQL must be given as a regular expression."""


class Cursor(Protocol):
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """As much of a database connection as the store's logic uses.

    SQL is written for SQLite, and must mean the same after `postgres.dialect` has translated it.
    Fetch a query's rows before the next statement; iterate instead to stream a whole table.
    """

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


def placeholders(parameters: Collection[Any]) -> str:
    """The list that follows IN."""
    return f"({', '.join('?' * len(parameters))})"


def column(db: Connection, query: str, *parameters: Any) -> list[Any]:
    """The answer to a query for one column."""
    return [value for (value,) in db.execute(query, parameters).fetchall()]


def scalar(db: Connection, query: str, *parameters: Any) -> Any:
    """The answer to a query for one value, or None if it finds no row."""
    found = db.execute(query, parameters).fetchall()
    return found[0][0] if found else None
