"""The pages for one action, for runs, and for content that runs took in."""

import json

from starlette.responses import PlainTextResponse, Response

from wal_gateway.console import inbox, timeline
from wal_gateway.console.request import Asking
from wal_gateway.queries.index.lookups import NotInLog
from wal_gateway.queries.index.schema import ACTION_STATES, RUN_STATES

NODES_A_PAGE = 200
_CONTEXT_ITEMS = 40


def action(asking: Asking, refusal: str | None = None) -> Response:
    action_id, ask = asking.number("id"), asking.viewer.ask
    if not asking.viewer.is_operator:
        (events,) = ask("console_events", action_ids=[action_id])
        if not events:
            raise NotInLog(f"This log has no action {action_id}.")
        return asking.page("action_events", id=action_id, events=events)
    (case,) = ask("console_cases", action_ids=[action_id])
    case["context"] = inbox.context_of(asking, action_id, _CONTEXT_ITEMS)
    return asking.page("action", 409 if refusal else 200, case=case, refusal=refusal)


def whole_values(asking: Asking) -> Response:
    """For values that are too large for a page. All but printable ASCII is escaped."""
    (case,) = asking.viewer.ask("console_cases", action_ids=[asking.number("id")], max_bytes=2**62)
    whole = {name: case[name]["tree"] for name in ("args", "result") if case[name]}
    return PlainTextResponse(json.dumps(whole))


def runs(asking: Asking) -> Response:
    if wait := _while_indexing(asking):
        return wait
    names = {name: asking.text(name) for name in ("principal", "tool", "state")}
    times = {name: asking.time(name) for name in ("since", "until")}
    before = asking.number("before") or None
    found = asking.viewer.ask("console_runs", **names, **times, before=before)
    search = names | {name: asking.text(name) for name in times}
    return asking.page(
        "runs", found=found, search=search, run_states=RUN_STATES, action_states=ACTION_STATES
    )


def run(asking: Asking) -> Response:
    if wait := _while_indexing(asking):
        return wait
    ask, after = asking.viewer.ask, asking.number("after")
    tree = ask("tree", run_id=asking.given.get("id", ""), after=after, limit=NODES_A_PAGE)
    actions = [node for node in tree["nodes"] if node["type"] == "action"]
    standings = ask("console_standings", action_ids=[node["id"] for node in actions])
    for node, standing in zip(actions, standings, strict=True):
        node["standing"] = standing
    drawn = timeline.draw(tree["nodes"], is_whole=not after and tree["next"] is None)
    return asking.page("run", run=tree["nodes"][0], timeline=drawn, next=tree["next"])


def content(asking: Asking) -> Response:
    if wait := _while_indexing(asking):
        return wait
    ask = asking.viewer.ask
    found = ask("console_readers", seq=asking.number("seq"), after=asking.number("after"))
    ids = [action["id"] for reader in found["readers"] for action in reader["actions"]]
    standings = dict(zip(ids, ask("console_standings", action_ids=ids), strict=True))
    return asking.page("content", found=found, standings=standings)


def find(asking: Asking) -> Response:
    if wait := _while_indexing(asking):
        return wait
    found = asking.viewer.ask("console_find", text=asking.text("q").removeprefix("#"))
    if found["action_id"] and found["run_id"]:
        return asking.page("choice", found=found)
    if found["action_id"]:
        return asking.redirect(f"/actions/{found['action_id']}")
    if found["run_id"]:
        return asking.redirect("/run", id=found["run_id"])
    if found["content_seq"]:
        return asking.redirect(f"/content/{found['content_seq']}")
    raise NotInLog(
        "Nothing in this log has that name. Give an action's number, a run's id, a context id or "
        "the SHA-256 of some content, in full; or search the runs."
    )


def _while_indexing(asking: Asking) -> Response | None:
    asking.viewer.require_operator()
    share = asking.indexer.progress()
    return None if share is None else asking.page("indexing", 503, share=share)
