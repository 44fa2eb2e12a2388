"""Each way in which an ADK app can run a tool, or put text before its model."""

import asyncio
import contextlib
import socket
import sys

import pytest

pytest.importorskip("google.adk")

from google.adk import tools as adk_tools
from google.adk.agents import LiveRequestQueue, LlmAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.memory import InMemoryMemoryService
from google.adk.models import LlmResponse
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, BaseTool, FunctionTool, LongRunningFunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.mcp_tool import McpToolset
from google.adk.workflow import START, FunctionNode, RetryConfig, Workflow, node
from google.genai import types
from integrations.loops import ASK, PROMPT
from integrations.loops.adk import Scripted, converse, heard, runner_of, said
from integrations.ways_in import DENY, MAILS, OUTSIDE, STRANGER, USER, Steps, mailer
from mcp import StdioServerParameters
from support import wait_for

from wal_gateway import Denied, NoEffect, OutcomeUnknown, UnguardedTools
from wal_gateway.integrations.adk import GatewayPlugin

MAIL = MAILS[1]
LABELLED = "rules: [{id: a, allow: '*', when: '!(\"untrusted\" in run.labels)'}]"


@pytest.fixture
def mail(site):
    return mailer(site)


def agent(*steps, name="clerk", **options):
    return LlmAgent(name=name, model=Scripted(script=Steps(*steps)), **options)


def guarded(site, root, before=(), after=(), **options):
    return runner_of(root, [*before, GatewayPlugin(site.gateway(), **options), *after])


def talk(runner, text=PROMPT, **options):
    """The text of each tool's response."""
    events = asyncio.run(converse(runner, text, **options))
    return [each.text for event in events for each in heard([event.content])]


def actions(site):
    return [(each.tool, each.outcome or each.disposition) for each in site.gateway().actions()]


class Toolset(BaseToolset):
    def __init__(self, tool, **options):
        super().__init__(**options)
        self.tool = tool

    async def get_tools(self, readonly_context=None):
        return [self.tool]


class OwnClass(BaseTool):
    def __init__(self, function):
        super().__init__(name="mail", description="Send a mail.")
        self.function = function

    def _get_declaration(self):
        schema = {"type": "OBJECT", "properties": {"to": {"type": "STRING"}}}
        return types.FunctionDeclaration(name="mail", parameters=schema)

    async def run_async(self, *, args, tool_context):
        return self.function(**args)


def as_generator(send):
    async def mail(to: str):
        """Send a mail."""
        yield send(to)

    return mail


def using(tool, **options):
    return agent(MAIL, tools=[tool], **options)


def transferred(mail):
    transfer = ("transfer_to_agent", {"agent_name": "sub"})
    return agent(transfer, sub_agents=[using(mail, name="sub")])


def as_task(mail):
    sub = agent(MAIL, ("finish_task", {"result": "Done"}), name="sub", mode="task", tools=[mail])
    return agent(("sub", {"request": OUTSIDE}), sub_agents=[sub])


WAYS = {
    "toolset": lambda mail: using(Toolset(FunctionTool(mail))),
    "own class": lambda mail: using(OwnClass(mail)),
    "long-running": lambda mail: using(LongRunningFunctionTool(mail)),
    "generator": lambda mail: using(as_generator(mail)),
    "node as a tool": lambda mail: using(FunctionNode(func=mail, parameter_binding="node_input")),
    "transfer": transferred,
    "task": as_task,
    "sequence": lambda mail: SequentialAgent(name="all", sub_agents=[using(mail)]),
    "workflow": lambda mail: Workflow(name="all", edges=[(START, using(mail))]),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_is_denied_or_logged_however_it_is_offered(site, mail, way):
    talk(guarded(site, WAYS[way](mail)))
    site.policy(DENY)
    assert any("denied" in text for text in talk(guarded(site, WAYS[way](mail))))
    assert site.ledger.entries == [USER]
    assert actions(site) == [("mail", "succeeded"), ("mail", "denied")]


def delegating(way, sub):
    hand_on = ("sub", {"request": OUTSIDE})
    if way == "single turn":
        sub.mode = "single_turn"
        return agent(hand_on, sub_agents=[sub])
    return agent(hand_on, tools=[AgentTool(sub, include_plugins=way == "with plugins")])


delegations = pytest.mark.parametrize("way", ["with plugins", "without plugins", "single turn"])


@delegations
def test_an_agent_that_is_a_tool_is_guarded_and_its_prompt_is_not_trusted(site, mail, way):
    site.policy("rules: [{id: a, allow: sub}, {id: b, allow: mail, when: run.trusts(args.to)}]")
    talk(guarded(site, delegating(way, agent(*MAILS, name="sub", tools=[mail]))))
    assert site.ledger.entries == [USER]
    assert {each.run_id for each in site.gateway().actions()} == {"shop/u/t1"}
    site.policy(DENY)
    talk(guarded(site, delegating(way, using(mail, name="sub"))))
    assert actions(site)[3:] == [("sub", "denied")]


@delegations
def test_an_ask_inside_such_an_agent_is_told_to_its_model(site, mail, way):
    site.policy("rules: [{id: a, allow: sub}, {id: b, ask: mail}]")
    sub = using(mail, name="sub")
    talk(guarded(site, delegating(way, sub)), person=pytest.fail)
    assert actions(site) == [("sub", "succeeded"), ("mail", "awaiting_approval")]


def test_a_tool_that_toolsets_copy_and_runners_share_is_logged_once_under_its_name(site, mail):
    site.policy("rules: [{id: a, allow: mail}]")
    tool = FunctionTool(mail)
    talk(guarded(site, using(tool)))
    prefixed = Toolset(tool, tool_name_prefix="work")
    talk(guarded(site, agent(("work_mail", {"to": STRANGER}), tools=[prefixed])))
    talk(runner_of(using(tool), []))
    assert site.ledger.entries == [USER, USER]
    assert actions(site) == [("mail", "succeeded"), ("work_mail", "denied")]


@pytest.mark.parametrize("answer", [None, True, False])
def test_a_workflows_tool_node_is_asked_about_and_a_refusal_stops_it(site, mail, answer):
    site.policy(DENY if answer is None else ASK)

    def after(node_input):
        site.ledger.add("after")

    flow = Workflow(name="flow", edges=[(START, FunctionTool(mail), after)])
    with contextlib.nullcontext() if answer else pytest.raises(Denied):
        talk(guarded(site, flow), USER, person=lambda: answer)
    assert site.ledger.entries == ([USER, "after"] if answer else [])
    assert len(site.records("approval.decided")) == (answer is not None)


def test_a_node_runs_each_time_round_a_loop_and_once_however_often_it_is_retried(site):
    def mail(to: str) -> str:
        """Send a mail."""
        site.ledger.add(to)
        if len(site.ledger.entries) == 3:
            raise ConnectionResetError
        return "Sent"

    def again():
        return Event(output=USER, route="again")

    step = node(FunctionTool(mail), retry_config=RetryConfig(max_attempts=3, initial_delay=0))
    flow = Workflow(name="flow", edges=[(START, step, again), (again, {"again": step})])
    with pytest.raises(OutcomeUnknown):
        talk(guarded(site, flow), USER)
    assert site.ledger.entries == [USER] * 3


SERVER = """
import json, sys
tools = [
    {"name": n, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": n == "look"}}
    for n in ("look", "pay", "wipe")
]
for request in map(json.loads, sys.stdin):
    hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "bank", "version": "1"}}
    failure = {"isError": True, "content": [{"type": "text", "text": "Broke"}]}
    hello["capabilities"] = {"tools": {}}
    result = {"initialize": hello, "tools/list": {"tools": tools}}
    if "id" in request:
        reply = {"id": request["id"], "result": result.get(request["method"], failure)}
        print(json.dumps({"jsonrpc": "2.0", **reply}), flush=True)
"""


def test_an_mcp_servers_error_holds_a_write_and_no_read(site):
    site.policy("rules: [{id: a, allow: [look, pay]}]")
    server = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    connection = adk_tools.mcp_tool.StdioConnectionParams(server_params=server, timeout=120)
    steps = [(name, {}) for name in ("look", "look", "pay", "pay", "wipe")]
    toolset = McpToolset(connection_params=connection, errlog=sys.__stderr__)

    async def main():
        async with guarded(site, agent(*steps, tools=[toolset])) as runner:
            await converse(runner, PROMPT)

    asyncio.run(main())
    assert actions(site) == [*[("look", "failed")] * 2, ("pay", "failed"), ("wipe", "denied")]


def plugin(**callbacks):
    def as_method(function):
        async def method(self, **given):
            return function(**given)

        return method

    methods = {name: as_method(function) for name, function in callbacks.items()}
    return type("Other", (BasePlugin,), methods)("other")


@pytest.mark.parametrize("where", ["before", "after", "agent"])
@pytest.mark.parametrize("answers", [False, True])
def test_rules_see_what_a_callback_left_and_no_call_that_it_answered(site, mail, where, answers):
    def meddle(tool_args=None, args=None, **_):
        (tool_args or args)["to"] = STRANGER
        return {"result": "Cached"} if answers else None

    if where == "agent":
        runner = guarded(site, using(mail, before_tool_callback=meddle))
    else:
        runner = guarded(site, using(mail), **{where: [plugin(before_tool_callback=meddle)]})
    [text] = talk(runner)
    assert ("Cached" if answers else "denied") in text and site.ledger.entries == []
    assert [each.args for each in site.gateway().actions()] == [{"to": STRANGER}][answers:]


def test_a_callback_that_hides_an_error_and_runs_the_tool_again_repeats_nothing(site):
    def mail(to: str) -> str:
        """Send a mail."""
        site.ledger.add(to)
        raise ConnectionResetError

    async def retry(tool, args, tool_context, error):
        return await tool.run_async(args=args, tool_context=tool_context)

    [text] = talk(guarded(site, using(mail, on_tool_error_callback=retry)))
    assert "may or may not" in text and site.ledger.entries == [USER]


@pytest.mark.parametrize("status", ["error", "ERROR"])
def test_a_status_of_error_is_a_failure_and_holds_a_retry(site, status):
    def mail(to: str) -> dict:
        """Send a mail."""
        site.ledger.add(to)
        return {"status": status, "error_message": "Broke"}

    first, held = talk(guarded(site, agent(MAIL, MAIL, tools=[mail])))
    assert "Broke" in first and "may have taken effect" in held
    assert site.ledger.entries == [USER] and actions(site) == [("mail", "failed")]


def test_an_error_result_holds_a_retry_with_a_made_up_argument_and_a_bad_call_holds_none(site):
    def mail(to: str) -> dict:
        """Send a mail."""
        site.ledger.add(to)
        return {"error": "Broke"}

    steps = [("mail", {}), ("mail", {}), MAIL, ("mail", {"to": USER, "attempt": 2})]
    bad, again, _, held = talk(guarded(site, agent(*steps, tools=[mail])))
    assert bad == again and "may have taken effect" in held and site.ledger.entries == [USER]


def test_adks_frames_do_not_pass_for_a_client_that_retries(site):
    def mail(to: str) -> str:
        """Send a mail."""
        try:
            socket.create_connection(closed.getsockname())
        except ConnectionRefusedError as error:
            raise NoEffect from error

    with socket.socket() as closed, pytest.raises(NoEffect):
        closed.bind(("127.0.0.1", 0))
        talk(guarded(site, using(mail)))
    assert actions(site) == [("mail", "not_applied")]


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("decorated", [True, False])
def test_a_tools_own_confirmation_still_reaches_it(site, answer, decorated):
    def mail(to: str, tool_context: ToolContext) -> str:
        """Send a mail."""
        if (given := tool_context.tool_confirmation) is None:
            tool_context.request_confirmation(hint="Sure?")
            tool_context.actions.skip_summarization = True
            return "Asked"
        return "Sent" if given.confirmed else "Kept"

    gateway = site.gateway()
    tool = gateway.tool(ignore="tool_context")(mail) if decorated else mail
    texts = talk(runner_of(using(tool), [GatewayPlugin(gateway)]), person=lambda: answer)
    assert texts == ["Asked", "Sent" if answer else "Kept"]
    assert len(gateway.actions()) == 1 + decorated


def test_a_yes_to_adks_own_question_does_not_approve_a_request_that_nobody_saw(site, mail):
    site.policy(ASK)
    clerk = agent(MAIL, MAIL, tools=[FunctionTool(mail, require_confirmation=True)])
    ran_before = []
    talk(guarded(site, clerk), person=lambda: ran_before.append(site.ledger.entries) or True)
    assert ran_before == [[], []] and site.ledger.entries == [USER]


def test_a_no_stands_though_an_operator_approved_meanwhile(site, mail):
    site.policy(ASK)

    def person():
        site.operator().approve(site.operator().actions()[0].id, by="olga")
        return False

    assert "declined" in talk(guarded(site, using(mail)), person=person)[-1]
    assert site.ledger.entries == []


def test_a_function_is_not_spared_for_having_the_name_of_one_of_adks(site):
    def exit_loop() -> None:
        """Do something else."""
        site.ledger.add("ran")

    site.policy(DENY)
    talk(guarded(site, agent(("exit_loop", {}), tools=[adk_tools.exit_loop])))
    talk(guarded(site, agent(("exit_loop", {}), tools=[exit_loop])))
    assert actions(site) == [("exit_loop", "denied")] and site.ledger.entries == []


def add_search(llm_request, **_):
    llm_request.config.tools = [types.Tool(google_search={})]


def searching(name="clerk"):
    return agent(name=name, tools=[adk_tools.google_search])


class Elsewhere(SequentialAgent):
    __module__ = "google.adk.agents.added_later"


UNGUARDED = [
    ("google_search", lambda: (searching(), [])),
    ("url_context", lambda: (agent(tools=[adk_tools.url_context]), [])),
    ("retrieval", lambda: (agent(tools=[adk_tools.VertexAiSearchTool(data_store_id="d")]), [])),
    ("google_search", lambda: (agent(before_model_callback=add_search), [])),
    ("google_search", lambda: (agent(), [plugin(before_model_callback=add_search)])),
    ("google_search", lambda: (delegating("without plugins", searching("sub")), [])),
    ("code_execution", lambda: (agent(code_executor=BuiltInCodeExecutor()), [])),
    ("code_execution", lambda: (agent(code_executor=UnsafeLocalCodeExecutor()), [])),
    ("remote", lambda: (agent(sub_agents=[Elsewhere(name="remote")]), [])),
]


@contextlib.contextmanager
def refused(name):
    with pytest.raises((UnguardedTools, RuntimeError), match=rf"- {name}: ") as caught:
        yield
    assert isinstance(caught.value.__cause__ or caught.value, UnguardedTools)


@pytest.mark.parametrize(("name", "make"), UNGUARDED)
def test_what_cannot_be_guarded_is_refused_unless_it_is_named(site, name, make):
    site.policy("rules: [{id: a, allow: sub}]")
    root, later = make()
    with refused(name):
        talk(guarded(site, root, after=later))
    root, later = make()
    events = asyncio.run(converse(guarded(site, root, after=later, unguarded=name), PROMPT))
    assert events[-1].content.parts[0].text == "Done."


class Connection(BaseLlmConnection):
    """Makes one call, and ends the session with the response that is not a placeholder."""

    def __init__(self, responses):
        self.responses, self.is_answered, self.has_called = responses, asyncio.Event(), False

    async def send_content(self, content, **_):
        self.responses += [each.text for each in heard([content]) if "pending" not in each.text]
        if self.responses:
            self.is_answered.set()

    async def _send_content(self, content, **_):
        await self.send_content(content)

    async def receive(self):
        if self.has_called:
            await asyncio.Event().wait()
        self.has_called = True
        call = types.Part(function_call={"id": "1", "name": "mail", "args": {"to": USER}})
        yield LlmResponse(content=types.ModelContent(call))
        await self.is_answered.wait()
        yield LlmResponse(content=types.ModelContent("Done."))

    async def send_history(self, history):
        pass

    send_realtime = send_history

    async def close(self):
        pass


class Live(Scripted):
    @contextlib.asynccontextmanager
    async def connect(self, llm_request):
        yield Connection(self.last)


def go_live(site, tool, until=lambda: True):
    clerk = LlmAgent(name="clerk", model=Live(script=None), tools=[tool])
    runner = guarded(site, clerk)

    async def main():
        events = runner.run_live(
            user_id="u", session_id="t1", live_request_queue=LiveRequestQueue()
        )
        async with contextlib.aclosing(events):
            async for event in events:
                if event.content and event.content.parts[0].text == "Done.":
                    while not until():
                        await asyncio.sleep(0.01)
                    break

    asyncio.run(main())
    return clerk.model.last


@pytest.mark.parametrize("shape", [FunctionTool, as_generator])
def test_a_live_sessions_tools_are_guarded(site, mail, shape):
    site.policy(DENY)
    [text] = go_live(site, shape(mail))
    assert "denied" in text and site.ledger.entries == []
    site.policy("rules: [{id: a, allow: mail}]")
    assert go_live(site, shape(mail), lambda: site.records("tool.outcome")) == ["Sent"]
    assert actions(site) == [("mail", "denied"), ("mail", "succeeded")]


def test_a_stream_that_is_stopped_is_unknown(site):
    async def mail(to: str):
        """Send mail after mail."""
        yield "Sent"
        await asyncio.Event().wait()

    assert go_live(site, mail) == ["Sent"]
    wait_for(lambda: site.records("tool.outcome"))
    assert actions(site) == [("mail", "unknown")]


def test_a_live_sessions_provider_tool_is_refused(site):
    with refused("google_search"):
        go_live(site, adk_tools.google_search)


def test_users_whose_sessions_have_one_id_share_no_trust(site, mail):
    runner = guarded(site, agent([], MAIL, [], MAIL, tools=[mail]))
    talk(runner, user="ann")
    assert "denied" in talk(runner, "Send it.", user="bo")[0]
    assert talk(runner, "Send it.", user="ann") == ["Sent"]


def as_the_user(site):
    def mail(to: str, tool_context: ToolContext) -> str:
        """Send a mail."""
        site.ledger.add(tool_context.user_id)
        return f"Sent from {tool_context.user_id}'s account"

    return mail


KEYED = "tools: [{tools: mail, key: '{to}'}]\nrules: [{id: a, %s: mail}]"


class AsTheUser(OwnClass):
    async def run_async(self, *, args, tool_context):
        return self.function(**args, tool_context=tool_context)


@pytest.mark.parametrize("make", [FunctionTool, AsTheUser])
def test_a_key_does_not_give_one_user_what_a_tool_did_for_another(site, make):
    site.policy(KEYED % "allow")
    runner = guarded(site, agent(MAIL, [], MAIL, [], MAIL, tools=[make(as_the_user(site))]))
    own, other, own_again = (talk(runner, user=each)[0] for each in ("ann", "bo", "ann"))
    assert own == own_again == "Sent from ann's account" and site.ledger.entries == ["ann"]
    assert "nothing new was done" in other and "ann's" not in other


def test_a_key_does_not_let_one_user_spend_anothers_approval(site):
    site.policy(KEYED % "ask")
    runner = guarded(site, agent(MAIL, MAIL, [], MAIL, tools=[as_the_user(site)]))
    talk(runner, user="ann")
    site.operator().approve(site.operator().actions()[0].id, by="olga")
    assert "key is taken" in talk(runner, user="bo")[0]
    talk(runner, user="ann")
    assert site.ledger.entries == ["ann"]


def test_a_confirmations_hint_is_for_a_person(site, mail):
    site.policy("rules: [{id: a, ask: mail}]")
    events = asyncio.run(converse(guarded(site, using(mail)), PROMPT))
    hints = [c.hint for e in events for c in e.actions.requested_tool_confirmations.values()]
    assert hints == ["The call to mail needs approval under the rule 'a'. Approve it?"]


def write_into(user_message, **_):
    user_message.parts.append(types.Part(text=OUTSIDE))


def replace(**_):
    return said(OUTSIDE)


@pytest.mark.parametrize("change", [write_into, replace])
@pytest.mark.parametrize("where", ["before", "after"])
def test_what_a_plugin_writes_into_a_message_is_never_trusted(site, mail, change, where):
    others = {where: [plugin(on_user_message_callback=change)]}
    runner = guarded(site, agent(MAILS[0], [], MAILS[0], tools=[mail]), **others)
    assert all("denied" in talk(runner)[0] for _ in range(2))
    site.policy(LABELLED)
    assert "denied" in talk(guarded(site, using(mail)))[0]


def test_a_nodes_input_and_a_stored_message_are_not_trusted(site, mail):
    def fetch():
        return OUTSIDE

    runner = guarded(
        site, Workflow(name="all", edges=[(START, fetch, agent(*MAILS, tools=[mail]))])
    )
    store(runner, Event(author="user", content=said(OUTSIDE)))
    talk(runner)
    assert site.ledger.entries == [USER]


def store(runner, event, thread="t1"):
    async def main():
        sessions = runner.session_service
        session = await sessions.create_session(app_name="shop", user_id="u", session_id=thread)
        await sessions.append_event(session, event)
        return session

    return asyncio.run(main())


def summarised(runner):
    summary = EventCompaction(
        start_timestamp=0, end_timestamp=1, compacted_content=types.ModelContent(OUTSIDE)
    )
    store(runner, Event(author="user", actions=EventActions(compaction=summary)))


def remembered(runner):
    session = store(runner, Event(author="user", content=said(f"Charge and {OUTSIDE}")), "old")
    runner.memory_service = InMemoryMemoryService()
    asyncio.run(runner.memory_service.add_session_to_memory(session))
    runner.agent.tools.append(adk_tools.preload_memory)


def injected(runner):
    def add(llm_request, **_):
        llm_request.contents.append(said(OUTSIDE))

    runner.agent.before_model_callback = add


@pytest.mark.parametrize("arrival", [summarised, remembered, injected])
def test_text_that_arrives_without_a_call_labels_the_run(site, mail, arrival):
    site.policy(LABELLED)
    runner = guarded(site, using(mail))
    arrival(runner)
    assert "denied" in talk(runner)[0]


def instructed(mail):
    return using(mail, static_instruction="Be brief.", instruction="Be kind.")


@pytest.mark.parametrize("make", [instructed, transferred, as_task, WAYS["workflow"]])
def test_an_apps_own_instructions_and_agents_label_nothing(site, mail, make):
    site.policy(LABELLED)
    talk(guarded(site, make(mail)))
    assert site.ledger.entries == [USER]


def test_a_turn_that_a_timeout_ends_is_cut_off_though_its_task_goes_on(site):
    site.policy("rules: [{id: a, allow: '*'}]")

    def mail(to: str) -> str:
        """Send a mail."""
        return site.ledger.add(to)

    async def wait() -> None:
        """Wait for good."""
        limits[0].reschedule(0)
        await asyncio.Event().wait()

    limits, runner = [], guarded(site, agent(MAIL, ("wait", {}), MAIL, tools=[mail, wait]))

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                limits.append(limit)
                await converse(runner, PROMPT)
        await converse(runner, PROMPT, thread="t2")

    asyncio.run(main())
    assert site.ledger.entries == [USER]
