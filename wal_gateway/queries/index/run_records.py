"""Finds runs' records, archived or not. Proofs and retention are handed these functions."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.problems import Problem, Progress, bad_record
from wal_gateway.queries.index import IndexUnusable, discard_index, open_index
from wal_gateway.queries.index.schema import storable
from wal_gateway.store import Store
from wal_gateway.store.transaction import DamagedRecord

T = TypeVar("T")


def update_index(store: Store, progress: Progress) -> None:
    _with_index(store, lambda db: None, progress)


def records_of_run(
    store: Store, run_id: str, limit: int, progress: Progress
) -> list[tuple[int, bytes]]:
    """A run's first records, and none of a child run's, as (seq, stored bytes)."""

    def find(db: sqlite3.Connection) -> list[tuple[int, bytes]]:
        seqs = list(itertools.islice(_seqs(db, run_id), limit))
        records = [
            record
            for seq in seqs
            for batch in store.batches_after(seq - 1, seq)
            for record in batch
        ]
        if any(fields_of(*record).get("run_id") != run_id for record in records):
            raise Problem("The records changed while they were read. Run `wal-gateway verify`.")
        return records

    return _with_index(store, find, progress)


def seqs_of_runs(store: Store, run_ids: Collection[str], progress: Progress) -> list[int]:
    """In order: their own records, and those that their actions left in other runs."""
    seqs = _with_index(store, lambda db: {s for run in run_ids for s in _seqs(db, run)}, progress)
    for run_id in run_ids:
        with store.read() as view:
            for action_id in view.index.action_ids(run_id=run_id):
                if action_id not in seqs:
                    seqs.update(record.seq for record in view.records_of(action_id))
    return sorted(seqs)


def _seqs(db: sqlite3.Connection, run_id: str) -> Iterator[int]:
    query = "SELECT seqs FROM run_records WHERE run = ? ORDER BY first"
    for (seqs,) in db.execute(query, (storable(run_id),)).fetchall():
        yield from json.loads(seqs)


def _with_index(store: Store, use: Callable[[sqlite3.Connection], T], progress: Progress) -> T:
    """A fault may be the index's own, so it counts only if it outlasts a rebuild."""
    # A TypeError or a ValueError comes of a damaged cell.
    faults = (IndexUnusable, DamagedRecord, Problem, TypeError, ValueError)
    with contextlib.suppress(*faults), open_index(store, progress) as db:
        return use(db)
    discard_index(store)
    try:
        with open_index(store, progress) as db:
            return use(db)
    except DamagedRecord as error:
        raise bad_record(error.seq, error.why) from error
