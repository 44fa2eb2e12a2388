"""Linux and macOS."""

import contextlib
import errno
import os
import select
import stat
import sys
import time
from pathlib import Path

assert sys.platform != "win32"

import fcntl

StrPath = str | os.PathLike[str]

read_at = os.pread
write_at = os.pwrite
register_at_fork = os.register_at_fork
close_locked = os.close


def open_file(path: StrPath, flags: int) -> int:
    """As `os.open`, for bytes. Others may still delete or rename the file."""
    return os.open(path, flags, 0o644)


def open_plain_file(path: StrPath, flags: int) -> int:
    """As `open_file`, but it follows no link and waits for no pipe."""
    return open_file(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def open_folder_to_lock(path: StrPath) -> int:
    """The folder itself, so there is no lock file to lose or to leave behind."""
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """False if another holds the lock."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # some file systems say EACCES
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


class ReplacingLock:
    """The sole right to put other files in one file's place, until `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptors = [open_file(path, os.O_RDONLY)]

    def try_acquire(self) -> bool:
        """If it fails, try with a new one: the file that this has opened may have been replaced."""
        [opened] = self._descriptors
        return try_lock(opened) and os.path.samestat(os.fstat(opened), self._path.stat())

    def replace_with(self, draft: Path) -> None:
        self._descriptors.append(open_file(draft, os.O_RDONLY))
        fcntl.flock(self._descriptors[-1], fcntl.LOCK_EX)
        replace(draft, self._path)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def sync_path(path: StrPath) -> None:
    """Put a file's content, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(source: StrPath, target: StrPath) -> None:
    """Rename a file over any other, or a folder over an empty one. Close the source first."""
    os.replace(source, target)


def publish(draft: StrPath, target: StrPath) -> None:
    """Rename a closed file, or raise `FileExistsError` if the name is taken."""
    os.link(draft, target)
    os.unlink(draft)


def remove(path: StrPath) -> None:
    """Delete a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def can_write_in(folder: StrPath) -> bool:
    return os.access(folder, os.W_OK)


def make_private_folder(path: StrPath) -> None:
    """Make a folder that only this user can open, and its parents. One that exists is left."""
    Path(path).mkdir(0o700, parents=True, exist_ok=True)


def create_private_file(path: StrPath) -> int:
    """A descriptor that writes a new file, which only this user can open."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def is_private(path: StrPath) -> bool:
    """Whether it is this user's, and closed to all others but the system's administrators."""
    status = os.stat(path)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def copy_access(source: Path, target: Path, *, owner_only: bool = False) -> None:
    """Open a private file to those who can open `source`, or at least to its owner."""
    old, new = source.stat(), target.stat()
    if new.st_uid != old.st_uid or (not owner_only and new.st_gid != old.st_gid):
        os.chown(target, old.st_uid, old.st_gid, follow_symlinks=False)
    if not owner_only:
        import shutil

        shutil.copystat(source, target)


def state_folder() -> Path:
    """This user's `wal-gateway` folder for what must be kept. It may not exist yet."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(base, "wal-gateway")


def cache_folder() -> Path:
    """The same, for what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "wal-gateway")


def host_name() -> str:
    return os.uname().nodename


def user_id() -> str:
    """The system's id of this user, for one who has no name."""
    return str(os.getuid())


def elapsed_ns() -> int:
    """A clock that nobody sets. On Linux and Windows it runs while the machine is suspended."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def use_utf8_streams() -> None:
    """Have the standard streams carry UTF-8 and bare line feeds, where that is not the custom."""


def quote_argument(text: str) -> str:
    """For a command that a message tells the user to type."""
    import shlex

    return shlex.quote(text)


def is_alive(pid: int) -> bool:
    """Whether a process has this id. Ids are reused, so a lock is the better sign of one's own."""
    if pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno == errno.EPERM
    except OverflowError:
        return False
    with contextlib.suppress(OSError):  # one that has ended keeps its id until it is waited for
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return True


def wait_for_socket(descriptor: int, seconds: float, or_writable: bool) -> bool:
    """Wait until it can be read. False if the time runs out."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN | (select.POLLOUT if or_writable else 0))
    return bool(poller.poll(seconds * 1000))


def is_listening() -> bool:
    """Whether this process has a socket that accepts connections. `OSError` if it cannot tell."""
    return any(_accepts(int(descriptor)) for descriptor in os.listdir("/dev/fd"))


def _accepts(descriptor: int) -> bool:
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return False
        import socket

        # Told that it does not block, Python leaves the descriptor's own mode alone.
        kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
        borrowed = socket.socket(type=kind, fileno=descriptor)
    except OSError:  # it has been closed since it was listed
        return False
    try:
        return bool(borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    finally:
        borrowed.detach()
