"""`wal-gateway status`."""

import datetime
from typing import TYPE_CHECKING

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.halt import print_halt
from wal_gateway.cli.notify import print_consumer
from wal_gateway.cli.output import count, say
from wal_gateway.text import listed

if TYPE_CHECKING:
    from wal_gateway.queries.log_status import LogStatus


def status(common: o.Common) -> None:
    """Say what needs attention: unknown outcomes, failures that hold calls, approvals, a policy."""
    from wal_gateway.queries import log_status

    found = common.ask(log_status.status)
    common.print(found, _print_status)
    raise typer.Exit(output.FINDING if found.needs_attention else 0)


def _print_status(found: "LogStatus") -> None:
    by_state = ", ".join(f"{number:,} {state}" for state, number in found.actions.items())
    say(f"{count(found.records, 'record')}. Actions: {by_state}.")
    if signs := found.signs_of_loss:
        output.advise(
            f"The log takes no calls, as it may have lost its last ones: {signs[0]}. Put the newer "
            "log back; or check with the other side what ran, and run `wal-gateway accept-loss`.",
            colour="red",
        )
    for halt in found.halts:
        print_halt(halt)
    if jump := found.clock_jump:
        way = "forward" if jump.seconds > 0 else "back"
        sequel = ""
        if jump.was_fast:
            sequel = " It had been fast, so what it dated counts as made then."
        elif jump.seconds_behind:
            sequel = " Approvals, limits and holds go by the time that has passed since."
        span = datetime.timedelta(seconds=abs(jump.seconds))
        say(f"The clock was set {way} by {span}, to {jump.at}.{sequel}", colour="yellow")
    for owner in found.owners:
        process = f"Process {owner.pid} on {owner.host}"
        if not owner.alive:
            say(f"{process} is gone, and has not been recovered from.", colour="yellow")
        elif owner.stale_policy:
            output.advise(
                f"{process} has a stale policy: its rule files no longer load, so the old rules "
                "stay in force. Run `wal-gateway policy check`.",
                colour="red",
            )
        else:
            say(f"{process} has the log open.")
    for consumer in found.consumers:
        print_consumer(consumer)
    if rules := found.unsent_links:
        say(
            f"No process is sending or serving approval links, and `links: true` is set on "
            f"{listed(rules, 'and')}. Run `wal-gateway notify` or `serve` with --link-url.",
            colour="red",
        )
    if tools := found.changed_tools:
        say(
            f"An MCP server has changed {listed(tools, 'and')}. `wal-gateway tool-changes` shows "
            "how.",
            colour="yellow",
        )
    for actions, heading in (
        (found.running, "Running:"),
        (found.paused, "Paused, until its framework makes the call again:"),
        (found.awaiting_approval, "Waiting for approval (see `wal-gateway approvals`):"),
        (found.unused_approvals, "Approved, and not used (make the call again, or resume it):"),
        (found.unknown, "Unknown outcome (`wal-gateway show ID` says what to do):"),
        (found.holding, "Failed, and has held a repeat (`wal-gateway show ID` says what to do):"),
    ):
        if actions:
            say()
            output.advise(heading)
            output.action_table(actions)
    if not found.needs_attention:
        say("Nothing needs attention.", colour="green")
