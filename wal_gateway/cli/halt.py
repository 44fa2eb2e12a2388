"""`wal-gateway halt`."""

from typing import TYPE_CHECKING, Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli.output import advise, say, short_time
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.queries.halts import Halt


def halt(
    halt_id: Annotated[
        int | None, o.argument("ID", "With --lift, a halt's id. [default: every halt]")
    ] = None,
    principal: Annotated[
        str | None, o.option("GLOB", "Only these principals.", "--principal")
    ] = None,
    run: Annotated[
        str | None, o.option("ID", "Only this run and those inside it.", "--run")
    ] = None,
    tool: o.OfTools = None,
    reason: o.Reason = None,
    lift: Annotated[bool, o.flag("--lift", "Let the calls run again.")] = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Stop calls from starting, in every process, until the halt is lifted."""
    from wal_gateway.queries import halts

    if lift:
        if (principal, run, tool, reason) != (None,) * 4:
            raise GatewayError(
                "Nothing was lifted: --lift takes only a halt's id, which `wal-gateway status` "
                "shows. Without one it lifts every halt."
            )
        lifted = common.ask(halts.lift_halt, by=o.operator(by), halt_id=halt_id)
        common.print(lifted, _print_lifted)
    elif halt_id is not None:
        raise GatewayError(f"Nothing was done. To lift that halt, give --lift {halt_id}.")
    elif reason is None:
        raise GatewayError('Nothing was halted. Say why, as in --reason "refunds are looping".')
    else:
        placed = common.ask(
            halts.halt, reason=reason, by=o.operator(by), principal=principal, run_id=run, tool=tool
        )
        common.print(placed, print_halt)


def print_halt(halt: "Halt") -> None:
    reason = f": {halt.reason}" if halt.reason else ""
    say(f"Halt {halt.id} stops {halt.scope}.", colour="red")
    say(f"  Placed by {halt.by} at {short_time(halt.since)} UTC{reason}")
    if halt.run_is_unknown:
        say(f"  This log has no run {halt.run_id} so far. Check the id.", colour="yellow")
    advise(f"  Lift it with `wal-gateway halt --lift {halt.id}`.")


def _print_lifted(lifted: list["Halt"]) -> None:
    for each in lifted:
        say(f"Lifted halt {each.id}, which stopped {each.scope}.")
    if not lifted:
        say("No halt is in force.")
