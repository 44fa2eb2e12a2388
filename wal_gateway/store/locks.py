"""OS locks: the one around every commit, and those that show which owners are alive."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from wal_gateway.forks import reset_in_child
from wal_gateway.store.leases import Leases

Life = Literal["alive", "died", "vanished"]

OWNERS_FOLDER = "owners"
_POLL_SECONDS = 0.001


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """False if another holds the lock."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # some file systems say EACCES
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


class FolderLock:
    """Locks the log's folder itself, so there is no lock file to lose or to leave behind."""

    def __init__(self, folder: Path, flags: int = os.O_DIRECTORY) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY | flags, 0o644)

    def acquire(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not try_lock(self._descriptor):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def release(self) -> None:
        unlock(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


@contextlib.contextmanager
def locked(path: Path, seconds: float, refusal: Exception, flags: int) -> Iterator[None]:
    """Raises `refusal` if another has held the lock for `seconds`."""
    with contextlib.closing(FolderLock(path, flags)) as lock:
        if not lock.acquire(seconds):
            raise refusal
        try:
            yield
        finally:
            lock.release()  # closing is not enough if the process has forked


_held: dict[Path, int] = {}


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
        descriptor = _held[path] = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        # After a power cut, a lock file that is still there proves that its owner died.
        sync_path(self._folder)

    def release(self, owner: str) -> None:
        descriptor = _held.pop(self._path(owner), None)
        if descriptor is not None:
            os.close(descriptor)

    def remove(self, owner: str) -> None:
        with contextlib.suppress(OSError):
            self._path(owner).unlink()

    def probe(self, owner: str) -> Life:
        try:
            descriptor = os.open(self._path(owner), os.O_RDONLY)
        except FileNotFoundError:
            return "vanished"
        try:
            # Shared, or one who probes would be taken for the owner by another who does.
            if not try_lock(descriptor, fcntl.LOCK_SH):
                return "alive"
            unlock(descriptor)
            return "died"
        finally:
            os.close(descriptor)

    def _path(self, owner: str) -> Path:
        # The id comes from the database, which must not be able to name a file elsewhere.
        return self._folder / (re.sub(r"\W", "_", owner) + ".lock")


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _drop_inherited_locks() -> None:
    """A child that kept these open would make its dead parent look alive."""
    while _held:
        os.close(_held.popitem()[1])


reset_in_child(_drop_inherited_locks)
