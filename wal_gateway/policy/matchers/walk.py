"""Looks below a folder, or in Git, for a file that a rule would stop a command from reading."""

import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs
from wcmatch import fnmatch as name_glob
from wcmatch import glob as path_glob

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import compile_matcher, git_credentials, resolve_paths
from wal_gateway.policy.matchers.repository import listed, printed
from wal_gateway.policy.matchers.shell.disk import Disk, TooMuch, repository_of
from wal_gateway.policy.matchers.shell.model import Held, Search
from wal_gateway.policy.model import GIT_CREDENTIALS, MatchResult

MAX_IGNORE_BYTES = 2**17

# The patterns and the exceptions of each matcher.
Sought = Sequence[Sequence[Sequence[str]]]

_NAME_FLAGS = name_glob.DOTMATCH | name_glob.BRACE | name_glob.FORCEUNIX


@attrs.frozen
class _Ignore:
    """One line of an ignore file."""

    folder: str
    matches: Callable[[str], object]
    is_anchored: bool
    is_for_folders: bool
    is_negated: bool


@attrs.frozen
class _Telling:
    """Testing a whole path is slow, so only links and those with a telling name are tested."""

    file: Callable[[str], object]
    folder: Callable[[str], object]

    @staticmethod
    def of(sought: Sought, base_dir: str) -> "_Telling":
        patterns = [pattern for each in sought for pattern in each[0]]
        whole = [pattern for pattern in patterns if pattern.endswith("**")]
        names = (_last_names(each, base_dir) for each in (patterns, whole))
        return _Telling(*(_any_of(each, any_case=True) for each in names))

    def path(self, path: str) -> bool:
        *folders, name = path.split("/")
        return bool(self.file(name)) or any(map(self.folder, folders))


def walk(search: Search, sought: Sought, base_dir: str, disk: Disk) -> list[str]:
    """For each matcher, one file that it matches, if there is any. Raises TooMuch."""
    candidates = _candidates(search, _Telling.of(sought, base_dir), disk)
    return _matched(candidates, sought, base_dir, disk)


def walk_git(held: Held, sought: Sought, base_dir: str, disk: Disk) -> list[str] | None:
    """The same, of the files that a Git command would print. None if Git cannot tell."""
    if (paths := printed(held, disk)) is None:
        return None
    return _matched(filter(_Telling.of(sought, base_dir).path, paths), sought, base_dir, disk)


def _matched(paths: Iterable[str], sought: Sought, base_dir: str, disk: Disk) -> list[str]:
    matchers = [compile_matcher("path", *each, base_dir=base_dir) for each in sought]
    found = []
    for path in paths:
        places = resolve_paths([path], None)
        for matcher in list(matchers):
            try:
                is_match = matcher.test(path, broad=True, paths=places) is MatchResult.YES
            except Unevaluable:
                is_match = not os.path.islink(path) or os.path.exists(path)
            if is_match:
                found.append(path)
                matchers.remove(matcher)
        disk.count_entry()
        if not matchers:
            break
    return sorted(set(found))


def _candidates(search: Search, telling: _Telling, disk: Disk) -> Iterator[str]:
    file_named, folder_named = telling.file, telling.folder
    only = _any_of(search.only, any_case=True)
    skip, skip_folder = _any_of(search.skip), _any_of(search.skip_folders)
    top = search.folder.rstrip("/") or "/"
    repository = repository_of(top) if search.skips_ignored else ""
    real = os.path.realpath(top)
    if search.only_untracked or search.only_tracked:
        if (names := listed(real, repository, disk, is_tracked=search.only_tracked)) is not None:
            for below in names:
                disk.count_entry()
                path = f"{top.rstrip('/')}/{below}"
                is_telling = telling.path(f"{real.replace(os.sep, '/')}/{below}")
                # Git keeps a link's text, but a program that is given its name opens it.
                is_read = search.only_tracked if os.path.islink(path) else is_telling
                if is_read and (not search.only or only(below.rpartition("/")[2])):
                    yield path
            return
        repository = "" if search.only_tracked else repository  # an ignored file may be tracked
    ignores = [each for folder in _above(real, repository) for each in _ignores(folder, repository)]
    is_inside = any(map(folder_named, real.replace(os.sep, "/").split("/")))
    pending, seen = [(top, real, ignores, is_inside)], {real}
    while pending:
        folder, real, ignores, is_inside = pending.pop()
        entries = sorted(disk.entries(folder), key=lambda entry: entry.name)
        if search.skips_ignored and any(entry.name.endswith("ignore") for entry in entries):
            ignores = [*ignores, *_ignores(real, repository)]
        for entry in entries:
            name, is_link = entry.name, entry.is_symlink()
            is_folder = os.path.isdir(entry) if is_link else entry.is_dir()
            if not (is_folder or is_link or is_inside or file_named(name)):
                continue
            path, inner = f"{folder.rstrip('/')}/{name}", os.path.join(real, name)
            below = path[len(top.rstrip("/")) :]
            left_out = skip_folder if is_folder else skip
            is_followed = search.follows_links or (search.opens_links and not is_folder)
            if (is_link and not is_followed) or left_out(name) or left_out(below):
                continue
            # To ripgrep, a glob or a negated line brings back what is hidden or ignored.
            if not (search.only and only(name)):
                ignored = _is_ignored(inner, is_folder, ignores)
                is_hidden = search.skips_hidden and name.startswith(".") and ignored is None
                if ignored or is_hidden or (search.only and not is_folder):
                    continue
            if not is_folder or is_link:
                yield path
            if is_folder and (target := os.path.realpath(inner) if is_link else inner) not in seen:
                seen.add(target)
                pending.append((path, target, ignores, is_inside or bool(folder_named(name))))


def _last_names(patterns: Iterable[str], base_dir: str) -> Iterator[str]:
    for pattern in patterns:
        if pattern == GIT_CREDENTIALS:
            yield from git_credentials.NAMES
        names = [name for name in pattern.split("/") if name not in ("", ".", "**")]
        yield from names[-1:]
        yield from (name.replace("[", "[[]") for name in names[-1:])
        if names and not re.search(r"[*?\[{]", fixed := pattern.removesuffix("/**")):
            real = os.path.realpath(os.path.join(base_dir, os.path.expanduser(fixed)))
            yield name_glob.escape(os.path.basename(real))


def _any_of(globs: Iterable[str], *, any_case: bool = False) -> Callable[[str], object]:
    flags = _NAME_FLAGS | (name_glob.IGNORECASE if any_case else name_glob.CASE)
    try:
        expressions, _ = name_glob.translate(
            sorted(set(filter(None, globs))), flags=flags, limit=8192
        )
        return re.compile("|".join(expressions) or "(?!)").match
    except Exception as error:  # wcmatch does not export the error for its limit.
        raise TooMuch from error


def _above(folder: str, repository: str) -> list[str]:
    found: list[str] = []
    while repository and len(folder) > len(repository):
        found.insert(0, folder := os.path.dirname(folder))
    return found


def _ignores(folder: str, repository: str) -> Iterator[_Ignore]:
    """Git does not read the last two files, so they count only where they bring a file back."""
    for name in (".gitignore", ".ignore", ".rgignore"):
        if not os.path.isfile(path := os.path.join(folder, name)):
            continue
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_IGNORE_BYTES + 1)
        except OSError:
            continue
        if len(data) > MAX_IGNORE_BYTES:
            raise TooMuch
        for line in os.fsdecode(data).splitlines():
            glob, is_negated = line.rstrip(" ").removeprefix("!"), line.startswith("!")
            counts = is_negated or (name == ".gitignore" and repository)
            if counts and glob.strip("/") and not line.startswith("#"):
                is_anchored = "/" in glob.rstrip("/")
                matches = _ignore_test(glob.strip("/"), is_anchored)
                yield _Ignore(folder, matches, is_anchored, glob.endswith("/"), is_negated)


@functools.lru_cache(maxsize=4096)
def _ignore_test(glob: str, is_anchored: bool) -> Callable[[str], object]:
    if not is_anchored:
        return re.compile(fnmatch.translate(glob)).match
    flags = path_glob.GLOBSTAR | path_glob.DOTGLOB | path_glob.FORCEUNIX | path_glob.CASE
    return re.compile(path_glob.translate(glob, flags=flags)[0][0]).match


def _is_ignored(path: str, is_folder: bool, ignores: Sequence[_Ignore]) -> bool | None:
    """None if no line names it."""
    name = os.path.basename(path)
    for each in reversed(ignores):
        below = (
            path[len(each.folder) :].replace(os.sep, "/").lstrip("/") if each.is_anchored else name
        )
        if (is_folder or not each.is_for_folders) and each.matches(below):
            return not each.is_negated
    return None
