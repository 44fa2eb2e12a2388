"""`wal-gateway backup`."""

from pathlib import Path
from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import sound_store
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError


def backup(
    folder: Annotated[str, o.argument("FOLDER", "A new or empty folder.")],
    without_keys: Annotated[bool, o.flag("--without-keys", "Leave the key file out.")] = False,
    dry_run: o.DryRun = False,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Copy an embedded log while it is in use. The copy is a log."""
    from wal_gateway.retention import backup

    if not folder or "://" in folder:
        raise GatewayError("A backup goes into a local folder. Name one, and upload it afterwards.")
    place, name = Path(folder).expanduser(), o.operator(by)
    with sound_store(common) as store:
        done = backup.backup(store, place, name, with_keys=not without_keys, dry_run=dry_run)
    if common.json:
        output.print_json(done)
        return
    say(
        f"{'Would copy' if dry_run else 'Copied'} the log, up to record {done['records']}, to "
        f"{done['folder']}."
    )
    if done["keys"]:
        say("The key file goes with it, so whoever can read the backup can read its payloads.")
    else:
        say("The key file is left out. Back that up too: the log takes no calls without it.")
    if done["archived_through"]:
        say(f"The records 1 to {done['archived_through']} are in archives, which are not copied.")
