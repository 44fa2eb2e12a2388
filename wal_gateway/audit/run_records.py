"""Finding runs' records, wherever they are kept, through a cache."""

import sqlite3
from collections.abc import Callable, Collection
from typing import TypeVar

from wal_gateway.audit.chain import fields_of
from wal_gateway.audit.merkle_cache import with_cache
from wal_gateway.audit.problems import Progress
from wal_gateway.records.record import compact_json
from wal_gateway.store import Store

T = TypeVar("T")

# Gives the seqs of a run's first so many records, or with -1 of all. None is of a child run.
LookUp = Callable[[str, int], list[int]]

_NAME = "run-records-1"
_SCHEMA = "CREATE TABLE runs (id TEXT, seq INTEGER, PRIMARY KEY (id, seq)) WITHOUT ROWID"


def with_runs(store: Store, use: Callable[[LookUp], T], progress: Progress) -> T:
    """If `use` raises `Problem`, the cache is rebuilt once."""

    def with_look_up(db: sqlite3.Connection, _: int) -> T:
        query = "SELECT seq FROM runs WHERE id = ? ORDER BY seq LIMIT ?"
        return use(lambda run, most: [s for (s,) in db.execute(query, (compact_json(run), most))])

    return with_cache(store, _NAME, _SCHEMA, _absorb, with_look_up, progress)


def catch_up(store: Store, progress: Progress) -> None:
    with_runs(store, lambda look_up: None, progress)


def seqs_of_runs(store: Store, run_ids: Collection[str], progress: Progress) -> list[int]:
    """In order: their own records, and those that their actions left in other runs."""
    seqs = with_runs(store, lambda find: {s for run in run_ids for s in find(run, -1)}, progress)
    for run_id in run_ids:
        with store.read() as view:
            for action_id in view.index.action_ids(run_id=run_id):
                if action_id not in seqs:
                    seqs.update(record.seq for record in view.records_of(action_id))
    return sorted(seqs)


def _absorb(db: sqlite3.Connection, batch: list[tuple[int, bytes]]) -> None:
    runs = ((fields_of(seq, raw).get("run_id"), seq) for seq, raw in batch)
    rows = ((compact_json(run_id), seq) for run_id, seq in runs if run_id is not None)
    db.executemany("INSERT INTO runs VALUES (?, ?)", rows)
