"""The official client and server on either side of the proxy, in each protocol and transport."""

import asyncio
import subprocess
import sys
from pathlib import Path

import mcp
import mcp_types as types
import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from support import wait_for

SERVER = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]
POLICY = """
rules:
  - {id: small, allow: bank.charge, when: args.amount <= 100}
  - {id: large, ask: bank.charge, when: args.amount > 100 && args.amount <= 1000}
  - {id: door, ask: bank.unlock}
  - {id: rest, allow: [bank.count, bank.hang]}
"""


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen([*SERVER, "--http"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        server.kill()


@pytest.mark.extended
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_a_whole_session(place, url, transport, mode, version):
    place.policy(POLICY)
    program, *words = place.command(*(["--url", url] if transport == "http" else ["--", *SERVER]))
    here, ledger = {"folder": str(place.folder)}, place.folder / "ledger"
    questions, progress = [], []

    async def answer(context, params):
        questions.append(params.message)
        content = {"pin": "1234"} if params.message == "PIN?" else {"approve": True}
        return types.ElicitResult(action="accept", content=content)

    async def note_progress(done, total, message):
        progress.append(done)

    async def until_ledger_has(line):
        await asyncio.to_thread(wait_for, lambda: line in ledger.read_text())

    async def session():
        proxy = mcp.StdioServerParameters(command=program, args=words)
        async with mcp.Client(proxy, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == version
            named = {"wal-gateway/call-id": "first"}
            arguments = {**here, "amount": 5, "region": "São Paulo"}
            first = await client.call_tool("charge", arguments, meta=named)
            assert first.structured_content == {"charged": 5}
            assert await client.call_tool("charge", arguments, meta=named) == first
            assert (await client.call_tool("charge", {**here, "amount": 5000})).is_error
            assert not (await client.call_tool("charge", {**here, "amount": 500})).is_error
            assert (await client.call_tool("unlock")).content[0].text == "unlocked with 1234"
            await client.call_tool("count", progress_callback=note_progress)
            hanging = asyncio.create_task(client.call_tool("hang", here))
            await until_ledger_has("started")
            hanging.cancel()
            await until_ledger_has("stopped")

    asyncio.run(session())
    assert ledger.read_text().splitlines() == ["charged 5", "charged 500", "started", "stopped"]
    assert place.outcomes() == ["succeeded", None, *["succeeded"] * 3, "unknown"]
    assert len(questions) == 3 and "amount = 500" in questions[0]
    assert progress == [1, 2, 3]


def test_each_older_protocol_with_messages_sent_without_waiting(place, url):
    proxy = place.start(server=["--url", url])
    hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for version in HANDSHAKE_PROTOCOL_VERSIONS:
        proxy.request("initialize", {"protocolVersion": version, **hello})
        proxy.send(method="notifications/initialized")
        proxy.begin("charge", {"folder": str(place.folder), "amount": 1})
        assert proxy.read()["result"]["protocolVersion"] == version
        assert not proxy.read()["result"]["isError"]
    assert place.outcomes() == ["succeeded"] * len(HANDSHAKE_PROTOCOL_VERSIONS)
