"""The files that `git add` would take in for the first time.

Only Git knows them, since they depend on its index and on ignore files outside the project.
"""

import os
import shutil
import subprocess
from pathlib import Path

from wal_gateway.policy.matchers.shell.disk import MAX_SECONDS, TooMuch

# A repository's settings can name a monitor, which is a program that Git would start.
_LIST = ("-c", "core.fsmonitor=", "ls-files", "-z", "--others", "--exclude-standard")


def untracked(folder: str, repository: str) -> list[str] | None:
    """Their paths below `folder`, or None if Git cannot tell. Raises TooMuch."""
    git = shutil.which("git")
    # One in the repository may be the agent's own work.
    if not (git and repository) or Path(git).resolve().is_relative_to(repository):
        return None
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": os.path.dirname(repository)}
    try:
        listed = subprocess.run(
            [os.path.abspath(git), "-C", folder, *_LIST],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise TooMuch from None
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(name) for name in listed.stdout.split(b"\0") if name]
