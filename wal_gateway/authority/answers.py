"""People's answers about an action, and the check that each is about the state that they saw."""

import json
from collections.abc import Iterable

import attrs

from wal_gateway.authority.actions import outcome_of
from wal_gateway.records import kinds, states
from wal_gateway.records.record import Record
from wal_gateway.store import View
from wal_gateway.store.index.rows import ActionRow

_DID = {
    "approved": "approved it",
    "endorsed": "approved it",
    "rejected": "rejected it",
    "applied": "said that it took effect",
    "not_applied": "said that it had no effect",
}


@attrs.frozen
class GivenAnswer:
    """An approval, a rejection or a resolution, as the log has it."""

    answer: str
    by: str
    unix_millis: int
    # None if none was given, or it has been erased.
    reason: str | None

    @property
    def is_resolution(self) -> bool:
        return self.answer in ("applied", "not_applied")

    @property
    def deed(self) -> str:
        return _DID[self.answer]

    def __str__(self) -> str:
        return f"{self.by} has {self.deed}"


def version(action: ActionRow) -> str:
    """Text that changes whenever an answer would come to mean something else.

    Noticing a crash, or a recovery that settles nothing, leaves it as it is.
    """
    state = outcome_of(action.phase) or action.phase
    if action.phase in ("approved", "rejected"):
        state += f"-{action.changed_at}"
    elif action.phase in (*states.COMPENSATING, "undo_unknown"):
        state = "undoing"
    return f"{action.id}-{action.attempt}-{action.decision_seq}-{state}"


def answers_in(view: View, records: Iterable[Record]) -> list[GivenAnswer]:
    """Among one action's records, oldest first."""
    found: list[GivenAnswer] = []
    answered_at = None
    for record in records:
        match record.body:
            case kinds.ApprovalDecided(answer=word, by=by) | kinds.Resolved(verdict=word, by=by):
                found.append(GivenAnswer(word, by, record.unix_millis, None))
                answered_at = record.seq
            case kinds.Endorsed(by=by):
                found.append(GivenAnswer("endorsed", by, record.unix_millis, None))
                answered_at = record.seq
            case kinds.Remark() if answered_at == record.seq - 1:
                if (payload := view.payload(record.seq)) is not None:
                    found[-1] = attrs.evolve(found[-1], reason=json.loads(payload)["text"])
    return found


def standing_answer(view: View, action: ActionRow) -> GivenAnswer | None:
    """The last answer, unless the action has come to need another since."""
    if action.phase == "awaiting":
        return None
    given = answers_in(view, view.records_of(action.id))
    if not given or (given[-1].is_resolution and action.disposition != "resolved"):
        return None
    return given[-1]


def is_resent(standing: GivenAnswer | None, answer: str, by: str, reason: str | None) -> bool:
    """Whether the log already holds all of this answer, as it does when a reply was lost."""
    if standing is None or (standing.answer, standing.by) != (answer, by):
        return False
    return not reason or reason == standing.reason


def what_changed(action: ActionRow, standing: GivenAnswer | None) -> str:
    """For someone whose answer is about a state that has passed."""
    if action.phase == "awaiting":
        return "the request has changed since you saw it. Look at it again."
    if standing is not None and (
        standing.is_resolution or action.phase in ("approved", "rejected")
    ):
        return f"{standing} already."
    now = {
        None: f"it is now {action.phase}",
        "unknown": "the call has been started since you saw it",
        "not_applied": "it has turned out to have had no effect",
        "compensated": "it has been undone",
    }.get(outcome := outcome_of(action.phase), f"the call has run and {outcome}")
    return f"{standing}, and {now}." if standing else f"{now}."
