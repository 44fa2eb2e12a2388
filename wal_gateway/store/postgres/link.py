"""One connection to the server. Statements wait in a pipeline until an answer is needed.

It drives libpq through `psycopg.pq`, because psycopg's cursors have no deadline of their own and
would wait for ever on a silent network.
"""

import collections
import itertools
import math
import os
import select
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGresult

from wal_gateway.store.address import Address, malformed_url
from wal_gateway.store.postgres import dialect
from wal_gateway.store.postgres.failures import ServerFailure, Silence

_BINARY = pq.Format.BINARY
_PIPELINE_SYNC = pq.ExecStatus.PIPELINE_SYNC
_FATAL_ERROR = pq.ExecStatus.FATAL_ERROR
_MAX_PREPARED = 256
_MAX_QUEUED_STATEMENTS = 1000
_MAX_QUEUED_BYTES = 4 << 20
_STREAMED_ROWS = 256


class Reply:
    """The answer to a statement, whose rows are there once the link has synced."""

    __slots__ = ("rows",)
    rows: list[Any]


class Query:
    """A SELECT. It is sent when its rows are asked for, since they may have to be streamed."""

    def __init__(self, link: "Link", sql: str, parameters: Sequence[Any]) -> None:
        self._link, self._sql, self._parameters = link, sql, parameters

    def fetchall(self) -> list[Any]:
        return self._link.ask(self._sql, self._parameters)

    def fetchone(self) -> Any:
        return next(iter(self.fetchall()), None)

    def __iter__(self) -> Iterator[Any]:
        return self._link.stream(self._sql, self._parameters)


class Link:
    """Any failure closes it, which rolls back its transaction. One thread uses it at a time."""

    def __init__(self, address: Address, **settings: str) -> None:
        # Longer than the server's own limits, so that the server says what is wrong if it can.
        self.patience = 3 * address.timeout_seconds
        self._connection = _connect(address)
        self._wire = self._connection.pgconn
        self._socket = self._wire.socket
        self._queue: list[tuple[bytes, list[bytes | None], list[int], bool, Reply]] = []
        self._queued_bytes = 0
        self._prepared: dict[bytes, bytes] = {}
        self._cursors = itertools.count()
        self.closed = False
        _links.add(self)
        self._wire.enter_pipeline_mode()
        for name, value in (_session_settings(address) | settings).items():
            self.send("SELECT set_config(?, ?, false)", (name, value))
        self.sync()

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

    def abandon(self) -> None:
        """End the transaction without committing. It never fails."""
        self._queue.clear()
        try:
            if not self.closed and self._wire.transaction_status != pq.TransactionStatus.IDLE:
                self.ask("ROLLBACK")
        except ServerFailure:
            pass

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._connection.close()

    def _transmit(self) -> collections.deque[Reply]:
        wire, replies = self._wire, collections.deque[Reply]()
        queue, self._queue, self._queued_bytes = self._queue, [], 0
        for sql, values, formats, once, reply in queue:
            name = self._prepared.get(sql)
            if name is None and not once and len(self._prepared) < _MAX_PREPARED:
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

    def _receive(self, replies: collections.deque[Reply]) -> None:
        wire = self._wire
        while wire.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while True:
            while wire.is_busy():
                self._wait(select.POLLIN)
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

    def _wait(self, events: int) -> None:
        poller = select.poll()
        poller.register(self._socket, events)
        if not poller.poll(self.patience * 1000):
            raise Silence(f"the server has not answered for {self.patience:g} seconds")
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


def _failure(result: PGresult) -> ServerFailure:
    """Only the primary message is kept: the detail may quote stored values."""
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    code = result.error_field(pq.DiagnosticField.SQLSTATE)
    return ServerFailure(message.decode(errors="replace"), code.decode() if code else None)


_links: weakref.WeakSet[Link] = weakref.WeakSet()
_inherited: list[Link] = []


def _disown_in_child() -> None:
    """Closing a connection would end the parent's session, and keeping it would outlive it."""
    with open(os.devnull, "rb") as nothing:
        for link in _links:
            if not link.closed:
                link.closed = True
                os.dup2(nothing.fileno(), link._socket, inheritable=False)
                _inherited.append(link)


os.register_at_fork(after_in_child=_disown_in_child)
