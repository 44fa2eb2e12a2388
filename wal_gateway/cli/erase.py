"""`wal-gateway erase`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import sound_store
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError


def erase(
    older_than: Annotated[str | None, o.option("AGE", o.AGE_HELP)] = None,
    run: Annotated[list[str] | None, o.option("ID", "Of this run, and the runs inside it.")] = None,
    principal: Annotated[
        list[str] | None, o.option("NAME", "Of this one's runs, and those inside them.")
    ] = None,
    dry_run: o.DryRun = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Remove arguments, results and other payloads for good. The records stay."""
    from wal_gateway.queries.index import operations
    from wal_gateway.retention.erase import Selection

    selection = Selection(
        o.parse_cutoff(older_than), _one(run, "--run"), _one(principal, "--principal")
    )
    with sound_store(common) as store, output.progress("Erasing") as p:
        done = operations.erase(store, selection, o.operator(by), dry_run=dry_run, progress=p)
    if common.json:
        output.print_json(done)
        return
    archived = f", {done['archived']:,} of them in archives" if done["archived"] else ""
    say(f"{'Would erase' if dry_run else 'Erased'} {count(done['payloads'], 'payload')}{archived}.")
    if held := done["kept"]["held"]:
        say(f"Kept: {count(held, 'payload')} of runs that are held.", colour="yellow")
    if unsettled := done["kept"]["unsettled"]:
        ids = ", ".join(map(str, done["unsettled_actions"]))
        say(f"Kept: {count(unsettled, 'payload')} of unsettled actions ({ids}).", colour="yellow")


def _one(given: list[str] | None, option: str) -> str | None:
    """A parser would keep only the last, and the others would pass for erased."""
    if given and len(given) > 1:
        raise GatewayError(f"erase takes one {option}. Run it once for each.")
    return given[0] if given else None
