"""Keeping the run in the thread that smolagents starts to time the code that its model wrote."""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import Any

# It makes a pool for each piece of code and waits for it, so the job is always its caller's work.
_EXECUTOR = "smolagents.local_python_executor"


def keep_the_run() -> None:
    """Any other thread may serve anybody, so its calls stay outside the run, and are denied."""
    if (module := sys.modules.get(_EXECUTOR)) and hasattr(module, "ThreadPoolExecutor"):
        vars(module)["ThreadPoolExecutor"] = _pool_with_context()


@functools.cache
def _pool_with_context() -> type:
    from concurrent.futures import ThreadPoolExecutor

    class PoolWithContext(ThreadPoolExecutor):
        def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return super().submit(contextvars.copy_context().run, fn, *args, **kwargs)

    return PoolWithContext
