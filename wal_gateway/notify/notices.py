"""What a message says: as data for a webhook, and as text for a person."""

import collections
import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

import attrs

from wal_gateway.authority.actions import Terms, timestamp
from wal_gateway.authority.approvals import has_lapsed
from wal_gateway.authority.triggers import Trigger
from wal_gateway.queries.actions import shown_value
from wal_gateway.records import halt_kinds, kinds
from wal_gateway.store import ArchiveNeeded, View
from wal_gateway.store.index.rows import ActionRow
from wal_gateway.text import visible

MAX_VALUE_CHARACTERS = 200
_LISTED_IN_SUMMARY = 10
_TYPES = {
    "requested": "approval.requested",
    "expiring": "approval.expiring",
    "stuck": "action.needs_operator",
    "stale": "policy.stale",
    "halted": "halt.placed",
    "lifted": "halt.lifted",
}
# By type, the most urgent first: a title, and what to do.
_WORDS = {
    "halt.placed": ("Calls are halted", "To let them go on: wal-gateway halt --lift {halt_id}"),
    "action.needs_operator": (
        "Action {action_id} needs an operator",
        "To see what to do: wal-gateway show {action_id}",
    ),
    "policy.stale": (
        "The rule files do not load",
        "The old rules stay in force. To see why: wal-gateway policy check",
    ),
    "halt.lifted": ("Halt {halt_id} was lifted", "To see what else stands: wal-gateway status"),
    "approval.expiring": (
        "The request for action {action_id} is about to expire",
        "To see it: wal-gateway approvals",
    ),
    "approval.requested": (
        "Action {action_id} needs approval",
        "To see it: wal-gateway approvals",
    ),
}
# What chat services and mail programs would take for a mention, a tag, code or a link.
_MARKUP = re.compile(r"[<>`]|(?<![^\W_])@|@(?=everyone|here|channel|all\b)|(?<=\])\(|:(?=//)")


@attrs.frozen
class Notice:
    # The same for every attempt, in every process.
    id: str
    type: str
    # When it happened, in ISO 8601.
    timestamp: str
    data: dict[str, Any]

    @property
    def is_urgent(self) -> bool:
        if self.type == "summary":
            return any(Notice(**each).is_urgent for each in self.data["notices"])
        return self.type in ("halt.placed", "action.needs_operator", "policy.stale")

    @property
    def title(self) -> str:
        """It holds no text that an agent could choose."""
        if self.type == "summary":
            return f"{self.data['count']} notices from wal-gateway"
        if self.data.get("waiting") is False:
            return f"Action {self.data['action_id']} asked for approval, and no longer waits"
        return _WORDS[self.type][0].format_map(self.data)

    @property
    def facts(self) -> list[str]:
        """A line for each thing that is known."""
        given = {name: value for name, value in self.data.items() if value not in (None, [])}
        args = given.pop("args", {})
        lines = [
            f"{name.replace('_', ' ').capitalize()}: {inert(_in_words(value))}"
            for name, value in given.items()
            if name not in ("action_id", "halt_id", "url", "waiting")
        ]
        shown = ((name, json.dumps(value, ensure_ascii=False)) for name, value in args.items())
        return lines + [f"Argument {inert(name)}: {inert(value)}" for name, value in shown]

    @property
    def text(self) -> str:
        if self.type != "summary":
            advice = self.data.get("url") or _WORDS[self.type][1].format_map(self.data)
            return "\n".join([*self.facts, advice])
        parts = [Notice(**each) for each in self.data["notices"]]
        parts.sort(key=lambda each: [*_WORDS].index(each.type))
        counts = collections.Counter(each.type for each in parts)
        lines = [", ".join(f"{number} {type}" for type, number in counts.items())]
        lines += (each.title for each in parts[:_LISTED_IN_SUMMARY])
        return "\n".join([*lines, "To see all that waits: wal-gateway status"])


def inert(text: str) -> str:
    """Someone else's text on one short line, with escapes such as `\\u0040` in place of markup."""
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", visible(_shortened(text)))


def of_triggers(
    view: View, log_id: str, triggers: Sequence[Trigger], console_url: str | None = None
) -> Notice | None:
    """One notice, or a summary of several. None if there is no longer anything to say."""
    parts = [notice for each in triggers if (notice := _notice(view, log_id, each, console_url))]
    if len(triggers) == 1 or not parts:
        return next(iter(parts), None)
    data = {"count": len(parts), "notices": [attrs.asdict(each) for each in parts]}
    first = _id(view, log_id, triggers[0])
    return Notice(f"{first}_{len(triggers)}", "summary", max(e.timestamp for e in parts), data)


def _notice(view: View, log_id: str, trigger: Trigger, console_url: str | None) -> Notice | None:
    lead = view.reading().lead
    if trigger.action_id:
        action = view.index.action(trigger.action_id)
        waits = action.phase == "awaiting" and not has_lapsed(action, view.reading().time)
        if trigger.kind == "expiring" and not waits:
            return None
        data, at = _of_action(view, action, trigger)
        if trigger.kind != "stuck":
            data["waiting"] = waits
        if console_url:
            data["url"] = f"{console_url.rstrip('/')}/actions/{action.id}"
    else:
        record = view.record(trigger.number)
        data, at = _of_record(view, record.body), record.time
    return Notice(_id(view, log_id, trigger), _TYPES[trigger.kind], timestamp(at - lead), data)


def _id(view: View, log_id: str, trigger: Trigger) -> str:
    # A log that is restored from a backup uses its seqs again, but not its keys or its times.
    if trigger.action_id:
        unique: object = view.index.action(trigger.action_id).idempotency_key
    else:
        unique = view.record(trigger.number).time
    return "msg_" + hashlib.sha256(f"{log_id} {trigger} {unique}".encode()).hexdigest()[:32]


def _of_action(view: View, action: ActionRow, trigger: Trigger) -> tuple[dict[str, Any], int]:
    """The target is left out, as it is made of arguments."""
    data: dict[str, Any] = {"action_id": action.id, "tool": action.tool}
    data |= {"principal": action.principal, "run_id": action.run_id}
    is_stuck = trigger.kind == "stuck"
    record = view.record(action.decision_seq or 0 if is_stuck else trigger.number)
    assert isinstance(record.body, kinds.Decided)
    if is_stuck:
        data["reason"] = "holding" if action.phase == "failed" else action.quarantine or "unknown"
    elif terms := Terms.of(view, record.body):
        data |= attrs.asdict(terms)
    data["args"] = _shown_arguments(view, action, record.body.constraints.get("show", ()))
    return data, action.changed_at if is_stuck else record.time


def _shown_arguments(view: View, action: ActionRow, names: Sequence[str]) -> dict[str, Any]:
    try:
        args = shown_value(view, action.id) if names else None
    except ArchiveNeeded:
        args = None
    if not isinstance(args, dict):
        return {}
    return {name: _bounded(args[name]) for name in names if name in args}


def _of_record(view: View, body: kinds.Body | None) -> dict[str, Any]:
    match body:
        case halt_kinds.HaltPlaced():
            scope = {"principal": body.principal, "run_id": body.halted_run, "tool": body.tool}
            payload = view.payload(body.halt_id)
            reason = payload and json.loads(payload)["text"]
            return {"halt_id": body.halt_id, "by": body.by, **scope, "reason": reason}
        case halt_kinds.HaltLifted():
            return {"halt_id": body.halt_id, "by": body.by}
    assert isinstance(body, kinds.PolicyStale)
    return {"policy_digest": body.policy_digest}


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= MAX_VALUE_CHARACTERS else _shortened(text)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_VALUE_CHARACTERS + 2 else f"{text[:MAX_VALUE_CHARACTERS]}…"


def _in_words(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value)
