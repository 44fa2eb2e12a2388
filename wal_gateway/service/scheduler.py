"""What the service does on a schedule."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

import attrs

from wal_gateway.authority.messages import Survey
from wal_gateway.errors import LogUnavailable
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.service.state import Service
from wal_gateway.text import visible

_log = logging.getLogger("wal_gateway")


@attrs.frozen
class Job:
    """Commands to run in turn. In a process of their own, they take no time from calls."""

    commands: Sequence[Sequence[str]]
    every_seconds: float
    # The log and its keys are named here, where other users cannot read them.
    environment: Mapping[str, str]


class Scheduler:
    def __init__(self, service: Service, chores: Sequence[Job]) -> None:
        self._service = service
        self._stopping = threading.Event()
        self._children: set[subprocess.Popen[str]] = set()
        self._threads = [threading.Thread(target=self._notice_losses, daemon=True)]
        self._threads += [threading.Thread(target=self._do, args=(c,), daemon=True) for c in chores]

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        """Each of the commands bears being killed, and a later run finishes its job."""
        self._stopping.set()
        for thread in self._threads:
            while thread.is_alive():
                for child in list(self._children):
                    child.kill()
                thread.join(0.1)

    def _notice_losses(self) -> None:
        """So that a lost agent's actions show as unknown without waiting for its restart."""
        service = self._service
        while not self._stopping.wait(3 * service.lease_seconds):
            with contextlib.suppress(LogUnavailable):
                run_sync(service.authority.survey(Survey(service.owner), SYNC))

    def _do(self, chore: Job) -> None:
        # The first turn comes early, or a service that restarts often would never have one.
        pause = min(chore.every_seconds, 60)
        while not self._stopping.wait(pause):
            pause = chore.every_seconds
            for command in chore.commands:
                if not self._stopping.is_set():
                    self._run(command, chore.environment)

    def _run(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "wal_gateway", *command],
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            _log.error("The scheduled %s did not start: %s", command[0], error)
            return
        self._children.add(child)
        said, _ = child.communicate()
        self._children.discard(child)
        if child.returncode and not self._stopping.is_set():
            _log.error("The scheduled %s failed: %s", command[0], visible(said.strip()))
