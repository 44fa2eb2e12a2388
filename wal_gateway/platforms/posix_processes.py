"""Processes on Linux and macOS."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

assert sys.platform != "win32"

# The `returncode` of a child that `kill_self` or `ProcessTree.kill` ended.
KILLED: int = -signal.SIGKILL
# Those by which a user or a supervisor asks a process to stop.
STOP_SIGNALS: tuple[int, ...] = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# Leads the process group, and ends it if the parent is killed outright.
_WATCHDOG = "trap '' TERM INT HUP; read line; kill -TERM 0; sleep 1; kill -KILL 0"


def kill_self() -> None:
    """End at once, as a crash would, with no handler run and nothing flushed."""
    os.kill(os.getpid(), signal.SIGKILL)


def start_detached(command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
    """Start a process that outlives this one and its terminal. It takes the options of `Popen`,
    and shares no standard stream unless it is given one.
    """
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(command, **streams | options, start_new_session=True)


class ProcessTree:
    """A child and all that it starts. They end if this process does, and Ctrl-C misses them.

    It takes the options of `Popen`, and raises as that does. End it with `kill`.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process: subprocess.Popen[Any] = subprocess.Popen(
                command, **options, process_group=self._watchdog.pid
            )
        except BaseException:
            self._kill_group()
            raise

    def terminate(self) -> None:
        """Ask them all to end, where the system has a way to ask."""
        self._signal_group(signal.SIGTERM)

    def kill(self) -> int:
        """End those that are left, and give the child's status. It may be called again."""
        self._kill_group()
        self.process.kill()  # in case it has left the group
        return self.process.wait()

    def _signal_group(self, number: int) -> None:
        if self._watchdog.returncode is None:  # or the group's id may be another's by now
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, number)

    def _kill_group(self) -> None:
        self._signal_group(signal.SIGKILL)
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.close()
        self._watchdog.wait()
