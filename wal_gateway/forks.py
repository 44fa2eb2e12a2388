"""The package's fork handlers. Threads, held locks and connections do not survive a fork."""

import contextlib
import functools
import inspect

# Handlers run newest first. Ours wait for threads that may log, so logging's must run later.
import logging  # noqa: F401
import threading
import weakref
from collections.abc import Callable
from typing import Any

from wal_gateway import platforms

Pause = Callable[[], contextlib.AbstractContextManager[Any]]

_functions: list[Callable[[], None]] = []
_methods: weakref.WeakKeyDictionary[Any, Callable[..., None]] = weakref.WeakKeyDictionary()
_pauses: list[Pause] = []
_forking = threading.local()


def reset_in_child(reset: Callable[[], None]) -> None:
    """Call `reset` in each forked child. An object registers one method, and is not kept alive."""
    if inspect.ismethod(reset):
        _methods[reset.__self__] = reset.__func__
    else:
        _functions.append(reset)


def pause_for_fork(pause: Pause) -> None:
    """Enter `pause()` before each fork, and leave it afterwards in both processes.

    The newest is entered first, so a module's locks are taken before those of what it imports.
    """
    _pauses.append(pause)


def _pause() -> None:
    _forking.entered = contextlib.ExitStack()
    for pause in _pauses[::-1]:
        _forking.entered.enter_context(pause())


def _resume() -> None:
    _forking.entered.close()


def _reset() -> None:
    resets: list[Callable[[], None]] = [_resume, *_functions]
    resets += [functools.partial(method, owner) for owner, method in _methods.items()]
    with contextlib.ExitStack() as stack:  # it calls them all, even if one raises
        for reset in reversed(resets):
            stack.callback(reset)


platforms.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_reset)
