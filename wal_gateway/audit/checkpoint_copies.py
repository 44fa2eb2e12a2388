"""Checkpoints kept outside the log, where a log that is cut or restored does not lose them."""

import contextlib
import hashlib
import io
import os
import re
from collections.abc import Iterator

from wal_gateway.audit.checkpoint_files import read_checkpoint
from wal_gateway.audit.signed_notes import Checkpoint
from wal_gateway.errors import GatewayError
from wal_gateway.store.archive.blob_store import BlobStore, BlobStoreFailure


class Copies:
    """One log's checkpoints in a folder or at an fsspec location."""

    def __init__(self, location: str, log_id: str) -> None:
        self._log_id = log_id
        self._latest = f"{log_id}.checkpoint"
        # Messages do not repeat a URL, which may hold a password.
        is_url = "://" in location
        self._name = "the location for copies" if is_url else os.path.expanduser(location)
        if not location.strip() or re.match(r"\w+:/(?!/)", location):
            raise GatewayError("Copies go to a folder, or a URL such as s3://BUCKET/FOLDER.")
        with self._explained():
            self._files = BlobStore(location)
        self.latest_name = f"{self._latest} in {self._name}"

    def latest(self) -> Checkpoint | None:
        with self._explained():
            note = self._files.read(self._latest)
        return None if note is None else read_checkpoint(io.BytesIO(note), self.latest_name)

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
            # Storage that keeps each file for good refuses even the same bytes again.
            if self._files.read(name) != (note := checkpoint.note.encode()):
                self._files.write(name, note)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlobStoreFailure as error:
            raise GatewayError(
                f"Checkpoints cannot be kept in {self._name}: {error}. Check that it can be "
                "read and written, then try again."
            ) from error
