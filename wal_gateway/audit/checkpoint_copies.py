"""Checkpoints kept outside the log, where a log that is cut or restored does not lose them."""

import contextlib
import hashlib
import io
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wal_gateway.audit.checkpoint_files import read_checkpoint
from wal_gateway.audit.signed_notes import Checkpoint
from wal_gateway.errors import GatewayError
from wal_gateway.store.archive.blob_store import BlobStore, BlobStoreFailure


class Copies:
    """One log's checkpoints in a folder or at an fsspec location."""

    def __init__(self, location: str, log_id: str) -> None:
        self._log_id = log_id
        self._latest = f"{log_id}.checkpoint"
        self._remote: BlobStore | None = None
        # Messages do not repeat a URL, which may hold a password.
        self._place = "the location for copies"
        if not location.strip() or re.match(r"\w+:/(?!/)", location):
            raise GatewayError("Copies go to a folder, or a URL such as s3://BUCKET/FOLDER.")
        if "://" in location:
            with self._explained():
                self._remote = BlobStore(location)
        else:
            self._place = self._folder = os.path.expanduser(location)
        self.latest_name = f"{self._latest} in {self._place}"

    def latest(self) -> Checkpoint | None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            if self._remote is None:
                with open(f"{self._folder}/{self._latest}", "rb") as file:
                    return read_checkpoint(file, self.latest_name)
            if (note := self._remote.read(self._latest)) is not None:
                return read_checkpoint(io.BytesIO(note), self.latest_name)
        return None

    def add(self, checkpoint: Checkpoint) -> None:
        """Keep it under a name of its own, and as the latest."""
        # After a restored backup or a rotation, two checkpoints can have one size.
        tag = hashlib.sha256(checkpoint.note.encode()).hexdigest()[:8]
        self._write(f"{self._log_id}-{checkpoint.size:012}-{tag}.checkpoint", checkpoint)
        self.advance(checkpoint)

    def advance(self, checkpoint: Checkpoint) -> None:
        latest = self.latest()
        if latest is None or (latest != checkpoint and latest.size <= checkpoint.size):
            self._write(self._latest, checkpoint)

    def _write(self, name: str, checkpoint: Checkpoint) -> None:
        with self._explained():
            if self._remote is None:
                _write_whole(Path(self._folder, name), checkpoint.note.encode())
            elif name == self._latest or self._remote.read(name) is None:
                self._remote.write(name, checkpoint.note.encode())

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, BlobStoreFailure) as error:
            raise GatewayError(
                f"Checkpoints cannot be kept in {self._place}: {error}. Check that it can be "
                "read and written, then try again."
            ) from error


def _write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".checkpoint-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
