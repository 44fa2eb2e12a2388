"""The metrics that the log proves. Their cost follows what is new or open, not the log's length."""

import collections
import contextlib
import json
import sqlite3
import time
from collections.abc import Iterable

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe import event_pages, vocabulary
from wal_gateway.observe.event import Json
from wal_gateway.observe.metrics import Latency, Metrics
from wal_gateway.observe.record_to_event import POLICY_RESULTS, TOOL_OUTCOMES, Translator, parse
from wal_gateway.policy import compile_stored_cached
from wal_gateway.queries import action_status
from wal_gateway.queries.shared_index import SharedIndex
from wal_gateway.store import Store, View
from wal_gateway.store.derived_index import Progress
from wal_gateway.store.index import limit_totals, rows

BUCKET_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}
MAX_BUCKETS = 2000
# For each limit, so many of the most recently charged runs, principals or targets are weighed.
WEIGHED_PER_LIMIT = 100

# A row of width 0 stands for all time.
_SCHEMA = """
CREATE TABLE counts (width INTEGER, start INTEGER, family TEXT, result TEXT, reason TEXT,
    events INTEGER, timed INTEGER, sum_millis REAL, max_millis INTEGER,
    PRIMARY KEY (width, start, family, result, reason)) WITHOUT ROWID;
CREATE TABLE charged (limit_id TEXT, bucket TEXT, seq INTEGER,
    PRIMARY KEY (limit_id, bucket)) WITHOUT ROWID;
CREATE INDEX charged_lately ON charged (limit_id, seq)
"""
_COUNTED = (b'"tool.intent"', b'"policy.decision"', b'"tool.outcome"', b'"host.event"')


@attrs.frozen
class _Counts:
    """A row is family, result, reason, events, how many were timed, their sum and maximum."""

    rows: list[tuple[str, str, str, int, int, float, int]]

    def events(self, family: str, result: str | None = None, reason: str | None = None) -> int:
        return sum(
            row[3]
            for row in self.rows
            if row[0] == family and result in (None, row[1]) and reason in (None, row[2])
        )

    def outcomes(self, family: str, results: Iterable[str]) -> dict[str, int]:
        return {result: self.events(family, result) for result in results}

    def latency(self, family: str) -> Latency:
        own = [row for row in self.rows if row[0] == family]
        longest = max((row[6] for row in own), default=0)
        return Latency(sum(row[4] for row in own), sum(row[5] for row in own), longest)


def snapshot(store: Store, progress: Progress | None = None) -> Metrics:
    with _TALLIES.up_to_date(store, progress) as db:
        counts = _Counts([row[2:] for row in db.execute("SELECT * FROM counts WHERE width = 0")])
        with store.read() as view:
            # The clock by which calls are decided, which never goes back.
            now = view.reading().time
            live = [owner for owner in view.index.owners().values() if store.is_alive(owner.id)]
            standing = _standing(view, live, action_status.watched(store, view))
            limit_use = _limit_use(db, view, live, now)
    return attrs.evolve(
        standing,
        limit_use=limit_use,
        limits_exceeded=counts.events("policy_decision", reason="limit_exceeded"),
        reconnects=counts.events("lifecycle_transition", "reconnecting"),
        policy_outcomes=counts.outcomes("policy_decision", POLICY_RESULTS.values()),
        tool_outcomes=counts.outcomes("tool_result", TOOL_OUTCOMES),
        inference_outcomes=counts.outcomes("inference_result", vocabulary.OUTCOMES),
        tool_latency=counts.latency("tool_result"),
        inference_latency=counts.latency("inference_result"),
    )


def activity(
    store: Store, *, bucket: str = "hour", buckets: int = 24, until_millis: int | None = None
) -> list[Json]:
    """Calls, decisions, outcomes and latency in each of the last so many buckets, oldest first."""
    if bucket not in BUCKET_SECONDS:
        raise GatewayError(f"bucket is one of {', '.join(BUCKET_SECONDS)}.")
    event_pages.require_count("buckets", buckets, 1, MAX_BUCKETS)
    until = int(time.time() * 1000) if until_millis is None else until_millis
    event_pages.require_count("until_millis", until, 0, vocabulary.MAX_NUMBER)
    width = BUCKET_SECONDS[bucket] * 1000
    newest = until - until % width
    found = {
        start: _Counts([]) for start in range(newest - (buckets - 1) * width, until + 1, width)
    }
    with _TALLIES.up_to_date(store) as db:
        query = "SELECT * FROM counts WHERE width = ? AND start BETWEEN ? AND ?"
        for row in db.execute(query, (width, min(found), newest)):
            found[row[1]].rows.append(row[2:])
    return [
        {
            "start_millis": start,
            "calls": counts.events("tool_proposal"),
            "policy_outcomes": counts.outcomes("policy_decision", POLICY_RESULTS.values()),
            "tool_outcomes": counts.outcomes("tool_result", TOOL_OUTCOMES),
            "tool_latency": attrs.asdict(counts.latency("tool_result")),
        }
        for start, counts in found.items()
    ]


def _standing(
    view: View, live: list[rows.OwnerRow], watched: list[tuple[rows.ActionRow, str]]
) -> Metrics:
    index, alive = view.index, {owner.id for owner in live}
    groups = action_status.grouped(watched)
    return Metrics(
        ready=bool(live),
        stale_policy=any(owner.stale_seq is not None for owner in live),
        active_runs=len({entry.run_id for owner in alive for entry in index.open_entries(owner)}),
        active_calls=len(groups["running"]),
        paused_actions=len(groups["paused"]),
        open_approvals=len(groups["awaiting_approval"]),
        unknown_actions=len(groups["unknown"]),
        quarantined_actions=sum(word == "quarantined" for _, word in watched),
        holding_actions=len(groups["holding"]),
        events_recorded=view.last_seq(),
    )


def _limit_use(
    db: sqlite3.Connection, view: View, live: list[rows.OwnerRow], now: int
) -> float | None:
    """Under the policies of the live gateways. None if their text cannot be read."""
    if not db.execute("SELECT 1 FROM charged LIMIT 1").fetchall():
        return 0.0
    shares = []
    query = "SELECT bucket FROM charged WHERE limit_id = ? ORDER BY seq DESC LIMIT ?"
    for digest in {owner.policy_digest for owner in live if owner.policy_digest}:
        with contextlib.suppress(GatewayError):
            text = view.payload(view.index.policy_seq(digest))
            shares += [0.0] if text else []
            for limit in compile_stored_cached(text).contents.limits if text else ():
                since = None if limit.per_seconds is None else now - round(limit.per_seconds * 1e6)
                for (bucket,) in db.execute(query, (json.dumps(limit.id), WEIGHED_PER_LIMIT)):
                    used = limit_totals.used(view.index, limit.id, json.loads(bucket), since)
                    shares.append(float(used / limit.max) if limit.max else 1.0)
    return max(shares, default=None)


def _absorb(db: sqlite3.Connection, batch: event_pages.Batch) -> None:
    counted = [row for row in batch if any(kind in row[1] for kind in _COUNTED)]
    groups: dict[tuple[int, str, str, str], list[int | None]] = collections.defaultdict(list)
    for event in event_pages.translated(Translator(lambda sort, name: ""), counted):
        minute = event["unix_millis"] // 60_000 * 60_000
        key = (minute, event["family"], event["result_code"] or "", event["reason_code"] or "")
        groups[key].append(event["duration_millis"])
    for (minute, *codes), durations in groups.items():
        timed = [each for each in durations if each is not None]
        figures = (len(durations), len(timed), float(sum(timed)), max(timed, default=0))
        places = [(s * 1000, minute - minute % (s * 1000)) for s in BUCKET_SECONDS.values()]
        db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "events = events + excluded.events, timed = timed + excluded.timed, "
            "sum_millis = sum_millis + excluded.sum_millis, "
            "max_millis = max(max_millis, excluded.max_millis)",
            [(*place, *codes, *figures) for place in [(0, 0), *places]],
        )
    charged = {
        (json.dumps(limit), json.dumps(bucket)): seq
        for seq, raw in batch
        if b'"charges"' in raw
        for limit, bucket, _ in parse(raw).get("charges") or ()
    }
    db.executemany(
        "INSERT OR REPLACE INTO charged VALUES (?, ?, ?)",
        [(*key, seq) for key, seq in charged.items()],
    )


_TALLIES = SharedIndex("metrics-1", _SCHEMA, _absorb)
