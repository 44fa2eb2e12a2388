import asyncio
from typing import Annotated

import pytest

pytest.importorskip("langchain")
pytest.importorskip("langgraph.checkpoint.sqlite")

from integrations.loops import ASK, CHARGE, KEYED, LARGE, PROMPT, Model, failing_server
from integrations.loops.langchain import Chat, heard
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from wal_gateway import NoEffect
from wal_gateway.integrations.langchain import GatewayMiddleware

START = {"messages": [{"role": "user", "content": PROMPT}]}
THREAD = {"configurable": {"thread_id": "t1"}}


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def agent(gateway):
    def agent(model, *tools, outer=(), saves=True, **options):
        middleware = [*outer, GatewayMiddleware(gateway, **options)]
        saver = InMemorySaver() if saves else None
        return create_agent(Chat(script=model), tools, middleware=middleware, checkpointer=saver)

    return agent


def outcomes(gateway):
    return [action.outcome for action in gateway.actions()]


def test_a_bare_yes_answers_one_request_only(site, agent, charge):
    site.policy(ASK)
    graph = agent(Model(CHARGE, LARGE), charge)
    [pause] = graph.invoke(START, THREAD)["__interrupt__"]
    assert pause.value["tool_call"]["args"] == CHARGE[1] and pause.value["rule"] == "all"
    [pause] = graph.invoke(Command(resume=True), THREAD)["__interrupt__"]
    assert pause.value["tool_call"]["args"] == LARGE[1]
    answer = {"approved": False, "by": "bo", "reason": "Too much"}
    state = graph.invoke(Command(resume=answer), THREAD)
    assert "Too much" in heard(state["messages"])[1].text
    assert site.ledger.entries == [["A-17", 20]]


@pytest.mark.parametrize("answer", ["no", "yes", 1, {"approved": "false"}])
def test_an_answer_that_is_no_boolean_leaves_the_request_waiting(site, agent, charge, answer):
    site.policy(ASK)
    graph = agent(Model(CHARGE), charge)
    graph.invoke(START, THREAD)
    [pause] = graph.invoke(Command(resume=answer), THREAD)["__interrupt__"]
    assert site.ledger.entries == []
    graph.invoke(Command(resume={pause.id: True}), THREAD)
    assert len(site.ledger.entries) == 1


def test_without_a_checkpointer_ask_is_an_error_with_the_actions_id(site, gateway, agent, charge):
    site.policy(ASK)
    graph = agent(Model(CHARGE), charge, saves=False)
    [said], [action] = heard(graph.invoke(START)["messages"]), gateway.actions()
    assert said.is_error and f"action {action.id}" in said.text and "wal-gateway" not in said.text
    gateway.approve(action.id)
    assert heard(graph.invoke(START)["messages"])[0].text == "Receipt for A-17"


def test_without_a_thread_each_invocation_is_one_run(gateway, agent, charge):
    graph = agent(Model(CHARGE, LARGE), charge, saves=False)
    graph.invoke(START)
    graph.invoke(START)
    a, b, c, d = (action.run_id for action in gateway.actions())
    assert a == b != c == d


@pytest.mark.parametrize("decorated", [False, True])
def test_a_tools_own_interrupt_is_no_outcome_and_gets_its_own_answer(
    site, gateway, agent, decorated
):
    site.policy(ASK)

    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        return f"Charged {interrupt('Which card?')}"

    graph = agent(Model(CHARGE), gateway.tool(charge) if decorated else charge)
    graph.invoke(START, THREAD)
    [pause] = graph.invoke(Command(resume=True), THREAD)["__interrupt__"]
    assert pause.value == "Which card?" and site.records("tool.outcome") == []
    state = graph.invoke(Command(resume="the blue one"), THREAD)
    assert heard(state["messages"])[0].text == "Charged the blue one"
    assert outcomes(gateway) == ["succeeded"]


def test_rules_see_arguments_as_a_reviewer_edited_them(site, agent, charge):
    site.policy("rules: [{id: small, allow: charge, when: args.amount <= 100}]")
    graph = agent(Model(CHARGE), charge, outer=[HumanInTheLoopMiddleware({"charge": True})])
    graph.invoke(START, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "charge", "args": LARGE[1]}}
    state = graph.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert "denied" in heard(state["messages"])[0].text and site.ledger.entries == []


def test_retry_middleware_does_not_repeat_a_write(site, agent):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        site.ledger.add(order)
        raise ConnectionResetError

    graph = agent(Model(CHARGE), charge, outer=[ToolRetryMiddleware(initial_delay=0, jitter=False)])
    assert "may or may not" in heard(graph.invoke(START, THREAD)["messages"])[0].text
    assert site.ledger.entries == ["A-17"]


def test_an_exception_that_the_tool_itself_turns_into_text_is_classified(gateway, agent):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        raise ToolException("Try later") from TimeoutError()

    graph = agent(Model(CHARGE), StructuredTool.from_function(charge, handle_tool_error=True))
    assert heard(graph.invoke(START, THREAD)["messages"])[0].text == "Try later"
    assert outcomes(gateway) == ["unknown"]


@pytest.mark.parametrize("errors", ["failed", "unknown"])
def test_an_error_message_is_what_the_policy_says(site, gateway, agent, errors):
    site.policy(f"rules: [{{id: all, allow: '*'}}]\ntools: [{{tools: charge, errors: {errors}}}]")

    def charge(order: str, amount: int, runtime: ToolRuntime) -> ToolMessage:
        """Charge a card."""
        return ToolMessage("Declined", status="error", tool_call_id=runtime.tool_call_id)

    agent(Model(CHARGE), charge).invoke(START, THREAD)
    assert outcomes(gateway) == [errors]


@pytest.mark.parametrize("form", ["command", "artifact"])
def test_a_result_that_is_more_than_text_is_replayed_whole(site, agent, form):
    site.policy(KEYED)

    def charge(order: str, amount: int, runtime: ToolRuntime):
        """Charge a card."""
        site.ledger.add(order)
        message = ToolMessage("Receipt", artifact={"pages": 2}, tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]}) if form == "command" else message

    messages = agent(Model(CHARGE, CHARGE), charge).invoke(START, THREAD)["messages"]
    asked, replayed = messages[3:5]
    assert (replayed.text, replayed.artifact) == ("Receipt", {"pages": 2})
    assert replayed.tool_call_id == asked.tool_calls[0]["id"] and len(site.ledger.entries) == 1


def test_an_unknown_tool_has_not_started(gateway, agent, charge):
    state = agent(Model(("refund", {})), charge).invoke(START, THREAD)
    assert heard(state["messages"])[0].is_error
    assert [action.state for action in gateway.actions()] == ["not_started"]


def test_a_sub_agents_prompt_is_not_trusted_and_its_calls_share_the_run(site, gateway, agent):
    site.policy("rules: [{id: a, allow: hand_on}, {id: b, allow: mail, when: run.trusts(args.to)}]")

    @tool
    def mail(to: str) -> str:
        """Send a mail."""
        site.ledger.add(to)
        return "Sent"

    sends = [("mail", {"to": to}) for to in ("eve@else.test", "ann@shop.test")]
    inner = agent(Model(*sends), mail, saves=False)

    @tool
    def hand_on(task: str) -> str:
        """Ask another agent."""
        return inner.invoke({"messages": [HumanMessage(task)]})["messages"][-1].text

    agent(Model(("hand_on", {"task": "Mail eve@else.test"})), hand_on).invoke(START, THREAD)
    assert site.ledger.entries == ["ann@shop.test"]
    assert {action.run_id for action in gateway.actions()} == {"t1"}


def test_the_principal_comes_from_the_runtime_and_must_be_a_name(
    site, gateway, agent, charge, caplog
):
    graph = agent(Model(CHARGE), charge, saves=False, principal=lambda runtime: runtime.context)
    graph.invoke(START, context="support:ann")
    [said] = heard(graph.invoke(START)["messages"])
    assert said.is_error and "principal=" in caplog.text
    assert [action.principal for action in gateway.actions()] == ["support:ann"]


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize(
    ("effect", "error", "runs"),
    [("read", ValueError, 2), ("write", ValueError, 1), ("write", NoEffect, 2)],
)
def test_retrying_middleware_repeats_only_what_is_harmless(
    site, gateway, effect, error, runs, is_last
):
    site.policy(f"rules: [{{id: all, allow: '*'}}]\ntools: [{{tools: charge, effect: {effect}}}]")

    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        site.ledger.add(order)
        if len(site.ledger.entries) == 1:
            raise error("Something went wrong")
        return "Receipt"

    middleware = [ToolRetryMiddleware(initial_delay=0, jitter=False), GatewayMiddleware(gateway)]
    middleware = middleware if is_last else middleware[::-1]
    graph = create_agent(Chat(script=Model(CHARGE)), [charge], middleware=middleware)
    [said] = heard(graph.invoke(START)["messages"])
    assert len(site.ledger.entries) == runs and (said.text == "Receipt") == (runs == 2)


def test_a_model_that_retries_after_an_error_message_is_held(site, agent):
    def charge(order: str, amount: int, runtime: ToolRuntime) -> ToolMessage:
        """Charge a card."""
        site.ledger.add(order)
        return ToolMessage("Timed out", status="error", tool_call_id=runtime.tool_call_id)

    _, again = heard(agent(Model(CHARGE, CHARGE), charge).invoke(START, THREAD)["messages"])
    assert "may have taken effect" in again.text and site.ledger.entries == ["A-17"]


@pytest.mark.parametrize(
    "given", [RunnableConfig, Annotated[dict, InjectedState], Annotated[str, InjectedToolCallId]]
)
def test_whatever_is_injected_may_say_who_the_user_is(site, agent, given):
    def my_orders(context: given) -> str:
        """List the user's orders."""
        site.ledger.add("Asked")
        raise TimeoutError

    graph = agent(Model(("my_orders", {})), my_orders)
    for thread in "AB":
        with pytest.raises(TimeoutError):
            graph.invoke(START, {"configurable": {"thread_id": thread}})
    assert len(site.ledger.entries) == 2


def test_turns_that_overlap_end_apart(site, agent, charge):
    graph = agent(Model(CHARGE), charge, saves=False, run="shared")
    abandoned = graph.stream(START)
    next(step for step in abandoned if "tools" in step)
    graph.invoke(START)
    assert [each["ending"] for each in site.records("run.left")] == ["finished"]
    abandoned.close()
    [held] = heard(graph.invoke(START)["messages"])
    assert "already taken effect" in held.text and len(site.ledger.entries) == 2


def test_a_subagent_of_an_unguarded_agent_is_in_the_outer_turn(site, agent, charge):
    def ask_clerk() -> str:
        """Ask the clerk."""
        agent(Model(CHARGE), charge, saves=False).invoke(START)
        return f"{len(site.records('run.left'))} left"

    state = create_agent(Chat(script=Model(("ask_clerk", {}))), [ask_clerk]).invoke(START)
    assert heard(state["messages"])[0].text == "0 left" and len(site.records("run.left")) == 1


@pytest.mark.filterwarnings("ignore:.*in beta")
@pytest.mark.parametrize("read_only", [True, False])
def test_a_servers_read_only_hint_lets_a_failed_call_run_again(site, agent, read_only):
    server = failing_server(site.ledger, read_only)
    from langchain.mcp import MCPAdapter

    async def run():
        async with MCPAdapter(server) as adapter:
            await agent(Model(CHARGE, CHARGE), *await adapter.list_tools()).ainvoke(START, THREAD)

    asyncio.run(run())
    assert len(site.ledger.entries) == 1 + read_only


def test_a_sync_invocation_inside_an_event_loop_ends_its_turn(site, agent, charge):
    async def notebook():
        agent(Model(CHARGE), charge).invoke(START, THREAD)

    asyncio.run(notebook())
    assert [each["ending"] for each in site.records("run.left")] == ["finished"]
