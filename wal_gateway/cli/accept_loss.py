"""`wal-gateway accept-loss`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say


def accept_loss(
    reason: Annotated[str | None, o.option("TEXT", "Kept in the log.")] = None,
    by: o.By = None,
    *,
    common: o.Common,
) -> None:
    """Let a log take calls again after a restore or a failover. Those that it lost can repeat."""
    from wal_gateway.retention import backup

    with common.open_store() as store:
        seq, signs = backup.accept_loss(store, o.operator(by), reason)
    if common.json:
        output.print_json({"seq": seq, "signs": signs})
        return
    for sign in signs:
        say(f"Accepted: {sign}.")
    if not signs:
        say("Nothing here shows a loss. The acceptance also holds for other machines.")
    say(f"Record {seq} says so. Restart the processes that have stopped writing.")
