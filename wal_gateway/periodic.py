"""The background thread that does a job at intervals."""

import contextlib
import logging
import math
import queue
import threading
from collections.abc import Callable

UNTIL_WOKEN = math.inf

_log = logging.getLogger("wal_gateway")


class Periodic:
    """Calls `step` on a daemon thread, `seconds` after it last returned, until it is stopped.

    A step that returns a number sets the next wait itself. One that raises is logged and is called
    again as usual. The thread calls `on_stop` as it ends. A forked child has no such thread.
    """

    def __init__(
        self,
        name: str,
        seconds: float,
        step: Callable[[], float | None],
        *,
        first_wait: float | None = None,
        on_stop: Callable[[], None] | None = None,
    ) -> None:
        self._seconds, self._step, self._on_stop = seconds, step, on_stop
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.is_stopped = False
        wait, name = seconds if first_wait is None else first_wait, f"wal-gateway-{name}"
        self._thread = threading.Thread(target=self._run, args=(wait,), name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Cut the wait short. It takes no lock, so a finalizer or a signal handler may call it."""
        self._wakeups.put(None)

    def stop(self, timeout: float | None = None) -> bool:
        """Let a step that is under way finish. True if the thread has ended within `timeout`."""
        self.is_stopped = True
        self.wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, wait: float) -> None:
        is_failing = False
        while self._sleep(wait):
            try:
                asked, is_failing = self._step(), False
            except Exception:
                if not is_failing:
                    _log.exception("The thread %s failed, and will try again.", self._thread.name)
                asked, is_failing = None, True
            wait = self._seconds if asked is None else asked
        if self._on_stop is not None:
            self._on_stop()

    def _sleep(self, seconds: float) -> bool:
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=None if seconds == UNTIL_WOKEN else max(seconds, 0))
            while True:  # one step serves all who have asked so far
                self._wakeups.get_nowait()
        return not self.is_stopped
