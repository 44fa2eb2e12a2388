"""The indexes as the records say they should be."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator

from wal_gateway.audit.problems import bad_record
from wal_gateway.errors import GatewayError
from wal_gateway.records.record import Record
from wal_gateway.store import View, format_1
from wal_gateway.store.index.checksums import DamagedIndex
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.projection import project
from wal_gateway.store.schema import INDEX_SCHEMA, INDEX_TABLES, LINKED, Connection

_BATCH_RECORDS = 1000
# What the indexes raise for a record that no gateway wrote.
_UNFITTING = (
    GatewayError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    sqlite3.IntegrityError,
    sqlite3.ProgrammingError,
)


class Rebuilt:
    """`add` each record in order. Close it afterwards."""

    def __init__(self) -> None:
        # An empty name makes a temporary database that spills to disk, so memory stays flat.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(INDEX_SCHEMA)
        self._index = Index(self._db)
        self.seq = 0

    def add(self, record: Record) -> None:
        self.seq = record.seq
        with self._blaming_the_record():
            project(self._index, record)
            if not record.seq % _BATCH_RECORDS:
                self._index.flush()

    def differences(self, view: View) -> dict[str, object]:
        """Each stored table that differs, with the key of the first row that does."""
        found: dict[str, object] = {}
        is_old = view.version == 1
        for table, order in INDEX_TABLES.items():
            if is_old and table not in format_1.TABLES:
                continue
            query = f"SELECT * FROM {table} ORDER BY {order}"
            rebuilt = self._flushed().execute(query)
            if is_old and table in LINKED:
                rebuilt.fetchone()  # format 1 had no row below all others
            try:
                for row, expected in itertools.zip_longest(view.db.execute(query), rebuilt):
                    if row != expected and not (is_old and format_1.agree(table, row, expected)):
                        found[table] = (expected or row)[0]
                        break
            except sqlite3.DatabaseError:  # the table is gone, or cannot be read
                found[table] = None
        return found

    def copy_to(self, empty: Connection) -> None:
        for table in INDEX_TABLES:
            rows = self._flushed().execute(f"SELECT * FROM {table}")
            marks = ",".join("?" * len(rows.description))
            empty.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def close(self) -> None:
        self._db.close()

    def _flushed(self) -> sqlite3.Connection:
        with self._blaming_the_record():
            self._index.flush()
        return self._db

    @contextlib.contextmanager
    def _blaming_the_record(self) -> Iterator[None]:
        try:
            yield
        except DamagedIndex:  # these indexes are new, so the row was never there
            raise bad_record(self.seq, "it refers to something that no record has made") from None
        except _UNFITTING as error:
            why = f"it cannot follow the records before it ({error})"
            raise bad_record(self.seq, why) from None
