"""What an approver is shown of a request: the call and its terms, and nothing else of the log."""

import attrs

from wal_gateway.authority import answers, approvals
from wal_gateway.policy import may_approve
from wal_gateway.queries.action_detail import OversizedValue, StoredValue
from wal_gateway.queries.action_status import Statuses
from wal_gateway.queries.actions import ActionSummary, summary_fields
from wal_gateway.queries.approvals import terms_fields, within_reach
from wal_gateway.queries.catalog import query
from wal_gateway.queries.origins import Origin, origins_for_approver
from wal_gateway.records import values
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

MAX_BYTES = 1_000_000


@attrs.frozen
class RequestTitle(ActionSummary):
    approvers: list[list[str]]
    self_approval: bool
    expires_at: str | None
    approvals: int
    approved_by: list[str]


@attrs.frozen
class RequestDetail(RequestTitle):
    version: str
    rule: str | None
    args: StoredValue | OversizedValue | None
    origins: list[Origin]
    # Of its tree of runs, such as `untrusted`.
    labels: list[str]
    rejected_by: str | None
    # Why the person who asks may not approve.
    cannot_approve: str | None


@query("approver")
def request_titles(store: Store, *, approver: str | None = None) -> list[RequestTitle]:
    """The requests that wait, and the approvals that are unused, without their arguments."""
    with store.read() as view:
        return [
            RequestTitle(
                **summary_fields(action, status),
                **terms_fields(view, action, approvals.asked(view, action)),
            )
            for action, status in Statuses(store, view).watched
            if status in ("waiting", "approved")
            and (approver is None or approvals.is_for(view, action, approver))
        ]


@query("approver", reveals=lambda request: [request.id])
def request_detail(
    store: Store, *, action_id: int, by: str, approver: str | None = None
) -> RequestDetail:
    """One request for approval, with its arguments and who has answered it."""
    with store.read() as view:
        action = within_reach(view, action_id, approver)
        decided = approvals.last_request(view, action)
        objection = may_approve(approvals.terms_of(decided), by, approvals.requesters(view, action))
        return RequestDetail(
            **summary_fields(action, Statuses(store, view).of(action)),
            **terms_fields(view, action, decided),
            version=answers.version(action),
            rule=decided.policy_rule,
            args=_arguments(view, action),
            origins=origins_for_approver(view, action),
            labels=view.index.run(view.index.run(action.run_id).root).labels,
            rejected_by=action.approver if action.phase == "rejected" else None,
            cannot_approve=objection,
        )


def _arguments(view: View, action: ActionRow) -> StoredValue | OversizedValue | None:
    if (size := view.payload_size(action.id)) > MAX_BYTES:
        return OversizedValue(size)
    payload = view.payload(action.id)
    return None if payload is None else StoredValue(len(payload), values.load(payload))
