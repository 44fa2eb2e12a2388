"""Where a path argument leads on Windows."""

import ntpath
import os
import re
from collections.abc import Iterator

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.path_syntax import (
    from_shell,
    full_path,
    recorded_form,
    windows_parts,
    windows_path,
)

_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)", re.IGNORECASE)
_NEARLY_PARENT = re.compile(r"\.\.( [. ]*$| *:)")
_SHORT_NAME = re.compile(r"/[^/.]{1,6}~\d{1,6}(\.[^/.]{1,3})?(/|$)")
_THIS_MACHINE = re.compile(r"localhost|127\.[\d.]+|[0-]*--[0-]*1\.ipv6-literal\.net|\[?::1\]?")
_DRIVE_AS_SHARE = re.compile(r"//[^/]+/([A-Za-z])\$(?:/|$)")
_MOUNTED_DRIVE = re.compile(r"/(?:cygdrive|mnt|proc/cygdrive)(?=/[A-Za-z](/|$))")
_VARIABLE = re.compile(r"(?:%(\w+)%|\$(?:env:)?(\w+)|\$\{(?:env:)?(\w+)\})(?=/|$)", re.IGNORECASE)
# The value is recorded, so other variables, which may hold secrets, are not read.
_FOLDER_VARIABLES = frozenset(
    {"USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "SYSTEMROOT", "WINDIR", "TEMP", "TMP"}
)
# ERROR_FILENAME_EXCED_RANGE and ERROR_CANT_RESOLVE_FILENAME, which is a loop of links.
_UNRESOLVABLE = (206, 1921)
_MAX_NAME_CHARS = 255


class Disk:
    """Another machine's files, of which nothing can be seen. Paths are in their recorded form."""

    def __init__(self, home: str = "") -> None:
        self.home = home

    def variable(self, name: str) -> str:
        return self.home if name == "USERPROFILE" else ""

    def expand_user(self, text: str) -> str:
        if text.partition("/")[0] != "~":
            return text
        if not self.home:
            raise Unevaluable("the home folder is unknown")
        return self.home + text[1:]

    def real(self, path: str) -> str:
        """Without links, junctions or short names."""
        if _SHORT_NAME.search(path):
            raise Unevaluable("the path has a short name, which cannot be looked up")
        return path

    def kind(self, path: str) -> str:
        return "folder"


class LocalDisk(Disk):
    def variable(self, name: str) -> str:
        return os.environ.get(name, "")

    def expand_user(self, text: str) -> str:
        return ntpath.expanduser(text)

    def real(self, path: str) -> str:
        try:
            found = os.path.realpath(_verbatim(path), strict=True)
        except OSError as error:
            # After these, the lenient `realpath` returns a path that still has links in it.
            if getattr(error, "winerror", None) in _UNRESOLVABLE:
                raise
            found = os.path.realpath(_verbatim(path))
        return windows_path(*windows_parts(found, ""))

    def kind(self, path: str) -> str:
        if os.path.isdir(_verbatim(path)):
            return "folder"
        return "file" if os.path.exists(_verbatim(path)) else "absent"


def places(text: str, cwd: str, disk: Disk) -> dict[str, list[str]]:
    """One entry of what `resolve_paths` gives."""
    text = text.replace("\\", "/")
    lookup = _Lookup(disk, cwd)
    readings = list(_readings(disk.expand_user(text), cwd))
    resolved = {real for top, names in readings for real in lookup.real(top, names)}
    typed = set()
    for top, names in readings:
        path = windows_path(top, names)
        # Deleting or renaming a link acts on the link itself.
        folder, _, name = path.removeprefix(top).rpartition("/")
        [real] = lookup.real(top, folder.split("/"))
        typed |= {path, recorded_form(f"{real}/{name}")}
    if unexpanded := full_path(text, cwd, windows=True):
        typed.add(unexpanded)
    for guess in _guesses(text, resolved, disk):
        for top, names in _readings(guess, cwd):
            typed |= {windows_path(top, names), *lookup.real(top, names)}
    kinds = {lookup.disk_of(path).kind(path) for path in resolved}
    return {"resolved": sorted(resolved), "typed": sorted(typed - resolved), "kind": sorted(kinds)}


def real_folder(path: str, disk: Disk) -> str:
    """Of a folder that the policy's author named."""
    try:
        return disk.real(path)
    except (Unevaluable, OSError):
        return path


class _Lookup:
    """Looking at a share signs in to its server, so only the servers in use are looked at."""

    def __init__(self, disk: Disk, cwd: str) -> None:
        self._disk, self._cwd = disk, cwd

    def disk_of(self, path: str) -> Disk:
        if not (server := _server(path)):
            return self._disk
        if _THIS_MACHINE.fullmatch(server) or server == self._disk.variable("COMPUTERNAME").lower():
            raise Unevaluable("the path reaches this machine through a share")
        own = (self._cwd, self._disk.variable("USERPROFILE"))
        in_use = (_server(recorded_form(folder)) for folder in own)
        return self._disk if server in in_use else Disk()

    def real(self, top: str, names: list[str]) -> set[str]:
        """Windows applies `..` before it follows a link, and tools from POSIX may do so after."""
        found = {self._real(windows_path(top, names))}
        if ".." in names:
            path = top + "/"
            for name in names:
                top, above = windows_parts(self._real(path) if name == ".." else path, "")
                path = windows_path(top, [*above, name])
            found.add(self._real(path))
        return found

    def _real(self, path: str) -> str:
        return self.disk_of(path).real(path)


def _readings(text: str, cwd: str) -> Iterator[tuple[str, list[str]]]:
    """Every way in which tools read the text. An allow must match them all."""
    as_in_git_bash = from_shell(text, "C:/")
    for spelling in dict.fromkeys((text, as_in_git_bash)):
        top, names = windows_parts(spelling, cwd)
        if any(len(name) > _MAX_NAME_CHARS for name in names):
            raise Unevaluable("a name in the path is too long")
        # Most tools drop trailing dots and spaces, and a stream belongs to its file.
        plain = [name if name == ".." else name.partition(":")[0].rstrip(". ") for name in names]
        if any(_NEARLY_PARENT.match(name) for name in names):
            raise Unevaluable("a name in the path may or may not be read as `..`")
        plain = [name for name in plain if name]
        if plain and _DEVICE.match(plain[-1]):
            raise Unevaluable("the path names a device")
        yield top.rstrip(". "), plain
        # Node.js, Git Bash and whatever is given `\\?\` take the names as they are.
        if plain != names:
            yield top, names


def _guesses(text: str, resolved: set[str], disk: Disk) -> Iterator[str]:
    """What some tools would make of the text. Only a deny tries these."""
    if mount := _MOUNTED_DRIVE.match(text):
        yield from_shell(text[mount.end() :], "C:/")
    if variable := _VARIABLE.match(text):
        name = variable[variable.lastindex or 0].upper()
        name = "USERPROFILE" if name == "HOME" else name
        if name in _FOLDER_VARIABLES and (folder := disk.variable(name)):
            yield folder + text[variable.end() :]
    for path in resolved:
        if share := _DRIVE_AS_SHARE.match(path):  # the server may be this machine by another name
            yield f"{share[1]}:/{path[share.end() :]}"


def _server(path: str) -> str:
    """Without the port or `@SSL` of a WebDAV server."""
    return path.split("/")[2].partition("@")[0].rstrip(".").lower() if path[:2] == "//" else ""


def _verbatim(path: str) -> str:
    """So that Windows takes each name as it is, and the path may be of any length."""
    return ("//?/UNC" + path[1:] if path.startswith("//") else "//?/" + path).replace("/", "\\")
