"""OS locks: the one around every commit, and those that show which owners are alive."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from wal_gateway.forks import reset_in_child
from wal_gateway.platforms import Lock, open_file, sync_path, try_lock, unlock
from wal_gateway.store.leases import Leases

Life = Literal["alive", "died", "vanished"]

OWNERS_FOLDER = "owners"


@contextlib.contextmanager
def locked(
    path: Path, seconds: float, refusal: Exception, *, is_folder: bool = False
) -> Iterator[None]:
    """Raises `refusal` if another has held the lock for `seconds`."""
    with Lock(path, is_folder=is_folder) as lock:
        if not lock.acquire(seconds):
            raise refusal
        yield


_held: dict[Path, Lock] = {}


class OwnerLocks:
    """An owner holds a lock on its own file until it closes or its process ends.

    Writers make, probe and remove files only under the folder's lock, so they never meet a file
    that its owner has yet to lock. Readers probe at any time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / OWNERS_FOLDER

    def hold(self, leases: Leases, owner: str) -> None:
        path = self._path(owner)
        if path in _held and path.exists():
            return
        self.release(owner)
        self._folder.mkdir(exist_ok=True)
        lock = _held[path] = Lock(path)
        lock.acquire(math.inf)
        # After a power cut, a lock file that is still there proves that its owner died.
        sync_path(self._folder)

    def release(self, owner: str) -> None:
        lock = _held.pop(self._path(owner), None)
        if lock is not None:
            lock.close()

    def remove(self, owner: str) -> None:
        with contextlib.suppress(OSError):
            self._path(owner).unlink()

    def probe(self, owner: str) -> Life:
        try:
            descriptor = open_file(self._path(owner), os.O_RDONLY)
        except FileNotFoundError:
            return "vanished"
        try:
            # Shared, or one who probes would be taken for the owner by another who does.
            if not try_lock(descriptor, shared=True):
                return "alive"
            unlock(descriptor)
            return "died"
        finally:
            os.close(descriptor)

    def _path(self, owner: str) -> Path:
        # The id comes from the database, which must not be able to name a file elsewhere.
        return self._folder / (re.sub(r"\W", "_", owner) + ".lock")


def _drop_inherited_locks() -> None:
    """A child that kept these open would make its dead parent look alive."""
    while _held:
        _held.popitem()[1].close()


reset_in_child(_drop_inherited_locks)
