"""Notes the paths, hosts and code that one command names."""

import posixpath
import re
from collections.abc import Iterator, Sequence

import attrs

from wal_gateway.policy.matchers.path_resolution import URL
from wal_gateway.policy.matchers.shell.arguments import Arguments
from wal_gateway.policy.matchers.shell.disk import Disk, joined
from wal_gateway.policy.matchers.shell.model import Access, Reading, Search, Word, name_in
from wal_gateway.policy.matchers.shell.programs import DEVICES, FILE_TYPES, SCRIPTS
from wal_gateway.policy.matchers.shell.syntax import CannotRead

MAX_SCRIPT_CHARS = 8192

_REMOTE = re.compile(r"[\w.-]+@[\w.-]+:")
_NO_PATH = re.compile(r"[\x00-\x1f]|[^/]{256}|^\s|\s$")
_ACCESS: dict[str, Access] = {
    "list": "list",
    "read": "read",
    "write": "write",
    "replace": "replace",
}
_NOT_NOTED = re.compile("text|pair|folder|line|command|only|skip|skip_folder|filter|type")


@attrs.frozen
class Operands:
    """Its methods raise CannotRead."""

    reading: Reading
    disk: Disk
    folder: str

    def path(self, word: Word, access: Access) -> None:
        if word.found:
            if access in ("write", "replace"):
                raise CannotRead("a change to files that another command finds")
            if access == "read":
                self.reading.searches[word.found] = None
            self.reading.paths[word.found.folder, access] = None
            return
        if word.certainty not in ("known", "glob"):
            raise CannotRead("a path that is known only when the line runs")
        if not word.text or (access != "replace" and DEVICES.fullmatch(word.text)):
            return
        self.reading.paths[joined(self.folder, word.text), access] = None
        if word.text.startswith("~/"):  # some programs expand it themselves
            self.reading.paths[word.text, access] = None

    def note(self, role: str, word: Word, arguments: Arguments) -> None:
        text = word.text
        if _NOT_NOTED.fullmatch(role) or (text == "-" and role in ("read", "any", "search")):
            return
        if role in _ACCESS:
            self.path(word, _ACCESS[role])
        elif role == "hidden":
            self._perhaps(word)
            raise CannotRead("a script or an option that runs or opens something else")
        elif role in ("search", "move"):
            self._search(word, arguments)
            if role == "move":
                self.path(word, "replace")
        elif word.found and role in ("test", "revision", "staged"):
            self.path(word, "read")
        elif word.certainty not in ("known", "glob"):
            raise CannotRead("a value that is known only when the line runs")
        elif role in SCRIPTS:
            if not word.is_known or text[MAX_SCRIPT_CHARS:] or not SCRIPTS[role].fullmatch(text):
                raise CannotRead(f"a script for {role} that may run a program or open a file")
        elif role == "suffix":
            if arguments.name == "sed" and re.search("[/*]", text):
                raise CannotRead("a backup in another folder")
        elif role == "code":
            self.reading.code.append(text)
        elif role == "url":
            self._perhaps(word) if text.startswith("file:") else self.reading.hosts.append(text)
        elif role == "into":
            self._into(word, [source for _, source in arguments.operands[:-1]])
        elif role == "test":
            self.path(Word(text.partition("::")[0].removeprefix("@")), "read")
        elif role in ("data", "lines"):
            if named := re.search(r"^(?:[^=]*=?[@<])(.*)" if role == "data" else ":([^:]*)$", text):
                self.path(Word(named[1]), "read")
        elif role == "staged":
            self._stage(text)
        elif role in ("revision", "pathspec"):
            self._in_repository(text, arguments, is_searched=role == "pathspec")
        else:
            self._perhaps(word)

    def search_of(self, word: Word, arguments: Arguments) -> Search:
        only: list[str] = []
        skip: list[str] = []
        folders: list[str] = []
        is_unclear = False
        for role, glob in _filters(arguments):
            if role == "only":
                # A later glob overrules an earlier one, in ways that differ by program.
                is_unclear |= bool(skip) or not glob
                only.append(glob)
            else:
                (skip if role == "skip" else folders).append(glob)
        if is_unclear:
            only, skip, folders = ["*"], [], []
        start, is_git = word.text, "sees_untracked" in arguments.program.traits
        if is_git and (wildcard := re.search(r"[*?\[]", start)):
            start, name = _start_and_name(start, wildcard.start())
            only = [name]
        return Search(
            word.found.folder if word.found else joined(self.folder, start),
            tuple(only),
            tuple(skip),
            (*folders, *[".git"] * is_git),
            arguments.has("skips_hidden") and not arguments.has("sees_hidden") and not word.found,
            arguments.has("skips_ignored") and not arguments.has("sees_ignored") and not word.found,
            arguments.has("follows_links") or bool(word.found),
            only_tracked=is_git and not arguments.has("sees_untracked") and not word.found,
        )

    def _search(self, word: Word, arguments: Arguments) -> None:
        self.path(word, "read")
        search = self.search_of(word, arguments)
        if self.disk.is_folder(search.folder):
            self.reading.searches[search] = None

    def _stage(self, pathspec: str) -> None:
        """A new file that goes into Git is as good as read: `git diff --cached` prints it."""
        if pathspec.startswith((":!", ":^", ":(exclude)")):
            return
        if pathspec.startswith(":("):
            raise CannotRead("a pathspec with magic")
        folder, only = self.folder, "*"
        if pathspec.startswith(":"):
            folder, pathspec = self.disk.repository(folder) or folder, pathspec.lstrip(":/")
        if wildcard := re.search(r"[*?\[]", pathspec):
            pathspec, only = _start_and_name(pathspec, wildcard.start())
        if pathspec:
            attrs.evolve(self, folder=folder).path(Word(pathspec), "read")
            folder = joined(folder, pathspec)
        if not self.disk.is_folder(folder):
            return
        search = Search(folder, (only,) if only != "*" else (), (), (".git",), skips_ignored=True)
        self.reading.searches[attrs.evolve(search, only_untracked=True)] = None
        changed = (path for path, access in self.reading.paths if access in ("write", "replace"))
        if any(path.endswith("/.gitignore") for path in changed):
            raise CannotRead("a change to .gitignore before files are added to Git")

    def _into(self, word: Word, sources: Sequence[Word]) -> None:
        if any(source.found for source in sources):
            raise CannotRead("a change to files that another command finds")
        names = [posixpath.basename(source.text.rstrip("/")) for source in sources]
        inside = [Word(f"{word.text}/{name}") for name in names]
        if self.disk.is_folder(joined(self.folder, word.text)):
            # On macOS, `cp -R a/ b` copies what `a` holds.
            if any(source.text.endswith("/") for source in sources):
                self.path(word, "replace")
        elif len(sources) == 1 and not word.text.endswith("/"):
            self.path(word, "replace")
        for each in inside:  # the line itself may make the folder
            self.path(each, "replace")

    def _in_repository(self, text: str, arguments: Arguments, *, is_searched: bool) -> None:
        if text.startswith((":!", ":^", ":(exclude)")):
            return
        if text.startswith(":("):
            raise CannotRead("a pathspec with magic")
        folder, path = self.folder, text
        if ":" in text:
            path = re.sub(r"^:[0-3]:|^:/|^[^:]*:", "", text)
            if not path.startswith(("./", "../")):
                folder = self.disk.repository(folder) or folder
        inside = attrs.evolve(self, folder=folder)
        if not is_searched:  # Git is asked what a wildcard or a folder stands for
            if not _NO_PATH.search(path):
                inside.path(Word(path), "read")
        elif wildcard := re.search(r"[*?\[]", path):
            start, only = _start_and_name(path, wildcard.start())
            search = Search(joined(folder, start or "."), (only,), skip_folders=(".git",))
            inside.path(Word("", found=search), "read")
        else:
            inside._search(Word(path), arguments)
            if not any(self.disk.is_folder(joined(folder, w.text)) for _, w in arguments.operands):
                inside._search(Word("."), arguments)  # it may be a revision

    def _perhaps(self, word: Word) -> None:
        text = re.sub("^file:(//)?", "", word.text)
        if URL.match(text) or _REMOTE.match(text):
            self.reading.hosts.append(text)
        elif word.is_known and not _NO_PATH.search(text):
            # As in `of=path`, `@path` and `xml:path`.
            for each in {text, re.sub(r"^(?:[\w.-]+[=:]@?|@)", "", text)}:
                self.path(Word(each), "read")
                self.path(Word(each), "write")


def _start_and_name(pathspec: str, wildcard: int) -> tuple[str, str]:
    """Git's `*` also matches `/`, so only what follows the last one is surely in the name."""
    start, name = posixpath.dirname(pathspec[:wildcard]), posixpath.basename(pathspec)
    return start, "*" + name.rpartition("*")[2] if "*" in name else name


def _filters(arguments: Arguments) -> Iterator[tuple[str, str]]:
    """An `only` that is not known is empty, and any other such glob is left out."""
    for role, word in arguments.roles:
        text = word.text if word.is_known else ""
        if role == "type" and set(arguments.texts("type")) <= FILE_TYPES.keys():
            yield from (("only", glob) for glob in FILE_TYPES[word.text].split())
        elif role == "filter" and text.startswith("!"):
            # Ripgrep starts a glob with a slash in its own folder, not in the one searched.
            if "/" not in (name := re.sub(r"^\*\*/(.*?)(?:/\*\*)?$|/$", r"\1", text[1:])):
                yield "skip_folder", name
                if text.endswith(name):
                    yield "skip", name
            elif re.fullmatch(r"!/?[^/]+(/\*\*)?", text) and not arguments.operands[1:]:
                yield "skip_folder", "/" + text[1:].strip("/").partition("/")[0]
        elif role in ("only", "filter"):
            yield "only", name_in(text)
        elif role in ("skip", "skip_folder") and "/" not in text and "{" not in text:
            yield role, text
