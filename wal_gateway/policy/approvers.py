"""Who may answer a request for approval."""

from collections.abc import Iterable

from wal_gateway.policy import globs
from wal_gateway.policy.model import ApprovalTerms
from wal_gateway.text import visible


def may_approve(
    terms: Iterable[ApprovalTerms], approver: str, principals: Iterable[str]
) -> str | None:
    """Why `approver` may not answer a request made for `principals`, or None if they may."""
    is_requester = approver.strip().casefold() in {each.strip().casefold() for each in principals}
    for term in terms:
        if term.approvers and not globs.cached(tuple(term.approvers)).match(approver):
            return visible(
                f"{approver} is not among the approvers of the rule '{term.rule}' "
                f"({', '.join(term.approvers)})."
            )
        if is_requester and not term.self_approval:
            return visible(
                f"{approver} made the request, and the rule '{term.rule}' wants a second person."
            )
    return None
