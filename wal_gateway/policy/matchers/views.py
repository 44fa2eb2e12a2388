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
from wal_gateway.policy.matchers.shell.model import Access, Held, Reading, Search, name_in
from wal_gateway.policy.matchers.shell.reader import MAX_LINE_CHARS, read_line
from wal_gateway.policy.model import GIT_CREDENTIALS, LINE_FIELDS, MatchResult, PolicyInput, Scan
from wal_gateway.text import visible

MAX_GUESSES = 300
MAX_QUOTED_CHARS = 100

_ACCESS: dict[str, tuple[Access, ...]] = {
    "paths": ("list", "read", "write", "replace"),
    "reads": ("read",),
    "writes": ("write", "replace"),
}
_FRAGMENT = re.compile(r"""[^\s\x00-\x1f'"`|&;()<>{},=]{1,255}""")
_FIRST_WORD = re.compile(r"\s*([\w./-]+=?)")
_URL = re.compile(r"https?://[\w.:@-]+")
_TOO_MANY = "the search has too many files to check; give it a smaller folder"
_GIT_IS_SILENT = "Git could not list what the command would print; name fewer commits or files"
_GIT_MAY_PRINT = "it is not clear which files Git would print; run the command by itself, on paths"
_SETTINGS_MAY_PRINT = "Git's settings may hold a password or a token that the command would print"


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
    # Files that it reads without naming them, and those that Git may or may not print.
    reached: Sequence[str] = ()
    suspects: Sequence[str] = ()
    # Where the line starts, if these are paths. A URL or a program can hold a secret, so only
    # paths are ever quoted.
    start: str | None = None
    # The command that could not be read.
    unread: str | None = None

    @property
    def cause(self) -> str | None:
        return self.doubt or (_GIT_MAY_PRINT if self.suspects else None)

    @property
    def paths(self) -> list[str]:
        return [*self.texts, *self.reached, *self.replaced, *self.suspects, *self.guesses]

    def test(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> MatchResult:
        values = [(text, False) for text in (*self.texts, *self.reached)]
        values += [(text, True) for text in self.replaced]
        results = {self._test(matcher, call, *value, broad) for value in values}
        suspected = {self._test(matcher, call, text, False, broad) for text in self.suspects}
        if not broad:
            return MatchResult.of(results | suspected == {MatchResult.YES} and not self.doubt)
        guessed = (self._test(matcher, call, text, False, broad) for text in self.guesses)
        if MatchResult.YES in results or MatchResult.YES in guessed:
            return MatchResult.YES
        is_unclear = self.doubt or MatchResult.UNREADABLE in results or suspected - {MatchResult.NO}
        return MatchResult.UNREADABLE if is_unclear else MatchResult.NO

    def culprit(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> str | None:
        """A sentence about the path that counts against the call."""
        if self.start is None:
            return self.unread
        groups = [
            ("names", self.texts),
            ("would change", self.replaced),
            ("would read", self.reached),
            ("names", self.guesses if broad else ()),
            ("may read", self.suspects),
        ]
        for verb, texts in groups:
            for text in texts:
                found = self._test(matcher, call, text, texts is self.replaced, broad)
                if (found is MatchResult.YES) == broad:
                    inside = text.removeprefix(f"{self.start}/") if self.start else text
                    return f"It {verb} {_quoted(inside.removeprefix('./'))}."
        return self.unread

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

    cause = doubt

    @property
    def unread(self) -> str | None:
        """A sentence about the first command that cannot be read, unless that is the whole line."""
        for source in self.reading.doubts:
            if source.strip() != self.text.strip() and (first := _FIRST_WORD.match(source)):
                return f"That is in the command that starts with {_quoted(first[1])}."
            break
        return None

    def test(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> MatchResult:
        return matcher.match(command.items_of(self.reading, self.text), broad=broad)

    def culprit(self, matcher: ArgumentMatcher, call: PolicyInput, *, broad: bool) -> str | None:
        """A sentence about the commands that count against the call."""
        if broad:
            names = command.caught(matcher, command.items_of(self.reading, self.text))
            return f"It has {_some(names)}." if names else self.unread
        names = command.uncovered(matcher, self.reading.commands)
        return f"The allowed commands do not include {_some(names)}." if names else None


def _some(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, list(dict.fromkeys(names))[:3]))


def _quoted(text: str) -> str:
    """A name can be anybody's text, so it stays short and cannot end its quotation."""
    shown = visible(text).replace("`", "'")
    return f"`{shown}`" if len(shown) <= MAX_QUOTED_CHARS else f"`...{shown[-MAX_QUOTED_CHARS:]}`"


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
    return sorted({text for each in views for text in each.paths})


def views_of(
    asked: Scan, answers: Mapping[str, Any], argument: str
) -> dict[tuple[str, ...], Named | Line]:
    """As `PolicyInput.views` holds them."""
    views = _views(asked, Disk(answers))
    line = views.pop("")
    if isinstance(line, Named):
        return {("path", argument): line}
    doubtful, doubt = " ".join(line.reading.doubts), line.doubt
    urls, code = _URL.findall(doubtful)[:MAX_GUESSES], [doubtful] if doubt else ()
    views["hosts"] = Named(line.reading.hosts, (), doubt, urls, unread=line.unread)
    views["code"] = Named(line.reading.code, (), doubt, code, unread=line.unread)
    named: dict[tuple[str, ...], Named | Line] = {("command", argument): line}
    named.update(((LINE_FIELDS[name], argument, name), view) for name, view in views.items())
    return named


def _views(asked: Scan, disk: Disk) -> dict[str, Named | Line]:
    if asked.line is None:
        start = disk.start("")
        folders = [joined(start, _expanded(text, disk)) for text in asked.folders]
        found, doubt = _found([_search(each, asked) for each in folders], asked, disk)
        return {"": Named(asked.folders, (), doubt, is_of_line=False, reached=found, start=start)}
    if asked.is_posix:
        reading = read_line(asked.line, disk, asked.cwd)
    else:
        reading = Reading(doubts={asked.line: ("another shell's syntax", disk.start(asked.cwd))})
    line = Line(asked.line, reading)
    found, doubt = _found(reading.searches, asked, disk)
    printed, suspects, git_doubt = _in_git(reading.held, asked, disk)
    guesses = list(dict.fromkeys(_guesses(reading)))[:MAX_GUESSES]
    views: dict[str, Named | Line] = {"": line}
    for name, wanted in _ACCESS.items():
        paths = [(path, access) for path, access in reading.paths if access in wanted]
        texts = dict.fromkeys(path for path, access in paths if access != "replace")
        is_read = "read" in wanted
        views[name] = Named(
            [*texts],
            [path for path, access in paths if access == "replace"],
            line.doubt or ((doubt or git_doubt) if is_read else None),
            # In a Bash line, the changes that could be made out are already among the paths.
            guesses if is_read or not asked.is_posix else (),
            reached=[*found, *printed] if is_read else (),
            suspects=suspects if is_read else (),
            start=disk.start(asked.cwd),
            unread=line.unread,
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
        (*skip, ".git") if asked.skips_ignored and not only else tuple(skip),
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


def _in_git(
    printed: Iterable[Held], asked: Scan, disk: Disk
) -> tuple[list[str], list[str], str | None]:
    """The sought files that Git would print, those that it may, and why there may be more."""

    def ask(held: Held) -> list[str] | None:
        def look() -> list[str] | None:
            from wal_gateway.policy.matchers.walk import walk_git

            return walk_git(held, asked.sought, asked.base_dir, disk)

        return disk.ask(look, "git", asked.digest, *attrs.astuple(held))

    found: list[str] = []
    suspects: list[str] = []
    doubt = None
    seeks_credentials = any(GIT_CREDENTIALS in each[0] for each in asked.sought)
    for held in printed:
        if not (seeks_credentials if held.is_of_settings else asked.sought):
            continue
        if (answer := ask(held)) is None and not held.is_of_settings:
            answer = ask(held := Held.anything(held.folder))
        (found if held.is_exact else suspects).extend(answer or ())
        if answer is None:
            doubt = _SETTINGS_MAY_PRINT if held.is_of_settings else _GIT_IS_SILENT
    return found, suspects, doubt


def _guesses(reading: Reading) -> Iterator[str]:
    for source, (_, folder) in reading.doubts.items():
        for fragment in _FRAGMENT.findall(source[:MAX_LINE_CHARS]):
            path = re.sub(
                r"^(\$HOME|\$env:USERPROFILE|%USERPROFILE%)", "~", fragment.replace("\\", "/")
            )
            if re.search(r"[./]\w", path) and "://" not in path and not path.startswith("/dev/"):
                yield path if path.startswith("~") else joined(folder, path)
