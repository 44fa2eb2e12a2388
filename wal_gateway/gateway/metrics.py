"""`gateway.metrics()`: the log's figures, with those that only this process knows."""

import contextlib

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.telemetry import Observers, Telemetry
from wal_gateway.observe.event import Json
from wal_gateway.observe.feed import Source
from wal_gateway.observe.metrics import Latency, Metrics
from wal_gateway.observe.work_queue import CAPACITY


def current_metrics(telemetry: Telemetry) -> Metrics:
    """It answers even while the log or the policy does not."""
    try:
        observers = telemetry.observers(True)
    except GatewayError:
        found = Metrics(ready=False)
    else:
        observers.feed.poll_if_used()
        found = attrs.evolve(_figures_of_log(observers.source), **_figures_of(observers))
    counters = attrs.asdict(telemetry.counters)
    known = found.reconnects is not None
    counters["reconnects"] = found.reconnects + counters["reconnects"] if known else None
    return attrs.evolve(
        found,
        host_queue=len(telemetry.host_events.waiting),
        host_queue_capacity=CAPACITY,
        dropped_host_events=telemetry.host_events.dropped,
        dropped_spans=telemetry.spans.dropped if telemetry.spans else 0,
        **counters,
    )


def _figures_of_log(source: Source) -> Metrics:
    with contextlib.suppress(GatewayError):
        return Metrics.from_json(source.metrics()["metrics"] | {"ready": True})
    # Calls need neither the index of the counts nor an archive.
    with contextlib.suppress(GatewayError):
        return Metrics(ready=True, events_recorded=source.head())
    return Metrics(ready=False)


def _figures_of(observers: Observers) -> Json:
    figures: Json = {
        "subscribers": len(observers.feed.subscribers),
        "journal_stalled": observers.journal is not None and observers.journal.stalled,
    }
    if observers.commit_stats is not None:
        stats = observers.commit_stats()
        latency = Latency(stats["count"], stats["sum_micros"] / 1000, stats["max_micros"] / 1000)
        figures |= {"commit_latency": latency, "commit_queue": stats["queued"]}
    return figures
