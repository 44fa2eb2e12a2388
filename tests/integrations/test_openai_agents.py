import asyncio
import contextlib
from typing import Annotated

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    MaxTurnsExceeded,
    ModelBehaviorError,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    tool_input_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call
from integrations.loops import ASK, CHARGE, KEYED, LARGE, PROMPT, Model
from integrations.loops.openai_agents import OFFLINE, heard, scripted
from pydantic import AfterValidator
from support import wait_for

from wal_gateway.integrations.openai_agents import guard


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def clerk(gateway, charge):
    def clerk(model, **tool_options):
        tools = [function_tool(charge, **tool_options)]
        return guard(Agent("clerk", model=scripted(model), tools=tools), gateway)

    return clerk


def run(agent, input=PROMPT, run_config=OFFLINE, **options):
    return asyncio.run(Runner.run(agent, input, run_config=run_config, **options))


def said(agent):
    return [each.text for each in heard(agent.model.last_call.input)]


def test_the_conversation_is_the_run_however_the_agent_is_run(gateway, clerk):
    async def streamed():
        options = {"session": SQLiteSession("streamed"), "run_config": OFFLINE}
        async for _ in Runner.run_streamed(clerk(Model(CHARGE)), PROMPT, **options).stream_events():
            pass

    asyncio.run(streamed())
    grouped = RunConfig(tracing_disabled=True, group_id="grouped")
    with asyncio.Runner() as loop:
        loop.get_loop()
        Runner.run_sync(clerk(Model(CHARGE)), PROMPT, run_config=grouped)
    run(clerk(Model(CHARGE, LARGE)))
    run(clerk(Model(CHARGE)))
    *named, a, b, c = (action.run_id for action in gateway.actions())
    assert named == ["streamed", "grouped"] and a == b != c


def test_a_call_id_that_a_later_turn_reuses_is_a_new_call(site, clerk):
    session = SQLiteSession("s")
    for _ in range(2):
        run(clerk(Model(CHARGE, call_id="call_0")), session=session)
    assert len(site.ledger.entries) == 2


def test_resuming_one_saved_state_twice_charges_once(site, clerk):
    site.policy(ASK)
    agent = clerk(Model(CHARGE))
    config = RunConfig(tracing_disabled=True, group_id="g")
    saved = run(agent, run_config=config).to_state().to_string()
    for _ in range(2):
        state = asyncio.run(RunState.from_string(agent, saved))
        state.approve(state.get_interruptions()[0])
        assert not run(agent, state, config).interruptions
        assert said(agent) == ["Receipt for A-17"]
    assert len(site.ledger.entries) == 1


def test_always_approve_is_no_answer_to_a_later_request(site, clerk):
    site.policy(ASK)
    agent = clerk(Model(CHARGE, LARGE))
    state = run(agent).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    run(agent, state)
    assert ["B-2", 500] not in site.ledger.entries
    assert "needs approval" in said(agent)[1]


def test_the_tools_own_needs_approval_still_pauses_with_nothing_started(site, gateway, clerk):
    async def is_large(context, args, call_id):
        return args["amount"] > 100

    agent = clerk(Model(CHARGE, LARGE), needs_approval=is_large)
    state = run(agent).to_state()
    assert len(site.ledger.entries) == 1 and not gateway.actions(state="started_unknown")
    state.approve(state.get_interruptions()[0])
    run(agent, state)
    assert len(site.ledger.entries) == 2


def test_a_call_that_a_guardrail_stops_takes_no_key(site, gateway, clerk):
    site.policy(KEYED)
    output = ToolGuardrailFunctionOutput
    verdicts = iter([output.reject_content("Not yet"), output.allow()])
    guardrail = tool_input_guardrail(lambda data: next(verdicts))
    agent = clerk(Model(CHARGE, CHARGE), tool_input_guardrails=[guardrail])
    run(agent)
    assert said(agent) == ["Not yet", "Receipt for A-17"]
    assert [action.state for action in gateway.actions()] == ["not_started", "completed"]


@pytest.mark.parametrize("arguments", ["{", "[1]", '{"order": "A", "amount": NaN}'])
def test_arguments_that_are_no_json_object_are_an_error_and_no_question(site, clerk, arguments):
    agent = clerk(Model(("charge", arguments)))
    assert not run(agent).interruptions
    assert len(said(agent)) == 1 and site.ledger.entries == []


@pytest.mark.parametrize(("amount", "state"), [(-1, "not_started"), (1, "completed")])
def test_arguments_that_the_sdk_rejects_are_told_from_a_tool_that_raises_the_same(
    site, gateway, amount, state
):
    def not_negative(number):
        if number < 0:
            raise ValueError("negative")
        return number

    def charge(order: str, amount: Annotated[int, AfterValidator(not_negative)]) -> str:
        site.ledger.add(order)
        raise ModelBehaviorError("Invalid JSON input for tool charge")

    model = scripted(Model(("charge", {"order": "A", "amount": amount})))
    run(guard(Agent("clerk", model=model, tools=[function_tool(charge)]), gateway))
    assert site.ledger.entries == (["A"] if amount > 0 else [])
    assert [action.state for action in gateway.actions()] == [state]


def test_handoffs_and_agent_tools_are_guarded_and_their_prompts_untrusted(site, gateway, charge):
    site.policy(
        "rules: [{id: a, allow: ask_clerk}, {id: b, allow: charge, when: run.trusts(args.order)}]"
    )
    clerk = Agent("clerk", model=scripted(Model(LARGE, CHARGE)), tools=[function_tool(charge)])
    turns = [
        [function_call("ask_clerk", {"input": "Charge B-2"}, call_id="2")],
        [assistant_message("Done.")],
    ]
    desk = Agent("desk", model=ScriptedModel(turns), tools=[clerk.as_tool("ask_clerk", "Ask.")])
    hand_off = ScriptedModel([[function_call("transfer_to_desk", {}, call_id="1")]])
    run(guard(Agent("triage", model=hand_off, handoffs=[desk]), gateway))
    assert site.ledger.entries == [["A-17", 20]]
    assert len({action.run_id for action in gateway.actions()}) == 1


def test_a_request_inside_an_agent_tool_pauses_the_outer_run(site, gateway, charge):
    site.policy("rules: [{id: a, allow: ask_clerk}, {id: b, ask: charge}]")
    clerk = Agent("clerk", model=scripted(Model(CHARGE)), tools=[function_tool(charge)])
    model = scripted(Model(("ask_clerk", {"input": "Charge it"})))
    desk = guard(Agent("desk", model=model, tools=[clerk.as_tool("ask_clerk", "Ask.")]), gateway)
    state = asyncio.run(RunState.from_string(desk, run(desk).to_state().to_string()))
    assert site.records("tool.outcome") == []
    state.approve(state.get_interruptions()[0])
    assert run(desk, state).final_output == "Done." and len(site.ledger.entries) == 1
    assert [action.outcome for action in gateway.actions()] == ["succeeded"] * 2


def test_guarding_twice_logs_once_and_a_later_tool_is_guarded_too(gateway, clerk, charge):
    agent = guard(clerk(Model(CHARGE, ("refund", CHARGE[1]))), gateway)
    agent.tools.append(function_tool(charge, name_override="refund"))
    run(agent)
    assert [action.tool for action in gateway.actions()] == ["charge", "refund"]


def test_run_sync_ends_its_turn(site, gateway, charge):
    def clerk():
        tools = [function_tool(charge)]
        return guard(Agent("clerk", model=scripted(Model(CHARGE)), tools=tools), gateway)

    Runner.run_sync(clerk(), "Charge it.", run_config=OFFLINE)
    with pytest.raises(MaxTurnsExceeded):
        Runner.run_sync(clerk(), "Charge it.", run_config=OFFLINE, max_turns=1)
    assert [each["ending"] for each in site.records("run.left")] == ["finished", "exception"]


@pytest.mark.parametrize("how", ["immediate", "after_turn", "out of turns"])
def test_a_stream_that_stops_short_is_cut_off(site, gateway, charge, how):
    async def stream():
        agent = Agent("clerk", model=scripted(Model(CHARGE, LARGE)), tools=[function_tool(charge)])
        most = 1 if how == "out of turns" else 10
        result = Runner.run_streamed(guard(agent, gateway), "Go.", max_turns=most)
        async for event in result.stream_events():
            if getattr(event, "name", None) == "tool_output" and how != "out of turns":
                result.cancel(how)

    with pytest.raises(MaxTurnsExceeded) if how == "out of turns" else contextlib.nullcontext():
        asyncio.run(stream())
    wait_for(lambda: site.records("run.left"), 20)
    assert [each["ending"] for each in site.records("run.left")] == ["exception"]
