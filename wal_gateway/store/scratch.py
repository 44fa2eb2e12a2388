"""Empty indexes in a temporary database, into which records can be projected afresh."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator

from wal_gateway.records.keys import Keys
from wal_gateway.store.schema import INDEX_SCHEMA
from wal_gateway.store.transaction import View


@contextlib.contextmanager
def scratch_view(keys: Callable[[], Keys]) -> Iterator[View]:
    with contextlib.closing(sqlite3.connect("")) as db:
        db.executescript(INDEX_SCHEMA)
        yield View(db, keys)
