"""`wal-gateway create`."""

from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say


def create(
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Even where a log has gone. Its calls can run again.")
    ] = False,
    *,
    common: o.Common,
) -> None:
    """Make an empty log, unless there is one."""
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file

    with Store(
        o.store_place(common.log), key_file(common.keys), create=True, afresh=afresh
    ) as store:
        store.keys()
        is_new = store.is_new()
    if common.json:
        output.print_json({"log": store.name, "keys": str(store.key_file), "new": is_new})
    elif is_new:
        say(f"The log {store.name} is new. Back up its key file, {store.key_file}.")
    else:
        say(f"There is already a log at {store.name}. It is left as it is.")
