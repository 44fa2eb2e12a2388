"""What the service does on a schedule."""

import contextlib
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

import attrs

from wal_gateway.authority.messages import Survey
from wal_gateway.errors import LogUnavailable
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.periodic import Periodic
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
    def __init__(self, service: Service, jobs: Sequence[Job]) -> None:
        self._service = service
        self._is_stopping = False
        self._children: set[subprocess.Popen[str]] = set()
        self._workers = [Periodic("survey", 3 * service.lease_seconds, self._find_lost_agents)]
        for job in jobs:
            step = functools.partial(self._run_job, job)
            # The first turn comes early, or a service that restarts often would never have one.
            first_wait = min(job.every_seconds, 60)
            self._workers.append(Periodic("job", job.every_seconds, step, first_wait=first_wait))

    def __enter__(self) -> None:
        for worker in self._workers:
            worker.start()

    def __exit__(self, *_: object) -> None:
        """Each of the commands is safe to kill, and a later run finishes its job."""
        self._is_stopping = True
        for worker in self._workers:
            while not worker.stop(timeout=0.1):
                for child in list(self._children):
                    child.kill()

    def _find_lost_agents(self) -> None:
        """So that a lost agent's actions show as unknown without waiting for its restart."""
        with contextlib.suppress(LogUnavailable):
            run_sync(self._service.authority.survey(Survey(self._service.owner), SYNC))

    def _run_job(self, job: Job) -> None:
        for command in job.commands:
            if not self._is_stopping:
                self._run(command, job.environment)

    def _run(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "wal_gateway", *command],
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            _log.error("The scheduled %s did not start: %s", command[0], error)
            return
        self._children.add(child)
        output, _ = child.communicate()
        self._children.discard(child)
        if child.returncode and not self._is_stopping:
            _log.error("The scheduled %s failed: %s", command[0], visible(output.strip()))
