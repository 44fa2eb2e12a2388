"""The pages for one action, for runs, and for content that runs took in."""

import contextlib
import json

from starlette.responses import JSONResponse, PlainTextResponse, Response

from wal_gateway.console import inbox, timeline
from wal_gateway.console.request import PageRequest
from wal_gateway.errors import LogUnavailable, NotInLog
from wal_gateway.queries import action_status, content_map, content_search, run_search, run_tree
from wal_gateway.queries.action_detail import StoredValue, action_details
from wal_gateway.queries.erasures import erased_arguments
from wal_gateway.queries.events import events_of_actions
from wal_gateway.queries.index.schema import ACTION_STATES, RUN_STATES

NODES_A_PAGE = 200
MAX_FILE_BYTES = 16 * 2**20
FILE_TOO_LARGE = (
    f"It is larger than {MAX_FILE_BYTES // 2**20} MiB. Search for its SHA-256, or use "
    "`wal-gateway trace --file`."
)
_CONTEXT_ITEMS = 40


def action(request: PageRequest, refusal: str | None = None) -> Response:
    action_id, ask = request.number("id"), request.viewer.ask
    if not request.viewer.is_operator:
        (events,) = ask(events_of_actions, action_ids=[action_id])
        if not events:
            raise NotInLog.action(action_id)
        return request.page("action_events", id=action_id, events=events)
    (case,) = ask(action_details, action_ids=[action_id], by=request.viewer.name)
    context = inbox.context_of(request, action_id, _CONTEXT_ITEMS)
    erasure = None
    if case.args is None and request.indexer.progress() is None:
        with contextlib.suppress(LogUnavailable):  # the page says why, under "Read beforehand"
            erasure = ask(erased_arguments, action_id=action_id).erasure
    status = 409 if refusal else 200
    return request.page("action", status, case=case, read=context, refusal=refusal, erasure=erasure)


def whole_values(request: PageRequest) -> Response:
    """For values that are too large for a page. All but printable ASCII is escaped."""
    viewer, ids = request.viewer, [request.number("id")]
    (case,) = viewer.ask(action_details, action_ids=ids, by=viewer.name, max_bytes=2**62)
    stored = {"args": case.args, "result": case.history and case.history.result}
    whole = {name: each.tree for name, each in stored.items() if isinstance(each, StoredValue)}
    return PlainTextResponse(json.dumps(whole))


def runs(request: PageRequest) -> Response:
    if wait := while_indexing(request):
        return wait
    search = {name: request.text(name) for name in ("principal", "tool", "state", "since", "until")}
    times = {name: request.time(name) for name in ("since", "until")}
    found = request.viewer.ask(
        run_search.search,
        principal=search["principal"],
        tool=search["tool"],
        state=search["state"],
        since=times["since"],
        until=times["until"],
        before=request.number("before") or None,
    )
    return request.page(
        "runs",
        found=found,
        search=search,
        times=times,
        names=request.viewer.ask(run_search.names),
        run_states=RUN_STATES,
        action_states=ACTION_STATES,
    )


def run(request: PageRequest) -> Response:
    """`after` leads to the page that has the step after that record."""
    if wait := while_indexing(request):
        return wait
    ask, run_id = request.viewer.ask, request.given.get("id", "")
    page = min(request.number("page") or 1, 2**32)
    if after := request.number("after"):
        page = ask(run_tree.tree, run_id=run_id, after=after, limit=1).skipped // NODES_A_PAGE + 1
    tree = ask(run_tree.tree, run_id=run_id, skip=(page - 1) * NODES_A_PAGE, limit=NODES_A_PAGE)
    if page > 1 and not tree.shown:
        return request.redirect("/run", id=run_id, page=-(-tree.totals.steps // NODES_A_PAGE))
    standings = _standings(request, [node.id for node in tree.nodes if node.type == "action"])
    drawn = timeline.draw(tree, standings)
    return request.page(
        "run", run=tree.nodes[0], tree=tree, timeline=drawn, page=page, size=NODES_A_PAGE
    )


def content(request: PageRequest) -> Response:
    if wait := while_indexing(request):
        return wait
    page, origins_page = request.number("page") or 1, request.number("origins") or 1
    alone, whole = request.number("tree") or None, request.number("whole") or None
    found = request.viewer.ask(
        content_map.content_map,
        seq=request.number("seq"),
        whole=bool(whole),
        tree=alone,
        page=page,
        origins_page=origins_page,
    )
    ids = [each.id for tree in found.trees for writer in tree.writers for each in writer.writes]
    return request.page(
        "content",
        found=found,
        standings=_standings(request, ids),
        alone=alone,
        whole=whole,
        page=page,
        size=content_map.A_PAGE if alone else content_map.TREES_A_PAGE,
        origins_page=origins_page,
        origins_size=content_map.ORIGINS_A_PAGE,
    )


def find(request: PageRequest) -> Response:
    if wait := while_indexing(request):
        return wait
    text, hashes, page = request.text("q"), request.text("hashes"), request.number("page") or 1
    found = None
    if text or hashes:
        found = request.viewer.ask(content_search.find, text=text, hashes=hashes.split(), page=page)
    if found and found.total == 1:
        if found.action_id:
            return request.redirect(f"/actions/{found.action_id}")
        if found.run_id:
            return request.redirect("/run", id=found.run_id)
        if found.contents:
            return request.redirect(f"/content/{found.contents[0].item.seq}")
    return request.page(
        "find",
        404 if found and not found.total else 200,
        found=found,
        text=text,
        page=page,
        size=content_search.CONTENTS_A_PAGE,
        max_bytes=MAX_FILE_BYTES,
        too_large=FILE_TOO_LARGE,
    )


def find_file(request: PageRequest) -> Response:
    return JSONResponse({"url": request.url("/find", hashes=request.text("hashes"))})


def _standings(request: PageRequest, ids: list[int]) -> dict[int, str]:
    return dict(zip(ids, request.viewer.ask(action_status.standings, action_ids=ids), strict=True))


def while_indexing(request: PageRequest) -> Response | None:
    request.viewer.require_operator()
    share = request.indexer.progress()
    return None if share is None else request.page("indexing", 503, share=share)
