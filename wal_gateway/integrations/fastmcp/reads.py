"""A server's tools, for the policy's `reconcile:`."""

import functools
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.context import _current_context

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.admitted import PAUSED, ErrorResult
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.read_tools import Read
from wal_gateway.integrations.fastmcp import components, results
from wal_gateway.integrations.mcp_results import data_of


def find(server: FastMCP[Any], name: str) -> Read:
    return functools.partial(_read, server, name)


async def _needs_a_request(server: FastMCP[Any], name: str) -> bool:
    tool = await server.get_tool(name)
    given = tool.parameters.get("properties", {}) if tool else {}
    return server.auth is not None or components.takes_more(getattr(tool, "fn", None), given)


async def _read(server: FastMCP[Any], name: str, args: dict[str, Any]) -> Any:
    if _current_context.get() is None and await _needs_a_request(server, name):
        raise GatewayError(f"{name} may answer each client differently, and no client is asking.")
    # The gateway has decided it already, and the middleware would have it decided again.
    answer = await server.call_tool(name, args, run_middleware=False)
    ended = results.interpret(Completion(answer))
    if ended is PAUSED:
        raise ErrorResult(f"{name} asked for a person's input, and nobody is there to give it.")
    result = ended.unwrap()
    return data_of(result.get("structured_content"), result.get("content"))
