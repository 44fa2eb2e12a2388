"""What a gateway keeps for its observers. It reaches the log only through a `Source`."""

import atexit
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from wal_gateway.observe.event import Json
from wal_gateway.observe.feed import Counters, Feed, Source
from wal_gateway.observe.journal import Journal
from wal_gateway.observe.work_queue import WorkQueue
from wal_gateway.store import Store

if TYPE_CHECKING:
    from wal_gateway.observe.journal_writer import JournalWriter


class DeferredStoreSource:
    """A `StoreSource` that imports the queries only when an observer asks, as calls need none."""

    def __init__(self, store: Store) -> None:
        self._store, self.close = store, store.close

    def __getattr__(self, name: str) -> Any:
        from wal_gateway.queries.log_source import StoreSource

        return getattr(StoreSource(self._store), name)


class Observers:
    """The ring, the subscribers and the journal of one session."""

    def __init__(
        self,
        source: Source,
        journal: Journal | None,
        counters: Counters,
        commit_stats: Callable[[], Mapping[str, Any]] | None = None,
    ) -> None:
        self.source, self.commit_stats = source, commit_stats
        self.feed = Feed(source, counters)
        self.journal: JournalWriter | None = None
        if journal is not None:
            from wal_gateway.observe import journal_writer

            self.journal = journal_writer.JournalWriter(journal, self.feed)

    def close(self) -> None:
        """Comes after the session's last record, so that observers get that too."""
        if self.journal is not None:
            self.journal.close()
        self.feed.close()
        self.source.close()


class Telemetry:
    """It outlasts sessions. `observers(with_policy)` opens one if there is none."""

    def __init__(self, observers: Callable[[bool], Observers]) -> None:
        self.observers = observers
        self.counters = Counters()
        self.captures = 0
        self.host_events: WorkQueue[Json] = WorkQueue("host-events", self._append)
        self.spans: WorkQueue[Any] | None = None
        _drained_at_exit().add(self.host_events)

    def drain(self) -> None:
        self.host_events.drain()
        if self.spans is not None:
            self.spans.drain()

    def _append(self, events: list[Json]) -> None:
        self.observers(False).source.append(events)


@functools.cache
def _drained_at_exit() -> "weakref.WeakSet[WorkQueue[Json]]":
    """A host event may be all that a gateway was ever given, so that no session knows of it.

    This is registered after the function that closes sessions, and so runs before it.
    """
    backlogs: weakref.WeakSet[WorkQueue[Json]] = weakref.WeakSet()
    atexit.register(lambda: [backlog.drain() for backlog in list(backlogs)])
    return backlogs
