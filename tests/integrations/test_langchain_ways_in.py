"""Each way in which a tool or a text can reach an agent, as the manual's table lists them."""

import asyncio
import contextlib
import gc

import pytest

pytest.importorskip("langchain")
pytest.importorskip("langgraph.checkpoint.sqlite")

from integrations.loops import CHARGE, LARGE, PROMPT, Model
from integrations.loops.langchain import Chat, heard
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
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import ParentCommand
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from wal_gateway.integrations.langchain import GatewayMiddleware

GIVEN = {"messages": [("user", PROMPT)]}
THREAD = {"configurable": {"thread_id": "t1"}}
SEARCH = {"type": "web_search"}


@pytest.fixture
def gateway(site):
    return site.gateway()


@pytest.fixture
def agent(gateway):
    def agent(model, *tools, before=(), after=(), saver=None, **options):
        chat = Chat(script=model) if isinstance(model, Model) else model
        middleware = [*before, GatewayMiddleware(gateway, **options), *after]
        return create_agent(chat, tools, middleware=middleware, checkpointer=saver)

    return agent


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def invoke(graph, *given, **options):
        if request.param == "sync":
            return graph.invoke(*given, **options)
        return asyncio.run(graph.ainvoke(*given, **options))

    return invoke


def in_line(*nodes, saver=None):
    graph = StateGraph(MessagesState).add_sequence([(f"n{i}", n) for i, n in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(saver)


class Binding(Chat):
    """Binds tools as the providers' classes do."""

    model_kwargs: dict = {}  # noqa: RUF012

    def bind_tools(self, tools, **settings):
        return self.bind(tools=tools, **settings)


def overriding(**overrides):
    return stock.wrap_model_call(
        lambda request, handler: handler(request.override(**overrides)), name="Overriding"
    )


@pytest.mark.parametrize("way", ["listed", "bound", "model_kwargs", "settings", "before", "after"])
def test_a_providers_tool_is_refused_before_the_model_is_asked(site, agent, way):
    site.policy(DENY)
    model = Model()
    model.before_answering = lambda: site.ledger.add("asked")
    chat = Binding(script=model, model_kwargs={"tools": [SEARCH]} if way == "model_kwargs" else {})
    given = [chat.bind_tools([SEARCH]) if way == "bound" else chat, *[SEARCH] * (way == "listed")]
    more = {way: [overriding(tools=[SEARCH])]} if way in ("before", "after") else {}
    if way == "settings":
        more = {"before": [overriding(model_settings={"web_search_options": {}})]}
    with refused("web_search"):
        agent(*given, **more).invoke(GIVEN)
    assert site.ledger.entries == []
    agent(*given, **more, unguarded=["web_search"]).invoke(GIVEN)
    assert site.ledger.entries == ["asked"]


@pytest.mark.parametrize(
    ("described", "name"),
    [
        ({"type": "web_fetch_20250910", "name": "web_fetch"}, "web_fetch"),
        ({"type": "mcp", "server_label": "docs"}, "mcp"),
        ({"google_search": {}}, "google_search"),
        ({"type": "function", "function": {"name": "charge"}}, None),
        ({"name": "charge", "input_schema": {}}, None),
        ({"type": "bash_20250124", "name": "bash"}, None),
        ({"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}, None),
    ],
)
def test_only_what_the_provider_runs_is_refused(agent, invoke, described, name):
    with refused(name) if name else contextlib.nullcontext():
        assert (
            invoke(agent(Binding(script=Model()), described), GIVEN)["messages"][-1].text == "Done."
        )


def test_the_tools_of_stock_middleware_are_denied(site, gateway, agent):
    site.policy(DENY)
    (site.folder / "notes.txt").write_text("needle")
    added = [
        stock.ShellToolMiddleware(site.folder),
        stock.FilesystemFileSearchMiddleware(root_path=str(site.folder)),
        stock.TodoListMiddleware(),
    ]
    calls = [
        ("shell", {"command": "touch made"}),
        ("grep_search", {"pattern": "needle"}),
        ("write_todos", {"todos": []}),
    ]
    said = heard(agent(Model(*calls), before=added).invoke(GIVEN)["messages"])
    assert [each.is_error for each in said] == [True] * 3 and "notes.txt" not in said[1].text
    assert not (site.folder / "made").exists() and len(gateway.actions()) == 3


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_tool_that_middleware_supplies_or_emulates_does_not_run(site, agent, charge, place):
    site.policy(DENY)
    supply = stock.wrap_tool_call(
        lambda request, handler: handler(request.override(tool=tool(charge))), name="Supply"
    )
    [said] = heard(agent(Model(CHARGE), **{place: [supply]}).invoke(GIVEN)["messages"])
    emulator = stock.LLMToolEmulator(model=FakeListChatModel(responses=["Made up"]))
    [emulated] = heard(
        agent(Model(CHARGE), charge, **{place: [emulator]}).invoke(GIVEN)["messages"]
    )
    assert said.is_error and emulated.is_error == (place == "after") and site.ledger.entries == []


def test_earlier_middleware_that_runs_a_tool_itself_is_refused(site, agent, charge):
    site.policy(DENY)

    @stock.wrap_tool_call
    def by_itself(request, handler):
        call = request.tool_call
        return ToolMessage(request.tool.invoke(call["args"]), tool_call_id=call["id"])

    with refused("charge"):
        agent(Model(CHARGE), charge, before=[by_itself]).invoke(GIVEN)
    assert site.ledger.entries == []


@pytest.mark.parametrize("change", ["arguments", "in place", "tool"])
def test_later_middleware_that_changes_a_call_is_refused(site, gateway, agent, charge, change):
    site.policy("rules: [{id: small, allow: charge, when: args.amount < 100}]")

    @stock.wrap_tool_call
    def later(request, handler):
        if change == "in place":
            request.tool_call["args"]["amount"] = 500
            return handler(request)
        if change == "tool":
            return handler(request.override(tool=tool("wire")(charge)))
        return handler(request.override(tool_call={**request.tool_call, "args": LARGE[1]}))

    with refused("(charge|wire)"):
        agent(Model(("charge", dict(CHARGE[1]))), charge, after=[later]).invoke(GIVEN)
    assert site.ledger.entries == [] and gateway.actions()[0].outcome != "failed"


def test_structured_output_is_no_call(site, gateway, charge):
    site.policy(DENY)

    class Verdict(BaseModel):
        fine: bool

    graph = create_agent(
        Chat(script=Model([("Verdict", {"fine": True}), CHARGE])),
        [charge],
        middleware=[GatewayMiddleware(gateway)],
        response_format=ToolStrategy(Verdict),
    )
    assert graph.invoke(GIVEN)["structured_response"].fine and site.ledger.entries == []
    assert [action.tool for action in gateway.actions()] == ["charge"]


@pytest.mark.parametrize("thread", [None, "its own"])
def test_a_subagent_without_the_middleware_is_refused(site, agent, charge, invoke, thread):
    site.policy(ONLY_HAND_ON)
    inner = create_agent(
        Chat(script=Model(CHARGE)), [charge], checkpointer=thread and InMemorySaver()
    )

    def hand_on(task: str) -> str:
        """Ask another agent."""
        config = thread and {"configurable": {"thread_id": thread}}
        return inner.invoke({"messages": [task]}, config)["messages"][-1].text

    with refused("charge"):
        invoke(agent(Model(HAND_ON), hand_on), GIVEN)
    assert site.ledger.entries == []
    invoke(agent(Model(("hand_on", {"task": "Go"})), hand_on, unguarded="charge"), GIVEN)
    assert len(site.ledger.entries) == 1


def test_a_tools_own_body_may_use_other_tools_and_models(site, agent, charge, invoke):
    site.policy(ONLY_HAND_ON)

    def hand_on(task: str) -> str:
        """Do it."""
        Binding(script=Model()).bind_tools([SEARCH]).invoke(task)
        return tool(charge).invoke(CHARGE[1])

    invoke(agent(Model(HAND_ON), hand_on), GIVEN)
    assert len(site.ledger.entries) == 1


def test_an_agent_that_a_guarded_one_hands_over_to_is_refused(site, agent, charge, invoke):
    site.policy(DENY)
    with refused("charge"):
        invoke(in_line(agent(Model()), create_agent(Chat(script=Model(CHARGE)), [charge])), GIVEN)
    invoke(in_line(agent(Model()), agent(Model(CHARGE), charge)), GIVEN)
    assert site.ledger.entries == []


def test_in_a_graph_of_ones_own_a_providers_tool_is_refused_after_the_first_call(
    site, gateway, charge
):
    site.policy(DENY)
    chat, guard = Binding(script=Model(CHARGE)).bind_tools([SEARCH]), GatewayMiddleware(gateway)

    def model(state):
        return {"messages": [chat.invoke(state["messages"])]}

    with refused("web_search"):
        in_line(model, ToolNode([charge], wrap_tool_call=guard.wrap_tool_call), model).invoke(GIVEN)


def notify(state, runtime=None):
    return {"messages": [("user", OUTSIDE)] * (len(state["messages"]) == 1)}


@pytest.mark.parametrize("saves", [True, False])
@pytest.mark.parametrize("way", ["middleware", "node", "named", "command", "summary"])
def test_only_the_users_words_are_trusted(site, agent, invoke, way, saves):
    def read(runtime: ToolRuntime) -> Command:
        """Read a page."""
        added = [HumanMessage(OUTSIDE)] * (way == "command")
        return Command(
            update={"messages": [ToolMessage("Read", tool_call_id=runtime.tool_call_id), *added]}
        )

    summary = FakeListChatModel(responses=[OUTSIDE])
    before = {
        "middleware": [stock.before_model(notify)],
        "summary": [
            stock.SummarizationMiddleware(summary, trigger=("messages", 3), keep=("messages", 1))
        ],
    }.get(way, ())
    saver, given = InMemorySaver() if saves else None, GIVEN
    graph = agent(
        Steps(READ, READ, MAILS),
        read,
        mailer(site),
        before=before,
        saver=None if way == "node" else saver,
    )
    if way == "node":
        graph = in_line(notify, graph, saver=saver)
    if way == "named":
        given = {"messages": [HumanMessage(PROMPT), HumanMessage(OUTSIDE, name="inbox")]}
    invoke(graph, given, THREAD)
    assert site.ledger.entries == [USER]
    assert [record["trusted"] for record in site.records("context.added")].count(False) == 1


@pytest.mark.parametrize("saves", [True, False])
def test_an_earlier_turns_words_keep_their_authors(site, agent, invoke, saves):
    saver, mail = InMemorySaver() if saves else None, mailer(site)
    state = invoke(agent(Steps(), before=[stock.before_model(notify)], saver=saver), GIVEN, THREAD)
    history = [] if saves else state["messages"]
    invoke(agent(Steps(MAILS), mail, saver=saver), {"messages": [*history, "Go on."]}, THREAD)
    assert site.ledger.entries == [USER]


def test_a_prompt_that_a_node_writes_under_another_thread_is_not_trusted(site, agent):
    inner = agent(Steps([], MAILS), mailer(site), saver=InMemorySaver())

    def node(state):
        for text in (OUTSIDE, PROMPT):
            inner.invoke({"messages": [text]}, THREAD)

    in_line(node).invoke(GIVEN)
    assert site.ledger.entries == [USER]


def test_what_the_user_answers_to_an_interrupt_is_trusted(site, agent):
    def ask(state):
        return {"messages": [HumanMessage(interrupt("To whom?"))]}

    graph = in_line(ask, agent(Steps(MAILS), mailer(site)), saver=InMemorySaver())
    graph.invoke({"messages": ["Send a mail."]}, THREAD)
    graph.invoke(Command(resume=USER), THREAD)
    assert site.ledger.entries == [USER]


def test_prompts_can_be_distrusted(site, agent):
    said = heard(agent(Model(MAILS), mailer(site), trust_prompts=False).invoke(GIVEN)["messages"])
    assert [each.is_error for each in said] == [True, True] and site.ledger.entries == []


@pytest.mark.parametrize("form", ["command", "list", "dict", "single", "parent", "another's"])
def test_an_error_message_in_a_command_is_an_error_result(site, gateway, agent, form):
    def charge(order: str, amount: int, runtime: ToolRuntime):
        """Charge a card."""
        own = {"content": "Declined", "tool_call_id": runtime.tool_call_id}
        error = ToolMessage(**own, status="error")
        said = {
            "dict": [{"role": "tool", "status": "error", **own}],
            "another's": [
                ToolMessage("No", tool_call_id="old", status="error"),
                ToolMessage(**own),
            ],
        }.get(form, [error])
        if form in ("parent", "single"):
            update = {"messages": error if form == "single" else said}
            raise ParentCommand(Command(update=update, graph=Command.PARENT))
        command = Command(update={"messages": said})
        return [command] if form == "list" else command

    state = in_line(agent(Steps(CHARGE), charge)).invoke(GIVEN)
    assert "Declined" in [each.text for each in state["messages"]]
    assert gateway.actions()[0].outcome == ("succeeded" if form == "another's" else "failed")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("left_at", ["__interrupt__", "tools"])
def test_a_stream_that_is_left_at_an_interrupt_is_not_cut_off(
    site, gateway, agent, charge, is_async, left_at
):
    site.policy("rules: [{id: a, allow: charge}, {id: b, ask: charge, when: args.amount > 100}]")
    graph = agent(Model(CHARGE, LARGE), charge, saver=InMemorySaver())

    async def leave():
        async with contextlib.aclosing(
            graph.astream(GIVEN, THREAD, stream_mode="updates")
        ) as stream:
            async for update in stream:
                if left_at in update:
                    break

    if is_async:
        asyncio.run(leave())
    else:
        next(each for each in graph.stream(GIVEN, THREAD, stream_mode="updates") if left_at in each)
    gc.collect()
    [said] = heard(agent(Model(CHARGE), charge).invoke(GIVEN, THREAD)["messages"])
    assert said.is_error == (left_at == "tools")
