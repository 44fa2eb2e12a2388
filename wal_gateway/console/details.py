"""The pages for one action, for runs, and for content that runs took in."""

import json

from starlette.responses import PlainTextResponse, Response

from wal_gateway.console import inbox, timeline
from wal_gateway.console.request import PageRequest
from wal_gateway.queries import action_status, provenance, run_search, run_tree
from wal_gateway.queries.action_detail import StoredValue, action_details
from wal_gateway.queries.events import events_of_actions
from wal_gateway.queries.index.lookups import NotInLog
from wal_gateway.queries.index.schema import ACTION_STATES, RUN_STATES

NODES_A_PAGE = 200
_CONTEXT_ITEMS = 40


def action(request: PageRequest, refusal: str | None = None) -> Response:
    action_id, ask = request.number("id"), request.viewer.ask
    if not request.viewer.is_operator:
        (events,) = ask(events_of_actions, action_ids=[action_id])
        if not events:
            raise NotInLog(f"This log has no action {action_id}.")
        return request.page("action_events", id=action_id, events=events)
    (case,) = ask(action_details, action_ids=[action_id], by=request.viewer.name)
    context = inbox.context_of(request, action_id, _CONTEXT_ITEMS)
    return request.page("action", 409 if refusal else 200, case=case, read=context, refusal=refusal)


def whole_values(request: PageRequest) -> Response:
    """For values that are too large for a page. All but printable ASCII is escaped."""
    viewer, ids = request.viewer, [request.number("id")]
    (case,) = viewer.ask(action_details, action_ids=ids, by=viewer.name, max_bytes=2**62)
    stored = {"args": case.args, "result": case.history and case.history.result}
    whole = {name: each.tree for name, each in stored.items() if isinstance(each, StoredValue)}
    return PlainTextResponse(json.dumps(whole))


def runs(request: PageRequest) -> Response:
    if wait := _while_indexing(request):
        return wait
    search = {name: request.text(name) for name in ("principal", "tool", "state", "since", "until")}
    found = request.viewer.ask(
        run_search.search,
        principal=search["principal"],
        tool=search["tool"],
        state=search["state"],
        since=request.time("since"),
        until=request.time("until"),
        before=request.number("before") or None,
    )
    return request.page(
        "runs", found=found, search=search, run_states=RUN_STATES, action_states=ACTION_STATES
    )


def run(request: PageRequest) -> Response:
    if wait := _while_indexing(request):
        return wait
    ask, after = request.viewer.ask, request.number("after")
    tree = ask(run_tree.tree, run_id=request.given.get("id", ""), after=after, limit=NODES_A_PAGE)
    ids = [node.id for node in tree.nodes if node.type == "action"]
    standings = dict(zip(ids, ask(action_status.standings, action_ids=ids), strict=True))
    drawn = timeline.draw(tree.nodes, standings, is_whole=not after and tree.next is None)
    return request.page("run", run=tree.nodes[0], timeline=drawn, next=tree.next)


def content(request: PageRequest) -> Response:
    if wait := _while_indexing(request):
        return wait
    ask = request.viewer.ask
    found = ask(provenance.readers, seq=request.number("seq"), after=request.number("after"))
    ids = [action.id for reader in found.readers for action in reader.actions]
    standings = dict(zip(ids, ask(action_status.standings, action_ids=ids), strict=True))
    return request.page("content", found=found, standings=standings)


def find(request: PageRequest) -> Response:
    if wait := _while_indexing(request):
        return wait
    found = request.viewer.ask(provenance.find, text=request.text("q").removeprefix("#"))
    if found.action_id and found.run_id:
        return request.page("choice", found=found)
    if found.action_id:
        return request.redirect(f"/actions/{found.action_id}")
    if found.run_id:
        return request.redirect("/run", id=found.run_id)
    if found.content_seq:
        return request.redirect(f"/content/{found.content_seq}")
    raise NotInLog(
        "Nothing in this log has that name. Give an action's number, a run's id, a context id or "
        "the SHA-256 of some content, in full; or search the runs."
    )


def _while_indexing(request: PageRequest) -> Response | None:
    request.viewer.require_operator()
    share = request.indexer.progress()
    return None if share is None else request.page("indexing", 503, share=share)
