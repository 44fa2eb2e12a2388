"""The index's tables, and the rows that hold more than plain columns.

A *tree* is a run with its child runs. Its `root` is the seq at which its outermost run began.
"""

import functools
import hashlib
import itertools
from collections.abc import Collection, Iterable
from typing import Any, Literal

import attrs

from wal_gateway.observe.record_to_event import parse
from wal_gateway.queries.index.action_counts import Counted
from wal_gateway.records import states
from wal_gateway.records.record import ascii_json

TABLES = """
CREATE TABLE runs (seq INTEGER PRIMARY KEY, id TEXT UNIQUE, root INTEGER, parent TEXT, at INTEGER,
    detail BLOB);
CREATE INDEX runs_by_root ON runs (root);
CREATE INDEX runs_by_time ON runs (at);

-- Each time that a process entered a run.
CREATE TABLE entries (seq INTEGER PRIMARY KEY, run INTEGER, at INTEGER, left_at INTEGER,
    ending TEXT);
CREATE INDEX entries_by_run ON entries (run, seq, left_at);

-- The seqs of the records that name a run, as one JSON list for each batch of the log.
CREATE TABLE run_records (run TEXT, first INTEGER, seqs BLOB, PRIMARY KEY (run, first));

-- A run is filed under each combination of its principal, a tool and a state, and of "any" in the
-- place of each. So a search reads only what it shows, even if it finds nothing.
CREATE TABLE run_facets (facet INTEGER, run INTEGER, PRIMARY KEY (facet, run)) WITHOUT ROWID;
CREATE TABLE names (sort TEXT, folded TEXT, name TEXT, PRIMARY KEY (sort, folded)) WITHOUT ROWID;

-- How many runs each facet has in each block of seqs.
CREATE TABLE run_counts (facet INTEGER, block INTEGER, runs INTEGER, PRIMARY KEY (facet, block))
    WITHOUT ROWID;

-- The plain columns are for filters and totals. `at` is the log's time of the call.
CREATE TABLE actions (id INTEGER PRIMARY KEY, at INTEGER, principal TEXT, tool TEXT, decision TEXT,
    phase TEXT, run INTEGER, target TEXT, detail BLOB);
CREATE INDEX actions_by_run ON actions (run, id, decision, phase, at);
CREATE INDEX actions_by_target ON actions (target) WHERE target IS NOT NULL;

-- See action_counts.py.
CREATE TABLE action_blocks (shift INTEGER, block INTEGER, first_at INTEGER, last_at INTEGER,
    PRIMARY KEY (shift, block)) WITHOUT ROWID;
CREATE TABLE action_counts (shift INTEGER, principal TEXT, block INTEGER, tool TEXT, decision TEXT,
    phase TEXT, actions INTEGER, PRIMARY KEY (shift, principal, block, tool, decision, phase))
    WITHOUT ROWID;

-- What happened in each tree. These are the values of `type`, and what `code` then holds:
--   run       the run was first entered
--   context   content was declared, under the id `name`
--   action    a call made a new action (its effect)
--   adopted   a call started an action that another run had asked for (its effect)
--   repeat    a call was answered from the log (the answer)
--   result    a result or an exception was handed to its caller (the outcome)
--   withheld  a result was recorded that no caller was waiting for (the outcome)
-- Only what a run took in has a `rank`: see Rank. A context's `result_hash` is its `crlf_hash`.
CREATE TABLE items (seq INTEGER PRIMARY KEY, root INTEGER, run TEXT, at INTEGER, type TEXT,
    action INTEGER, code TEXT, name TEXT, content_hash TEXT, result_hash TEXT, rank INTEGER,
    detail BLOB);
CREATE INDEX items_by_root ON items (root);
CREATE INDEX steps_by_root ON items (root, seq, type, run)
    WHERE type NOT IN ('result', 'withheld');
CREATE INDEX items_by_rank ON items (root, rank, seq DESC) WHERE rank IS NOT NULL;
CREATE INDEX writes_by_root ON items (root) WHERE code IN ('write', 'idempotent');
CREATE INDEX items_by_action ON items (action) WHERE type IN ('result', 'withheld', 'repeat');
CREATE INDEX items_by_name ON items (name, content_hash) WHERE name IS NOT NULL;
CREATE INDEX items_by_content ON items (substr(content_hash, 1, 16)) WHERE content_hash IS NOT NULL;
CREATE INDEX items_by_result ON items (substr(result_hash, 1, 16)) WHERE result_hash IS NOT NULL;

-- `subject` is a kind of record or a family of host events. A row of width 0 stands for all time.
CREATE TABLE counts (width INTEGER, start INTEGER, subject TEXT, result TEXT, reason TEXT,
    events INTEGER, timed INTEGER, sum_millis REAL, max_millis INTEGER,
    PRIMARY KEY (width, start, subject, result, reason)) WITHOUT ROWID;

-- When each bucket of each limit was last charged. Both names are JSON.
CREATE TABLE charged (limit_id TEXT, bucket TEXT, seq INTEGER,
    PRIMARY KEY (limit_id, bucket)) WITHOUT ROWID;

-- What each bucket was charged in each hour of the log's time, and under ALL_TIME in all of them.
-- Refunds are left out, so a sum of these is at least what the bucket has used.
CREATE TABLE spent (limit_id TEXT, hour INTEGER, bucket TEXT, amount REAL,
    PRIMARY KEY (limit_id, hour, bucket)) WITHOUT ROWID;

-- Its one row is the policy that was last loaded, or that last decided a call.
CREATE TABLE last_policy (id INTEGER PRIMARY KEY, digest TEXT);

-- Each stretch of records whose payloads were erased, with when and, as JSON, by whom.
CREATE TABLE erasures (last INTEGER, seq INTEGER, first INTEGER, unix_millis INTEGER, name BLOB,
    PRIMARY KEY (last, seq)) WITHOUT ROWID
"""

# Conditions on `items`. SQLite uses a partial index only if a query repeats its very words.
TAKEN_IN = "rank IS NOT NULL"
WRITE = "code IN ('write', 'idempotent')"
READ = "code = 'read'"
STEP = "type NOT IN ('result', 'withheld')"
ANSWER = "type IN ('result', 'withheld', 'repeat')"
RESULT = f"{ANSWER} AND type <> 'repeat'"
# Without the +, SQLite would put :key in the column's place, and so miss the index of prefixes.
_HAS_HASH = "{0} IS NOT NULL AND substr({0}, 1, 16) = substr(:key, 1, 16) AND +{0} = :key"
HAS_CONTENT_HASH = _HAS_HASH.format("content_hash")
HAS_RESULT_HASH = _HAS_HASH.format("result_hash")

BUCKET_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}
HOUR_MICROS, ALL_TIME = 3600 * 10**6, -1
# The subject under which `counts` has the decisions of observe mode a second time.
NOT_ENFORCED = "not enforced"

DECISIONS = ("allow", "ask", "deny", "not_enforced")
RUN_BLOCK_SHIFT = 14

ANY = ""
RunState = Literal["open", "finished", "cut_off"]
RUN_STATES = ("open", "finished", "cut_off")
ACTION_STATES = (
    "awaiting_approval", "denied", "failed", "quarantined",
    "not_started", "started_unknown", "completed",
)  # fmt: skip


class Rank:
    """The order in which to show what a run took in, where there is no room for all."""

    LABELLED, TRUSTED_CONTEXT, OTHER = range(3)


@attrs.define
class IndexedRun:
    seq: int
    id: str
    principal: str
    parent: str | None
    parent_step: int | str | None
    root: int
    root_id: str
    at: int
    last_at: int = 0
    last_entry: int = 0
    open_entries: int = 0
    cut_off: bool = False
    # For each tool, how many of its actions are in each state. ANY counts them all.
    tools: dict[str, dict[str, int]] = attrs.Factory(dict)

    @classmethod
    def load(cls, detail: bytes) -> "IndexedRun":
        return cls(*parse(detail))

    def row(self) -> tuple[Any, ...]:
        detail = ascii_json(attrs.astuple(self, recurse=False))
        return self.seq, self.id, self.root, self.parent, self.at, detail

    @property
    def state(self) -> RunState:
        return "open" if self.open_entries else "cut_off" if self.cut_off else "finished"

    def lose(self, entries: Collection[int]) -> None:
        """As recovery will record it, for open entries whose process has died."""
        self.open_entries = max(self.open_entries - len(entries), 0)
        self.cut_off = self.cut_off or self.last_entry in entries

    def count(self, tool: str, action_states: Iterable[str], change: int) -> None:
        counts = self.tools.setdefault(tool, {})
        for state in action_states:
            if count := counts.pop(state, 0) + change:
                counts[state] = count

    def tools_and_states(self) -> frozenset[tuple[str, str]]:
        own = self.state
        pairs = [(ANY, ANY), (ANY, own)]
        for tool, counts in self.tools.items():
            pairs += itertools.product((ANY, tool.casefold()), (own, *counts))
        return frozenset(pairs)

    def facets(self) -> frozenset[int]:
        pairs = self.tools_and_states()
        return _facets(ANY, pairs) | _facets(self.principal.casefold(), pairs)


@attrs.define
class IndexedAction:
    id: int
    run_id: str
    # On the wall clock, and in the log's time.
    at: int
    time: int
    tool: str
    target: str | None
    effect: str
    parent_step: int | str | None
    # The run that waits for its result.
    caller: str
    progress: states.Progress = attrs.field(default=states.Progress())
    decision: str | None = None
    # What its result puts on that run.
    labels: list[str] | None = None
    # Each is a seq, a time, a step, the attempt that it names, a kind and some of its fields.
    steps: list[tuple[int, int, str, int | None, str, dict[str, Any]]] = attrs.Factory(list)

    @classmethod
    def load(cls, detail: bytes) -> "IndexedAction":
        action = cls(*parse(detail))
        action.progress = states.Progress(*action.progress)
        return action

    @property
    def last_decision(self) -> tuple[str | None, str | None]:
        """One of DECISIONS, and the rule that gave it."""
        for *_, kept in reversed(self.steps):
            if "decision" in kept:
                counts = kept["enforced"] or kept["decision"] == "allow"
                return kept["decision"] if counts else "not_enforced", kept["policy_rule"]
        return None, None

    def counted(self, run: IndexedRun) -> Counted:
        names = storable(run.principal), storable(self.tool)
        return Counted(self.id, self.time, *names, self.last_decision[0] or "", self.progress.phase)

    def row(self, run: IndexedRun) -> tuple[Any, ...]:
        facts = (self.id, self.run_id, self.at, self.time, self.tool, self.target, self.effect)
        rest = (self.parent_step, self.caller, [*self.progress], self.decision, self.labels)
        detail = ascii_json((*facts, *rest, self.steps))
        return *self.counted(run), run.seq, self.target and storable(self.target), detail


@functools.cache
def counted_as(phase: states.Phase, disposition: states.Disposition) -> frozenset[str]:
    """The states under which a search finds an action."""
    return frozenset({states.STATES[phase], phase, disposition}.intersection(ACTION_STATES) | {ANY})


@functools.lru_cache(maxsize=16384)
def facet(principal: str, tool: str, state: str) -> int:
    named = ascii_json([principal, tool, state])
    return int.from_bytes(hashlib.blake2b(named, digest_size=8).digest(), signed=True)


@functools.lru_cache(maxsize=1024)
def _facets(principal: str, pairs: frozenset[tuple[str, str]]) -> frozenset[int]:
    return frozenset(facet(principal, *pair) for pair in pairs)


def storable(name: str) -> str:
    """A name may hold lone surrogates, which SQLite would refuse."""
    return name if name.isascii() else name.encode("utf-8", "backslashreplace").decode()
