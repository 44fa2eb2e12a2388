"""Processes on Windows. `posix_processes.py` says what each name promises."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int64, c_size_t
from ctypes.wintypes import DWORD
from typing import Any

assert sys.platform == "win32"

from wal_gateway.platforms import win32, windows_commands

# What a POSIX shell reports for SIGKILL. The usual 1 could not be told from an exception.
KILLED: int = 137
STOP_SIGNALS: tuple[int, ...] = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)

_CREATE_SUSPENDED = 0x4
_ALL_ACCESS = 0x1F_0FFF
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_BREAKAWAY_OK, _KILL_ON_CLOSE = 0x800, 0x2000
_END_SECONDS = 10.0


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _Limits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", c_int64 * 6), ("memory", c_size_t * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (("times", c_int64 * 4), ("totals", DWORD * 2), ("active", DWORD), ("ended", DWORD))


def kill_self() -> None:
    win32.TerminateProcess(win32.GetCurrentProcess(), KILLED)


def start_detached(command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    # A hidden console, not none: a virtual environment's launcher would open a window for Python.
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with contextlib.suppress(PermissionError):  # this process is in a job that lets nobody leave
        leaving = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
        return subprocess.Popen(command, **streams | options, creationflags=leaving)
    return subprocess.Popen(command, **streams | options, creationflags=flags)


class ProcessTree:
    """A job object. Windows ends its members when this process's handle of it is closed."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._job = win32.CreateJobObject(None, None)
        weakref.finalize(self, win32.CloseHandle, self._job).atexit = False
        limits = _Limits(_BasicLimits(flags=_KILL_ON_CLOSE | _BREAKAWAY_OK))
        size = ctypes.sizeof(limits)
        win32.SetInformationJobObject(self._job, _EXTENDED_LIMITS, byref(limits), size)
        # Suspended, so that it starts nothing before it is in the job.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        self.process: subprocess.Popen[Any] = subprocess.Popen(
            **windows_commands.prepared(command, options), creationflags=flags
        )
        try:
            with _opened(self.process.pid) as handle:
                win32.AssignProcessToJobObject(self._job, handle)
                if status := win32.NtResumeProcess(handle):
                    raise OSError(None, f"Windows would not resume it (status {status:#x})")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def terminate(self) -> None:
        """Windows has no request that every program heeds, so this ends them outright."""
        win32.TerminateJobObject(self._job, KILLED)

    def kill(self) -> int:
        self.terminate()
        # They end in the background, and until then their files stay open and locked.
        deadline = time.monotonic() + _END_SECONDS
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.005)
        return self.process.wait()

    def _members(self) -> int:
        found = _Accounting()
        size = ctypes.sizeof(found)
        win32.QueryInformationJobObject(self._job, _ACCOUNTING, byref(found), size, None)
        return int(found.active)


@contextlib.contextmanager
def _opened(pid: int) -> Iterator[int]:
    handle = win32.OpenProcess(_ALL_ACCESS, False, pid)
    try:
        yield handle
    finally:
        win32.CloseHandle(handle)
