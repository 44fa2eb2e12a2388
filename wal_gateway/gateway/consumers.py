"""A gateway's consumers: `notify=`, `on_answer=`, and the retries of `on_approval=`."""

import functools
import inspect
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wal_gateway.authority import embedded
from wal_gateway.authority.delivery_messages import Delivery
from wal_gateway.forks import reset_in_child
from wal_gateway.gateway import app_loop, process_kind
from wal_gateway.gateway.invoke import invoke_to_end
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Hook, form_of, typed_action
from wal_gateway.io_mode import ASYNC, SYNC, run_sync
from wal_gateway.notify.consumer import Consumer, Subscription, stop_all
from wal_gateway.periodic import UNTIL_WOKEN, Periodic

# Hooks that one process runs at once, so that one slow conversation holds up no other.
MAX_HOOKS = 8
# Time for the module that made the gateway to define its tools.
_OPENING_SECONDS = 1.0


class Consumers:
    """They start with each session, and stop when it closes."""

    def __init__(
        self,
        runtime: Runtime,
        on_answer: Hook | None,
        notify: str | Iterable[str],
        webhook_secret: str | None,
    ) -> None:
        for option, hook in (("on_approval", runtime.on_approval), ("on_answer", on_answer)):
            if hook is not None and not callable(hook):
                raise TypeError(f"{option}= takes a function, which gets an Action.")
        self._runtime, self._opener, self._on_answer = runtime, runtime.runs.opener, on_answer
        self._receivers = {}
        if notify:
            from wal_gateway.notify.receivers import receivers

            self._receivers = receivers(notify, webhook_secret)
        self._opener.loop = app_loop.current()
        self._opener.on_open.append(self._start)
        self._opening: Periodic | None = None
        if self._receivers or on_answer:
            self._open_soon()
            reset_in_child(self._open_in_child)

    def stop(self) -> None:
        """They start again when the gateway is next used."""
        opening, self._opening = self._opening, None
        if opening is not None:
            opening.stop()

    def _open_soon(self) -> None:
        """A worker that gets no call must still deliver what a dead one has left."""
        if not process_kind.is_command():
            self._opening = Periodic("opening", _OPENING_SECONDS, self._open)
            self._opening.start()

    def _open_in_child(self) -> None:
        self._opener.loop = None
        if self._opening is not None:
            self._open_soon()

    def _open(self) -> float | None:
        if self._runtime.runs.opener is not self._opener:  # a test has given it another log
            return None
        run_sync(self._opener.session(SYNC))
        return UNTIL_WOKEN

    def _start(self) -> None:
        session = self._opener.current
        if session is None or process_kind.is_command():
            return
        authority, started = session.authority, []
        if self._receivers:
            from wal_gateway.notify.notifier import Notifier

            assert isinstance(authority, embedded.Authority)
            started += Notifier(authority, session.owner, self._receivers).consumers
        if (hook := self._on_answer) is not None:
            deliver = functools.partial(self._call, session, hook, False)
            answers = Subscription(_name("on_answer", hook), "answers", deliver, MAX_HOOKS, True)
            started.append(Consumer(authority, session.owner, answers))
        if (hook := self._runtime.on_approval) is not None:
            deliver = functools.partial(self._call, session, hook, True)
            retries = Subscription(_name("on_approval", hook), "retries", deliver, MAX_HOOKS, True)
            session.retries = Consumer(authority, session.owner, retries)
            started.append(session.retries)
        session.on_close.append(functools.partial(stop_all, started))
        for consumer in started:
            consumer.start()

    def _call(self, session: Session, hook: Hook, must_wait: bool, delivery: Delivery) -> None:
        """With `must_wait`, a request that has been answered or has expired is passed over."""
        stored = session.authority.action(delivery.action_id)
        action = typed_action(stored, self._runtime.registry.find(stored.summary.tool))
        has_expired = action.expires_at is None or action.expires_at.timestamp() <= time.time()
        if must_wait and (has_expired or action.disposition != "awaiting_approval"):
            return
        call, is_async = functools.partial(hook, action), form_of(hook) == "coroutine"
        if not is_async or (loop := app_loop.find(self._opener.loop)) is None:
            run_sync(invoke_to_end(call, is_async, SYNC)).unwrap()
            return
        steps = invoke_to_end(call, True, ASYNC)
        future = app_loop.run_on(loop, steps, until=lambda: not loop.is_running())
        future.cancel()
        future.result().unwrap()


def _name(option: str, hook: Any) -> str:
    """By its file and function, so that two programs on one log each get every answer."""
    while isinstance(hook, functools.partial):
        hook = hook.func
    named = inspect.unwrap(hook) if hasattr(hook, "__name__") else type(hook)
    try:
        file = Path(inspect.getfile(named)).stem
    except (TypeError, OSError):
        file = "builtin"
    return re.sub(r"[^\w.-]", "", f"{option}-{file}.{named.__name__}", flags=re.ASCII)[:100]
