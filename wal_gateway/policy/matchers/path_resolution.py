"""Where path arguments lead on this host. The result is recorded with the decision."""

import errno
import os
import re
import stat
from collections.abc import Iterable
from typing import TYPE_CHECKING

from wal_gateway.platforms import IS_WINDOWS
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import git_credentials
from wal_gateway.policy.matchers.base import texts_of
from wal_gateway.policy.path_syntax import tidy

if TYPE_CHECKING:
    from wal_gateway.policy.matchers.path_windows import Disk

MAX_ARGUMENT_CHARS = 2**20
MAX_PATH_CHARS = 4096
MAX_DEPTH = 256

URL = re.compile(r"[a-z][a-z0-9+.-]*://|file:/", re.IGNORECASE)
_HOME = re.compile(r"\$(HOME|\{HOME\})(?=/|$)")
_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def resolve_paths(
    values: Iterable[object], cwd: str | None, windows: "Disk | None" = None
) -> dict[str, dict[str, list[str]]]:
    """For each path in these argument values, the places that it may name.

    `resolved` has no symlinks, `typed` holds any other absolute spellings, and `kind` says what is
    there. A value that cannot be resolved is left out, so the matcher cannot evaluate it.

    With `windows`, the paths are those of that Windows machine, whatever this one is.
    """
    is_here = windows is None
    if windows or IS_WINDOWS:
        from wal_gateway.policy.matchers import path_windows

        windows = windows or path_windows.LocalDisk()
    found = {}
    for value in values:
        try:
            texts = texts_of(value, MAX_ARGUMENT_CHARS)
        except Unevaluable:
            continue
        for text in dict.fromkeys(texts):
            try:
                check_path(text)
                if windows is None:
                    found[text] = _places(text, cwd or "")
                elif text.count("/") + text.count("\\") <= MAX_DEPTH:
                    found[text] = path_windows.places(text, cwd or "", windows)
            except (Unevaluable, OSError, UnicodeEncodeError):
                continue
    for places in found.values() if is_here else ():
        if any(map(git_credentials.are_in_file, places["resolved"])):
            places["kind"].append(git_credentials.KIND)
    return found


def check_path(text: str) -> None:
    """Refuse what one tool would open as this file and another as something else."""
    if len(text) > MAX_PATH_CHARS or text.count("/") > MAX_DEPTH:
        raise Unevaluable(
            f"the path is longer than {MAX_PATH_CHARS:,} characters or deeper than {MAX_DEPTH}"
        )
    if _CONTROL_OR_SURROGATE.search(text) or text != text.strip():
        raise Unevaluable("the path has a control character, or a space at one end")
    if URL.match(text):
        raise Unevaluable("expected a path, found a URL")


def _places(text: str, cwd: str) -> dict[str, list[str]]:
    path = os.path.join(cwd, os.path.expanduser(text))
    if not os.path.isabs(path):
        raise Unevaluable("the path is relative to an unknown folder")
    # Not every tool expands `~`.
    unexpanded = os.path.join(cwd, text)
    spellings = {path, unexpanded} if os.path.isabs(unexpanded) else {path}
    readings = {path}
    if ".." in text.split("/"):
        # The kernel follows a link and then applies `..`; many tools apply `..` first.
        readings = spellings | {tidy(spelling) for spelling in spellings}
    resolved = {_real(reading) for reading in readings}
    typed = {tidy(spelling) for spelling in spellings}
    if home := _HOME.match(text):  # some tools expand it
        typed.add(_real(os.path.expanduser("~") + text[home.end() :]))
    # Deleting or renaming a link acts on the link itself.
    folder, name = os.path.split(tidy(path))
    if os.path.islink(tidy(path)):
        typed.add(os.path.join(_real(folder), name))
    kinds = sorted(set(map(_kind, resolved)))
    return {"resolved": sorted(resolved), "typed": sorted(typed - resolved), "kind": kinds}


def _kind(path: str) -> str:
    try:
        return "folder" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except OSError:
        return "absent"


def _real(path: str) -> str:
    try:
        return os.path.realpath(path, strict=True)
    except OSError as error:
        # After these, the lenient `realpath` returns a path that still has links in it.
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise
    return os.path.realpath(path)
