"""The derived index: one cache file behind trace, tree, run search, metrics and a run's records.

It is built from the records alone, off the call path, and may be deleted at any time. It holds all
that those answers need, so they read no archive. It holds no payload, as erasure does not reach it.
"""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import pause_for_fork
from wal_gateway.queries.index import builder, schema
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress, derived_index, discard

_NAME = "index-1"  # it changes with the schema
_OBSOLETE_NAMES = ("lineage-1", "runs-1", "metrics-1", "run-records-1")

# A child that inherited an open connection would find the index locked for good.
_in_use = threading.Lock()
pause_for_fork(lambda: _in_use)


class IndexUnusable(LogUnavailable):
    """The fault is in the cache file, and not in the log."""


@contextlib.contextmanager
def open_index(store: Store, progress: Progress | None = None) -> Iterator[sqlite3.Connection]:
    """Add the log's new records to the index, and read it. Do not nest this."""
    require_in_place(store)  # or the index would make the log's folder again
    discard(store, *_OBSOLETE_NAMES)
    index = derived_index(store, _NAME, schema.TABLES, builder.add_records, progress)
    try:
        with _in_use, index as (db, _):
            yield db
    except sqlite3.Error as error:
        raise IndexUnusable(
            f"The log's index cannot be used: {error}. Check the free space, or delete "
            f"{store.cache_folder}, which is rebuilt from the log."
        ) from error


def discard_index(store: Store) -> None:
    with _in_use:
        discard(store, _NAME)


def require_in_place(store: Store) -> None:
    """SQLite goes on reading a file that has lost its name, though no call can be recorded."""
    if os.path.isabs(place := store.name) and not os.path.isdir(place):
        raise LogUnavailable(f"{place} was deleted or moved while the log was open. Put it back.")
