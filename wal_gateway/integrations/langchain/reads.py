"""An agent's tools, for the policy's `reconcile:`."""

import functools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from wal_gateway.gateway.admitted import ErrorResult
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.read_tools import Read
from wal_gateway.integrations.mcp_results import data_of

# Or the agent's callbacks would stream the read to its user.
_CONFIG: Any = {"callbacks": []}


def find(tools: Sequence[Any], is_async: bool, name: str) -> Read | None:
    for tool in tools:
        if isinstance(tool, BaseTool) and tool.name == name:
            is_only_async = hasattr(tool, "func") and tool.func is None
            return functools.partial(_aread if is_async or is_only_async else _read, tool)
    return None


def _read(tool: BaseTool, args: dict[str, Any]) -> Any:
    return _data(tool.invoke(_call(tool, args), _CONFIG))


async def _aread(tool: BaseTool, args: dict[str, Any]) -> Any:
    return _data(await tool.ainvoke(_call(tool, args), _CONFIG))


def _call(tool: BaseTool, args: dict[str, Any]) -> ToolCall:
    """Given bare arguments, a tool would return an error that it handles as if it were a result."""
    return ToolCall(name=tool.name, args=args, id="reconcile", type="tool_call")


def _data(message: Any) -> Any:
    if not isinstance(message, ToolMessage) or message.status == "error":
        raise ErrorResult(getattr(message, "text", "The tool gave a command, and no result."))
    content, structured = message.content, member(message.artifact, "structured_content")
    is_text = isinstance(content, list) and {member(each, "type") for each in content} == {"text"}
    return data_of(structured, content) if is_text or structured is not None else content
