"""A bounded queue that a thread works off, so that whoever adds to it never waits."""

import collections
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from wal_gateway.forks import reset_in_child
from wal_gateway.periodic import Periodic

T = TypeVar("T")

CAPACITY = 10_000
DRAIN_SECONDS = 5.0
_ROUND_SECONDS = 0.05
_IDLE_ROUNDS = 100
_BATCH = 256

_log = logging.getLogger("wal_gateway")


class WorkQueue(Generic[T]):
    """`work` gets a batch, and returns what is not ready yet. A batch that fails is dropped."""

    def __init__(self, name: str, work: Callable[[list[T]], Sequence[T] | None]) -> None:
        self._name, self._work = name, work
        self._after_fork()
        reset_in_child(self._after_fork)

    def _after_fork(self) -> None:
        """What was waiting is the parent's to deliver."""
        self.waiting: collections.deque[T] = collections.deque()
        self.dropped = 0
        self._lock = threading.Lock()
        self._worker: Periodic | None = None
        self._idle_rounds = 0
        self._drains: list[threading.Event] = []
        self._failing = self.draining = False

    def add(self, item: T) -> bool:
        with self._lock:
            if len(self.waiting) >= CAPACITY:
                self.dropped += 1
                return False
            self.waiting.append(item)
            if self._worker is None:
                worker = Periodic(self._name, _ROUND_SECONDS, self._round)
                worker.start()
                self._worker, self._idle_rounds = worker, 0
        return True

    def drain(self) -> bool:
        """Wait, for a bounded time, until all that is waiting now has had its turn."""
        done = threading.Event()
        with self._lock:
            if self._worker is None:
                return True
            self._drains.append(done)
            self._worker.wake()
        return done.wait(DRAIN_SECONDS)

    def _round(self) -> None:
        with self._lock:
            drains, self._drains = self._drains, []
            count = len(self.waiting)
        self.draining = bool(drains)
        self._idle_rounds = _IDLE_ROUNDS if drains else 0 if count else self._idle_rounds + 1
        for start in range(0, count, _BATCH):
            self._work_on([self.waiting.popleft() for _ in range(min(_BATCH, count - start))])
        for drain in drains:
            drain.set()
        with self._lock:
            is_idle = self._idle_rounds >= _IDLE_ROUNDS and not (self.waiting or self._drains)
            if is_idle and self._worker is not None:
                self._worker.stop()
                self._worker = None

    def _work_on(self, batch: list[T]) -> None:
        try:
            self.waiting.extend(self._work(batch) or ())
            self._failing = False
        except Exception as error:  # whatever it is, the thread must outlive it
            with self._lock:
                self.dropped += len(batch)
            if not self._failing:
                _log.warning("Some %s were dropped: %s", self._name, error)
            self._failing = True
