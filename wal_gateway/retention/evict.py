"""Removing archived rows from the store, except those that are exempt or still in use."""

import collections
from typing import NamedTuple

from wal_gateway.audit.problems import bad_record
from wal_gateway.audit.scan import decoded
from wal_gateway.authority.deliveries import Needed
from wal_gateway.records import kinds
from wal_gateway.records.record import Record
from wal_gateway.records.retention_kinds import Archived
from wal_gateway.retention import batches
from wal_gateway.retention.exemptions import Exemptions
from wal_gateway.store import Store, Transaction, View


class Row(NamedTuple):
    seq: int
    hash: bytes
    record: Record
    sealed: bytes | None


def stored_rows(view: View, after: int, last: int, most_rows: int, most_bytes: int) -> list[Row]:
    """The store's next rows. They end with the one at which they come to `most_bytes`."""
    found = view.tables.records_and_payloads(after + 1, last, most_rows, most_bytes)
    return [Row(seq, leaf, decoded(seq, raw), data) for seq, leaf, raw, data in found]


class Eviction:
    """One pass from the start of the store, so it also takes what an earlier pass had to leave."""

    def __init__(self, store: Store, dry_run: bool) -> None:
        self._store, self._dry_run = store, dry_run
        self._archive = store.archive.uncached()
        self._after = 0
        # An intent that stays keeps all the records of its action: see `View.records_of`.
        self._staying: dict[int, str] = {}
        self.removed = 0
        self.kept = collections.Counter[str]()

    def advance(self, through: int) -> None:
        while True:
            with self._store.read() as view:
                rows = stored_rows(
                    view, self._after, through, batches.STEP_ROWS, batches.STEP_BYTES
                )
                if not rows:
                    return
                exemptions = Exemptions(view, [row.record for row in rows])
                needed = Needed(view)
                reasons = [
                    self._reason(view, exemptions, row)
                    or ("in_use" if row.record in needed else None)
                    for row in rows
                ]
            free = [row for row, reason in zip(rows, reasons, strict=True) if reason is None]
            if self._dry_run or not free or self._remove(rows, free, exemptions):
                self._after = rows[-1].seq
                self.removed += len(free)
                self.kept.update(filter(None, reasons))

    def _reason(self, view: View, exemptions: Exemptions, row: Row) -> str | None:
        record = row.record
        if record.action_id is None:
            return exemptions.of(record) or ("in_use" if _is_in_use(view, row) else None)
        reason = self._staying.get(record.action_id) or exemptions.of(record)
        if reason is None and record.action_id == row.seq and _is_remembered(view, row.seq):
            reason = "in_use"
        if reason and record.action_id == row.seq:
            self._staying[row.seq] = reason
        return reason

    def _remove(self, rows: list[Row], free: list[Row], exemptions: Exemptions) -> bool:
        """False if an exemption came in between, and nothing was done."""
        self._check_archived(free)
        ranges = list(batches.stretches((row.seq for row in rows), {row.seq for row in free}))

        def remove(transaction: Transaction) -> bool:
            if not exemptions.still_free(transaction, [row.record for row in free]):
                return False
            with_payloads = [row.seq for row in free if row.sealed is not None]
            self._store.remove_payloads(transaction, with_payloads)
            transaction.tables.remove_records(ranges)
            return True

        return batches.commit(self._store, remove)

    def _check_archived(self, rows: list[Row]) -> None:
        """The segment may have been written long ago, so it is read as it is now."""
        segment = None
        for row in rows:
            if segment is None or row.seq > segment.last_seq:
                with self._store.read() as view:
                    segment = view.index.retention.segment_of(row.seq)
                assert segment is not None
            if self._archive.records(segment)[row.seq - segment.id] != row.record.raw:
                raise bad_record(row.seq, "the store's copy differs from the archive's")
            if row.sealed is not None:
                file = self._archive.payloads(segment, exactly=not segment.stale)
                if file.sealed.get(row.seq) != row.sealed:
                    raise bad_record(row.seq, "the archive lacks the payload that the store has")


def _is_remembered(view: View, action_id: int) -> bool:
    """Whether rules may read the action's values, as its run is open."""
    action = view.index.action(action_id)
    return action.remembered and view.index.has_open_entry(view.index.entry(action.entry).root)


def _is_in_use(view: View, row: Row) -> bool:
    """Whether opening the log, a call or a check of the archives reads this record."""
    body = row.record.body
    if isinstance(body, kinds.LogCreated | Archived):
        return True
    if isinstance(body, kinds.Marking):
        return view.index.mark(body.mark[0]) == row.seq
    if row.sealed is None:
        return False
    if row.record.run_id is None:
        return True
    # A trusted context or attributes, which rules may read while its run is open.
    return view.index.has_open_entry(view.index.run(row.record.run_id).root)
