"""What rules see of a shell line or a search, beyond the text of the argument.

`scan` looks at the agent's disk before the decision. `views_of` then needs only what it found.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import ArgumentMatcher, command, resolve_paths
from wal_gateway.policy.matchers.shell.disk import Disk, LiveDisk, joined
from wal_gateway.policy.matchers.shell.model import Access, Reading, Search, name_in
from wal_gateway.policy.matchers.shell.reader import MAX_LINE_CHARS, read_line
from wal_gateway.policy.model import LINE_FIELDS, MatchResult, PolicyInput, Scan

MAX_GUESSES = 300

_ACCESS: dict[str, tuple[Access, ...]] = {
    "paths": ("list", "read", "write", "replace"),
    "reads": ("read",),
    "writes": ("write", "replace"),
}
_FRAGMENT = re.compile(r"""[^\s\x00-\x1f'"`|&;()<>{},=]{1,255}""")
_URL = re.compile(r"https?://[\w.:@-]+")
_TOO_MANY = "the search has too many files to check; give it a smaller folder"


@attrs.frozen
class Named:
    """The paths, hosts or code that one view of an argument holds."""

    texts: Sequence[str]
    # Paths that may be changed with all that lies below them.
    replaced: Sequence[str] = ()
    # Why there may be more, and the words that may be among those.
    doubt: str | None = None
    guesses: Sequence[str] = ()
    # A word that cannot be evaluated is most likely no path at all.
    is_of_line: bool = True

    def test(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> MatchResult:
        values = [(text, False) for text in self.texts] + [(text, True) for text in self.replaced]
        results = {self._test(matcher, call, *value, broad) for value in values}
        if not broad:
            return MatchResult.of(results == {MatchResult.YES} and not self.doubt)
        guessed = (self._test(matcher, call, text, False, broad) for text in self.guesses)
        if MatchResult.YES in results or MatchResult.YES in guessed:
            return MatchResult.YES
        is_unclear = self.doubt or MatchResult.UNREADABLE in results
        return MatchResult.UNREADABLE if is_unclear else MatchResult.NO

    def _test(
        self, matcher: ArgumentMatcher, call: PolicyInput, text: str, may_change: bool, broad: bool
    ) -> MatchResult:
        try:
            return matcher.test(
                text, broad=broad, paths=call.paths, root=call.root, may_change=may_change
            )
        except Unevaluable:
            if not self.is_of_line:
                raise
            return MatchResult.UNREADABLE


@attrs.frozen
class Line:
    """A line that has been read with the disk's answers, for the `command` matcher."""

    text: str
    reading: Reading

    @property
    def doubt(self) -> str | None:
        for reason, _ in self.reading.doubts.values():
            return f"the command line cannot be read in full, as it has {reason}"
        return None

    def test(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> MatchResult:
        return matcher.match(command.items_of(self.reading, self.text), broad=broad)


def scan(
    asked: Scan, cwd: str | None, known: Mapping[str, Any] | None = None
) -> dict[str, dict[str, list[str]]]:
    """What `PolicyInput.paths` must hold for it. What is `known` is not looked at again."""
    disk = LiveDisk(cwd)
    disk.found.update(known or {})
    paths = resolve_paths(_paths(asked, disk), cwd)
    return disk.found | paths


def paths_in(asked: Scan, answers: Mapping[str, Any]) -> list[str]:
    return _paths(asked, Disk(answers))


def _paths(asked: Scan, disk: Disk) -> list[str]:
    views = [view for view in _views(asked, disk).values() if isinstance(view, Named)]
    return sorted({text for each in views for text in (*each.texts, *each.replaced, *each.guesses)})


def views_of(
    asked: Scan, answers: Mapping[str, Any], argument: str
) -> dict[tuple[str, ...], Named | Line]:
    """As `PolicyInput.views` holds them."""
    views = _views(asked, Disk(answers))
    line = views.pop("")
    if isinstance(line, Named):
        return {("path", argument): line}
    doubtful, doubt = " ".join(line.reading.doubts), line.doubt
    views["hosts"] = Named(line.reading.hosts, (), doubt, _URL.findall(doubtful)[:MAX_GUESSES])
    views["code"] = Named(line.reading.code, (), doubt, [doubtful] if doubt else ())
    named: dict[tuple[str, ...], Named | Line] = {("command", argument): line}
    named.update(((LINE_FIELDS[name], argument, name), view) for name, view in views.items())
    return named


def _views(asked: Scan, disk: Disk) -> dict[str, Named | Line]:
    if asked.line is None:
        start = disk.start("")
        folders = [joined(start, _expanded(text, disk)) for text in asked.folders]
        found, doubt = _found([_search(each, asked) for each in folders], asked, disk)
        return {"": Named([*asked.folders, *found], doubt=doubt, is_of_line=False)}
    if asked.is_posix:
        reading = read_line(asked.line, disk, asked.cwd)
    else:
        reading = Reading(doubts={asked.line: ("another shell's syntax", disk.start(asked.cwd))})
    line = Line(asked.line, reading)
    found, doubt = _found(reading.searches, asked, disk)
    guesses = list(dict.fromkeys(_guesses(reading)))[:MAX_GUESSES]
    views: dict[str, Named | Line] = {"": line}
    for name, wanted in _ACCESS.items():
        paths = [(path, access) for path, access in reading.paths if access in wanted]
        texts = dict.fromkeys(path for path, access in paths if access != "replace")
        is_read = "read" in wanted
        views[name] = Named(
            [*texts, *(found if is_read else ())],
            [path for path, access in paths if access == "replace"],
            line.doubt or (doubt if is_read else None),
            # In a Bash line, the changes that could be made out are already among the paths.
            guesses if is_read or not asked.is_posix else (),
        )
    return views


def _expanded(text: str, disk: Disk) -> str:
    return disk.home() + text[1:] if text == "~" or text.startswith("~/") else text


def _search(folder: str, asked: Scan) -> Search:
    """As ripgrep reads the globs. Those with a `!` must come last, or none of them is relied on."""
    words = asked.glob.split()
    globs = [each for word in words for each in ([word] if "{" in word else word.split(","))]
    skip = [glob[1:] for glob in globs if glob.startswith("!")]
    only = [name_in(glob) for glob in globs if not glob.startswith("!")]
    if not all(glob.startswith("!") for glob in globs[len(only) :]):
        skip = []
    # There `*` would match across folders.
    skip = [each for each in skip if "/" not in each or (each[0] == "/" and "*" not in each)]
    return Search(
        folder,
        tuple(only),
        tuple(skip),
        tuple(skip),
        skips_ignored=asked.skips_ignored,
        follows_links=not asked.skips_ignored,
    )


def _found(searches: Iterable[Search], asked: Scan, disk: Disk) -> tuple[list[str], str | None]:
    def look(search: Search) -> list[str]:
        from wal_gateway.policy.matchers.walk import walk

        return walk(search, asked.sought, asked.base_dir, disk)

    if not asked.sought:
        return [], None
    found: list[str] = []
    doubt = None
    for search in searches:
        answer = disk.ask(
            functools.partial(look, search), "search", asked.digest, *attrs.astuple(search)
        )
        found += answer or ()
        doubt = _TOO_MANY if answer is None else doubt
    return found, doubt


def _guesses(reading: Reading) -> Iterator[str]:
    for source, (_, folder) in reading.doubts.items():
        for fragment in _FRAGMENT.findall(source[:MAX_LINE_CHARS]):
            path = re.sub(
                r"^(\$HOME|\$env:USERPROFILE|%USERPROFILE%)", "~", fragment.replace("\\", "/")
            )
            if re.search(r"[./]\w", path) and "://" not in path and not path.startswith("/dev/"):
                yield path if path.startswith("~") else joined(folder, path)
