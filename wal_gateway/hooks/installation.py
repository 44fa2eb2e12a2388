"""What is fixed when a hook is installed, and what its host must then run."""

import json
import os
import sys
from pathlib import Path
from typing import Literal, Self

import attrs
import cattrs
from cattrs.preconf.json import make_converter

from wal_gateway import platforms
from wal_gateway.errors import GatewayError
from wal_gateway.store import Store

Host = Literal["claude-code", "codex"]

FILE = "installation.json"
CLIENT = Path(__file__).with_name("client.py")

_COMMON = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse")
_ENDS = ("Stop", "SubagentStop", "SessionEnd")
# Each is wanted for every tool, with no matcher.
EVENTS: dict[Host, tuple[str, ...]] = {
    "claude-code": (*_COMMON, "PostToolUseFailure", "PostToolBatch", "StopFailure", *_ENDS),
    "codex": (*_COMMON, "PermissionRequest", "Interrupt", *_ENDS),
}
# The host must block these if the hook cannot even be started.
FAIL_CLOSED = ("PreToolUse",)

# fmt: off
_KEPT_VARIABLES = (
    "APPDATA", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "LOCALAPPDATA", "LOGNAME",
    "PATH", "SYSTEMROOT", "TEMP", "TMP", "TMPDIR", "USER", "USERNAME", "USERPROFILE",
    "XDG_CONFIG_HOME", "XDG_STATE_HOME",
)
# fmt: on
_converter = make_converter()


def _kept_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}


@attrs.frozen
class Installation:
    """One host's hook, for one project or for all of a user's. Every path is absolute."""

    host: Host
    # A private folder that is this installation's alone. It holds this record and the socket.
    folder: Path
    # The log's folder, which holds its keys too. If a user's and a project's hook both see one
    # call, each records it, so two installations for one host need two logs.
    log: Path
    policy: Path
    # None is for all of the user's projects, each being the folder that a session starts in.
    project: Path | None = None
    # Whether a call that the policy allows skips the host's own prompt.
    skips_prompt: bool = False
    # The seconds after which the hook denies a call that has had no answer.
    deadline: float = 20.0
    # How long the resident process stays once no host is left.
    idle_seconds: float = 60.0
    python: str = sys.executable
    # All the variables of the resident process, since a project can set those of a hook.
    environment: dict[str, str] = attrs.field(factory=_kept_environment)

    @property
    def command(self) -> list[str]:
        """What the host runs for each event. `-I -S` keeps out the project and the environment."""
        return [self.python, "-I", "-S", str(CLIENT), str(self.folder), f"{self.deadline:g}"]

    @property
    def events(self) -> tuple[str, ...]:
        return EVENTS[self.host]

    @property
    def host_timeout(self) -> int:
        """For the host's settings. It leaves the hook time to deny on a busy machine."""
        return int(self.deadline) + 10

    @property
    def file(self) -> Path:
        return self.folder / FILE

    def operator_command(self, words: str) -> str:
        """A `wal-gateway` command for this log, in whichever folder a person types it."""
        guard = f"--project {self.folder.parent.name}" if self.project else "--user"
        return f"wal-gateway hook {words} {guard}"

    def save(self) -> None:
        """A resident process ends by itself once this file has changed or gone."""
        platforms.make_private_folder(self.folder)
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.write_text(_converter.dumps(self, indent=2), encoding="utf-8")
        platforms.replace(draft, self.file)

    def create_log(self) -> None:
        """Only an install makes the log, so a hook that finds none denies."""
        Store(self.log, create=True).close()

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return _converter.structure(json.loads((folder / FILE).read_bytes()), cls)
        except (OSError, ValueError, TypeError, cattrs.BaseValidationError) as error:
            raise GatewayError(
                f"{folder / FILE} cannot be read ({error}). Run `wal-gateway hook install` again."
            ) from None
