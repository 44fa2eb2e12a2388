"""The metrics snapshot. Its shape is fixed: no caller's name becomes a key or a label."""

# ruff: noqa: RUF009 - `_metric` makes a field, not a default

from typing import Any, Literal

import attrs

from wal_gateway.observe.event import Json

Kind = Literal["gauge", "counter", "latency", "outcomes"]


@attrs.frozen
class Latency:
    count: int = 0
    sum_millis: float = 0
    max_millis: float = 0


def _metric(kind: Kind, meaning: str) -> Any:
    return attrs.field(default=None, metadata={"kind": kind, "meaning": meaning})


@attrs.frozen(kw_only=True)
class Metrics:
    """None stands for what could not be known: the log's figures while it cannot be read, and a
    process's figures when it is the log that was asked."""

    ready: bool | None = _metric("gauge", "Whether there is a policy, and the log can be read.")
    stale_policy: bool | None = _metric("gauge", "Whether a live gateway's rule files do not load.")
    active_runs: int | None = _metric("gauge", "Runs that a live process is inside.")
    active_calls: int | None = _metric("gauge", "Actions that a live process is working on.")
    paused_actions: int | None = _metric("gauge", "Actions that a framework is to resume.")
    open_approvals: int | None = _metric("gauge", "Calls that wait for an approval.")
    unknown_actions: int | None = _metric("gauge", "Actions whose outcome nobody knows.")
    quarantined_actions: int | None = _metric("gauge", "Actions that wait for an operator.")
    holding_actions: int | None = _metric("gauge", "Failed actions that have held a call.")
    limit_use: float | None = _metric("gauge", "The share that is spent of the fullest limit.")
    limits_exceeded: int | None = _metric("counter", "Decisions made because of a limit.")
    events_recorded: int | None = _metric("counter", "Events, which is to say records.")
    reconnects: int | None = _metric("counter", "Reconnections by the host, or to the log.")
    policy_outcomes: dict[str, int] | None = _metric("outcomes", "Decisions.")
    tool_outcomes: dict[str, int] | None = _metric("outcomes", "Outcomes of tools' attempts.")
    inference_outcomes: dict[str, int] | None = _metric("outcomes", "Results of inference.")
    tool_latency: Latency | None = _metric("latency", "How long tools ran.")
    inference_latency: Latency | None = _metric("latency", "How long inference took.")
    commit_latency: Latency | None = _metric("latency", "How long this process's commits took.")
    commit_queue: int | None = _metric("gauge", "Requests that wait for a commit.")
    host_queue: int | None = _metric("gauge", "Host events that wait to be written.")
    host_queue_capacity: int | None = _metric("gauge", "The most host events that can wait.")
    subscribers: int | None = _metric("gauge", "Connected subscribers.")
    journal_stalled: bool | None = _metric("gauge", "Whether the journal cannot be written.")
    dropped_host_events: int | None = _metric("counter", "Host events that were not recorded.")
    dropped_ring_events: int | None = _metric("counter", "Events evicted from the ring.")
    dropped_journal_events: int | None = _metric("counter", "Events the journal could not get.")
    dropped_diagnostic_entries: int | None = _metric("counter", "Captures past the allowance.")
    dropped_spans: int | None = _metric("counter", "Calls that got no OpenTelemetry span.")
    disconnected_subscribers: int | None = _metric("counter", "Subscribers cut off as too slow.")

    def to_json(self) -> Json:
        return attrs.asdict(self)

    @classmethod
    def from_json(cls, metrics: Json) -> "Metrics":
        import cattrs

        return cattrs.structure(metrics, cls)
