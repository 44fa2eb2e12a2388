"""Commands that migrate a log, set one up in PostgreSQL, move one there, and go on after a loss."""

from typing import TYPE_CHECKING, Annotated

import typer

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import count, say
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.store.postgres_url import Address

commands = typer.Typer()

Writers = Annotated[
    list[str] | None,
    typer.Option(
        "--writer", metavar="ROLE", help="A role that may run a gateway but not change records."
    ),
]
Destination = Annotated[
    str, typer.Argument(metavar="URL", help="postgresql://...?log=NAME", show_default=False)
]


@commands.command()
def create(
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Even where a log has gone. Its calls can run again.")
    ] = False,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Make an empty log, unless there is one."""
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file

    with Store(o.store_place(log), key_file(keys), create=True, afresh=afresh) as store:
        store.keys()
        is_new = store.is_new()
    if json:
        output.print_json({"log": store.place, "keys": str(store.key_file), "new": is_new})
    elif is_new:
        say(f"The log {store.place} is new. Back up its key file, {store.key_file}.")
    else:
        say(f"There is already a log at {store.place}. It is left as it is.")


@commands.command()
def migrate(
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    writer: Writers = None,
    json: o.AsJson = False,
) -> None:
    """Bring a log to this release's format. In PostgreSQL, also make it and add writers."""
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file
    from wal_gateway.store.postgres_url import Address
    from wal_gateway.store.schema import FORMAT_VERSION
    from wal_gateway.store.sqlite.folder import NoLog

    place, writers = o.store_place(log), writer or []
    if writers and not isinstance(place, Address):
        raise GatewayError("--writer is for a log in PostgreSQL. Name its URL with --log.")
    try:
        with Store(place, key_file(keys), takes_over=True) as store:
            before = 1 if store.migrate() else FORMAT_VERSION
    except NoLog:
        if not isinstance(place, Address):
            raise
        before = 0
    if isinstance(place, Address):
        from wal_gateway.store.postgres import schema

        schema.ensure_log(place, key_file(keys), writers)
        Store(place, key_file(keys), takes_over=True).close()  # the key file notes the place
    if json:
        versions = {"from_version": before, "version": FORMAT_VERSION}
        output.print_json({"log": str(place), **versions, "writers": writers})
        return
    if before == 0:
        say(f"Made the log {place}. Back up its key file, {key_file(keys)}.")
    elif before < FORMAT_VERSION:
        say(f"Migrated the log {place} from format {before} to {FORMAT_VERSION}.")
    else:
        say(f"The log {place} already has format {FORMAT_VERSION}.")
    _say_writers(writers)


@commands.command()
def copy(
    url: Destination,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    writer: Writers = None,
    json: o.AsJson = False,
) -> None:
    """Move a log from its folder into PostgreSQL. The folder can then only be read."""
    from wal_gateway.audit import verify as checks
    from wal_gateway.authority.owners import Owners
    from wal_gateway.retention import claim
    from wal_gateway.store import Store
    from wal_gateway.store.location import key_file, log_place
    from wal_gateway.store.postgres import importer
    from wal_gateway.store.postgres_url import Address

    address, folder, writers = _address(url, "The destination"), log_place(log), writer or []
    if isinstance(folder, Address):
        raise GatewayError("copy moves a log out of a folder. Name the folder with --log.")
    try:
        with Store(folder, key_file(keys)) as store, output.progress("Copying") as report:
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
    except checks.Problem as problem:
        if json:
            output.print_json({"ok": False, "seq": problem.seq, "problem": problem.message})
        else:
            say(f"{problem.message} Nothing was moved.", colour="red")
        raise typer.Exit(output.FINDING) from None
    if json:
        place = {"log": address.shown, "keys": str(store.key_file)}
        output.print_json({"ok": True, "records": copied.records, "head": copied.head, **place})
        return
    done = "Moved" if copied.is_new else "An earlier copy moved"
    say(f"{done} {count(copied.records, 'record')} to {address}, head {copied.head}.")
    say(f"Keep the key file {store.key_file}, and name it with keys= or WAL_GATEWAY_KEYS.")
    _say_writers(writers)


@commands.command("accept-loss")
def accept_loss(
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Kept in the log.")] = None,
    by: o.By = None,
    log: o.Log = None,
    policies: o.Policies = None,
    keys: o.KeyFile = None,
    json: o.AsJson = False,
) -> None:
    """Let a log take calls again after a restore or a failover. Those that it lost can repeat."""
    from wal_gateway.retention import backup

    with o.open_store(log, keys) as store:
        seq, signs = backup.accept_loss(store, o.operator(by), reason)
    if json:
        output.print_json({"seq": seq, "signs": signs})
        return
    for sign in signs:
        say(f"Accepted: {sign}.")
    if not signs:
        say("Nothing here shows a loss. The acceptance also holds for other machines.")
    say(f"Record {seq} says so. Restart the processes that have stopped writing.")


def _address(given: str | None, what: str) -> "Address":
    from wal_gateway.store.location import log_place
    from wal_gateway.store.postgres_url import Address

    place = log_place(given)
    if not isinstance(place, Address):
        raise GatewayError(f"{what} must be a URL such as postgresql://HOST/DATABASE?log=NAME.")
    return place


def _say_writers(writers: list[str]) -> None:
    for role in writers:
        say(f"The role {role} can run a gateway on it, and cannot change or remove records.")
