"""Making removed rows really go from a log in PostgreSQL. Only the log's owner can.

VACUUM leaves a deleted row's bytes in its page, and VACUUM FULL stops every call until it is done.
So a table is copied while calls go on, and is locked only to copy the last rows and swap the two.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence

from wal_gateway.errors import GatewayError
from wal_gateway.store import vacuum
from wal_gateway.store.postgres import schema
from wal_gateway.store.postgres.connection import ServerConnection
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import INDEX_TABLES
from wal_gateway.store.sql import Connection

_PATIENCE_SECONDS = 3600.0
_COPIED_ROWS = 2000
_ROW_OVERHEAD_BYTES = 80
# A table is copied to shrink it once it is this many times the size of its rows.
_BLOAT = 2

# What the copy would silently lose.
_ADDITIONS = """
SELECT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = ?1::regclass)
    OR EXISTS (SELECT FROM pg_publication WHERE puballtables)
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ?1::regclass)
    OR EXISTS (SELECT FROM pg_policy WHERE polrelid = ?1::regclass)
"""
_INDEXES = """
SELECT indexrelid::regclass::text, split_part(pg_get_indexdef(indexrelid), ' USING ', 2)
FROM pg_index WHERE indrelid = ?::regclass
"""
# A dump takes its snapshot before its locks, and would find a copy made in between empty.
_DUMPS = """
SELECT 1 FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database()
"""
# An error here would end the transaction, and with it the copy.
_TRY_LOCK = """
DO $$ BEGIN
    LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE;
    PERFORM set_config('wal.locked', 'yes', true);
EXCEPTION WHEN lock_not_available THEN PERFORM set_config('wal.locked', 'no', true);
END $$
"""


class PostgresReclaimer(vacuum.Reclaimer):
    def __init__(self, address: Address) -> None:
        self._address = address

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._session() as connection:
            # The lock is a transaction's, as a pooler would hand a session's on to other clients.
            connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
            if not schema.owns(connection, "records"):
                raise GatewayError(
                    f"Only the owner of the log {self._address} can erase, archive or reindex. "
                    "Connect as it."
                )
            # The server takes a moment to notice that a job before this one was killed.
            for _ in range(20):
                query = "SELECT pg_try_advisory_xact_lock(hashtextextended(?, 1))"
                if connection.ask(query, (self._address.schema,))[0][0]:
                    break
                time.sleep(0.05)
            else:
                raise vacuum.busy(self._address.shown)
            # This lets go of the last query's snapshot, which would hold VACUUM back.
            connection.ask("SET LOCAL idle_in_transaction_session_timeout = 0", once=True)
            try:
                yield
            finally:
                connection.abandon()

    def pin(self, db: Connection) -> None:
        """Before the view's snapshot, in which a copy that was swapped in later would be empty."""
        db.execute("LOCK TABLE records, payloads IN ACCESS SHARE MODE")

    def remove_payloads(self, db: Connection, seqs: Sequence[int]) -> None:
        listed = f"{{{','.join(map(str, seqs))}}}"
        db.execute("DELETE FROM payloads WHERE seq = ANY(?::bigint[])", (listed,))

    def empty_indexes(self, db: Connection) -> None:
        for table in INDEX_TABLES:
            db.execute(f"DELETE FROM {table}")

    def scrub(self) -> None:
        with self._session() as connection:
            if connection.ask(_ADDITIONS, ("payloads",))[0][0]:
                raise GatewayError(
                    f"The payloads are erased, but their bytes are still in the files of "
                    f"{self._address}: its table `payloads` is published, or has a trigger or a "
                    "row policy, and so cannot be replaced by a clean copy. Take that off it, and "
                    "run the same command again."
                )
            if not _rewrite(connection, "payloads", vacuum.READER_WAIT_SECONDS):
                raise vacuum.readers_remain(self._address.shown)

    def shrink(self) -> None:
        with self._session() as connection:
            for table, column in (("records", "body"), ("payloads", "data")):
                [(bloated,)] = connection.ask(
                    f"SELECT pg_table_size('{table}') > 65536 + {_BLOAT} * "
                    f"coalesce(sum(pg_column_size({column}) + {_ROW_OVERHEAD_BYTES}), 0) "
                    f"FROM {table}",
                    once=True,
                )
                plain = not connection.ask(_ADDITIONS, (table,))[0][0]
                if not (bloated and plain and _rewrite(connection, table, 1.0)):
                    connection.run(f'VACUUM (TRUNCATE off) "{self._address.schema}".{table}')
                    connection.sync()

    @contextlib.contextmanager
    def _session(self) -> Iterator[ServerConnection]:
        patient = {"statement_timeout": "0", "idle_in_transaction_session_timeout": "0"}
        with schema.session(self._address, "cleaned up", **patient, enable_seqscan="on") as db:
            db.timeout_seconds = _PATIENCE_SECONDS
            yield db


def _rewrite(connection: ServerConnection, table: str, seconds: float) -> bool:
    """One transaction, so a crash leaves nothing behind. False if readers kept the table."""
    connection.run("BEGIN ISOLATION LEVEL READ COMMITTED")
    # This sends autovacuum away, and lets calls go on.
    connection.run(f"LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
    connection.run(f"CREATE TABLE fresh (LIKE {table} INCLUDING ALL)")
    if table == "payloads":  # or ANALYZE would keep samples of them
        connection.run("ALTER TABLE fresh ALTER COLUMN data SET STATISTICS 0")
    schema.copy_rights(connection, table, "fresh")
    names = {definition: name for name, definition in connection.ask(_INDEXES, (table,))}
    renamings = [
        f"ALTER INDEX {name} RENAME TO {names[definition]}"
        for name, definition in connection.ask(_INDEXES, ("fresh",))
    ]
    copied = _catch_up(connection, table, 0)
    connection.run(f"SET LOCAL lock_timeout = {vacuum.TRY_MILLIS}")
    # If this process is stopped while it has the lock, the server takes the lock away.
    connection.run("SET LOCAL idle_in_transaction_session_timeout = '5s'")
    deadline = time.monotonic() + seconds
    while not _try_lock(connection, table):
        if time.monotonic() > deadline:
            connection.abandon()
            return False
        time.sleep(0.2)
        copied = _catch_up(connection, table, copied)
    _catch_up(connection, table, copied)
    connection.run(f"DROP TABLE {table}", f"ALTER TABLE fresh RENAME TO {table}", *renamings)
    connection.commit()
    return True


def _catch_up(connection: ServerConnection, table: str, copied: int) -> int:
    """Rows are committed in the order of their seqs, and only a retention job removes any."""
    while True:
        [(last, count)] = connection.ask(
            f"WITH added AS (INSERT INTO fresh SELECT * FROM {table} WHERE seq > ? "
            f"ORDER BY seq LIMIT {_COPIED_ROWS} RETURNING seq) "
            "SELECT max(seq), count(*) FROM added",
            (copied,),
            once=True,
        )
        copied = last or copied
        if count < _COPIED_ROWS:
            return copied


def _try_lock(connection: ServerConnection, table: str) -> bool:
    connection.run("SAVEPOINT unlocked")
    connection.run(_TRY_LOCK.format(table=table))
    locked = connection.send("SELECT current_setting('wal.locked')")
    connection.send("SELECT pg_stat_clear_snapshot()::text")
    if not connection.ask(_DUMPS) and locked.rows == [("yes",)]:
        return True
    connection.ask("ROLLBACK TO unlocked", once=True)
    return False
