"""Carrying a running call into the threads and pool jobs that its tool starts.

They begin without its context variables, so an agent there would look like a new conversation
whose prompt a user wrote. Only the gateway's variables are carried, and only out of a guarded call.
"""

import concurrent.futures
import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import attrs

from wal_gateway.gateway import current
from wal_gateway.gateway.runs import Position

T = TypeVar("T")
Values = dict[ContextVar[Any], Any]


@attrs.frozen
class _Starter:
    """The call that started this thread or job."""

    is_running: Callable[[], bool]
    # A job is one piece of the call's work. A thread may go on to serve anybody.
    expires: bool

    @property
    def has_expired(self) -> bool:
        return self.expires and not self.is_running()


class _Expiring(Position):
    """Counts as no position once the call has ended, as only its own thread could unset it."""

    starter: _Starter

    def __bool__(self) -> bool:
        return not self.starter.has_expired


_starter = ContextVar[_Starter | None]("wal_gateway.threads.starter", default=None)
_is_submitting = ContextVar("wal_gateway.threads.submitting", default=False)
_carried: set[ContextVar[Any]] = set()


def carry(*variables: ContextVar[Any]) -> None:
    """For those by which an integration knows that one agent runs inside another."""
    _carried.update(variables)


def is_from_a_call() -> bool:
    """Whether a guarded call runs this code, or started the thread or the job that does."""
    return current.running.get() is not None or _starter.get() is not None


def has_outlived_its_call() -> bool:
    starter = _starter.get()
    return starter is not None and starter.has_expired and current.running.get() is None


@functools.cache
def notice_threads() -> None:
    pools = concurrent.futures.ThreadPoolExecutor
    plain_start = threading.Thread.start
    plain_submit: Callable[..., Any] = pools.submit
    # Its jobs are pickled, and share nothing with this interpreter.
    isolated = getattr(concurrent.futures, "InterpreterPoolExecutor", ())

    @functools.wraps(plain_start)
    def start(self: threading.Thread) -> None:
        if is_from_a_call() and not _is_submitting.get() and _is_new_and_the_users(self):
            _carry_into(self)
        plain_start(self)

    @functools.wraps(plain_submit)
    def submit(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not is_from_a_call() or isinstance(self, isolated):
            return plain_submit(self, fn, *args, **kwargs)
        job = functools.partial(_run_with, _values(expires=False), fn)
        # A worker that this starts will run others' jobs too.
        return _run_with({_is_submitting: True}, plain_submit, self, job, *args, **kwargs)

    threading.Thread.start = start  # type: ignore[method-assign]
    pools.submit = submit  # type: ignore[method-assign]


def _is_new_and_the_users(thread: threading.Thread) -> bool:
    return thread.ident is None and not thread.name.startswith("wal-gateway-")


def _carry_into(thread: threading.Thread) -> None:
    values, plain_run = _values(expires=True), thread.run

    def run() -> None:
        vars(thread).pop("run", None)  # or the thread would refer to itself
        _run_with(values, plain_run)

    vars(thread)["run"] = run


def _values(*, expires: bool) -> Values:
    context = copy_context()
    values: Values = {each: context[each] for each in _carried if each in context}
    positions = {each: value for each, value in context.items() if isinstance(value, Position)}
    call, outer = current.running.get(), _starter.get()
    if call is None and outer is not None:
        starter = _Starter(outer.is_running, expires or outer.expires)
    else:
        starter = _Starter(functools.partial(_is_running, call, [*positions.values()]), expires)
    for variable, position in positions.items():
        if expires and position:
            position = _Expiring(*position)
            position.starter = starter
        values[variable] = position
    return {**values, _starter: starter}


def _is_running(call: current.CurrentCall | None, positions: list[Position]) -> bool:
    sessions = filter(None, (position.run._runs.opener.current for position in positions))
    return any(getattr(each, "current", None) is call for s in sessions for each in [*s.held])


def _run_with(values: Values, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)
