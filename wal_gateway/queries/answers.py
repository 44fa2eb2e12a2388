"""The log's answers to an operator's questions, as strict JSON. Commands print these."""

import json
from collections.abc import Callable
from typing import Any

import attrs

from wal_gateway.authority import approvals
from wal_gateway.authority.actions import Summary, moment, phases_in, require_action
from wal_gateway.queries import action_status
from wal_gateway.records import kinds, states, values
from wal_gateway.records.record import Record
from wal_gateway.store import View, clock
from wal_gateway.store.index import rows
from wal_gateway.store.index.rows import ActionRow

MAX_LISTED = 10_000
_JUMP_NOTED_FOR = 7 * 86400 * 10**6

Answer = dict[str, Any]
IsAlive = Callable[[str], bool]


def timestamp(microseconds: int | None) -> str | None:
    return None if microseconds is None else moment(microseconds).isoformat(timespec="milliseconds")


def expiry(view: View, action: ActionRow) -> str | None:
    return timestamp(action.expires_at and action.expires_at - view.reading().lead)


def clock_jump(view: View) -> Answer | None:
    """The last time that the clock was set, if that was lately or it has yet to be put right."""
    seq, now = view.index.mark(kinds.ClockJumped.kind), view.reading()
    if seq is None or seq <= view.index.retention.archived_through():
        return None
    record = view.record(seq)
    assert isinstance(record.body, kinds.ClockJumped)
    if now.time - record.time > _JUMP_NOTED_FOR and now.lead < clock.JUMP:
        return None
    return {
        "at": timestamp(record.wall),
        "seconds": round(record.body.micros / 1e6),
        "was_fast": record.body.fast_since is not None,
        "seconds_behind": round(now.lead / 1e6),
    }


def summary(action: ActionRow) -> Answer:
    return attrs.asdict(Summary.of(action), recurse=False) | {
        "holding": action.phase in states.FAILED and action.has_held,
        "superseded_by": action.superseded_by,
    }


def actions(
    view: View,
    *,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    state: str | None = None,
    disposition: str | None = None,
    since: int | None = None,
    until: int | None = None,
    before_id: int | None = None,
    newest: int | None = None,
) -> list[Answer]:
    """`tool` may be a glob. Times are microseconds since the Unix epoch."""
    found = view.index.action_ids(
        run_id=run_id,
        principal=principal,
        tool=tool,
        phases=None if state is None else phases_in(state),
        disposition=disposition,
        since=since,
        until=until,
        before_id=before_id,
        newest=newest,
    )
    return summaries(view, found)


def summaries(view: View, action_ids: list[int]) -> list[Answer]:
    found = []
    for action_id in action_ids:
        found.append(summary(view.index.action(action_id)) | {"repeats": _repeats(view, action_id)})
        view.index.trim()
    return found


def _repeats(view: View, action_id: int) -> list[int] | None:
    """The actions that it repeats on purpose. None if only an archive could tell."""
    for seq, raw in view.stored_after(action_id - 1, 1):
        if seq == action_id:
            return list(json.loads(raw).get("repeats", ())) if b'"repeats"' in raw else []
    return None


def status(view: View, is_alive: IsAlive, watched: list[tuple[ActionRow, str]]) -> Answer:
    index = view.index
    owners = index.owners()
    alive = {owner for owner in owners if is_alive(owner)}

    counts = dict.fromkeys(("not_started", "started_unknown", "completed"), 0)
    for phase, count in index.phase_counts().items():
        counts[states.STATES[phase]] += count
    return {
        "records": view.last_seq(),
        "actions": counts,
        **{name: [*map(summary, some)] for name, some in action_status.grouped(watched).items()},
        "owners": [
            {
                "id": owner.id,
                "pid": owner.pid,
                "host": owner.host,
                "alive": owner.id in alive,
                "policy_digest": owner.policy_digest,
                "stale_policy": owner.stale_seq is not None,
            }
            for owner in owners.values()
        ],
        "clock_jump": clock_jump(view),
        "stale_policy": any(owners[owner].stale_seq is not None for owner in alive),
    }


def waiting_approvals(view: View, now: int) -> list[Answer]:
    found = []
    for action in view.index.watched(rows.OPEN):
        if action.phase == "awaiting" and not approvals.has_lapsed(action, now):
            asked = approvals.asked(view, action)
            terms = asked.constraints["approvals"]
            request = {
                "rule": asked.policy_rule,
                "reason": asked.reason,
                "approvers": [term["approvers"] for term in terms if term["approvers"]],
                "self_approval": all(term["self_approval"] for term in terms),
                "expires_at": expiry(view, action),
                "args": shown_value(view, action.id),
            }
            found.append(summary(action) | request)
    return found


def story(view: View, action_id: int, *, with_values: bool) -> Answer:
    """An action and its records. Without `with_values`, no payload is read."""
    action = require_action(view, action_id)
    records = view.records_of(action_id)
    told = summary(action) | {"records": [record.fields for record in records]}
    if with_values:
        told["args"] = shown_value(view, action.id)
        told["result"] = shown_value(view, action.result_seq)
        notes = {str(record.seq): _note(view, record) for record in records}
        told["notes"] = {seq: note for seq, note in notes.items() if note is not None}
    return told


def shown_value(view: View, seq: int | None) -> Any:
    payload = view.payload(seq)
    return None if payload is None else values.displayable(values.load(payload))


def _note(view: View, record: Record) -> str | None:
    """An exception's text, or an operator's reason."""
    if not (isinstance(record.body, kinds.Remark) or getattr(record.body, "error_type", None)):
        return None
    payload = view.payload(record.seq)
    return None if payload is None else str(json.loads(payload)["text"])
