"""The only pages that an approver's token opens: their requests, one request, and its form."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.responses import Response

from wal_gateway.client.wire import Forbidden
from wal_gateway.console.request import PageRequest
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.queries.approvals import approve, reject
from wal_gateway.queries.request_detail import request_detail, request_titles
from wal_gateway.service.limits import Refused

MAX_REASON = 2000


def serve(page: Callable[[PageRequest], Response] | None, request: PageRequest) -> Response:
    try:
        if page is None:
            raise Refused(
                403,
                "An approver sees only the requests that name them. For this page, sign in with "
                "an operator's token.",
            )
        return page(request)
    except (Forbidden, Refused) as error:
        status = error.status if isinstance(error, Refused) else 403
        heading = "Not allowed" if status == 403 else "That cannot be done"
        shown = {"heading": heading, "message": str(error), "code": status}
        return request.page("approver_notice", status, waiting=None, **shown)


def requests(request: PageRequest) -> Response:
    return request.page("approver_list", waiting=None, found=request.viewer.ask(request_titles))


def one_request(request: PageRequest, refusal: str | None = None) -> Response:
    viewer = request.viewer
    found = viewer.ask(request_detail, action_id=request.number("id"), by=viewer.name)
    return request.page(
        "approver_request",
        409 if refusal else 200,
        waiting=None,
        request=found,
        name=viewer.name,
        refusal=refusal,
        typed=request.given if refusal else {},
    )


def answer(request: PageRequest) -> Response:
    """A refusal leads to the request as it now stands, with what was typed still in its form."""
    action_id, viewer = request.number("id"), request.viewer
    named: dict[str, Any] = {"action_id": action_id, "version": request.text("version")}
    try:
        is_approval, reason, message = read_answer(request.given)
        if is_approval:
            viewer.ask(approve, by=viewer.name, reason=reason, **named)
        else:
            viewer.ask(reject, by=viewer.name, reason=reason, message=message, **named)
    except LogUnavailable:
        raise
    except GatewayError as error:
        return one_request(request, str(error))
    return request.redirect(f"/actions/{action_id}")


def read_answer(form: Mapping[str, str]) -> tuple[bool, str | None, str | None]:
    """Whether the form approves, its reason for the log, and its message for the model."""
    reason, message = (form.get(field, "").strip() or None for field in ("reason", "message"))
    if (verb := form.get("verb")) not in ("approve", "reject"):
        raise GatewayError("The form did not say what to do. Use one of its buttons.")
    if len(reason or "") > MAX_REASON:
        raise GatewayError(f"Shorten the reason to {MAX_REASON:,} characters.")
    if verb == "approve":
        refuse_message(message)
    return verb == "approve", reason, message


def refuse_message(message: str | None) -> None:
    """Beside an approval, its writer may mean it as a condition, such as a smaller amount."""
    if message:
        raise GatewayError(
            "Nothing was recorded, because only a rejection carries a message to the agent. "
            "Clear the message to approve the call as it is, or reject it."
        )
