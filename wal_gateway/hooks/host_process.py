"""The process of the host, whose life is that of its runs."""

import re
from typing import Self

import attrs
import psutil

_CLIENT = re.compile(r"wal_gateway[/\\]+hooks[/\\]+client\.py")


@attrs.frozen
class HostProcess:
    pid: int
    # With the pid it names one process, since pids are used again.
    started: float

    @classmethod
    def above(cls, client_pid: int) -> Self | None:
        """The nearest ancestor of a hook that is not a shell or a launcher for that hook alone."""
        try:
            process: psutil.Process | None = psutil.Process(client_pid)
            while process is not None and _runs_the_client(process):
                process = process.parent()
            if process is None or process.pid == client_pid:  # in another namespace of pids
                return None
            return cls(process.pid, _start_of(process))
        except psutil.Error:
            return None

    @property
    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            is_same = abs(_start_of(process) - self.started) < 1
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


def _start_of(process: psutil.Process) -> float:
    """Linux works it out from the time of the boot, which moves when the clock is set."""
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _runs_the_client(process: psutil.Process) -> bool:
    """A host's own arguments may name the client too, in settings that are given as JSON."""
    return any(_CLIENT.search(word) and not word.startswith("{") for word in process.cmdline())
