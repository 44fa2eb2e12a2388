"""How code waits, so that sync and async calls can share one implementation.

The logic is written once, as coroutines that wait only through an `IOMode`. Under `SYNC` they
never suspend, and `run_sync` takes one to its end without an event loop.
"""

import contextvars
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")


@attrs.frozen
class IOMode:
    blocking: bool

    def require_asyncio(self) -> "AbstractEventLoop | None":
        """Before anything is logged or run, as nothing could be recorded afterwards."""
        if self.blocking:
            return None
        import asyncio

        try:
            return asyncio.get_running_loop()
        except RuntimeError:
            raise GatewayError(
                "Nothing ran: the gateway's async calls need asyncio, and this task belongs to "
                "another event loop, such as trio's. Run it under asyncio, or guard a sync "
                "function and call that with `trio.to_thread.run_sync`."
            ) from None

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)
        else:
            import asyncio

            await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        """Do blocking work without holding up an event loop."""
        if self.blocking:
            return work()
        import asyncio

        return await asyncio.to_thread(work)


SYNC = IOMode(blocking=True)
ASYNC = IOMode(blocking=False)


def run_sync(steps: Coroutine[Any, Any, T]) -> T:
    try:
        steps.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    steps.close()
    raise AssertionError("a blocking coroutine suspended")


def run_in_new_loop(steps: Coroutine[Any, Any, T]) -> T:
    """Run a user's coroutine for a sync caller, whose own thread may have a loop running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, steps).result()
