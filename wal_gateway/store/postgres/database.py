"""A log in PostgreSQL: its connections, and the lock on its head."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from wal_gateway import platforms
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.records import kinds
from wal_gateway.store.database import Database
from wal_gateway.store.high_water_mark import HighWaterMark
from wal_gateway.store.leases import Leases
from wal_gateway.store.migration import Refill
from wal_gateway.store.postgres import errors, migration, schema
from wal_gateway.store.postgres.connection import ServerConnection, milliseconds
from wal_gateway.store.postgres.heartbeat import Heartbeat
from wal_gateway.store.postgres.pool import Pool
from wal_gateway.store.postgres_url import Address
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sql import Connection
from wal_gateway.store.sqlite.folder import NoLog
from wal_gateway.store.transaction import DamagedRecord, Transaction, View

_MAX_READERS = 8
_MAX_RENEWERS = 2
# PostgreSQL cannot index a key of more than about 2,700 bytes.
_MAX_NAME_BYTES = 2048


class _Transaction(Transaction):
    def append(
        self,
        body: kinds.Body,
        run_id: str | None = None,
        action_id: int | None = None,
        payload: bytes | None = None,
    ) -> int:
        if isinstance(body, kinds.RunEntered):
            names = (run_id or "", body.principal, body.owner + body.request)
            if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
                raise GatewayError(
                    f"In PostgreSQL, a run's id and its principal are at most {_MAX_NAME_BYTES} "
                    "bytes of UTF-8 each. Use a shorter one."
                )
        return super().append(body, run_id, action_id, payload)


class PostgresDatabase(Database):
    """A commit takes one round trip to lock, one to write, and one for each look-up between."""

    def __init__(self, address: Address, key_file: Path | None, *, create: bool) -> None:
        self._address = address
        self._key_file = key_file
        self.name = address.shown
        # Whether another process may be migrating the log, which keeps readers out.
        self._may_be_migrating = False
        self.namespace = f'"{address.schema}"'
        self.presence = Heartbeat(self.renew_lease, address.lease_seconds)
        self._start_afresh()
        reset_in_child(self._start_afresh)
        try:
            self._find_or_create(create)
            with self.read() as view:
                first = view.record(1).body
            if not isinstance(first, kinds.LogCreated):
                raise DamagedRecord(1, "it does not say that the log was created")
        except BaseException:
            self.close()
            raise
        self.identity = first
        # The id comes from the database, which must not be able to name a folder elsewhere.
        self.cache_folder = platforms.cache_folder() / first.log_id.encode().hex()[:64]
        folders = [self.cache_folder, *([key_file.parent] if key_file else [])]
        self.high_water_mark = HighWaterMark(self.name, f"{first.log_id} {address.schema}", folders)

    def _start_afresh(self) -> None:
        wait = 3 * self._address.timeout_seconds
        self.write_mutex = threading.Lock()
        self._writers = Pool(self._connect_writer, 1, wait)
        self._readers = Pool(self._connect_reader, _MAX_READERS, wait)
        self._renewers = Pool(self._connect_renewer, _MAX_RENEWERS, wait)
        self._reading = threading.local()
        self._writer: ServerConnection | None = None
        self._transaction: Transaction | None = None

    def instance(self) -> list[object]:
        query = "SELECT system_identifier, 'head'::regclass::oid::bigint FROM pg_control_system()"
        with self.read() as view:
            return [*view.db.execute(query).fetchone()]

    @contextlib.contextmanager
    def read(self) -> Iterator[View]:
        reading = self._reading
        with errors.explained(self.name, "read"):
            if (outer := getattr(reading, "connection", None)) is not None:
                yield View(outer, self.keys)
                return
            with self._readers.borrow(self._begin_reading) as (reading.connection, _):
                try:
                    yield View(reading.connection, self.keys)
                finally:
                    reading.connection = None

    def version(self, db: Connection) -> int:
        [(version,)] = db.execute("SELECT version FROM head").fetchall()
        self._may_be_migrating &= version < FORMAT_VERSION
        return schema.check_version(self._address, version)

    def migrate(self, check: Callable[[Connection], None], refill: Refill | None) -> bool:
        is_migrated = migration.migrate(self._address, self.keys(), check, refill)
        self._may_be_migrating = False
        return is_migrated

    def begin(self) -> Transaction:
        self._writer, transaction = self._writers.take(self._lock_head)
        return transaction

    def commit(self, transaction: Transaction) -> None:
        assert self._writer is not None
        transaction.flush()
        self._writer.commit()
        self.high_water_mark.note(transaction)
        self._transaction = transaction
        self._release_writer()
        for follow_up in transaction.after_commit:
            follow_up()

    def rollback(self) -> None:
        if self._writer is not None:
            self._writer.abandon()
            self._release_writer()

    def renew_lease(self, owner: str, seconds: float) -> bool:
        if self.high_water_mark.has_stopped:  # so that others recover what it can no longer report
            return False
        renewal = self._renewers.borrow(lambda connection: Leases(connection).renew(owner, seconds))
        with errors.explained(self.name, "written"), renewal as (_, renewed):
            return renewed

    def explain(self, error: BaseException, verb: str = "written") -> LogUnavailable | None:
        return errors.explain(self.name, error, verb)

    def close(self) -> None:
        with self.write_mutex:
            for pool in (self._writers, self._readers, self._renewers):
                pool.close()

    def _release_writer(self) -> None:
        connection, self._writer = self._writer, None
        if connection is not None:
            self._writers.give_back(connection)

    def _lock_head(self, connection: ServerConnection) -> Transaction:
        # Only a commit that is known to have landed puts the cached index back.
        transaction, self._transaction = self._transaction, None
        if transaction is None or transaction.db is not connection:
            transaction = _Transaction(connection, self.keys())
        question = self.high_water_mark.question()
        # Each statement after the lock sees all that the lock's last holder committed.
        connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        if connection.is_pooled:  # the server behind a pooler can change while the connection lasts
            schema.notice_crash(connection)
        head = connection.send(
            "SELECT version, log_id, tableoid::bigint, own_oid, timeline FROM head FOR UPDATE"
        )
        server = connection.send(f"SELECT now_micros(), {schema.TIMELINE}, {schema.DURABILITY}")
        answer = connection.send(*question)
        transaction.begin(lambda: int(server.rows[0][0]))
        if not head.rows or head.rows[0][1] != self.identity.log_id:
            raise LogUnavailable(
                f"The log {self.name} was replaced while it was open. Put it back, or restart."
            )
        schema.check_version(self._address, head.rows[0][0])
        schema.check_settings(self._address, connection, server.rows[0][2:])
        self.high_water_mark.check(transaction, answer.rows[0])
        timeline, (oid, last_oid, last_timeline) = server.rows[0][1], head.rows[0][2:]
        if sign := _sign_in_origin(timeline, oid, last_oid, last_timeline):
            self.high_water_mark.suspect(sign)
        origin = (oid, None if connection.awaits_standby else timeline)
        if origin != (last_oid, last_timeline):
            connection.send("UPDATE head SET own_oid = ?, timeline = ?", origin)
        return transaction

    def signs_of_loss(self) -> list[str]:
        # A standby has no timeline of its own to give, and format 1 lacks the two columns.
        query = (
            f"SELECT CASE WHEN NOT pg_is_in_recovery() THEN {schema.TIMELINE} END, "
            "tableoid::bigint, (to_jsonb(head) ->> 'own_oid')::bigint, "
            "(to_jsonb(head) ->> 'timeline')::bigint FROM head"
        )
        with self.read() as view:
            sign = _sign_in_origin(*view.db.execute(query).fetchone())
        return [*super().signs_of_loss(), *filter(None, [sign])]

    def _begin_reading(self, connection: ServerConnection) -> None:
        if self._may_be_migrating:
            migration.wait(connection, self._address)
        # A server that is there answers this at once, however long the queries then take.
        connection.timeout_seconds = 3 * self._address.timeout_seconds
        connection.ask("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.timeout_seconds += schema.LONG_WAIT * self._address.timeout_seconds

    def _find_or_create(self, create: bool) -> None:
        address = self._address
        with (
            errors.explained(self.name, "opened"),
            self._readers.borrow(ServerConnection.sync) as (connection, _),
        ):
            if not schema.exists(connection, address):
                if not create:
                    raise NoLog(
                        f"There is no log at {address}. Check the name after log=. A gateway makes "
                        "its log at its first call, and so does `wal-gateway migrate`."
                    )
                with schema.administering(address, "made") as admin:
                    if not schema.exists(admin, address):
                        schema.create_log(admin, address, self._key_file)
            self.opened_version = schema.read_version(connection, address)
        self._may_be_migrating = self.opened_version < FORMAT_VERSION

    def _connect_writer(self) -> ServerConnection:
        connection = ServerConnection(self._address, plan_cache_mode="force_generic_plan")
        try:
            schema.check_tables(connection, self._address)
            schema.notice_crash(connection)
            connection.sync()
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_reader(self) -> ServerConnection:
        return ServerConnection(
            self._address,
            statement_timeout=milliseconds(schema.LONG_WAIT * self._address.timeout_seconds),
            idle_in_transaction_session_timeout="0",
        )

    def _connect_renewer(self) -> ServerConnection:
        return ServerConnection(self._address, synchronous_commit="off")


def _sign_in_origin(
    timeline: int | None, oid: int, last_oid: int | None, last_timeline: int | None
) -> str | None:
    """Restoring a dump makes the tables anew, and a promotion starts a new timeline."""
    if last_oid not in (None, oid):
        return "it has been restored from a dump"
    if timeline is not None and last_timeline not in (None, timeline):
        return (
            f"its server has gone from timeline {last_timeline} to {timeline}, by a failover "
            "or a restore, and had no synchronous standby"
        )
    return None
