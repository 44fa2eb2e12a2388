"""Requests for approval: answering them, and letting them lapse."""

import json
from collections.abc import Sequence
from typing import Any

import attrs

from wal_gateway.authority import answers
from wal_gateway.authority.actions import remark, require_action
from wal_gateway.authority.messages import Answer, Consent
from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.policy import ApprovalTerms, is_same_person, may_approve
from wal_gateway.records import kinds, states
from wal_gateway.store import Transaction, View
from wal_gateway.store.index.rows import ActionRow

MAX_MESSAGE = 2000
LINK_IS_USED = "This link has been used, and it works only once."


def constraints(terms: Sequence[ApprovalTerms], now: int) -> dict[str, Any]:
    """What an `ask` decision records, so that it can be answered without the rule files."""
    return {"approvals": [attrs.asdict(term) for term in terms], "expires": _expiry(terms, now)}


def asked(view: View, action: ActionRow) -> kinds.Decided:
    assert action.decision_seq is not None
    decided = view.record(action.decision_seq).body
    assert isinstance(decided, kinds.Decided)
    return decided


def last_request(view: View, action: ActionRow) -> kinds.Decided:
    """The last decision that asked, which a decision under a newer policy may have followed."""
    if terms_of(decided := asked(view, action)):
        return decided
    for record in reversed(view.records_of(action.id)):
        if isinstance(record.body, kinds.Decided) and terms_of(record.body):
            return record.body
    raise GatewayError(f"Action {action.id} has never needed approval.", action_id=action.id)


def terms_of(decided: kinds.Decided) -> list[ApprovalTerms]:
    return [
        ApprovalTerms(**{**term, "approvers": tuple(term["approvers"])})
        for term in decided.constraints.get("approvals", ())
    ]


def needed(terms: Sequence[ApprovalTerms]) -> int:
    return max(term.approvals for term in terms)


def approved_by(action: ActionRow) -> list[str]:
    """The people whose approvals stand."""
    last = [action.approver] if action.approver and action.phase != "rejected" else []
    return [*(action.endorsers or ()), *last]


def has_endorsed(action: ActionRow, name: str) -> bool:
    return any(is_same_person(name, each) for each in action.endorsers or ())


def is_for(view: View, action: ActionRow, approver: str) -> bool:
    """Whether every rule that asked states `approvers`, and has this name among them."""
    decided = asked(view, action)
    terms = terms_of(decided) if decided.enforced else []
    names_people = bool(terms) and all(term.approvers for term in terms)
    return names_people and may_approve(terms, approver, ()) is None


def objection(view: View, action: ActionRow, by: str, given: str) -> str | None:
    """Why a person's answer, `approved` or `rejected`, would not count. None if it would."""
    if given == "approved" and has_endorsed(action, by):
        return "you have approved it, and it waits for another person."
    # A second person is needed to allow a call, not to stop one.
    asking = requesters(view, action) if given == "approved" else ()
    return may_approve(terms_of(asked(view, action)), by, asking)


def may_see(view: View, action: ActionRow, approver: str) -> bool:
    """What they have answered stays in sight, whatever a newer policy has decided since."""
    return approver == action.approver or is_for(view, action, approver)


def rejection_message(view: View, action: ActionRow) -> str | None:
    payload = view.payload(action.message_seq)
    return None if payload is None else str(json.loads(payload)["text"])


def has_lapsed(action: ActionRow, now: int) -> bool:
    return action.phase in states.PENDING and now >= (action.expires_at or 0)


def let_lapse(transaction: Transaction, action: ActionRow) -> None:
    if has_lapsed(action, transaction.now):
        transaction.note(action, kinds.Abandoned("expired"))


def covers(transaction: Transaction, action: ActionRow, terms: Sequence[ApprovalTerms]) -> bool:
    """Whether the approval that an action holds meets the terms in force now."""
    if action.approver is None:
        return False
    if action.phase == "approved":
        if transaction.now >= _expiry(terms, action.changed_at):
            return False
    elif action.state == "not_started":
        return False
    asking = requesters(transaction, action)
    valid = [name for name in approved_by(action) if may_approve(terms, name, asking) is None]
    return len(valid) >= needed(terms)


def put_to(
    view: View, action: ActionRow, terms: Sequence[ApprovalTerms], consents: Sequence[Consent]
) -> str | None:
    """Whom the caller's host is about to ask, if that person's yes would be enough."""
    for consent in consents:
        if consent.is_pending and consent.action_id == action.id and needed(terms) == 1:
            return None if may_approve(terms, consent.by, requesters(view, action)) else consent.by
    return None


def note_answer_at_prompt(transaction: Transaction, request: Answer) -> None:
    """Only the person whom the log has as being asked can answer, and only once."""
    action = require_action(transaction, request.action_id)
    intent = transaction.record(action.id).body
    assert isinstance(intent, kinds.Intent)
    is_held = intent.release == "prompt" and intent.released_by == request.by
    if not (is_held or asked(transaction, action).put_to == request.by):
        raise GatewayError(f"Action {action.id} was not put to {request.by}.", action_id=action.id)
    bodies = (record.body for record in transaction.records_of(action.id))
    if not any(isinstance(body, kinds.ApprovalDecided) and body.at_prompt for body in bodies):
        repeats = intent.repeats if is_held and request.given == "approved" else None
        given = kinds.ApprovalDecided(request.given, request.by, at_prompt=True, repeats=repeats)
        transaction.note(action, given)


def answer(transaction: Transaction, request: Answer) -> None:
    action_id, given, by = request.action_id, request.given, request.by
    action = require_action(transaction, action_id)

    def refusal(why: str) -> GatewayError:
        return GatewayError(f"Action {action_id} cannot be {given}: {why}", action_id=action_id)

    if len(message := (request.message or "").strip()) > MAX_MESSAGE:
        raise BadArguments(f"A message for the model has at most {MAX_MESSAGE:,} characters.")
    if request.given_as != "operator" and not is_for(transaction, action, by):
        raise refusal(f"its rules do not name {by} among their approvers.")
    by_link = request.given_as == "link"
    if by_link and has_endorsed(action, by):
        raise refusal(LINK_IS_USED)
    if request.version is not None and given == "approved" and has_endorsed(action, by):
        # Another person's approval may have followed, so theirs need not be the last answer.
        earlier = answers.answers_in(transaction, transaction.records_of(action_id))
        if any(answers.is_resent(each, "endorsed", by, request.reason) for each in earlier):
            return
        raise refusal("you have approved it already, and that approval stands as you gave it.")
    is_given = action.phase == given and not has_lapsed(action, transaction.now)
    if request.version is not None and (is_given or request.version != answers.version(action)):
        standing = answers.standing_answer(transaction, action)
        has_message = not message or message == rejection_message(transaction, action)
        if has_message and answers.is_resent(standing, given, by, request.reason):
            return
        raise refusal(answers.what_changed(action, standing))
    if is_given:
        return
    if not states.can_take(action.phase, "approve" if given == "approved" else "reject"):
        raise refusal(f"it is not waiting for approval ({action.state}, {action.disposition}).")
    may_overturn = request.overturn and (request.given_as == "operator" or by == action.approver)
    if action.phase == "rejected" and not may_overturn:
        raise refusal(f"{action.approver} has rejected it.")
    if transaction.now >= (action.expires_at or 0):
        raise refusal("the request has expired. The agent must make the call again.")
    terms = terms_of(asked(transaction, action))
    if given == "approved" and has_endorsed(action, by):
        return
    if why := objection(transaction, action, by, given):
        raise refusal(why)
    if given == "approved" and len(action.endorsers or ()) + 1 < needed(terms):
        transaction.note(action, kinds.Endorsed(by, by_link))
    else:
        expires = _expiry(terms, transaction.now) if given == "approved" else action.expires_at
        payload = json.dumps({"text": message}).encode() if message else None
        decided = kinds.ApprovalDecided(given, by, expires, bool(message), by_link)
        transaction.note(action, decided, payload)
    remark(transaction, action, by, request.reason)


def _expiry(terms: Sequence[ApprovalTerms], since: int) -> int:
    return since + int(min(term.expires_seconds for term in terms) * 1e6)


def requesters(view: View, action: ActionRow) -> tuple[str, ...]:
    return (*view.index.run(action.run_id).outer_principals, action.principal)
