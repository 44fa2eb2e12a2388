"""Queries that list the calls that wait for approval, and that answer them."""

from typing import Any

import attrs

from wal_gateway.authority import answers
from wal_gateway.authority.actions import moment
from wal_gateway.authority.approvals import (
    approved_by,
    asked,
    is_for,
    may_see,
    needed,
    objection,
    terms_of,
)
from wal_gateway.authority.embedded import Authority
from wal_gateway.authority.messages import Answer
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries import inbox
from wal_gateway.queries.action_status import Statuses, action_in, require_ids
from wal_gateway.queries.actions import ActionSummary, shown_value, summary, summary_fields
from wal_gateway.queries.catalog import query
from wal_gateway.queries.origins import Origin, origins_for_approver, origins_of
from wal_gateway.records import kinds
from wal_gateway.store import Store, View
from wal_gateway.store.index import rows


@attrs.frozen
class ApprovalRequest(ActionSummary):
    rule: str | None
    reason: str
    # One approver must be in every one of these lists.
    approvers: list[list[str]]
    self_approval: bool
    expires_at: str
    # How many different people must approve, and those who have.
    approvals: int
    approved_by: list[str]
    args: Any
    origins: list[Origin]
    # `approve` and `reject` take it, and refuse an answer if the request has changed since.
    version: str
    # The approvals and rejections that it has had, oldest first.
    answered: list[answers.GivenAnswer]


@attrs.frozen
class AnswerState:
    version: str
    standing: str
    # Who approved or rejected it, if that is where it stands.
    answered_by: str | None
    # Who gave the answer that stands, and what it was, as a sentence.
    last_answer: str | None
    # It waits, and has some of the approvals that it needs.
    is_partly_approved: bool
    may_take_back: bool


@query("approver", reveals=lambda waiting: [request.id for request in waiting])
def approvals(
    store: Store,
    *,
    unused: bool = False,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    mine: bool = False,
    by: str = "",
    approver: str | None = None,
) -> list[ApprovalRequest]:
    """The calls that wait for approval or, with `unused`, are approved and not yet made.

    Each has its arguments. `tool` is a glob, and `mine` leaves out those that you cannot answer.
    """
    wanted = inbox.SECTIONS["unused" if unused else "requests"]
    with store.read() as view:
        found = inbox.matching(store, view, run_id, principal, tool, by if mine else None)
        return [
            _request(view, action, standing, approver)
            for action, standing in found
            if standing in wanted and (approver is None or is_for(view, action, approver))
        ]


@query("approver")
def answer_state(
    store: Store, *, action_id: int, by: str = "", approver: str | None = None
) -> AnswerState:
    """Where an action stands, and the `version` by which an answer names that state."""
    with store.read() as view:
        action = within_reach(view, action_id, approver)
        standing, last = Statuses(store, view).of(action), answers.standing_answer(view, action)
        return AnswerState(
            answers.version(action),
            standing,
            answered_by=action.approver if action.phase in ("approved", "rejected") else None,
            last_answer=str(last) if last else None,
            is_partly_approved=standing == "waiting" and bool(approved_by(action)),
            may_take_back=standing == "approved" and not objection(view, action, by, "rejected"),
        )


@query(name="console_approval_counts")
def approval_counts(store: Store, *, action_ids: list[int]) -> list[int]:
    """How many people's approvals stand for each action."""
    require_ids(action_ids)
    with store.read() as view:
        return [len(approved_by(action_in(view, each))) for each in action_ids]


@query("approver")
def approve(
    store: Store,
    *,
    action_id: int,
    by: str,
    reason: str | None = None,
    overturn: bool = False,
    version: str | None = None,
    approver: str | None = None,
) -> ActionSummary:
    """Let a waiting call run once, or with `overturn` a rejected one. This runs nothing.

    With a `version`, it is refused if the action has changed since, or has been approved already.
    """
    return _answer(store, Answer(action_id, "approved", by, reason, overturn, version), approver)


@query("approver")
def reject(
    store: Store,
    *,
    action_id: int,
    by: str,
    reason: str | None = None,
    message: str | None = None,
    version: str | None = None,
    approver: str | None = None,
) -> ActionSummary:
    """Refuse a waiting call, or take back an approval that has not been used.

    The model is told the `message`, and never the `reason`.
    With a `version`, it is refused if the action has changed since, or has been rejected already.
    """
    answer = Answer(action_id, "rejected", by, reason, version=version, message=message)
    return _answer(store, answer, approver)


def within_reach(view: View, action_id: int, approver: str | None) -> rows.ActionRow:
    """An approver is not told whether an action beyond their reach exists."""
    if approver is None:
        return action_in(view, action_id)
    action = view.index.find_action(action_id) if 0 < action_id < 2**62 else None
    if action is None or not may_see(view, action, approver):
        from wal_gateway.client.wire import Forbidden

        raise Forbidden(
            f"Action {action_id} is not a request whose rules name {approver} among their "
            "approvers. Check the id, or ask an operator."
        )
    return action


def terms_fields(view: View, action: rows.ActionRow, decided: kinds.Decided) -> dict[str, Any]:
    """Who may approve an action, and until when."""
    terms = decided.constraints["approvals"]
    expiry = moment(action.expires_at - view.reading().lead) if action.expires_at else None
    return {
        "approvers": [list(term["approvers"]) for term in terms if term["approvers"]],
        "self_approval": all(term["self_approval"] for term in terms),
        "expires_at": expiry and expiry.isoformat(timespec="milliseconds"),
        "approvals": needed(terms_of(decided)),
        "approved_by": approved_by(action),
    }


def _request(
    view: View, action: rows.ActionRow, standing: str, approver: str | None
) -> ApprovalRequest:
    decided = asked(view, action)
    return ApprovalRequest(
        **summary_fields(action, standing),
        **terms_fields(view, action, decided),
        rule=decided.policy_rule,
        reason=decided.reason,
        args=shown_value(view, action.id),
        origins=(origins_of if approver is None else origins_for_approver)(view, action),
        version=answers.version(action),
        answered=answers.answers_in(view, view.records_of(action.id)),
    )


def _answer(store: Store, answer: Answer, approver: str | None) -> ActionSummary:
    if approver is not None:
        with store.read() as view:
            within_reach(view, answer.action_id, approver)
        answer.given_as = "approver"
    run_sync(Authority(store).answer(answer, SYNC))
    return summary(store, answer.action_id)
