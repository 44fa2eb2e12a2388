"""The Actions page, and the same actions as a CSV file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from wal_gateway.console.details import while_indexing
from wal_gateway.console.request import PageRequest
from wal_gateway.queries import run_search
from wal_gateway.queries.action_search import STATES, ActionPage, search_actions
from wal_gateway.queries.action_status import STATUSES
from wal_gateway.queries.index.schema import DECISIONS
from wal_gateway.text import visible

ACTIONS_A_PAGE = 50
_ACTIONS_A_CHUNK = 500
_FILTERS = ("principal", "tool", "target", "run", "decision", "state")
_COLUMNS = (
    "id", "created_at", "principal", "run_id", "tool", "target", "effect", "decision", "rule",
    "standing", "state", "outcome", "attempts",
)  # fmt: skip
# Where a formula could begin. A spreadsheet that expects another separator ignores our quotes, and
# so starts a cell after that separator.
_FORMULA = re.compile('(?:^|(?<=[;,]))(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def actions(request: PageRequest) -> Response:
    if wait := while_indexing(request):
        return wait
    before = request.number("before") or None
    return request.page(
        "actions",
        found=request.viewer.ask(
            search_actions, **_wanted(request), before_id=before, newest=ACTIONS_A_PAGE
        ),
        search={name: request.text(name) for name in (*_FILTERS, "since", "until")},
        times={name: request.time(name) for name in ("since", "until")},
        names=request.viewer.ask(run_search.names),
        decisions=DECISIONS,
        states=STATES,
        standings=STATUSES,
    )


def download(request: PageRequest) -> Response:
    """Every match, newest first. A fault on the way breaks the transfer, which browsers show."""
    if wait := while_indexing(request):
        return wait
    wanted = _wanted(request)

    def page_before(before: int | None) -> ActionPage:
        ask = request.viewer.ask
        return ask(search_actions, **wanted, before_id=before, newest=_ACTIONS_A_CHUNK)

    def chunks(page: ActionPage) -> Iterator[str]:
        # Without a BOM, Excel would not read it as UTF-8.
        yield "\ufeff" + _lines([_COLUMNS])
        while True:
            yield _lines([getattr(action, name) for name in _COLUMNS] for action in page.actions)
            if page.next is None:
                return
            page = page_before(page.next)

    headers = {"Content-Disposition": 'attachment; filename="actions.csv"'}
    return StreamingResponse(chunks(page_before(None)), headers=headers, media_type="text/csv")


def _wanted(request: PageRequest) -> dict[str, Any]:
    wanted: dict[str, Any] = {name: request.text(name) or None for name in _FILTERS}
    wanted["run_id"] = wanted.pop("run") and request.given["run"]
    return wanted | {name: request.time(name) for name in ("since", "until")}


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def cell(value: object) -> str:
    return _FORMULA.sub("'", visible("" if value is None else str(value)))
