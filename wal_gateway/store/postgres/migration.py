"""Migrating a log in PostgreSQL, which only its owner can."""

import functools
from collections.abc import Callable

from wal_gateway.errors import LogUnavailable
from wal_gateway.records.keys import Keys
from wal_gateway.store import format_1, migration
from wal_gateway.store.leases import Leases
from wal_gateway.store.postgres import dialect, schema
from wal_gateway.store.postgres.connection import ServerConnection, milliseconds
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sql import Connection
from wal_gateway.store.transaction import Transaction

_OWNER = """
SELECT relowner::regrole::text, pg_has_role(relowner, 'USAGE') FROM pg_class
WHERE oid = 'actions'::regclass
"""
# Whoever may read or write one index gets the same rights to a new one.
_GRANTS = """
SELECT format('GRANT %s ON %s TO %s%s', privilege_type, ?::text,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM pg_class, aclexplode(relacl) WHERE oid = 'actions'::regclass
"""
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
    with schema.administering(address, "migrated", migration.WAIT_SECONDS) as connection:
        version, _ = schema.read_head(connection, address)
        schema.check_version(address, version)
        if version == FORMAT_VERSION:
            return False
        [(owner, is_owner)] = connection.ask(_OWNER)
        if not is_owner:
            raise LogUnavailable(
                f"The log {address} has format {version}, and this wal-gateway writes format "
                f"{FORMAT_VERSION}. Run `wal-gateway migrate` as the log's owner."
            )
        connection.send("SET LOCAL enable_seqscan = on", once=True)
        # A process that is stopped loses the lock, but working through a batch is no stop.
        idle = milliseconds(schema.LONG_WAIT * address.timeout_seconds)
        connection.send(
            "SELECT set_config('idle_in_transaction_session_timeout', ?, true)", (idle,)
        )
        connection.ask("SELECT version FROM head FOR UPDATE")
        check(connection)
        transaction = Transaction(connection, keys)
        transaction.begin(lambda: Leases(connection).clock())
        reshape = functools.partial(_reshape, connection, transaction, owner, refill)
        migration.migrate(address.shown, transaction, reshape)
        for column in ("own_oid", "timeline"):
            connection.send(f"ALTER TABLE head ADD COLUMN IF NOT EXISTS {column} bigint", once=True)
        for (grant,) in connection.ask(_HEAD_GRANTS):
            connection.send(grant, once=True)
        connection.send("UPDATE head SET version = ?", (FORMAT_VERSION,))
    return True


def _reshape(
    connection: ServerConnection,
    transaction: Transaction,
    owner: str,
    refill: migration.Refill | None,
) -> None:
    def define(sql: str) -> None:
        connection.send(dialect.definitions(sql)[0], once=True)

    for table in format_1.TABLES if refill else ():
        connection.execute(f"DELETE FROM {table}")
    format_1.reshape(connection, define)
    for table in format_1.ADDED_TABLES:
        connection.send(f"ALTER TABLE {table} OWNER TO {owner}", once=True)
        for (grant,) in connection.ask(_GRANTS, (table,)):
            connection.send(grant, once=True)
    if refill:
        refill(transaction)
