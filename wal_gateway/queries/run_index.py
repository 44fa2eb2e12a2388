"""The index behind the console's search for runs.

A run is posted under each combination of its principal, a tool and a state, and of "any" in the
place of each. So a search reads only what it shows, even if it finds nothing.
"""

import collections
import functools
import hashlib
import itertools
import json
import sqlite3

import attrs

from wal_gateway.queries.shared_index import SharedIndex
from wal_gateway.records import kinds, states
from wal_gateway.records.record import MalformedRecord, Record, compact_json, decode
from wal_gateway.store.transaction import DamagedRecord

ANY = ""
RUN_STATES = ("open", "finished", "cut_off")
ACTION_STATES = (
    "awaiting_approval", "denied", "failed", "quarantined",
    "not_started", "started_unknown", "completed",
)  # fmt: skip

# `notable` is what a tree of runs took in that must not be crowded out by ordinary results:
# declared content, and the results of tools that put a label on the run.
_SCHEMA = """
CREATE TABLE runs (seq INTEGER PRIMARY KEY, id TEXT UNIQUE, at INTEGER, detail TEXT);
CREATE INDEX runs_by_time ON runs (at);
CREATE TABLE posts (facet INTEGER, seq INTEGER, PRIMARY KEY (facet, seq)) WITHOUT ROWID;
CREATE TABLE names (sort TEXT, folded TEXT, name TEXT, PRIMARY KEY (sort, folded)) WITHOUT ROWID;
CREATE TABLE entries (seq INTEGER PRIMARY KEY, run TEXT);
CREATE TABLE actions (id INTEGER PRIMARY KEY, detail TEXT);
CREATE TABLE notable (root TEXT, trusted INTEGER, seq INTEGER, labels TEXT,
    PRIMARY KEY (root, trusted, seq)) WITHOUT ROWID;
CREATE TABLE charged (limit_id TEXT, bucket TEXT, seq INTEGER,
    PRIMARY KEY (limit_id, bucket)) WITHOUT ROWID;
CREATE INDEX charged_lately ON charged (limit_id, seq)
"""


@attrs.define
class Run:
    seq: int
    id: str
    principal: str
    root: str
    parent: str | None
    at: int
    last_at: int
    open_entries: int = 0
    cut_off: bool = False
    # For each tool, how many of its actions are in each state. ANY counts them all.
    tools: dict[str, dict[str, int]] = attrs.field(factory=dict)

    @classmethod
    def load(cls, detail: str) -> "Run":
        return cls(*json.loads(detail))

    @property
    def state(self) -> str:
        return "open" if self.open_entries else "cut_off" if self.cut_off else "finished"

    def tools_and_states(self) -> set[tuple[str, str]]:
        pairs = {(ANY, ANY), (ANY, self.state)}
        for tool, counts in self.tools.items():
            for state in (self.state, *(state for state, count in counts.items() if count)):
                pairs.update(((tool.casefold(), state), (ANY, state)))
        return pairs

    def facets(self) -> set[int]:
        combinations = itertools.product((ANY, self.principal.casefold()), self.tools_and_states())
        return {facet(principal, *pair) for principal, pair in combinations}


@attrs.define
class _Action:
    run_id: str
    tool: str
    labels: list[str] | None = None
    progress: states.Progress = attrs.field(factory=states.Progress)

    @classmethod
    def load(cls, detail: str) -> "_Action":
        run_id, tool, labels, progress = json.loads(detail)
        return cls(run_id, tool, labels, states.Progress(*progress))

    def counted_as(self) -> set[str]:
        phase, disposition, *_ = self.progress
        return {states.STATES[phase], phase, disposition}.intersection(ACTION_STATES) | {ANY}


@functools.lru_cache(maxsize=16384)
def facet(principal: str, tool: str, state: str) -> int:
    named = compact_json([principal, tool, state]).encode()
    return int.from_bytes(hashlib.blake2b(named, digest_size=8).digest(), signed=True)


class _Batch:
    """Rows are changed in memory, and each is written once."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._runs: dict[str, Run] = {}
        self._posted: dict[str, set[int]] = collections.defaultdict(set)
        self._actions: dict[int, _Action] = {}

    def absorb(self, record: Record, run_id: str) -> None:
        body = record.body
        if isinstance(body, kinds.RunEntered):
            self._enter(record, run_id, body)
        run = self._run(run_id)
        run.last_at = record.wall
        if isinstance(body, kinds.RunLeft):
            run.open_entries -= 1
            run.cut_off = body.ending != "finished"
        elif isinstance(body, kinds.ContextAdded):
            self._note(run, record.seq, None if body.trusted else ["untrusted"])
        elif isinstance(body, kinds.Repeated) and body.labels:
            self._note(run, record.seq, body.labels)
        elif isinstance(body, kinds.Intent):
            self._actions[record.seq] = action = _Action(run_id, body.tool)
            self._count(action, 1)
        elif record.action_id is not None and (step := states.step_of(body)):
            action = self._action(record.action_id)
            self._count(action, -1)
            action.progress = states.advance(action.progress, *step)
            self._count(action, 1)
            if isinstance(body, kinds.Ended) and action.labels:
                self._note(run, record.seq, action.labels)
            elif isinstance(body, kinds.Started):
                action.labels = body.labels
                for limit, bucket, _ in body.charges or ():
                    charged = (json.dumps(limit), json.dumps(bucket), record.seq)
                    self._db.execute("INSERT OR REPLACE INTO charged VALUES (?, ?, ?)", charged)

    def write(self) -> None:
        db, names = self._db, set()
        for run in self._runs.values():
            was, now = self._posted[run.id], run.facets()
            stale, fresh = ([(each, run.seq) for each in some] for some in (was - now, now - was))
            db.executemany("DELETE FROM posts WHERE facet = ? AND seq = ?", stale)
            db.executemany("INSERT INTO posts VALUES (?, ?)", fresh)
            row = (run.seq, run.id, run.at, compact_json(attrs.astuple(run, recurse=False)))
            db.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", row)
            names |= {("principal", run.principal), *(("tool", tool) for tool in run.tools)}
        db.executemany(
            "INSERT OR IGNORE INTO names VALUES (?, ?, ?)",
            [(sort, name.casefold(), name) for sort, name in names if name.isprintable()],
        )
        db.executemany(
            "INSERT OR REPLACE INTO actions VALUES (?, ?)",
            [
                (action_id, compact_json(attrs.astuple(action, recurse=False)))
                for action_id, action in self._actions.items()
            ],
        )

    def _enter(self, record: Record, run_id: str, entered: kinds.RunEntered) -> None:
        self._db.execute("INSERT INTO entries VALUES (?, ?)", (record.seq, run_id))
        try:
            run = self._run(run_id)
        except LookupError:
            parent = None
            if entered.parent_entry is not None:
                parent = self._one("SELECT run FROM entries WHERE seq = ?", entered.parent_entry)
            root, at = run_id if parent is None else self._run(parent).root, record.wall
            run = Run(record.seq, run_id, entered.principal, root, parent, at, at)
            self._runs[run_id] = run
        run.open_entries += 1

    def _count(self, action: _Action, change: int) -> None:
        counts = self._run(action.run_id).tools.setdefault(action.tool, {})
        for state in action.counted_as():
            if count := counts.pop(state, 0) + change:
                counts[state] = count

    def _note(self, run: Run, seq: int, labels: list[str] | None) -> None:
        row = (run.root, not labels, seq, compact_json(labels or []))
        self._db.execute("INSERT INTO notable VALUES (?, ?, ?, ?)", row)

    def _run(self, run_id: str) -> Run:
        if run_id not in self._runs:
            self._runs[run_id] = Run.load(self._one("SELECT detail FROM runs WHERE id = ?", run_id))
            self._posted[run_id] = self._runs[run_id].facets()
        return self._runs[run_id]

    def _action(self, action_id: int) -> _Action:
        if action_id not in self._actions:
            detail = self._one("SELECT detail FROM actions WHERE id = ?", action_id)
            self._actions[action_id] = _Action.load(detail)
        return self._actions[action_id]

    def _one(self, query: str, key: int | str) -> str:
        return str(self._db.execute(query, (key,)).fetchall()[0][0])


def _absorb(db: sqlite3.Connection, records: list[tuple[int, bytes]]) -> None:
    batch = _Batch(db)
    for seq, raw in records:
        if b'"run_id"' not in raw or b'"kind":"credential.resolved"' in raw:
            continue
        try:
            record = decode(raw)
            if record.run_id is not None and record.kind.startswith(_OF_A_RUN):
                batch.absorb(record, record.run_id)
        except MalformedRecord as error:
            raise DamagedRecord(seq, str(error)) from error
        except LookupError as error:
            raise DamagedRecord(seq, "it names a run or an action that never began") from error
    batch.write()


_OF_A_RUN = ("run.", "context.", "tool.", "policy.", "approval.", "recovery.")
RUN_INDEX = SharedIndex("runs-1", _SCHEMA, _absorb)
