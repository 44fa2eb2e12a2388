"""The forms that approve, reject and resolve. Each tells its sender whether the answer counted."""

import json
from typing import Any

from starlette.responses import JSONResponse, Response

from wal_gateway.authority import messages as m
from wal_gateway.console import details, inbox
from wal_gateway.console.approver import MAX_REASON, refuse_message
from wal_gateway.console.request import PageRequest, whole_number
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.queries.approvals import answer_state, approve, reject
from wal_gateway.queries.resolve import resolvable, resolve
from wal_gateway.records import values

RESOLVED_AT_ONCE = 200

_RESOLUTIONS = ("applied", "not_applied")
# Only a page that has shown the rejection has `overturn`. `take_back` is offered to someone who has
# just been told of an approval, and so goes with the version that they were told of.
_VERBS = ("approve", "overturn", "reject", "take_back", *_RESOLUTIONS)
# The name of a ticked box goes on with an action's id, and its value is that action's version.
_TICKED = "action-"


def answer(request: PageRequest) -> Response:
    """console.js asks for JSON. Without it, a refusal leads to the action as it now stands."""
    request.viewer.require_operator()
    action_id, wants_json = request.number("id"), request.text("reply") == "json"
    try:
        _record(request, action_id)
    except LogUnavailable as error:
        if not wants_json:
            raise
        return JSONResponse({"fate": "unconfirmed", "cause": str(error)}, 503)
    except GatewayError as error:
        if wants_json:
            state = request.viewer.ask(answer_state, action_id=action_id, by=request.viewer.name)
            is_outdated = state.version != request.text("version") or state.standing == "expired"
            reply = {"fate": "refused", "cause": str(error), "is_outdated": is_outdated}
            return JSONResponse(reply, 409)
        return details.action(request, refusal=str(error))
    if wants_json:
        return JSONResponse({"fate": "recorded"})
    if request.text("from") == "inbox":
        after = request.number("after") or None
        return request.redirect("/", **inbox.filters(request), answered=action_id, after=after)
    return request.redirect(f"/actions/{action_id}", answered=1)


def several(request: PageRequest) -> Response:
    request.viewer.require_operator()
    return _several_page(request, 200, [], {})


def resolve_several(request: PageRequest) -> Response:
    """Each action is committed by itself, so one that has changed does not hold up the rest."""
    request.viewer.require_operator()
    ticked = {
        whole_number(name.removeprefix(_TICKED)): version
        for name, version in request.given.items()
        if name.startswith(_TICKED)
    }
    try:
        verb, reason = _verb_and_reason(request, _RESOLUTIONS)
        if not 0 < len(ticked) <= RESOLVED_AT_ONCE:
            raise GatewayError(f"Tick from 1 to {RESOLVED_AT_ONCE} actions.")
    except GatewayError as error:
        return _several_page(request, 409, [], {}, str(error))
    given: dict[str, Any] = {"applied": verb == "applied", "by": request.viewer.name}
    recorded, refused = [], {}
    for action_id, version in ticked.items():
        try:
            request.viewer.ask(
                resolve, action_id=action_id, reason=reason, version=version, **given
            )
            recorded.append(action_id)
        except LogUnavailable:
            raise
        except GatewayError as error:
            refused[action_id] = str(error)
    return _several_page(request, 409 if refused else 200, recorded, refused)


def _several_page(
    request: PageRequest,
    status: int,
    recorded: list[int],
    refused: dict[int, str],
    problem: str | None = None,
) -> Response:
    entries = inbox.selected(request, "unresolved").entries
    shown, following = inbox.page_of(request, entries, RESOLVED_AT_ONCE)
    ids = [each.id for each in shown]
    return request.page(
        "resolve",
        status,
        actions=request.viewer.ask(resolvable, applied=True, action_ids=ids),
        total=len(entries),
        next=following,
        filters=inbox.filters(request),
        recorded=recorded,
        refused=refused,
        problem=problem,
    )


def _verb_and_reason(request: PageRequest, verbs: tuple[str, ...]) -> tuple[str, str]:
    if (verb := request.text("verb")) not in verbs:
        raise GatewayError("The form did not say what to do. Use one of its buttons.")
    if not 0 < len(reason := request.text("reason")) <= MAX_REASON:
        raise GatewayError(f"Give a reason, of at most {MAX_REASON:,} characters.")
    return verb, reason


def _record(request: PageRequest, action_id: int) -> None:
    verb, reason = _verb_and_reason(request, _VERBS)
    ask = request.viewer.ask
    given: dict[str, Any] = {"action_id": action_id, "by": request.viewer.name, "reason": reason}
    given["version"] = request.text("told_version" if verb == "take_back" else "version")
    if verb in _RESOLUTIONS:
        result = _value(text) if (text := request.text("result")) else None
        ask(resolve, applied=verb == "applied", result=result, **given)
    elif verb in ("reject", "take_back"):
        ask(reject, message=request.text("message") or None, **given)
    else:
        refuse_message(request.text("message"))
        ask(approve, overturn=verb == "overturn", **given)


def _value(text: str) -> m.Value:
    try:
        return m.Value(values.to_tree(json.loads(text)))
    except (ValueError, RecursionError, values.Unconvertible) as error:
        raise GatewayError(
            f'The result cannot be read as JSON: {error}. Put text in double quotes, as in "R-17".'
        ) from None
