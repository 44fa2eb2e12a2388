"""A live session's streaming tool, which is one call from its first item to its last."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from wal_gateway.integrations.adk.calls import Body


async def guarded(call: Callable[[Body], Awaitable[Any]], run: Body) -> AsyncGenerator[Any, None]:
    """The call is a task, which keeps its context between items. Its result is its last item."""
    items = asyncio.Queue[tuple[Any] | None]()
    last: Any = object()

    async def body(args: dict[str, Any]) -> Any:
        nonlocal last
        if not inspect.isasyncgen(result := await run(args=args)):
            return result
        last = None
        async with contextlib.aclosing(result):
            async for last in result:
                items.put_nowait((last,))
                await items.join()
        return last

    task = asyncio.ensure_future(call(body))
    task.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while item := await items.get():
            yield item[0]
            items.task_done()
        if (result := task.result()) is not last:  # a refusal, or a recorded result
            yield result
    finally:
        task.cancel()
        await asyncio.wait([task])
