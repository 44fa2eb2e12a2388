"""Telling a script from a server, and both from a command that has imported one.

A script that is started again is the same caller, though its run has no name. A server's next
request may be anybody's. Where this cannot tell, it says server, which only withholds a result.
"""

import hashlib
import sys
from typing import Literal

from wal_gateway import platforms
from wal_gateway.forks import reset_in_child

# By log: this process's first outermost run, or None if the process is a server.
_first_runs: dict[str, str | None] = {}
_is_forked = _is_command = False


def become_command() -> None:
    """No gateway in this process then works in the background, whenever the program makes it."""
    global _is_command
    _is_command = True


def is_command() -> bool:
    return _is_command


def place(log: object, run_id: str, serves: bool) -> Literal["first", "later"] | None:
    """Where an outermost run stands among those of its process. None in a server."""
    name = str(log)
    if name not in _first_runs:
        _first_runs.setdefault(name, None if serves or _is_server() else run_id)
    first = _first_runs[name]
    return None if first is None else "first" if first == run_id else "later"


def command() -> str:
    return hashlib.sha256(ascii(sys.argv).encode()).hexdigest()


def _is_server() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if _is_forked or (multiprocessing and multiprocessing.parent_process()):
        return True
    try:
        return platforms.is_listening()
    except OSError:
        return True


def _become_worker() -> None:
    global _is_forked
    _is_forked = True
    _first_runs.clear()


reset_in_child(_become_worker)
