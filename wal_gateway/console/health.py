"""The pages that hold nothing but events and numbers, and so are the same for observers."""

from collections.abc import Callable

import attrs
from starlette.responses import Response

from wal_gateway.console.request import PageRequest
from wal_gateway.observe.paging import read_pages
from wal_gateway.queries import events as event_queries
from wal_gateway.queries.counters import Activity, activity
from wal_gateway.queries.limit_usage import MAX_BUCKETS, limits_and_owners
from wal_gateway.service.limits import Refused

EVENTS_A_PAGE = 100
_BUCKETS_A_LIMIT = 3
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


def health(request: PageRequest) -> Response:
    if (span := request.text("span") or "hour") not in _SPANS:
        raise Refused(400, f"span is one of {', '.join(_SPANS)}.")
    if (share := request.indexer.progress()) is not None:
        return request.page("indexing", 503, share=share)
    ask, (_, bucket, count) = request.viewer.ask, _SPANS[span]
    metrics = request.metrics() if request.metrics else ask(event_queries.metrics).metrics
    drops = {label: getattr(metrics, name) for name, label in _DROPS.items()}
    buckets = ask(activity, bucket=bucket, buckets=count)
    per_limit = min(request.number("buckets") or _BUCKETS_A_LIMIT, MAX_BUCKETS)
    return request.page(
        "health",
        more_buckets=per_limit < MAX_BUCKETS and per_limit * 10,
        not_enforced=sum(each.denials_not_enforced for each in buckets),
        metrics=metrics,
        drops={label: count for label, count in drops.items() if count is not None},
        latest=ask(event_queries.latest_events),
        named=ask(limits_and_owners, buckets=per_limit) if request.viewer.is_operator else None,
        spans={name: label for name, (label, _, _) in _SPANS.items()},
        span=span,
        bucket=bucket,
        starts=[each.start_millis for each in buckets],
        charts=[
            _counts("Calls", buckets, lambda each: each.calls),
            _counts("Denials", buckets, lambda each: each.denials),
            Chart("Mean tool latency", [_mean([each]) for each in buckets], _mean(buckets), True),
        ],
    )


def events(request: PageRequest) -> Response:
    ask = request.viewer.ask
    head = ask(event_queries.newest_event).head
    last = min(request.number("through") or head, head)
    after = max(last - EVENTS_A_PAGE, 0)

    def fetch(after: int, limit: int) -> event_queries.EventPage:
        return ask(event_queries.list_observability_events, after=after, limit=limit)

    # An answer stops short at the end of an archive's segment.
    pages = list(read_pages(fetch, after, last, getattr))
    shown = [event for page in pages for event in page.events if event["event_id"] <= last]
    missing = next((page.missing for page in pages if page.missing), None)
    older = 0 if missing and missing.first == after + 1 else after
    return request.page(
        "events", events=shown[::-1], missing=missing, older=older, last=last, head=head
    )


def _counts(title: str, buckets: list[Activity], count: Callable[[Activity], int]) -> Chart:
    return Chart(title, [*map(count, buckets)], sum(map(count, buckets)))


def _mean(buckets: list[Activity]) -> float | None:
    timed = sum(each.tool_latency.count for each in buckets)
    return sum(each.tool_latency.sum_millis for each in buckets) / timed if timed else None
