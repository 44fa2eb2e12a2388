"""The pages that hold nothing but events and numbers, and so are the same for observers."""

from collections.abc import Callable

import attrs
from starlette.responses import Response

from wal_gateway.console.request import Asking
from wal_gateway.observe.event import Json
from wal_gateway.service.limits import Refused

EVENTS_A_PAGE = 100
# A span's name, its bucket and how many of those it has.
_SPANS = {
    "hour": ("Last hour", "minute", 60),
    "day": ("24 hours", "hour", 24),
    "month": ("30 days", "day", 30),
}
_DROPS = {
    "dropped_host_events": "Host events",
    "dropped_ring_events": "Events evicted from the ring",
    "dropped_journal_events": "Journal events",
    "dropped_diagnostic_entries": "Diagnostic entries",
    "dropped_spans": "Spans",
    "disconnected_subscribers": "Slow subscribers",
}


@attrs.frozen
class Chart:
    title: str
    # None where there is nothing to take a mean of.
    points: list[float | None]
    overall: float | None
    is_time: bool = False

    @property
    def top(self) -> float:
        return max((point or 0 for point in self.points), default=0)


def health(asking: Asking) -> Response:
    if (span := asking.text("span") or "hour") not in _SPANS:
        raise Refused(400, f"span is one of {', '.join(_SPANS)}.")
    if (share := asking.indexer.progress()) is not None:
        return asking.page("indexing", 503, share=share)
    ask, (_, bucket, count) = asking.viewer.ask, _SPANS[span]
    metrics = asking.figures().to_json() if asking.figures else ask("metrics")["metrics"]
    buckets = ask("activity", bucket=bucket, buckets=count)
    return asking.page(
        "health",
        metrics=metrics,
        drops={label: metrics[name] for name, label in _DROPS.items() if metrics[name] is not None},
        landmarks=ask("console_health"),
        named=ask("console_limits") if asking.viewer.is_operator else None,
        spans={name: label for name, (label, _, _) in _SPANS.items()},
        span=span,
        bucket=bucket,
        starts=[each["start_millis"] for each in buckets],
        charts=[
            _counts("Calls", buckets, lambda each: each["calls"]),
            _counts("Denials", buckets, lambda each: each["policy_outcomes"]["denied"]),
            Chart("Mean tool latency", [_mean([each]) for each in buckets], _mean(buckets), True),
        ],
    )


def events(asking: Asking) -> Response:
    ask = asking.viewer.ask
    head = ask("newest_event")["head"]
    last = min(asking.number("through") or head, head)
    after = max(last - EVENTS_A_PAGE, 0)
    found = ask("list_observability_events", after=after, limit=last - after)
    shown = [event for event in reversed(found["events"]) if event["event_id"] <= last]
    missing = found["missing"]
    return asking.page("events", events=shown, missing=missing, older=0 if missing else after)


def _counts(title: str, buckets: list[Json], count: Callable[[Json], int]) -> Chart:
    return Chart(title, [*map(count, buckets)], sum(map(count, buckets)))


def _mean(buckets: list[Json]) -> float | None:
    timed = sum(each["tool_latency"]["count"] for each in buckets)
    return sum(each["tool_latency"]["sum_millis"] for each in buckets) / timed if timed else None
