"""What one resident process leaves for the next about a host's session.

It holds no argument and no result. The log is the record: losing one of these files only leaves
calls unknown that could have been finished.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import cattrs
from cattrs.preconf.json import make_converter

from wal_gateway import platforms
from wal_gateway.gateway.admitted import Receipt
from wal_gateway.hooks.client import MISSED
from wal_gateway.hooks.host_process import HostProcess

_KEPT_SECONDS = 30 * 24 * 3600
_converter = make_converter()


@attrs.define
class OpenCall:
    """A call that has been recorded as started, and whose end the host has yet to tell."""

    receipt: Receipt
    host_tool: str
    agent: str | None
    # The file in which the host will write its result, and how much of that has been read.
    transcript: str | None
    offset: int
    began: float = attrs.field(factory=time.time)
    # The person whom the host asks first.
    put_to: str | None = None
    is_in_background: bool = False
    # The id under which Codex goes on with a patch that was sent through the shell.
    inner_id: str | None = None


@attrs.define
class SessionState:
    id: str
    # The project's folder.
    root: str
    # None once the session has ended, or if the process cannot be seen.
    host: HostProcess | None = None
    # By the host's id for each.
    calls: dict[str, OpenCall] = attrs.field(factory=dict)
    # It is set first, so a resident process that is killed may leave calls to be ended.
    has_ended: bool = False
    # A host has died in it, so its model may have missed a result.
    was_cut_off: bool = False
    # The host has nobody to ask, as under `claude -p`.
    is_unattended: bool = False
    # Why the model may not be given this conversation again, even if it is resumed.
    stopped: str | None = None
    # Digests of the prompts that the model has scheduled for itself.
    scheduled: list[str] = attrs.field(factory=list)
    # Its unknown actions that the start of a session has told of.
    announced: list[int] = attrs.field(factory=list)


class States:
    def __init__(self, folder: Path) -> None:
        self._folder, self._missed = folder / "sessions", folder / MISSED
        platforms.make_private_folder(self._folder)

    def save(self, state: SessionState) -> None:
        path = self._path(state.id)
        draft = path.with_suffix(".new")
        draft.write_text(_converter.dumps(state), encoding="utf-8")
        platforms.replace(draft, path)

    def find(self, session: str) -> SessionState | None:
        return _read(self._path(session))

    def unfinished(self) -> Iterator[SessionState]:
        """Old files are removed on the way."""
        for path in self._folder.glob("*.json"):
            if (state := _read(path)) and (state.host or state.calls):
                yield state
            elif time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                platforms.remove(path)

    def may_have_missed(self, call: OpenCall) -> bool:
        """Whether any after-hook has failed since the call began."""
        try:
            return float(self._missed.read_text()) >= call.began
        except FileNotFoundError:
            return False
        except (OSError, ValueError):  # it is being written
            return True

    def last_change(self) -> float | None:
        return max((path.stat().st_mtime for path in self._folder.iterdir()), default=None)

    def _path(self, session: str) -> Path:
        return self._folder / f"{digest(session)}.json"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _read(path: Path) -> SessionState | None:
    with contextlib.suppress(OSError, ValueError, TypeError, cattrs.BaseValidationError):
        return _converter.loads(path.read_bytes(), SessionState)
    return None
