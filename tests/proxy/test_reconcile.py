"""The policy's `reconcile:` behind the proxy, with the official client and server."""

import asyncio
import contextlib
import os
import sys

import mcp
import pytest
from reconciling import POLICY, reads_of
from support import wait_for

pytestmark = pytest.mark.extended

SERVER = """
import os, pathlib, signal
from mcp.server import MCPServer

server, ledger = MCPServer("bank"), pathlib.Path("charged")
ledger.touch()

@server.tool()
def charge(order: str, amount: int) -> str:
    ledger.write_text(f"{ledger.read_text()}{amount} ")
    os.kill(os.getppid(), signal.SIGKILL)
    os._exit(1)

@server.tool()
def charges(order: str) -> list[dict[str, int]]:
    return [{"amount": int(each)} for each in ledger.read_text().split()]

server.run()
"""
CALL = "charge", {"order": "A", "amount": 20}


@contextlib.asynccontextmanager
async def session(place, mode, *options):
    program, *words = place.command(*options, "--", sys.executable, "-c", SERVER)
    proxy = mcp.StdioServerParameters(
        command=program, args=words, env=dict(os.environ), cwd=place.folder
    )
    async with mcp.Client(proxy, mode=mode) as client:
        yield client


@pytest.mark.parametrize(
    ("mode", "every"), [("legacy", "1h"), ("2026-07-28", "1h"), ("legacy", "never")]
)
def test_a_killed_proxys_call_is_reconciled_by_the_next(place, mode, every):
    place.policy(POLICY.replace(": charge", ": bank.charge"))

    async def steps():
        async with session(place, mode) as client:
            with pytest.raises(mcp.MCPError):
                await client.call_tool(*CALL)
        async with session(place, mode, "--recover-every", every) as client:
            await client.list_tools()
            if every != "never":
                is_settled = lambda: place.gateway.actions(disposition="reconciled")  # noqa: E731
                await asyncio.to_thread(wait_for, is_settled)
                assert not place.site.records("recovery.quarantined")
            return await client.call_tool(*CALL)

    assert "already" in asyncio.run(steps()).content[0].text
    assert (place.folder / "charged").read_text() == "20 "
    assert len(reads_of(place.site)) == 1
