"""Whether this process is ending in failure. Python does not tell `atexit` functions the status.

An end counts as normal only on evidence: the program's outermost frame returned, or the status
was seen to be 0. So whatever goes unseen cuts runs off, which is safe.
"""

import atexit
import dis
import functools
import gc
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from wal_gateway.forks import reset_in_child

_CODE_SLOT = vars(SystemExit)["code"]
_WORKER_STARTS = {
    ("multiprocessing.process", "BaseProcess._bootstrap"),
    ("billiard.process", "BaseProcess._bootstrap"),
}
_BILLIARD_POOL_LOOP = ("billiard.pool", "Worker.__call__")


class _Seen:
    failed: bool | None = None
    program: FrameType | None = None
    worker: FrameType | None = None


_seen = _Seen()


def is_failure(error: BaseException | None) -> bool:
    """Whether leaving by this exception cuts a run off. `sys.exit(0)` does not."""
    if isinstance(error, SystemExit):
        return not _is_zero(error.code)
    return error is not None


def is_failing() -> bool:
    """For code that may run in a `finally` block, in an `atexit` function or at any other time."""
    if _seen.failed is not None:
        return _seen.failed
    if is_failure(sys.exception()) or _is_handling_signal():
        return True
    return not threading.main_thread().is_alive() and has_failed()


def _is_handling_signal() -> bool:
    """A handler has interrupted the program, whatever status it then exits with."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame in _main_stack())


def has_failed() -> bool:
    """For code that runs as the process ends."""
    if _seen.failed is not None:
        return _seen.failed
    if _seen.worker is not None:
        # Before Python 3.13, finalizers run while an exception is still on its way to `exitcode`.
        if "exitcode" in _seen.worker.f_locals:
            return not _is_zero(_seen.worker.f_locals["exitcode"])
        return sys.exception() is None or is_failure(sys.exception())
    if hasattr(sys, "ps1"):  # an interactive session outlives its exceptions
        return False
    return hasattr(sys, "last_value") or not _has_returned(_seen.program)


def watch_program() -> None:
    """Call it once, on import: `sys.exit(main())` looks `sys.exit` up before `main` runs."""
    _seen.program = next(reversed(_main_stack()), None)
    _set_code_attribute(_WATCHED_CODE)
    if sys.version_info < (3, 12):
        _make_exit_raise_an_instance()
    atexit.register(_stop_watching)


def _stop_watching() -> None:
    """A kept frame holds the program's globals, so its unclosed files would never be flushed."""
    _seen.failed = has_failed()
    _seen.program = _seen.worker = None
    _set_code_attribute(_CODE_SLOT)


def watch_worker(at_end: Callable[[], None]) -> None:
    """If this is a worker, call `at_end` as it ends. It leaves by `os._exit`, without `atexit`."""
    if _seen.worker is not None:
        return
    for frame in _main_stack():
        place = (frame.f_globals.get("__name__"), frame.f_code.co_qualname)
        if place == _BILLIARD_POOL_LOOP:
            _watch_billiard_pool(frame.f_locals["self"], at_end)
        elif place in _WORKER_STARTS:
            from multiprocessing.util import Finalize

            _seen.worker = frame
            Finalize(None, at_end, exitpriority=0)
            return


def _watch_billiard_pool(worker: Any, at_end: Callable[[], None]) -> None:
    """Celery's workers skip even the finalizers, and have a status of their own for recycling."""
    earlier = worker.on_exit

    def on_exit(pid: int, status: object) -> None:
        _seen.failed = not _is_zero(status) and status != sys.modules["billiard.pool"].EX_RECYCLE
        try:
            if earlier is not None:
                earlier(pid, status)
        finally:
            at_end()

    worker.on_exit = on_exit


def _is_zero(code: object) -> bool:
    return code is None or (isinstance(code, int) and code == 0)


def _main_stack() -> list[FrameType]:
    """Innermost first. It is empty once the program has ended."""
    main, stack = threading.main_thread(), []
    # In Python 3.11, a collection that starts inside `_current_frames` can deadlock the process.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    frame = frames.get(main.ident or 0) if main.is_alive() else None
    frames.clear()  # it holds this frame, which would hold it
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack


def _has_returned(frame: FrameType | None) -> bool:
    returns = ("RETURN_VALUE", "RETURN_CONST")
    return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]] in returns


def _read_code(ending: SystemExit) -> object:
    code = _CODE_SLOT.__get__(ending)
    # Only the interpreter reads it from outside every frame, and only to exit with it.
    if sys._getframe().f_back is None:
        _seen.failed = not _is_zero(code)
    return code


# Never freed, as the interpreter's caches point to it without owning it.
_WATCHED_CODE = property(_read_code, _CODE_SLOT.__set__, _CODE_SLOT.__delete__)


def _set_code_attribute(descriptor: object) -> None:
    """A built-in class refuses `setattr`. The alternative, tracing, would slow the program."""
    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = descriptor
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def _make_exit_raise_an_instance() -> None:
    """Python 3.11 makes the exception only if a handler meets it, so there may be no `code`."""
    original = sys.exit
    # A partial, like a built-in function, does not become a method when a class holds it.
    wrapper = functools.update_wrapper(functools.partial(_exit_through_handler, original), original)
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("exit") is original:
            vars(module)["exit"] = wrapper
    vars(wrapper)["__reduce_ex__"] = lambda protocol: "exit"


def _exit_through_handler(exit: Callable[..., NoReturn], *status: object) -> NoReturn:
    try:
        exit(*status)
    except SystemExit:
        raise


def _forget_parent() -> None:
    _seen.failed = _seen.worker = None


reset_in_child(_forget_parent)
