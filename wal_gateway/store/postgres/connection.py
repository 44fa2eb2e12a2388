"""One connection to the server. Statements wait in a pipeline until an answer is needed.

It drives libpq through `psycopg.pq`, and not through psycopg's cursors and pipeline mode. Those
have no deadline, so they wait for ever on a server that has stopped answering. A guarded call also
takes about 1.5 times the CPU through them, as benchmarks/postgres_driver.py measures.
"""

import collections
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult

from wal_gateway import platforms
from wal_gateway.forks import reset_in_child
from wal_gateway.store.postgres import dialect
from wal_gateway.store.postgres.errors import NOT_REPLICATED, ServerFailure, ServerTimeout
from wal_gateway.store.postgres_url import Address, malformed_url

_BINARY = pq.Format.BINARY
_PIPELINE_SYNC = pq.ExecStatus.PIPELINE_SYNC
_FATAL_ERROR = pq.ExecStatus.FATAL_ERROR
_MAX_PREPARED = 256
_MAX_QUEUED_STATEMENTS = 1000
_MAX_QUEUED_BYTES = 4 << 20
_STREAMED_ROWS = 256

# A parent's connections, kept from the garbage collector in a forked child.
_inherited: list["ServerConnection"] = []


class Reply:
    """The answer to a statement, whose rows are there once its connection has synced."""

    __slots__ = ("rows",)
    rows: list[Any]


# Its text, its values and their formats, whether it is sent only once, and its reply.
_Statement = tuple[bytes, list[bytes | None], list[int], bool, Reply]


def _unprepared(sql: str) -> _Statement:
    return sql.encode(), [], [], True, Reply()


class Query:
    """A SELECT. It is sent when its rows are asked for, since they may have to be streamed."""

    def __init__(self, connection: "ServerConnection", sql: str, parameters: Sequence[Any]) -> None:
        self._db, self._sql, self._parameters = connection, sql, parameters

    def fetchall(self) -> list[Any]:
        return self._db.ask(self._sql, self._parameters)

    def fetchone(self) -> Any:
        return next(iter(self.fetchall()), None)

    def __iter__(self) -> Iterator[Any]:
        return self._db.stream(self._sql, self._parameters)


class ServerConnection:
    """Any failure closes it, which rolls back its transaction. One thread uses it at a time.

    A pooler may run each transaction in another of the server's sessions, which other clients use
    too. So behind one, every transaction makes its own settings, and nothing is prepared.
    """

    def __init__(self, address: Address, **settings: str) -> None:
        # Longer than the server's own limits, so that the server says what is wrong if it can.
        self.timeout_seconds = 3 * address.timeout_seconds
        self._connection = _connect(address)
        self._wire = self._connection.pgconn
        self._socket = self._wire.socket
        self._queue: list[_Statement] = []
        self._queued_bytes = 0
        self._prepared: dict[bytes, bytes] = {}
        self._cursors = itertools.count()
        self.closed = self.is_pooled = False
        # Whether the server's commits wait for a synchronous standby, as it last said.
        self.awaits_standby = False
        self._warnings: list[str] = []
        self._wire.notice_handler = functools.partial(_keep_warning, self._warnings)
        reset_in_child(self._disown)
        self._wire.enter_pipeline_mode()
        settings = _session_settings(address) | settings
        # Not set_config: a query would take the transaction's snapshot too early.
        self._set_locally = [
            _unprepared(f"SET LOCAL {name} = " + (value if name == "search_path" else f"'{value}'"))
            for name, value in settings.items()
        ]
        # A pooler makes up the process id that it gives its client.
        pooled = f"pg_backend_pid()::bigint <> {self._wire.backend_pid}"
        for name, value in settings.items():
            self.send(f"SELECT set_config(?, ?, {pooled})", (name, value), once=True)
        [(self.is_pooled,)] = self.ask(f"SELECT {pooled}", once=True)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Query:
        if not sql.lstrip().startswith(("SELECT", "WITH")):
            self.send(sql, parameters)
        return Query(self, sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for row in rows:
            self.send(sql, row)

    def send(self, sql: str, parameters: Sequence[Any] = (), *, once: bool = False) -> Reply:
        values = [dialect.parameter(value) for value in parameters]
        formats = [int(type(value) is bytes) for value in parameters]
        reply = Reply()
        self._queue.append((dialect.statement(sql), values, formats, once, reply))
        self._queued_bytes += sum(map(len, filter(None, values)))
        if len(self._queue) >= _MAX_QUEUED_STATEMENTS or self._queued_bytes >= _MAX_QUEUED_BYTES:
            self.sync()
        return reply

    def run(self, *statements: str) -> None:
        """Queue statements that are not worth preparing."""
        for sql in statements:
            self.send(sql, once=True)

    def ask(self, sql: str, parameters: Sequence[Any] = (), *, once: bool = False) -> list[Any]:
        reply = self.send(sql, parameters, once=once)
        self.sync()
        return reply.rows

    def stream(self, sql: str, parameters: Sequence[Any]) -> Iterator[Any]:
        cursor = f"scan_{next(self._cursors)}"
        self.send(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", parameters, once=True)
        while rows := self.ask(f"FETCH {_STREAMED_ROWS} FROM {cursor}", once=True):
            yield from rows

    def sync(self) -> None:
        """One round trip for all that is queued."""
        if self.closed:
            raise ServerFailure("the connection was lost")
        if not self._queue:
            return
        try:
            self._receive(self._transmit())
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise ServerFailure(f"the connection was lost ({error})") from None
            raise

    def commit(self) -> None:
        """A wait for the standby that is cancelled ends in success, with only a warning."""
        self._warnings.clear()
        try:
            self.ask("COMMIT")
        except ServerTimeout as error:
            if not self.awaits_standby:
                raise
            cause = f"{error}, and may be waiting for its synchronous standby"
            raise ServerTimeout(cause, NOT_REPLICATED) from None
        if self._warnings and self.awaits_standby:
            cause = f"its synchronous standby may not have the commit ({self._warnings[-1]})"
            raise ServerFailure(cause, NOT_REPLICATED)

    def abandon(self) -> None:
        """End the transaction without committing. It never fails."""
        self._queue.clear()
        with contextlib.suppress(ServerFailure):
            if not self.closed and self._wire.transaction_status != pq.TransactionStatus.IDLE:
                self.ask("ROLLBACK")

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._connection.close()

    def _disown(self) -> None:
        """Closing would end the parent's session, and a child's open socket would outlive it."""
        if not self.closed:
            self.closed = True
            _inherited.append(self)
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), self._socket, inheritable=False)

    def _transmit(self) -> collections.deque[Reply]:
        wire, replies = self._wire, collections.deque[Reply]()
        queue, self._queue, self._queued_bytes = self._queue, [], 0
        if self.is_pooled and wire.transaction_status == pq.TransactionStatus.IDLE:
            queue = self._with_settings(queue)
        most_prepared = 0 if self.is_pooled else _MAX_PREPARED
        for sql, values, formats, once, reply in queue:
            name = self._prepared.get(sql)
            if name is None and not once and len(self._prepared) < most_prepared:
                name = self._prepared[sql] = b"s%d" % len(self._prepared)
                wire.send_prepare(name, sql)
                replies.append(Reply())
            if name is None:
                wire.send_query_params(sql, values, None, formats, _BINARY)
            else:
                wire.send_query_prepared(name, values, formats, _BINARY)
            replies.append(reply)
        wire.pipeline_sync()
        return replies

    def _with_settings(self, queue: list[_Statement]) -> list[_Statement]:
        if queue[0][0].startswith(b"BEGIN"):
            return [queue[0], *self._set_locally, *queue[1:]]
        if queue[0][0].startswith(b"VACUUM"):  # it cannot be part of a transaction
            return queue
        return [_unprepared("BEGIN"), *self._set_locally, *queue, _unprepared("COMMIT")]

    def _receive(self, replies: collections.deque[Reply]) -> None:
        wire = self._wire
        while wire.flush():
            self._wait(or_writable=True)
        while True:
            while wire.is_busy():
                self._wait()
            result = wire.get_result()
            if result is None:
                if wire.status == pq.ConnStatus.BAD:
                    raise ServerFailure("the connection was lost")
            elif (status := result.status) == _PIPELINE_SYNC:
                return
            elif status == _FATAL_ERROR:
                raise _failure(result)
            else:
                replies.popleft().rows = _rows(result)

    def _wait(self, *, or_writable: bool = False) -> None:
        if not platforms.wait_for_socket(self._socket, self.timeout_seconds, or_writable):
            raise ServerTimeout(f"the server has not answered for {self.timeout_seconds:g} seconds")
        self._wire.consume_input()


def milliseconds(seconds: float) -> str:
    return f"{math.ceil(seconds * 1000)}ms"


def _connect(address: Address) -> psycopg.Connection[Any]:
    try:
        given = conninfo_to_dict(address.url)
    except (psycopg.Error, UnicodeError):  # its message may quote the password
        raise malformed_url() from None
    defaults = {
        "connect_timeout": math.ceil(address.timeout_seconds),
        "fallback_application_name": "wal-gateway",
    }
    hosts = f"{given.get('host') or os.environ.get('PGHOST')}{given.get('hostaddr')}"
    if "," in hosts and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "primary"
    options: dict[str, Any] = {**defaults, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, **options)
    except (psycopg.Error, UnicodeError) as error:
        raise ServerFailure(str(error)) from None


def _session_settings(address: Address) -> dict[str, str]:
    seconds = address.timeout_seconds
    return {
        "search_path": f'"{address.schema}", pg_temp',
        "lock_timeout": milliseconds(seconds),
        "statement_timeout": milliseconds(2.5 * seconds),
        # The server takes the log's lock away from a process that has stopped.
        "idle_in_transaction_session_timeout": milliseconds(2 * seconds),
        # A plan made while a table was small would go on reading all of it.
        "enable_seqscan": "off",
        "jit": "off",
        # `commit` must hear of a wait that was cancelled.
        "client_min_messages": "warning",
    }


def _rows(result: PGresult) -> list[Any]:
    count = result.ntuples
    if not count:
        return []
    loaders = [dialect.LOADERS.get(result.ftype(i), bytes) for i in range(result.nfields)]
    get = result.get_value
    return [
        tuple([None if (x := get(row, i)) is None else load(x) for i, load in enumerate(loaders)])
        for row in range(count)
    ]


def _keep_warning(warnings: list[str], notice: PGresult) -> None:
    if notice.error_field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) == b"WARNING":
        warnings[:] = [str(_failure(notice))]


def _failure(result: PGresult) -> ServerFailure:
    """Only the primary message is kept: the detail may quote stored values."""
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    code = result.error_field(pq.DiagnosticField.SQLSTATE)
    return ServerFailure(message.decode(errors="replace"), code.decode() if code else None)
