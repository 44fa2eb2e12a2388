"""What must be found out about a call's shell line or search before it is decided."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from wal_gateway.policy.match_values import is_posix
from wal_gateway.policy.model import OWN_PLACES, Contains, Scan

if TYPE_CHECKING:
    from wal_gateway.policy.conditions.matcher_calls import MatcherCall
    from wal_gateway.policy.rules import ArgumentTest

# Where the gateway's own files are, by the pattern that stands for them.
Own = Mapping[str, list[str]]


def places_of(*paths: object) -> list[str]:
    """Of those that are on this disk, as they were given and without links."""
    given = [os.fspath(path) for path in paths if isinstance(path, str | os.PathLike) and path]
    return sorted({form(path) for path in given for form in (os.path.abspath, os.path.realpath)})


def scan_of(
    contains: Contains,
    tests: Iterable["ArgumentTest | MatcherCall"],
    tool: str,
    args: Mapping[str, Any],
    own: Own,
    base_dir: str,
) -> Scan | None:
    """None if the argument is not text, which leaves rules about it unevaluable."""
    value, name = args.get(contains.argument), contains.argument
    searched = {(name, "paths"), (name, "reads")} if contains.is_line else {(name,)}
    written = [each for test in tests if searched & {*test.paths} for each in _stopping(test)]
    sought = [[_with_places(patterns, own) for patterns in each] for each in written]
    digest = hashlib.sha256(json.dumps(written).encode()).hexdigest()[:16]
    scan = Scan(sought=sought, base_dir=base_dir, digest=digest)
    if contains.is_line:
        cwd = args.get("cwd") or args.get("workdir") or ""
        if not isinstance(value, str) or not isinstance(cwd, str):
            return None
        return attrs.evolve(scan, line=value, cwd=cwd, is_posix=is_posix(tool, args))
    folders: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in folders):
        return None
    glob = args.get(contains.glob or "")
    glob = glob if isinstance(glob, str) else ""
    return attrs.evolve(scan, folders=folders, glob=glob, skips_ignored=contains.skips_ignored)


def _stopping(test: "ArgumentTest | MatcherCall") -> Iterator[tuple[Iterable[str], Iterable[str]]]:
    """Matchers for the files that would count against the call."""
    patterns, excepts = test.matcher.texts
    if test.broad is not False:
        yield patterns, excepts
    if test.broad is not True:
        yield excepts, ()
        yield ["/**"], patterns


def _with_places(patterns: Iterable[str], own: Own) -> list[str]:
    from wal_gateway.policy.matchers.own_places import pattern_of

    return [
        each
        for pattern in patterns
        for each in (map(pattern_of, own.get(pattern, ())) if pattern in OWN_PLACES else [pattern])
    ]
