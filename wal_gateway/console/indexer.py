"""Builds the derived index in the background, so that a long log holds no page up."""

import contextlib
import threading

from wal_gateway.errors import GatewayError
from wal_gateway.observe import event_pages
from wal_gateway.queries.index import open_index
from wal_gateway.store import Store

# A page takes in so many new records by itself.
_FEW_RECORDS = 5000
_PATIENCE_SECONDS = 1.0


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._covered = 0
        self._share = 0.0

    def progress(self) -> float | None:
        """The share that is done, or None if the index is ready for use."""
        head = event_pages.head(self._store)
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                if head - self._covered <= _FEW_RECORDS:
                    return None
                self._share = 0.0
                self._thread = threading.Thread(
                    target=self._catch_up, args=(head,), name="wal-gateway-index", daemon=True
                )
                self._thread.start()
                self._thread.join(_PATIENCE_SECONDS)
            return self._share if self._thread.is_alive() else None

    def _catch_up(self, head: int) -> None:
        def report(done: int, total: int) -> None:
            self._share = done / total

        # If this fails, the page that needs the index meets the same error, and shows it.
        with contextlib.suppress(GatewayError), open_index(self._store, report):
            pass
        # Not `head`: on a busy log, each round would otherwise call for another.
        with contextlib.suppress(GatewayError):
            head = event_pages.head(self._store)
        self._covered = head
