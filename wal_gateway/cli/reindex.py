"""`wal-gateway reindex`."""

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import sound_store
from wal_gateway.cli.output import count, say


def reindex(dry_run: o.DryRun = False, by: o.By = None, *, common: o.Common) -> None:
    """Rebuild every index from the records."""
    from wal_gateway.queries.index.run_records import update_index
    from wal_gateway.retention import reindex

    with sound_store(common) as store, output.progress("Reindexing") as report:
        done = reindex.reindex(store, o.operator(by), dry_run=dry_run, progress=report)
        if not dry_run:
            update_index(store, report)
    if common.json:
        output.print_json(done)
    elif done["repaired"]:
        say(
            f"{'Would repair' if dry_run else 'Repaired'}, from "
            f"{count(done['records'], 'record')}: {', '.join(done['repaired'])}."
        )
    else:
        say(f"Every index matches the {count(done['records'], 'record')}.")
