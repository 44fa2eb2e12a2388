"""What a call costs through each framework's middleware, as a multiple of a decorated call's cost.

Each framework's own loop runs a scripted conversation in three ways: bare, with `@gateway.tool` on
the tool, and with the middleware. A step is the time from one of the model's answers to the next,
and a way's cost is what it adds to the bare step. Both costs are thus taken in the same loop, with
the same caches and threads. Medians leave out what a conversation costs once: its run and prompt.

FastMCP's step is a call by the official client, in memory. Claude's is its hooks around a
tool, called directly, so it leaves out the messages to and from the CLI.

LangChain wraps each hook of any middleware for tracing, even when that is off. So it has a fourth
way, a middleware with the same hooks that does nothing, which shows how much of the cost is that.

Needs the frameworks' extras and `mcp`. ADK holds back packages that the others need, so run it
apart, with `--only adk`.
"""

import argparse
import asyncio
import itertools
import operator
import os
import statistics
import tempfile
import time
from pathlib import Path

from timing import Row, interleave, machine, print_rows, print_table

from wal_gateway import Gateway

TARGET = 1.25
STEPS = 9
POLICY = "version: 1\nrules: [{id: small, allow: '*refund', when: args.amount <= 100}]\n"
PROMPT = "Refund these orders."
OFFLINE = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "PYDANTIC_AI_NO_BANNER": "1",
}

IDLE = object()  # in place of a gateway: a middleware that does nothing

numbers = itertools.count()


class Script:
    """Stands for the model: it asks for STEPS refunds, and notes when it is asked."""

    def __init__(self):
        self.asked_at = []

    def next_call(self):
        """An id and arguments, or None at the end."""
        self.asked_at.append(time.perf_counter())
        number = next(numbers)
        call = f"call-{number}", {"order_id": f"A-{number}", "amount": 20}
        return call if len(self.asked_at) <= STEPS else None

    def take_steps(self):
        times, self.asked_at = self.asked_at, []
        return [after - before for before, after in itertools.pairwise(times)]


# Each of these gives a function that holds one conversation. `gateway` is None for no middleware.


def langchain_agent(script, tool, gateway):
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from wal_gateway.integrations.langchain import GatewayMiddleware

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, *_, **__):
            call = script.next_call()
            calls = [{"id": call[0], "name": "refund", "args": call[1]}] if call else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    class Idle(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request)

        async def awrap_tool_call(self, request, handler):
            return await handler(request)

        wrap_model_call, awrap_model_call = wrap_tool_call, awrap_tool_call

    middleware = [Idle() if gateway is IDLE else GatewayMiddleware(gateway)] if gateway else []
    agent = create_agent(Model(), [tool], middleware=middleware)
    invoke = agent.ainvoke if asyncio.iscoroutinefunction(tool) else agent.invoke
    return lambda: invoke({"messages": [("user", PROMPT)]})


def openai_agent(script, tool, gateway):
    from agents import Agent, Runner, function_tool
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    from wal_gateway.integrations.openai_agents import guard

    def respond(_):
        call = script.next_call()
        return [
            function_call("refund", call[1], call_id=call[0]) if call else assistant_message("")
        ]

    agent = Agent("clerk", tools=[function_tool(tool)])
    if gateway:
        guard(agent, gateway)

    def converse():
        agent.model = ScriptedModel([ModelStep.respond(respond) for _ in range(STEPS + 1)])
        return Runner.run(agent, PROMPT, max_turns=STEPS + 1)

    return converse


def pydantic_agent(script, tool, gateway):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from wal_gateway.integrations.pydantic_ai import GatewayCapability

    async def respond(*_):
        call = script.next_call()
        return ModelResponse([ToolCallPart("refund", call[1], call[0]) if call else TextPart(".")])

    capabilities = [GatewayCapability(gateway)] if gateway else []
    agent = Agent(FunctionModel(respond), tools=[tool], capabilities=capabilities)
    return lambda: agent.run(PROMPT)


def fastmcp_server(script, tool, gateway):
    from fastmcp import FastMCP
    from mcp import Client

    from wal_gateway.integrations.fastmcp import GatewayMiddleware

    server = FastMCP(
        "shop", tools=[tool], middleware=[GatewayMiddleware(gateway)] if gateway else []
    )

    async def converse():
        async with Client(server._mcp_server) as client:
            while call := script.next_call():
                await client.call_tool("refund", call[1])

    return converse


def claude_hooks(script, tool, gateway):
    import claude_agent_sdk as sdk

    from wal_gateway.integrations.claude import guard

    hooks = guard(sdk.ClaudeAgentOptions(setting_sources=[]), gateway).hooks if gateway else {}

    async def hook(event, **fields):
        for matcher in hooks.get(event, ()):
            await matcher.hooks[0](
                {"hook_event_name": event, "session_id": "s", **fields}, None, {}
            )

    async def converse():
        while call := script.next_call():
            use = {"tool_name": "refund", "tool_use_id": call[0], "tool_input": call[1]}
            await hook("PreToolUse", **use)
            await hook("PostToolUse", **use, tool_response=await tool(**call[1]))

    return converse


def adk_agent(script, tool, gateway):
    from google.adk.agents import LlmAgent
    from google.adk.apps import App
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from wal_gateway.integrations.adk import GatewayPlugin

    class Model(BaseLlm):
        async def generate_content_async(self, *_, **__):
            call = script.next_call()
            part = types.Part.from_function_call(name="refund", args=call[1]) if call else "."
            usage = types.GenerateContentResponseUsageMetadata()  # or ADK logs a warning
            yield LlmResponse(content=types.ModelContent(part), usage_metadata=usage)

    agent = LlmAgent(name="clerk", model=Model(model="scripted"), tools=[tool])
    plugins = [GatewayPlugin(gateway)] if gateway else []
    runner = InMemoryRunner(app=App(name="shop", root_agent=agent, plugins=plugins))
    return lambda: runner.run_debug(PROMPT, session_id=f"s-{next(numbers)}", quiet=True)


def make_tool(is_async):
    def refund(order_id: str, amount: int) -> str:
        """Give a customer their money back."""
        return f"Refunded {amount} on order {order_id}."

    async def async_refund(order_id: str, amount: int) -> str:
        return refund(order_id, amount)

    async_refund.__name__, async_refund.__doc__ = refund.__name__, refund.__doc__
    return async_refund if is_async else refund


FRAMEWORKS = {
    "langchain": (langchain_agent, False),
    "langchain-async": (langchain_agent, True),
    "openai-agents": (openai_agent, True),
    "pydantic-ai": (pydantic_agent, True),
    "fastmcp": (fastmcp_server, True),
    "claude": (claude_hooks, True),
    "adk": (adk_agent, True),
}


def measure(name, folder, rounds):
    """In seconds: the bare step, and what each other way adds to it."""
    build, is_async = FRAMEWORKS[name]
    policy = folder / "policy.yaml"
    policy.write_text(POLICY)
    with (
        Gateway(folder / "decorated", policy) as decorating,
        Gateway(folder / "middleware", policy) as guarding,
        asyncio.Runner() as runner,
    ):

        def subject(tool, gateway=None):
            script = Script()
            converse = build(script, tool, gateway)

            def one_round():
                runner.run(converse()) if is_async else converse()
                return script.take_steps()

            return one_round

        subjects = {
            "bare": subject(make_tool(is_async)),
            "decorated": subject(decorating.tool(make_tool(is_async))),
            "middleware": subject(make_tool(is_async), guarding),
        }
        if build is langchain_agent:
            subjects["idle"] = subject(make_tool(is_async), IDLE)
        found = interleave(subjects, rounds)
        for gateway in (decorating, guarding):  # a refused call would be a cheap one
            outcomes = [action.outcome for action in gateway.actions()]
            assert outcomes == ["succeeded"] * STEPS * (rounds + 1), name
    steps = {way: list(itertools.chain(*samples.rounds)) for way, samples in found.items()}
    bare = steps.pop("bare")
    added = {way: statistics.median(map(operator.sub, each, bare)) for way, each in steps.items()}
    return {"bare": statistics.median(bare), **added}


def rows(name, cost):
    ratio = cost["middleware"] / cost["decorated"]
    yield Row(f"{name}: middleware / decorator", ratio, at_most=TARGET)
    if "idle" in cost:
        yield Row("  the same, less an idle middleware", ratio - cost["idle"] / cost["decorated"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=FRAMEWORKS, help="repeat it for more")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--dir", help="a folder on the disk to measure")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    found = {}
    for name in options.only or [each for each in FRAMEWORKS if each != "adk"]:
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            found[name] = measure(name, Path(folder), options.rounds)
    print(machine())
    print_table(
        ["Framework", "Bare step (ms)", "Decorator adds (ms)", "Middleware adds (ms)"],
        [
            [name, *(f"{cost[way] * 1000:.3f}" for way in ("bare", "decorated", "middleware"))]
            for name, cost in found.items()
        ],
    )
    print_rows([row for name, cost in found.items() for row in rows(name, cost)])


if __name__ == "__main__":
    main()
