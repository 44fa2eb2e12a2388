"""ADK's tools: what is known of one, and standing between it and the runner."""

import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.agents.context import Context
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool

from wal_gateway.integrations.model_messages import text_of

Run = Callable[..., Awaitable[Any]]
Guard = Callable[[BaseTool, dict[str, Any], Context], Awaitable[Any]]

# ADK's own tools that choose who speaks next, and change nothing outside the conversation.
_STEERING = {
    *("adk_request_input", "exit_loop", "finish_task", "get_user_choice"),
    *("set_model_response", "transfer_to_agent"),
}

# By the context of each call that a plugin has been told of.
_guards = weakref.WeakKeyDictionary[Context, tuple[BaseTool, Guard]]()


class _Intercepted:
    """A tool's `run_async`. The calls of other runners that share the tool go straight through."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool, self.original = tool, unguarded_run(tool)

    async def __call__(self, *, args: dict[str, Any], tool_context: Context) -> Any:
        # A toolset may copy the tool, with this attribute, to give it a prefix.
        tool, guard = _guards.get(tool_context) or (None, None)
        if guard is not None and tool is self.tool:
            return await guard(tool, args, tool_context)
        return await self.original(args=args, tool_context=tool_context)


def intercept(tool: BaseTool, context: Context, guard: Guard) -> None:
    """ADK has no callback around a tool, and only there are its arguments and errors its own."""
    own = vars(tool).get("run_async")
    if not (isinstance(own, _Intercepted) and own.tool is tool):
        vars(tool)["run_async"] = _Intercepted(tool)
    _guards[context] = tool, guard


def unguarded_run(tool: BaseTool) -> Run:
    run: Run = tool.run_async
    if not isinstance(run, _Intercepted):
        return run
    if run.tool is not tool and getattr(run.original, "__self__", None) is run.tool:
        return functools.partial(type(tool).run_async, tool)
    return run.original


def function_of(tool: BaseTool) -> Any:
    return tool.func if isinstance(tool, FunctionTool) else None


def only_steers(tool: BaseTool) -> bool:
    homes = (type(tool).__module__, getattr(function_of(tool) or tool, "__module__", ""))
    if not all(str(home).startswith("google.adk.") for home in homes):
        return False
    if isinstance(tool, AgentTool):  # ADK hands over to a task's agent whatever its tool returns
        return type(tool) is not AgentTool and getattr(tool.agent, "mode", None) == "task"
    return tool.name in _STEERING


def is_live(context: Context) -> bool:
    return context.get_invocation_context().live_request_queue is not None


def schema_of(tool: BaseTool) -> dict[str, Any]:
    """As the model is shown it."""
    request = LlmRequest()
    request.append_tools([tool])
    for listed in request.config.tools or ():
        for declared in getattr(listed, "function_declarations", None) or ():
            if declared.parameters is not None:
                schema = declared.parameters.json_schema
                return dict(schema.model_dump(mode="json", by_alias=True, exclude_none=True))
            return dict(declared.parameters_json_schema or {})
    return {}


def plain_parameters(tool: BaseTool) -> set[str] | None:
    """Those of a plain function's tool, which drops any other argument."""
    if type(tool).run_async is not FunctionTool.run_async:
        return None
    try:
        return set(inspect.signature(function_of(tool)).parameters)
    except (TypeError, ValueError):
        return None


def is_read_only(tool: BaseTool) -> bool:
    hints = getattr(getattr(tool, "raw_mcp_tool", None), "annotations", None)
    return hints is not None and hints.model_dump(by_alias=True).get("readOnlyHint") is True


def error_in(result: Any) -> str | None:
    """ADK's tools report an error under `error` or by their `status`, and MCP's set `isError`."""
    if not isinstance(result, dict):
        return None
    if result.get("isError") is True or result.get("is_error") is True:
        return text_of(result) or "The tool reported an error."
    if result.get("error"):
        return str(result["error"])
    if isinstance(status := result.get("status"), str) and status.lower() == "error":
        said = result.get("error_message") or result.get("error_details")
        return str(said or "The tool reported an error.")
    return None


def was_turned_away(tool: BaseTool, error: str) -> bool:
    """ADK says so only in the text that it gives the model."""
    causes = ("as the following mandatory input parameters", "due to argument validation errors")
    return error.startswith(tuple(f"Invoking `{tool.name}()` failed {each}" for each in causes))
