"""Running the user's lookup functions: side by side, each within its time, sync or async."""

import contextvars
import functools
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from wal_gateway.authority.messages import Found, Lookup, Value
from wal_gateway.io_mode import IOMode
from wal_gateway.records import values

MAX_FACT_BYTES = 2**20
# A thread cannot be stopped, so a lookup that hangs would otherwise take one with every call.
MAX_OVERDUE_THREADS = 64
TIMED_OUT = Found(failure="was not looked up in time")

Functions = Mapping[str, Callable[..., Any]]

_log = logging.getLogger("wal_gateway")


def checked_lookups(functions: object) -> Functions:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise TypeError("lookups= is a dict of functions, as in {'orders': find_order}.")
    return dict(functions)


def found(value: object) -> Found:
    try:
        return within_limit(Found(Value(values.to_tree(value))))
    except values.Unconvertible as error:
        return Found(failure=f"is not plain data ({error})")


def _returned(lookup: Lookup, value: object) -> Found:
    if (answer := found(value)).failure:
        _log.warning(
            "The lookup %r returned a value that %s. Return a dict of the fields that rules need.",
            lookup.name,
            answer.failure,
        )
    return answer


def within_limit(answer: Found) -> Found:
    if answer.value is not None and len(values.dump(answer.value.tree)) > MAX_FACT_BYTES:
        return Found(failure=f"is larger than {MAX_FACT_BYTES // 2**20} MiB")
    return answer


class Lookups:
    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._overdue: dict[str, list[threading.Thread]] = {}

    async def run(self, wanted: Sequence[Lookup], io_mode: IOMode) -> list[Found]:
        if io_mode.blocking:
            began, started = time.monotonic(), [self._in_thread(each, False) for each in wanted]
            return [self._wait(*pair, began) for pair in zip(wanted, started, strict=True)]
        import asyncio

        return list(await asyncio.gather(*map(self._await, wanted)))

    def _wait(self, lookup: Lookup, started: "_Started", began: float) -> Found:
        thread, done = started
        try:
            answer: Found = done.result(max(began + lookup.timeout - time.monotonic(), 0))
        except TimeoutError:
            return self._give_up(lookup, thread)
        return answer

    async def _await(self, lookup: Lookup) -> Found:
        import asyncio

        function, thread = self.functions[lookup.name], None
        try:
            async with asyncio.timeout(lookup.timeout) as limit:
                if inspect.iscoroutinefunction(function):
                    answer = _bound(function, lookup)()
                else:
                    thread, done = self._in_thread(lookup, True)
                    answer = await asyncio.wrap_future(done)
                return answer if isinstance(answer, Found) else _returned(lookup, await answer)
        except Exception as error:
            return self._give_up(lookup, thread) if limit.expired() else _raised(lookup, error)

    def _in_thread(self, lookup: Lookup, has_loop: bool) -> "_Started":
        """The future gets a `Found`, or an awaitable if the caller `has_loop` to await it in."""
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()
        overdue = [each for each in self._overdue.get(lookup.name, ()) if each.is_alive()]
        self._overdue[lookup.name] = overdue
        if len(overdue) >= MAX_OVERDUE_THREADS:
            done.set_result(TIMED_OUT)
            return None, done

        def work() -> None:
            try:
                value = _bound(self.functions[lookup.name], lookup)()
                if not inspect.isawaitable(value):
                    value = _returned(lookup, value)
                elif not has_loop:
                    value = _returned(lookup, _in_own_loop(value, lookup.timeout))
            except BaseException as error:
                value = _raised(lookup, error)
            done.set_result(value)

        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(work,), name="wal-gateway-lookup", daemon=True)
        thread.start()
        return thread, done

    def _give_up(self, lookup: Lookup, thread: threading.Thread | None) -> Found:
        if thread is not None:
            self._overdue[lookup.name].append(thread)
        _log.warning("The lookup %r took longer than %g s.", lookup.name, lookup.timeout)
        return TIMED_OUT


_Started = tuple[threading.Thread | None, Future[Any]]


def _bound(function: Callable[..., Any], lookup: Lookup) -> Callable[[], Any]:
    keywords = values.plain(lookup.arguments.tree)
    lone = [keywords.pop("")] if "" in keywords else []
    return functools.partial(function, *lone, **keywords)


def _in_own_loop(work: Awaitable[Any], seconds: float) -> Any:
    import asyncio

    return asyncio.run(asyncio.wait_for(work, seconds))


def _raised(lookup: Lookup, error: BaseException) -> Found:
    """Only the exception's type is told and recorded, as its text may quote the data."""
    _log.warning("The lookup %r raised %s.", lookup.name, type(error).__name__)
    _log.debug("The lookup %r failed.", lookup.name, exc_info=error)
    if isinstance(error, TimeoutError):
        return TIMED_OUT
    return Found(failure=f"could not be looked up ({type(error).__name__})")
