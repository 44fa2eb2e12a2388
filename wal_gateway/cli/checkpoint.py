"""`wal-gateway checkpoint`."""

import sys
from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.findings import findings, unless_problem
from wal_gateway.errors import GatewayError


def checkpoint(
    copy_to: Annotated[
        str | None, o.option("PLACE", "Also keep it in this folder or fsspec URL.")
    ] = None,
    last: Annotated[bool, o.flag("--last", "Print the last one, and sign nothing.")] = False,
    *,
    common: o.Common,
) -> None:
    """Sign the log as it stands, and print the checkpoint."""
    from wal_gateway.audit.checkpoints import RecordedCheckpoint, make_checkpoint
    from wal_gateway.queries import audit

    if last and copy_to:
        raise GatewayError("--last only prints. Leave it out to copy a checkpoint.")
    found: RecordedCheckpoint | None
    with findings(common.json), output.progress("Hashing") as report:
        if copy_to is not None:  # no service writes to a place that its caller names
            with common.open_store() as store:
                found = make_checkpoint(store, copy_to, report)
        elif last:
            found = common.ask(audit.last_checkpoint)
        else:
            found = unless_problem(common.ask(audit.checkpoint, progress=report))
    if found is None:
        raise GatewayError("This log has no checkpoint yet. `wal-gateway checkpoint` makes one.")
    if common.json:
        output.print_json(found)
    elif sys.stdout.isatty():
        output.say_lines(found.note.rstrip("\n"))
    else:
        # UTF-8 whatever the locale, as the format requires.
        typer.echo(found.note.encode(), nl=False)
