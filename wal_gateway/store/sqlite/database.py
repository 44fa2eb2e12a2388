"""The SQLite database of an embedded log: its connections, its lock and its failures."""

import contextlib
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import pause_for_fork, reset_in_child
from wal_gateway.platforms import Lock, can_write_in
from wal_gateway.records import kinds
from wal_gateway.store import format_1, migration, moved_marker
from wal_gateway.store.clock import local_clock
from wal_gateway.store.database import Database
from wal_gateway.store.high_water_mark import HighWaterMark
from wal_gateway.store.index.checksums import REINDEX
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.leases import Leases
from wal_gateway.store.locks import OwnerLocks
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sql import Connection
from wal_gateway.store.sqlite import folder as log_folder
from wal_gateway.store.sqlite.folder import DATABASE, KEY_FILE, LOCK_WAIT_SECONDS
from wal_gateway.store.transaction import Transaction, View

_REMEDIES = {
    sqlite3.SQLITE_FULL: "Free some disk space",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space",
    sqlite3.SQLITE_BUSY: "Close the program that has the database locked",
    sqlite3.SQLITE_READONLY: "Give this user write access to the folder and its files",
    sqlite3.SQLITE_CANTOPEN: "Check that the folder is there and that this user may write to it",
    sqlite3.SQLITE_CORRUPT: f"{REINDEX}, or if that fails restore the log from a backup",
}


class SqliteDatabase(Database):
    """A connection each writes, reads and renews. All close before a fork and reopen when needed.

    Nothing else in the process may open the database's files: closing any descriptor of them
    drops the POSIX locks that SQLite relies on.
    """

    namespace = "main"

    def __init__(self, folder: Path, key_file: Path | None, *, create: bool) -> None:
        self.folder = folder
        self._key_file = key_file = key_file or folder / KEY_FILE
        self._path = str(folder / DATABASE)
        self.name = str(folder)
        self.presence = OwnerLocks(folder)
        self.cache_folder = folder / "cache"
        self._transaction: Transaction | None = None
        self._checked_index: Index | None = None
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._renewer: sqlite3.Connection | None = None
        self._folder_lock: Lock | None = None
        self._inodes: dict[str, tuple[int, int]] = {}
        self._make_mutexes()
        with _registry_mutex, self.explained("opened"):
            log_folder.find_or_create(folder, key_file, create=create)
            self._inodes[self._path] = _inode(self._path)
            _databases.add(self)
        try:
            with self.read() as view:
                self.opened_version = self.version(view.db)
                first = view.record(1).body
            if not isinstance(first, kinds.LogCreated):
                raise log_folder.not_a_log(folder)
            self.identity = first
            self.high_water_mark = HighWaterMark(self.name, first.log_id, [folder, key_file.parent])
        except BaseException:
            self.close()
            raise

    def _make_mutexes(self) -> None:
        self.write_mutex = threading.Lock()
        self._read_mutex = threading.RLock()

    def instance(self) -> list[object]:
        with self.explained("written"):
            return [log_folder.instance_of(self.folder), os.stat(self._path).st_ino]

    def moved_to(self) -> str | None:
        with self.read() as view:
            return moved_marker.destination(view.db)

    @contextlib.contextmanager
    def read(self) -> Iterator[View]:
        with self._read_mutex, self.explained("read"):
            if self._reader is None:
                self._reader = self._connect()
            db = self._reader
            outermost = not db.in_transaction
            if outermost:
                db.execute("BEGIN")
            try:
                yield View(db, self.keys)
            finally:
                if outermost and db is self._reader:
                    db.rollback()

    def version(self, db: Connection) -> int:
        return log_folder.read_format(db, self.folder)

    def migrate(self, check: Callable[[Connection], None], refill: migration.Refill | None) -> bool:
        with (
            self.write_mutex,
            self.explained("migrated"),
            log_folder.migrating_alone(self.folder, migration.WAIT_SECONDS),
        ):
            try:
                transaction = self.begin()
                db = transaction.db
                if self.version(db) == FORMAT_VERSION:
                    return False
                check(db)
                migration.migrate(
                    self.name,
                    transaction,
                    lambda: refill(transaction) if refill else format_1.reshape(db, db.execute),
                )
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self.commit(transaction)
            finally:
                self.rollback()
        return True

    def begin(self) -> Transaction:
        writer = self._locked_writer()
        writer.execute("BEGIN IMMEDIATE")
        if self._transaction is None:
            self._transaction = Transaction(writer, self.keys())
        transaction = self._transaction
        transaction.begin()
        # The index is kept only while the head is this writer's own last commit, and a log that
        # ends there has not gone back. Another's note may still tell of a later commit.
        if transaction.index is not self._checked_index or self.high_water_mark.read_notes():
            self._check_high_water_mark(writer, transaction)
        return transaction

    def _check_high_water_mark(self, writer: sqlite3.Connection, transaction: Transaction) -> None:
        try:
            answer = writer.execute(*self.high_water_mark.question()).fetchone()
        except sqlite3.DatabaseError as error:
            # `reindex` puts back an index that is dropped or damaged.
            if not re.search("no such table|malformed|UTF-8", str(error)):
                raise
            # SQLite lets no transaction write that has met a damaged page.
            writer.rollback()
            writer.execute("BEGIN IMMEDIATE")
            answer = writer.execute(*self.high_water_mark.question(has_marks=False)).fetchone()
        self.high_water_mark.check(transaction, answer)
        self._checked_index = transaction.index

    def _locked_writer(self) -> sqlite3.Connection:
        """Take the lock on the log's head.

        Besides SQLite's own lock there is one on the folder, held around every commit and
        close: before 3.51.3, a write beside another connection's checkpoint can corrupt the file.
        """
        if self._writer is None:
            self._check_files()
            self._writer = self._connect()
            self._inodes[self._path + "-wal"] = _inode(self._path + "-wal")
        self._lock_and_check()
        return self._writer

    def _lock_and_check(self) -> None:
        if not self._lock_folder():
            raise log_folder.locked_out(self.folder)
        self._check_files()

    def commit(self, transaction: Transaction) -> None:
        assert self._writer is not None and self._folder_lock is not None
        transaction.flush()
        self._writer.execute("COMMIT")
        self.high_water_mark.note(transaction)
        for follow_up in transaction.after_commit:
            follow_up()
        self._folder_lock.release()

    def rollback(self) -> None:
        self._transaction = self._checked_index = None
        try:
            if self._writer is not None:
                with contextlib.suppress(sqlite3.Error):
                    self._writer.rollback()
        finally:
            if self._folder_lock is not None:
                self._folder_lock.release()

    def renew_lease(self, owner: str, seconds: float) -> bool:
        if not self.write_mutex.acquire(timeout=2 * LOCK_WAIT_SECONDS):
            raise LogUnavailable(
                f"The log {self.folder} is stuck in a commit. Check the disk, then try again."
            )
        try:
            with self.explained("written"):
                if self._renewer is None:
                    self._renewer = self._connect()
                    self._renewer.execute("PRAGMA synchronous = NORMAL")
                self._lock_and_check()
                return Leases(self._renewer).renew(owner, seconds)
        finally:
            if self._folder_lock is not None:
                self._folder_lock.release()
            self.write_mutex.release()

    @contextlib.contextmanager
    def between_commits(self) -> Iterator[sqlite3.Connection]:
        """The writer's connection under the log's lock, for what no transaction can do."""
        with self.write_mutex, self.explained("written"):
            try:
                yield self._locked_writer()
            finally:
                self.rollback()

    def explain(self, error: BaseException, verb: str = "written") -> LogUnavailable | None:
        if (refusal := moved_marker.explain(self.name, error)) is not None:
            return refusal
        if isinstance(error, OSError):
            cause, remedy = error.strerror, "Check the path, its permissions and the free space"
        elif isinstance(error, sqlite3.Error) and hasattr(error, "sqlite_errorcode"):
            code = error.sqlite_errorcode & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                return log_folder.not_a_log(self.folder)
            cause, remedy = str(error), _REMEDIES.get(code, "Run `wal-gateway verify`")
        elif isinstance(error, sqlite3.OperationalError) and "UTF-8" in str(error):
            cause, remedy = "a row's text is damaged", _REMEDIES[sqlite3.SQLITE_CORRUPT]
        else:
            return None
        return LogUnavailable(
            f"The log {self.folder} cannot be {verb}: {cause}. {remedy}, then try again."
        )

    def file_problems(self) -> list[str]:
        """What SQLite itself finds wrong with its pages and its own indexes."""
        with self.read() as view:
            try:
                found = view.db.execute("PRAGMA integrity_check(10)").fetchall()
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
                return [str(error)]
        return [problem for (problem,) in found if problem != "ok"]

    def close(self) -> None:
        with self.write_mutex, self._read_mutex:
            self._disconnect()

    @contextlib.contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error, verb) or error from error

    def _connect(self) -> sqlite3.Connection:
        # A copy on read-only storage has no writer, and SQLite could not make its side files.
        frozen = not can_write_in(self.folder) and not os.path.exists(self._path + "-wal")
        # SQLite refuses a URI with a host, which a path on a Windows share would have.
        # Path.as_uri gives one, and from Python 3.14 it imports an HTTP client.
        uri = "file:///" + quote(os.fsencode(Path(self._path).as_posix().removeprefix("/")), "/:")
        db = sqlite3.connect(
            uri + ("?immutable=1" if frozen else "?mode=rw"),
            uri=True,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            log_folder.read_format(db, self.folder)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA cell_size_check = ON")
            db.execute("PRAGMA journal_size_limit = 67108864")
            db.create_function("now_micros", 0, local_clock)
            db.create_function("serving_since", 0, lambda: 0)
        except BaseException:
            db.close()
            raise
        return db

    def _lock_folder(self) -> bool:
        if self._folder_lock is None:
            self._folder_lock = Lock(self.folder, is_folder=True)
        return self._folder_lock.acquire(LOCK_WAIT_SECONDS)

    def _check_files(self) -> None:
        """SQLite would go on writing to a file that has lost its name, and report success."""
        for path, inode in self._inodes.items():
            try:
                if _inode(path) == inode:
                    continue
            except FileNotFoundError:
                pass
            raise LogUnavailable(
                f"{path} was deleted, moved or replaced while the log was open. Put it back, or "
                "restart with the log's new place."
            )

    def _disconnect(self) -> None:
        connections = [db for db in (self._reader, self._writer, self._renewer) if db is not None]
        self._reader = self._writer = self._renewer = None
        self._transaction = self._checked_index = None
        self._inodes.pop(self._path + "-wal", None)
        if connections:
            # Only the last connection checkpoints, and ours is not the last while another
            # process holds the lock: closing without it is then harmless.
            with contextlib.suppress(OSError):
                self._lock_folder()
        for db in connections:
            db.close()
        if self._folder_lock is not None:
            self._folder_lock.release()
            self._folder_lock.close()
            self._folder_lock = None


def _inode(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_registry_mutex = threading.RLock()


@contextlib.contextmanager
def _disconnected() -> Iterator[None]:
    """A connection carried into a child makes it lose synced commits when the parent closes."""
    with _registry_mutex, contextlib.ExitStack() as held:
        for database in list(_databases):
            held.enter_context(database.write_mutex)
            held.enter_context(database._read_mutex)
            database._disconnect()
        yield


def _make_mutexes_afresh() -> None:
    global _registry_mutex
    _registry_mutex = threading.RLock()
    for database in _databases:
        database._make_mutexes()


pause_for_fork(_disconnected)
reset_in_child(_make_mutexes_afresh)
