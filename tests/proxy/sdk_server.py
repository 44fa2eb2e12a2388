"""A server made with the official SDK. With `--http`, it prints the port that it listens on."""

import socket
import sys
from typing import Annotated

import anyio
import mcp_types as types
import uvicorn
from bank import note, pay, refund, search
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

server = MCPServer("bank", log_level="CRITICAL")


class Pin(BaseModel):
    pin: str


server.tool()(pay)
server.tool()(refund)
server.tool(annotations=types.ToolAnnotations(read_only_hint=True))(search)


@server.tool()
def charge(
    folder: str,
    amount: int,
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "eu",
) -> dict[str, int]:
    note(folder, f"charged {amount}")
    return {"charged": amount}


@server.tool()
async def count(context: Context) -> str:
    for step in (1, 2, 3):
        await context.report_progress(step, 3)
    return "counted"


@server.tool()
async def hang(folder: str) -> str:
    note(folder, "started")
    try:
        await anyio.sleep(60)
    finally:
        note(folder, "stopped")
    return "woke"


@server.tool()
async def unlock(context: Context) -> str | types.InputRequiredResult:
    if context.protocol_version < "2026":
        return f"unlocked with {(await context.elicit('PIN?', Pin)).data.pin}"
    if context.input_responses:
        return f"unlocked with {context.input_responses['pin'].content['pin']}"
    form = types.ElicitRequestFormParams(message="PIN?", requested_schema=Pin.model_json_schema())
    return types.InputRequiredResult(
        input_requests={"pin": types.ElicitRequest(params=form)}, request_state="asked"
    )


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listener])
else:
    server.run()
