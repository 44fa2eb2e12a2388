"""For `demo --console`: a call that a live agent waits on, and an action that a crash left."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from wal_gateway.errors import GatewayError
from wal_gateway.platforms.processes import KILLED, start_detached
from wal_gateway.queries.action_status import waiting
from wal_gateway.store import Store


@contextlib.contextmanager
def filled(store: Store, log: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "wal_gateway.cli.demo.helpdesk", str(log)]
    # Detached, so that Ctrl-C reaches it only as the end of its input.
    with start_detached(
        [*command, "wait"], stdin=subprocess.PIPE, stdout=None, stderr=None, bufsize=0
    ) as agent:

        def wait_for(standing: str) -> None:
            while not any(each.standing == standing for each in waiting(store)):
                _check(agent.poll(), expected=None)
                time.sleep(0.02)

        wait_for("waiting")
        _check(subprocess.run([*command, "crash"]).returncode, expected=KILLED)
        assert agent.stdin is not None
        agent.stdin.write(b"recover\n")
        wait_for("quarantined")
        yield


def _check(status: int | None, expected: int | None) -> None:
    if status != expected:
        raise GatewayError(f"The demo's agent ended with status {status}. See above.")
