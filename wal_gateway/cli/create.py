"""`wal-gateway create`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say


def create(
    afresh: Annotated[
        bool, o.flag("--afresh", "Even where a log has gone. Its calls can run again.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """Make an empty log, unless there is one."""
    with common.open_store(create=True, afresh=afresh) as store:
        store.keys()
        is_new = store.is_new()
    if common.json:
        output.print_json({"log": store.name, "keys": str(store.key_file), "new": is_new})
    elif is_new:
        say(f"The log {store.name} is new. Back up its key file, {store.key_file}.")
    else:
        say(f"There is already a log at {store.name}. It is left as it is.")
