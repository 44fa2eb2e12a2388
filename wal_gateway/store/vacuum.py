"""Taking rows out of a store so that their bytes and their space go, beside running calls."""

import abc
import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import cast

from wal_gateway.errors import GatewayError
from wal_gateway.store.locks import locked
from wal_gateway.store.schema import INDEX_SCHEMA, INDEX_TABLES, RECORDS_BY_ACTION
from wal_gateway.store.sql import Connection, column
from wal_gateway.store.sqlite.database import SqliteDatabase
from wal_gateway.store.sqlite.folder import LOCK_WAIT_SECONDS

# How long scrubbing waits for readers that began before the erasure.
READER_WAIT_SECONDS = 30.0
# The longest that calls are held up by one try at that.
TRY_MILLIS = 25

_FREED_PAGES = 128
# SQLite balances a page with two siblings.
_PAGES_IN_REACH = 3
_ROW_OVERHEAD_BYTES = 4


class Reclaimer(abc.ABC):
    @abc.abstractmethod
    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Refuses while another retention job is at work on the log, in any process."""

    @abc.abstractmethod
    def pin(self, db: Connection) -> None:
        """Keep what a new view is about to read from being scrubbed or shrunk away."""

    @abc.abstractmethod
    def remove_payloads(self, db: Connection, seqs: Sequence[int]) -> None:
        """In a transaction. The seqs are in order, and near each other in the table."""

    @abc.abstractmethod
    def empty_indexes(self, db: Connection) -> None: ...

    @abc.abstractmethod
    def scrub(self) -> None:
        """Leave no byte of a removed payload in the tables' files. Older views have then ended."""

    @abc.abstractmethod
    def shrink(self) -> None:
        """Give back the space of removed rows."""


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """After work under the log's lock, leave the lock alone for as long again."""
    began = time.monotonic()
    yield
    time.sleep(min(max(time.monotonic() - began, 0.003), 0.05))


def busy(log_name: str) -> GatewayError:
    return GatewayError(
        f"Another erase, archive, backup or reindex is at work on the log {log_name}. Let it end, "
        "then try again."
    )


def readers_remain(log_name: str) -> GatewayError:
    return GatewayError(
        f"The payloads are erased, but their bytes are still in the files of {log_name}: something "
        f"has been reading the log for {READER_WAIT_SECONDS:g} seconds, such as `verify` or "
        "pg_dump. When it has ended, run the same command again."
    )


class SqliteReclaimer(Reclaimer):
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        path, refusal = self._database.folder / ".retention", busy(self._database.name)
        with contextlib.ExitStack() as held:
            with self._database.explained("written"):
                held.enter_context(locked(path, 0, refusal))
            yield

    def pin(self, db: Connection) -> None:
        """A reader's snapshot does that."""

    def remove_payloads(self, db: Connection, seqs: Sequence[int]) -> None:
        """`secure_delete` zeroes a deleted row. But a deletion also moves its neighbours between
        pages, and can leave copies of them that their own deletion would later miss. So every row
        that could move is zeroed in place first, and those that stay are put back afterwards.
        """
        if not seqs:
            return
        sqlite = cast(sqlite3.Connection, db)
        [(page_bytes,)] = sqlite.execute("PRAGMA page_size")
        sqlite.execute("SAVEPOINT masked")
        try:
            starts = {}
            for seq in _in_reach(sqlite, seqs[0], seqs[-1], page_bytes):
                with sqlite.blobopen("payloads", "data", seq) as blob:
                    # The rest of a longer row is on overflow pages, which are never copied.
                    starts[seq] = start = blob.read(page_bytes)
                    blob.seek(0)
                    blob.write(bytes(len(start)))
            sqlite.executemany("DELETE FROM payloads WHERE seq = ?", [(seq,) for seq in seqs])
            for seq in starts.keys() - set(seqs):
                with sqlite.blobopen("payloads", "data", seq) as blob:
                    blob.write(starts[seq])
        except BaseException:
            if sqlite.in_transaction:
                sqlite.execute("ROLLBACK TO masked")
            raise
        sqlite.execute("RELEASE masked")

    def empty_indexes(self, db: Connection) -> None:
        for table in INDEX_TABLES:
            db.execute(f"DROP TABLE IF EXISTS {table}")
        db.execute("DROP INDEX IF EXISTS records_by_action")
        for statement in (*INDEX_SCHEMA.split(";"), RECORDS_BY_ACTION):
            db.execute(statement)

    def discard_indexes(self) -> None:
        """Write a damaged file again without them. Until they are back, calls are refused.

        Dropping a table would follow its pointers, and a wrong one could free a page of records.
        """
        tables = ", ".join(map(repr, INDEX_TABLES))
        with self._database.between_commits() as db:
            db.execute("BEGIN IMMEDIATE")
            [(version,)] = db.execute("PRAGMA schema_version")
            db.execute("PRAGMA writable_schema = ON")
            try:
                db.execute(
                    f"DELETE FROM sqlite_master WHERE tbl_name IN ({tables}) "
                    "OR name = 'records_by_action'"
                )
                db.execute(f"PRAGMA schema_version = {version + 1}")
                db.execute("COMMIT")
            finally:
                db.execute("PRAGMA writable_schema = RESET")
            db.execute("VACUUM")

    def scrub(self) -> None:
        self._free_pages()
        if not self._empty_wal(READER_WAIT_SECONDS):
            raise readers_remain(self._database.name)

    def shrink(self) -> None:
        self._free_pages()
        self._empty_wal(1.0)  # if a reader is in the way, a later checkpoint shortens the file

    def _free_pages(self) -> None:
        before = None
        while True:
            with taking_turns(), self._database.between_commits() as db:
                db.executescript(f"PRAGMA incremental_vacuum({_FREED_PAGES})")
                [(free,)] = db.execute("PRAGMA freelist_count")
            if free in (0, before):
                return
            before = free

    def _empty_wal(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with taking_turns(), self._database.between_commits() as db:
                db.execute(f"PRAGMA busy_timeout = {TRY_MILLIS}")
                try:
                    [(blocked, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    db.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")
            if not blocked:
                return True
            time.sleep(0.2)
        return False


def _in_reach(db: sqlite3.Connection, first: int, last: int, page_bytes: int) -> list[int]:
    """The rows from `first` to `last`, and on each side enough to fill the pages in reach."""
    found = column(db, "SELECT seq FROM payloads WHERE seq BETWEEN ? AND ?", first, last)
    # The least of a long row that stays on its page: see the file format's "cell payload".
    least = (page_bytes - 12) * 32 // 255 - 23
    for side, edge in (("< ? ORDER BY seq DESC", first), ("> ? ORDER BY seq", last)):
        room = _PAGES_IN_REACH * page_bytes
        query = f"SELECT seq, length(data) FROM payloads WHERE seq {side}"
        with contextlib.closing(db.execute(query, (edge,))) as rows:
            for seq, length in rows:
                found.append(seq)
                if (room := room - min(length, least) - _ROW_OVERHEAD_BYTES) < 0:
                    break
    return found
