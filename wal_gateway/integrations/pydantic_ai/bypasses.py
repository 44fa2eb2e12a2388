"""What an agent can run without calling a toolset of ours, each with the reason and the remedy."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.tool_manager import ToolManager

from wal_gateway.gateway import threads
from wal_gateway.integrations.conversations import Conversations, with_variable
from wal_gateway.integrations.provider_tools import run_by_provider

Found = Iterator[tuple[str, str]]

RUN_ELSEWHERE = "Its calls are handed to code outside the agent. Make it a function tool."
_OVERRIDDEN = "An override has left out the agent's GatewayCapability. List it there too."
_NO_TOOL = "It is given the model's output, and is no tool. If it has an effect, use @gateway.tool."
_DELEGATED = "It belongs to an agent that this one runs. Give that agent a GatewayCapability too."

# A tool search finds only descriptions, and function tools run the calls of the other two.
_HARMLESS_NATIVE = ("tool_search", "memory", "computer")

_delegating: contextvars.ContextVar[Conversations | None] = contextvars.ContextVar(
    "wal_gateway.pydantic_ai.delegating", default=None
)
threads.carry(_delegating)


def native(tools: Iterable[Any]) -> Found:
    """A function in the place of one is seen later, in the request that it is resolved for."""
    for tool in tools:
        if isinstance(tool, AbstractNativeTool) and tool.kind not in _HARMLESS_NATIVE:
            yield run_by_provider(tool.unique_id)


def external(tools: Iterable[ToolDefinition]) -> Found:
    return ((tool.name, RUN_ELSEWHERE) for tool in tools if tool.kind == "external")


def output_code(guard: Conversations, agent: Any, schema: Any) -> Found:
    of_tools = schema.toolset.processors.values() if schema.toolset else ()
    functions = [each.function for each in getattr(agent, "_output_validators", ())]
    for function in (*functions, *_functions_of([schema.text_processor, *of_tools])):
        if not guard.guards_itself(function):
            named = function.func if isinstance(function, functools.partial) else function
            yield getattr(named, "__name__", type(named).__name__), _NO_TOOL


def _functions_of(processors: Iterable[Any]) -> Iterator[Any]:
    for processor in processors:
        if described := getattr(processor, "_function_schema", None):
            yield described.function
        yield from filter(callable, (getattr(processor, "_choice_values", None) or {}).values())
        yield from _functions_of(getattr(processor, "processors", {}).values())


def only_describes(tool: ToolDefinition) -> bool:
    """The framework's own tools for finding and loading other tools."""
    return tool.tool_kind in ("tool-search", "capability-load")


def delegating(guard: Conversations | None) -> contextlib.AbstractContextManager[None]:
    return with_variable(_delegating, guard)


def is_delegated(ctx: RunContext[Any]) -> bool:
    return bool(_delegating.get() or ctx._enclosing_runs)


@functools.cache
def notice_other_runs(guard_of: Callable[[Any], Conversations | None]) -> None:
    """No hook tells a capability of a run that lacks it, so this wraps a step of every run."""
    original = ToolManager.for_run_step

    @functools.wraps(original)
    async def for_run_step(self: ToolManager[Any], ctx: RunContext[Any], **options: Any) -> Any:
        manager = await original(self, ctx, **options)
        if guard_of(ctx.root_capability) is None:
            own = guard_of(getattr(ctx.agent, "root_capability", None))
            outer = (guard_of(each.root_capability) for each in reversed(ctx._enclosing_runs))
            if guard := own or _delegating.get() or next(filter(None, outer), None):
                why = _OVERRIDDEN if own else _DELEGATED
                guard.refuse_unguarded((name, why) for name in _all(guard, manager, ctx))
        return manager

    ToolManager.for_run_step = for_run_step  # type: ignore[method-assign]


def _all(guard: Conversations, manager: ToolManager[Any], ctx: RunContext[Any]) -> Iterator[str]:
    for name, tool in (manager.tools or {}).items():
        is_harmless = tool.tool_def.kind == "output" or only_describes(tool.tool_def)
        function = getattr(function_schema(tool), "function", None)
        if not is_harmless and not guard.guards_itself(function):
            yield name
    if ctx.root_capability is not None:
        yield from dict(native(ctx.root_capability.get_native_tools()))
    if schema := output_schema(ctx):
        yield from dict(output_code(guard, ctx.agent, schema))


def function_schema(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def output_schema(ctx: RunContext[Any]) -> Any:
    """The run's own, which may not be its agent's."""
    graph = getattr(ctx._live_output_submitter, "ctx", None)
    return None if graph is None else graph.deps.output_schema
