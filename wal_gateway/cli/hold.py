"""`wal-gateway hold`."""

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError, NotInLog

if TYPE_CHECKING:
    from wal_gateway.retention.legal_hold import HoldChange, PlacedHold


def hold(
    run: Annotated[str | None, o.argument("RUN", "A run's id. [default: list the holds]")] = None,
    release: Annotated[bool, o.flag("--release", "End the hold.")] = False,
    name: Annotated[
        str | None, o.option("NAME", "Which of the run's holds. [default: yours]", "--name")
    ] = None,
    reason: o.Reason = None,
    dry_run: o.DryRun = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Exempt a run, and the runs inside it, from erase and archive."""
    from wal_gateway.queries import audit

    if run is None and (release or reason is not None or name is not None):
        raise GatewayError("Name the run, as in `wal-gateway hold ticket-42`.")
    if run is None:
        common.print(common.ask(audit.list_holds), _print_holds)
        return
    with _pointing_to_status(run):
        change = common.ask(
            audit.hold,
            run_id=run,
            by=o.operator(by),
            name=name,
            release=release,
            reason=reason,
            dry_run=dry_run,
        )
    common.print(change, lambda _: _print_change(change, release, reason))


def _print_change(change: "HoldChange", release: bool, reason: str | None) -> None:
    run, whose, dry_run = change.run_id, f"named {change.name}", change.dry_run
    if not change.changed:
        say(f"The run {run} {'has no' if release else 'already has a'} hold {whose}.")
        if reason:
            say("This reason was not recorded.", colour="yellow")
    elif release:
        say(f"{'Would release' if dry_run else 'Released'} the hold {whose} on the run {run}.")
    else:
        say(f"{'Would hold' if dry_run else 'Holding'} the run {run}.")
    if others := ", ".join(change.other_holds):
        say(f"These holds on it stand: {others}. --name releases another's.")
    for outer in change.held_through:
        say(f"It is inside the run {outer}, whose hold covers it.")


def _print_holds(holds: list["PlacedHold"]) -> None:
    if holds:
        output.table(
            ("RUN", "NAME", "SINCE (UTC)", "BY", "REASON"),
            ((it.run_id, it.name, output.short_time(it.since), it.by, it.reason) for it in holds),
        )
    else:
        say("No run is held.")


@contextlib.contextmanager
def _pointing_to_status(run: str) -> Iterator[None]:
    """A refusal says that an action holds a call, so people try `hold` with that action's id."""
    try:
        yield
    except NotInLog:
        if not re.fullmatch(r"#?[0-9]+", run):
            raise
        raise GatewayError(
            f"This log has no run {run!r}, and `hold` only exempts a run from retention. If a call "
            f"was held, `wal-gateway status` lists what holds it, and `wal-gateway show "
            f"{run.lstrip('#')}` says what to do."
        ) from None
