"""A log's schema in PostgreSQL: making it, checking it, and who may write to it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.store.keyfile import ensure_key_file, read_keys, require_key_file
from wal_gateway.store.leases import Leases
from wal_gateway.store.postgres import dialect
from wal_gateway.store.postgres.connection import ServerConnection, milliseconds
from wal_gateway.store.postgres.errors import explained
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import FORMAT_VERSION, INDEX_SCHEMA, INDEX_TABLES, LOG_SCHEMA
from wal_gateway.store.sql import column, scalar
from wal_gateway.store.transaction import Transaction

# Reading or changing a whole table may take this many times the URL's timeout.
LONG_WAIT = 12

_MICROS = "RETURNS bigint LANGUAGE sql AS 'SELECT (extract(epoch FROM {}) * 1000000)::bigint'"
_SERVING_SINCE = "greatest(pg_postmaster_start_time(), (SELECT back_at FROM head))"

_DEFINITIONS = [
    # Whoever has locked the one row of `head` may give out the next seq.
    # As of the last commit, `own_oid` is this table's, and `timeline` is the server's unless
    # commits wait for a standby.
    "CREATE TABLE head (version bigint NOT NULL, log_id text, back_at timestamptz, "
    "own_oid bigint, timeline bigint)",
    "CREATE UNIQUE INDEX head_is_one_row ON head ((true))",
    # The server empties an unlogged table when it recovers from a crash.
    "CREATE UNLOGGED TABLE canary (alive boolean PRIMARY KEY)",
    f"CREATE FUNCTION now_micros() {_MICROS.format('clock_timestamp()')}",
    f"CREATE FUNCTION serving_since() {_MICROS.format(_SERVING_SINCE)}",
    *dialect.definitions(LOG_SCHEMA + INDEX_SCHEMA),
]

_WRITER_RIGHTS = {
    "FUNCTION now_micros, serving_since": "EXECUTE",
    "records, payloads": "SELECT, INSERT",
    "head": "SELECT, UPDATE (back_at, own_oid, timeline)",
    "canary": "INSERT",
    ", ".join(["leases", *INDEX_TABLES]): "SELECT, INSERT, UPDATE, DELETE",
}

_GRANTS = """
SELECT format('GRANT %s ON %s TO %s%s', privilege_type, ?::text,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM pg_class, aclexplode(relacl) WHERE oid = ?::regclass
"""

# Counts what the role could do after SET ROLE, and dropping the whole database.
_CAN_REWRITE = """
SELECT EXISTS (SELECT FROM pg_roles r, pg_class t, pg_namespace n, pg_database d
    WHERE pg_has_role(?::name, r.oid, 'MEMBER')
    AND t.oid IN ('records'::regclass, 'payloads'::regclass)
    AND n.oid = t.relnamespace AND d.datname = current_database()
    AND (r.oid IN (t.relowner, n.nspowner, d.datdba)
        OR has_table_privilege(r.oid, t.oid, 'DELETE, TRUNCATE, TRIGGER')
        OR has_any_column_privilege(r.oid, t.oid, 'UPDATE')))
"""

# Setting synchronous_commit to itself keeps a reload from weakening it before the commit.
DURABILITY = (
    "current_setting('fsync'), current_setting('full_page_writes'), "
    "set_config('synchronous_commit', current_setting('synchronous_commit'), true), "
    "current_setting('synchronous_standby_names')"
)
TIMELINE = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint"


def exists(connection: ServerConnection, address: Address) -> bool:
    return bool(connection.ask("SELECT 1 FROM pg_namespace WHERE nspname = ?", (address.schema,)))


def read_version(connection: ServerConnection, address: Address) -> int:
    """Of a schema that may be no log at all."""
    query = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'head'"
    # By its full name, so that a role without rights is told so.
    head = f'SELECT version FROM "{address.schema}".head'
    found = connection.ask(query, (address.schema,)) and connection.ask(head)
    if not found:
        raise LogUnavailable(
            f"The schema {address.schema} of {address} is not a wal-gateway log. Choose another "
            "name with log=, or restore the log from a backup."
        )
    return check_version(address, found[0][0])


def check_version(address: Address, version: int) -> int:
    if version > FORMAT_VERSION:
        raise LogUnavailable(
            f"The log {address} has schema version {version}, which is newer than the "
            f"{FORMAT_VERSION} that this wal-gateway reads. Upgrade wal-gateway."
        )
    return version


def check_settings(
    address: Address, connection: ServerConnection, durability: Sequence[str]
) -> None:
    """Given the values of `DURABILITY`, as the connection's transaction has them."""
    *values, standbys = durability
    connection.awaits_standby = bool(standbys.strip())
    if "off" in values:
        name = ("fsync", "full_page_writes", "synchronous_commit")[values.index("off")]
        raise LogUnavailable(
            f"The log {address} is not written while {name} is off, because a crash could then "
            f"lose a commit that was acknowledged. Set {name} to on."
        )
    if connection.awaits_standby and values[-1] not in ("on", "remote_apply"):
        raise LogUnavailable(
            f"The log {address} is not written while synchronous_commit is {values[-1]}, because "
            "a commit would not wait until the synchronous standby has it on disk, and a failover "
            "could lose it. Set synchronous_commit to on."
        )


def check_tables(connection: ServerConnection, address: Address) -> None:
    [(unlogged,)] = connection.ask(
        "SELECT min(relname) FROM pg_class WHERE relpersistence <> 'p' AND relkind = 'r' "
        "AND relname <> 'canary' "
        "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = ?)",
        (address.schema,),
    )
    if unlogged is not None:
        raise LogUnavailable(
            f"The log {address} is not written while its table {unlogged} is unlogged, because a "
            f'crash would empty it. Run ALTER TABLE "{address.schema}".{unlogged} SET LOGGED.'
        )


def notice_crash(connection: ServerConnection) -> None:
    """Start every lease afresh if this is the first writer since the server crashed.

    The server's start time will not do: it may have replayed its own log for minutes since, and
    it keeps that time when only one of its processes crashes.
    """
    connection.run(
        "WITH revived AS (INSERT INTO canary VALUES (true) ON CONFLICT DO NOTHING RETURNING 1) "
        "UPDATE head SET back_at = clock_timestamp() WHERE EXISTS (SELECT FROM revived)"
    )


@contextmanager
def administering(address: Address, verb: str, seconds: float = 0) -> Iterator[ServerConnection]:
    """A transaction that commits if the block succeeds. One runs at a time for each log.

    `seconds` gives more time to each statement, and to the wait for the one before.
    """
    seconds = max(seconds, LONG_WAIT * address.timeout_seconds)
    with session(address, verb, statement_timeout=milliseconds(seconds)) as connection:
        connection.timeout_seconds += seconds
        connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        check_settings(address, connection, connection.ask(f"SELECT {DURABILITY}")[0])
        connection.run("SET LOCAL lock_timeout = 0")
        connection.send("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (address.schema,))
        connection.run(f"SET LOCAL lock_timeout = '{milliseconds(address.timeout_seconds)}'")
        yield connection
        connection.commit()


@contextmanager
def session(address: Address, verb: str, **settings: str) -> Iterator[ServerConnection]:
    """A connection of its own, whose failures are explained."""
    with explained(address.shown, verb), closing(ServerConnection(address, **settings)) as db:
        yield db


def owns(connection: ServerConnection, table: str) -> bool:
    query = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = ?::regclass"
    return bool(scalar(connection, query, table))


def copy_rights(connection: ServerConnection, model: str, table: str) -> None:
    """Give a new table the owner and the grants that `model` has."""
    query = "SELECT relowner::regrole::text FROM pg_class WHERE oid = ?::regclass"
    connection.run(f"ALTER TABLE {table} OWNER TO {scalar(connection, query, model)}")
    connection.run(*column(connection, _GRANTS, table, model))


def create_schema(connection: ServerConnection, address: Address, log_id: str) -> None:
    [(encoding,)] = connection.ask("SELECT current_setting('server_encoding')")
    if encoding != "UTF8":
        raise LogUnavailable(
            f"The database of {address} has the encoding {encoding}, which cannot hold every "
            "name. Use one made with ENCODING 'UTF8'."
        )
    connection.run(f'CREATE SCHEMA "{address.schema}"', *_DEFINITIONS)
    connection.ask("INSERT INTO head VALUES (?, ?)", (FORMAT_VERSION, log_id))


def create_log(connection: ServerConnection, address: Address, key_file: Path | None) -> None:
    key_file = require_key_file(address.shown, key_file)
    log_id = os.urandom(16).hex()
    create_schema(connection, address, log_id)
    try:
        ensure_key_file(key_file)
    except OSError as error:
        raise LogUnavailable(
            f"The key file {key_file} cannot be made: {error.strerror}. Name a place that this "
            "user may write to."
        ) from error
    Transaction(connection, read_keys(key_file, log_id)).create_log(Leases(connection).clock)


def ensure_log(address: Address, key_file: Path | None, writers: list[str]) -> None:
    """Make the log unless it is there, and let roles write to it."""
    with administering(address, "migrated") as connection:
        if not exists(connection, address):
            create_log(connection, address, key_file)
        for role in writers:
            grant_writer(connection, address, role)


def grant_writer(connection: ServerConnection, address: Address, role: str) -> None:
    found = connection.ask("SELECT quote_ident(rolname) FROM pg_roles WHERE rolname = ?", (role,))
    if not found:
        raise GatewayError(f"The server has no role {role!r}. Make it with CREATE ROLE ... LOGIN.")
    [(owned,)] = connection.ask(
        "SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = ?",
        (address.schema,),
    )
    if not owned:  # GRANT would only warn
        raise GatewayError(f"Only the owner of the log {address} can add a writer. Connect as it.")
    for objects, rights in {f'SCHEMA "{address.schema}"': "USAGE", **_WRITER_RIGHTS}.items():
        connection.run(f"GRANT {rights} ON {objects} TO {found[0][0]}")
    if connection.ask(_CAN_REWRITE, (role,))[0][0]:
        raise GatewayError(
            f"The role {role!r} could change or remove records: it is a superuser, owns the log "
            "or its database, or was granted that. Give the writer a role with no other rights."
        )
