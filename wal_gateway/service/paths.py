"""Path rules under the service, which can see neither the caller's folders nor its links."""

import contextlib

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.errors import BadArguments
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers.base import texts_of
from wal_gateway.policy.matchers.path_resolution import MAX_ARGUMENT_CHARS
from wal_gateway.policy.model import QUESTION
from wal_gateway.policy.path_syntax import full_path, is_windows, recorded_form
from wal_gateway.records import values
from wal_gateway.service.request_context import RequestContext
from wal_gateway.text import visible

_LISTS = frozenset({"resolved", "typed"})


def with_paths(context: RequestContext, request: m.Admit) -> m.Admit | m.NeedsPaths:
    """The request with its root and checked paths, or those that the caller has yet to resolve."""
    check_paths(request.paths or {})
    policy, root = context.service.authority.in_force.policy, root_of(context, request.root)
    arguments: list[str] = []
    scan = None
    if policy.reads_paths(request.tool):
        args = values.plain(request.args)
        scan = policy.scan(request.tool, args, root)
        for value in policy.path_values(request.tool, args):
            with contextlib.suppress(Unevaluable):
                arguments += texts_of(value, MAX_ARGUMENT_CHARS)
    if not (arguments or scan):
        return attrs.evolve(request, root=root, paths={})
    folders = folders_of(context, request.tool, root)
    if request.paths is None:
        return m.NeedsPaths(list(dict.fromkeys(arguments + folders)), scan)
    paths = request.paths | policy.own_places(request.tool)
    if scan:
        from wal_gateway.policy.matchers.views import paths_in

        arguments += paths_in(scan, paths)
    for folder in set(folders).difference(arguments):
        if paths.get(folder, {}).get("resolved") == [folder]:
            del paths[folder]  # it is no link, so the record can do without it
    for text in paths.keys() & arguments:
        paths[text] = _completed(paths[text], text, request.working_directory, root)
    return attrs.evolve(request, root=root, paths=paths)


def check_paths(paths: dict[str, dict[str, list[str]]]) -> None:
    for text, places in paths.items():
        if text.startswith(QUESTION + "[") and places.keys() <= {"found"}:
            continue  # what the caller found for a shell line or a search
        if (
            text.startswith(QUESTION)
            or places.keys() - {"kind"} != _LISTS
            or not places["resolved"]
        ):
            raise BadArguments("Each of paths has the lists `resolved`, never empty, and `typed`.")


def root_of(context: RequestContext, claimed: str | None) -> str:
    """An agent that chose its own root could move a deny off its files. An orchestrator could as
    well issue a token with that root."""
    root = context.grant.root or (None if context.grant.role == "agent" else claimed) or ""
    return recorded_form(root)


def folders_of(context: RequestContext, tool: str, root: str) -> list[str]:
    return ["~", *context.service.authority.in_force.policy.path_folders(tool, root)]


def _completed(
    places: dict[str, list[str]], text: str, start: str | None, root: str
) -> dict[str, list[str]]:
    """Whatever the caller says that a path leads to, a deny also sees it as it was written."""
    typed = places["typed"]
    on_windows = any(map(is_windows, places["resolved"]))
    if root and is_windows(root) != on_windows:
        raise BadArguments(
            f"The token's root, {visible(root)}, is not a path of this agent's system. Ask for a "
            "token whose --root is a folder on the agent's machine."
        )
    written = full_path(text, recorded_form(start or "") or root, windows=on_windows)
    if written and written not in places["resolved"] + typed:
        typed = [*typed, written]
    return {"kind": ["folder"], **places, "typed": typed}
