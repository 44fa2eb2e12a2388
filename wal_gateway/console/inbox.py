"""The inbox, and what keeps an open page up to date."""

from typing import Any

import attrs
from starlette.responses import HTMLResponse, JSONResponse, Response

from wal_gateway.console.request import PageRequest, whole_number
from wal_gateway.errors import LogUnavailable
from wal_gateway.queries import action_status, provenance
from wal_gateway.queries import inbox as inbox_queries
from wal_gateway.queries.action_detail import action_details
from wal_gateway.queries.action_status import WaitingAction
from wal_gateway.queries.approvals import answer_state, approval_counts
from wal_gateway.queries.events import events_of_actions
from wal_gateway.queries.inbox import SECTIONS, Inbox, Section
from wal_gateway.service.limits import Refused

CARDS_A_PAGE = 20
# Larger arguments are read, and answered, on the action's own page.
_CARD_BYTES = 8000
_CARD_CONTEXT = 6
_FILTERS = ("section", "principal", "tool", "run", "mine")


def inbox(request: PageRequest) -> Response:
    found = selected(request)
    shown, following = page_of(request, found.entries, CARDS_A_PAGE)
    answered = None
    if action_id := request.number("answered"):
        (standing,) = request.viewer.ask(action_status.standings, action_ids=[action_id])
        answered = {"id": action_id, "standing": standing}
    return request.page(
        "inbox",
        found=found,
        filters=filters(request),
        cards=_cards(request, shown),
        next=following,
        answered=answered,
    )


def card(request: PageRequest) -> Response:
    """Empty if the action no longer waits."""
    wanted = request.number("id")
    entries = [each for each in selected(request).entries if each.id == wanted]
    return HTMLResponse(request.html("cards", cards=_cards(request, entries)))


def change(request: PageRequest) -> Response:
    """What has become of an action, for a form that was drawn before that."""
    viewer, action_id = request.viewer, request.number("id")
    state = viewer.ask(answer_state, action_id=action_id, by=viewer.name)
    return HTMLResponse(request.html("change", id=action_id, state=state))


def pulse(request: PageRequest) -> Response:
    """It shows no payload, so a page that is left open adds nothing to the log."""
    ask = request.viewer.ask
    watched, drawn, counted = (
        [whole_number(each) for each in request.text(name).split()]
        for name in ("watch", "drawn", "counted")
    )
    standings = ask(action_status.standings, action_ids=watched) if watched else []

    def status(standing: str) -> dict[str, str]:
        return {"standing": standing, "badge": request.html("badge", standing=standing)}

    found = selected(request)
    shown, following = page_of(request, found.entries, CARDS_A_PAGE)
    # A card that is on the page stays usable, even if older ones have pushed it past the end.
    listed = {each.id for each in shown}.union(drawn)
    is_filtered = any(filters(request).values())
    return JSONResponse(
        {
            "count": len(ask(action_status.waiting) if is_filtered else found.entries),
            "totals": found.totals,
            "approvals": ask(approval_counts, action_ids=counted) if counted else [],
            "cards": [
                attrs.asdict(each) | status(each.standing)
                for each in found.entries
                if each.id in listed
            ],
            "next": following and request.url("/", **filters(request), after=following),
            "watched": dict(zip(watched, map(status, standings), strict=True)),
        }
    )


def filters(request: PageRequest) -> dict[str, str]:
    return {name: request.text(name) for name in _FILTERS}


def selected(request: PageRequest, section: Section | None = None) -> Inbox:
    given = filters(request)
    named = given.pop("section") or "all"
    section = section or next((each for each in SECTIONS if each == named), None)
    if section is None:
        raise Refused(400, f"section is one of {', '.join(SECTIONS)}.")
    if not any(given.values()):
        return request.viewer.ask(inbox_queries.whole_inbox, section=section)
    return request.viewer.ask(
        inbox_queries.inbox,
        section=section,
        run_id=given["run"] or None,
        principal=given["principal"] or None,
        tool=given["tool"] or None,
        mine=bool(given["mine"]),
    )


def context_of(request: PageRequest, action_id: int, limit: int) -> provenance.TakenIn | str:
    """An approval does not have to wait for an index, but its page is given text that says why."""
    if request.indexer.progress() is not None:
        return "The log is still being indexed. Reload in a moment to see this."
    try:
        return request.viewer.ask(provenance.taken_in, action_id=action_id, limit=limit)
    except LogUnavailable as error:
        return str(error)


def page_of(
    request: PageRequest, entries: list[WaitingAction], size: int
) -> tuple[list[WaitingAction], int | None]:
    """The entries of this page, and the id after which the next one begins."""
    after = request.number("after")
    rest = [each for each in entries if each.id > after]
    return rest[:size], rest[size - 1].id if len(rest) > size else None


def _cards(request: PageRequest, entries: list[WaitingAction]) -> list[tuple[Any, Any]]:
    """Each action, with what its runs had read or, for an observer, with its events."""
    viewer, ids = request.viewer, [each.id for each in entries]
    if not viewer.is_operator:
        return list(zip(entries, viewer.ask(events_of_actions, action_ids=ids), strict=True))
    cases = viewer.ask(
        action_details, action_ids=ids, by=viewer.name, brief=True, max_bytes=_CARD_BYTES
    )
    # One may have been answered since it was listed.
    listed = {each.version for each in entries}
    return [
        (case, context_of(request, case.id, _CARD_CONTEXT))
        for case in cases
        if case.version in listed
    ]
