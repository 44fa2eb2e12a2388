"""The policy's `reconcile:`, for tools that only their framework can call."""

import json

import pytest
from integrations.loops import CHARGE, Model
from reconciling import POLICY, charges_in, reads_of
from sites import die
from support import wait_for

LOOPS = [
    "langchain.Agent",
    "openai_agents.SyncTools",
    "pydantic_ai.SyncTools",
    "adk.SyncTools",
    "fastmcp.Handshake",
]
ASYNC = [
    *("langchain.AsyncAgent", "langchain.Node", "openai_agents.AsyncTools"),
    *("pydantic_ai.AsyncTools", "adk.AsyncTools", "fastmcp.Stateless"),
]
LEDGER = []


def charges(order: str) -> str:
    """List an order's charges."""
    return json.dumps(charges_in(LEDGER[0], order))


def charger(site, before=int, after=int):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        before()
        site.ledger.add(order, amount)
        after()
        return "Charged"

    return charge


@pytest.fixture(autouse=True)
def policy(site):
    site.policy(POLICY)
    LEDGER[:] = [site.ledger]


def crash(site, kind, **when):
    tools = [charger(site, **when), charges]
    site.crash(lambda: kind(site.folder, site.gateway(), tools).run(Model(CHARGE)))


@pytest.mark.parametrize(
    ("kind", "when"),
    [*((each, "before") for each in LOOPS), *((each, "after") for each in ASYNC)],
    indirect=["kind"],
)
def test_a_repeat_after_a_crash_has_one_effect(site, kind, when):
    crash(site, kind, **{when: die})
    gateway = site.gateway()
    gateway.recover()
    site.pass_time(60)

    [heard] = kind(site.folder, gateway, [charger(site), charges]).run(Model(CHARGE))
    assert site.ledger.entries == [["A-17", 20]]
    assert ("Charged" if when == "before" else "already") in heard.text
    assert len(reads_of(site)) == 1
    assert gateway.action(reads_of(site)[0]["parent_step"]).disposition == "reconciled"


@pytest.mark.parametrize("kind", LOOPS, indirect=True)
def test_a_worker_that_has_seen_the_tools_reconciles_by_itself(site, kind):
    crash(site, kind, after=die)
    gateway = site.gateway(recover_every=0.05)
    other_work = Model(("charges", {"order": "B"}))
    kind(site.folder, gateway, [charger(site), charges]).run(other_work, thread="other")
    wait_for(lambda: gateway.actions(disposition="reconciled"))
    assert site.ledger.entries == [["A-17", 20]]


@pytest.mark.parametrize("kind", LOOPS[:-1], indirect=True)
def test_a_tool_made_for_one_user_reconciles_nothing_of_anothers(site, kind):
    crash(site, kind, after=die)
    own = []

    def charges(order: str) -> str:
        """List this user's charges."""
        return json.dumps(own)

    gateway = site.gateway()
    tools, other_work = [charger(site), charges], Model(("charge", {"order": "B", "amount": 1}))
    kind(site.folder, gateway, tools).run(other_work, thread="other")
    gateway.recover()
    site.pass_time(60)
    assert [each.disposition for each in gateway.recover().started_unknown] == ["quarantined"]
    assert not reads_of(site)
