"""The official client gets the same from the reference servers with the proxy as without."""

import asyncio
import os
from pathlib import Path

import mcp
import mcp_types as types
import pytest
from support import wait_for


def reference_server(name):
    folder = Path(os.environ.get("WAL_GATEWAY_TEST_NPM", "missing"))
    script = folder / "node_modules" / "@modelcontextprotocol" / name / "dist" / "index.js"
    if not script.exists():
        give_up = pytest.fail if os.environ.get("WAL_GATEWAY_TEST_REQUIRE") == "1" else pytest.skip
        give_up(f"WAL_GATEWAY_TEST_NPM must name a folder where npm has installed {name}.")
    return ["node", str(script)]


def observed(command, steps, **options):
    async def session():
        server = mcp.StdioServerParameters(command=command[0], args=command[1:])
        async with mcp.Client(server, **options) as client:
            return [client.protocol_version, client.server_capabilities, *await steps(client)]

    return asyncio.run(session())


async def error_of(request):
    with pytest.raises(mcp.MCPError) as raised:
        await request
    return raised.value.error


def test_the_filesystem_server(place):
    files = place.folder / "files"
    files.mkdir()
    (files / "notes.txt").write_text("één\n")
    (files / ".env").write_text("KEY=1\n")
    server = [*reference_server("server-filesystem"), str(files)]
    place.policy("""
        rules:
          - {id: all, allow: fs.*}
          - {id: env, deny: fs.write_file, args: {path: {path: ["/**/.env"]}}}
    """)
    proxy = place.command("--root", files, "--", *server, name="fs")

    async def steps(client):
        (files / "new.txt").unlink(missing_ok=True)
        return [
            await client.list_tools(),
            await client.call_tool("read_text_file", {"path": "notes.txt"}),
            await client.call_tool("write_file", {"path": "new.txt", "content": "x" * 10**6}),
            await client.call_tool("list_directory", {"path": str(files)}),
            (files / "new.txt").stat().st_size,
            await client.call_tool("read_text_file", {"path": "missing.txt"}),
            await client.call_tool("read_text_file", {"path": "../policy.yaml"}),
            await client.call_tool("no_such_tool"),
            await error_of(client.list_prompts()),
        ]

    async def steps_and_a_denied_write(client):
        seen = await steps(client)
        denied = await client.call_tool("write_file", {"path": "a/../.env", "content": "KEY=2"})
        assert denied.is_error and denied.meta["wal-gateway/error"] == "Denied"
        return seen

    assert observed(proxy, steps_and_a_denied_write) == observed(server, steps)
    assert (files / ".env").read_text() == "KEY=1\n"
    assert place.outcomes() == [*["succeeded"] * 3, *["failed"] * 3, None]


def test_the_everything_server(place):
    server = [*reference_server("server-everything"), "stdio"]

    async def sample(context, params):
        text = types.TextContent(type="text", text=params.messages[0].content.text.upper())
        return types.CreateMessageResult(role="assistant", content=text, model="scripted")

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ann"})

    async def steps(client):
        progress = []

        async def note_progress(*report):
            progress.append(report)

        seen = [
            await client.call_tool("echo", {"message": "a\u2028b \U0001f600"}),
            await client.call_tool("get-sum", {"a": 0.1, "b": 2}),
            await client.call_tool("get-tiny-image"),
            await client.call_tool("get-structured-content", {"location": "Chicago"}),
            await client.call_tool(
                "trigger-long-running-operation",
                {"duration": 0.2, "steps": 4},
                progress_callback=note_progress,
            ),
            await client.call_tool("trigger-sampling-request", {"prompt": "hello"}),
            await client.call_tool("trigger-elicitation-request"),
            await client.call_tool("get-sum", {"a": "one", "b": 2}),
            await client.list_tools(),
            await client.list_prompts(),
            await client.list_resource_templates(),
            resources := await client.list_resources(),
            await client.read_resource(resources.resources[0].uri),
            await client.get_prompt("args-prompt", {"city": "Oslo"}),
            await error_of(client.get_prompt("no-such-prompt")),
            await error_of(client.read_resource("demo://no-such-resource")),
        ]
        assert len(progress) == 4
        return [*seen, progress]

    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit}
    proxy = place.command("--", *server)
    assert observed(proxy, steps, **callbacks) == observed(server, steps, **callbacks)
    assert place.outcomes() == [*["succeeded"] * 7, "failed"]


def test_a_task_of_the_everything_server(place):
    proxy = place.start(server=["--", *reference_server("server-everything"), "stdio"])

    def result_of(id):
        while (reply := proxy.read()).get("id") != id:
            pass
        return reply["result"]

    hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    result_of(proxy.request("initialize", {"protocolVersion": "2025-11-25", **hello}))
    proxy.send(method="notifications/initialized")
    result_of(proxy.request("ping"))
    task = proxy.call("simulate-research-query", {"topic": "logs"}, task={})["task"]
    assert place.outcomes() == ["unknown"]
    result = result_of(proxy.request("tasks/result", {"taskId": task["taskId"]}))
    wait_for(lambda: place.outcomes() == ["succeeded"])
    assert place.actions()[0].result == result
