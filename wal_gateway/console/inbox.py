"""The inbox, and what keeps an open page up to date."""

import attrs
from starlette.responses import HTMLResponse, JSONResponse, Response

from wal_gateway.console.request import PageRequest, whole_number
from wal_gateway.errors import LogUnavailable
from wal_gateway.queries import action_status, provenance
from wal_gateway.queries.action_detail import action_details
from wal_gateway.queries.action_status import WaitingAction
from wal_gateway.queries.events import events_of_actions

CARDS_A_PAGE = 20
# Larger arguments are read, and answered, on the action's own page.
_CARD_BYTES = 8000
_CARD_CONTEXT = 6


def inbox(request: PageRequest) -> Response:
    waiting = request.viewer.ask(action_status.waiting)
    shown, following = _page_of(request, waiting)
    answered = None
    if action_id := request.number("answered"):
        (standing,) = request.viewer.ask(action_status.standings, action_ids=[action_id])
        answered = {"id": action_id, "standing": standing}
    cards = _cards(request, shown)
    return request.page("inbox", waiting=waiting, cards=cards, next=following, answered=answered)


def card(request: PageRequest) -> Response:
    """Empty if the action no longer waits."""
    wanted = request.number("id")
    entries = [each for each in request.viewer.ask(action_status.waiting) if each.id == wanted]
    return HTMLResponse(request.html("cards", cards=_cards(request, entries)))


def pulse(request: PageRequest) -> Response:
    """It reads no payload, so a page that is left open adds nothing to the log."""
    waiting = request.viewer.ask(action_status.waiting)
    shown, following = _page_of(request, waiting)
    watched = [whole_number(each) for each in request.text("watch").split()]
    standings = request.viewer.ask(action_status.standings, action_ids=watched) if watched else []

    def badge(standing: str) -> str:
        return request.html("badge", standing=standing)

    return JSONResponse(
        {
            "count": len(waiting),
            "cards": [attrs.asdict(each) | {"badge": badge(each.standing)} for each in shown],
            "next": following and request.url("/", after=following),
            "watched": {
                action_id: {"standing": word, "badge": badge(word)}
                for action_id, word in zip(watched, standings, strict=True)
            },
        }
    )


def context_of(request: PageRequest, action_id: int, limit: int) -> provenance.TakenIn | str:
    """An approval does not have to wait for an index, but its page is given text that says why."""
    if request.indexer.progress() is not None:
        return "The log is still being indexed. Reload in a moment to see this."
    try:
        return request.viewer.ask(provenance.taken_in, action_id=action_id, limit=limit)
    except LogUnavailable as error:
        return str(error)


def _page_of(
    request: PageRequest, waiting: list[WaitingAction]
) -> tuple[list[WaitingAction], int | None]:
    after = request.number("after")
    rest = [each for each in waiting if each.id > after]
    return rest[:CARDS_A_PAGE], rest[CARDS_A_PAGE - 1].id if len(rest) > CARDS_A_PAGE else None


def _cards(request: PageRequest, entries: list[WaitingAction]) -> list[tuple[object, object]]:
    """Each action, with what its runs had read or, for an observer, with its events."""
    viewer, ids = request.viewer, [each.id for each in entries]
    if not viewer.is_operator:
        return list(zip(entries, viewer.ask(events_of_actions, action_ids=ids), strict=True))
    cases = viewer.ask(
        action_details, action_ids=ids, by=viewer.name, brief=True, max_bytes=_CARD_BYTES
    )
    return [(case, context_of(request, case.id, _CARD_CONTEXT)) for case in cases]
