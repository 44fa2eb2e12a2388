"""`wal-gateway migrate`."""

from typing import Annotated

from wal_gateway.cli import options as o
from wal_gateway.cli import output
from wal_gateway.cli.output import say
from wal_gateway.errors import GatewayError

Writers = Annotated[
    list[str] | None,
    o.option("ROLE", "A role that may run a gateway but not change records.", "--writer"),
]


def migrate(*, common: o.Common, writer: Writers = None) -> None:
    """Bring a log to this release's format. In PostgreSQL, also make it and add writers."""
    from wal_gateway.store.location import key_file
    from wal_gateway.store.postgres_url import Address
    from wal_gateway.store.schema import FORMAT_VERSION
    from wal_gateway.store.sqlite.folder import NoLog

    place, writers = o.store_place(common.log), writer or []
    if writers and not isinstance(place, Address):
        raise GatewayError("--writer is for a log in PostgreSQL. Name its URL with --log.")
    try:
        with common.open_store(takes_over=True) as store:
            before = 1 if store.migrate() else FORMAT_VERSION
    except NoLog:
        if not isinstance(place, Address):
            raise
        before = 0
    if isinstance(place, Address):
        from wal_gateway.store.postgres import schema

        schema.ensure_log(place, key_file(common.keys), writers)
        common.open_store(takes_over=True).close()  # the key file notes the place
    if common.json:
        versions = {"from_version": before, "version": FORMAT_VERSION}
        output.print_json({"log": str(place), **versions, "writers": writers})
        return
    if before == 0:
        say(f"Made the log {place}. Back up its key file, {key_file(common.keys)}.")
    elif before < FORMAT_VERSION:
        say(f"Migrated the log {place} from format {before} to {FORMAT_VERSION}.")
    else:
        say(f"The log {place} already has format {FORMAT_VERSION}.")
    say_writers(writers)


def say_writers(writers: list[str]) -> None:
    for role in writers:
        say(f"The role {role} can run a gateway on it, and cannot change or remove records.")
