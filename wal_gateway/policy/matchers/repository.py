"""What only Git knows of a repository: which files it tracks, and which a command would print.

This runs before the decision, so Git must change nothing, reach no network and start no program
that the repository's settings name.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import attrs

from wal_gateway.policy.matchers import git_credentials
from wal_gateway.policy.matchers.shell.disk import Disk, TooMuch, repository_of
from wal_gateway.policy.matchers.shell.model import Held

_SETTINGS = (
    "core.fsmonitor=",
    "diff.autoRefreshIndex=false",
    "diff.relative=false",
    "log.showSignature=false",
    "log.showRoot=true",
    "safe.bareRepository=explicit",
)
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
_PLAIN = ("-z", "--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules")
_RAW = (*_PLAIN, "--raw", "--format=")
_LISTINGS = {
    "log": ("log", *_RAW),
    "show": ("show", *_RAW),
    "stash": ("stash", "show", *_RAW),
    # Unlike `--raw`, this leaves out a file that was only touched.
    "diff": ("diff", *_PLAIN, "--numstat"),
    "grep": ("grep", "-z", "--no-color", "--no-textconv", "--full-name", "-l", "-e", ""),
}
# What a listing has besides names: modes and hashes, a tag's text, a tree, or counts of lines.
_NO_NAME = re.compile(r"\A(?:(?:.*\n)?:+\d{6} .*|.*\n\Z|[\d-]+\t[\d-]+\t)", re.DOTALL)
_REMOTE = re.compile(r"remote\..*url\n|url\.")


class _CannotTell(Exception):
    pass


@attrs.frozen
class _Git:
    """Its methods raise _CannotTell and TooMuch."""

    folder: str
    repository: str
    disk: Disk

    def run(self, *words: str, given: str = "", settings: Sequence[str] = ()) -> list[str]:
        git = shutil.which("git")
        # One in the repository may be the agent's own work.
        if not (git and self.repository) or Path(git).resolve().is_relative_to(self.repository):
            raise _CannotTell
        options = [word for each in (*_SETTINGS, *settings) for word in ("-c", each)]
        ceiling = {"GIT_CEILING_DIRECTORIES": os.path.dirname(self.repository)}
        try:
            ended = subprocess.run(
                [os.path.abspath(git), "-C", self.folder, *options, *words],
                env=os.environ | _VARIABLES | ceiling,
                input=os.fsencode(given),
                capture_output=True,
                timeout=self.disk.seconds_left(),
            )
        except subprocess.TimeoutExpired:
            raise TooMuch from None
        except (OSError, ValueError):
            raise _CannotTell from None
        found_nothing = words[0] == "grep" and ended.returncode == 1 and not ended.stderr
        if ended.returncode and not found_nothing:
            raise _CannotTell(os.fsdecode(ended.stderr))
        return [each for each in os.fsdecode(ended.stdout).split("\0") if each]

    def settings(self) -> list[tuple[str, str]]:
        """Where each is set, and its name and value on two lines."""
        found = self.run("config", "-z", "--list", "--show-origin")
        return list(zip(found[::2], found[1::2], strict=False))

    def without_filters(self) -> list[str]:
        """To compare a file with the index, Git would pass it through its filter."""
        names = {setting.partition("\n")[0] for _, setting in self.settings()}
        filters = sorted(name for name in names if name.startswith("filter."))
        if any("=" in name for name in filters):
            raise _CannotTell
        return [f"{name}=" for name in filters]

    def printed(self, held: Held) -> list[str]:
        if held.kind == "any":
            past = self.run(*_LISTINGS["log"], "--all", "--reflog", "-c", "--no-renames")
            return [*(_NO_NAME.sub("", each) for each in past), *self.run("ls-files", "-z")]
        if held.objects:
            asked = "".join(f"{name}^{{}}\n" for name in held.objects)
            kinds = "".join(self.run("cat-file", "--batch-check=%(objecttype)", given=asked))
            if "blob" in kinds.splitlines():  # it has no name
                raise _CannotTell
        if held.kind == "objects":
            return []
        settings = self.without_filters() if held.kind == "diff" else ()
        found = self.run(*_LISTINGS[held.kind], *held.words, settings=settings)
        if held.kind != "grep":
            return [_NO_NAME.sub("", each) for each in found]
        starts = [f"{name}:" for name in held.objects]
        return [next((f[len(s) :] for s in starts if f.startswith(s)), f) for f in found]

    def with_credentials(self, *, only_remotes: bool) -> list[str]:
        files = {
            os.path.join(self.repository, origin.removeprefix("file:"))
            for origin, setting in self.settings()
            if git_credentials.are_in(setting.replace("\n", "=", 1))
            and (_REMOTE.match(setting) or not only_remotes)
        }
        if not all(map(git_credentials.are_in_file, files)):  # so no rule would match it
            raise _CannotTell
        return sorted(files)


def listed(folder: str, repository: str, disk: Disk, *, is_tracked: bool) -> list[str] | None:
    """The files below `folder` that Git tracks, or else those that it neither tracks nor ignores.

    None if Git cannot tell. Raises TooMuch.
    """
    options = () if is_tracked else ("--others", "--exclude-standard")
    try:
        return _Git(folder, repository, disk).run("ls-files", "-z", *options)
    except _CannotTell:
        return None


def printed(held: Held, disk: Disk) -> list[str] | None:
    """The files whose contents it would print, or None if Git cannot tell. Raises TooMuch."""
    if not os.path.isabs(held.folder):
        return None
    if not (repository := repository_of(held.folder)):
        is_bare = os.path.isfile(os.path.join(held.folder, "HEAD"))
        return None if is_bare else []
    at_top = _Git(repository, repository, disk)
    try:
        if held.is_of_settings:
            paths = at_top.with_credentials(only_remotes=held.kind == "remotes")
        else:
            git = at_top if held.kind == "any" else _Git(held.folder, repository, disk)
            paths = [os.path.join(repository, name) for name in sorted({*git.printed(held)} - {""})]
    except _CannotTell as error:
        return [] if str(error).startswith("fatal: not a git repository") else None
    return [path.replace(os.sep, "/") for path in paths]
