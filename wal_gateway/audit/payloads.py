"""Checking a log's payloads, in its store and its archives, as its records go by."""

import contextlib
from collections.abc import Mapping

from wal_gateway.audit.problems import Problem, bad_record
from wal_gateway.errors import GatewayError
from wal_gateway.records import kinds, values
from wal_gateway.records.keys import DamagedPayload, Keys
from wal_gateway.records.record import Record
from wal_gateway.store import View
from wal_gateway.store.archive.reader import Archive, ArchiveNeeded, DamagedArchive


class PayloadCheck:
    """Without keys, it checks only that what should be there is, and that nothing else is."""

    def __init__(self, view: View, archive: Archive, keys: Keys | None) -> None:
        self._archive, self._keys = archive, keys
        self._rows = view.tables.payloads()
        self._row = next(self._rows, None)
        self._ranges = view.index.retention.erased_ranges()
        self._erased = next(self._ranges, None)
        self._segments = {segment.id: segment for segment in view.index.retention.segments()}
        self._archived: Mapping[int, bytes] = {}
        # A fault that a wrong index would explain as well, so it waits until those are checked.
        self._suspected: GatewayError | None = None

    def add(self, record: Record) -> None:
        seq, copies = record.seq, []
        if self._row is not None and self._row[0] == seq:
            copies.append(self._row[1])
            self._row = next(self._rows, None)
        if seq in self._segments:
            self._load(seq)
        while self._erased is not None and self._erased[1] < seq:
            self._erased = next(self._ranges, None)
        if self._erased is not None and self._erased[0] <= seq:
            if copies:
                self._suspect(bad_record(seq, "its payload was erased, and has been put back"))
            return
        if seq in self._archived:
            copies.append(self._archived[seq])
        if not copies and _digest_in(record) is not None:
            self._suspect(bad_record(seq, "its payload is missing"))
        if self._keys is not None:
            for sealed in copies:
                _check(self._keys, record, sealed)

    def finish(self) -> None:
        if self._suspected is not None:
            raise self._suspected
        if self._row is not None:
            raise Problem(f"The store has a payload for record {self._row[0]}, and no such record.")

    def _load(self, segment_id: int) -> None:
        segment = self._segments[segment_id]
        try:
            self._archived = self._archive.payloads(segment, exactly=not segment.stale).sealed
        except DamagedArchive as damaged:
            self._suspect(Problem(str(damaged), segment.id, segment.last_seq))
        except ArchiveNeeded as needed:
            self._suspect(needed)

    def _suspect(self, fault: GatewayError) -> None:
        self._suspected = self._suspected or fault


def _digest_in(record: Record) -> str | None:
    body = record.body
    if isinstance(body, kinds.Decided):
        return body.facts_hash
    if isinstance(body, kinds.RunEntered):
        return body.attributes_hash
    return getattr(body, "args_hash", None) or getattr(body, "result_hash", None)


def _check(keys: Keys, record: Record, sealed: bytes) -> None:
    try:
        payload = keys.unseal(record.seq, sealed)
    except DamagedPayload:
        raise bad_record(record.seq, "its payload does not decrypt") from None
    if (digest := _digest_in(record)) is None:
        return
    if not isinstance(record.body, kinds.Decided):
        with contextlib.suppress(ValueError):  # what is no value then fails as it stands
            payload = values.canonical(values.load(payload))
    if keys.digest(payload) != digest:
        raise bad_record(record.seq, "its payload does not match its digest")
