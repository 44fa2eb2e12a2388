"""Noticing that a log has gone, by remembering with its key file the places where it has served.

A key file that cannot be rewritten, such as a mounted secret, has its notes in the user's state
folder.
"""

import contextlib
import hashlib
import logging
import os
import re
from pathlib import Path

from wal_gateway.errors import LogUnavailable
from wal_gateway.platforms import make_private_folder, state_folder, sync_path
from wal_gateway.store import keyfile
from wal_gateway.store.location import Location

NEW_LOG_LOGGER = "wal_gateway.new_log"


class LostLog(LogUnavailable):
    def __init__(self, location: Location, key_file: Path) -> None:
        super().__init__(
            f"The log {location} has gone: the key file {key_file} has served one there. A new log "
            "would let earlier calls run again. Put the log back, or name its new place. To start "
            "afresh on purpose, run `wal-gateway create --afresh` with this --log and --keys."
        )


def announce(location: str) -> None:
    logging.getLogger(NEW_LOG_LOGGER).warning(
        "Started a new log at %s. It knows no earlier call.", location
    )


def names_of(location: Location) -> set[str]:
    """Hashes of the ways to name a place. Neither a user nor the order of hosts is part of it."""
    if isinstance(location, Path):
        names = {os.path.abspath(location), os.path.realpath(location)}
    else:
        place = re.sub(r"^\w+://([^@]*@)?", "", location.shown)
        hosts, rest = re.split(r"(?=[/?])", place, maxsplit=1)
        path, _, query = rest.partition("?")
        where = [path.strip("/"), *sorted(query.split("&"))]
        names = {
            "\n".join([host.removesuffix(":5432").lower(), *where]) for host in hosts.split(",")
        }
    return {hashlib.sha256(os.fsencode(name)).hexdigest()[:32] for name in names}


def has_served(key_file: Path, location: Location) -> bool:
    try:
        identity, served = keyfile.places_served(key_file)
    except LogUnavailable:  # whoever needs the keys says what is wrong with them
        return False
    return any(
        name in served or os.path.exists(_note(identity, name)) for name in names_of(location)
    )


def remember(key_file: Path, location: Location) -> None:
    """Only once the log is there, so that a crash never leaves a note of one that was not."""
    identity, served = keyfile.places_served(key_file)
    names = names_of(location) - served
    if all(os.path.exists(_note(identity, name)) for name in names):
        return
    with contextlib.suppress(OSError, LogUnavailable):
        if keyfile.add_places(key_file, names):
            return
    with contextlib.suppress(OSError):
        for note in (_note(identity, name) for name in names):
            make_private_folder(note.parent)
            note.touch()
            sync_path(note.parent)


def _note(identity: str, name: str) -> Path:
    return state_folder() / "served" / f"{identity}-{name}"
