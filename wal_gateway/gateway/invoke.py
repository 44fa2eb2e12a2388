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
from wal_gateway.pace import COOPERATIVE, Pace, run_in_new_loop
from wal_gateway.records import kinds


@attrs.define
class Ending:
    """How a function ended. As a value, its exception passes through coroutines unchanged."""

    value: Any = None
    error: BaseException | None = None
    timed_out: bool = False
    # A thread cannot be stopped. If the caller gave up on one, this is how it ends.
    straggler: "Future[Ending] | None" = None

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
    function: Callable[[], Any], is_async: bool, pace: Pace, until: float | None = None
) -> Ending:
    """`until` is on the clock of `time.monotonic()`."""
    if is_async and pace.blocking:
        return run_in_new_loop(_await(function, until))
    if is_async:
        return await _await(function, until)
    if pace.blocking and until is None:
        return _call(function)
    return await _call_in_thread(function, pace, until)


async def invoke_to_end(
    function: Callable[[], Any], is_async: bool, pace: Pace, until: float | None = None
) -> Ending:
    """Also await what the function returns, or list what it yields."""
    ending = await invoke(function, is_async, pace, until)
    value, form = ending.value, deferral_of(ending.value, "coroutine" if is_async else "plain")
    if form == "coroutine":
        return await invoke(lambda: value, True, pace, until)
    if form == "generator":
        return await invoke(lambda: list(value), False, pace, until)
    if form == "async_generator":
        return await invoke(lambda: _listed(value), True, pace, until)
    return ending


async def _listed(items: AsyncIterable[Any]) -> list[Any]:
    return [item async for item in items]


def _call(function: Callable[[], Any]) -> Ending:
    try:
        return Ending(function())
    except BaseException as error:
        return Ending(error=error)


def _left(until: float | None) -> float | None:
    return None if until is None else max(0.0, until - time.monotonic())


async def _await(function: Callable[[], Awaitable[Any]], until: float | None) -> Ending:
    limit = None
    try:
        if until is None:
            return Ending(await function())
        import asyncio

        async with asyncio.timeout(_left(until)) as limit:
            return Ending(await function())
    except GeneratorExit:
        raise  # the caller's coroutine is being closed, and may not await again
    except BaseException as error:
        timed_out = limit is not None and limit.expired() and isinstance(error, Exception)
        return Ending(error=error, timed_out=timed_out)


async def _call_in_thread(function: Callable[[], Any], pace: Pace, until: float | None) -> Ending:
    done: Future[Ending] = Future()
    done.set_running_or_notify_cancel()
    threading.Thread(
        target=contextvars.copy_context().run,
        args=(lambda: done.set_result(_call(function)),),
        name="wal-gateway-tool",
        daemon=True,
    ).start()
    try:
        if pace is COOPERATIVE:
            import asyncio

            await asyncio.wait([asyncio.wrap_future(done)], timeout=_left(until))
            return done.result(0)
        return done.result(_left(until))
    except TimeoutError as error:
        return Ending(error=error, timed_out=True, straggler=done)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Ending(error=error, straggler=done)
