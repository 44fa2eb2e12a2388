"""Who may open a file on Windows, which its access control list (ACL) says."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPWSTR
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

from wal_gateway.platforms import win32

_TOKEN_QUERY = 0x8
_TOKEN_USER = 1
_OWNER, _ACL = 0x1, 0x4
# The system itself and its administrators, who can take any file, as root can.
_ADMINISTRATORS = ("S-1-5-18", "S-1-5-32-544")
# These stand for whoever makes or owns a file.
_OWNER_ALIASES = ("S-1-3-0", "S-1-3-4")
_ALLOWS, _DENIES = 0, 1
_SID_OFFSET = 8
# No descriptor is larger.
_DESCRIPTOR_BYTES = 2**17


@functools.cache
def user_id() -> str:
    token, user = HANDLE(), (c_void_p * 32)()
    win32.OpenProcessToken(win32.GetCurrentProcess(), _TOKEN_QUERY, byref(token))
    try:
        win32.GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(DWORD()))
    finally:
        win32.CloseHandle(token)
    return _sid_text(user[0] or 0)


@contextlib.contextmanager
def private_attributes(*, is_folder: bool) -> Iterator[Any]:
    """For a file that inherits nobody's access, or a folder that also passes that on."""
    inheritance = "OICI" if is_folder else ""
    entries = "".join(f"(A;{inheritance};FA;;;{sid})" for sid in (user_id(), *_ADMINISTRATORS))
    descriptor = c_void_p()
    win32.ParseSecurityDescriptor(LPWSTR(f"O:{user_id()}D:P{entries}"), 1, byref(descriptor), None)
    try:
        yield byref(win32.SecurityAttributes(ctypes.sizeof(win32.SecurityAttributes), descriptor))
    finally:
        win32.LocalFree(descriptor)


def is_private(path: str | os.PathLike[str]) -> bool:
    descriptor = _descriptor_of(path)
    owner, acl, entry = c_void_p(), c_void_p(), c_void_p()
    win32.GetSecurityDescriptorOwner(descriptor, byref(owner), byref(BOOL()))
    win32.GetSecurityDescriptorDacl(descriptor, byref(BOOL()), byref(acl), byref(BOOL()))
    if not owner.value or not acl.value:  # as on FAT, where all may open it
        return False
    admitted, index = {_sid_text(owner.value)}, 0
    while win32.GetAce(acl, index, byref(entry)) and entry.value:
        kind = ctypes.string_at(entry, 1)[0]
        if kind == _ALLOWS:
            admitted.add(_sid_text(entry.value + _SID_OFFSET))
        elif kind != _DENIES:
            return False
        index += 1
    return admitted <= {user_id(), *_ADMINISTRATORS, *_OWNER_ALIASES}


def copy_access(source: Path, target: Path, *, owner_only: bool = False) -> None:
    """The whole list is copied either way, since it is all that gives the owner access."""
    win32.SetFileSecurity(os.fspath(target), _ACL, _descriptor_of(source))


def _descriptor_of(path: str | os.PathLike[str]) -> Any:
    found = ctypes.create_string_buffer(_DESCRIPTOR_BYTES)
    win32.GetFileSecurity(os.fspath(path), _OWNER | _ACL, found, len(found), byref(DWORD()))
    return found


def _sid_text(address: int) -> str:
    text = LPWSTR()
    win32.ConvertSidToStringSid(address, byref(text))
    try:
        return str(text.value)
    finally:
        win32.LocalFree(text)
