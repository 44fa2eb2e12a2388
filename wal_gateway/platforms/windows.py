"""Windows 10 and later. `posix.py` says what each name promises."""

import contextlib
import ctypes
import gc
import io
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from ctypes import byref
from ctypes.wintypes import DWORD
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import msvcrt

from wal_gateway.platforms import win32, windows_access

StrPath = str | os.PathLike[str]

copy_access = windows_access.copy_access
is_private = windows_access.is_private
user_id = windows_access.user_id
elapsed_ns = time.perf_counter_ns

_READ, _WRITE, _SYNCHRONIZE = 0x8000_0000, 0x4000_0000, 0x10_0000
_ADD_FILE = 0x2
_SHARE_READ_WRITE, _SHARE_DELETE = 0x3, 0x4
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_ALLOW_FOLDER, _DO_NOT_FOLLOW = 0x200_0000, 0x20_0000
_REPLACE_EXISTING, _WRITE_THROUGH = 0x1, 0x8
_FAIL_IMMEDIATELY, _EXCLUSIVE = 0x1, 0x2
_STATUS_DELETE_PENDING = 0xC000_0056
_WAIT_TIMEOUT = 0x102
_DNS_HOST_NAME = 1
_LISTENERS_WITH_OWNERS = 3
# For IPv4 and IPv6: the address family, and the layout of a row, which ends with a process's id.
_LISTENER_TABLES = ((2, "20xI"), (23, "52xI"))

# Windows forbids others to read a locked byte, so this is one that no file has.
_LOCKED_BYTE = 2**62
_FOLDER_LOCK = ".lock"
# Readers, virus scanners and indexers have files open for a moment, which stops a rename.
_BUSY_SECONDS = 5.0


def open_file(path: StrPath, flags: int) -> int:
    return _open(path, flags)


def open_plain_file(path: StrPath, flags: int) -> int:
    return _open(path, flags, options=_DO_NOT_FOLLOW)


def open_folder_to_lock(path: StrPath) -> int:
    """A folder cannot be locked, so a file in it is, which nobody can delete while it is open."""
    return _open(Path(path, _FOLDER_LOCK), os.O_RDONLY | os.O_CREAT, sharing=_SHARE_READ_WRITE)


def _open(
    path: StrPath,
    flags: int,
    *,
    sharing: int = _SHARE_READ_WRITE | _SHARE_DELETE,
    options: int = 0,
    security: Any = None,
) -> int:
    access = _WRITE if flags & os.O_WRONLY else _READ | _WRITE if flags & os.O_RDWR else _READ
    how = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS if flags & os.O_CREAT else None
    name = os.fspath(path)
    try:
        handle = win32.CreateFile(
            name, access, sharing, security, how or _OPEN_EXISTING, options, None
        )
    except PermissionError as error:
        # A deleted file can keep its name until the last process closes it.
        if not how and win32.RtlGetLastNtStatus() == _STATUS_DELETE_PENDING:
            raise FileNotFoundError(2, os.strerror(2), name) from error
        raise
    descriptor = msvcrt.open_osfhandle(handle, os.O_NOINHERIT | flags & os.O_APPEND)
    if flags & os.O_TRUNC:
        os.ftruncate(descriptor, 0)
    return descriptor


def read_at(descriptor: int, length: int, offset: int, /) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


def write_at(descriptor: int, data: bytes, offset: int, /) -> int:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.write(descriptor, data)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    flags = _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)
    place = win32.Overlapped(offset=_LOCKED_BYTE)
    try:
        win32.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 0, 1, 0, byref(place))
    except OSError as error:
        if error.winerror != win32.ERROR_LOCK_VIOLATION:
            raise
        return False
    return True


def unlock(descriptor: int) -> None:
    place = win32.Overlapped(offset=_LOCKED_BYTE)
    try:
        win32.UnlockFileEx(msvcrt.get_osfhandle(descriptor), 0, 1, 0, byref(place))
    except OSError as error:
        if error.winerror not in (win32.ERROR_NOT_LOCKED, win32.ERROR_LOCK_VIOLATION):
            raise


def close_locked(descriptor: int) -> None:
    """Windows may take its time to free the lock of a file that is merely closed."""
    try:
        unlock(descriptor)
    finally:
        os.close(descriptor)


class ReplacingLock:
    """An open file cannot be replaced, so the lock is on another beside it."""

    def __init__(self, path: Path) -> None:
        path.stat()  # so that nothing is left beside a file that is not there
        self._path = path
        beside = path.with_name(f".{path.name}.lock")
        self._descriptor = _open(beside, os.O_RDONLY | os.O_CREAT, sharing=_SHARE_READ_WRITE)

    def try_acquire(self) -> bool:
        return try_lock(self._descriptor)

    def replace_with(self, draft: Path) -> None:
        replace(draft, self._path)

    def close(self) -> None:
        close_locked(self._descriptor)


def sync_path(path: StrPath) -> None:
    """Windows flushes only what is open for writing. Not every file system can flush a folder,
    and this user may be unable to write to it, so renames are also written through.
    """
    name, sharing = os.fspath(path), _SHARE_READ_WRITE | _SHARE_DELETE
    with contextlib.suppress(OSError) if os.path.isdir(name) else contextlib.nullcontext():
        handle = win32.CreateFile(name, _WRITE, sharing, None, _OPEN_EXISTING, _ALLOW_FOLDER, None)
        try:
            win32.FlushFileBuffers(handle)
        finally:
            win32.CloseHandle(handle)


def replace(source: StrPath, target: StrPath) -> None:
    if os.path.isdir(source) and os.path.isdir(target):
        _patiently(os.rmdir, target)
    flags = _WRITE_THROUGH | (0 if os.path.isdir(source) else _REPLACE_EXISTING)
    _patiently(win32.MoveFileEx, os.fspath(source), os.fspath(target), flags)


def publish(draft: StrPath, target: StrPath) -> None:
    _patiently(win32.MoveFileEx, os.fspath(draft), os.fspath(target), _WRITE_THROUGH)


def remove(path: StrPath) -> None:
    with contextlib.suppress(FileNotFoundError):
        _patiently(os.unlink, path)


def _patiently(change: Callable[..., object], *arguments: object) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            change(*arguments)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)


def can_write_in(folder: StrPath) -> bool:
    """`os.access` reads no ACL, and says yes of every folder."""
    name, sharing = os.fspath(folder), _SHARE_READ_WRITE | _SHARE_DELETE
    try:
        handle = win32.CreateFile(name, _ADD_FILE, sharing, None, _OPEN_EXISTING, _ALLOW_FOLDER, 0)
    except OSError as error:
        return error.winerror == win32.ERROR_SHARING_VIOLATION
    win32.CloseHandle(handle)
    return True


def make_private_folder(path: StrPath) -> None:
    folder = Path(path)
    if folder.is_dir():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with windows_access.private_attributes(is_folder=True) as security:
            win32.CreateDirectory(str(folder), security)
    except OSError:
        if not folder.is_dir():
            raise


def create_private_file(path: StrPath) -> int:
    with windows_access.private_attributes(is_folder=False) as security:
        return _open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, security=security)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or _local_data(), "wal-gateway")


def cache_folder() -> Path:
    given = os.environ.get("XDG_CACHE_HOME")
    return Path(given, "wal-gateway") if given else Path(_local_data(), "wal-gateway", "cache")


def _local_data() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")


def host_name() -> str:
    name = ctypes.create_unicode_buffer(256)
    win32.GetComputerNameEx(_DNS_HOST_NAME, name, byref(DWORD(len(name))))
    return str(name.value)


def use_utf8_streams() -> None:
    """A pipe or a file would get the system's code page, which lacks most characters."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            newline = None if stream is sys.stdin else "\n"
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline=newline)


def register_at_fork(**handlers: Callable[[], object]) -> None:
    """Nothing forks here."""


def quote_argument(text: str) -> str:
    """PowerShell and cmd share no quotation that stops `$` and `%`, so those are not shown."""
    if re.fullmatch(r"[\w.:/\\~-]+", text):
        return text
    return "PLACE" if re.search(r'["$%`!\u201c-\u201e]|\\$', text) else f'"{text}"'


def is_alive(pid: int) -> bool:
    if not 0 < pid < 2**32:
        return False
    try:
        process = win32.OpenProcess(_SYNCHRONIZE, False, pid)
    except OSError as error:
        return error.winerror == win32.ERROR_ACCESS_DENIED
    try:
        return bool(win32.WaitForSingleObject(process, 0) == _WAIT_TIMEOUT)
    finally:
        win32.CloseHandle(process)


def wait_for_socket(descriptor: int, seconds: float, or_writable: bool) -> bool:
    import select  # it starts Windows's sockets, which most callers do not need

    watched = [descriptor]
    return any(select.select(watched, watched if or_writable else [], watched, seconds))


def is_listening() -> bool:
    if any(os.getpid() in _listeners(family, row) for family, row in _LISTENER_TABLES):
        return True
    # The tables name only the process that made a socket, and under Wine they name none.
    if (socket := sys.modules.get("socket")) is not None:
        for each in gc.get_objects():
            if issubclass(type(each), socket.socket):
                with contextlib.suppress(OSError):  # it is closed
                    if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        return True
    return False


def _listeners(family: int, row: str) -> list[int]:
    read_table, size = ctypes.WinDLL("iphlpapi").GetExtendedTcpTable, DWORD(2**14)
    while True:
        table = ctypes.create_string_buffer(size.value)
        code = read_table(table, byref(size), False, family, _LISTENERS_WITH_OWNERS, 0)
        if not code:
            break
        if code != win32.ERROR_INSUFFICIENT_BUFFER:
            raise win32.error(code)
    (count,) = struct.unpack_from("I", table)
    rows = table.raw[4 : 4 + count * struct.calcsize(row)]
    return [pid for (pid,) in struct.iter_unpack(row, rows)]
