"""`wal-gateway status`."""

import datetime
from typing import Any

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say


def status(common: o.Common) -> None:
    """Say what needs attention: unknown outcomes, failures that hold calls, approvals, a policy."""
    with common.open_desk() as desk:
        found = desk.ask("status")
    needs_attention = any(
        found[name]
        for name in ("unknown", "holding", "awaiting_approval", "stale_policy", "signs_of_loss")
    )
    if common.json:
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
