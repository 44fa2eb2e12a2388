"""The metrics that the log proves. Their cost follows what is new or open, not the log's length."""

import contextlib
import sqlite3
import time
from collections.abc import Iterable

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe import event_pages, vocabulary
from wal_gateway.observe.metrics import Latency, Metrics
from wal_gateway.observe.record_to_event import POLICY_RESULTS, TOOL_OUTCOMES
from wal_gateway.queries import limit_usage
from wal_gateway.queries.action_status import GROUPS, Statuses
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import open_index
from wal_gateway.queries.index.schema import BUCKET_SECONDS, NOT_ENFORCED
from wal_gateway.records.kinds import Decided, Ended, Intent
from wal_gateway.store import Store, View
from wal_gateway.store.derived_index import Progress

MAX_BUCKETS = 2000


@attrs.frozen
class Activity:
    start_millis: int
    calls: int
    policy_outcomes: dict[str, int]
    tool_outcomes: dict[str, int]
    tool_latency: Latency
    # The decisions to deny that stopped a call, and those that observe mode did not enforce.
    denials: int
    denials_not_enforced: int


@attrs.frozen
class _Counts:
    """A row is subject, result, reason, events, how many were timed, their sum and maximum."""

    rows: list[tuple[str, str, str, int, int, float, int]]

    def events(self, subject: str, result: str | None = None, reason: str | None = None) -> int:
        return sum(
            row[3]
            for row in self.rows
            if row[0] == subject and result in (None, row[1]) and reason in (None, row[2])
        )

    def outcomes(self, subject: str, results: Iterable[str]) -> dict[str, int]:
        return {result: self.events(subject, result) for result in results}

    def decisions(self) -> dict[str, int]:
        return {name: self.events(Decided.kind, code) for code, name in POLICY_RESULTS.items()}

    def latency(self, subject: str) -> Latency:
        own = [row for row in self.rows if row[0] == subject]
        longest = max((row[6] for row in own), default=0)
        return Latency(sum(row[4] for row in own), sum(row[5] for row in own), longest)


def snapshot(store: Store, progress: Progress | None = None) -> Metrics:
    with open_index(store, progress) as db, store.read() as view:
        counts = _Counts([row[2:] for row in db.execute("SELECT * FROM counts WHERE width = 0")])
        statuses = Statuses(store, view)
        live = statuses.live_owners
        sizes = {name: len(statuses.having(*members)) for name, members in GROUPS.items()}
        return Metrics(
            ready=bool(live),
            stale_policy=statuses.is_policy_stale,
            active_runs=len(
                {e.run_id for owner in live for e in view.index.open_entries(owner.id)}
            ),
            active_calls=sizes["running"],
            paused_actions=sizes["paused"],
            open_approvals=sizes["awaiting_approval"],
            unknown_actions=sizes["unknown"],
            quarantined_actions=len(statuses.having("quarantined")),
            holding_actions=sizes["holding"],
            events_recorded=view.last_seq(),
            limit_use=_limit_use(db, view, statuses),
            limits_exceeded=counts.events(Decided.kind, reason="limit"),
            reconnects=counts.events("lifecycle_transition", "reconnecting"),
            policy_outcomes=counts.decisions(),
            tool_outcomes=counts.outcomes(Ended.kind, TOOL_OUTCOMES),
            inference_outcomes=counts.outcomes("inference_result", vocabulary.OUTCOMES),
            tool_latency=counts.latency(Ended.kind),
            inference_latency=counts.latency("inference_result"),
        )


@query("observer")
def activity(
    store: Store, *, bucket: str = "hour", buckets: int = 24, until_millis: int | None = None
) -> list[Activity]:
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
    with open_index(store) as db:
        sql = "SELECT * FROM counts WHERE width = ? AND start BETWEEN ? AND ?"
        for row in db.execute(sql, (width, min(found), newest)):
            found[row[1]].rows.append(row[2:])
    return [
        Activity(
            start,
            counts.events(Intent.kind),
            counts.decisions(),
            counts.outcomes(Ended.kind, TOOL_OUTCOMES),
            counts.latency(Ended.kind),
            counts.events(Decided.kind, "deny") - counts.events(NOT_ENFORCED, "deny"),
            counts.events(NOT_ENFORCED, "deny"),
        )
        for start, counts in found.items()
    ]


def _limit_use(db: sqlite3.Connection, view: View, statuses: Statuses) -> float | None:
    """The fullest bucket's share. None if the text of the policies cannot be read."""
    if not db.execute("SELECT 1 FROM charged LIMIT 1").fetchall():
        return 0.0
    shares = []
    for digest in limit_usage.policies_in_use(db, statuses):
        with contextlib.suppress(GatewayError):
            policy = limit_usage.stored_policy(view, digest)
            shares += [0.0] if policy else []
            for limit in policy.contents.limits if policy else ():
                uses = limit_usage.fullest(db, view, limit, statuses.now, 1).fullest
                shares += [use.share for use in uses if use.share is not None]
    return max(shares, default=None)
