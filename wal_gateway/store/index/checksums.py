"""Checksums on index rows, so that a damaged index stops a call and does not mislead it.

SQLite has none, and PostgreSQL's are optional. In a table where finding nothing lets a call run,
a row's checksum also covers the next row's key. Two neighbours then show that nothing is missing
between them, whatever has happened to the pages that led there.
"""

import bisect
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from wal_gateway.errors import LogUnavailable
from wal_gateway.store.sql import Connection

# Stands for the checksum in a row of format 1. No CRC is negative.
UNCHECKED = -1
REINDEX = "Run `wal-gateway reindex`"

_BATCH_ROWS = 1000
_BATCH_KEYS = 8

Key = tuple[Any, ...]


class DamagedIndex(LogUnavailable):
    def __init__(self, table: str) -> None:
        super().__init__(
            f"The log's index `{table}` is damaged. {REINDEX}, which rebuilds it from the records."
        )


def checksum(values: tuple[Any, ...]) -> int:
    return zlib.crc32(b"%a" % (values,))


class Link(NamedTuple):
    key: Key
    value: Any
    # None in the last row.
    next: Key | None

    @property
    def row(self) -> tuple[Any, ...]:
        return (*self.key, self.value, checksum((self.key, self.value, self.next)))


class LinkedTable:
    """Its columns are the key's, one value and the checksum. `start` is a row below all others."""

    def __init__(self, name: str, key: str, value: str, start: Key) -> None:
        self.name, self.start = name, Link(start, None, None)
        width, backwards = len(start), key.replace(",", " DESC,") + " DESC"

        def test(sign: str, nth: int = 0) -> str:
            return f"({key}) {sign} ({', '.join(f'?{nth * width + n + 1}' for n in range(width))})"

        def around(before: str, after: str, nth: int = 0) -> str:
            """The rows on each side of one key, numbered by the key's position among several."""
            return " UNION ALL ".join(
                f"SELECT {2 * nth + side}, * FROM (SELECT * FROM {name} "
                f"WHERE {test(sign, nth)} ORDER BY {order} LIMIT 1) found"
                for side, (sign, order) in enumerate([(before, backwards), (after, key)])
            )

        self.at_most, self.below = around("<=", ">"), around("<", ">=")
        self.at_most_each = " UNION ALL ".join(around("<=", ">", n) for n in range(_BATCH_KEYS))
        self.after = f"SELECT * FROM {name} WHERE {test('>')} ORDER BY {key} LIMIT {_BATCH_ROWS}"
        row = f"({', '.join('?' * (len(start) + 2))})"
        self.set_one, self.set_two = (
            f"INSERT INTO {name} VALUES {rows} ON CONFLICT ({key}) "
            f"DO UPDATE SET {value} = excluded.{value}, checksum = excluded.checksum"
            for rows in (row, f"{row}, {row}")
        )
        self.delete = f"DELETE FROM {name} WHERE {test('=')}"


class Links:
    """One linked table, with a cache of the rows that have been checked or written."""

    def __init__(self, db: Connection, table: LinkedTable, *, is_checked: bool = True) -> None:
        self._db, self._table, self._is_checked = db, table, is_checked
        self._keys: list[Key] = []
        self._links: dict[Key, Link] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def clear(self) -> None:
        """Forget the cache."""
        self._keys.clear()
        self._links.clear()

    def get(self, *key: Any) -> Any:
        link = self.at_most(key)
        return link.value if link.key == key else None

    def at_most(self, key: Key) -> Link:
        """The row with this key, or else the one before."""
        if (link := self._cached(key)) is not None:
            return link
        link = self._read(self._table.at_most, key)
        self._require(link.key <= key and (link.next is None or key < link.next))
        return link

    def prefetch(self, keys: Iterable[Key]) -> None:
        """Cache what `at_most` will need, in fewer round trips to a server."""
        missing = [key for key in keys if self._cached(key) is None]
        for start in range(0, len(missing) - 1, _BATCH_KEYS):
            batch = (missing[start : start + _BATCH_KEYS] * _BATCH_KEYS)[:_BATCH_KEYS]
            self._read(self._table.at_most_each, sum(batch, ()), _BATCH_KEYS)

    def below(self, key: Key) -> Link:
        if nth := bisect.bisect_left(self._keys, key):
            link = self._links[self._keys[nth - 1]]
            if link.next is None or key <= link.next:
                return link
        link = self._read(self._table.below, key)
        self._require(link.key < key and (link.next is None or key <= link.next))
        return link

    def between(self, after: Key, last: Key) -> Iterator[Link]:
        """The rows above `after` and up to `last`, from the last one back."""
        link = self.at_most(last)
        while link.key > after:
            yield link
            link = self.below(link.key)

    def set(self, key: Key, value: Any) -> None:
        link = self.at_most(key)
        if link.key != key:
            self._write(Link(link.key, link.value, key), Link(key, value, link.next))
        elif link.value != value:
            self._write(Link(key, value, link.next))

    def remove(self, key: Key) -> None:
        if (link := self.at_most(key)).key == key:
            self._write(self.below(key)._replace(next=link.next))
            self._db.execute(self._table.delete, key)
            del self._links[key], self._keys[bisect.bisect_left(self._keys, key)]

    def link_up(self) -> None:
        """Give every row its checksum. An empty table gets its first row."""
        self.clear()
        table, link = self._table, self._table.start
        while batch := self._db.execute(table.after, link.key).fetchall():
            linked = []
            for row in batch:
                linked.append(link._replace(next=row[:-2]).row)
                link = Link(row[:-2], row[-2], None)
            self._db.executemany(table.set_one, linked)
        self._db.execute(table.set_one, link.row)

    def _cached(self, key: Key) -> Link | None:
        if nth := bisect.bisect_right(self._keys, key):
            link = self._links[self._keys[nth - 1]]
            if link.next is None or key < link.next:
                return link
        return None

    def _read(self, query: str, keys: Key, count: int = 1) -> Link:
        found = {row[0]: row for row in self._db.execute(query, keys).fetchall()}
        links = [self._checked(found.get(2 * n), found.get(2 * n + 1)) for n in range(count)]
        return links[0]

    def _checked(self, row: Any, next_row: Any) -> Link:
        following = None if next_row is None else next_row[1:-2]
        if row is None:
            self._require(not self._is_checked)
            return self._table.start._replace(next=following)
        link = Link(row[1:-2], row[-2], following)
        self._require(not self._is_checked or link.row[-1] == row[-1])
        self._keep(link)
        return link

    def _require(self, is_sound: bool) -> None:
        if not is_sound:
            raise DamagedIndex(self._table.name)

    def _write(self, link: Link, added: Link | None = None) -> None:
        if added is None:
            self._db.execute(self._table.set_one, link.row)
        else:
            self._db.execute(self._table.set_two, link.row + added.row)
            self._keep(added)
        self._keep(link)

    def _keep(self, link: Link) -> None:
        if link.key not in self._links:
            bisect.insort(self._keys, link.key)
        self._links[link.key] = link
