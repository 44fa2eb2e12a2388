"""Where a log and its keys are, given what the user said and the environment."""

import os
import re
from pathlib import Path

from wal_gateway.errors import LogUnavailable
from wal_gateway.store.postgres_url import SCHEMES, Address, parse_address

StrPath = str | os.PathLike[str]
Location = Path | Address


def log_location(given: StrPath | None) -> Location:
    log = given or os.environ.get("WAL_GATEWAY_LOG") or "wal"
    if os.fspath(log).lstrip().lower().startswith(SCHEMES):
        return parse_address(os.fspath(log))
    if re.match(r"(?i)unix:|postgres(ql)?:/", os.fspath(log)) or "://" in os.fspath(log):
        # The URL is left out, as it may hold a password.
        raise LogUnavailable(
            "A log is a folder, or a URL that begins with postgresql://. "
            "Give one of those, and a URL as a string."
        )
    return pinned(log)


def key_file(given: StrPath | None) -> Path | None:
    keys = given or os.environ.get("WAL_GATEWAY_KEYS")
    return pinned(keys) if keys else None


def pinned(path: StrPath) -> Path:
    """Fixed now, so that an agent that changes directory does not start another log."""
    return Path(path).expanduser().absolute()
