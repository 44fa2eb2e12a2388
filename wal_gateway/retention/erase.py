"""Erasing payloads, from the store and from its archives.

A payload leaves the log's answers in the commit that records its erasure. Its bytes then leave
the store's files and the archives. A mark stands in between, so any later `erase` finishes that.
"""

import bisect
import collections
import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import attrs

from wal_gateway.audit.problems import Progress, unreported
from wal_gateway.audit.scan import decoded
from wal_gateway.errors import GatewayError
from wal_gateway.records.record import Record
from wal_gateway.records.retention_kinds import UNSCRUBBED, Erased, Scrubbed
from wal_gateway.retention import archive_files, batches, claim, rewrite
from wal_gateway.retention.exemptions import Exemptions, runs_of
from wal_gateway.retention.legal_hold import require_run
from wal_gateway.store import ArchiveNeeded, Store, Transaction, View
from wal_gateway.store.index import retention
from wal_gateway.store.index.rows import SegmentRow
from wal_gateway.store.tables import last_within

# Gives, in order, the seqs of the records that runs and their actions left.
SeqsOfRuns = Callable[[Store, Collection[str], Progress], list[int]]

_MAX_NAMED_ACTIONS = 100


@attrs.frozen
class Selection:
    """A payload must meet every condition that is set. `before` is on the wall clock."""

    before: int | None = None
    run: str | None = None
    principal: str | None = None


@attrs.frozen
class _Step:
    """Every record with a payload in one stretch of the log."""

    records: list[Record]
    stored: set[int]
    archived: set[int] = attrs.field(factory=set)
    segment: SegmentRow | None = None


def erase(
    store: Store,
    selection: Selection,
    by: str,
    *,
    seqs_of_runs: SeqsOfRuns,
    dry_run: bool = False,
    progress: Progress = unreported,
) -> dict[str, Any]:
    if selection == Selection():
        raise GatewayError("Say what to erase: --older-than AGE, --run ID or --principal NAME.")
    with store.reclaimer.alone():
        claim.require_all(store, dry_run=dry_run)
        erasure = _Erasure(store, selection, by, dry_run, progress)
        # An archive that is out of reach must not keep the rest from being erased.
        failures: list[GatewayError] = []
        erasure.run(seqs_of_runs, failures)
        if not dry_run:
            _scrub(store, failures)
    if failures:
        done = "would be erased" if dry_run else "erased"
        raise GatewayError(
            f"The erasure is not complete ({erasure.payloads:,} payloads {done}). {failures[0]}"
        )
    return {
        "dry_run": dry_run,
        "payloads": erasure.payloads,
        "archived": erasure.archived,
        "kept": {reason: erasure.kept[reason] for reason in ("held", "unsettled")},
        "unsettled_actions": sorted(erasure.unsettled)[:_MAX_NAMED_ACTIONS],
    }


class _Erasure:
    def __init__(
        self, store: Store, selection: Selection, by: str, dry_run: bool, progress: Progress
    ) -> None:
        self._store, self._selection, self._by = store, selection, by
        self._dry_run, self._progress = dry_run, progress
        self._archive = store.archive.uncached()
        with store.read() as view:
            self._last, self._dating = view.last_seq(), view.dating()
            self._segments = view.index.retention.segments()
            self._runs = _selected_runs(view, selection)
        # Where to look, in order; None for everywhere.
        self._seqs: list[int] | None = None
        self.payloads = self.archived = 0
        self.kept = collections.Counter[str]()
        self.unsettled: set[int] = set()

    def run(self, seqs_of_runs: SeqsOfRuns, failures: list[GatewayError]) -> None:
        if self._runs is not None:
            self._seqs = seqs_of_runs(self._store, self._runs, self._progress)
        for segment in self._segments:
            if self._is_old(segment.id, segment.first_ts):
                with _noting(failures):
                    # A segment with no payloads is not fetched.
                    self._sweep(segment.id, segment.last_seq, segment if segment.payloads else None)
        with _noting(failures):
            first = self._segments[-1].last_seq + 1 if self._segments else 1
            self._sweep(first, self._last, None)

    def _sweep(self, first: int, last: int, segment: SegmentRow | None) -> None:
        while (first := self._next_from(first)) <= last:
            step = self._in_segment(first, segment) if segment else self._in_store(first, last)
            if step is None:
                return
            while not self._erase(step):
                pass
            if not self._is_old(step.records[-1].seq, step.records[-1].time):
                return
            first = step.records[-1].seq + 1
            self._progress(first - 1, self._last)

    def _next_from(self, seq: int) -> int:
        if self._seqs is None:
            return seq
        position = bisect.bisect_left(self._seqs, seq)
        return self._seqs[position] if position < len(self._seqs) else self._last + 1

    def _is_old(self, seq: int, time: int) -> bool:
        before = self._selection.before
        return before is None or self._dating.time_of(seq, time) < before

    def _in_store(self, first: int, last: int) -> _Step | None:
        with self._store.read() as view:
            rows = view.tables.records_with_payloads(
                first, last, batches.STEP_ROWS, batches.STEP_BYTES
            )
        return _Step([decoded(*row) for row in rows], {seq for seq, _ in rows}) if rows else None

    def _in_segment(self, first: int, segment: SegmentRow) -> _Step | None:
        file, last = self._archive.payloads(segment), segment.last_seq
        with self._store.read() as view:
            stored = view.tables.payload_sizes(first, last)
            ranges = view.index.retention.erased_between(first, last)
            erased = retention.seqs_in(ranges, first, last)
        archived = {seq for seq in file.sealed if first <= seq <= last} - erased
        # A restored backup does not know of what was erased from the file since.
        forgotten = retention.seqs_in(file.erased, first, last) - erased
        seqs = sorted({*stored, *archived, *forgotten})[: batches.STEP_ROWS]
        if not seqs:
            return None
        last = last_within([(seq, stored.get(seq, 0)) for seq in seqs], batches.STEP_BYTES)
        raws = self._archive.records(segment)
        records = [decoded(seq, raws[seq - segment.id]) for seq in seqs if seq <= last]
        return _Step(records, set(stored), archived, segment)

    def _erase(self, step: _Step) -> bool:
        """False if an exemption came in between, and nothing was done."""
        with self._store.read() as view:
            selected = [record for record in step.records if self._is_selected(view, record)]
            exemptions = Exemptions(view, selected)
            reasons = [(record, exemptions.of(record)) for record in selected]
        free = [record for record, reason in reasons if reason is None]
        seqs = {record.seq for record in free}
        count = len(seqs & (step.stored | step.archived))

        def remove(transaction: Transaction) -> bool:
            if not exemptions.still_free(transaction, free):
                return False
            ranges = list(batches.stretches((record.seq for record in step.records), seqs))
            selection = attrs.asdict(self._selection, filter=lambda _, value: value is not None)
            in_segments = None if step.segment is None else [step.segment.id]
            transaction.append(Erased(self._by, selection, count, ranges, in_segments))
            self._store.remove_payloads(transaction, sorted(seqs & step.stored))
            return True

        if free and not self._dry_run and not batches.commit(self._store, remove):
            return False
        self.payloads += count
        self.archived += len(seqs & step.archived)
        self.kept.update(reason for _, reason in reasons if reason)
        self.unsettled.update(r.action_id or 0 for r, reason in reasons if reason == "unsettled")
        return True

    def _is_selected(self, view: View, record: Record) -> bool:
        """A payload outside any run is a policy's text, which later decisions refer to."""
        if record.run_id is None or not self._is_old(record.seq, record.time):
            return False
        if self._runs is None or record.run_id in self._runs:
            return True
        return not self._runs.isdisjoint(runs_of(view, record))


def _selected_runs(view: View, selection: Selection) -> set[str] | None:
    """With the runs inside them, which are given their data."""
    found = []
    if selection.run is not None:
        found.append(set(view.index.run_and_descendants(require_run(view, selection.run))))
    if (name := selection.principal) is not None:
        found.append(view.index.runs_under(name) if name.isprintable() else set())
        if not found[-1]:
            raise GatewayError(
                f"This log has no run of the principal {name!r}. `wal-gateway log --json` shows "
                "each action's."
            )
    return set.intersection(*found) if found else None


def _scrub(store: Store, failures: list[GatewayError]) -> None:
    with _noting(failures):
        rewrite.abandon_draft(store)
    with store.read() as view:
        if view.index.mark(UNSCRUBBED) is None:
            return
        stale = [segment for segment in view.index.retention.segments() if segment.stale]
    # This comes first, as it outlasts every reader that could count on the old payload files.
    store.reclaimer.scrub()
    for segment in stale:
        with _noting(failures):
            rewrite.rewrite_payloads(store, segment)
    with _noting(failures):
        rewrite.require_no_strays(store)
    if not failures:
        batches.append(store, Scrubbed())


@contextlib.contextmanager
def _noting(failures: list[GatewayError]) -> Iterator[None]:
    try:
        yield
    except (ArchiveNeeded, archive_files.ArchiveFailure) as failure:
        failures.append(failure)
