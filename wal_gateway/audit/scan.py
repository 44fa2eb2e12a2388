"""Reading a whole log, from its archives and its store, with each record checked on the way.

No index is used, so this also serves to check the indexes and to rebuild them.
"""

import contextlib
from collections.abc import Iterator

from wal_gateway.audit.chain import Chain
from wal_gateway.audit.problems import Problem, bad_record
from wal_gateway.records.record import MalformedRecord, Record, decode, leaf_hash
from wal_gateway.records.retention_kinds import Archived
from wal_gateway.store import View
from wal_gateway.store.archive import segments
from wal_gateway.store.archive.reader import Archive, DamagedArchive
from wal_gateway.store.index import retention
from wal_gateway.store.index.rows import SegmentRow

_MENTION = f'"kind":"{Archived.kind}"'.encode()


def walk(view: View, archive: Archive, chain: Chain) -> Iterator[Record]:
    """Every record in order, once `chain` has had it."""
    stored = view.tables.records()
    row = next(stored, None)
    # The actions whose intents are archived and still in the store, as all their records must be.
    kept: set[int] = set()
    for segment in _recorded_segments(view):
        for record in _archived(archive, segment, chain):
            if row is not None and row[0] == record.seq:
                if row[1:] != (record.action_id, chain.head, record.raw):
                    raise bad_record(record.seq, "the store's copy differs from the archive's")
                if record.action_id == record.seq:
                    kept.add(record.seq)
                row = next(stored, None)
            elif record.action_id in kept:
                raise bad_record(record.seq, "the store has its action's intent, and lacks it")
            yield record
    while row is not None:
        seq, action_id, stored_hash, raw = row
        if seq != (expected := chain.tree.size + 1):
            raise Problem(f"Record {expected} is missing.", expected)
        check_stored_hash(seq, stored_hash, raw)
        chain.add(raw)
        record = decoded(seq, raw)
        if record.action_id != action_id:
            raise bad_record(seq, "it is filed under another action than its own")
        yield record
        row = next(stored, None)


def decoded(seq: int, raw: bytes) -> Record:
    try:
        return decode(raw)
    except MalformedRecord as error:
        raise bad_record(seq, str(error)) from None


def check_stored_hash(seq: int, stored_hash: bytes, raw: bytes) -> None:
    if leaf_hash(raw) != stored_hash:
        raise bad_record(seq, "its bytes do not match the hash that was stored with them")


def _recorded_segments(view: View) -> list[SegmentRow]:
    """The records that describe segments never leave the store."""
    found: list[SegmentRow] = []
    for seq, stored_hash, raw in view.tables.records_outside_actions():
        if _MENTION in raw and isinstance(body := decoded(seq, raw).body, Archived):
            check_stored_hash(seq, stored_hash, raw)
            if body.first != (first := found[-1].last_seq + 1 if found else 1):
                raise Problem(
                    f"The store has lost the record that says where the records from {first} on "
                    f"are archived, or record {seq} was changed.",
                    first,
                    seq,
                )
            found.append(retention.segment_row(seq, body))
    return found


def _archived(archive: Archive, segment: SegmentRow, chain: Chain) -> Iterator[Record]:
    try:
        records = archive.records(segment)
    except DamagedArchive as damaged:
        try:  # what still unpacks can tell which record it is
            with contextlib.suppress(segments.MalformedFile):
                for raw in segments.unpack_records(damaged.data)[1]:
                    chain.add(raw)
        except Problem as found:
            raise Problem(f"{found} {damaged}", found.seq, found.last_seq) from None
        raise Problem(str(damaged), segment.id, segment.last_seq) from None
    for seq, raw in enumerate(records, segment.id):
        chain.add(raw)
        yield decoded(seq, raw)
