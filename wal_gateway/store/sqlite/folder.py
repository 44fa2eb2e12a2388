"""Telling a log's folder from any other, and making a new log in an empty one."""

import contextlib
import os
import sqlite3
from pathlib import Path

from wal_gateway.errors import LogUnavailable
from wal_gateway.platforms import create_private_file, make_private_folder, replace, sync_path
from wal_gateway.store.gitignore import ignore_folder
from wal_gateway.store.keyfile import ensure_key_file, read_keys
from wal_gateway.store.locks import OWNERS_FOLDER, locked
from wal_gateway.store.schema import FORMAT_VERSION, INDEX_SCHEMA, LOG_SCHEMA
from wal_gateway.store.sql import Connection
from wal_gateway.store.transaction import Transaction

DATABASE = "log.db"
KEY_FILE = "keys.json"
LOCK_WAIT_SECONDS = 5.0
_MIGRATION = ".migration"
_INSTANCE = ".instance"
_DRAFT = ".log.db.new"
_APPLICATION_ID = int.from_bytes(b"WALG")


class NoLog(LogUnavailable):
    """There is no log where one was to be read."""


def locked_out(folder: Path) -> LogUnavailable:
    return LogUnavailable(
        f"The log {folder} has been locked by another process for {LOCK_WAIT_SECONDS:g} seconds. "
        "Resume or end the process that is stopped, then try again."
    )


def find_or_create(folder: Path, key_file: Path, *, create: bool) -> None:
    if (folder / DATABASE).exists():
        return
    if folder.exists() and not folder.is_dir():
        raise LogUnavailable(f"{folder} is a file, and a log is a folder. Name the log's folder.")
    if not create:
        if folder.exists():
            _require_empty(folder, key_file)
        raise NoLog(
            f"There is no log in {folder}. Name one with --log or WAL_GATEWAY_LOG; a gateway "
            "makes its log at its first call, and so does `wal-gateway create`."
        )
    # Whoever can open the folder can read names, and can take its lock.
    make_private_folder(folder)
    with locked(folder, LOCK_WAIT_SECONDS, locked_out(folder), is_folder=True):
        if not (folder / DATABASE).exists():
            _require_empty(folder, key_file)
            ignore_folder(folder)
            _create(folder, key_file)


def instance_of(folder: Path) -> str:
    """A random name that a backup does not get. Its callers have the lock for retention."""
    path = folder / _INSTANCE
    if not (path.exists() and path.stat().st_size):
        path.write_text(os.urandom(16).hex())
        sync_path(path)
        sync_path(folder)
    return path.read_bytes().hex()


def read_format(db: Connection, folder: Path) -> int:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise not_a_log(folder)
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise LogUnavailable(
            f"The log {folder} has format version {version}, which is newer than the "
            f"{FORMAT_VERSION} that this wal-gateway reads. Upgrade wal-gateway."
        )
    return version


def migrating_alone(folder: Path, seconds: float) -> contextlib.AbstractContextManager[None]:
    """Others wait here for a migration, which may take longer than they wait for a commit."""
    refusal = LogUnavailable(
        f"Another process has been migrating the log {folder} for {seconds:g} seconds. "
        "Let it end, or resume it if it is stopped, then try again."
    )
    return locked(folder / _MIGRATION, seconds, refusal)


def not_a_log(folder: Path) -> LogUnavailable:
    return LogUnavailable(
        f"{folder / DATABASE} is not a wal-gateway log, or its header is damaged. Choose another "
        "folder, or restore the log from a backup."
    )


def _require_empty(folder: Path, key_file: Path) -> None:
    names = {
        path.name
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name != "lost+found" and path != key_file
    }
    if names & {OWNERS_FOLDER, f"{DATABASE}-wal"}:
        raise LogUnavailable(
            f"{folder} held a log, but its {DATABASE} is gone. Restore it from a backup, or "
            "remove the folder to start a log that knows no earlier call."
        )
    if names - {KEY_FILE}:
        raise LogUnavailable(
            f"{folder} holds other files (such as {min(names)!r}) and no log. Give the log an "
            "empty folder of its own."
        )


def _create(folder: Path, key_file: Path) -> None:
    """The database is renamed into place, so a crash leaves a whole log or none."""
    ensure_key_file(key_file)
    keys = read_keys(key_file, os.urandom(16).hex())
    draft = folder / _DRAFT
    for leftover in folder.glob(f"{_DRAFT}*"):
        leftover.unlink()
    os.close(create_private_file(draft))
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.executescript(
            # So that `archive` can give space back a little at a time, beside running calls.
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA secure_delete = ON;"
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            f"BEGIN; {LOG_SCHEMA} {INDEX_SCHEMA}"
        )
        Transaction(db, keys).create_log()
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL").fetchall()
    sync_path(draft)
    replace(draft, folder / DATABASE)
    (folder / OWNERS_FOLDER).mkdir()
    sync_path(folder)
    sync_path(folder.parent)
