"""`wal-gateway archive`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import sound_store
from wal_gateway.cli.output import count, say


def archive(
    older_than: Annotated[str, o.option("AGE", o.AGE_HELP)],
    to: Annotated[str, o.option("PLACE", "A folder or an fsspec URL.")],
    dry_run: o.DryRun = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Move the oldest records into compressed files, and free their space."""
    from wal_gateway.queries.index import operations

    before, name = o.parse_cutoff(older_than) or 0, o.operator(by)
    with sound_store(common) as store, output.progress("Archiving") as report:
        done = operations.archive(store, to, before, name, dry_run=dry_run, progress=report)
    if common.json:
        output.print_json(done)
        return
    if made := done["segments"]:
        size = sum(each["bytes"] + each["payload_bytes"] for each in made)
        say(
            f"{'Would archive' if dry_run else 'Archived'} the records {made[0]['first']} to "
            f"{made[-1]['last']} in {done['location']}: {count(len(made), 'segment')}, "
            f"{count(size, 'byte')}."
        )
    else:
        say("Nothing new to archive.")
    if done["removed"]:
        removed = count(done["removed"], "record")
        say(f"{'Would remove' if dry_run else 'Removed'} {removed} from the store.")
    for reason, whose in (("held", "runs that are held"), ("unsettled", "unsettled actions")):
        if kept := done["kept"][reason]:
            say(f"Kept in the store too: {count(kept, 'record')} of {whose}.")
