"""The recipes that wake a paused conversation, run as the page has them."""

import asyncio
import contextlib
import importlib
import inspect
import json
import os
import re
import uuid
from unittest import mock

import pytest
from docs.pages import BLOCK, page, run_examples
from integrations.loops import Model
from sites import die
from support import wait_for

from wal_gateway import Applied, ApprovalRequired

pytestmark = pytest.mark.slow

POLICY = """
rules: [{id: refunds, ask: "*refund"}, {id: waiting, allow: wait_for_answer}]
tools: [{tools: wait_for_answer, effect: read}]
"""
ORDERS = ("A-1", "A-2")


@pytest.fixture
def load(site, monkeypatch):
    """Runs a recipe as a worker would, with the site's kind of gateway."""
    site.policy(POLICY)
    # A service is forked at first use, which must not be by a gateway's thread during an import.
    site.operator()
    monkeypatch.chdir(site.folder)
    monkeypatch.setattr("wal_gateway.Gateway", site.gateway)
    monkeypatch.setattr("wal_gateway.notify.consumer.POLL_SECONDS", 0.02)
    monkeypatch.setattr("wal_gateway.authority.deliveries.FIRST_RETRY_SECONDS", 0.05)

    def refund(order: str) -> str:
        """Give the money back."""
        site.ledger.add(order)
        return f"Refunded {order}."

    def load(marker, **names):
        [code] = [it[3] for it in BLOCK.finditer(page("resuming.md")) if marker in it[3]]
        names = {"refund": refund, "reply": lambda _, text: load.replies.append(text), **names}
        exec(code, names)
        return names

    load.replies, load.refund = [], refund
    return load


def langchain_model():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **kwargs):
            heard = " ".join(each.text for each in messages if each.type == "tool")
            calls = [{"id": it, "name": "refund", "args": {"order": it}} for it in ORDERS]
            said = AIMessage(heard, tool_calls=[] if heard else calls)
            return ChatResult(generations=[ChatGeneration(message=said)])

    return Scripted(messages=iter(()))


def openai_agents_model():
    from agents import set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)

    class Scripted(ScriptedModel):
        async def get_response(self, system_instructions, input, *args, **kwargs):
            heard = " ".join(each["output"] for each in input if "output" in each)
            calls = [function_call("refund", {"order": it}, call_id=it) for it in ORDERS]
            once = ScriptedModel([[assistant_message(heard)] if heard else calls])
            return await once.get_response(system_instructions, input, *args, **kwargs)

    return Scripted([])


def pydantic_ai_model():
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    def answer(messages, info):
        parts = [part for each in messages for part in each.parts]
        heard = " ".join(str(it.content) for it in parts if isinstance(it, ToolReturnPart))
        calls = [ToolCallPart("refund", {"order": it}) for it in ORDERS]
        return ModelResponse([TextPart(heard)] if heard else calls)

    return FunctionModel(answer)


def adk_model():
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai import types

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            parts = llm_request.contents[-1].parts
            results = [it.function_response.response for it in parts if it.function_response]
            calls = [
                types.Part.from_function_call(name="refund", args={"order": it}) for it in ORDERS
            ]
            said = str(results) if results else calls if "Refund" in parts[0].text else "Hello."
            yield LlmResponse(content=types.ModelContent(said))

    return Scripted(model="scripted")


def finished(work):
    return asyncio.run(work) if inspect.iscoroutine(work) else work


def waiting(site):
    found = site.operator().actions(disposition="awaiting_approval")
    return {action.args["order"]: action.id for action in found}


def has_ended(site, deliveries):
    return len(site.records("delivery.ended")) >= deliveries


@pytest.mark.sites("sqlite", "served")
@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai", "adk"])
def test_another_worker_wakes_the_conversation(site, load, framework):
    def worker():
        return load(f"integrations.{framework} ", model=globals()[f"{framework}_model"]())

    first = worker()
    user = ["shop/Zoë"] if framework == "adk" else []
    finished(first["talk"]("ticket-42", "Refund my orders.", *user))
    first["gateway"].close()
    asked = waiting(site)
    site.operator().approve(asked["A-1"], by="olga")
    second = worker()
    second["gateway"].actions()
    wait_for(lambda: has_ended(site, 1), 60)
    assert waiting(site) == {"A-2": asked["A-2"]} and not load.replies
    site.operator().reject(asked["A-2"], by="olga")
    wait_for(lambda: has_ended(site, 2), 60)
    finished(second["wake"](second["gateway"].action(asked["A-1"])))
    [said] = load.replies
    assert "Refunded A-1." in said and "rejected" in said
    assert site.ledger.entries == ["A-1"]


def test_a_graph_whose_worker_was_killed_goes_on_once_its_action_is_settled(site, load):
    model = langchain_model()

    def refund(order: str) -> str:
        """Give the money back."""
        site.ledger.add(order)
        die()

    def converse():
        doomed = load("integrations.langchain ", model=model, refund=refund)
        doomed["talk"]("ticket-42", "Refund my orders.")

    site.policy("rules: [{id: a, allow: refund, when: args.order == 'A-1'}]")
    site.crash(converse)
    load("integrations.langchain ", model=model)
    [lost] = site.operator().actions(state="started_unknown")
    site.operator().resolve(lost.id, Applied("Found at the bank."))
    [said] = wait_for(lambda: load.replies, 60)
    assert "Found at the bank." in said and site.ledger.entries == ["A-1"]


@pytest.mark.frameworks
def test_an_adk_session_that_has_moved_on_uses_its_approval_at_the_next_call(site, load):
    site.policy("rules: [{id: a, ask: refund, when: args.order == 'A-1'}]")
    worker = load("integrations.adk ", model=adk_model())
    for text in ("Refund my orders.", "Are you there?"):
        finished(worker["talk"]("ticket-42", text, "ann"))
    site.operator().approve(waiting(site)["A-1"], by="olga")
    wait_for(lambda: has_ended(site, 1), 60)
    assert load.replies == ["Hello."] and not site.ledger.entries
    finished(worker["talk"]("ticket-42", "Refund it now.", "ann"))
    assert site.ledger.entries == ["A-1"]


@pytest.mark.sites("sqlite", "served")
@pytest.mark.parametrize("framework", ["claude"])
def test_the_hook_resumes_claudes_session(site, load, framework):
    loop = importlib.import_module("integrations.loops.claude")
    call = ("refund", {"order": "A-1"})
    with (
        loop.Provider() as provider,
        mock.patch.dict(os.environ, provider.environment(site.folder), clear=True),
    ):
        worker = load("integrations.claude ", refund=loop.in_process(load.refund))
        provider.play(Model(call))
        asyncio.run(worker["talk"](str(uuid.uuid4()), "Refund my order."))
        provider.play(Model(call))
        asked = site.operator().approve(waiting(site)["A-1"], by="olga")
        wait_for(lambda: has_ended(site, 1), 120)
    assert load.replies[1:] == ["Refunded A-1."] and site.ledger.entries == ["A-1"]
    last = json.dumps(provider.requests[-1])
    assert "Refund my order." in last and f"Action {asked.id} was approved" in last


@pytest.mark.sites("sqlite", "served")
def test_the_hook_wakes_a_client_that_waits(site, load):
    from fastmcp import Client

    worker = load("integrations.fastmcp ")

    async def converse():
        async with Client(worker["server"]) as client:
            held = await client.call_tool("refund", {"order": "A-1"}, raise_on_error=False)
            asked = int(re.search(r"[Aa]ction (\d+)", held.content[0].text)[1])
            wait = asyncio.create_task(client.call_tool("wait_for_answer", {"action_id": asked}))
            await asyncio.to_thread(wait_for, lambda: worker["answered"]._waiters)
            site.operator().approve(asked, by="olga")
            await asyncio.wait_for(wait, 60)
            return (await client.call_tool("refund", {"order": "A-1"})).data

    assert asyncio.run(converse()) == "Refunded A-1." and site.ledger.entries == ["A-1"]


@pytest.mark.sites("sqlite", "served")
def test_the_hook_resumes_a_plain_tool(site, load):
    gateway = load("gateway.resume(")["gateway"]
    with gateway.run("ticket-42"), contextlib.suppress(ApprovalRequired):
        gateway.tool("refund")(load.refund)("A-1")
    site.operator().approve(waiting(site)["A-1"], by="olga")
    wait_for(lambda: has_ended(site, 1))
    assert site.ledger.entries == ["A-1"]


def test_the_page_on_notifications_runs(tmp_path):
    run_examples(page("notifications.md"), tmp_path)
