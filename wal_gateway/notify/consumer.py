"""The worker that makes one consumer's deliveries in one process."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import attrs

from wal_gateway.authority.delivery_messages import Attempted, Delivery, Take, Taken
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.io_mode import SYNC, IOMode, run_sync
from wal_gateway.periodic import Periodic
from wal_gateway.records.delivery_kinds import Topic

POLL_SECONDS = 0.25
# How long a process that is ending goes on delivering. What is left stays owed.
CLOSING_SECONDS = 3.0
_CONDITIONS_SECONDS = 1.0
# A consumer waits so many times as long as it took to read the log, to leave calls the processor.
_REST = 20

_log = logging.getLogger("wal_gateway")


class Ledger(Protocol):
    """An authority, as far as a consumer needs one."""

    def take(self, request: Take, io_mode: IOMode) -> Awaitable[Taken]: ...
    def attempted(self, report: Attempted, io_mode: IOMode) -> Awaitable[None]: ...


class Undelivered(GatewayError):
    """Its text is recorded and shown, so it is a short code with nothing of the receiver's URL."""

    def __init__(self, code: str, retry_after: float = 0) -> None:
        super().__init__(code)
        self.retry_after = retry_after


@attrs.frozen
class Subscription:
    # The same in every process that shares the work.
    name: str
    topic: Topic
    # It raises to be tried again.
    deliver: Callable[[Delivery], None]
    # How many deliveries may be under way in one process. With 1, they need no further thread.
    concurrency: int = 1
    # Whether what `deliver` raises may be logged. A receiver's error may quote its URL.
    logs_errors: bool = False


class Consumer:
    def __init__(self, ledger: Ledger, owner: str, subscription: Subscription) -> None:
        self._ledger, self._owner, self.subscription = ledger, owner, subscription
        self._after = 0
        self._conditions_due = 0.0
        # Once it is stopping: when its owner may close, after which the log must be left alone.
        self._deadline = math.inf
        # A key leaves only once the log has its report, so that it is never taken up twice.
        self._busy: set[str] = set()
        self._reports: queue.SimpleQueue[Attempted] = queue.SimpleQueue()
        self._thread = Periodic(
            "consumer", POLL_SECONDS, self._poll, first_wait=0, on_stop=self._finish
        )

    def start(self) -> None:
        """The cursor is made first, so that nothing which happens after this call is missed."""
        with contextlib.suppress(GatewayError):  # the thread tries again
            run_sync(self._take(most=0))
        self._thread.start()

    def stop(self, deadline: float, *, waits: bool) -> None:
        self._deadline = deadline
        self._thread.stop(max(deadline - time.monotonic(), 0) if waits else 0)

    def begin(self, key: str) -> None:
        """Note a delivery that the caller makes itself. It calls `end` afterwards."""
        self._busy.add(key)

    def end(self, key: str, error: BaseException | None) -> None:
        report = Attempted(self._owner, self.subscription.name, key)
        if isinstance(error, Undelivered):
            report.error, report.retry_after = str(error), error.retry_after
        elif error is not None:
            report.error = type(error).__name__
        if error is not None:
            shown = error if self.subscription.logs_errors else None
            message = "%s failed (%s) on %s, and will be tried again."
            _log.error(message, report.consumer, report.error, key, exc_info=shown)
        self._reports.put(report)
        self._thread.wake()

    def _poll(self) -> float:
        began = time.thread_time()
        try:
            self._report()
            taken = run_sync(self._take(self.subscription.concurrency - len(self._busy)))
        except LogUnavailable:
            return 4 * POLL_SECONDS
        rest = _REST * (time.thread_time() - began)
        for delivery in taken.deliveries:
            if delivery.key in self._busy:
                continue
            self.begin(delivery.key)
            if self.subscription.concurrency == 1:
                self._attempt(delivery)
            else:
                name = "wal-gateway-delivery"
                threading.Thread(None, self._attempt, name, (delivery,), daemon=True).start()
        least = 4 * POLL_SECONDS if self.subscription.topic == "retries" else POLL_SECONDS
        return 0 if taken.is_behind else min(max(least, rest), 2)

    async def _take(self, most: int, *, is_last: bool = False) -> Taken:
        it, now = self.subscription, time.monotonic()
        request = Take(self._owner, it.name, it.topic, max(most, 0), [*self._busy], self._after)
        request.is_last = is_last
        if is_last or now >= self._conditions_due:
            request.with_conditions, self._conditions_due = True, now + _CONDITIONS_SECONDS
        taken = await self._ledger.take(request, SYNC)
        self._after = taken.read_through
        return taken

    def _attempt(self, delivery: Delivery) -> None:
        try:
            self.subscription.deliver(delivery)
        except BaseException as error:
            self.end(delivery.key, error)
        else:
            self.end(delivery.key, None)

    def _report(self) -> None:
        while not self._reports.empty():
            report = self._reports.get()
            try:
                run_sync(self._tell(report))
            except BaseException:
                self._reports.put(report)
                raise
            self._busy.discard(report.key)

    async def _tell(self, report: Attempted) -> None:
        await self._ledger.attempted(report, SYNC)

    def _finish(self) -> None:
        """A script that makes a request and exits still tells of it. No hook is begun so late."""
        with contextlib.suppress(GatewayError):
            while time.monotonic() < self._deadline:
                self._report()
                if self._busy:
                    time.sleep(0.01)
                    continue
                if self.subscription.concurrency > 1:
                    return
                taken = run_sync(self._take(1, is_last=True))
                if not (taken.deliveries or taken.is_behind):
                    return
                for delivery in taken.deliveries:
                    self._attempt(delivery)


def stop_all(consumers: list[Consumer]) -> None:
    deadline = time.monotonic() + CLOSING_SECONDS
    for waits in (False, True):
        for consumer in consumers:
            consumer.stop(deadline, waits=waits)
