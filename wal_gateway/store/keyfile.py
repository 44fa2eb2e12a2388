"""The file that holds a log's keys."""

import contextlib
import hmac
import json
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from wal_gateway import platforms
from wal_gateway.errors import LogUnavailable
from wal_gateway.records.keys import MAX_KEY_ID, Keys, Secrets
from wal_gateway.store.gitignore import ignore_key_file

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
    with _locked(path) as lock:
        secrets, known = _read(path)
        if not places <= known:
            _replace(path, _text(secrets, known | places), lock, keeps_access=True)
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
    """Make a private key file unless there is one. It appears whole or not at all."""
    if path.exists():
        return
    secrets = Secrets(_new_key(), {1: _new_key()}, 1, _new_key())
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # a `.gitignore` may be someone else's
        ignore_key_file(path)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        _write_draft(draft, _text(secrets, set()))
        with contextlib.suppress(FileExistsError):  # another log has just made it
            platforms.publish(draft, path)
    finally:
        platforms.remove(draft)
    platforms.sync_path(path.parent)


def rotate_keys(path: Path, *, payload: bool, signing: bool) -> tuple[Secrets, Secrets]:
    """Add a payload key, replace the signing key, or both. Gives the secrets before and after."""
    path = path.resolve()  # a link stays a link
    try:
        with _locked(path) as lock:
            secrets, places = _read(path)
            before = secrets
            if payload:
                new_id = max(secrets.payload_keys) + 1
                if new_id > MAX_KEY_ID:
                    raise LogUnavailable(f"The key file {path} is full, at {MAX_KEY_ID:,} keys.")
                payload_keys = {**secrets.payload_keys, new_id: _new_key()}
                secrets = attrs.evolve(secrets, payload_keys=payload_keys)
                # The key is made durable before anyone is told to seal with it.
                _replace(path, _text(secrets, places), lock)
                secrets = attrs.evolve(secrets, sealing_id=new_id)
            if signing:
                secrets = attrs.evolve(secrets, signing_key=_new_key())
            _replace(path, _text(secrets, places), lock)
    except OSError as error:
        raise LogUnavailable(
            f"The key file {path} cannot be rewritten: {error.strerror}. Rotate as its owner, "
            "with write access to its folder. It still holds every payload key."
        ) from error
    return before, secrets


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[platforms.ReplacingLock]:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.closing(platforms.ReplacingLock(path)) as lock:
            if lock.try_acquire():
                yield lock
                return
        time.sleep(0.01)
    raise LogUnavailable(f"Another process is rotating {path}. Let it end, then try again.")


def _replace(
    path: Path, text: str, lock: platforms.ReplacingLock, *, keeps_access: bool = False
) -> None:
    draft = path.with_name(f".{path.name}.new")
    with contextlib.suppress(OSError):
        ignore_key_file(path)
    platforms.remove(draft)
    try:
        _write_draft(draft, text, like=path, owner_only=not keeps_access)
        lock.replace_with(draft)
    except OSError:
        platforms.remove(draft)
        raise
    platforms.sync_path(path.parent)


def _write_draft(draft: Path, text: str, like: Path | None = None, owner_only: bool = True) -> None:
    with open(platforms.create_private_file(draft), "wb") as file:
        if like is not None:
            platforms.copy_access(like, draft, owner_only=owner_only)
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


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
