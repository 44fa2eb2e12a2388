"""OpenTelemetry spans, made in the background from the log's events.

A call only notes its action and its caller's trace. Samplers, processors and exporters all run
on the backlog's thread.
"""

import math
import time
from typing import NamedTuple

from wal_gateway.authority import messages as m
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.feed import Feed
from wal_gateway.observe.work_queue import WorkQueue

try:
    from opentelemetry import context, trace
except ImportError:
    raise GatewayError("Spans need an extra: pip install 'wal-gateway[otel]'.") from None

_ERRORS = ("failed", "not_applied", "unknown", "lost", "abandoned")
_LONGEST_PAUSE_SECONDS = 2.0


class _Call(NamedTuple):
    action_id: int
    caller: context.Context
    began_nanos: int
    # The attempt that it made, or else what it was answered and the gateway's own error.
    attempt: int | None = None
    result: str | None = None
    error: str | None = None
    # While it runs, the log is asked about it less and less often.
    pause: float = 0.025
    ask_at: float = 0


class Spans:
    # That of the latest call. Asking the gateway for one would open it again once it is closed.
    _feed: Feed

    def __init__(self, provider: trace.TracerProvider | None, show_names: bool) -> None:
        self._show_names = show_names
        self._tracer = trace.get_tracer("wal_gateway", tracer_provider=provider)
        self.backlog: WorkQueue[_Call] = WorkQueue("spans", self._export)

    def note(self, answer: m.Admission, feed: Feed) -> None:
        self._feed = feed
        now = (context.get_current(), time.time_ns())
        match answer:
            case m.Permit(hook=None):
                self.backlog.add(_Call(answer.action_id, *now, attempt=answer.attempt))
            case m.Replay():
                self.backlog.add(_Call(answer.action_id, *now, result="replayed"))
            case m.Pending(is_new=True):
                self.backlog.add(_Call(answer.action_id, *now, result="approval_required"))
            case m.Refusal(error=error) if error.action_id is not None:
                name = type(error).__name__
                self.backlog.add(_Call(error.action_id, *now, result="refused", error=name))

    def _export(self, calls: list[_Call]) -> list[_Call]:
        """Gives back those that are still running."""
        now = time.monotonic()
        until = math.inf if self.backlog.draining else now
        running = [call for call in calls if call.ask_at > until]
        if due := [call for call in calls if call.ask_at <= until]:
            with self._feed.borrowed_source() as source:
                stories = source.events_of([call.action_id for call in due], self._show_names)
            for call, events in zip(due, stories, strict=True):
                if not self._end(call, events):
                    pause = min(call.pause * 2, _LONGEST_PAUSE_SECONDS)
                    running.append(call._replace(pause=pause, ask_at=now + pause))
        return running

    def _end(self, call: _Call, events: list[Json]) -> bool:
        if not events:  # another run's action, which this gateway may not read
            self.backlog.dropped += 1
            return True
        result, error, millis = call.result, call.error, 0
        if call.attempt is not None:
            if (ending := _ending(events, call.attempt)) is None:
                return False
            result, millis = ending
            error = result if result in _ERRORS else None
        attributes = _attributes(events) | {"wal_gateway.result": result}
        if call.attempt is not None:
            attributes["wal_gateway.attempt"] = call.attempt
        span = self._tracer.start_span(
            f"execute_tool {attributes['gen_ai.tool.name']}",
            call.caller,
            trace.SpanKind.INTERNAL,
            attributes,
            start_time=call.began_nanos,
        )
        if error is not None:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end(call.began_nanos + millis * 1_000_000)
        return True


def _ending(events: list[Json], attempt: int) -> tuple[str, int] | None:
    """How an attempt ended, and after how many milliseconds."""
    started = None
    for event in events:
        result, is_own = event["result_code"], event["retry_count"] == attempt - 1
        if event["family"] == "tool_execution" and result == "started" and is_own:
            started = event["unix_millis"]
        elif event["family"] == "tool_result" and is_own:
            return result, event["duration_millis"]
        elif started is not None and result in ("paused", "abandoned", "lost"):
            return result, max(event["unix_millis"] - started, 0)
    return None


def _attributes(events: list[Json]) -> Json:
    proposal = events[0]
    decision = next((e for e in reversed(events) if e["family"] == "policy_decision"), None)
    ids = proposal["correlation"]
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": proposal["fields"]["tool"],
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": ids.get("request_id", ids["action_id"]),
        "gen_ai.conversation.id": ids["session_id"],
        "wal_gateway.action_id": ids["action_id"],
        "wal_gateway.event_id": proposal["event_id"],
        "wal_gateway.effect": proposal["fields"]["effect"],
        "wal_gateway.decision": decision and decision["result_code"],
        "wal_gateway.reason": decision and decision["reason_code"],
        "wal_gateway.rule": decision and decision["fields"].get("rule"),
    }
    return {name: value for name, value in attributes.items() if value is not None}
