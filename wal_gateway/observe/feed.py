"""The ring of newest events, and the subscribers that follow the log through it.

Observers pull. Whichever first finds the ring stale polls the log for all of them, so a guarded
call does nothing for an observer and cannot be made to wait for one.
"""

import collections
import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Protocol, Self

import attrs

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.observe.event import Event, Json, MissingEvents, SlowSubscriber
from wal_gateway.observe.paging import PAGE_EVENTS, POLL_SECONDS, read_pages
from wal_gateway.store.transaction import DamagedRecord

RING_EVENTS = 4096
# How long a subscriber may stay over its bound, so that one burst does not disconnect it.
GRACE_SECONDS = 1.0


class Source(Protocol):
    """How a gateway's telemetry reaches its log. Every argument and answer is JSON.

    Each method blocks, may be called from any thread, and raises LogUnavailable.
    """

    def head(self) -> int:
        """The newest event's id."""

    def events(self, after: int, limit: int, show_names: bool) -> Json:
        """As the query `list_observability_events` answers."""

    def events_of(self, action_ids: list[int], show_names: bool) -> list[list[Json]]:
        """Each action's events, oldest first."""

    def append(self, events: list[Json]) -> None:
        """As `host_events.append_host_events` does."""

    def metrics(self) -> Json:
        """As the query `metrics` answers."""

    def trace(self, question: Json) -> Json:
        """As `provenance.trace` answers these arguments."""

    def close(self) -> None:
        """Let go of files or connections. A source that is used again opens them again."""


@attrs.define
class Counters:
    """What one gateway's observers have lost or suffered, by their names in the metrics."""

    reconnects: int = 0
    dropped_ring_events: int = 0
    dropped_journal_events: int = 0
    dropped_diagnostic_entries: int = 0
    disconnected_subscribers: int = 0


class Feed:
    def __init__(self, source: Source, counters: Counters) -> None:
        self.source, self.counters = source, counters
        self.subscribers: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self.closed = False
        # The ring's events are consecutive and end at `position`. It is filled from first use.
        self._ring: collections.deque[Json] = collections.deque(maxlen=RING_EVENTS)
        self.position = 0
        self._polled_at = float("-inf")
        self._unreachable = False
        self._lock = threading.RLock()
        reset_in_child(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        # Another thread may have been halfway through a poll.
        self._ring.clear()
        self.position = 0

    def poll(self, *, unless_within: float = 0) -> None:
        with self._lock:
            if self.closed or time.monotonic() - self._polled_at < unless_within:
                return
            try:
                self._fill(self.source.head())
            except LogUnavailable:
                self._unreachable = True
                raise
            self.counters.reconnects += self._unreachable
            self._polled_at, self._unreachable = time.monotonic(), False
            for subscriber in list(self.subscribers):
                subscriber._disconnect_if_slow()

    def poll_if_used(self) -> None:
        if self.position:
            with contextlib.suppress(LogUnavailable):
                self.poll()

    def recent(self) -> list[Json]:
        with self._lock:
            self.poll()
            return list(self._ring)

    def page(self, after: int, limit: int, show_names: bool) -> Json:
        """The next events as of the last poll: from the ring, or from the log if they are older."""
        with self._lock:
            waiting = max(self.position - after, 0)
            if not waiting or (waiting <= len(self._ring) and not show_names):
                start = len(self._ring) - waiting
                events = list(itertools.islice(self._ring, start, start + limit))
                return {"missing": None, "events": events, "next": after + len(events)}
        with self.borrowed_source() as source:
            return source.events(after, min(limit, waiting), show_names)

    @contextlib.contextmanager
    def borrowed_source(self) -> Iterator[Source]:
        """For a reader that may outlast the gateway, and must then leave nothing open."""
        try:
            yield self.source
        finally:
            if self.closed:
                self.source.close()

    def subscribe(self, after: int | None, max_queue: int, show_names: bool) -> "Subscription":
        with self._lock:
            self.poll()
            if after is not None and after > self.position:
                raise GatewayError(
                    f"after={after} is past this log's newest event, {self.position}. Was it an "
                    "id from another log, or has this one been restored from a backup?"
                )
            start = self.position if after is None else after
            subscription = Subscription(self, start, max_queue, show_names)
            self.subscribers.add(subscription)
            return subscription

    def close(self) -> None:
        """Subscribers get what the log holds now, and then end."""
        self.poll_if_used()
        self.closed = True

    def _fill(self, head: int) -> None:
        if head - self.position > RING_EVENTS:
            if self.position:
                skipped = head - RING_EVENTS - self.position
                self.counters.dropped_ring_events += len(self._ring) + skipped
            self._ring.clear()
            self.position = head - RING_EVENTS
        fetch = self.source.events
        for page in read_pages(lambda after, n: fetch(after, n, False), self.position, head):
            total = len(self._ring) + len(page["events"])
            if page["missing"]:
                self._ring.clear()
            self._ring.extend(page["events"])
            self.counters.dropped_ring_events += total - len(self._ring)
            self.position = page["next"]


class Subscription:
    """Events in order, for `for` or `async for`. It ends when it or its gateway is closed."""

    def __init__(self, feed: Feed, after: int, max_queue: int, show_names: bool) -> None:
        self._feed, self._max_queue, self._show_names = feed, max_queue, show_names
        self._queue: collections.deque[Event | MissingEvents] = collections.deque()
        self._given = self._fetched = after
        # When it last was within its bound. One that is still reading history has no bound.
        self._kept_up_at = time.monotonic() if after >= feed.position else None
        self._closed = self._too_slow = False

    def close(self) -> None:
        self._closed = True
        with self._feed._lock:
            self._feed.subscribers.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Event | MissingEvents:
        while not self._has_ended():
            if self._queue:
                return self._take()
            if not self._accept(self._fetch()):
                time.sleep(POLL_SECONDS)
        raise StopIteration

    async def __anext__(self) -> Event | MissingEvents:
        import asyncio

        while not self._has_ended():
            if self._queue:
                return self._take()
            # The thread changes nothing, so a wait that is cancelled loses no event.
            if not self._accept(await asyncio.to_thread(self._fetch)):
                await asyncio.sleep(POLL_SECONDS)
        raise StopAsyncIteration

    def _has_ended(self) -> bool:
        if self._too_slow:
            raise SlowSubscriber(
                f"This subscriber was disconnected, as more than {self._max_queue:,} events were "
                f"waiting for it. Go on with subscribe(after={self._given}).",
                after=self._given,
            )
        return self._closed or (self._feed.closed and self._given >= self._feed.position)

    def _fetch(self) -> Json | None:
        limit = min(self._max_queue, PAGE_EVENTS)
        try:
            self._feed.poll(unless_within=POLL_SECONDS)
        except DamagedRecord:
            raise
        except LogUnavailable:
            pass  # the ring may have more, and a later poll may reach the log
        if self._too_slow:
            return None
        try:
            return self._feed.page(self._fetched, limit, self._show_names)
        except LogUnavailable as error:
            if isinstance(error, DamagedRecord) or self._feed.closed:
                raise
            return None

    def _accept(self, page: Json | None) -> bool:
        if page is not None:
            if page["missing"]:
                self._queue.append(MissingEvents(**page["missing"]))
            self._queue.extend(map(Event._of, page["events"]))
            self._fetched = page["next"]
            self._note_progress()
        return bool(self._queue)

    def _take(self) -> Event | MissingEvents:
        item = self._queue.popleft()
        self._given = item.event_id if isinstance(item, Event) else item.last
        self._note_progress()
        return item

    def _note_progress(self) -> None:
        if self._feed.position - self._given <= self._max_queue:
            self._kept_up_at = time.monotonic()

    def _disconnect_if_slow(self) -> None:
        if (
            self._kept_up_at is not None
            and self._feed.position - self._given > self._max_queue
            and time.monotonic() - self._kept_up_at > GRACE_SECONDS
        ):
            self._too_slow = True
            self._feed.subscribers.discard(self)
            self._feed.counters.disconnected_subscribers += 1
