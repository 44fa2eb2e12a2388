"""Durable storage of records, payloads and the indexes over them."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

from wal_gateway.errors import LogUnavailable
from wal_gateway.io_mode import IOMode
from wal_gateway.store import format_1, gitignore, migration, missing_log
from wal_gateway.store.archive.reader import Archive, ArchiveNeeded, Fetched
from wal_gateway.store.database import Database
from wal_gateway.store.group_commit import GroupCommit
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.location import Location
from wal_gateway.store.prerequisite import Prerequisite
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sql import Connection
from wal_gateway.store.sqlite.database import SqliteDatabase
from wal_gateway.store.sqlite.folder import DATABASE, KEY_FILE, NoLog
from wal_gateway.store.transaction import Transaction, View
from wal_gateway.store.vacuum import Reclaimer, SqliteReclaimer

__all__ = ["ArchiveNeeded", "Prerequisite", "Store", "Transaction", "View"]

T = TypeVar("T")

_BATCH_RECORDS = 5000


class Store:
    """An open log. `transact` writes to it and `read` gives a consistent view of it.

    A log of an earlier format is migrated before the first write. While processes of the earlier
    release use it, only a store that `takes_over` does that, since it stops them.

    No log is made where the key file has served one before, unless it is to start `afresh`.
    """

    def __init__(
        self,
        location: Location,
        key_file: Path | None = None,
        *,
        create: bool = False,
        takes_over: bool = False,
        afresh: bool = False,
    ) -> None:
        self._takes_over = takes_over
        self.location = location
        self._database, self.reclaimer = _open_unless_lost(location, key_file, create, afresh)
        self._committer = GroupCommit(self._database)
        self.log_id = self._database.identity.log_id
        self.name = self._database.name
        self.cache_folder = self._database.cache_folder
        self.owner_locks = self._database.presence
        self.high_water_mark = self._database.high_water_mark
        self.signs_of_loss = self._database.signs_of_loss
        self.moved_to = self._database.moved_to
        self.commit_stats = self._committer.stats
        self.archive = Archive(self.log_id)
        self.keys = self._database.keys
        self.file_problems = self._database.file_problems
        self._is_current = self._database.opened_version == FORMAT_VERSION
        if create or takes_over:
            self._protect()

    def _protect(self) -> None:
        """As far as the files can be written. A wrong key file is reported when it is needed."""
        if isinstance(self.location, Path):
            with contextlib.suppress(OSError):
                gitignore.ignore_folder(self.location)
        with contextlib.suppress(LogUnavailable):
            self.keys()
            missing_log.remember(self.key_file, self.location)

    def is_new(self) -> bool:
        """Whether the log has only the record of its creation."""
        with self.read() as view:
            return view.last_seq() == 1

    @property
    def key_file(self) -> Path:
        """Raises `MissingKeys` for a PostgreSQL log that was opened without one."""
        return self._database.key_file()

    @contextlib.contextmanager
    def read(self) -> Iterator[View]:
        with self._database.read() as view:
            view.archive = self.archive
            self.reclaimer.pin(view.db)
            if not self._is_current:
                self._adapt(view)
            try:
                yield view
            except ArchiveNeeded as needed:
                needed.first_available_seq = view.index.retention.archived_through() + 1
                raise

    def _adapt(self, view: View) -> None:
        view.version = self._database.version(view.db)
        if view.version == FORMAT_VERSION:
            self._is_current = True
        else:
            view.index = self._old_index(view.db)

    def _old_index(self, db: Connection) -> Index:
        return Index(format_1.Adapted(db, self._database.namespace), is_checked=False)

    def migrate(
        self,
        refill: migration.Refill | None = None,
        prepare: Callable[[Connection], None] = lambda _: None,
    ) -> bool:
        """False if the log has today's format already. `prepare` is part of the transaction."""

        def check(db: Connection) -> None:
            if not self._takes_over:
                migration.require_no_owner(self.name, self._old_index(db), self.owner_locks.probe)
            prepare(db)

        is_migrated = not self._is_current and self._database.migrate(check, refill)
        self._is_current = True
        return is_migrated

    async def transact(self, work: Callable[[Transaction], T | Prerequisite], io_mode: IOMode) -> T:
        """As `GroupCommit.transact`, and again for as long as `work` has a prerequisite."""
        if not self._is_current and await io_mode.offload(self.migrate):
            migration.announce(self.name)
        fetched = Fetched(self.archive)

        def job(transaction: Transaction) -> T | Prerequisite:
            transaction.archive = fetched
            result = work(transaction)
            if fetched.wanted:  # the work caught the exception, as a rule's evaluation does
                raise Prerequisite.blocking(fetched.fetch)
            return result

        while True:
            try:
                result = await self._committer.transact(job, io_mode)
            except Prerequisite as raised:
                result = raised
            if not isinstance(result, Prerequisite):
                return result
            await result.meet(io_mode)

    def batches_after(self, seq: int, last: int) -> Iterator[list[tuple[int, bytes]]]:
        """The records after `seq` and up to `last`, as (seq, stored bytes), archived or not.

        Each batch is read in a view of its own, so a slow reader holds nothing back. Raises
        `ArchiveNeeded` on coming to a segment that cannot be read.
        """
        while seq < last:
            count = min(_BATCH_RECORDS, last - seq)
            with self.read() as view:
                batch = view.stored_after(seq, count)
                is_whole = len(batch) == count and batch[-1][0] == seq + count
                segment = None if is_whole else view.index.retention.segment_of(seq + 1)
                archived = view.index.retention.archived_through() if segment else 0
            if segment is not None:
                try:
                    records = self.archive.records(segment)
                except ArchiveNeeded as needed:
                    needed.first_available_seq = archived + 1
                    raise
                start = seq + 1 - segment.id
                batch = list(enumerate(records[start : start + count], seq + 1))
            if not batch:
                return
            yield batch
            seq = batch[-1][0]

    def instance(self) -> str:
        """It differs in a copy of the log. Its callers have the lock for retention."""
        return hashlib.sha256(json.dumps(self._database.instance()).encode()).hexdigest()[:32]

    def remove_payloads(self, transaction: Transaction, seqs: Sequence[int]) -> None:
        self.reclaimer.remove_payloads(transaction.db, seqs)

    def copy_database(self, folder: Path) -> None:
        """Of an embedded log. Raises `OSError` if the copy cannot be written."""
        with contextlib.closing(sqlite3.connect(folder / DATABASE)) as copy, self.read() as view:
            assert isinstance(view.db, sqlite3.Connection)
            try:
                view.db.backup(copy)
            except sqlite3.OperationalError as error:
                failure = OSError(None, str(error))
            else:
                return
        raise failure  # only here, or it would be blamed on the log

    def is_alive(self, owner: str) -> bool:
        with self.read() as view:
            return view.leases.is_held(owner) or self.owner_locks.probe(owner) == "alive"

    async def renew_lease(self, owner: str, seconds: float, io_mode: IOMode) -> bool:
        """Make the lease last `seconds` from now. False once the owner has been given up on."""
        if self.high_water_mark.has_stopped:
            return False
        return await io_mode.offload(lambda: self._database.renew_lease(owner, seconds))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of files and connections. A store that is used again opens them again."""
        self._committer.close()
        self._database.close()
        with self._database.write_mutex:
            self.high_water_mark.close()


def _open_unless_lost(
    location: Location, key_file: Path | None, create: bool, afresh: bool
) -> tuple[Database, Reclaimer]:
    keys = key_file or (location / KEY_FILE if isinstance(location, Path) else None)
    # Asked first: another process may make the log and note it at any moment.
    if keys is None or afresh or not missing_log.has_served(keys, location):
        return _open(location, key_file, create)
    try:
        return _open(location, key_file, False)
    except NoLog:
        raise missing_log.LostLog(location, keys) from None


def _open(location: Location, key_file: Path | None, create: bool) -> tuple[Database, Reclaimer]:
    if isinstance(location, Path):
        database = SqliteDatabase(location.absolute(), key_file, create=create)
        return database, SqliteReclaimer(database)
    from wal_gateway.store.postgres.database import PostgresDatabase
    from wal_gateway.store.postgres.vacuum import PostgresReclaimer

    return PostgresDatabase(location, key_file, create=create), PostgresReclaimer(location)
