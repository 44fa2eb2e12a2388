"""Reading archived records and payloads. Each file must have the digest that the log records."""

import hashlib
import os
import re
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.store.archive import segments
from wal_gateway.store.archive.blob_store import BlobStore, BlobStoreFailure
from wal_gateway.store.index.rows import SegmentRow
from wal_gateway.store.prerequisite import Prerequisite

T = TypeVar("T")

ARCHIVE_VARIABLE = "WAL_GATEWAY_ARCHIVE"
_CACHED_FILES = 4


class ArchiveNeeded(LogUnavailable):
    """A segment cannot be read. From `first_available_seq` on, no record needs an archive."""

    def __init__(self, message: str, segment: SegmentRow | None = None) -> None:
        super().__init__(message)
        self.first_available_seq = 0 if segment is None else segment.last_seq + 1


class DamagedArchive(ArchiveNeeded):
    """A file is there, and is not the one that was written."""

    def __init__(self, segment: SegmentRow, path: str, data: bytes) -> None:
        super().__init__(
            f"The archive file {path}, of the records {segment.id} to {segment.last_seq}, is not "
            "as it was written. Keep it as evidence, and put a good copy in its place.",
            segment,
        )
        self.path, self.data = path, data


class Source(Protocol):
    def records(self, segment: SegmentRow) -> list[bytes]: ...
    def payload(self, segment: SegmentRow, seq: int) -> bytes | None: ...


class Archive:
    """A segment is looked for where it was written, and then `elsewhere`."""

    def __init__(self, log_id: str, elsewhere: str | None = None) -> None:
        self._log_id = log_id
        self.elsewhere = elsewhere or os.environ.get(ARCHIVE_VARIABLE) or None
        # Replaced whole, so that threads need no lock.
        self._cache: dict[str, Any] = {}

    def uncached(self) -> "Archive":
        """For a check of the files as they are now."""
        return Archive(self._log_id, self.elsewhere)

    def folder(self, location: str) -> str:
        """Several logs can share a location."""
        return f"{location.rstrip('/')}/{plain_name(self._log_id)}"

    def records(self, segment: SegmentRow) -> list[bytes]:
        def load() -> list[bytes]:
            folder, data = self.find(segment, name := segments.records_file(segment.name))
            if digest_of(data) != segment.digest:
                raise DamagedArchive(segment, f"{folder}/{name}", data)
            return segments.unpack_records(data)[1]

        return self._cached(segment.digest, load)

    def payload(self, segment: SegmentRow, seq: int) -> bytes | None:
        return self.payloads(segment).sealed.get(seq)

    def payloads(self, segment: SegmentRow, *, exactly: bool = False) -> segments.Payloads:
        """A later erasure may have replaced the file. Unless `exactly`, its successor will do,
        since each payload is authenticated and bound to its record."""

        def load() -> segments.Payloads:
            name = segments.payloads_file(segment.name, segment.generation)
            try:
                folder, data = self.find(segment, name)
            except ArchiveNeeded:
                successor = self._successor(segment)
                if successor is None:
                    raise
                if exactly:
                    raise _replaced(segment) from None
                return segments.unpack_payloads(self.find(segment, successor)[1])
            if digest_of(data) != segment.payloads_digest:
                raise DamagedArchive(segment, f"{folder}/{name}", data)
            return segments.unpack_payloads(data)

        return self._cached(f"{segment.payloads_digest} {exactly}", load)

    def find(self, segment: SegmentRow, name: str) -> tuple[str, bytes]:
        """One of a segment's files, and the folder that has it."""
        causes = []
        for folder in self.folders(segment.location):
            try:
                if (data := BlobStore(folder).read(plain_name(name))) is not None:
                    return folder, data
                causes.append(f"{folder}/{name} is not there")
            except BlobStoreFailure as failure:
                causes.append(f"{folder}/{name} cannot be read ({failure})")
        raise ArchiveNeeded(
            f"The records {segment.id} to {segment.last_seq} are archived, and "
            f"{', and '.join(causes)}. Bring the file back, or name the archive's new place in "
            f"{ARCHIVE_VARIABLE}.",
            segment,
        )

    def folders(self, location: str) -> list[str]:
        return list(dict.fromkeys(map(self.folder, filter(None, (location, self.elsewhere)))))

    def _successor(self, segment: SegmentRow) -> str | None:
        for folder in self.folders(segment.location):
            try:
                names = BlobStore(folder).names(f"{segment.name}.payloads-")
            except BlobStoreFailure:
                continue
            own = segments.payloads_file(segment.name, segment.generation)
            if others := [name for name in names if name != own and name[-1].isdigit()]:
                return others[-1]
        return None

    def _cached(self, key: str, load: Callable[[], T]) -> T:
        found: T | None = self._cache.get(key)
        if found is None:
            found = load()
            self._cache = dict([*self._cache.items(), (key, found)][-_CACHED_FILES:])
        return found


class Fetched:
    """What one job has been given from archives, and what it has asked for since."""

    __slots__ = ("_archive", "_payloads", "_records", "wanted")

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.wanted: list[tuple[SegmentRow, bool]] = []
        self._records: dict[int, list[bytes]] = {}
        self._payloads: dict[int, segments.Payloads] = {}

    def records(self, segment: SegmentRow) -> list[bytes]:
        if segment.id not in self._records:
            self.wanted.append((segment, False))
            raise Prerequisite.blocking(self.fetch)
        return self._records[segment.id]

    def payload(self, segment: SegmentRow, seq: int) -> bytes | None:
        if segment.id not in self._payloads:
            self.wanted.append((segment, True))
            raise Prerequisite.blocking(self.fetch)
        return self._payloads[segment.id].sealed.get(seq)

    def fetch(self) -> None:
        """A payload that is out of reach counts as erased, which never lets a call run twice."""
        while self.wanted:
            segment, for_payloads = self.wanted.pop()
            if not for_payloads:
                self._records[segment.id] = self._archive.records(segment)
                continue
            try:
                self._payloads[segment.id] = self._archive.payloads(segment)
            except GatewayError:
                self._payloads[segment.id] = segments.Payloads({})


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def plain_name(name: str) -> str:
    """Names come from the database, which must not be able to name a file elsewhere."""
    return re.sub(r"^\.|[^\w.-]", "_", name) or "_"


def _replaced(segment: SegmentRow) -> ArchiveNeeded:
    return ArchiveNeeded(
        f"The payload file of the archived records {segment.id} to {segment.last_seq} was "
        "replaced by an erasure that this log does not record. If this is a backup of a log "
        "that is still in use, leave it as it is, since they share the archive. If it was restored "
        "in that log's place, run `wal-gateway claim`, and make the erasure again with "
        "`wal-gateway erase`. If neither, the archive was changed.",
        segment,
    )
