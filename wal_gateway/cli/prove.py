"""`wal-gateway prove`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import checkpoint_in, findings, unless_problem


def prove(
    action_id: Annotated[int | None, o.argument("ID", "An action's id.")] = None,
    run: Annotated[str | None, o.option("ID", "A run's records instead.")] = None,
    values: Annotated[
        bool, o.flag("--values", "Add arguments and results, with their salts.")
    ] = False,
    checkpoint: Annotated[
        str | None, o.option("FILE", "Prove against this checkpoint. [default: the newest]")
    ] = None,
    earlier: Annotated[
        str | None, o.option("FILE", "Prove that the log extends this checkpoint.", "--from")
    ] = None,
    *,
    common: o.Common,
) -> None:
    """Write a bundle to standard output, which `verify` checks without the log."""
    from wal_gateway.queries import audit

    new, old = (path and checkpoint_in(path).note for path in (checkpoint, earlier))
    with findings(common.json), output.progress("Hashing") as report:
        answer = common.ask(
            audit.prove,
            action_id=action_id,
            run_id=run,
            with_values=values,
            checkpoint=new,
            earlier=old,
            progress=report,
        )
        bundle = unless_problem(answer)
    output.print_json(bundle)
    for proved in bundle.records:
        if why := proved.withheld:
            output.complain(f"The value of record {proved.seq} is left out: {why}.")
