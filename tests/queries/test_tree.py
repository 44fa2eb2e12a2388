import time

import pytest
from sample_agent import Agent, ask_json
from sites import die

from wal_gateway import GatewayError, NotApplied
from wal_gateway.queries.run_tree import tree


def outline(found):
    return [
        (node["depth"], node["type"], node.get("tool") or node.get("context_id") or node["run_id"])
        for node in found["nodes"]
    ]


def nested(agent):
    def sub_agent():
        agent.fetch("inside the tool")
        with agent.run("helper"):
            agent.send("bob")
            time.sleep(0.02)

    with agent.run("top") as run:
        run.add_context("task", "Tidy up")
        agent.delegate("tidy", sub_agent)
        with agent.run("aside"):
            agent.pay("A-1")
        agent.pay("A-1")


def test_children_hang_from_the_step_that_opened_them(either_site):
    nested(Agent(either_site))

    found = ask_json(either_site, tree, run_id="top")

    assert outline(found) == [
        (0, "run", "top"),
        (1, "context", "task"),
        (1, "action", "delegate"),
        (2, "action", "fetch"),
        (2, "run", "helper"),
        (3, "action", "send"),
        (1, "run", "aside"),
        (2, "action", "pay"),
        (1, "repeat", "pay"),
    ]
    top, _, delegate, _, helper, *_ = found["nodes"]
    assert min(node["duration_millis"] for node in (top, delegate, helper)) >= 20
    assert (helper["parent"], found["next"]) == (delegate["id"], None)
    assert outline(ask_json(either_site, tree, run_id="helper")) == [
        (0, "run", "helper"),
        (1, "action", "send"),
    ]


def test_pages_hold_every_node_under_its_run(site):
    nested(Agent(site))
    nodes, after = {}, 0

    while after is not None:
        page = ask_json(site, tree, run_id="top", after=after, limit=2)
        runs = {node["run_id"] for node in page["nodes"] if node["type"] == "run"}
        assert runs >= {node["run_id"] for node in page["nodes"]}
        nodes |= {node["seq"]: node for node in page["nodes"]}
        after = page["next"]

    assert sorted(nodes) == sorted(
        node["seq"] for node in ask_json(site, tree, run_id="top")["nodes"]
    )


def test_states_are_those_of_the_log_with_crashes_and_recovery_marked(site):
    agent = Agent(site)

    def crash():
        agent.do_everything()
        with agent.run("ticket-1"):
            agent.delegate("fatal", die)

    site.crash(crash)
    (lost,) = agent.gateway.recover().started_unknown
    agent.gateway.resolve(lost.id, NotApplied(), by="olga")

    run, *nodes = ask_json(site, tree, run_id="ticket-1")["nodes"]

    actions = [node for node in nodes if node["type"] == "action"]
    assert [(a["id"], a["state"], a["disposition"], a["outcome"]) for a in actions] == [
        (a.id, a.state, a.disposition, a.outcome) for a in agent.gateway.actions()
    ]
    assert (run["state"], run["times_entered"]) == ("cut_off", 2)
    assert [action["id"] for action in actions if action["crashed"]] == [lost.id]
    assert [step["step"] for step in actions[-1]["steps"]] == [
        *("allow", "start", "lose_owner", "quarantine", "resolve_not_applied")
    ]


def test_an_unknown_run_is_refused(site):
    Agent(site).fetch("home")

    with pytest.raises(GatewayError, match="no run 'nope'"):
        ask_json(site, tree, run_id="nope")
