"""Applies a matcher to one of a call's values, for `args` and for conditions alike."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wal_gateway.policy.model import MatchResult, PolicyInput

if TYPE_CHECKING:
    from wal_gateway.policy.matchers import ArgumentMatcher

_POSIX_SHELL = re.compile(r"(?:.*[/\\])?(?:ba|da|z)?sh(?:\.exe)?|", re.IGNORECASE)


def is_posix(tool: str, args: Mapping[str, Any]) -> bool:
    """Whether the call's line is for a shell that reads it as Bash does."""
    shell = args.get("shell")
    if isinstance(shell, str) and not _POSIX_SHELL.fullmatch(shell):
        return False
    return tool.rpartition(".")[2].casefold() != "powershell"


def view_of(call: PolicyInput, path: tuple[str, ...], kind: str) -> Any:
    """What a matcher of this kind sees in place of the argument's text, if anything."""
    return call.views.get((kind, *path))


def is_view(call: PolicyInput, value: Any) -> bool:
    return bool(call.views) and any(value is view for view in call.views.values())


def match_value(
    matcher: "ArgumentMatcher", kind: str, value: Any, call: PolicyInput, *, broad: bool
) -> MatchResult:
    """Of an argument's value, or a view of it. Raises Unevaluable."""
    if is_view(call, value):
        found: MatchResult = value.test(matcher, call, broad=broad)
        return found
    if kind == "command" and not is_posix(call.tool, call.args):
        from wal_gateway.policy.matchers.command import foreign_items

        return matcher.match(foreign_items(value), broad=broad)
    may_change = call.effect != "read"
    return matcher.test(value, broad=broad, paths=call.paths, root=call.root, may_change=may_change)
