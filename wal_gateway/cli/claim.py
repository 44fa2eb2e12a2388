"""`wal-gateway claim`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say


def claim(
    place: Annotated[
        str | None, o.argument("PLACE", "An archive that the log has no record of yet.")
    ] = None,
    dry_run: o.DryRun = False,
    *,
    common: o.Common,
) -> None:
    """Let a restored or moved log change its archives, in place of the original."""
    from wal_gateway.retention import claim

    with common.open_store() as store:
        done = claim.claim(store, place, dry_run=dry_run)
    if common.json:
        output.print_json(done)
        return
    for folder in done["claimed"]:
        say(f"{'Would claim' if dry_run else 'Claimed'} the archive {folder}.")
    if not done["claimed"]:
        say("No archive of this log was found. If it has moved, set WAL_GATEWAY_ARCHIVE.")
