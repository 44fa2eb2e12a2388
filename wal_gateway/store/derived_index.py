"""Keeps a cache file in step with the log. The file may be deleted at any time."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from wal_gateway.errors import LogUnavailable
from wal_gateway.platforms import can_write_in
from wal_gateway.records.record import leaf_hash

if TYPE_CHECKING:
    from wal_gateway.store import Store

# Given the index's database and the next records, as (seq, stored bytes).
Absorb = Callable[[sqlite3.Connection, list[tuple[int, bytes]]], None]
Progress = Callable[[int, int], None]

_BUSY_SECONDS = 600
# Enough for the pages that one batch changes, which are then written only once.
_CACHE_KIB = 32_768


@contextlib.contextmanager
def derived_index(
    store: "Store", name: str, schema: str, absorb: Absorb, progress: Progress | None = None
) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Bring an index up to date, and give it with the last seq that it covers.

    `name` must change when `schema` does. Nothing from a payload may go into the index, since
    erasure does not reach it.
    """
    with _explained(store), contextlib.closing(_connect(store, name)) as db:
        with store.read() as view:
            total = view.last_seq()
        db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        while True:
            db.execute("BEGIN IMMEDIATE")
            covered = _covered(db, store, schema)
            batch = next(store.batches_after(covered, total), None)
            if batch is not None:
                absorb(db, batch)
                covered, raw = batch[-1]
                db.execute("UPDATE covered SET seq = ?, hash = ?", (covered, leaf_hash(raw)))
            db.execute("COMMIT")
            if batch is None or covered >= total:
                break
            if progress is not None:
                progress(covered, total)
        db.execute("BEGIN")
        yield db, db.execute("SELECT seq FROM covered").fetchone()[0]


def discard(store: "Store", *names: str) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            (store.cache_folder / f"{name}.db").unlink()
            (store.cache_folder / f"{name}.db-journal").unlink()


@contextlib.contextmanager
def _explained(store: "Store") -> Iterator[None]:
    """Other errors may be the index's own damage, which its user mends by building it again."""
    try:
        yield
    except sqlite3.OperationalError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise
        raise LogUnavailable(
            f"An index in {store.cache_folder} cannot be written: {error}. Check the disk and its "
            "free space, then try again."
        ) from error


def _connect(store: "Store", name: str) -> sqlite3.Connection:
    with contextlib.suppress(OSError):
        store.cache_folder.mkdir(parents=True, exist_ok=True)
    # Beside a read-only copy of a log, the index is made afresh in a temporary file.
    kept = can_write_in(store.cache_folder)
    path = store.cache_folder / f"{name}.db" if kept else ""
    return sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)


def _covered(db: sqlite3.Connection, store: "Store", schema: str) -> int:
    """An index that is not of this log's records, as after a restored backup, starts again."""
    tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    if tables:
        seq, known_hash = db.execute("SELECT seq, hash FROM covered").fetchone()
        if seq == 0 or _hash_of(store, seq) == known_hash:
            return int(seq)
    for table in tables:
        db.execute(f'DROP TABLE "{table}"')
    for statement in ("CREATE TABLE covered (seq INTEGER, hash BLOB)", *schema.split(";")):
        db.execute(statement)
    db.execute("INSERT INTO covered VALUES (0, NULL)")
    return 0


def _hash_of(store: "Store", seq: int) -> bytes | None:
    with store.read() as view:
        segment = view.index.retention.segment_of(seq)
    if segment is not None and segment.last_seq == seq:
        return bytes.fromhex(segment.head)
    batch = next(store.batches_after(seq - 1, seq), None)
    return None if batch is None else leaf_hash(batch[0][1])
