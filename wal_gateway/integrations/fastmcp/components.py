"""A request for a resource or a prompt as a call, since either can run the server's code."""

import inspect
from typing import Any

import mcp_types
from fastmcp import FastMCP
from fastmcp.prompts.base import InputRequiredPromptResult, Message, PromptResult
from fastmcp.resources.base import InputRequiredResourceResult, ResourceContent, ResourceResult
from fastmcp.server.server import _message_version

from wal_gateway.authority.messages import Origin
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.integrations.model_messages import as_text

RESULTS = (PromptResult, ResourceResult)
QUESTIONS = (InputRequiredPromptResult, InputRequiredResourceResult)


async def resource_call(server: FastMCP, params: Any) -> tuple[ToolCall, object]:
    """With the function that it reaches."""
    uri, version = str(params.uri), _message_version(params.meta, None)
    found: Any = await server.get_resource(uri, version)
    args = {"uri": uri}
    if found is None and (found := await server.get_resource_template(uri, version)):
        args |= found.matches(uri) or {}
    return _call(f"resource:{found.name if found else 'unknown'}", args, found)


async def prompt_call(server: FastMCP, params: Any) -> tuple[ToolCall, object]:
    found = await server.get_prompt(params.name, _message_version(params.meta, None))
    return _call(f"prompt:{params.name}", params.arguments or {}, found)


def _call(name: str, args: dict[str, Any], component: Any) -> tuple[ToolCall, object]:
    function = getattr(component, "fn", None)
    origin = Origin(read_only=True, takes_context=takes_more(function, args))
    return ToolCall(name, args, origin=origin), function


def takes_more(function: object, given: dict[str, Any]) -> bool:
    """FastMCP fills in each parameter that the client does not give."""
    return callable(function) and bool(inspect.signature(function).parameters.keys() - given)


def recordable(result: ResourceResult | PromptResult) -> Any:
    mode = "python" if isinstance(result, ResourceResult) else "json"
    return {"whole": result.model_dump(mode=mode)}


def replay_resource(recorded: Any) -> ResourceResult:
    if not (isinstance(recorded, dict) and "whole" in recorded):
        return ResourceResult(as_text(recorded))
    whole = dict(recorded["whole"])
    return ResourceResult([ResourceContent(**each) for each in whole.pop("contents")], **whole)


def replay_prompt(recorded: Any) -> PromptResult:
    if not (isinstance(recorded, dict) and "whole" in recorded):
        return PromptResult(as_text(recorded))
    whole = dict(recorded["whole"])
    messages = map(mcp_types.PromptMessage.model_validate, whole.pop("messages"))
    return PromptResult([Message(each.content, each.role) for each in messages], **whole)
