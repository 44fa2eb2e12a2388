"""Argument matchers: `path`, `host`, `command`, `email` and `text`."""

import re
from collections.abc import Iterable
from typing import Any

from wal_gateway.policy.diagnostics import look_alike
from wal_gateway.policy.matchers.base import ArgumentMatcher, BadPattern, Kind, Pattern
from wal_gateway.policy.matchers.command import CommandKind
from wal_gateway.policy.matchers.email import EmailKind
from wal_gateway.policy.matchers.host import HostKind
from wal_gateway.policy.matchers.own_places import GitCredentials, OwnPlaces
from wal_gateway.policy.matchers.path import PathKind
from wal_gateway.policy.matchers.path_resolution import resolve_paths
from wal_gateway.policy.matchers.text import TextKind
from wal_gateway.policy.model import GIT_CREDENTIALS, OWN_PLACES

__all__ = ["ArgumentMatcher", "check_pattern", "compile_matcher", "explained", "resolve_paths"]

MAX_PATTERN_CHARS = 1024

_KINDS: dict[str, Kind[Any]] = {
    "path": PathKind(),
    "host": HostKind(),
    "command": CommandKind(),
    "email": EmailKind(),
    "text": TextKind(),
}


def check_pattern(kind: str, pattern: str, *, broad: bool = True) -> str | None:
    """Why a pattern is wrong or could never match, with a remedy; None for a good one.

    Pass `broad=False` for the pattern of an allow, or the `except` of a deny or an ask.
    """
    if not pattern.strip():
        return "the pattern is empty; write one, or remove it from the list"
    if len(pattern) > MAX_PATTERN_CHARS:
        return f"the pattern is longer than {MAX_PATTERN_CHARS} characters; shorten it"
    if kind != "text" and (pattern != pattern.strip() or not pattern.isprintable()):
        return "the pattern has an invisible character, or a space at one end; remove it"
    if kind in ("host", "command") and (odd := look_alike(pattern)):
        return f"the pattern has {odd}; type the plain character instead"
    if kind == "command" and re.match(r"\S+,( |$)", pattern):
        return "the program's name ends in a comma; for several commands write a list: `[a, b]`"
    try:
        _KINDS[kind].check(pattern, broad=broad)
    except BadPattern as problem:
        return str(problem)
    return None


def explained(kind: str, why: str) -> tuple[str, str]:
    """What `check_pattern` said, as the message and the suggestion of a problem."""
    message, _, remedy = why.rstrip(".").partition("; ")
    remedy = remedy or f"correct this `{kind}` pattern"
    return message, f"{remedy[0].upper()}{remedy[1:]}."


def compile_matcher(
    kind: str, patterns: Iterable[str], excepts: Iterable[str], *, base_dir: str
) -> ArgumentMatcher:
    """Compile patterns that `check_pattern` accepts. Relative paths start at `base_dir`."""
    language = _KINDS[kind]
    texts = tuple(patterns), tuple(excepts)

    def compiled(text: str) -> Pattern[Any]:
        if kind == "path" and text in OWN_PLACES:
            return OwnPlaces(text)
        if kind == "path" and text == GIT_CREDENTIALS:
            return GitCredentials()
        return language.compile(text, base_dir)

    listed, excepted = (tuple(map(compiled, each)) for each in texts)
    return ArgumentMatcher(language, listed, excepted, texts)
