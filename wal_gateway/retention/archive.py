"""Moving the oldest records into segments.

Each segment is announced in the log, written, read back and recorded. Only then are its rows
removed, so at every moment each record is in the store, in a recorded segment, or in both.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from wal_gateway.audit import merkle_cache
from wal_gateway.audit.chain import Chain
from wal_gateway.audit.problems import Problem, Progress, unreported
from wal_gateway.audit.scan import check_stored_hash
from wal_gateway.errors import GatewayError
from wal_gateway.records.record import NO_PREVIOUS, Record
from wal_gateway.records.retention_kinds import Archived, Archiving
from wal_gateway.retention import archive_files, batches, claim, rewrite
from wal_gateway.retention.evict import Eviction, Row, stored_rows
from wal_gateway.store import Store
from wal_gateway.store.archive import segments
from wal_gateway.store.archive.reader import digest_of

# An idle log gains only these, and each segment would add more.
_HOUSEKEEPING = ("retention.", "checkpoint.")


@attrs.frozen
class _Cut:
    records: list[Record]
    sealed: dict[int, bytes]
    prev: bytes
    head: bytes


def archive(
    store: Store,
    location: str,
    before: int,
    by: str,
    *,
    update_index: Callable[[Store, Progress], None],
    dry_run: bool = False,
    progress: Progress = unreported,
) -> dict[str, Any]:
    """Archive the records that were written before `before`, on the wall clock."""
    location = archive_files.checked_location(location)
    log = Path(store.name).resolve()
    if "://" not in location and Path(location).resolve().is_relative_to(log):
        raise GatewayError(
            f"{location} is inside the log, so restoring a backup would remove the archive. Name "
            "a folder elsewhere."
        )
    segments.zstd()
    made: list[dict[str, Any]] = []
    with store.reclaimer.alone():
        claim.require_all(store, dry_run=dry_run)
        with store.read() as view:
            through, total = view.index.retention.archived_through(), view.last_seq()
        if not dry_run:
            rewrite.abandon_draft(store)
        eviction = Eviction(store, dry_run)
        for cut in _cuts(store, through, total, before):
            if not dry_run:
                claim.require(store, store.archive.folder(location))
            if not made and not dry_run:
                archive_files.prepare(store.archive.folder(location))
                # So that later checkpoints, proofs and traces will need no archive.
                merkle_cache.catch_up(store, progress)
                update_index(store, progress)
            made.append(_write(store, cut, location, by, dry_run))
            through = cut.records[-1].seq
            eviction.advance(through)
            progress(through, total)
        eviction.advance(through)
        if not dry_run:
            store.reclaimer.shrink()
    return {
        "dry_run": dry_run,
        "location": store.archive.folder(location),
        "segments": made,
        "records": sum(each["last"] - each["first"] + 1 for each in made),
        "archived_through": through,
        "removed": eviction.removed,
        "kept": {reason: eviction.kept[reason] for reason in ("held", "unsettled", "in_use")},
    }


def _cuts(store: Store, after: int, last: int, before: int) -> Iterator[_Cut]:
    """Raises `Problem` if the chain is broken, which an archive must not preserve as sound."""
    with store.read() as view:
        previous = view.index.retention.segment_of(after)
        dating = view.dating()

    def is_old(row: Row) -> bool:
        return dating.time_of(row.seq, row.record.time) < before

    chain = Chain.after(after, bytes.fromhex(previous.head) if previous else NO_PREVIOUS)
    while True:
        with store.read() as view:
            found = stored_rows(view, after, last, segments.MAX_RECORDS, segments.TARGET_BYTES)
            rows = list(itertools.takewhile(is_old, found))
            following = view.stored_after(rows[-1].record.seq, 1) if rows else []
        is_last = len(rows) < len(found) or not rows or rows[-1].record.seq == last
        if is_last and all(row.record.kind.startswith(_HOUSEKEEPING) for row in rows):
            return
        prev = chain.head
        for row in rows:
            if row.seq != (expected := chain.tree.size + 1):
                raise Problem(f"Record {expected} is missing.", expected)
            check_stored_hash(row.seq, row.hash, row.record.raw)
            chain.add(row.record.raw)
        after = chain.tree.size
        for _, raw in following:  # only the next link vouches for the last record
            Chain.after(after, chain.head).add(raw)
        # A policy's text stays in the store, where every later decision can find it.
        sealed = {row.seq: row.sealed for row in rows if row.sealed and row.record.run_id}
        yield _Cut([row.record for row in rows], sealed, prev, chain.head)


def _write(store: Store, cut: _Cut, location: str, by: str, dry_run: bool) -> dict[str, Any]:
    first, last = cut.records[0], cut.records[-1]
    # No name is used twice, not even by a log that was restored from a backup.
    name = f"{first.seq:012}-{last.seq:012}-{os.urandom(4).hex()}"
    raws = [record.raw for record in cut.records]
    packed = segments.pack_records(segments.describe(store.log_id, cut.prev, raws), raws)
    payloads = segments.Payloads(cut.sealed)
    packed_payloads = segments.pack_payloads(archive_files.payloads_header(store, name), payloads)
    if segments.unpack_records(packed)[1] != raws:
        raise Problem("A record holds a line break, which no gateway writes.", first.seq, last.seq)
    sizes = {"bytes": len(packed), "payload_bytes": len(packed_payloads)}
    written = {"first": first.seq, "last": last.seq, "name": None, **sizes}
    if dry_run:
        return written
    folder = store.archive.folder(location)
    batches.append(store, Archiving(location, name))
    archive_files.put(folder, segments.records_file(name), packed)
    archive_files.put(folder, segments.payloads_file(name, 0), packed_payloads)
    action_ids = {record.action_id for record in cut.records}
    archived = Archived(
        by,
        location,
        name,
        first.seq,
        last.seq,
        cut.head.hex(),
        digest_of(packed),
        digest_of(packed_payloads),
        len(cut.sealed),
        first.time,
        sorted(each for each in action_ids if each is not None and each < first.seq),
    )
    batches.append(store, archived)
    return written | {"name": segments.records_file(name)}
