"""Running a user's function, sync or async, for a caller of either kind, within a time."""

import contextvars
import inspect
import threading
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

import attrs

from wal_gateway.gateway.tools import Form
from wal_gateway.io_mode import ASYNC, IOMode, run_in_new_loop
from wal_gateway.records import kinds


@attrs.define
class Completion:
    """How a function ended. As a value, its exception passes through coroutines unchanged."""

    value: Any = None
    error: BaseException | None = None
    timed_out: bool = False
    # A thread cannot be stopped. If the caller gave up on one, this is how it ends.
    straggler: "Future[Completion] | None" = None

    def unwrap(self) -> Any:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            del self  # the traceback would otherwise hold its own exception in a cycle


def deferral_of(value: object, form: Form = "plain") -> kinds.Deferral | None:
    """What kind of work a function of this form has returned undone, if any."""
    if inspect.isgenerator(value) and not inspect.isawaitable(value):
        return "generator"
    if inspect.isasyncgen(value):
        return "async_generator"
    # An async function had the chance to await. What it returns may be a row or a client, which
    # libraries make awaitable too, so only a coroutine is taken for work.
    is_awaitable = inspect.isawaitable(value) if form == "plain" else isinstance(value, Coroutine)
    return "coroutine" if is_awaitable and not is_future(value) else None


def is_future(value: object) -> bool:
    """Of either kind. This is `asyncio.isfuture`, without the import."""
    return isinstance(value, Future) or hasattr(type(value), "_asyncio_future_blocking")


async def invoke(
    function: Callable[[], Any], is_async: bool, io_mode: IOMode, until: float | None = None
) -> Completion:
    """`until` is on the clock of `time.monotonic()`."""
    if is_async and io_mode.blocking:
        return run_in_new_loop(_await(function, until))
    if is_async:
        return await _await(function, until)
    if io_mode.blocking and until is None:
        return _call(function)
    return await _call_in_thread(function, io_mode, until)


async def invoke_to_end(
    function: Callable[[], Any], is_async: bool, io_mode: IOMode, until: float | None = None
) -> Completion:
    """Also await what the function returns, or list what it yields."""
    completion = await invoke(function, is_async, io_mode, until)
    value = completion.value
    form = deferral_of(value, "coroutine" if is_async else "plain")
    if form == "coroutine":
        return await invoke(lambda: value, True, io_mode, until)
    if form == "generator":
        return await invoke(lambda: list(value), False, io_mode, until)
    if form == "async_generator":
        return await invoke(lambda: _listed(value), True, io_mode, until)
    return completion


async def _listed(items: AsyncIterable[Any]) -> list[Any]:
    return [item async for item in items]


def _call(function: Callable[[], Any]) -> Completion:
    try:
        return Completion(function())
    except BaseException as error:
        return Completion(error=error)


def _left(until: float | None) -> float | None:
    return None if until is None else max(0.0, until - time.monotonic())


async def _await(function: Callable[[], Awaitable[Any]], until: float | None) -> Completion:
    limit = None
    try:
        if until is None:
            return Completion(await function())
        import asyncio

        async with asyncio.timeout(_left(until)) as limit:
            return Completion(await function())
    except GeneratorExit:
        raise  # the caller's coroutine is being closed, and may not await again
    except BaseException as error:
        timed_out = limit is not None and limit.expired() and isinstance(error, Exception)
        return Completion(error=error, timed_out=timed_out)


async def _call_in_thread(
    function: Callable[[], Any], io_mode: IOMode, until: float | None
) -> Completion:
    done: Future[Completion] = Future()
    done.set_running_or_notify_cancel()
    run, work = contextvars.copy_context().run, lambda: done.set_result(_call(function))
    threading.Thread(target=run, args=(work,), name="wal-gateway-tool", daemon=True).start()
    try:
        if io_mode is ASYNC:
            import asyncio

            await asyncio.wait([asyncio.wrap_future(done)], timeout=_left(until))
            return done.result(0)
        return done.result(_left(until))
    except TimeoutError as error:
        return Completion(error=error, timed_out=True, straggler=done)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Completion(error=error, straggler=done)
