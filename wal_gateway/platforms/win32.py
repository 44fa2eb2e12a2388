"""The functions of Windows that Python does not wrap, and their constants."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR
from typing import Any

assert sys.platform == "win32"

ERROR_ACCESS_DENIED = 5
ERROR_SHARING_VIOLATION = 32
ERROR_LOCK_VIOLATION = 33
ERROR_INSUFFICIENT_BUFFER = 122
ERROR_NOT_LOCKED = 158

INVALID_HANDLE = HANDLE(-1).value


class Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", c_size_t * 2),
        ("offset", ctypes.c_uint64),
        ("event", HANDLE),
    )


class SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", c_void_p), ("inherits", BOOL))


def _function(library: ctypes.WinDLL, name: str, result: Any, *parameters: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


def _checked(library: ctypes.WinDLL, name: str, result: Any, *parameters: Any) -> Any:
    """One that raises `OSError` when it fails. If it takes a path first, the error names it."""

    def check(value: Any, _: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not value or value == INVALID_HANDLE:
            raise error(ctypes.get_last_error(), arguments[0] if parameters[0] is LPCWSTR else None)
        return value

    function = _function(library, name, result, *parameters)
    function.errcheck = check
    return function


def error(code: int, path: str | None = None) -> OSError:
    return OSError(None, ctypes.FormatError(code).strip().rstrip("."), path, code)


# Our own instances, as the declarations below would change those that other packages share.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_native = ctypes.WinDLL("ntdll")
_P = c_void_p

CloseHandle = _checked(_kernel, "CloseHandle", BOOL, HANDLE)
LocalFree = _function(_kernel, "LocalFree", _P, _P)
RtlGetLastNtStatus = _function(_native, "RtlGetLastNtStatus", DWORD)

CreateFile = _checked(_kernel, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, _P, DWORD, DWORD, _P)
CreateDirectory = _checked(_kernel, "CreateDirectoryW", BOOL, LPCWSTR, _P)
FlushFileBuffers = _checked(_kernel, "FlushFileBuffers", BOOL, HANDLE)
MoveFileEx = _checked(_kernel, "MoveFileExW", BOOL, LPCWSTR, LPCWSTR, DWORD)
LockFileEx = _checked(_kernel, "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, _P)
UnlockFileEx = _checked(_kernel, "UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, _P)
GetComputerNameEx = _checked(_kernel, "GetComputerNameExW", BOOL, c_int, _P, _P)

GetCurrentProcess = _function(_kernel, "GetCurrentProcess", HANDLE)
OpenProcess = _checked(_kernel, "OpenProcess", HANDLE, DWORD, BOOL, DWORD)
TerminateProcess = _checked(_kernel, "TerminateProcess", BOOL, HANDLE, DWORD)
WaitForSingleObject = _function(_kernel, "WaitForSingleObject", DWORD, HANDLE, DWORD)
NtResumeProcess = _function(_native, "NtResumeProcess", DWORD, HANDLE)
CreateJobObject = _checked(_kernel, "CreateJobObjectW", HANDLE, _P, LPCWSTR)
AssignProcessToJobObject = _checked(_kernel, "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
TerminateJobObject = _checked(_kernel, "TerminateJobObject", BOOL, HANDLE, DWORD)
SetInformationJobObject = _checked(
    _kernel, "SetInformationJobObject", BOOL, HANDLE, c_int, _P, DWORD
)
QueryInformationJobObject = _checked(
    _kernel, "QueryInformationJobObject", BOOL, HANDLE, c_int, _P, DWORD, _P
)

OpenProcessToken = _checked(_security, "OpenProcessToken", BOOL, HANDLE, DWORD, _P)
GetTokenInformation = _checked(_security, "GetTokenInformation", BOOL, HANDLE, c_int, _P, DWORD, _P)
ConvertSidToStringSid = _checked(_security, "ConvertSidToStringSidW", BOOL, _P, _P)
ParseSecurityDescriptor = _checked(
    _security, "ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, _P, DWORD, _P, _P
)
GetFileSecurity = _checked(_security, "GetFileSecurityW", BOOL, LPCWSTR, DWORD, _P, DWORD, _P)
SetFileSecurity = _checked(_security, "SetFileSecurityW", BOOL, LPCWSTR, DWORD, _P)
GetSecurityDescriptorOwner = _checked(_security, "GetSecurityDescriptorOwner", BOOL, _P, _P, _P)
GetSecurityDescriptorDacl = _checked(_security, "GetSecurityDescriptorDacl", BOOL, _P, _P, _P, _P)
GetAce = _function(_security, "GetAce", BOOL, _P, DWORD, _P)
