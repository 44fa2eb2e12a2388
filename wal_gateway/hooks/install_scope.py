"""Where the guard of one project, or of all a user's, keeps its files."""

import hashlib
import os
import re
from pathlib import Path
from typing import Self

import attrs

from wal_gateway import platforms
from wal_gateway.errors import GatewayError
from wal_gateway.hooks.installation import FILE, Host, Installation
from wal_gateway.hooks.settings import HOST_NAMES, settings_path


def guard_folder() -> Path:
    return platforms.state_folder().resolve() / "hooks"


@attrs.frozen
class Scope:
    """Its hosts share one log, so an action's id means one thing in a project."""

    # None is for all of the user's projects.
    project: Path | None

    @classmethod
    def for_install(cls, is_user: bool) -> Self:
        """A project is a whole repository, since the hosts use its settings in every subfolder."""
        if is_user:
            return cls(None)
        here = Path.cwd().resolve()
        above = (each for each in (here, *here.parents) if each != Path.home().resolve())
        return cls(next((each for each in above if (each / ".git").exists()), here))

    @classmethod
    def around_here(cls) -> list[Self]:
        """Those that could guard this folder, the nearest first."""
        here = Path.cwd().resolve()
        return [cls(each) for each in (here, *here.parents, None)]

    @classmethod
    def with_log(cls, is_user: bool) -> Self:
        """One that is installed comes before one that only has a log left."""
        used = [
            each for each in ([cls(None)] if is_user else cls.around_here()) if each.log.exists()
        ]
        if not used:
            raise GatewayError(
                f"No guard has a log for {cls(None if is_user else Path.cwd())}. Go to the "
                "project's folder, or run `wal-gateway hook install claude-code` or `codex`."
            )
        return next((each for each in used if each.hosts), used[0])

    @classmethod
    def named(cls, name: str) -> Self:
        """The project that a refusal names. The name is its folder's, so it needs no quoting."""
        for file in guard_folder().glob(f"*/*/{FILE}"):
            if file.parent.parent.name == name:
                return cls(Installation.load(file.parent).project)
        raise GatewayError(
            f"No guard is installed under the name {name!r}. Copy --project from the refusal, or "
            "leave it out and go to the project's folder."
        )

    def __str__(self) -> str:
        return str(self.project or "all of your projects")

    @property
    def option(self) -> str:
        """What selects it on a command line."""
        return "" if self.project else " --user"

    @property
    def folder(self) -> Path:
        if self.project is None:
            return guard_folder() / "user"
        digest = hashlib.sha256(os.fsencode(os.path.normcase(self.project))).hexdigest()
        name = re.sub(r"[^A-Za-z0-9_-]", "", self.project.name).lstrip("-")[:16] or "project"
        return guard_folder() / f"{name}-{digest[:12]}"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def hosts(self) -> list[Host]:
        return [host for host in HOST_NAMES if (self.folder / host / FILE).exists()]

    @property
    def policy(self) -> Path:
        """The one that was chosen for it, or else the one that all scopes share."""
        for host in self.hosts:
            return self.installation(host).policy
        return self.default_policy

    @property
    def default_policy(self) -> Path:
        return guard_folder() / "policy.yaml"

    def installation(self, host: Host) -> Installation:
        return Installation.load(self.folder / host)

    def settings_path(self, host: Host) -> Path:
        return settings_path(host, self.project)
