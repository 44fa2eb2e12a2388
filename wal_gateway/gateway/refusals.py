"""What a model is told of a refusal, and tools that return it in place of raising it."""

import contextlib
import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError, OutcomeNotRecorded
from wal_gateway.gateway import current
from wal_gateway.gateway.tools import Form
from wal_gateway.records import values
from wal_gateway.text import visible

_log = logging.getLogger("wal_gateway")
_MAX_QUOTED_LENGTH = 4000


class Refusal(str):
    """The text for a model that a tool with `refusals="return"` gives in place of `error`."""

    error: GatewayError

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Frameworks copy and store their messages, which need only the text."""
        return str, (str(self),)


def for_model(error: GatewayError, result: Any = None) -> str:
    """The text of a tool error. A model that repeated a call is given the earlier result."""
    is_listed = error.hold is not None or isinstance(error, ApprovalRequired)
    if not is_listed and error.for_model != str(error):  # or nobody would learn the cause
        _log.warning("A model's call was refused: %s", visible(str(error)))
    if isinstance(error, AlreadyDone | OutcomeNotRecorded) and result is None:
        result = error.result
    if result is None:
        return error.for_model
    try:
        text = as_text(result)
    except values.Unconvertible:
        return error.for_model
    cut = " [cut short]" if len(text) > _MAX_QUOTED_LENGTH else ""
    return f"{error.for_model} Its result was: {text[:_MAX_QUOTED_LENGTH]}{cut}"


def as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return values.dump(values.displayable(values.to_tree(result))).decode()


def returning(
    guarded: Callable[..., Any], form: Form, promised: Callable[[Refusal], Any]
) -> Callable[..., Any]:
    """`promised` gives a plain function's refusal the form of the work that it would return."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        if current.is_from_an_integration():
            return guarded(*args, **kwargs)
        try:
            return _through(guarded(*args, **kwargs))
        except GatewayError as error:
            return promised(_refusal(error))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        work = guarded(*args, **kwargs)
        return await (work if current.is_from_an_integration() else _awaited(work))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        items = guarded(*args, **kwargs)
        return (yield from items if current.is_from_an_integration() else _iterated(items))

    wrappers: dict[Form, Callable[..., Any]] = {
        "plain": plain,
        "coroutine": coroutine,
        "generator": generator,
        "async_generator": _async_iterator(guarded),
    }
    return wrappers[form]


def _refusal(error: GatewayError) -> Refusal:
    """One that came out of the tool is about another call. This tool ran, and has failed."""
    if error._ended_a_tool:
        raise error
    refusal = Refusal(for_model(error))
    refusal.error = error
    return refusal


def _through(result: Any) -> Any:
    """Work that a tool hands back undone can still time out."""
    if inspect.iscoroutine(result):
        return _awaited(result)
    if inspect.isgenerator(result):
        return _iterated(result)
    return _async_iterator(lambda: result)() if inspect.isasyncgen(result) else result


async def _awaited(work: Awaitable[Any]) -> Any:
    try:
        return _through(await work)
    except GatewayError as error:
        return _refusal(error)


def _iterated(items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        return (yield from items)
    except GatewayError as error:
        refusal = _refusal(error)
    yield refusal


def _async_iterator(
    start: Callable[..., AsyncGenerator[Any, Any]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def iterate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        raises = current.is_from_an_integration()
        async with contextlib.aclosing(start(*args, **kwargs)) as items:
            step = items.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                except GatewayError as error:
                    if raises:
                        raise
                    refusal = _refusal(error)
                    break
                try:
                    step = items.asend((yield item))
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    step = items.athrow(thrown)
        yield refusal

    return iterate
