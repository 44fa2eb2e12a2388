"""Requests for approval: answering them, and letting them lapse."""

from collections.abc import Sequence
from typing import Any

import attrs

from wal_gateway.authority import answers
from wal_gateway.authority.actions import remark, require_action
from wal_gateway.authority.messages import Answer
from wal_gateway.errors import GatewayError
from wal_gateway.policy import ApprovalTerms, may_approve
from wal_gateway.records import kinds, states
from wal_gateway.store import Transaction, View
from wal_gateway.store.index.rows import ActionRow


def constraints(terms: Sequence[ApprovalTerms], now: int) -> dict[str, Any]:
    """What an `ask` decision records, so that it can be answered without the rule files."""
    return {"approvals": [attrs.asdict(term) for term in terms], "expires": _expiry(terms, now)}


def asked(view: View, action: ActionRow) -> kinds.Decided:
    assert action.decision_seq is not None
    decided = view.record(action.decision_seq).body
    assert isinstance(decided, kinds.Decided)
    return decided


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
    return may_approve(terms, action.approver, _requesters(transaction, action)) is None


def answer(transaction: Transaction, request: Answer) -> None:
    action_id, given, by = request.action_id, request.given, request.by
    action = require_action(transaction, action_id)

    def refusal(why: str) -> GatewayError:
        return GatewayError(f"Action {action_id} cannot be {given}: {why}", action_id=action_id)

    is_given = action.phase == given and not has_lapsed(action, transaction.now)
    if request.version is not None and (is_given or request.version != answers.version(action)):
        standing = answers.standing_answer(transaction, action)
        if answers.is_resent(standing, given, by, request.reason):
            return
        raise refusal(answers.what_changed(action, standing))
    if is_given:
        return
    if not states.can_take(action.phase, "approve" if given == "approved" else "reject"):
        raise refusal(f"it is not waiting for approval ({action.state}, {action.disposition}).")
    if action.phase == "rejected" and not request.overturn:
        raise refusal(f"{action.approver} has rejected it.")
    if transaction.now >= (action.expires_at or 0):
        raise refusal("the request has expired. The agent must make the call again.")
    terms = [
        ApprovalTerms(**{**term, "approvers": tuple(term["approvers"])})
        for term in asked(transaction, action).constraints["approvals"]
    ]
    # A second person is needed to allow a call, not to stop one.
    requesters = _requesters(transaction, action) if given == "approved" else ()
    if objection := may_approve(terms, by, requesters):
        raise refusal(objection)
    expires = _expiry(terms, transaction.now) if given == "approved" else action.expires_at
    transaction.note(action, kinds.ApprovalDecided(given, by, expires))
    remark(transaction, action, by, request.reason)


def _expiry(terms: Sequence[ApprovalTerms], since: int) -> int:
    return since + int(min(term.expires_seconds for term in terms) * 1e6)


def _requesters(view: View, action: ActionRow) -> tuple[str, ...]:
    return (*view.index.run(action.run_id).outer_principals, action.principal)
