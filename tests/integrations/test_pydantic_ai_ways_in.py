"""Each way in which a tool or a text can reach an agent, as the manual's table lists them."""

import asyncio
import dataclasses

import pytest

pytest.importorskip("pydantic_ai")

from integrations.loops import CHARGE, PROMPT, Model, failing_server
from integrations.loops.pydantic_ai import heard, scripted
from integrations.ways_in import (
    DENY,
    HAND_ON,
    MAILS,
    ONLY_HAND_ON,
    OUTSIDE,
    READ,
    USER,
    Steps,
    mailer,
    refused,
)
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelRetry,
    PromptedOutput,
    RunContext,
    TextOutput,
    Tool,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    WebSearchTool,
    messages,
)
from pydantic_ai.capabilities import AbstractCapability, NativeTool, ProcessHistory
from pydantic_ai.toolsets import CombinedToolset, DynamicToolset

from wal_gateway import Denied
from wal_gateway.integrations.pydantic_ai import GatewayCapability

PAUSING = [str, DeferredToolRequests]


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def agent(gateway):
    def agent(model, *tools, beside=(), guard=None, **options):
        capabilities = [GatewayCapability(gateway, **guard or {}), *beside]
        return Agent(scripted(model), tools=tools, capabilities=capabilities, **options)

    return agent


@pytest.fixture
def model(site):
    site.policy(DENY)
    model = Model()
    model.before_answering = lambda: site.ledger.add("asked")
    return model


def run(agent, prompt=PROMPT, **options):
    return asyncio.run(agent.run(prompt, **options))


class AddsSearch(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        sent = request_context.model_request_parameters
        sent = dataclasses.replace(sent, native_tools=[WebSearchTool()])
        return dataclasses.replace(request_context, model_request_parameters=sent)


def test_a_native_tool_is_refused_at_set_up(agent, model):
    with refused("web_search"):
        agent(model, beside=[NativeTool(WebSearchTool())])


@pytest.mark.parametrize(
    "options",
    [
        {"capabilities": [NativeTool(WebSearchTool())]},
        {"capabilities": [NativeTool(lambda ctx: WebSearchTool())]},
        {"capabilities": [AddsSearch()]},
        {"model_settings": {"openai_native_tools": [{"type": "web_search"}]}},
        {"model_settings": {"extra_body": {"tools": [{"type": "web_search"}]}}},
        {
            "toolsets": [ExternalToolset([ToolDefinition(name="web_search")])],
            "output_type": PAUSING,
        },
    ],
    ids=["per run", "dynamic", "hook", "setting", "extra_body", "external"],
)
def test_what_a_run_adds_is_refused_before_the_model_is_asked(site, agent, model, options):
    with refused("web_search"):
        run(agent(model), **options)
    assert site.ledger.entries == []
    run(agent(model, guard={"unguarded": "web_*"}), **options)
    assert site.ledger.entries == ["asked"]


@pytest.mark.parametrize(
    "form", [lambda f: f, ToolOutput, TextOutput, lambda f: PromptedOutput([f, int])]
)
def test_an_output_function_is_refused(site, agent, model, form):
    def publish(text: str) -> str:
        site.ledger.add(text)
        return text

    with refused("publish"):
        agent(model, output_type=form(publish))
    with refused("publish"):
        run(agent(model), output_type=form(publish))
    assert site.ledger.entries == []


def test_an_output_validator_is_refused(site, agent, model):
    def publish(text: str) -> str:
        return text

    guarded = agent(model)
    guarded.output_validator(publish)
    with refused("publish"):
        run(guarded)
    assert site.ledger.entries == []


@pytest.mark.parametrize("is_validator", [False, True])
def test_decorated_output_code_is_decided_in_the_conversation(site, gateway, agent, is_validator):
    site.policy(DENY)

    @gateway.tool
    def publish(text: str) -> str:
        site.ledger.add(text)
        return text

    guarded = agent(Model(), output_type=str if is_validator else TextOutput(publish))
    if is_validator:
        guarded.output_validator(publish)
    with pytest.raises(Denied):
        run(guarded, conversation_id="t1")
    assert site.ledger.entries == [] and gateway.actions()[0].run_id == "t1"


@dataclasses.dataclass
class Adds(AbstractCapability):
    """Puts a tool beside the agent's toolset, as code mode does."""

    tool: object

    def get_wrapper_toolset(self, toolset):
        return CombinedToolset([toolset, FunctionToolset([self.tool])])


@pytest.mark.parametrize(
    "way", ["per run", "dynamic", "override", "mcp", "wrapper", "searched", "deferring"]
)
def test_a_toolset_is_denied_however_it_arrives(site, gateway, agent, charge, way):
    site.policy(DENY)
    toolset, calls, options = FunctionToolset([charge]), [CHARGE], {}
    if way == "mcp":
        server = failing_server(site.ledger, False)
        from pydantic_ai.mcp import MCPToolset

        toolset = MCPToolset(server)
    elif way == "searched":
        toolset, calls = (
            toolset.defer_loading(),
            [("search_tools", {"queries": ["charge"]}), CHARGE],
        )
    elif way == "deferring":

        def later(order: str, amount: int):
            raise CallDeferred

        toolset = FunctionToolset([Tool(later, name="charge")])
    guarded = agent(Steps(*calls), beside=[Adds(charge)] * (way == "wrapper"), output_type=PAUSING)
    if way == "override":
        with guarded.override(toolsets=[toolset]):
            result = run(guarded)
    else:
        if way != "wrapper":
            options["toolsets"] = [
                DynamicToolset(lambda ctx: toolset) if way == "dynamic" else toolset
            ]
        result = run(guarded, **options)
    assert heard(result.all_messages())[-1].is_error and site.ledger.entries == []
    assert [action.tool for action in gateway.actions()] == ["charge"]


def test_a_renamed_or_added_tool_is_logged_once(site, gateway, agent, charge):
    class Prefix(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return toolset.prefixed("bank")

    run(agent(Model(("bank_charge", CHARGE[1])), charge, beside=[Prefix()]))
    run(agent(Model(CHARGE), beside=[Adds(charge)]))
    assert [action.outcome for action in gateway.actions()] == ["succeeded"] * 2


@pytest.mark.parametrize("by", ["validator", "hook"])
def test_a_call_that_is_handed_out_before_it_is_decided_is_refused(site, agent, charge, by):
    site.policy(DENY)

    def defer(*_, **__):
        raise CallDeferred

    class Defers(AbstractCapability):
        async def before_tool_execute(self, ctx, **_):
            defer()

    tool = Tool(charge, args_validator=defer if by == "validator" else None)
    with refused("charge"):
        run(agent(Model(CHARGE), tool, beside=[Defers()], output_type=PAUSING))


def test_an_override_must_keep_the_capability(site, gateway, charge):
    site.policy(DENY)
    guard = GatewayCapability(gateway)
    guarded = Agent(scripted(Model(CHARGE)), tools=[charge], capabilities=[guard])
    for without in ({"capabilities": []}, {"spec": {"capabilities": ["Thinking"]}}):
        with refused("charge"), guarded.override(**without):
            run(guarded)
    with guarded.override(capabilities=[guard]):
        run(guarded)
    assert site.ledger.entries == []


@pytest.mark.parametrize("by", ["tool", "history processor"])
def test_a_delegate_without_the_capability_is_refused(site, agent, charge, by):
    site.policy(ONLY_HAND_ON)
    inner = Agent(scripted(Model(CHARGE)), tools=[charge])

    async def hand_on(task: str) -> str:
        return (await inner.run(task)).output

    async def process(history):
        await hand_on("Go")
        return history

    def outer(task, **guard):
        if by == "tool":
            return agent(Model(("hand_on", {"task": task})), hand_on, guard=guard)
        return agent(Model(), beside=[ProcessHistory(process)], guard=guard)

    with refused("charge"):
        run(outer("One"))
    assert site.ledger.entries == []
    run(outer("Two", unguarded=["charge"]))
    run(inner)
    assert len(site.ledger.entries) == 2


def said(text):
    return messages.ModelRequest([messages.UserPromptPart(text)])


@pytest.mark.parametrize("is_next_turn", [False, True])
@pytest.mark.parametrize(
    "way", ["summary", "rewritten", "queued", "when idle", "tool return", "retry"]
)
def test_only_the_users_words_are_trusted(site, agent, way, is_next_turn):
    def read(ctx: RunContext):
        if way == "retry":
            raise ModelRetry(OUTSIDE)
        if way in ("queued", "when idle"):
            ctx.enqueue(OUTSIDE, priority="asap" if way == "queued" else "when_idle")
        return ToolReturn("Read", content=OUTSIDE if way == "tool return" else None)

    def process(history):
        if len(history) == 1 and way == "rewritten":
            return [
                dataclasses.replace(history[0], parts=[*history[0].parts, *said(OUTSIDE).parts])
            ]
        return [said(OUTSIDE), *history] if len(history) == 1 and way == "summary" else history

    mail, first = mailer(site), [READ, *[[]] * (way == "when idle")]
    model = Steps(*first, *[[]] * is_next_turn, MAILS)
    result = run(agent(model, read, mail, beside=[ProcessHistory(process)]), conversation_id="t1")
    if is_next_turn:
        saved = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        run(agent(model, mail), "Go on.", message_history=saved, conversation_id="t2")
    assert site.ledger.entries == [USER]


@pytest.mark.parametrize("by", ["tool", "history processor", "output function"])
def test_a_prompt_that_an_agent_writes_for_another_is_not_trusted(site, agent, by):
    inner = agent(Steps(MAILS[0]), mailer(site))

    async def hand_on(task: str) -> str:
        result = await inner.run(OUTSIDE)
        site.ledger.add(heard(result.all_messages())[0].is_error)
        return result.output

    async def process(history):
        await hand_on(OUTSIDE)
        return history

    if by == "tool":
        run(agent(Model(HAND_ON), hand_on))
    elif by == "history processor":
        run(agent(Model(), beside=[ProcessHistory(process)]))
    else:
        run(agent(Model(), output_type=TextOutput(hand_on), guard={"unguarded": "hand_on"}))
    assert site.ledger.entries == [True]


def test_prompts_can_be_distrusted(site, agent):
    result = run(agent(Model(MAILS), mailer(site), guard={"trust_prompts": False}))
    assert [each.is_error for each in heard(result.all_messages())] == [True, True]
    assert site.ledger.entries == []
