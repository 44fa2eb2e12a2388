"""The inbox, and what keeps an open page up to date."""

from starlette.responses import HTMLResponse, JSONResponse, Response

from wal_gateway.console.request import Asking, whole_number
from wal_gateway.errors import LogUnavailable
from wal_gateway.observe.event import Json

CARDS_A_PAGE = 20
# Larger arguments are read, and answered, on the action's own page.
_CARD_BYTES = 8000
_CARD_CONTEXT = 6


def inbox(asking: Asking) -> Response:
    waiting = asking.viewer.ask("console_inbox")
    shown, following = _page_of(asking, waiting)
    answered = None
    if action_id := asking.number("answered"):
        (standing,) = asking.viewer.ask("console_standings", action_ids=[action_id])
        answered = {"id": action_id, "standing": standing}
    cards = _cards(asking, shown)
    return asking.page("inbox", waiting=waiting, cards=cards, next=following, answered=answered)


def card(asking: Asking) -> Response:
    """Empty if the action no longer waits."""
    wanted = asking.number("id")
    entries = [each for each in asking.viewer.ask("console_inbox") if each["id"] == wanted]
    return HTMLResponse(asking.html("cards", cards=_cards(asking, entries)))


def pulse(asking: Asking) -> Response:
    """It reads no payload, so a page that is left open adds nothing to the log."""
    waiting = asking.viewer.ask("console_inbox")
    shown, following = _page_of(asking, waiting)
    watched = [whole_number(each) for each in asking.text("watch").split()]
    standings = asking.viewer.ask("console_standings", action_ids=watched) if watched else []

    def badge(standing: str) -> str:
        return asking.html("badge", standing=standing)

    return JSONResponse(
        {
            "count": len(waiting),
            "cards": [each | {"badge": badge(each["standing"])} for each in shown],
            "next": following and asking.url("/", after=following),
            "watched": {
                action_id: {"standing": word, "badge": badge(word)}
                for action_id, word in zip(watched, standings, strict=True)
            },
        }
    )


def context_of(asking: Asking, action_id: int, limit: int) -> Json:
    """An approval does not have to wait for an index, but its page says what is missing."""
    if asking.indexer.progress() is not None:
        return {"problem": "The log is still being indexed. Reload in a moment to see this."}
    try:
        return dict(asking.viewer.ask("console_context", action_id=action_id, limit=limit))
    except LogUnavailable as error:
        return {"problem": str(error)}


def _page_of(asking: Asking, waiting: list[Json]) -> tuple[list[Json], int | None]:
    after = asking.number("after")
    rest = [each for each in waiting if each["id"] > after]
    return rest[:CARDS_A_PAGE], rest[CARDS_A_PAGE - 1]["id"] if len(rest) > CARDS_A_PAGE else None


def _cards(asking: Asking, entries: list[Json]) -> list[Json]:
    ask, ids = asking.viewer.ask, [each["id"] for each in entries]
    if not asking.viewer.is_operator:
        stories = ask("console_events", action_ids=ids)
        return [each | {"events": events} for each, events in zip(entries, stories, strict=True)]
    cases = ask("console_cases", action_ids=ids, brief=True, max_bytes=_CARD_BYTES)
    return [case | {"context": context_of(asking, case["id"], _CARD_CONTEXT)} for case in cases]
