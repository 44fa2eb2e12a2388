"""Which copy of a log may change its archive.

A backup has the log's id and names the same files. So the archive holds a claim, which says where
the log that writes it is stored in terms that do not go with a copy.
"""

import contextlib
import json
from typing import Any

from wal_gateway.errors import GatewayError
from wal_gateway.platforms import quote_argument
from wal_gateway.records.retention_kinds import DRAFT, Archiving
from wal_gateway.retention import archive_files
from wal_gateway.store import Store, missing_log

CLAIM = "claim.json"


class NotClaimed(GatewayError):
    def __init__(self, store: Store, folder: str) -> None:
        parent = quote_argument(folder.rpartition("/")[0])
        super().__init__(
            f"The archive {folder} is not claimed by the log {store.name}, which may be a copy, "
            "and is left as it is. If the original is in use, run this command on that. If this "
            f"log was restored or moved to replace it, run `wal-gateway claim {parent}`."
        )


def require(store: Store, folder: str, *, dry_run: bool = False) -> None:
    """Before any change to a folder. One that is not claimed goes to a log that is in use."""
    data, names = archive_files.read(folder, CLAIM), archive_files.names(folder)
    if data is not None:
        instance, places = _parsed(data)
        if instance != store.instance() or places.isdisjoint(missing_log.names_of(store.location)):
            raise NotClaimed(store, folder)
    elif any(name[0].isdigit() for name in names) and not _is_in_use(store):
        raise NotClaimed(store, folder)
    elif not dry_run:
        _write(store, folder, set())


def require_all(store: Store, *, dry_run: bool = False) -> None:
    """So that a copy is refused before it has begun. What is out of reach is checked on use."""
    with store.read() as view:
        if dry_run and view.version == 1:
            return  # nothing can tell the original from a copy before the upgrade
    for folder in folders_of(store):
        with contextlib.suppress(archive_files.ArchiveFailure):
            if archive_files.names(folder):
                require(store, folder, dry_run=dry_run)


def claim(store: Store, location: str | None = None, *, dry_run: bool = False) -> dict[str, Any]:
    """Take the log's archives, and one more place, from whichever copy has them."""
    with store.reclaimer.alone():
        if (moved_to := store.moved_to()) is not None:
            raise GatewayError(f"The log {store.name} has been moved to {moved_to}. Name that.")
        folders, claimed = folders_of(store), []
        if location is not None:
            folders.append(store.archive.folder(archive_files.checked_location(location)))
        for folder in filter(archive_files.names, dict.fromkeys(folders)):
            instance, places = _parsed(archive_files.read(folder, CLAIM) or b"")
            if not dry_run:
                # One store may go by several names, as a server does.
                _write(store, folder, places if instance == store.instance() else set())
            claimed.append(folder)
    return {"dry_run": dry_run, "claimed": claimed}


def hand_over(source: Store, destination: Store) -> None:
    """After a move. What the source could not change stays for `claim`."""
    for folder in folders_of(source):
        with contextlib.suppress(archive_files.ArchiveFailure, NotClaimed):
            if archive_files.names(folder):
                require(source, folder, dry_run=True)
                _write(destination, folder, set())


def folders_of(store: Store) -> list[str]:
    with store.read() as view:
        locations = [segment.location for segment in view.index.retention.segments()]
        seq = view.index.mark(DRAFT)
        if seq and isinstance(draft := view.record(seq).body, Archiving):
            locations.append(draft.location)
    return [*dict.fromkeys(each for name in locations for each in store.archive.folders(name))]


def _is_in_use(store: Store) -> bool:
    """For an archive of an earlier release: whether a gateway, or `migrate`, has run here."""
    return missing_log.has_served(store.key_file, store.location)


def _parsed(data: bytes) -> tuple[str | None, set[str]]:
    try:
        fields = json.loads(data)
        return fields["instance"], {*fields["places"]}
    except (ValueError, TypeError, KeyError, RecursionError):
        return None, set()


def _write(store: Store, folder: str, other_places: set[str]) -> None:
    places = sorted(missing_log.names_of(store.location) | other_places)
    claimed = {"instance": store.instance(), "places": places}
    archive_files.put(folder, CLAIM, json.dumps(claimed).encode())
    archive_files.remove(folder, f"{CLAIM}.")  # what a crash in an earlier write has left
