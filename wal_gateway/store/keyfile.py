"""The file that holds a log's keys."""

import contextlib
import fcntl
import hmac
import json
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from wal_gateway.errors import LogUnavailable
from wal_gateway.records.keys import MAX_KEY_ID, Keys, Secrets
from wal_gateway.store.gitignore import ignore_key_file
from wal_gateway.store.locks import sync_path, try_lock

_VERSION = 1
_KEY_BYTES = 32
_LOCK_WAIT_SECONDS = 30


class MissingKeys(LogUnavailable):
    """There is no key file where one was expected."""


def require_key_file(log_name: str, path: Path | None) -> Path:
    if path is None:
        raise MissingKeys(
            f"The log {log_name} needs a key file, which is never kept in the database. Name one "
            "with keys=, --keys or WAL_GATEWAY_KEYS; a new log makes it if it is not there."
        )
    return path


def read_keys(path: Path, log_id: str) -> Keys:
    return Keys(log_id, _read(path)[0], lambda: _read(path)[0])


def places_served(path: Path) -> tuple[str, set[str]]:
    """A name for the keys that rotation does not change, and the places that the file lists."""
    secrets, places = _read(path)
    return hmac.digest(secrets.digest_key, b"key file", "sha256")[:16].hex(), places


def add_places(path: Path, places: set[str]) -> bool:
    """False if the file is marked read-only. Its keys, owner and permissions stay as they are."""
    path = path.resolve()
    if not path.stat().st_mode & stat.S_IWUSR:
        return False
    with _locked(path) as locks:
        secrets, known = _read(path)
        if not places <= known:
            _replace(path, _text(secrets, known | places), locks, keeps_access=True)
    return True


def _read(path: Path) -> tuple[Secrets, set[str]]:
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > _VERSION:
            raise LogUnavailable(
                f"The key file {path} has version {fields['version']}, and this wal-gateway "
                f"reads up to {_VERSION}. Upgrade wal-gateway."
            )
        payload_keys = {int(i): _key(key) for i, key in fields["payload_keys"].items()}
        sealing_id = int(fields["sealing_id"])
        if sealing_id not in payload_keys or not all(0 < i <= MAX_KEY_ID for i in payload_keys):
            raise ValueError("no such key")
        secrets = Secrets(
            _key(fields["digest_key"]), payload_keys, sealing_id, _key(fields["signing_key"])
        )
        return secrets, {*map(str, fields.get("places", ()))}
    except FileNotFoundError:
        raise MissingKeys(
            f"The key file {path} is missing. Put the log's own key file back, or name it with "
            "keys= or WAL_GATEWAY_KEYS. A new one would not recognise earlier calls."
        ) from None
    except OSError as error:
        raise LogUnavailable(
            f"The key file {path} cannot be read: {error.strerror}. Check its path and its owner."
        ) from error
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise LogUnavailable(
            f"{path} is not a wal-gateway key file, or is damaged. Restore it from a backup, or "
            "name the right one with keys= or WAL_GATEWAY_KEYS."
        ) from None


def ensure_key_file(path: Path) -> None:
    """Make a key file of mode 0600 unless there is one. It appears whole or not at all."""
    if path.exists():
        return
    import tempfile

    secrets = Secrets(_new_key(), {1: _new_key()}, 1, _new_key())
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # a `.gitignore` may be someone else's
        ignore_key_file(path)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
        draft.write(_text(secrets, set()))
        draft.flush()
        os.fsync(draft.fileno())
        try:
            # Unlike a rename, a link cannot replace the file that another log has just made.
            os.link(draft.name, path)
        except FileExistsError:
            return
    sync_path(path.parent)


def rotate_keys(path: Path, *, payload: bool, signing: bool) -> tuple[Secrets, Secrets]:
    """Add a payload key, replace the signing key, or both. Gives the secrets before and after."""
    path = path.resolve()  # a link stays a link
    try:
        with _locked(path) as locks:
            secrets, places = _read(path)
            before = secrets
            if payload:
                new_id = max(secrets.payload_keys) + 1
                if new_id > MAX_KEY_ID:
                    raise LogUnavailable(f"The key file {path} is full, at {MAX_KEY_ID:,} keys.")
                payload_keys = {**secrets.payload_keys, new_id: _new_key()}
                secrets = attrs.evolve(secrets, payload_keys=payload_keys)
                # The key is made durable before anyone is told to seal with it.
                _replace(path, _text(secrets, places), locks)
                secrets = attrs.evolve(secrets, sealing_id=new_id)
            if signing:
                secrets = attrs.evolve(secrets, signing_key=_new_key())
            _replace(path, _text(secrets, places), locks)
    except OSError as error:
        raise LogUnavailable(
            f"The key file {path} cannot be rewritten: {error.strerror}. Rotate as its owner, "
            "with write access to its folder. It still holds every payload key."
        ) from error
    return before, secrets


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[contextlib.ExitStack]:
    """Locks the file that has this name now: a rotation puts another in its place."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with path.open("rb") as file, contextlib.ExitStack() as replacements:
            held = try_lock(file.fileno())
            if held and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield replacements
                return
        time.sleep(0.01)
    raise LogUnavailable(f"Another process is rotating {path}. Let it end, then try again.")


def _replace(
    path: Path, text: str, locks: contextlib.ExitStack, *, keeps_access: bool = False
) -> None:
    old, draft = path.stat(), path.with_name(f".{path.name}.new")
    with contextlib.suppress(OSError):
        ignore_key_file(path)
    draft.unlink(missing_ok=True)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    file = locks.enter_context(os.fdopen(descriptor, "w"))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        new = os.fstat(descriptor)
        if new.st_uid != old.st_uid or (keeps_access and new.st_gid != old.st_gid):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        if keeps_access:
            import shutil

            shutil.copystat(path, draft)
        file.write(text)
        file.flush()
        os.fsync(descriptor)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    sync_path(path.parent)


def _text(secrets: Secrets, places: set[str]) -> str:
    fields = {
        "version": _VERSION,
        "digest_key": secrets.digest_key.hex(),
        "payload_keys": {str(i): key.hex() for i, key in secrets.payload_keys.items()},
        "sealing_id": secrets.sealing_id,
        "signing_key": secrets.signing_key.hex(),
        "places": sorted(places),
    }
    return json.dumps(fields, indent=2)


def _new_key() -> bytes:
    return os.urandom(_KEY_BYTES)


def _key(text: str) -> bytes:
    key = bytes.fromhex(text)
    if len(key) != _KEY_BYTES:
        raise ValueError("not a key")
    return key
