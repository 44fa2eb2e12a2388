"""`status`, the metrics and the console say the same of an action, whatever its phase."""

import re

import pytest
from console.visiting import Agent, words
from sites import die
from support import cli, cli_json

from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.records import states
from wal_gateway.store.index import projection

# A list of `status`, its metric, and its tile on the health page.
NAMES = {
    "running": ("active_calls", "Running"),
    "paused": ("paused_actions", "Paused"),
    "awaiting_approval": ("open_approvals", "Waiting for approval"),
    "unknown": ("unknown_actions", "Outcome unknown"),
    "holding": ("holding_actions", "Failed, holds repeats"),
}
GraphInterrupt = type("GraphInterrupt", (Exception,), {"__module__": "langgraph.errors"})


def agreed(site, visitor):
    """The lists that are not empty."""
    metrics, inbox = cli_json("metrics", "--log", site.log), visitor.get("/pulse").json()["count"]
    unused = visitor.get("/pulse").json()["totals"]["unused"]
    status = cli_json("status", "--log", site.log, expect=int(inbox + unused > 0))
    assert len(status["unused_approvals"]) == unused
    tiles = dict(re.findall(r"<dt>([^<]+)</dt><dd[^>]*>(\d+)", visitor.get("/health").text))
    for name, (metric, tile) in NAMES.items():
        assert len(status[name]) == metrics[metric] == int(tiles[tile]), name
    assert inbox == sum(len(status[name]) for name in ("awaiting_approval", "unknown", "holding"))
    assert len(cli_json("approvals", "--log", site.log)) == len(status["awaiting_approval"])
    listed = {action["id"]: action for action in cli_json("log", "--log", site.log)}
    for action_id, action in listed.items():
        page = visitor.get(f"/actions/{action_id}").text
        assert re.search('data-standing="(.*?)"', page)[1] == action["standing"]
        assert cli_json("show", action_id, "--log", site.log)["standing"] == action["standing"]
    assert [a["id"] for a in listed.values() if a["holding"]] == [
        a["id"] for a in status["holding"]
    ]
    return [name for name in NAMES if status[name]]


def pause(agent):
    def wait():
        raise GraphInterrupt

    with pytest.raises(GraphInterrupt):
        agent.delegate(wait)


def test_a_pause_outlives_its_process(site, console):
    site.crash(lambda: (pause(Agent(site)), die()))
    visitor = console.visitor()
    assert agreed(site, visitor) == ["paused"]
    site.gateway().recover()
    assert agreed(site, visitor) == ["paused"]
    assert "Paused, until" in cli("status", "--log", site.log).stdout


def test_an_expired_request_waits_nowhere(site, console):
    action_id, visitor = Agent(site).ask(), console.visitor()
    assert agreed(site, visitor) == ["awaiting_approval"]
    assert "1 waiting" in visitor.read("/runs", state="awaiting_approval")

    site.pass_time(30 * 86400)

    assert agreed(site, visitor) == []
    assert "No run matches" in visitor.read("/runs", state="awaiting_approval")
    assert "1 waiting" not in words(visitor.get("/runs"))
    for command in (["log"], ["show", action_id]):
        printed = cli(*command, "--log", site.log).stdout
        assert "expired" in printed and "awaiting_approval" not in printed


@pytest.mark.extended
def test_they_agree_in_every_phase(site, console):
    action_id, visitor = Agent(site).ask(), console.visitor()
    with site.store() as store:
        with store.read() as view:
            first = view.index.action(action_id)

        def put(phase, owner, has_held):
            def change(transaction):
                row = transaction.index.action(action_id)
                row.phase, row.owner, row.has_held = phase, owner, has_held
                projection._save(transaction.index, row)

            run_sync(store.transact(change, SYNC))

        found = {}
        for phase in states.STATES:
            for owner in (first.owner, "gone"):
                put(phase, owner, has_held=phase in states.FAILED)
                found[phase, owner == "gone"] = agreed(site, visitor)
        put(first.phase, first.owner, first.has_held)
    assert (found["running", False], found["running", True]) == (["running"], ["unknown"])
    assert {name for names in found.values() for name in names} == NAMES.keys()
    for phase in states.OPEN - {"approved"}:
        assert len(found[phase, False]) == 1, phase
