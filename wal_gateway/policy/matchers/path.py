"""The `path` matcher: globs over absolute paths."""

import contextlib
import functools
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from wal_gateway.platforms import IS_WINDOWS
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers.base import BadPattern, Files
from wal_gateway.policy.matchers.path_resolution import (
    MAX_ARGUMENT_CHARS,
    URL,
    check_path,
)
from wal_gateway.policy.model import MatchResult
from wal_gateway.policy.path_syntax import (
    TOP_NAMES,
    from_shell,
    full_path,
    is_windows,
    tidy,
    windows_case,
    windows_names,
)

MAX_ALTERNATIVES = 64
# The key in `PolicyInput.paths` for `PathPattern.loaded`. No file on Windows has this name.
LOADED = "<patterns>"

Names = Sequence[str]
# A name, or the test for a name with wildcards.
Name = str | Callable[[str], object]
# Consecutive names of a path, with no `**` among them.
Run = Sequence[Name]

_WILDCARD = re.compile(r"[*?\[{]")
_NO_ROOT = (
    "a pattern is relative, and no folder is known for it to start in. The operator gives one "
    "with --root, to `wal-gateway token` or `wal-gateway proxy`"
)
_OTHER_SYSTEM = (
    "a pattern is relative, and the folder that it starts in is not a path of the agent's system. "
    "The operator gives the agent's own with --root"
)
_NO_HOME = "the caller did not resolve the `~` of a pattern"
_DRIVE = re.compile(r"[A-Za-z]:(/|$)")
_MISTAKES = (
    (f"^(?:{URL.pattern})", "this is a URL; write a path, or use the `host` matcher"),
    (r"\\", "a pattern has no backslash; write `/` between folders, and `[*]` for a literal `*`"),
    (r"^!", "a leading `!` does not negate; put the pattern under `except`"),
    (r"^\^|\$$", "this looks like a regular expression; write a glob such as `**/*.env`"),
    (r"(^|/)\$[{A-Z]", "variables are not expanded; write the folder itself, or `~`"),
    (r"[^/]/+$", "a trailing `/` is ambiguous; write `dir/**` for a folder and all that it holds"),
    (r"[^/]\*\*|\*\*[^/]", "`**` must stand alone between slashes, as in `**/*.env`"),
    (r"[*?\[{].*/\.\.(/|$)", "`..` after a wildcard never matches; remove it"),
    (r"\{[^}]*(/|$)", "braces must close before the next `/`; write separate patterns"),
    (r"\[[^\]]*(/|$)", "a `[` is not closed; write `[[]` for a literal one"),
    (r"[@!+*?]\(.*\|", "extended globs are not supported; write `{a,b}` for alternatives"),
    (r"\{[^}]*, ", "a space after a comma in braces is part of the name; remove it"),
)


@attrs.frozen
class Place:
    """One path argument: where it leads, and every spelling of it, as is and without case."""

    resolved: Sequence[Names]
    spellings: Sequence[Names]
    folded: Sequence[Names]
    # What is there: `folder`, `file` or `absent`, and perhaps `git-credentials` too.
    kinds: Sequence[str]
    files: Files
    # The agent's system. There, `resolved` and `spellings` are in `windows_case`.
    is_windows: bool = False


@attrs.frozen
class Glob:
    """Runs of names with a `**` between each two.

    One expression for the whole path would take polynomial time in the number of `**`.
    """

    runs: Sequence[Run]

    def matches(self, names: Names) -> bool:
        first, last = self.runs[0], self.runs[-1]
        if len(self.runs) == 1:
            return len(names) == len(first) and _fits(first, names, 0)
        start, end = len(first), len(names) - len(last)
        if start > end or not (_fits(first, names, 0) and _fits(last, names, end)):
            return False
        for run in self.runs[1:-1]:
            places = range(start, end - len(run) + 1)
            found = next((at for at in places if _fits(run, names, at)), None)
            if found is None:
                return False
            start = found + len(run)
        return True

    def leads_through(self, names: Names, *, is_folder: bool) -> bool:
        """Whether the pattern names this folder on its way to something inside.

        What does not exist yet may be a new file, so a wildcard does not name that.
        """
        for at, run in enumerate(self.runs):
            for length in range(1 if at else 0, len(run) + 1):
                is_named = is_folder or not length or isinstance(run[length - 1], str)
                if is_named and Glob([*self.runs[:at], run[:length]]).matches(names):
                    return True
        return False

    def below(self, folder: Run) -> "Glob":
        return Glob([[*folder, *self.runs[0]], *self.runs[1:]])


@attrs.frozen
class _Globs:
    exact: Sequence[Glob]
    folded: Sequence[Glob]

    def below(self, folders: Iterable[str]) -> "_Globs":
        return _Globs(
            [glob.below(_names(folder)) for folder in folders for glob in self.exact],
            [glob.below(_names(_fold(folder))) for folder in folders for glob in self.folded],
        )

    def below_on_windows(self, folders: Iterable[str]) -> "_Globs":
        """A folder with no drive is on every drive and share."""

        def run(folder: str) -> Run:
            if is_windows(folder):
                return windows_names(folder)
            return [*[_any_name] * TOP_NAMES, *_names(folder)]

        return _Globs(
            [glob.below(run(windows_case(folder))) for folder in folders for glob in self.exact],
            [glob.below(run(_fold(folder))) for folder in folders for glob in self.folded],
        )

    def pairs(self, place: Place) -> Iterator[tuple[Glob, Names]]:
        yield from itertools.product(self.folded, place.folded)
        yield from itertools.product(self.exact, place.spellings)


@attrs.frozen
class PathPattern:
    # The leading folders as they were written, and what follows them.
    _prefix: str
    _rest: _Globs
    # The whole pattern on this host. None if it is relative to an unknown folder.
    _here: _Globs | None
    _text: str
    _base_dir: str
    # On Windows: where `.`, `~` and the leading folders led when the policy loaded. It is recorded
    # with each decision, which can then be made again on any system.
    loaded: Mapping[str, Sequence[str]]

    def test(self, item: Place, *, broad: bool) -> MatchResult:
        if item.is_windows:
            globs = self._windows_globs(item.files, broad)
        elif _DRIVE.match(self._prefix):
            return MatchResult.of(self._names_drive_on_posix(item, broad))
        else:
            globs = self._globs(item.files, broad)
        if not broad:
            found = (any(glob.matches(names) for glob in globs.exact) for names in item.resolved)
            return MatchResult.of(all(found))
        if any(glob.matches(names) for glob, names in globs.pairs(item)):
            return MatchResult.YES
        is_folder = "folder" in item.kinds
        if not item.files.may_change or not (is_folder or "absent" in item.kinds):
            return MatchResult.NO
        pairs = globs.pairs(item)
        return MatchResult.of(any(g.leads_through(path, is_folder=is_folder) for g, path in pairs))

    def folders(self, root: str) -> list[str]:
        """What the tools' host has to resolve for this pattern. The last is its leading folders."""
        if self._prefix.startswith("~"):
            return [self._prefix.partition("/")[0], self._prefix.rstrip("/")]
        if self._prefix.startswith("/"):
            return ["/" * self._prefix.startswith("//") + tidy(self._prefix)]
        on_windows = is_windows(root) or is_windows(self._prefix)
        return [folder] if (folder := full_path(self._prefix, root, windows=on_windows)) else []

    def _names_drive_on_posix(self, item: Place, broad: bool) -> bool:
        """There `C:/a` is a relative path, which a tool may pass on to Windows."""
        if not broad:
            here = self._here.exact if self._here else ()
            return all(any(glob.matches(names) for glob in here) for names in item.resolved)
        pairs = self._rest.below([self._prefix]).pairs(item)
        return any(Glob([[], *glob.runs]).matches(names) for glob, names in pairs)

    def _windows_globs(self, files: Files, broad: bool) -> _Globs:
        rest = _Globs([_glob_on_windows(_split(self._text)[1])], self._rest.folded)
        if self._text.startswith("**"):
            return rest.below_on_windows(["/"])
        prefix, starts, homes, folders = self._prefix, [files.root or ""], [], set[str]()
        user = prefix.partition("/")[0]
        if files.root is None:
            loaded = files.paths.get(LOADED, self.loaded)
            starts, homes = [self._base_dir, *loaded.get(".", ())], loaded.get(user, [])
            folders.update(loaded.get(prefix, ()))
        elif asked := self.folders(files.root):
            homes = files.paths.get(user, {}).get("resolved", [])
            # A link that is made later may widen a deny, but never an allow.
            if broad and (links := files.paths.get(asked[-1])):
                folders.update(links["resolved"], links["typed"])
        if prefix.startswith("~"):
            if not homes:
                raise Unevaluable(_NO_HOME)
            prefix, starts = "." + prefix.removeprefix(user), homes
        if prefix.startswith("//"):  # as it is, because the share may be a wildcard
            folders.add("/" + tidy(prefix))
        elif broad and prefix.startswith("/"):
            folders |= {tidy(prefix), from_shell(tidy(prefix), "C:/")}
        else:
            prefix += "/" if _DRIVE.fullmatch(prefix) else ""
            if not (found := {full_path(prefix, start, windows=True) for start in starts} - {None}):
                raise Unevaluable(_OTHER_SYSTEM if starts[0] else _NO_ROOT)
            folders.update(filter(None, found))
        return rest.below_on_windows(folders)

    def _globs(self, files: Files, broad: bool) -> _Globs:
        if files.root is None:
            if self._here is None:
                raise Unevaluable(_OTHER_SYSTEM if self._base_dir else _NO_ROOT)
            return self._here
        if not (asked := self.folders(files.root)):
            raise Unevaluable(_NO_ROOT)
        if not asked[0].startswith(("/", "~")):
            raise Unevaluable(_OTHER_SYSTEM)
        folders = {asked[0]}
        if self._prefix.startswith("~"):
            if asked[0] not in files.paths:
                raise Unevaluable(_NO_HOME)
            inside = self._prefix.removeprefix(asked[0])
            folders = {tidy(home + inside) for home in files.paths[asked[0]]["resolved"]}
        # A link that is made later may widen a deny, but never an allow.
        if broad and (links := files.paths.get(asked[-1])):
            folders.update(links["resolved"], links["typed"])
        globs = self._rest.below(folders)
        if self._here is None or not self._prefix.startswith("/"):
            return globs
        return _Globs([*globs.exact, *self._here.exact], [*globs.folded, *self._here.folded])


class PathKind:
    max_chars = MAX_ARGUMENT_CHARS

    def check(self, pattern: str, *, broad: bool) -> None:
        for mistake, remedy in _MISTAKES:
            if re.search(mistake, pattern):
                raise BadPattern(remedy)
        _glob(_split(pattern)[1])

    def compile(self, pattern: str, base_dir: str) -> PathPattern:
        prefix, rest = _split(pattern)
        prefix = "/" if pattern.startswith("**") else prefix
        # The author of `app/[id]/**` probably meant the brackets.
        loose = {_fold(rest), _fold(rest).replace("[", "[[]")}
        globs = _Globs([_glob(rest)], [_glob(form) for form in loose])
        folders = _posix_folders(prefix, base_dir)
        loaded = _loaded_on_windows(prefix, base_dir) if IS_WINDOWS and is_windows(base_dir) else {}
        here = globs.below(folders) if folders else None
        return PathPattern(prefix, globs, here, pattern, base_dir, loaded)

    def items(self, texts: Sequence[str], files: Files, *, broad: bool) -> Iterable[Place]:
        paths = files.paths
        for text in texts:
            check_path(text)
            if text not in paths:
                raise Unevaluable(
                    "the path was not resolved: it is relative to an unknown folder, "
                    "its links loop, a name in it is too long, or it names a device. "
                    "Give a file's full path"
                )
            resolved = paths[text]["resolved"]
            spellings = [*resolved, *paths[text]["typed"]]
            on_windows = any(map(is_windows, resolved))
            exact, loose = (_names_on_windows, windows_names) if on_windows else (_names, _names)
            yield Place(
                resolved=[exact(path) for path in resolved],
                spellings=[exact(path) for path in spellings],
                folded=[loose(_fold(path)) for path in spellings],
                kinds=paths[text].get("kind", ()),
                files=files,
                is_windows=on_windows,
            )


def _posix_folders(prefix: str, base_dir: str) -> set[str]:
    if IS_WINDOWS:  # for a POSIX agent's log
        folder = None if prefix.startswith("~") else full_path(prefix, base_dir, windows=False)
        return {folder} if folder else set()
    start = "" if is_windows(base_dir) and not base_dir.startswith("/") else base_dir
    folder = posixpath.join(start, posixpath.expanduser(prefix))
    if not (start or posixpath.isabs(folder)):
        return set()
    folders = {tidy(os.path.abspath(folder))}
    with contextlib.suppress(UnicodeEncodeError):  # no file has such a name in this locale
        folders.add(os.path.realpath(folder))
    return folders


def _loaded_on_windows(prefix: str, base_dir: str) -> dict[str, list[str]]:
    from wal_gateway.policy.matchers.path_windows import LocalDisk, real_folder

    disk, loaded = LocalDisk(), {}
    user = prefix.partition("/")[0] if prefix.startswith("~") else "~"
    for text in dict.fromkeys((".", "~", user, prefix)):
        if folder := full_path(disk.expand_user(text), base_dir, windows=True):
            # A share is not looked at, since its server may be away.
            real = folder if text.startswith("//") else real_folder(folder, disk)
            if text in ("~", user) or windows_case(real) != windows_case(folder):
                loaded[text] = sorted({folder, real})
    return loaded


def _split(pattern: str) -> tuple[str, str]:
    """The leading folders that hold no wildcard, and the rest."""
    wildcard = _WILDCARD.search(pattern)
    cut = pattern.rfind("/", 0, wildcard.start()) + 1 if wildcard else len(pattern)
    return pattern[:cut], pattern[cut:]


def _glob(rest: str) -> Glob:
    runs: list[list[Name]] = [[]]
    for name in _names(rest):
        if name == "**":
            runs.append([])
        else:
            runs[-1].append(_name_test(name))
    return Glob(runs)


@functools.lru_cache(maxsize=4096)
def _glob_on_windows(rest: str) -> Glob:
    return _glob(windows_case(rest))


def _any_name(name: str) -> bool:
    return True


def _name_test(name: str) -> Name:
    if not _WILDCARD.search(name):
        return name
    from wcmatch import fnmatch

    flags = fnmatch.DOTMATCH | fnmatch.BRACE | fnmatch.CASE | fnmatch.FORCEUNIX
    try:
        globs, _ = fnmatch.translate(name, flags=flags, limit=MAX_ALTERNATIVES)
        return re.compile("|".join(globs)).match
    except Exception as error:  # wcmatch does not export the error for its limit.
        raise BadPattern(
            f"the glob is malformed, or its braces give more than {MAX_ALTERNATIVES} names; "
            "write simpler patterns"
        ) from error


def _names(path: str) -> Names:
    return [name for name in path.split("/") if name not in ("", ".")]


def _names_on_windows(path: str) -> Names:
    return windows_names(windows_case(path))


def _fold(path: str) -> str:
    """One spelling for names that a file system without case or normal forms takes as equal."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", path).casefold())


def _fits(run: Run, names: Names, start: int) -> bool:
    return all(
        names[at] == name if isinstance(name, str) else name(names[at])
        for at, name in enumerate(run, start)
    )
