"""`status`, the metrics and the console say the same of an action, whatever its phase."""

import re

import pytest
from console.visiting import Agent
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
    status = cli_json("status", "--log", site.log, expect=int(inbox > 0))
    tiles = dict(re.findall(r"<dt>([^<]+)</dt><dd[^>]*>(\d+)", visitor.get("/health").text))
    for name, (metric, tile) in NAMES.items():
        assert len(status[name]) == metrics[metric] == int(tiles[tile]), name
    assert inbox == sum(len(status[name]) for name in ("awaiting_approval", "unknown", "holding"))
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
