"""The function that stands in for a tool: plain, async, a generator or an async generator."""

import functools
import inspect
import re
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any

from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.tools import Form, Tool, form_of
from wal_gateway.io_mode import ASYNC, SYNC, run_sync
from wal_gateway.records import values

# A generator that yields more than this is recorded without its items.
MAX_KEPT_ITEMS = 100_000
MAX_KEPT_BYTES = 16 * 2**20

# The attribute by which an integration knows a function that guards itself.
GUARDED_BY = "_wal_gateway_runtime"
FINDS_TOOL = "_wal_gateway_find_tool"

ToolFinder = Callable[[tuple[Any, ...], dict[str, Any]], Tool]


def guard(
    runtime: Runtime, function: Callable[..., Any], find_tool: ToolFinder, refusals: str = "raise"
) -> Any:
    # What a plain function hands back: a decorator beneath ours may hide a coroutine function.
    returns: Form = _promised_form(inspect.unwrap(function))

    def plain(*args: Any, **kwargs: Any) -> Any:
        nonlocal returns
        call = run_sync(Call.open(runtime, find_tool(args, kwargs), args, kwargs, SYNC))
        completion = run_sync(call.perform(lambda: function(*args, **kwargs)))
        returns = call.deferral or returns
        if call.state == "deferred":
            return _continue(call, completion.value, returns)
        if call.state != "replayed":
            returns = returns if completion.error else "plain"
            return completion.unwrap()
        return _REPLAYS[returns](completion.value)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        call = await Call.open(runtime, find_tool(args, kwargs), args, kwargs, ASYNC)
        completion = await call.perform(lambda: function(*args, **kwargs))
        if call.deferral is None:
            return completion.unwrap()
        if call.state == "deferred":
            return _continue(call, completion.value, call.deferral)
        return _REPLAYS[call.deferral](completion.value)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = run_sync(Call.open(runtime, find_tool(args, kwargs), args, kwargs, SYNC))
        return (yield from _iterate(call, function(*args, **kwargs)))

    async def open_stream(*args: Any, **kwargs: Any) -> tuple[Call, AsyncGenerator[Any, Any]]:
        call = await Call.open(runtime, find_tool(args, kwargs), args, kwargs, ASYNC)
        return call, function(*args, **kwargs)

    wrappers: dict[Form, Callable[..., Any]] = {
        "plain": plain,
        "coroutine": coroutine,
        "generator": generator,
        "async_generator": _async_iterator(open_stream),
    }

    def as_promised(refusal: str) -> Any:
        return _REPLAYS[returns]([refusal] if returns.endswith("generator") else refusal)

    wrapper = wrappers[form := form_of(function)]
    if refusals == "return":
        from wal_gateway.gateway.refusals import returning

        wrapper = returning(wrapper, form, as_promised)
    guarded = _disguised(wrapper, function)
    setattr(guarded, GUARDED_BY, runtime)
    setattr(guarded, FINDS_TOOL, find_tool)
    return guarded


def _promised_form(function: Callable[..., Any]) -> Form:
    """For a result that a hook or an operator gave, where the log cannot say how it came."""
    annotation = str(getattr(function, "__annotations__", {}).get("return"))
    is_awaited = re.match(r"([\w.]+\.)?(Awaitable|Coroutine)\b", annotation)
    return "coroutine" if is_awaited else form_of(function)


def _disguised(wrapper: Callable[..., Any], function: Callable[..., Any]) -> Any:
    if inspect.isroutine(function):
        return functools.wraps(function)(wrapper)
    # An object's state stays on the object, and its annotations are those of its `__call__`.
    functools.update_wrapper(wrapper, function, updated=())
    wrapper.__name__ = wrapper.__qualname__ = default_name(function)
    described = getattr(function, "func", type(function).__call__)
    wrapper.__annotations__ = dict(getattr(described, "__annotations__", {}))
    return wrapper


def default_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


class _Stream:
    """A generator's steps. Its recorded result is the list of what it yielded."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._items: list[Any] | None = []
        self._bytes = 0

    async def begin(self) -> list[Any] | None:
        """The recorded items, if the generator is not to run."""
        if (replay := await self._call.admit()) is None:
            self._call.state = "deferred"
            return None
        return replay.value if isinstance(replay.value, list) else [replay.value]

    async def advance(self, step: Callable[[], Any], is_async: bool) -> tuple[Completion, bool]:
        """What the step gave, and whether it was the last."""
        call = self._call
        completion = await call.step(step, is_async, call.until)
        if completion.error is None:
            self._keep(completion.value)
            return completion, False
        if isinstance(completion.error, StopIteration | StopAsyncIteration):
            returned = getattr(completion.error, "value", None)
            # A list of items cannot stand for a generator that also returns a value.
            is_whole = self._items is not None and returned is None
            await call.finish(Completion(self._items if is_whole else _Unrecorded()))
            return Completion(returned), True
        return await call.finish(completion), True

    def _keep(self, item: Any) -> None:
        if self._items is None:
            return
        try:
            tree = values.to_tree(item)
            self._bytes += len(values.dump(tree))
            self._items.append(values.restore(tree, type(item)))  # the consumer may change its own
            if len(self._items) > MAX_KEPT_ITEMS or self._bytes > MAX_KEPT_BYTES:
                self._items = None
        except Exception:
            self._items = None


class _Unrecorded:
    """A result that cannot be replayed."""


def _iterate(call: Call, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    stream = _Stream(call)
    try:
        if (recorded := run_sync(stream.begin())) is not None:
            for item in recorded:  # noqa: UP028 - a list's iterator cannot be sent a value
                yield item
            return None
        step = functools.partial(items.send, None)
        while True:
            completion, is_last = run_sync(stream.advance(step, is_async=False))
            if is_last:
                return completion.unwrap()
            try:
                step = functools.partial(items.send, (yield completion.value))
            except GeneratorExit as closed:
                run_sync(call.step(items.close, False, None))
                call.abandon(closed)
                raise
            except BaseException as thrown:
                step = functools.partial(items.throw, thrown)
    finally:
        call.release()


def _async_iterator(
    open_stream: Callable[..., Awaitable[tuple[Call, AsyncGenerator[Any, Any]]]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def iterate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, items = await open_stream(*args, **kwargs)
        stream = _Stream(call)
        try:
            if (recorded := await stream.begin()) is not None:
                for item in recorded:
                    yield item
                return
            step: Callable[[], Any] = functools.partial(items.asend, None)
            while True:
                completion, is_last = await stream.advance(step, is_async=True)
                if is_last:
                    completion.unwrap()
                    return
                try:
                    step = functools.partial(items.asend, (yield completion.value))
                except GeneratorExit as closed:
                    await call.step(items.aclose, True, None)
                    call.abandon(closed)
                    raise
                except BaseException as thrown:
                    step = functools.partial(items.athrow, thrown)
        finally:
            call.release()

    return iterate


class _Awaitable(Coroutine[Any, Any, Any]):
    """Stands for an awaitable that is more than a coroutine, such as aiohttp's `session.post()`.

    The call ends when this has been awaited, or entered with `async with`.
    """

    def __init__(self, work: Any, finish: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._work, self._finish = work, finish

    @functools.cached_property
    def _steps(self) -> Coroutine[Any, Any, Any]:
        return self._finish()

    def __await__(self) -> Generator[Any, Any, Any]:
        return (yield from self._steps.__await__())  # this frame keeps `self` alive meanwhile

    def send(self, value: Any) -> Any:
        return self._steps.send(value)

    def throw(self, *thrown: Any) -> Any:
        return self._steps.throw(*thrown)

    def close(self) -> None:
        self._steps.close()

    async def __aenter__(self) -> Any:
        return await self._finish(self._work.__aenter__)

    async def __aexit__(self, *raised: Any) -> Any:
        return await self._work.__aexit__(*raised)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


def _continue(call: Call, work: Any, form: Form) -> Any:
    """A plain function has returned work that is yet to be done, so the call ends with that."""

    async def await_it(start: Callable[[], Any] = lambda: work) -> Any:
        try:
            call.require_asyncio()
            return (await call.finish(await call.step(start, True, call.until))).unwrap()
        finally:
            call.release()

    async def opened() -> tuple[Call, AsyncGenerator[Any, Any]]:
        call.require_asyncio()
        return call, work

    rest: Any
    if form == "generator":
        rest = _iterate(call, work)
    else:
        call.io_mode = ASYNC
        if form == "async_generator":
            rest = _async_iterator(opened)()
        else:
            rest = await_it() if inspect.iscoroutine(work) else _Awaitable(work, await_it)
    weakref.finalize(rest, call.release)  # in case it is dropped before its first step
    return rest


async def _replay_coroutine(value: Any) -> Any:
    return value


async def _replay_async_generator(items: list[Any]) -> AsyncGenerator[Any, None]:
    for item in items:
        yield item


_REPLAYS: dict[Form, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "coroutine": _replay_coroutine,
    "generator": lambda value: iter(value) if isinstance(value, list) else value,
    "async_generator": _replay_async_generator,
}
