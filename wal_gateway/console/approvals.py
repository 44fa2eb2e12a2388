"""The forms that approve, reject and resolve: the only requests that change an action."""

import json
from typing import Any

from starlette.responses import Response

from wal_gateway.authority import messages as m
from wal_gateway.console import details
from wal_gateway.console.request import PageRequest
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.queries.approvals import approve, reject
from wal_gateway.queries.resolve import resolve
from wal_gateway.records import values

MAX_REASON = 2000

# Only the page of a rejected action has `overturn`, so whoever presses it has seen that.
_VERBS = ("approve", "overturn", "reject", "applied", "not_applied")


def answer(request: PageRequest) -> Response:
    """A refusal leads to the action as it now stands, with what was typed still in its form."""
    request.viewer.require_operator()
    action_id = request.number("id")
    try:
        _record(request, action_id)
    except LogUnavailable:
        raise
    except GatewayError as error:
        return details.action(request, refusal=str(error))
    if request.text("from") == "inbox":
        return request.redirect("/", answered=action_id, after=request.number("after") or None)
    return request.redirect(f"/actions/{action_id}")


def _record(request: PageRequest, action_id: int) -> None:
    if (verb := request.text("verb")) not in _VERBS:
        raise GatewayError("The form did not say what to do. Use one of its buttons.")
    if not 0 < len(reason := request.text("reason")) <= MAX_REASON:
        raise GatewayError(f"Give a reason, of at most {MAX_REASON:,} characters.")
    is_resolution = verb in ("applied", "not_applied")
    result = _value(text) if is_resolution and (text := request.text("result")) else None
    ask = request.viewer.ask
    given: dict[str, Any] = {
        "by": request.viewer.name,
        "reason": reason,
        "version": request.text("version"),
    }
    if is_resolution:
        applied = verb == "applied"
        ask(resolve, action_id=action_id, applied=applied, result=result, **given)
    elif verb == "reject":
        ask(reject, action_id=action_id, **given)
    else:
        ask(approve, action_id=action_id, overturn=verb == "overturn", **given)


def _value(text: str) -> m.Value:
    try:
        return m.Value(values.to_tree(json.loads(text)))
    except (ValueError, RecursionError, values.Unconvertible) as error:
        raise GatewayError(
            f'The result cannot be read as JSON: {error}. Put text in double quotes, as in "R-17".'
        ) from None
