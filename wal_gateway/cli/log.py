"""`wal-gateway log`."""

import enum
import sys
from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say

_PAGE = 5000


class State(enum.StrEnum):
    not_started = enum.auto()
    started_unknown = enum.auto()
    completed = enum.auto()


def log(
    run: o.OfRun = None,
    principal: o.OfPrincipal = None,
    tool: o.OfTools = None,
    state: Annotated[State | None, typer.Option(help="Only this state.")] = None,
    since: o.Since = None,
    until: o.Until = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="The newest so many; 0 for all. [default: 100; all with --json]"),
    ] = None,
    *,
    common: o.Common,
) -> None:
    """List actions, oldest first."""
    from wal_gateway.queries.actions import ListedAction, list_actions

    newest = (100 if limit is None and not common.json else limit) or sys.maxsize
    wanted = o.selection(run, principal, tool, since, until)
    wanted["state"] = state and state.value
    found: list[ListedAction] = []
    with common.open_queries() as queries:
        while size := min(newest - len(found), _PAGE):
            before = found[-1].id if found else None
            page = queries.ask(list_actions, **wanted, before_id=before, newest=size)
            found += reversed(page)
            if len(page) < size:
                break
    found.reverse()
    if common.json:
        output.print_json(found)
    elif not found:
        say("No action matches.")
    else:
        output.action_table(found)
        if len(found) == newest:
            say(f"These are the newest {newest}. `--limit 0` lists all.")
