"""Counts of actions by block of ids, so that totals and searches skip most of a long log.

A block holds the ids that are equal once `shift` bits are dropped. Each block is made of 16 of the
next size. Blocks are of ids rather than of times, since a log's clock may have jumped.
"""

import collections
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from wal_gateway.records.states import Phase
from wal_gateway.store.sql import placeholders

SHIFTS = (22, 18, 14, 10)
END = 2**62
# In the place of a principal. No name is stored as bytes.
_EVERYONE = b""


class Counted(NamedTuple):
    """An action, as far as it is counted."""

    id: int
    at: int
    principal: str
    tool: str
    decision: str
    phase: str


@attrs.frozen(kw_only=True)
class Filter:
    """`tool` and `target` are globs, and `run` is the seq at which a run began."""

    run: int | None = None
    principal: str | None = None
    tool: str | None = None
    target: str | None = None
    decision: str | None = None
    phases: Sequence[str] | None = None
    since: int = 0
    until: int = END

    def conditions(self, *, of_counts: bool = False) -> tuple[str, list[Any]]:
        tests: dict[str, Any] = {
            "principal = ?": _EVERYONE if of_counts and self.principal is None else self.principal,
            "tool GLOB ?": self.tool,
            "decision = ?": self.decision,
        }
        if not of_counts:
            tests |= {"run = ?": self.run, "target IS NOT NULL AND target GLOB ?": self.target}
            tests |= {"at >= ?": self.since, "at < ?": self.until}
        given = {test: value for test, value in tests.items() if value is not None}
        sql, values = " AND ".join(given), list(given.values())
        if self.phases is None:
            return sql, values
        # SQLite finds no plan that uses a given index for an empty list.
        phases = self.phases or [""]
        return f"{sql} AND phase IN {placeholders(phases)}", [*values, *phases]

    @property
    def own_index(self) -> str | None:
        """There are too many runs and targets to count by, so their actions are read one by one."""
        if self.run is not None:
            return "actions_by_run"
        return None if self.target is None else "actions_by_target"


def recount(db: sqlite3.Connection, gone: Iterable[Counted], added: Sequence[Counted]) -> None:
    """`gone` holds the former state of those of `added` that were counted before."""
    changes: collections.Counter[tuple[Any, ...]] = collections.Counter()
    times: dict[int, list[int]] = collections.defaultdict(list)
    for action in gone:
        changes[action.id >> SHIFTS[-1], *action[2:]] -= 1
    for action in added:
        changes[action.id >> SHIFTS[-1], *action[2:]] += 1
        times[action.id >> SHIFTS[-1]].append(action.at)
    rows: collections.Counter[tuple[Any, ...]] = collections.Counter()
    spans = []
    for shift in SHIFTS:
        larger = shift - SHIFTS[-1]
        spans += [(shift, block >> larger, min(at), max(at)) for block, at in times.items()]
        for (block, principal, *rest), change in changes.items():
            rows[shift, principal, block >> larger, *rest] += change
            rows[shift, _EVERYONE, block >> larger, *rest] += change
    db.executemany(
        "INSERT INTO action_counts VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET actions = actions + excluded.actions",
        [(*key, change) for key, change in rows.items() if change],
    )
    db.executemany(
        "INSERT INTO action_blocks VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "first_at = min(first_at, excluded.first_at), last_at = max(last_at, excluded.last_at)",
        spans,
    )


def redate(db: sqlite3.Connection, now: int) -> None:
    """As the store does, when a clock that was fast has come back."""
    db.execute("UPDATE actions SET at = ?1 WHERE at > ?1", (now,))
    sql = "UPDATE action_blocks SET first_at = min(first_at, ?1), last_at = ?1 WHERE last_at > ?1"
    db.execute(sql, (now,))


def totals(db: sqlite3.Connection, wanted: Filter) -> Iterator[tuple[str, Phase, int]]:
    """Numbers to add up, each with a decision and a phase."""
    if wanted.own_index:
        yield from _count_rows(db, wanted, 0, END)
        return
    sql, values = wanted.conditions(of_counts=True)
    for shift, block, is_within in _blocks(db, wanted, END, splits_all=False):
        if is_within:
            yield from db.execute(
                "SELECT decision, phase, actions FROM action_counts "
                f"WHERE shift = ? AND block = ? AND {sql}",
                (shift, block, *values),
            )
        else:
            yield from _count_rows(db, wanted, block << shift, (block + 1) << shift)


def newest_first(db: sqlite3.Connection, wanted: Filter, before: int, most: int) -> list[int]:
    ranges: Iterable[tuple[int, int]] = [(0, before)]
    if not wanted.own_index:
        blocks = _blocks(db, wanted, before, splits_all=True)
        ranges = ((block << shift, min((block + 1) << shift, before)) for shift, block, _ in blocks)
    found: list[int] = []
    for first, end in ranges:
        sql, values = _rows(wanted, first, end)
        query = f"SELECT id {sql} ORDER BY id DESC LIMIT ?"
        found += [id for (id,) in db.execute(query, (*values, most - len(found)))]
        if len(found) == most:
            break
    return found


def _rows(wanted: Filter, first: int, end: int) -> tuple[str, list[Any]]:
    sql, values = wanted.conditions()
    index = f"INDEXED BY {wanted.own_index}" if wanted.own_index else "NOT INDEXED"
    return f"FROM actions {index} WHERE id >= ? AND id < ? AND {sql}", [first, end, *values]


def _count_rows(db: sqlite3.Connection, wanted: Filter, first: int, end: int) -> sqlite3.Cursor:
    sql, values = _rows(wanted, first, end)
    return db.execute(f"SELECT decision, phase, count(*) {sql} GROUP BY decision, phase", values)


def _blocks(
    db: sqlite3.Connection, wanted: Filter, before: int, *, splits_all: bool
) -> Iterator[tuple[int, int, bool]]:
    """The blocks that may hold a match, newest first, and whether each is within the times.

    A block that is not is split, down to the smallest size.
    """
    sql, values = wanted.conditions(of_counts=True)
    query = (
        "SELECT block, first_at >= ? AND last_at < ? FROM action_blocks b "
        "WHERE shift = ? AND block >= ? AND block < ? AND last_at >= ? AND first_at < ? "
        "AND EXISTS (SELECT 1 FROM action_counts WHERE shift = b.shift AND block = b.block "
        f"AND actions > 0 AND {sql}) ORDER BY block DESC"
    )

    def among(level: int, first: int, end: int) -> Iterator[tuple[int, int, bool]]:
        shift, times = SHIFTS[level], (wanted.since, wanted.until)
        blocks = first >> shift, ((min(end, before) - 1) >> shift) + 1
        for block, within in db.execute(
            query, (*times, shift, *blocks, *times, *values)
        ).fetchall():
            if shift == SHIFTS[-1] or (within and not splits_all):
                yield shift, block, within
            else:
                yield from among(level + 1, block << shift, (block + 1) << shift)

    return among(0, 0, END)
