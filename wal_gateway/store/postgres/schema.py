"""A log's schema in PostgreSQL: making it, checking it, and who may write to it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records import kinds
from wal_gateway.store.keyfile import MissingKeys, ensure_key_file, read_keys
from wal_gateway.store.postgres import dialect
from wal_gateway.store.postgres.connection import ServerConnection, milliseconds
from wal_gateway.store.postgres.errors import explained
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import FORMAT_VERSION, INDEX_SCHEMA, INDEX_TABLES, LOG_SCHEMA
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
    "records, payloads": "SELECT, INSERT",
    "head": "SELECT, UPDATE (back_at, own_oid, timeline)",
    "canary": "INSERT",
    ", ".join(["leases", *INDEX_TABLES]): "SELECT, INSERT, UPDATE, DELETE",
}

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


def no_key_file(address: Address) -> MissingKeys:
    return MissingKeys(
        f"The log {address} needs a key file, which is never kept in the database. Name one with "
        "keys=, --keys or WAL_GATEWAY_KEYS; a new log makes it if it is not there."
    )


def exists(connection: ServerConnection, address: Address) -> bool:
    return bool(connection.ask("SELECT 1 FROM pg_namespace WHERE nspname = ?", (address.schema,)))


def read_head(connection: ServerConnection, address: Address) -> tuple[int, str]:
    """The schema's version and the log's id."""
    query = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'head'"
    # By its full name, so that a role without rights is told so.
    head = f'SELECT version, log_id FROM "{address.schema}".head'
    found = connection.ask(query, (address.schema,)) and connection.ask(head)
    if not found:
        raise LogUnavailable(
            f"The schema {address.schema} of {address} is not a wal-gateway log. Choose another "
            "name with log=, or restore the log from a backup."
        )
    version, log_id = found[0]
    return version, log_id


def check_version(address: Address, version: int) -> None:
    if version > FORMAT_VERSION:
        raise LogUnavailable(
            f"The log {address} has schema version {version}, which is newer than the "
            f"{FORMAT_VERSION} that this wal-gateway reads. Upgrade wal-gateway."
        )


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
    connection.send(
        "WITH revived AS (INSERT INTO canary VALUES (true) ON CONFLICT DO NOTHING RETURNING 1) "
        "UPDATE head SET back_at = clock_timestamp() WHERE EXISTS (SELECT FROM revived)",
        once=True,
    )


@contextlib.contextmanager
def administering(address: Address, verb: str, seconds: float = 0) -> Iterator[ServerConnection]:
    """A transaction that commits if the block succeeds. One runs at a time for each log.

    `seconds` gives more time to each statement, and to the wait for the one before.
    """
    seconds = max(seconds, LONG_WAIT * address.timeout_seconds)
    with explained(address.shown, verb):
        connection = ServerConnection(address, statement_timeout=milliseconds(seconds))
        with contextlib.closing(connection):
            connection.timeout_seconds += seconds
            connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
            check_settings(address, connection, connection.ask(f"SELECT {DURABILITY}")[0])
            connection.send("SET LOCAL lock_timeout = 0", once=True)
            connection.send(
                "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (address.schema,)
            )
            timeout_seconds = milliseconds(address.timeout_seconds)
            connection.send("SELECT set_config('lock_timeout', ?, true)", (timeout_seconds,))
            yield connection
            connection.commit()


def create_schema(connection: ServerConnection, address: Address, log_id: str) -> None:
    [(encoding,)] = connection.ask("SELECT current_setting('server_encoding')")
    if encoding != "UTF8":
        raise LogUnavailable(
            f"The database of {address} has the encoding {encoding}, which cannot hold every "
            "name. Use one made with ENCODING 'UTF8'."
        )
    connection.send(f'CREATE SCHEMA "{address.schema}"', once=True)
    for statement in _DEFINITIONS:
        connection.send(statement, once=True)
    connection.ask("INSERT INTO head VALUES (?, ?)", (FORMAT_VERSION, log_id))


def create_log(connection: ServerConnection, address: Address, key_file: Path | None) -> None:
    if key_file is None:
        raise no_key_file(address)
    log_id = os.urandom(16).hex()
    create_schema(connection, address, log_id)
    try:
        ensure_key_file(key_file)
    except OSError as error:
        raise LogUnavailable(
            f"The key file {key_file} cannot be made: {error.strerror}. Name a place that this "
            "user may write to."
        ) from error
    keys = read_keys(key_file, log_id)
    transaction = Transaction(connection, keys)
    transaction.begin(lambda: int(connection.ask("SELECT now_micros()")[0][0]))
    transaction.append(kinds.LogCreated(log_id, keys.check))
    transaction.flush()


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
    grants = [
        f'USAGE ON SCHEMA "{address.schema}"',
        "EXECUTE ON FUNCTION now_micros, serving_since",
    ]
    grants += [f"{rights} ON {tables}" for tables, rights in _WRITER_RIGHTS.items()]
    for grant in grants:
        connection.send(f"GRANT {grant} TO {found[0][0]}", once=True)
    if connection.ask(_CAN_REWRITE, (role,))[0][0]:
        raise GatewayError(
            f"The role {role!r} could change or remove records: it is a superuser, owns the log "
            "or its database, or was granted that. Give the writer a role with no other rights."
        )
