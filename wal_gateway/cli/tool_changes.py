"""`wal-gateway tool-changes`."""

from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli.output import FINDING, say, short_time
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.queries.tool_changes import ToolChange

_COLOURS = {"-": "red", "+": "green"}


def tool_changes(
    ids: Annotated[list[int] | None, o.argument("ID", "With --accept, the changes.")] = None,
    accept: Annotated[bool, o.flag("--accept", "Accept these changes.")] = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Show how MCP servers have changed their tools' definitions, or accept changes."""
    from wal_gateway.queries.tool_changes import accept_tool_changes, list_tool_changes

    if accept != bool(ids):
        raise GatewayError(
            "Nothing was accepted. Run `wal-gateway tool-changes` to read the changes, and then "
            "give --accept with their ids."
        )
    if ids:
        common.print(common.ask(accept_tool_changes, ids=ids, by=o.operator(by)), _print_accepted)
        return
    changes = common.ask(list_tool_changes)
    common.print(changes, _print_changes)
    raise typer.Exit(FINDING if changes else 0)


def _print_changes(changes: list["ToolChange"]) -> None:
    for change in changes:
        say(f"Change {change.id} to {change.tool}, seen {short_time(change.since)} UTC:", bold=True)
        for line in change.difference():
            say(f"  {line}", colour=_COLOURS.get(line[:1]))
        say()
    if changes:
        ids = " ".join(str(change.id) for change in changes)
        say(f"To accept what is shown, run `wal-gateway tool-changes --accept {ids}`.")
    else:
        say("No tool has a change that waits to be accepted.")


def _print_accepted(tools: list[str]) -> None:
    for tool in tools:
        say(f"Accepted the new definition of {tool}.")
