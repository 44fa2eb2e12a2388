"""What an agent can run without calling a tool, each with the reason and the remedy."""

from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from wal_gateway.integrations import provider_tools

Found = Iterator[tuple[str, str]]

_RUNS_CODE = "A code executor runs the model's code without a tool call. Run it in a function tool."
_RUNS_ELSEWHERE = "This agent runs its tools outside ADK. Guard it where it runs."
_RUN_BY_CLIENT = "The model's client library runs it. List it in the agent's tools."
# Any other kind that ADK has, or adds later, is taken to run tools of its own.
_LOCAL_AGENTS = {"BaseAgent", "LlmAgent", "LoopAgent", "ParallelAgent", "SequentialAgent"}
# Their calls come back to the agent's tools.
_HARMLESS_FIELDS = {"function_declarations", "computer_use"}


def of_agent(root: BaseAgent) -> Found:
    """With the agents that it can run, so that the fault shows before any work is done."""
    pending, seen = [root], set()
    while pending:
        if id(agent := pending.pop()) in seen:
            continue
        seen.add(id(agent))
        kinds = [kind for kind in type(agent).__mro__ if issubclass(kind, BaseAgent)]
        if {k.__name__ for k in kinds if k.__module__.startswith("google.adk.")} - _LOCAL_AGENTS:
            yield agent.name, _RUNS_ELSEWHERE
        pending += agent.sub_agents
        if isinstance(agent, LlmAgent):
            if agent.code_executor is not None:
                yield "code_execution", _RUNS_CODE
            pending += [tool.agent for tool in agent.tools if isinstance(tool, AgentTool)]


def of_request(request: LlmRequest, context: Context) -> Found:
    for tool in request.config.tools or ():
        if not isinstance(tool, types.Tool):
            yield getattr(tool, "__name__", type(tool).__name__), _RUN_BY_CLIENT
            continue
        for field, value in tool:
            if value is not None and field not in _HARMLESS_FIELDS:
                yield provider_tools.run_by_provider(field)
    model = getattr(context.get_invocation_context().agent, "canonical_model", None)
    yield from provider_tools.in_settings(getattr(model, "extra_request_args", None))
    yield from provider_tools.in_settings(getattr(request.config.http_options, "extra_body", None))


async def request_of(agent: LlmAgent, context: Context) -> LlmRequest:
    """What the agent's tools would add to a request."""
    request = LlmRequest(model=agent.canonical_model.model)
    sources: list[Any] = [each for each in agent.tools if isinstance(each, BaseToolset)]
    for each in (*sources, *await agent.canonical_tools(context)):
        await each.process_llm_request(tool_context=context, llm_request=request)
    return request
