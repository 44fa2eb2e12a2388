"""A consistent copy of an embedded log, taken while calls go on."""

import json
import shutil
from pathlib import Path
from typing import Any

from wal_gateway.audit.problems import Problem
from wal_gateway.errors import GatewayError
from wal_gateway.platforms import create_private_file, make_private_folder, replace, sync_path
from wal_gateway.records.record import leaf_hash
from wal_gateway.records.retention_kinds import BackedUp
from wal_gateway.retention import batches
from wal_gateway.store import Store, Transaction
from wal_gateway.store.gitignore import ignore_folder
from wal_gateway.store.schema import FORMAT_VERSION
from wal_gateway.store.sqlite.folder import KEY_FILE


def backup(
    store: Store, folder: Path, by: str, *, with_keys: bool = True, dry_run: bool = False
) -> dict[str, Any]:
    """The folder appears whole, and is a log. It gets the key file only if the log's has it."""
    with store.read() as view:
        # A record would migrate the log, and a backup is what one takes before that.
        is_recorded = not dry_run and view.version == FORMAT_VERSION
    if not isinstance(store.location, Path):
        raise GatewayError(
            "backup copies an embedded log. Back up one in PostgreSQL with pg_dump, or with the "
            "server's own backups."
        )
    folder = folder.resolve()
    if folder.is_relative_to(Path(store.name).resolve()):
        raise GatewayError(f"{folder} is inside the log. Name a folder elsewhere.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise GatewayError(
            f"{folder} is not an empty folder, and is left as it is. Name a new one."
        )
    store.keys()
    with_keys = with_keys and store.key_file == Path(store.name, KEY_FILE)
    # Alone, or the copy could take a segment that is being written for one that was abandoned.
    with store.reclaimer.alone():
        found = _describe(store) if dry_run else _copy(store, folder, with_keys)
        if is_recorded:
            batches.append(store, BackedUp(by, found["records"], found["head"]))
    return {"dry_run": dry_run, "folder": str(folder), **found, "keys": with_keys}


def accept_loss(store: Store, by: str, reason: str | None = None) -> tuple[int, list[str]]:
    """Let a log that has gone back take calls. Gives the record's seq, and the signs of a loss."""
    payload = None if reason is None else json.dumps({"text": reason}).encode()
    store.high_water_mark.expect_loss()

    def accept(transaction: Transaction) -> tuple[int, list[str]]:
        accepted = store.high_water_mark.accept(transaction, by, payload)
        return transaction.seq, accepted.signs

    return batches.commit(store, accept)


def _describe(store: Store) -> dict[str, Any]:
    with store.read() as view:
        last = view.last_seq()
        return {
            "records": last,
            "head": leaf_hash(view.record(last).raw).hex(),
            "archived_through": view.index.retention.archived_through(),
        }


def _copy(store: Store, folder: Path, with_keys: bool) -> dict[str, Any]:
    draft = folder.with_name(f".{folder.name}.{store.log_id.encode().hex()[:16]}.part")
    try:
        shutil.rmtree(draft, ignore_errors=True)  # of a backup that was killed
        make_private_folder(draft)
        ignore_folder(draft)
        store.copy_database(draft)
        if with_keys:  # after the database, so that it has every key that the copy needs
            with open(create_private_file(draft / KEY_FILE), "wb") as file:
                file.write(store.key_file.read_bytes())
        with Store(draft) as copied:
            found = _describe(copied)
            with copied.read() as view:
                copied.high_water_mark.mark_backup(draft, view)
            for problem in copied.file_problems():
                raise Problem(f"No backup was made, as the database file is damaged: {problem}.")
        for path in (*draft.iterdir(), draft):
            sync_path(path)
        replace(draft, folder)
        sync_path(folder.parent)
    except OSError as error:
        raise GatewayError(
            f"The backup {folder} cannot be written: {error.strerror}. Check the free space, and "
            f"that this user may make a folder in {folder.parent}."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return found
