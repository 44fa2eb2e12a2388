"""How POSIX and Windows read a path. Nothing here depends on the system that runs it.

A full path is recorded as `/a/b`, `C:/a/b` or `//server/share/a/b`, so it shows its own system.
"""

import posixpath
import re
from string import ascii_letters

from wal_gateway.policy.diagnostics import Unevaluable

# In `windows_names`, this many names stand for the drive or the share.
TOP_NAMES = 3

_DRIVE = r"[A-Za-z]:"
# `\\?\`, `\\.\` and `\??\`
_NAMESPACE = r"(?://[?.]|/\?\?)(?:/|$)"
_GIT_BASH_DRIVE = r"/([A-Za-z])(?:/|$)"


def is_windows(path: str) -> bool:
    """Whether this is a full path on Windows."""
    return path[:2] in ("//", "\\\\") or (path[1:3] in (":/", ":\\") and path[0] in ascii_letters)


def recorded_form(path: str) -> str:
    """Of a full path of either system. It is empty for any other path."""
    return full_path(path, "", windows=is_windows(path)) or ""


def tidy(path: str) -> str:
    """A full POSIX path without `.`, `..` or repeated slashes; `normpath` keeps a leading `//`."""
    return posixpath.normpath("/" + path.lstrip("/"))


def full_path(text: str, start: str, *, windows: bool) -> str | None:
    """The recorded form of a path that starts at `start`, going by its text alone."""
    if not windows:
        path = posixpath.join(start, text)
        return tidy(path) if path.startswith("/") else None
    try:
        return windows_path(*windows_parts(text, start))
    except Unevaluable:
        return None


def from_shell(word: str, cwd: str) -> str:
    """The path that a word names in a POSIX shell in `cwd`. On Windows that shell is Git Bash."""
    if is_windows(cwd) and (drive := re.match(_GIT_BASH_DRIVE, word)):
        return f"{drive[1].upper()}:/{word[drive.end() :]}"
    return word


def windows_parts(text: str, start: str) -> tuple[str, list[str]]:
    """The drive or the share, and the names below it, among which `..` remains."""
    path = text.replace("\\", "/")
    if namespace := re.match(_NAMESPACE, path):
        path = path[namespace.end() :]
        if path[:4].upper() == "UNC/":
            path = "//" + path[4:]
        elif not re.match(_DRIVE + "/", path):
            raise Unevaluable("the path names a device or a volume. Give it with a drive letter")
    if path.startswith("//"):
        server, share, *names = [*(name for name in path.split("/") if name), "", ""]
        if not share.strip(". ") or not server.strip(". ?"):
            raise Unevaluable("the network path lacks a server or a share")
        return f"//{server}/{share}", _without_blanks(names)
    drive, path = (path[:2].upper(), path[2:]) if re.match(_DRIVE, path) else ("", path)
    names = _without_blanks(path.split("/"))
    if drive and path.startswith("/"):
        return drive, names
    if not is_windows(start):
        raise Unevaluable("the path is relative to an unknown folder")
    top, folders = windows_parts(start, "")
    if drive not in ("", top):
        raise Unevaluable("the path is relative to another drive's working directory")
    return top, names if path.startswith("/") else folders + names


def windows_path(top: str, names: list[str]) -> str:
    return top + tidy("/".join(names))


def windows_names(path: str) -> list[str]:
    """Of a recorded path, or of a pattern's leading folders, which may stop short of a share."""
    names = _without_blanks(path.split("/"))
    return ["share", *names] if path.startswith("//") else ["drive", "", *names]


def windows_case(text: str) -> str:
    """One spelling for names that Windows takes as equal. To it, `ß` is not `ss`."""
    if text.isascii():
        return text.lower()
    return "".join(c.lower() if c.lower().upper() == c and c <= "\uffff" else c for c in text)


def _without_blanks(names: list[str]) -> list[str]:
    return [name for name in names if name not in ("", ".")]
