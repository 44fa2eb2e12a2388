"""What a gateway keeps for its observers. It reaches the log only through a `Source`."""

import atexit
import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.feed import Counters, Feed
from wal_gateway.observe.journal import Journal
from wal_gateway.observe.metrics import Latency, Metrics
from wal_gateway.observe.work_queue import CAPACITY, WorkQueue
from wal_gateway.store import Store

if TYPE_CHECKING:
    from wal_gateway.observe.journal_writer import JournalWriter
    from wal_gateway.observe.source import Source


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
        source: "Source",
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

    def metrics(self) -> Metrics:
        """It answers even while the log or the policy does not."""
        try:
            observers = self.observers(True)
        except GatewayError:
            found = Metrics(ready=False)
        else:
            observers.feed.poll_if_used()
            found = attrs.evolve(_figures_of_log(observers.source), **_figures_of(observers))
        counters = attrs.asdict(self.counters)
        known = found.reconnects is not None
        counters["reconnects"] = found.reconnects + counters["reconnects"] if known else None
        return attrs.evolve(
            found,
            host_queue=len(self.host_events.waiting),
            host_queue_capacity=CAPACITY,
            dropped_host_events=self.host_events.dropped,
            dropped_spans=self.spans.dropped if self.spans else 0,
            **counters,
        )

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


def _figures_of_log(source: "Source") -> Metrics:
    with contextlib.suppress(GatewayError):
        return Metrics.from_json(source.metrics()["metrics"] | {"ready": True})
    # Calls need neither the index of the counts nor an archive.
    with contextlib.suppress(GatewayError):
        return Metrics(ready=True, events_recorded=source.head())
    return Metrics(ready=False)


def _figures_of(observers: Observers) -> Json:
    figures: Json = {
        "subscribers": len(observers.feed.subscribers),
        "journal_stalled": observers.journal is not None and observers.journal.stalled,
    }
    if observers.commit_stats is not None:
        stats = observers.commit_stats()
        latency = Latency(stats["count"], stats["sum_micros"] / 1000, stats["max_micros"] / 1000)
        figures |= {"commit_latency": latency, "commit_queue": stats["queued"]}
    return figures
