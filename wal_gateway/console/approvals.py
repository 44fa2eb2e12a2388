"""Approving, rejecting and resolving: the only requests that change an action."""

import json
from typing import Any

from starlette.responses import Response

from wal_gateway.authority import messages as m
from wal_gateway.console import details
from wal_gateway.console.request import Asking
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records import values

MAX_REASON = 2000

_VERBS: dict[str, tuple[str, dict[str, Any]]] = {
    "approve": ("approve", {}),
    # Only the page of a rejected action has this button, so whoever presses it has seen that.
    "overturn": ("approve", {"overturn": True}),
    "reject": ("reject", {}),
    "applied": ("resolve", {"applied": True}),
    "not_applied": ("resolve", {"applied": False}),
}


def answer(asking: Asking) -> Response:
    """A refusal leads to the action as it now stands, with what was typed still in its form."""
    asking.viewer.require_operator()
    action_id = asking.number("id")
    try:
        _record(asking, action_id)
    except LogUnavailable:
        raise
    except GatewayError as error:
        return details.action(asking, refusal=str(error))
    if asking.text("from") == "inbox":
        return asking.redirect("/", answered=action_id, after=asking.number("after") or None)
    return asking.redirect(f"/actions/{action_id}")


def _record(asking: Asking, action_id: int) -> None:
    if (verb := asking.text("verb")) not in _VERBS:
        raise GatewayError("The form did not say what to do. Use one of its buttons.")
    if not 0 < len(reason := asking.text("reason")) <= MAX_REASON:
        raise GatewayError(f"Give a reason, of at most {MAX_REASON:,} characters.")
    query, arguments = _VERBS[verb]
    if query == "resolve" and (result := asking.text("result")):
        arguments = arguments | {"result": _value(result)}
    if asking.viewer.ask("console_version", action_id=action_id) != asking.text("version"):
        raise GatewayError(
            "The action has been decided or tried again since that page was drawn. Look at it as "
            "it is now, and answer again if it still needs you."
        )
    asking.viewer.ask(query, action_id=action_id, reason=reason, **arguments)


def _value(text: str) -> m.Value:
    try:
        return m.Value(values.to_tree(json.loads(text)))
    except (ValueError, RecursionError, values.Unconvertible) as error:
        raise GatewayError(
            f'The result cannot be read as JSON: {error}. Put text in double quotes, as in "R-17".'
        ) from None
