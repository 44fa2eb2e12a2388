"""Adds a batch of records to the index. Rows are changed in memory, and each is written once."""

import collections
import functools
import itertools
import json
import sqlite3
from typing import Any

import orjson

from wal_gateway.queries.index import action_counts
from wal_gateway.queries.index.schema import (
    ALL_TIME,
    BUCKET_SECONDS,
    HOUR_MICROS,
    NOT_ENFORCED,
    RUN_BLOCK_SHIFT,
    IndexedAction,
    IndexedRun,
    Rank,
    counted_as,
    storable,
)
from wal_gateway.records import kinds, states
from wal_gateway.records.kinds import HostEvent
from wal_gateway.records.record import MalformedRecord, Record, ascii_json, decode
from wal_gateway.records.retention_kinds import Erased
from wal_gateway.store.transaction import DamagedRecord

# The kinds that count as a run's own activity.
_OF_A_RUN = ("run.", "context.", "tool.", "policy.", "approval.", "recovery.")
# The answers to a repeat that hand over a result or an exception's text.
_HANDED_OVER = ("result", "already_done", "failure")
# SQLite opens a table and its indexes once for each statement.
_ROWS_A_STATEMENT = 64
_STEP_FIELDS = (
    "decision", "policy_rule", "policy_digest", "reason", "enforced", "outcome", "duration_millis",
    "error_type", "answer", "hook", "verdict", "by",
)  # fmt: skip


def add_records(db: sqlite3.Connection, records: list[tuple[int, bytes]]) -> None:
    batch = _Batch(db)
    for seq, raw in records:
        try:
            batch.add(_decode(raw))
        except (MalformedRecord, states.IllegalStep) as error:
            raise DamagedRecord(seq, str(error)) from error
        except LookupError as error:
            raise DamagedRecord(seq, "it names a run or an action that never began") from error
    batch.write()


def _decode(raw: bytes) -> Record:
    try:
        return decode(raw, orjson.loads)
    except MalformedRecord:  # orjson reads neither a lone surrogate nor an integer beyond 64 bits
        return decode(raw)


class _Batch:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._runs: dict[str, IndexedRun] = {}
        self._stored_facets: dict[str, frozenset[int]] = {}
        self._run_of_entry: dict[int, str] = {}
        self._entries: list[tuple[int, int, int]] = []
        self._exits: list[tuple[int, str, int]] = []
        self._seqs_of_run: dict[str, list[int]] = collections.defaultdict(list)
        self._actions: dict[int, IndexedAction] = {}
        self._counted_before: list[action_counts.Counted] = []
        self._items: list[tuple[Any, ...]] = []
        # By minute, subject, result and reason.
        self._durations: dict[tuple[Any, ...], list[int | None]] = collections.defaultdict(list)
        self._charged: dict[tuple[str, str], int] = {}
        self._spent: dict[tuple[str, int, str], float] = collections.defaultdict(float)
        self._last_policy: str | None = None

    def add(self, record: Record) -> None:
        body, run_id = record.body, record.run_id
        if isinstance(body, HostEvent):
            self._count(record, body.family, body.result_code or "", "", body.duration_millis)
        elif isinstance(body, kinds.ClockJumped) and body.fast_since is not None:
            action_counts.redate(self._db, record.time)
            for action in self._actions.values():
                action.time = min(action.time, record.time)
        elif isinstance(body, kinds.PolicyLoaded | kinds.Decided):
            self._last_policy = body.policy_digest
        elif isinstance(body, Erased):
            erasure = record.unix_millis, ascii_json(body.by)
            self._put("erasures", [(b, record.seq, a, *erasure) for a, b in body.ranges])
        if run_id is None:
            return
        self._seqs_of_run[run_id].append(record.seq)
        if not record.kind.startswith(_OF_A_RUN):
            return
        if isinstance(body, kinds.RunEntered):
            self._enter(record, run_id, body)
        run = self._run(run_id)
        run.last_at = record.wall
        if isinstance(body, kinds.Intent):
            self._actions[record.seq] = IndexedAction(
                record.seq, run_id, run.last_at, record.time, body.tool, body.target, body.effect,
                body.parent_step, caller=run_id,
            )  # fmt: skip
            self._item(record, run, "action", body.effect)
            self._count(record, record.kind)
        elif record.action_id is not None and (step := states.step_of(body)):
            self._advance(record, self._action(record.action_id), *step)
        elif isinstance(body, kinds.RunLeft):
            run.open_entries -= 1
            if body.entry == run.last_entry:
                run.cut_off = body.ending != "finished"
            self._exits.append((record.wall, body.ending, body.entry))
        elif isinstance(body, kinds.ContextAdded):
            self._item(
                record,
                run,
                "context",
                name=storable(body.context_id),
                content_hash=body.content_hash,
                result_hash=body.crlf_hash,
                rank=Rank.TRUSTED_CONTEXT if body.trusted else Rank.LABELLED,
                detail=[body.source, body.trusted],
            )
        elif isinstance(body, kinds.Repeated):
            answer = "result_withheld" if body.withheld else body.answer
            rank = _rank(body.labels) if answer in _HANDED_OVER else None
            self._item(record, run, "repeat", answer, rank=rank, detail=body.labels)

    def _enter(self, record: Record, run_id: str, entered: kinds.RunEntered) -> None:
        try:
            run = self._run(run_id)
        except LookupError:
            parent = None if entered.parent_entry is None else self._run_at(entered.parent_entry)
            root, root_id = (parent.root, parent.root_id) if parent else (record.seq, run_id)
            run = self._runs[run_id] = IndexedRun(
                record.seq, run_id, entered.principal, parent.id if parent else None,
                entered.parent_step, root, root_id, record.wall,
            )  # fmt: skip
            self._item(record, run, "run")
        run.open_entries += 1
        run.last_entry = record.seq
        self._run_of_entry[record.seq] = run_id
        self._entries.append((record.seq, run.seq, record.wall))

    def _advance(
        self, record: Record, action: IndexedAction, step: states.Step, attempt: int | None
    ) -> None:
        body = record.body
        action.progress = states.advance(action.progress, step, attempt)
        if isinstance(body, kinds.Decided):
            action.decision = body.decision
            self._count(record, record.kind, body.decision, body.reason)
            if not body.enforced:
                self._count(record, NOT_ENFORCED, body.decision)
        elif isinstance(body, kinds.Started):
            action.labels = body.labels
            for limit, bucket, amount in body.charges or ():
                self._charged[limit, bucket] = record.seq
                for hour in (record.time // HOUR_MICROS, ALL_TIME):
                    self._spent[limit, hour, bucket] += float(amount)
            if body.entry is not None and (caller := self._run_at(body.entry)).id != action.caller:
                action.caller = caller.id
                self._item(record, caller, "adopted", action.effect)
        elif isinstance(body, kinds.Ended):
            is_awaited = not any(
                each[2] == "time_out" and each[3] == attempt for each in action.steps
            )
            # An attempt that outlasts its timeout has two outcomes, and is timed by the first.
            duration = body.duration_millis if is_awaited else None
            self._count(record, record.kind, body.outcome, "", duration)
            if not (body.retrying or body.still_running):
                self._result(record, action, body.outcome, is_awaited)
        elif isinstance(body, kinds.HookEnded | kinds.Resolved) and body.result_hash:
            self._result(record, action, "succeeded", is_awaited=False)
        kept = {name: getattr(body, name) for name in _step_fields(record.kind)}
        action.steps.append((record.seq, record.wall, step, attempt, record.kind, kept))

    def _result(
        self, record: Record, action: IndexedAction, outcome: str, is_awaited: bool
    ) -> None:
        self._item(
            record,
            self._run(action.caller),
            "result" if is_awaited else "withheld",
            outcome,
            content_hash=getattr(record.body, "content_hash", None),
            result_hash=getattr(record.body, "result_hash", None),
            rank=_rank(action.labels) if is_awaited else None,
            detail=action.labels,
        )

    def _item(
        self,
        record: Record,
        run: IndexedRun,
        type: str,
        code: str | None = None,
        *,
        name: str | None = None,
        content_hash: str | None = None,
        result_hash: str | None = None,
        rank: int | None = None,
        detail: list[Any] | None = None,
    ) -> None:
        place = (record.seq, run.root, run.id, record.wall, type, record.action_id)
        stored = ascii_json(detail) if detail else None
        self._items.append((*place, code, name, content_hash, result_hash, rank, stored))

    def _count(
        self,
        record: Record,
        subject: str,
        result: str = "",
        reason: str = "",
        duration: int | None = None,
    ) -> None:
        self._durations[record.unix_millis // 60_000, subject, result, reason].append(duration)

    def _run(self, run_id: str) -> IndexedRun:
        if run_id not in self._runs:
            run = IndexedRun.load(self._stored("SELECT detail FROM runs WHERE id = ?", run_id))
            self._runs[run_id], self._stored_facets[run_id] = run, run.facets()
        return self._runs[run_id]

    def _run_at(self, entry: int) -> IndexedRun:
        if entry not in self._run_of_entry:
            query = "SELECT id FROM entries JOIN runs ON runs.seq = run WHERE entries.seq = ?"
            self._run_of_entry[entry] = self._stored(query, entry)
        return self._run(self._run_of_entry[entry])

    def _action(self, action_id: int) -> IndexedAction:
        if action_id not in self._actions:
            detail = self._stored("SELECT detail FROM actions WHERE id = ?", action_id)
            action = self._actions[action_id] = IndexedAction.load(detail)
            action.time = self._stored("SELECT at FROM actions WHERE id = ?", action_id)
            # `write` counts it again, as it then stands.
            run = self._run(action.run_id)
            run.count(action.tool, counted_as(*action.progress[:2]), -1)
            self._counted_before.append(action.counted(run))
        return self._actions[action_id]

    def _stored(self, query: str, key: int | str) -> Any:
        return self._db.execute(query, (key,)).fetchall()[0][0]

    def write(self) -> None:
        actions = self._actions.values()
        for action in actions:
            self._runs[action.run_id].count(action.tool, counted_as(*action.progress[:2]), 1)
        rows = [action.row(self._runs[action.run_id]) for action in actions]
        self._put("actions", rows)
        counted = [action_counts.Counted(*row[:6]) for row in rows]
        action_counts.recount(self._db, self._counted_before, counted)
        self._put("items", self._items)
        self._write_runs()
        self._write_counts()
        charged = self._charged.items()
        self._put("charged", [(*map(json.dumps, names), seq) for names, seq in charged])
        self._db.executemany(
            "INSERT INTO spent VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
            [
                (json.dumps(limit), hour, json.dumps(bucket), amount)
                for (limit, hour, bucket), amount in self._spent.items()
            ],
        )
        self._put("last_policy", [(1, self._last_policy)] if self._last_policy else [])

    def _write_runs(self) -> None:
        db, runs = self._db, self._runs.values()
        self._put("runs", [run.row() for run in runs])
        db.executemany("INSERT INTO entries (seq, run, at) VALUES (?, ?, ?)", self._entries)
        db.executemany("UPDATE entries SET left_at = ?, ending = ? WHERE seq = ?", self._exits)
        found = self._seqs_of_run.items()
        self._put("run_records", [(storable(id), seqs[0], ascii_json(seqs)) for id, seqs in found])
        stale: list[tuple[int, int]] = []
        fresh: list[tuple[int, int]] = []
        for run in runs:
            was, now = self._stored_facets.get(run.id, frozenset()), run.facets()
            stale += [(facet, run.seq) for facet in was - now]
            fresh += [(facet, run.seq) for facet in now - was]
        db.executemany("DELETE FROM run_facets WHERE facet = ? AND run = ?", stale)
        self._put("run_facets", sorted(fresh))
        changes = collections.Counter((facet, seq >> RUN_BLOCK_SHIFT) for facet, seq in fresh)
        changes.subtract((facet, seq >> RUN_BLOCK_SHIFT) for facet, seq in stale)
        db.executemany(
            "INSERT INTO run_counts VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET runs = runs + excluded.runs",
            [(*place, change) for place, change in changes.items()],
        )
        names = {("principal", run.principal) for run in runs}
        names |= {("tool", action.tool) for action in self._actions.values()}
        db.executemany(
            "INSERT OR IGNORE INTO names VALUES (?, ?, ?)",
            [(sort, name.casefold(), name) for sort, name in names if name.isprintable()],
        )

    def _write_counts(self) -> None:
        rows = []
        for (minute, *codes), durations in self._durations.items():
            timed = [each for each in durations if each is not None]
            figures = (len(durations), len(timed), float(sum(timed)), max(timed, default=0))
            places = [(s * 1000, minute * 60 // s * s * 1000) for s in BUCKET_SECONDS.values()]
            rows += [(*place, *codes, *figures) for place in [(0, 0), *places]]
        self._db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "events = events + excluded.events, timed = timed + excluded.timed, "
            "sum_millis = sum_millis + excluded.sum_millis, "
            "max_millis = max(max_millis, excluded.max_millis)",
            rows,
        )

    def _put(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            values = list(itertools.chain.from_iterable(some))
            self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES {marks}", values)


def _rank(labels: list[str] | None) -> int:
    return Rank.LABELLED if labels else Rank.OTHER


@functools.cache
def _step_fields(kind: str) -> list[str]:
    return [name for name in _STEP_FIELDS if hasattr(kinds.BODY_TYPES[kind], name)]
