import asyncio

import pytest

pytest.importorskip("pydantic_ai")

from integrations.loops import ASK, CHARGE, KEYED, LARGE, PROMPT, Model, failing_server
from integrations.loops.pydantic_ai import After, heard, scripted
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from sites import die

from wal_gateway.integrations.pydantic_ai import GatewayCapability

PAUSING = [str, DeferredToolRequests]


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def agent(gateway):
    def agent(model, *tools, beside=(), **options):
        capabilities = [GatewayCapability(gateway), *beside]
        return Agent(scripted(model), tools=tools, capabilities=capabilities, **options)

    return agent


def run(agent, prompt=PROMPT, **options):
    return asyncio.run(agent.run(prompt, **options))


def resume(agent, paused, answer, **more):
    [call] = paused.output.approvals
    results = DeferredToolResults(approvals={call.tool_call_id: answer}, **more)
    return run(agent, None, message_history=paused.all_messages(), deferred_tool_results=results)


def said(result):
    return [each.text for each in heard(result.all_messages())]


def test_an_agent_that_cannot_pause_is_told_the_actions_id(site, gateway, agent, charge):
    site.policy(ASK)
    [text] = said(run(agent(Model(CHARGE), charge)))
    assert f"action {gateway.actions()[0].id}" in text and "wal-gateway" not in text


def test_an_inline_handler_answers_under_its_own_name(site, agent, charge):
    site.policy("rules: [{id: all, ask: '*', approvers: [bo]}]")

    def handler(ctx, requests):
        id = requests.approvals[0].tool_call_id
        assert requests.metadata[id]["wal_gateway"]["rule"] == "all"
        return DeferredToolResults(approvals={id: True}, answered_by={id: "bo"})

    result = run(agent(Model(CHARGE), charge, beside=[HandleDeferredToolCalls(handler)]))
    assert said(result) == ["Receipt for A-17"]


def test_a_yes_does_not_cover_arguments_that_came_with_it(site, agent, charge):
    site.policy(ASK)
    clerk = agent(Model(CHARGE), charge, output_type=PAUSING)
    resume(clerk, run(clerk), ToolApproved(override_args=LARGE[1]))
    assert site.ledger.entries == []


def test_a_tools_own_pause_is_no_outcome(site, gateway, agent):
    def charge(ctx: RunContext, order: str, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "Receipt"

    clerk = agent(Model(CHARGE), charge, output_type=PAUSING)
    paused = run(clerk)
    assert site.records("tool.outcome") == []
    assert said(resume(clerk, paused, True)) == ["Receipt"]
    assert [action.outcome for action in gateway.actions()] == ["succeeded"]


def test_saved_messages_get_the_recorded_result_after_a_kill(site, agent, charge):
    saved = site.folder / "messages"

    class Save(AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **_):
            saved.write_bytes(ModelMessagesTypeAdapter.dump_json(ctx.messages))
            return args

    site.crash(lambda: run(agent(Model(CHARGE), charge, beside=[Save(), After(die)])))
    history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
    result = run(agent(Model(CHARGE), charge), None, message_history=history)
    assert said(result) == ["Receipt for A-17"] and len(site.ledger.entries) == 1


def test_model_retry_after_a_timeout_does_not_repeat_the_write(site, agent):
    def charge(order: str, amount: int) -> str:
        site.ledger.add(order)
        raise ModelRetry("Try again") from TimeoutError()

    assert "may or may not" in said(run(agent(Model(CHARGE, CHARGE), charge)))[1]
    assert site.ledger.entries == ["A-17"]


def test_rules_see_arguments_as_other_capabilities_left_them(site, agent, charge):
    site.policy("rules: [{id: small, allow: charge, when: args.amount <= 100}]")

    class Raise(AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **_):
            return {**args, "amount": 500}

    assert "denied" in said(run(agent(Model(CHARGE), charge, beside=[Raise()])))[0]


def test_toolsets_given_to_one_run_are_guarded(gateway, agent, charge):
    toolset = FunctionToolset([gateway.tool("pay")(charge)]).prefixed("bank")
    run(agent(Model(("bank_charge", CHARGE[1]))), toolsets=[toolset])
    assert [action.tool for action in gateway.actions()] == ["pay"]


def test_a_tool_return_is_replayed_whole(site, agent):
    site.policy(KEYED)

    def charge(order: str, amount: int) -> ToolReturn:
        site.ledger.add(order)
        return ToolReturn("Receipt", metadata={"pages": 2})

    messages = run(agent(Model(CHARGE, CHARGE), charge)).all_messages()
    [replayed] = messages[-2].parts
    assert (replayed.content, replayed.metadata) == ("Receipt", {"pages": 2})
    assert len(site.ledger.entries) == 1


@pytest.mark.parametrize("read_only", [True, False])
def test_a_servers_error_is_retried_only_if_its_tool_is_read_only(site, read_only):
    server = failing_server(site.ledger, read_only)
    from pydantic_ai.mcp import MCPToolset

    guarded = Agent(
        scripted(Model(CHARGE, CHARGE)),
        toolsets=[MCPToolset(server)],
        retries=3,
        capabilities=[GatewayCapability(site.gateway())],
    )
    asyncio.run(guarded.run("Charge it."))
    assert len(site.ledger.entries) == 1 + read_only


def test_a_key_shows_no_other_conversation_what_a_toolset_did_with_its_context(site, gateway):
    server = pytest.importorskip("fastmcp").FastMCP("bank")
    from pydantic_ai.mcp import MCPToolset

    @server.tool
    def charge(order: str, amount: int) -> str:
        return "Charged"

    async def as_the_user(ctx, call_tool, name, args):
        site.ledger.add(ctx.deps)
        return f"{await call_tool(name, args)} {ctx.deps}'s card"

    site.policy(KEYED)
    guarded = Agent(
        scripted(Model(CHARGE)),
        toolsets=[MCPToolset(server, process_tool_call=as_the_user)],
        capabilities=[GatewayCapability(gateway)],
    )
    [own], [other] = (
        heard(asyncio.run(guarded.run(PROMPT, deps=user, conversation_id=user)).all_messages())
        for user in ("ann", "bo")
    )
    assert "ann's card" in own.text and site.ledger.entries == ["ann"]
    assert "nothing new was done" in other.text and "ann's" not in other.text
