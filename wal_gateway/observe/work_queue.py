"""A bounded queue that a thread works off, so that whoever adds to it never waits."""

import collections
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from wal_gateway.forks import tell_after_fork

T = TypeVar("T")

CAPACITY = 10_000
DRAIN_SECONDS = 5.0
_ROUND_SECONDS = 0.05
_IDLE_ROUNDS = 100
_BATCH = 256

_log = logging.getLogger("wal_gateway")


class Backlog(Generic[T]):
    """`work` gets a batch, and returns what is not ready yet. A batch that fails is dropped."""

    def __init__(self, name: str, work: Callable[[list[T]], Sequence[T] | None]) -> None:
        self._name, self._work = name, work
        self.after_fork()
        tell_after_fork(self)

    def after_fork(self) -> None:
        """What was waiting is the parent's to deliver."""
        self.waiting: collections.deque[T] = collections.deque()
        self.dropped = 0
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._drains: list[threading.Event] = []
        self._serving = self._failing = self.draining = False

    def add(self, item: T) -> bool:
        with self._lock:
            if len(self.waiting) >= CAPACITY:
                self.dropped += 1
                return False
            self.waiting.append(item)
            if not self._serving:
                name = f"wal-gateway-{self._name}"
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._serving = True
        return True

    def drain(self) -> bool:
        """Wait, for a bounded time, until all that is waiting now has had its turn."""
        done = threading.Event()
        with self._lock:
            if not self._serving:
                return True
            self._drains.append(done)
            self._hurry.set()
        return done.wait(DRAIN_SECONDS)

    def _serve(self) -> None:
        idle = 0
        while self._serving_on(idle):
            self._hurry.wait(_ROUND_SECONDS)
            with self._lock:
                drains, self._drains = self._drains, []
                self._hurry.clear()
                count = len(self.waiting)
            self.draining = bool(drains)
            idle = _IDLE_ROUNDS if drains else 0 if count else idle + 1
            for start in range(0, count, _BATCH):
                self._work_on([self.waiting.popleft() for _ in range(min(_BATCH, count - start))])
            for drain in drains:
                drain.set()

    def _serving_on(self, idle: int) -> bool:
        with self._lock:
            self._serving = idle < _IDLE_ROUNDS or bool(self.waiting or self._drains)
            return self._serving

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
