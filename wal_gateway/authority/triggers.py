"""What consumers are told of: certain records, and conditions that no record announces."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, cast

from wal_gateway.authority import approvals
from wal_gateway.authority.callers import AccessScope
from wal_gateway.records import halt_kinds, states
from wal_gateway.records.delivery_kinds import Topic
from wal_gateway.records.record import Record, decode
from wal_gateway.store import View
from wal_gateway.store.index import rows
from wal_gateway.store.index.rows import ActionRow

Kind = Literal[
    "requested", "expiring", "stuck", "stale", "halted", "lifted", "answered", "settled"
]  # fmt: skip

# How long recovery has to settle an unknown action before an operator is told of it.
UNKNOWN_MICROS = 300 * 10**6
_SETTLING_MICROS = _LONGEST_WARNING_MICROS = 3600 * 10**6

_KINDS: dict[Topic, tuple[Kind, ...]] = {
    "notices": ("requested", "halted", "lifted"),
    "requests": ("requested",),
    "answers": ("answered", "settled"),
    "retries": (),
}
# Most records concern no consumer, and these pass them over without decoding them.
_ASK = re.compile(rb'"decision":"ask"|"kind":"halt\.')
_ANSWER = re.compile(rb'"kind":"(approval\.|recovery\.[vrs]|tool\.outcome")')


class Trigger(NamedTuple):
    kind: Kind
    # 0 if it is about no action.
    action_id: int
    # The seq of its record. For `stuck`, which has none, the action's attempt.
    number: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.action_id}-{self.number}"

    @classmethod
    def parse(cls, text: str) -> "Trigger":
        kind, action_id, number = text.split("-")
        return cls(cast("Kind", kind), int(action_id), int(number))


def in_stored(
    view: View, topic: Topic, access: AccessScope, stored: list[tuple[int, bytes]]
) -> Iterator[Trigger]:
    may_concern = (_ANSWER if topic == "answers" else _ASK).search
    for _, raw in stored:
        if may_concern(raw) and (trigger := of_record(view, topic, access, decode(raw))):
            yield trigger


def of_record(view: View, topic: Topic, access: AccessScope, record: Record) -> Trigger | None:
    kind = _kind_of(view, record)
    if kind is None or kind not in _KINDS[topic]:
        return None
    if record.action_id and not access.has_action(view, view.index.action(record.action_id)):
        return None
    return Trigger(kind, record.action_id or 0, record.seq)


def _kind_of(view: View, record: Record) -> Kind | None:
    if isinstance(record.body, halt_kinds.HaltPlaced | halt_kinds.HaltLifted):
        return "halted" if isinstance(record.body, halt_kinds.HaltPlaced) else "lifted"
    if record.action_id is None or (step := states.step_of(record.body)) is None:
        return None
    action = view.index.action(record.action_id)
    match step[0]:
        # A further attempt that a rule would ask about is refused, and makes no request.
        case "ask" if action.started_at is None or record.time <= action.started_at:
            return "requested"
        case "approve" | "reject":
            return "answered"
        case "find_applied" | "find_not_applied" | "find_compensated" | "supersede":
            return "settled"
        case "resolve_applied" | "resolve_not_applied":
            return "settled"
        # An outcome that no caller awaited: it came late, or recovery made the attempt.
        case "succeed" | "fail" | "not_apply" if action.undelivered and not action.is_read:
            return "settled" if action.state == "completed" else None
    return None


def standing(view: View, topic: Topic, access: AccessScope) -> list[Trigger]:
    """What is still open of all that the records tell. A new consumer begins with these."""
    found, now = [], view.reading().time
    for action in view.index.watched(rows.OPEN):
        is_pending = action.phase in states.PENDING and not approvals.has_lapsed(action, now)
        if is_pending and access.has_action(view, action):
            if action.phase == "awaiting":
                found.append(Trigger("requested", action.id, action.decision_seq or 0))
            elif topic == "answers":
                found += in_stored(view, topic, access, [*view.stored_of([action.id]).items()])
    found += (Trigger("halted", 0, seq) for seq in view.index.marks_with(halt_kinds.HALT).values())
    return [trigger for trigger in found if trigger.kind in _KINDS[topic]]


def conditions(view: View, is_alive: Callable[[str], bool]) -> Iterator[list[Trigger]]:
    """Each condition that holds now, as the triggers of which any one tells of it."""
    now = view.reading().time
    for watch in (rows.OPEN, rows.UNSETTLED, rows.HOLDING):
        for action in view.index.watched(watch):
            if action.phase == "awaiting":
                if _is_expiring(view, action, now):
                    yield [Trigger("expiring", action.id, action.decision_seq or 0)]
            elif _is_stuck(action, now, is_alive):
                yield [Trigger("stuck", action.id, action.attempt)]
    # Every process records the same broken rule files.
    owners = view.index.owners().values()
    if stale := [
        Trigger("stale", 0, o.stale_seq) for o in owners if o.stale_seq and is_alive(o.id)
    ]:
        yield stale


def _is_expiring(view: View, action: ActionRow, now: int) -> bool:
    """In the last fifth of its time, or in its last hour if that is shorter."""
    expires = action.expires_at or 0
    if not 0 < expires - now <= min(_LONGEST_WARNING_MICROS, (expires - action.created_at) // 5):
        return False
    return expires - now <= (expires - view.record(action.decision_seq or 0).time) // 5


def _is_stuck(action: ActionRow, now: int, is_alive: Callable[[str], bool]) -> bool:
    if action.watch == rows.HOLDING or action.disposition == "quarantined":
        return action.phase not in states.OWNED
    if action.state != "started_unknown" or action.is_read or action.phase == "paused":
        return False
    patience = _SETTLING_MICROS if action.disposition == "settling" else UNKNOWN_MICROS
    is_unattended = action.phase in states.UNSETTLED or not is_alive(action.owner)
    return is_unattended and now - action.changed_at >= patience
