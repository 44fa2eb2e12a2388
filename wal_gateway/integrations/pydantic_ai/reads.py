"""An agent's tools, for the policy's `reconcile:`."""

import functools
from typing import Any

from pydantic_ai import RunContext, messages
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.read_tools import Read, ReadTools


def find(toolset: AbstractToolset[Any], ctx: RunContext[Any], name: str) -> Read | None:
    """`toolset` is the one beneath the guard's."""
    offered = ctx.tool_manager and ctx.tool_manager.tools
    return functools.partial(_read, toolset, ctx, name) if name in (offered or ()) else None


def share(toolset: object, reads: ReadTools) -> None:
    """Offer the functions that need no run. A wrapper may rename them, so it is left alone."""
    for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
        if not tool.takes_ctx:
            read = functools.partial(_read_alone, tool.function_schema)
            reads.share(name, tool.function, {name: read}.get)


async def _read(
    toolset: AbstractToolset[Any], ctx: RunContext[Any], name: str, args: dict[str, Any]
) -> Any:
    if (tool := (await toolset.get_tools(ctx)).get(name)) is None:
        raise GatewayError(f"The agent no longer has the tool {name}.")
    valid = tool.args_validator.validate_python(args)
    return _data(await toolset.call_tool(name, valid, ctx, tool))


async def _read_alone(described: Any, args: dict[str, Any]) -> Any:
    return _data(await described.call(described.validator.validate_python(args), None))


def _data(result: Any) -> Any:
    return result.return_value if isinstance(result, messages.ToolReturn) else result
