"""What reading a line needs to know of the agent's disk.

`LiveDisk` looks, before the decision. Its answers go into `PolicyInput.paths`, and so into the
log, and the decision reads the line again with a `Disk` that has only those.
"""

import fnmatch
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from wal_gateway.policy.model import QUESTION
from wal_gateway.policy.path_syntax import from_shell, is_windows

MAX_ENTRIES = 200_000
MAX_SECONDS = 5.0
MAX_MATCHES = 500


class TooMuch(Exception):
    pass


def joined(folder: str, word: str) -> str:
    word = from_shell(word, folder)
    is_absolute = word.startswith("/") or (is_windows(folder) and is_windows(word))
    return word if is_absolute or not folder else f"{folder.rstrip('/')}/{word}"


class Disk:
    """With no answers, it knows nothing."""

    def __init__(self, answers: Mapping[str, Any] | None = None) -> None:
        self.answers, self.is_at_hand = answers or {}, answers is not None

    def ask(self, look: Callable[[], list[str] | None], *question: object) -> list[str] | None:
        found: list[str] | None = self.answers.get(key_of(*question), {}).get("found")
        return found

    def count_entry(self) -> None:
        """Raises TooMuch once looking has cost all that it may."""

    def seconds_left(self) -> float:
        return 0

    def start(self, given: str) -> str:
        """The folder in which a line starts, or nothing if that is not known."""
        if given.startswith("/") or is_windows(given):
            return _with_slashes(given)
        return self._one(lambda: self.full_path(given), "start", given)

    def full_path(self, given: str) -> str:
        return ""

    def home(self) -> str:
        return self._one(lambda: os.path.expanduser("~"), "home")

    def is_folder(self, path: str) -> bool:
        """One that can be entered."""
        return bool(self._one(lambda: "yes" * os.path.isdir(f"{path}/."), "folder", path))

    def repository(self, folder: str) -> str:
        return self._one(lambda: repository_of(folder), "repository", folder)

    def glob(self, folder: str, pattern: str) -> list[str] | None:
        """The words that Bash makes of it. None if there are too many, or if shells differ."""
        return self.ask(lambda: self._expand(folder, pattern), "glob", folder, pattern)

    def _one(self, look: Callable[[], str], *question: str) -> str:
        return "".join(self.ask(lambda: [_with_slashes(look())], *question) or ())

    def _expand(self, folder: str, pattern: str) -> list[str] | None:
        found = [""]
        if not (folder or pattern.startswith("/")):
            return None
        for at, name in enumerate(pattern.split("/")):
            starts = [each + "/" * bool(at) for each in found]
            if not re.search(r"[*?\[]", name):
                found = [start + name for start in starts]
            elif name.startswith(".") and fnmatch.fnmatchcase("..", name):
                return None
            else:
                found = [s + each for s in starts for each in self._names(joined(folder, s), name)]
        found = [each for each in found if os.path.lexists(joined(folder, each))]
        return sorted(found) if len(found) <= MAX_MATCHES else None

    def _names(self, folder: str, pattern: str) -> list[str]:
        names = (entry.name for entry in self.entries(folder))
        shown = (name for name in names if pattern.startswith(".") or not name.startswith("."))
        return [name for name in shown if fnmatch.fnmatchcase(name, pattern)]

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        """What cannot be listed here cannot be listed by the command either."""
        found = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self.count_entry()
                    found.append(entry)
        except (OSError, ValueError):
            pass
        return found


class LiveDisk(Disk):
    def __init__(self, cwd: str | None) -> None:
        self.found: dict[str, dict[str, list[str]]] = {}
        super().__init__()
        self.answers, self.is_at_hand, self._cwd = self.found, True, cwd or ""
        self._entries, self._deadline = 0, time.monotonic() + MAX_SECONDS

    def ask(self, look: Callable[[], list[str] | None], *question: object) -> list[str] | None:
        if (key := key_of(*question)) not in self.found:
            try:
                found = look()
            except TooMuch:
                found = None
            self.found[key] = {} if found is None else {"found": found}
        return super().ask(look, *question)

    def count_entry(self) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES or time.monotonic() > self._deadline:
            raise TooMuch

    def seconds_left(self) -> float:
        self.count_entry()
        return self._deadline - time.monotonic()

    def full_path(self, given: str) -> str:
        path = os.path.join(self._cwd, os.path.expanduser(given))
        return path.rstrip("/") or "/" if os.path.isabs(path) else ""


def key_of(*question: object) -> str:
    return QUESTION + json.dumps(question, separators=(",", ":"))


def repository_of(folder: str) -> str:
    folder = os.path.realpath(folder)
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder, name = os.path.split(folder)
        if not name:
            return ""
    return folder


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/") if is_windows(path) else path
