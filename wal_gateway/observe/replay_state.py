"""What can be rebuilt from a stream of events, in one pass."""

import collections

from wal_gateway.observe import vocabulary
from wal_gateway.observe.event import Json, MalformedEvent
from wal_gateway.observe.event_pages import require_count
from wal_gateway.observe.record_to_event import POLICY_RESULTS, TOOL_OUTCOMES
from wal_gateway.records import states

_SHOWN_GAPS = 1000
_MAX_STEPS = 1000
_STEP_KEYS = ("event_id", "unix_millis", "family", "result_code", "reason_code", "duration_millis")
# What an event means in the action state table, by its family and result, or by its reason too.
_STEPS: dict[tuple[str, ...], states.Step] = {
    ("policy_decision", "allowed"): "allow",
    ("policy_decision", "approval_required"): "ask",
    ("policy_decision", "denied"): "deny",
    ("approval_decision", "approved"): "approve",
    ("approval_decision", "rejected"): "reject",
    ("tool_execution", "started"): "start",
    ("tool_execution", "paused"): "pause",
    ("tool_execution", "abandoned"): "abandon",
    ("tool_result", "succeeded"): "succeed",
    ("tool_result", "failed"): "fail",
    ("tool_result", "not_applied"): "not_apply",
    ("tool_result", "not_applied", "retrying"): "back_off",
    ("tool_result", "unknown"): "lose_track",
    ("tool_result", "unknown", "still_running"): "time_out",
    ("recovery", "lost"): "lose_owner",
    ("recovery", "started", "reconcile"): "reconcile",
    ("recovery", "started", "compensate"): "compensate",
    ("recovery", "applied"): "find_applied",
    ("recovery", "not_applied"): "find_not_applied",
    ("recovery", "too_early"): "find_too_early",
    ("recovery", "compensated"): "find_compensated",
    ("recovery", "hook_failed"): "fail_hook",
    ("recovery", "superseded"): "supersede",
    ("recovery", "settling"): "defer",
    ("recovery", "quarantined"): "quarantine",
    ("recovery", "resolved", "applied"): "resolve_applied",
    ("recovery", "resolved", "not_applied"): "resolve_not_applied",
}
_OF_NO_ATTEMPT = ("allow", "ask", "deny", "approve", "reject", "abandon", "defer", "quarantine")


class Rebuilt:
    """Memory holds the newest `timelines` actions, and one pseudonym for each session."""

    def __init__(self, timelines: int, max_events: int) -> None:
        require_count("timelines", timelines, 0, 2**62)
        require_count("max_events", max_events, 1, 2**62)
        self.events = 0
        self._max_timelines, self._max_events = timelines, max_events
        self._first: Json | None = None
        self._last: Json = {"event_id": 0}
        self._gaps: list[Json] = []
        self._missing = 0
        self._counts: dict[tuple[str, str | None], int] = collections.defaultdict(int)
        self._latest: dict[str, str | None] = {}
        self._sessions: set[str | None] = set()
        self._timelines: collections.OrderedDict[str, list[Json]] = collections.OrderedDict()
        self._omitted = 0
        self._redacted = False

    def add(self, event: Json) -> None:
        if self.events >= self._max_events:
            raise MalformedEvent(
                f"it is past the limit of {self._max_events:,} events, which --max-events raises"
            )
        if event["event_id"] != self._last["event_id"] + 1:
            self._skip_to(event["event_id"])
        self.events += 1
        self._first, self._last = self._first or event, event
        family, correlation = event["family"], event["correlation"]
        self._counts[family, event["result_code"]] += 1
        if event["redaction_flags"]:
            self._redacted = True
        # Without the key, as in an export, a host event's ids cannot be matched to a record's.
        if family in vocabulary.HOST_FAMILIES:
            self._latest[family] = event["result_code"]
            return
        self._sessions.add(correlation.get("session_id"))
        if (action := correlation.get("action_id")) is None:
            return
        if (timeline := self._timelines.get(action)) is None:
            self._begin_timeline(action, event)
        elif len(timeline) <= _MAX_STEPS:
            timeline.append(event)

    def to_json(self) -> Json:
        first, last = self._first or {}, self._last if self._first else {}
        families: collections.Counter[str] = collections.Counter()
        for (family, _), count in self._counts.items():
            families[family] += count
        return {
            "window": {
                "first_event_id": first.get("event_id"),
                "last_event_id": last.get("event_id"),
                "first_unix_millis": first.get("unix_millis"),
                "last_unix_millis": last.get("unix_millis"),
                "missing": self._gaps,
                "missing_events": self._missing,
            },
            "events": self.events,
            "families": dict(sorted(families.items())),
            "lifecycle": self._latest.get("lifecycle_transition"),
            "behaviour": self._latest.get("behaviour_transition"),
            "sessions": {
                "seen": len(self._sessions - {None}),
                **self._outcomes("run", ("entered", "finished", "cut_off")),
                "conversations_created": families["conversation_created"],
                "conversations_expired": families["conversation_expired"],
            },
            "actions": families["tool_proposal"],
            "policy_outcomes": self._outcomes("policy_decision", (*POLICY_RESULTS.values(),)),
            "approval_outcomes": self._outcomes("approval_decision", ("approved", "rejected")),
            "tool_outcomes": self._outcomes("tool_result", TOOL_OUTCOMES),
            "inference_outcomes": self._outcomes("inference_result", vocabulary.OUTCOMES),
            "unavailable_private_content": self._redacted,
            "timelines": [_timeline(*each) for each in self._timelines.items()],
            "timelines_omitted": self._omitted,
        }

    def _outcomes(self, family: str, results: tuple[str, ...]) -> dict[str, int]:
        return {result: self._counts.get((family, result), 0) for result in results}

    def _skip_to(self, event_id: int) -> None:
        previous = self._last["event_id"]
        if event_id <= previous:
            raise MalformedEvent(f"event {event_id} follows event {previous}, and ids only rise")
        self._missing += event_id - previous - 1
        if len(self._gaps) < _SHOWN_GAPS:
            self._gaps.append({"first": previous + 1, "last": event_id - 1})

    def _begin_timeline(self, action: str, event: Json) -> None:
        if type(action) is not str or type(event["correlation"].get("session_id", "")) is not str:
            raise MalformedEvent("one of its correlation ids is not a string")
        # Once one has been let go, an action that is not known may be that one.
        if event["family"] == "tool_proposal" or not self._omitted:
            self._timelines[action] = [event]
            if len(self._timelines) > self._max_timelines:
                self._timelines.popitem(last=False)
                self._omitted += 1


def _timeline(action: str, events: list[Json]) -> Json:
    tool = events[0]["fields"].get("tool")
    progress = _progress(events)
    return {
        "action_id": action,
        "session_id": events[0]["correlation"].get("session_id"),
        "tool": tool if isinstance(tool, str) else None,
        "state": progress and states.STATES[progress.phase],
        "disposition": progress and progress.disposition,
        "unavailable_private_content": any(event["redaction_flags"] for event in events),
        "steps": [{key: event[key] for key in _STEP_KEYS} for event in events[:_MAX_STEPS]],
    }


def _progress(events: list[Json]) -> states.Progress | None:
    """None if some of the action's events are not here."""
    if events[0]["family"] != "tool_proposal" or len(events) > _MAX_STEPS:
        return None
    progress = states.Progress()
    for event in events:
        key = (event["family"], event["result_code"], event["reason_code"])
        if (step := _STEPS.get(key) or _STEPS.get(key[:2])) is None:
            continue
        if event["fields"].get("approved") or event["fields"].get("enforced") is False:
            step = "allow"
        attempt = event["retry_count"] + 1
        if step != "start":
            attempt = None if step in _OF_NO_ATTEMPT else min(attempt, progress.attempt)
        try:
            progress = states.advance(progress, step, attempt)
        except states.IllegalStep:
            return None
    return progress
