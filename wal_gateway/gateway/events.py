"""`gateway.events`: the host's way to add to the event stream and to follow it."""

import hashlib
from typing import TYPE_CHECKING

from wal_gateway.authority.messages import Admission
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.telemetry import Telemetry
from wal_gateway.observe import vocabulary
from wal_gateway.observe.event import Event, Json
from wal_gateway.observe.feed import Subscription

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry


class Events:
    """docs/events.md lists the families, with the codes and fields that each one takes."""

    def __init__(self, runtime: Runtime, max_diagnostic_entries: int) -> None:
        _require_count("max_diagnostic_entries", max_diagnostic_entries, 0)
        self._runtime, self._max_captures = runtime, max_diagnostic_entries

    @property
    def _telemetry(self) -> Telemetry:
        return self._runtime.runs.opener.telemetry

    def record(
        self,
        family: str,
        result_code: str | None = None,
        *,
        reason_code: str | None = None,
        severity: str | None = None,
        session_id: str | None = None,
        request_id: str | None = None,
        action_id: int | None = None,
        duration_millis: float | None = None,
        retry_count: int = 0,
        **fields: float | bool | str,
    ) -> bool:
        """Queue a host event for the log. False if the queue was full and it was dropped."""
        troubled = result_code in ("failed", "timed_out", "degraded", "dropped")
        return self._queue(
            {
                "family": family,
                "severity": severity or ("warning" if troubled else "info"),
                "correlation": self._correlation(session_id, request_id, action_id),
                "fields": fields,
                "result_code": result_code,
                "reason_code": reason_code,
                "duration_millis": duration_millis,
                "retry_count": retry_count,
            }
        )

    def capture(self, *parts: str | bytes, request_id: str | None = None) -> bool:
        """Record the size and a digest of some content, if `max_diagnostic_entries=` allows."""
        telemetry = self._telemetry
        if telemetry.captures >= self._max_captures:
            telemetry.counters.dropped_diagnostic_entries += self._max_captures > 0
            return False
        if not all(isinstance(part, str | bytes | bytearray) for part in parts):
            raise TypeError("Each part of a capture is a str or bytes.")
        data = [p.encode("utf-8", "surrogatepass") if isinstance(p, str) else p for p in parts]
        digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in data))
        telemetry.captures += 1
        return self._queue(
            {
                "family": "diagnostic_envelope",
                "severity": "warning",
                "correlation": self._correlation(None, request_id, None),
                "fields": {"parts": len(data), "total_bytes": sum(map(len, data))},
                "content_sha256": digest.hexdigest(),
            }
        )

    def flush(self) -> None:
        """Wait, for a few seconds at most, until queued host events and spans are handed on."""
        self._telemetry.drain()

    def recent(self) -> list[Event]:
        """The ring: the newest events, oldest first."""
        return [Event._of(event) for event in self._telemetry.observers(False).feed.recent()]

    def subscribe(
        self, after: int | None = None, *, max_queue: int = 10_000, show_names: bool = False
    ) -> Subscription:
        """The events after the id `after`, or from now on, from every process of this log."""
        _require_count("after", after or 0, 0)
        _require_count("max_queue", max_queue, 1)
        return self._telemetry.observers(False).feed.subscribe(after, max_queue, show_names)

    def export_spans(
        self, tracer_provider: "TracerProvider | None" = None, *, show_names: bool = False
    ) -> None:
        """From now on, give each call an OpenTelemetry span in its caller's trace."""
        from wal_gateway.observe.otel import Spans

        telemetry = self._telemetry
        if telemetry.spans is not None:
            raise ValueError("This gateway exports spans already. Add exporters to its provider.")
        spans = Spans(tracer_provider, show_names)
        telemetry.spans = spans.backlog

        def watch(answer: Admission) -> None:
            session = self._runtime.runs.opener.current
            # Under `testing.isolated` the ids are another log's.
            if session is not None and self._telemetry is telemetry:
                spans.note(answer, session.observers.feed)

        self._runtime.watchers.append(watch)

    def export_metrics(self, registry: "CollectorRegistry | None" = None) -> None:
        """Have a Prometheus registry, or the default one, collect this gateway's metrics."""
        from wal_gateway.gateway.metrics import current_metrics
        from wal_gateway.observe import prometheus

        prometheus.register(lambda: current_metrics(self._telemetry), registry)

    def _queue(self, event: Json) -> bool:
        vocabulary.check_host_event(event)
        return self._telemetry.host_events.add(event)

    def _correlation(self, session: str | None, request: str | None, action: int | None) -> Json:
        if position := self._runtime.runs.position.get():
            session, action = session or position.run.id, action or position.action_id
        ids = (session, request, None if action is None else str(action))
        return {k: id for k, id in zip(vocabulary.CORRELATION, ids, strict=True) if id is not None}


def _require_count(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name}= is a whole number, at least {least}.")
