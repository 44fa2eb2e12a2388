"""An agent of the OpenAI Agents SDK that agents with different guards share."""

import asyncio

import pytest

pytest.importorskip("agents")

from agents import Agent, Runner, function_tool
from integrations.loops import ASK, CHARGE, Model
from integrations.loops.openai_agents import OFFLINE, scripted
from sites import Site

from wal_gateway.errors import UnguardedTools
from wal_gateway.integrations.openai_agents import guard

ALLOW = "rules: [{id: all, allow: '*'}]"


def run(agent, given="Go."):
    return asyncio.run(Runner.run(agent, given, run_config=OFFLINE))


@pytest.fixture
def billing(site, charge):
    site.policy(ALLOW)
    return Agent("billing", model=scripted(Model(CHARGE, CHARGE)), tools=[function_tool(charge)])


def front(billing, way="handoff"):
    if way == "handoff":
        return Agent(
            "front", model=scripted(Model(("transfer_to_billing", {}))), handoffs=[billing]
        )
    model = scripted(Model(("bill", {"input": "Charge."})))
    return Agent("front", model=model, tools=[billing.as_tool("bill", "Bill.")])


def principals(gateway):
    return {each.principal for each in gateway.actions() if each.tool == "charge"}


@pytest.mark.parametrize("way", ["handoff", "tool"])
def test_the_agent_that_starts_the_run_decides(site, billing, way, tmp_path_factory):
    elsewhere = Site(tmp_path_factory.mktemp("elsewhere"))
    elsewhere.policy(ALLOW)
    gateway, other = site.gateway(), elsewhere.gateway()
    guest = guard(front(billing, way), gateway, principal="guest", run="visit")
    admin = guard(front(billing, way), other, principal="admin")
    guard(billing, other, principal="billing")
    run(guest)
    assert {each.run_id for each in gateway.actions()} == {"visit"}
    run(admin)
    assert (principals(gateway), principals(other)) == ({"guest"}, {"admin"})
    elsewhere.close()


def test_a_handoff_back_does_not_replace_a_front_agents_guard(site, billing):
    gateway, guest, admin = site.gateway(), front(billing), front(billing)
    billing.handoffs = [guest]
    guard(guest, gateway, principal="guest")
    guard(admin, gateway, principal="admin")
    run(guest)
    assert principals(gateway) == {"guest"}


def test_a_resumed_run_keeps_the_guard_that_it_began_with(site, billing):
    site.policy(ASK)
    gateway = site.gateway()
    guest = guard(front(billing), gateway, principal="guest", approver="fay")
    guard(front(billing), gateway, principal="admin", approver="root")
    paused = run(guest)
    state = paused.to_state()
    state.approve(*state.get_interruptions())
    run(paused.last_agent, state)
    [decided] = site.records("approval.decided")
    assert "fay" in decided.values() and principals(gateway) == {"guest"}


def test_a_shared_agent_needs_its_own_guard_to_start_a_run(site, billing):
    gateway = site.gateway()
    for principal in ("guest", "admin", "admin"):
        guard(front(billing), gateway, principal=principal)
    with pytest.raises(UnguardedTools, match="billing is shared"):
        run(billing)
    borrower = run(Agent("other", model=scripted(Model(CHARGE)), tools=billing.tools))
    assert gateway.actions() == [] and "Receipt" not in str(borrower.to_input_list())
    guard(billing, gateway, principal="billing")
    guard(front(billing), gateway, principal="guest")
    run(billing)
    assert principals(gateway) == {"billing"}


def test_guards_that_agree_or_replace_each_other_are_no_dispute(site, billing):
    gateway, desk = site.gateway(), front(billing)
    guard(desk, gateway, principal="old")
    guard(desk, gateway, principal="new")
    guard(front(billing), gateway, principal="new")
    run(billing)
    assert principals(gateway) == {"new"}
