"""A FastMCP result as the log records it, and a recorded one as FastMCP takes it."""

from typing import Any

import mcp_types
from fastmcp import exceptions
from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult

from wal_gateway.errors import AlreadyDone, GatewayError
from wal_gateway.gateway.admitted import NOT_RUN, PAUSED, ErrorResult
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.fastmcp import components
from wal_gateway.integrations.model_messages import as_text

_REJECTIONS = (exceptions.NotFoundError, exceptions.ValidationError)
_WRAPPERS = (exceptions.ToolError, exceptions.ResourceError, exceptions.PromptError)


def interpret(completion: Completion) -> Completion:
    error, result = completion.error, completion.value
    if isinstance(error, _REJECTIONS) and _came_from_fastmcp(error):
        return NOT_RUN
    while isinstance(error, _WRAPPERS) and isinstance(error.__cause__, (GatewayError, *_WRAPPERS)):
        error = error.__cause__
    if error is not None:
        return Completion(error=error)
    if isinstance(result, (InputRequiredToolResult, *components.QUESTIONS)):
        return PAUSED
    if isinstance(result, components.RESULTS):
        return Completion(components.recordable(result))
    if not isinstance(result, ToolResult):
        return Completion(error=TimeoutError("The tool went on as a background task."))
    if result.is_error:
        return Completion(error=ErrorResult(_text(result.content)))
    return Completion(result.model_dump(mode="json", by_alias=True, exclude_none=True))


def _came_from_fastmcp(error: BaseException) -> bool:
    """A tool can raise the same errors, or let them through from a call of its own."""
    modules = []
    for link in (error, error.__cause__):
        frame = None if link is None else link.__traceback__
        while frame is not None:
            modules.append(frame.tb_frame.f_globals.get("__name__", "").partition(".")[0])
            frame = frame.tb_next
    return {"wal_gateway", "fastmcp", "pydantic", "anyio", "asyncio"}.issuperset(modules)


def _is_whole_result(recorded: Any) -> bool:
    """An operator who resolves a call gives what the function would have returned."""
    return isinstance(recorded, dict) and {"content", "is_error"} <= recorded.keys()


def replay(recorded: Any, tool: Tool | None) -> ToolResult:
    if not _is_whole_result(recorded):
        return tool.convert_result(recorded) if tool else ToolResult(as_text(recorded))
    result = mcp_types.CallToolResult.model_validate({"content": recorded["content"]})
    return ToolResult(result.content, recorded.get("structured_content"), recorded.get("meta"))


def quotable(error: GatewayError) -> str | None:
    if isinstance(error, AlreadyDone) and _is_whole_result(error.result):
        return _text(replay(error.result, None).content)
    return None


def _text(content: list[Any]) -> str:
    return "\n".join(block.text for block in content if isinstance(block, mcp_types.TextContent))
