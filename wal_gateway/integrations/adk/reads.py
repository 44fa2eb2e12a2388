"""An agent's tools, for the policy's `reconcile:`."""

import functools
import inspect
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.agents.context import Context
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool

from wal_gateway.gateway.admitted import ErrorResult
from wal_gateway.gateway.read_tools import Finder, Read, ReadTools
from wal_gateway.integrations import mcp_results
from wal_gateway.integrations.adk import tools


async def beside(context: Context) -> Finder | None:
    invocation = context.get_invocation_context()
    if not isinstance(invocation.agent, LlmAgent):
        return None
    offered = invocation.canonical_tools_cache or await invocation.agent.canonical_tools(context)

    def find(name: str) -> Read | None:
        tool = next((each for each in offered if each.name == name), None)
        # A context of its own keeps what the read does to the state out of the call's event.
        return None if tool is None else functools.partial(_read, tool, Context(invocation))

    return find


def share(agent: LlmAgent, reads: ReadTools) -> None:
    """Offer the functions that need no context."""
    for listed in agent.tools:
        tool = FunctionTool(listed) if inspect.isfunction(listed) else listed
        if not isinstance(tool, FunctionTool) or not (parameters := tools.plain_parameters(tool)):
            continue
        if parameters <= {*tools.schema_of(tool).get("properties", ())}:
            reads.share(tool.name, tool.func, {tool.name: functools.partial(_read, tool, None)}.get)


async def _read(tool: BaseTool, context: Context | None, args: dict[str, Any]) -> Any:
    result = await tools.unguarded_run(tool)(args=args, tool_context=context)
    if (error := tools.error_in(result)) is not None:
        raise ErrorResult(error)
    if hasattr(tool, "raw_mcp_tool") and isinstance(result, dict):
        return mcp_results.data_of(result.get("structuredContent"), result.get("content"))
    return result
