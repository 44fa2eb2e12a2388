"""Using a derived index from a thread that a fork may overtake."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import pause_for_fork
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Absorb, Progress, derived_index


def require_in_place(store: Store) -> None:
    """SQLite goes on reading a file that has lost its name, though no call can be recorded."""
    if os.path.isabs(place := store.name) and not os.path.isdir(place):
        raise LogUnavailable(f"{place} was deleted or moved while the log was open. Put it back.")


class SharedIndex:
    """Make it once, at import. `name` must change when `schema` does."""

    def __init__(self, name: str, schema: str, absorb: Absorb) -> None:
        self._name, self._schema, self._absorb = name, schema, absorb
        # A child that inherited an open connection would find the index locked for good.
        self._in_use = lock = threading.Lock()
        pause_for_fork(lambda: lock)

    @contextlib.contextmanager
    def up_to_date(
        self, store: Store, progress: Progress | None = None
    ) -> Iterator[sqlite3.Connection]:
        require_in_place(store)  # or the index would make the log's folder again
        index = derived_index(store, self._name, self._schema, self._absorb, progress)
        try:
            with self._in_use, index as (db, _):
                yield db
        except sqlite3.Error as error:
            raise LogUnavailable(
                f"The index {self._name} cannot be used: {error}. Check the free space, or delete "
                f"{store.cache_folder}, which is rebuilt from the log."
            ) from error
