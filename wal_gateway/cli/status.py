"""Commands that only read: status, log, show and approvals."""

import datetime
import enum
import sys
from typing import Annotated, Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import as_text, count, say
from wal_gateway.cli.show import tell

commands = typer.Typer()

_PAGE = 5000


class State(enum.StrEnum):
    not_started = enum.auto()
    started_unknown = enum.auto()
    completed = enum.auto()


@commands.command()
def status(
    log: o.Log = None, policies: o.Policies = None, keys: o.KeyFile = None, json: o.AsJson = False
) -> None:
    """Say what needs attention: unknown outcomes, failures that hold calls, approvals, a policy."""
    with o.open_desk(log, keys) as desk:
        found = desk.ask("status")
    needs_attention = any(
        found[name]
        for name in ("unknown", "holding", "awaiting_approval", "stale_policy", "signs_of_loss")
    )
    if json:
        output.print_json(found)
    else:
        _print_status(found)
        if not needs_attention:
            say("Nothing needs attention.", colour="green")
    raise typer.Exit(output.FINDING if needs_attention else 0)


def _print_status(found: dict[str, Any]) -> None:
    by_state = ", ".join(f"{number:,} {state}" for state, number in found["actions"].items())
    say(f"{count(found['records'], 'record')}. Actions: {by_state}.")
    if signs := found["signs_of_loss"]:
        say(
            f"The log takes no calls, as it may have lost its last ones: {signs[0]}. Put the newer "
            "log back; or check with the other side what ran, and run `wal-gateway accept-loss`.",
            colour="red",
        )
    if jump := found["clock_jump"]:
        way = "forward" if jump["seconds"] > 0 else "back"
        sequel = ""
        if jump["was_fast"]:
            sequel = " It had been fast, so what it dated counts as made then."
        elif jump["seconds_behind"]:
            sequel = " Approvals, limits and holds go by the time that has passed since."
        span = datetime.timedelta(seconds=abs(jump["seconds"]))
        say(f"The clock was set {way} by {span}, to {jump['at']}.{sequel}", colour="yellow")
    for owner in found["owners"]:
        process = f"Process {owner['pid']} on {owner['host']}"
        if not owner["alive"]:
            say(f"{process} is gone, and has not been recovered from.", colour="yellow")
        elif owner["stale_policy"]:
            say(
                f"{process} has a stale policy: its rule files no longer load, so the old rules "
                "stay in force. Run `wal-gateway policy check`.",
                colour="red",
            )
        else:
            say(f"{process} has the log open.")
    for name, heading in (
        ("running", "Running:"),
        ("paused", "Paused, until its framework makes the call again:"),
        ("awaiting_approval", "Waiting for approval (see `wal-gateway approvals`):"),
        ("unknown", "Unknown outcome (`wal-gateway show ID` says what to do):"),
        ("holding", "Failed, and has held a repeat (`wal-gateway show ID` says what to do):"),
    ):
        if found[name]:
            say()
            say(heading)
            output.action_table(found[name])


@commands.command("log")
def list_actions(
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
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """List actions, oldest first."""
    newest = (100 if limit is None and not json else limit) or sys.maxsize
    wanted = o.selection(run, principal, tool, since, until) | {"state": state and state.value}
    found: list[dict[str, Any]] = []
    with o.open_desk(log, keys) as desk:
        while size := min(newest - len(found), _PAGE):
            before = found[-1]["id"] if found else None
            page = desk.ask("list_actions", **wanted, before_id=before, newest=size)
            found += reversed(page)
            if len(page) < size:
                break
    found.reverse()
    if json:
        output.print_json(found)
    elif not found:
        say("No action matches.")
    else:
        output.action_table(found)
        if len(found) == newest:
            say(f"These are the newest {newest}. `--limit 0` lists all.")


@commands.command()
def show(
    action_id: o.ActionId,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Tell one action's story, with its arguments and result."""
    from wal_gateway.store.keyfile import MissingKeys

    with o.open_desk(log, keys) as desk:
        try:
            story = desk.ask("show", action_id=action_id)
        except MissingKeys as error:
            output.complain(f"Values are left out. {error}")
            story = desk.ask("show", action_id=action_id, with_values=False)
    if json:
        output.print_json(story)
    else:
        tell(story)


@commands.command()
def approvals(
    log: o.Log = None, policies: o.Policies = None, keys: o.KeyFile = None, json: o.AsJson = False
) -> None:
    """List the calls that wait for approval, with their arguments."""
    with o.open_desk(log, keys) as desk:
        waiting = desk.ask("approvals")
    if json:
        output.print_json(waiting)
        return
    for request in waiting:
        say(f"Action {request['id']}: {request['tool']}", bold=True)
        say(f"  asked by   {request['principal']}, in the run {request['run_id']}")
        say(f"  arguments  {as_text(request['args'])}")
        say(f"  rule       {request['rule'] or 'none matched, and the default is to ask'}")
        approvers = " and ".join(map(" or ".join, request["approvers"])) or "any operator"
        say(f"  approver   {approvers}{'' if request['self_approval'] else ', not the requester'}")
        say(f"  expires    {output.short_time(request['expires_at'])} UTC")
        say()
    if waiting:
        say("Answer with `wal-gateway approve ID` or `wal-gateway reject ID`.")
    else:
        say("No call is waiting for approval.")
