"""`recover_every=`: recovery that goes on in a running process.

Each worker looks for unknown actions. The log lets one of them take each step, and says when a
step that settled nothing is due again, so workers need know nothing of each other.
"""

import atexit
import contextlib
import logging
import math
import threading
import time
import weakref
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Summary
from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import pause_for_fork, reset_in_child
from wal_gateway.gateway import app_loop, process_kind
from wal_gateway.gateway.recovery import Recovery
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Tool, form_of
from wal_gateway.io_mode import ASYNC, SYNC, run_sync
from wal_gateway.periodic import Periodic

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Actions that one process works on at once, so that a hook which hangs holds up no other.
MAX_JOBS = 8
# How long a close or an exit waits for hooks that are under way.
STOP_SECONDS = 2.0
# An action whose tool is missing is left to other workers for ten passes, within these bounds.
GRACE_SECONDS = (5.0, 60.0)
_QUARANTINED_EVERY = 60.0

_log = logging.getLogger("wal_gateway")
_all: "weakref.WeakSet[BackgroundRecovery]" = weakref.WeakSet()


class BackgroundRecovery:
    def __init__(self, runtime: Runtime, every: float) -> None:
        is_number = isinstance(every, int | float) and not isinstance(every, bool)
        if not (is_number and math.isfinite(every) and 0.01 <= every <= 86400):
            raise ValueError(
                f"recover_every= is a number of seconds from 0.01 to 86,400, not {every!r}."
            )
        self._runtime, self._every, self._opener = runtime, float(every), runtime.runs.opener
        self._periodic: Periodic | None = None
        self._start_afresh()
        self._opener.loop = app_loop.current()
        self._opener.on_open.append(self._start_again)
        reset_in_child(self._start_in_child)
        _all.add(self)

    @property
    def every(self) -> float | None:
        """None while it is not running."""
        return self._every if self._periodic else None

    def start(self) -> None:
        with self._mutex:
            if self._periodic is None and not process_kind.is_command():
                self._periodic = Periodic("recovery", self._every, self._look)
                self._periodic.start()

    def wake(self) -> None:
        if periodic := self._periodic:
            periodic.wake()

    def stop(self) -> None:
        """It starts again when the gateway is next used."""
        periodic, self._periodic = self._periodic, None
        if periodic is None:
            return
        deadline = time.monotonic() + STOP_SECONDS
        periodic.stop(STOP_SECONDS)
        if app_loop.current() is not None:  # they cannot go on while this thread waits
            for future in list(self._on_loop):
                future.cancel()
        for job in list(self._jobs.values()):
            if job.is_alive() and job is not threading.current_thread():
                job.join(max(deadline - time.monotonic(), 0))

    def _start_afresh(self) -> None:
        self._mutex = threading.Lock()
        self._jobs: dict[int, threading.Thread] = {}
        self._on_loop: set[Future[None]] = set()
        # By action: when this process first missed its tool, and when it last took it up.
        self._missed: dict[int, float] = {}
        self._tried: dict[int, float] = {}
        self._is_failing = self._has_forked = False

    def _start_again(self) -> None:
        if not threading.current_thread().name.startswith("wal-gateway-"):
            self.start()

    def _start_in_child(self) -> None:
        """At once, as a worker that gets no request must still take over from one that died."""
        was_running, self._periodic, self._opener.loop = self._periodic, None, None
        self._start_afresh()
        if was_running:
            self.start()

    def _look(self) -> None:
        if self._runtime.runs.opener is not self._opener:  # a test has given it another log
            return
        try:
            session = run_sync(self._opener.session(SYNC))
            run_sync(session.outbox.flush(SYNC))
            run_sync(session.authority.survey(m.Survey(session.owner), SYNC))
            self._take_up(session, session.authority.unsettled())
        except LogUnavailable as error:
            if not self._is_failing:
                _log.warning("Recovery waits for the log, and will try again. %s", error)
            self._is_failing = True
        else:
            self._is_failing = False

    def _take_up(self, session: Session, actions: list[Summary]) -> None:
        ids = {action.id for action in actions}
        self._missed = {each: at for each, at in self._missed.items() if each in ids}
        self._tried = {each: at for each, at in self._tried.items() if each in ids}
        recovery = Recovery(self._runtime, session, SYNC, self._every)
        for action in sorted(actions, key=lambda each: self._tried.get(each.id, 0)):
            if action.id in self._jobs:
                continue
            tools = run_sync(recovery.tools_for(action))
            if not self._is_due(action, has_tools=bool(tools)):
                continue
            if not self._has_room():
                return
            self._tried[action.id] = time.monotonic()
            job = threading.Thread(
                target=self._settle,
                args=(session, action.id, any(map(_is_async, tools))),
                name="wal-gateway-settle",
                daemon=True,
            )
            self._jobs[action.id] = job
            job.start()

    def _is_due(self, action: Summary, *, has_tools: bool) -> bool:
        now, is_quarantined = time.monotonic(), action.quarantine_reason is not None
        if has_tools:
            last = self._tried.get(action.id, -math.inf)
            return not is_quarantined or now - last >= _QUARANTINED_EVERY
        return not is_quarantined and self._others_have_had_time(action.id)

    def _others_have_had_time(self, action_id: int) -> bool:
        now, grace = (
            time.monotonic(),
            min(max(10 * self._every, GRACE_SECONDS[0]), GRACE_SECONDS[1]),
        )
        return now - self._missed.setdefault(action_id, now) >= grace

    def _has_room(self) -> bool:
        """Wait for a place until the next pass is due."""
        deadline = time.monotonic() + self._every
        while self._periodic and len(self._jobs) >= MAX_JOBS and time.monotonic() < deadline:
            time.sleep(0.005)
        return self._periodic is not None and len(self._jobs) < MAX_JOBS

    def _settle(self, session: Session, action_id: int, is_async: bool) -> None:
        try:
            loop = app_loop.find(self._opener.loop) if is_async else None
            recovery = Recovery(self._runtime, session, ASYNC if loop else SYNC, self._every)
            if loop is not None:
                self._run_on(loop, recovery.settle(action_id))
            # A server's first process may have no loop, where the workers that it forked have.
            elif not (is_async and self._has_forked) or self._others_have_had_time(action_id):
                run_sync(recovery.settle(action_id))
        except LogUnavailable:
            pass  # the next pass says so
        except Exception:
            if self._periodic is not None:
                _log.exception("Recovery failed on action %d, and will try again.", action_id)
        finally:
            self._jobs.pop(action_id, None)

    def _run_on(self, loop: "AbstractEventLoop", steps: Coroutine[Any, Any, None]) -> None:
        self._opener.loop = loop
        future = app_loop.run_on(loop, steps, until=loop.is_closed, pending=self._on_loop)
        if not future.done():
            # The loop ended without cancelling it, and it may still hold its action.
            with contextlib.suppress(RuntimeError):
                steps.close()
        elif not future.cancelled():
            future.result()


def _is_async(tool: Tool) -> bool:
    forms = {tool.form, *map(form_of, tool.hooks.values())}
    return not forms.isdisjoint({"coroutine", "async_generator"})


def _notice_fork() -> contextlib.nullcontext[None]:
    for each in list(_all):
        each._has_forked = True
    return contextlib.nullcontext()


pause_for_fork(_notice_fork)


@atexit.register
def _stop_all() -> None:
    """Registered after the sessions' own handler, so it runs before they are closed."""
    for each in list(_all):
        each.stop()
