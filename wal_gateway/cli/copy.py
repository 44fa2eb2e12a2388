"""`wal-gateway copy`."""

from typing import Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.migrate import Writers, say_writers
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError

Destination = Annotated[str, o.argument("URL", "postgresql://...?log=NAME")]


def copy(url: Destination, *, common: o.Common, writer: Writers = None) -> None:
    """Move a log from its folder into PostgreSQL. The folder can then only be read."""
    from wal_gateway.audit import verify as checks
    from wal_gateway.audit.problems import Problem
    from wal_gateway.authority.owners import Owners
    from wal_gateway.retention import claim
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file, log_location
    from wal_gateway.store.postgres import importer
    from wal_gateway.store.postgres_url import Address

    address, folder, writers = log_location(url), log_location(common.log), writer or []
    if not isinstance(address, Address):
        raise GatewayError(
            "The destination must be a URL such as postgresql://HOST/DATABASE?log=NAME."
        )
    if isinstance(folder, Address):
        raise GatewayError("copy moves a log out of a folder. Name the folder with --log.")
    try:
        with Store(folder, key_file(common.keys)) as store, output.progress("Copying") as report:
            owners = Owners(store.owner_locks)
            copied = importer.copy(
                store,
                address,
                writers,
                lambda transaction: owners.notice_losses(transaction, None),
                lambda: checks.verify(store, report),
            )
            with Store(address, store.key_file, takes_over=True) as moved:
                claim.hand_over(store, moved)
    except Problem as problem:
        if common.json:
            output.print_json({"ok": False, "seq": problem.seq, "problem": problem.message})
        else:
            say(f"{problem.message} Nothing was moved.", colour="red")
        raise typer.Exit(output.FINDING) from None
    if common.json:
        place = {"log": address.shown, "keys": str(store.key_file)}
        output.print_json({"ok": True, "records": copied.records, "head": copied.head, **place})
        return
    done = "Moved" if copied.is_new else "An earlier copy moved"
    say(f"{done} {count(copied.records, 'record')} to {address}, head {copied.head}.")
    say(f"Keep the key file {store.key_file}, and name it with keys= or WAL_GATEWAY_KEYS.")
    say_writers(writers)
