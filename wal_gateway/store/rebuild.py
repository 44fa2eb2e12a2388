"""The indexes, built afresh from the records in a temporary database."""

import contextlib
import itertools
import sqlite3
from collections.abc import Callable, Iterator

from wal_gateway.errors import GatewayError
from wal_gateway.records.keys import Keys
from wal_gateway.records.record import Record
from wal_gateway.store import format_1
from wal_gateway.store.index.checksums import DamagedIndex
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.projection import project
from wal_gateway.store.schema import INDEX_SCHEMA, INDEX_TABLES, LINKED
from wal_gateway.store.sql import placeholders
from wal_gateway.store.transaction import Transaction, View
from wal_gateway.store.vacuum import Reclaimer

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
    """`add` each record in order. Close it afterwards.

    `blame` makes the error for a record that does not fit, from its seq and the reason.
    """

    def __init__(self, blame: Callable[[int, str], Exception]) -> None:
        self._blame = blame
        # An empty name makes a temporary database that spills to disk, so memory stays flat.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(INDEX_SCHEMA)
        self._index = Index(self._db)
        self.seq = 0

    def add(self, record: Record) -> None:
        self.seq = record.seq
        with self._checked():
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

    def replace_indexes(self, transaction: Transaction, reclaimer: Reclaimer) -> None:
        reclaimer.empty_indexes(transaction.db)
        transaction.index = Index(transaction.db)
        for table in INDEX_TABLES:
            rows = self._flushed().execute(f"SELECT * FROM {table}")
            transaction.db.executemany(
                f"INSERT INTO {table} VALUES {placeholders(rows.description)}", rows
            )

    def close(self) -> None:
        self._db.close()

    def _flushed(self) -> sqlite3.Connection:
        with self._checked():
            self._index.flush()
        return self._db

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except DamagedIndex:  # these indexes are new, so the row was never there
            raise self._blame(self.seq, "it refers to something that no record has made") from None
        except _UNFITTING as error:
            why = f"it cannot follow the records before it ({error})"
            raise self._blame(self.seq, why) from None


@contextlib.contextmanager
def scratch_view(keys: Callable[[], Keys]) -> Iterator[View]:
    """Empty indexes, into which the caller projects records."""
    with contextlib.closing(sqlite3.connect("")) as db:
        db.executescript(INDEX_SCHEMA)
        yield View(db, keys)
