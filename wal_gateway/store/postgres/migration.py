"""Migrating a log in PostgreSQL, which only its owner can."""

from collections.abc import Callable

from wal_gateway.errors import LogUnavailable
from wal_gateway.records.keys import Keys
from wal_gateway.store import format_1, migration
from wal_gateway.store.leases import Leases
from wal_gateway.store.postgres import dialect, schema
from wal_gateway.store.postgres.connection import ServerConnection, milliseconds
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sql import Connection, column
from wal_gateway.store.transaction import Transaction

_HEAD_GRANTS = """
SELECT format('GRANT UPDATE (own_oid, timeline) ON head TO %s',
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM pg_attribute, aclexplode(attacl)
WHERE attrelid = 'head'::regclass AND attname = 'back_at' AND privilege_type = 'UPDATE'
"""


def migrate(
    address: Address,
    keys: Keys,
    check: Callable[[Connection], None],
    refill: migration.Refill | None,
) -> bool:
    """As `Database.migrate`."""

    def reshape() -> None:
        for table in format_1.TABLES if refill else ():
            connection.execute(f"DELETE FROM {table}")
        format_1.reshape(connection, lambda sql: connection.run(*dialect.definitions(sql)))
        for table in format_1.ADDED_TABLES:
            # Whoever may read or write one index gets the same rights to a new one.
            schema.copy_rights(connection, "actions", table)
        if refill:
            refill(transaction)

    with schema.administering(address, "migrated", migration.WAIT_SECONDS) as connection:
        if (version := schema.read_version(connection, address)) == FORMAT_VERSION:
            return False
        if not schema.owns(connection, "actions"):
            raise LogUnavailable(
                f"The log {address} has format {version}, and this wal-gateway writes format "
                f"{FORMAT_VERSION}. Run `wal-gateway migrate` as the log's owner."
            )
        connection.run("SET LOCAL enable_seqscan = on")
        # A process that is stopped loses the lock, but working through a batch is no stop.
        idle = milliseconds(schema.LONG_WAIT * address.timeout_seconds)
        connection.run(f"SET LOCAL idle_in_transaction_session_timeout = '{idle}'")
        connection.ask("SELECT version FROM head FOR UPDATE")
        check(connection)
        transaction = Transaction(connection, keys)
        transaction.begin(Leases(connection).clock)
        migration.migrate(address.shown, transaction, reshape)
        for name in ("own_oid", "timeline"):
            connection.run(f"ALTER TABLE head ADD COLUMN IF NOT EXISTS {name} bigint")
        connection.run(*column(connection, _HEAD_GRANTS))
        connection.send("UPDATE head SET version = ?", (FORMAT_VERSION,))
    return True


def wait(connection: ServerConnection, address: Address) -> None:
    """For any migration that is under way, in a transaction of its own: it takes a snapshot."""
    lock = "advisory_xact_lock_shared(hashtextextended(?, 0))"
    connection.timeout_seconds = 3 * address.timeout_seconds
    if connection.ask(f"SELECT pg_try_{lock}", (address.schema,))[0][0]:
        return
    connection.timeout_seconds += migration.WAIT_SECONDS
    limit = f"SET LOCAL lock_timeout = '{milliseconds(migration.WAIT_SECONDS)}'"
    connection.run("BEGIN", "SET LOCAL statement_timeout = 0", limit)
    connection.send(f"SELECT pg_{lock}", (address.schema,))
    connection.ask("COMMIT")
