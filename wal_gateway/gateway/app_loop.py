"""The application's event loop, for async hooks that a background thread starts."""

import gc
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")


def current() -> "AbstractEventLoop | None":
    """The loop that runs this code, if any. It never imports asyncio."""
    asyncio = sys.modules.get("asyncio")
    found: AbstractEventLoop | None = asyncio._get_running_loop() if asyncio else None
    return found


def find(last_used: "AbstractEventLoop | None") -> "AbstractEventLoop | None":
    """The loop on which the gateway was last used, or else the only one that is running."""
    if last_used is not None and last_used.is_running():
        return last_used
    if (asyncio := sys.modules.get("asyncio")) is None:
        return None
    # A worker that has had no request has shown us no loop, and asyncio keeps no list of them.
    kind = asyncio.AbstractEventLoop
    loops = [each for each in gc.get_objects() if issubclass(type(each), kind)]
    running: list[AbstractEventLoop] = [loop for loop in loops if loop.is_running()]
    return running[0] if len(running) == 1 else None


def run_on(
    loop: "AbstractEventLoop",
    steps: Coroutine[Any, Any, T],
    *,
    until: Callable[[], bool],
    pending: set[Future[T]] | None = None,
) -> Future[T]:
    """Wait for `steps`, or `until` the loop is given up. Meanwhile their future is in `pending`."""
    import asyncio

    future = asyncio.run_coroutine_threadsafe(steps, loop)
    pending = set() if pending is None else pending
    pending.add(future)
    while not (future.done() or until()):
        wait([future], timeout=0.05)
    pending.discard(future)
    return future
