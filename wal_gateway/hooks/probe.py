"""Asking an installed hook whether it works, by the way that its host would."""

import json
import subprocess
import time
from pathlib import Path

import attrs

from wal_gateway.hooks.client import PROBE
from wal_gateway.hooks.installation import Installation


@attrs.frozen
class Probe:
    # Why every call would be denied. None if the policy loads and the log can be written.
    problem: str | None
    seconds: float
    resident_pid: int | None = None
    # When the host itself last called the hook, in Unix seconds. None if it never has.
    last_event: float | None = None


def probe(installation: Installation, cwd: Path | None = None) -> Probe:
    """It starts the resident process if need be, and records no run and no call."""
    event = {"hook_event_name": PROBE, "cwd": str(cwd or installation.project or Path.cwd())}
    began = time.monotonic()
    try:
        ended = subprocess.run(
            installation.command,
            input=json.dumps(event).encode(),
            capture_output=True,
            timeout=installation.host_timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Probe(f"The hook cannot be run: {error}", time.monotonic() - began)
    seconds = time.monotonic() - began
    try:
        answer = json.loads(ended.stdout)
    except ValueError:
        said = ended.stderr.decode(errors="replace").strip()
        return Probe(
            f"The hook gave no answer, and exited with {ended.returncode}: {said}", seconds
        )
    return Probe(answer.get("systemMessage"), seconds, answer.get("pid"), answer.get("last_event"))
