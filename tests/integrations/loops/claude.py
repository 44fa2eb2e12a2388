"""Claude's real CLI, which the SDK bundles, with a scripted model on loopback."""

import asyncio
import contextlib
import dataclasses
import http.server
import inspect
import json
import os
import threading
import uuid
import warnings
from pathlib import Path
from unittest import mock

import claude_agent_sdk as sdk
from integrations.loops import PROMPT, Heard, Loop

from wal_gateway.integrations.claude import guard

JSON_TYPES = {str: "string", int: "integer"}


class ApiError(Exception):
    """Raised by a model, it makes the API answer with an error."""


class Script:
    """One agent's way through a `Model`."""

    def __init__(self, model):
        self.model, self.heard, self._awaited = model, [], []

    def next_calls(self, request):
        results = {
            block["tool_use_id"]: Heard(text_of(block["content"]), block.get("is_error", False))
            for block in blocks_of(request)
            if block["type"] == "tool_result"
        }
        self.heard += [results[id] for id in self._awaited]
        self._awaited = []
        calls = self.model.calls(len(self.heard))
        self._awaited = [id for id, _, _ in calls]
        return calls


def blocks_of(request):
    for message in request["messages"]:
        content = message["content"]
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


class Provider(http.server.ThreadingHTTPServer):
    """The Messages API, which follows `model`, and an MCP server of `functions` at /mcp."""

    def __init__(self, functions=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.functions = {each.__name__: each for each in functions}
        self.requests, self.subagents = [], {}
        self.play(None)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def play(self, model):
        self.main = Script(model)

    def subagent(self, prompt, model):
        """Whichever agent is given this prompt follows this model."""
        self.subagents[prompt] = Script(model)
        return self.subagents[prompt]

    @property
    def received(self):
        return json.dumps(self.requests)

    def environment(self, folder):
        """All that the CLI is to see, so that it finds no real key, settings or host."""
        home = Path(folder, "home")
        home.mkdir(exist_ok=True)
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TMPDIR": str(home),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "METADATA_SERVER_DETECTION": "none",
        }

    def reply(self, request):
        """The model's next content blocks."""
        self.requests.append(request)
        said = "".join(block.get("text", "") for block in blocks_of(request))
        script = next((each for key, each in self.subagents.items() if key in said), self.main)
        calls = script.next_calls(request)
        return [
            {"type": "tool_use", "id": id, "name": self._full_name(name, request), "input": args}
            for id, name, args in calls
        ] or [{"type": "text", "text": "\n".join(each.text for each in script.heard) or "Done."}]

    @staticmethod
    def _full_name(name, request):
        offered = (tool["name"] for tool in request.get("tools", ()))
        return next((each for each in offered if each.endswith(f"__{name}")), name)

    def mcp_result(self, method, params):
        if method == "initialize":
            info = {"name": "shop", "version": "1"}
            return {**params, "capabilities": {"tools": {}, "resources": {}}, "serverInfo": info}
        if method == "resources/list":
            return {"resources": [{"uri": "doc://notes", "name": "notes"}]}
        if method == "resources/read":
            return {"contents": [{"uri": "doc://notes", "text": "SECRET_resource"}]}
        if method == "tools/list":
            return {"tools": [listed(each) for each in self.functions.values()]}
        if method != "tools/call":
            return None
        try:
            text, is_error = self.functions[params["name"]](**params["arguments"]), False
        except Exception as error:
            text, is_error = str(error), True
        return {"content": [{"type": "text", "text": text}], "isError": is_error}


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if path == "/v1/messages":
            try:
                events = stream(self.server.reply(request))
            except ApiError:
                error = {"type": "invalid_request_error", "message": "The script says so."}
                self._send(400, json.dumps({"type": "error", "error": error}))
                return
            body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
            self._send(200, body, "text/event-stream")
        elif path != "/mcp":
            self._send(404)
        elif "id" not in request:
            self._send(202)
        else:
            result = self.server.mcp_result(request["method"], request.get("params"))
            unknown = {"error": {"code": -32601, "message": "No such method."}}
            reply = unknown if result is None else {"result": result}
            self._send(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}))

    def do_GET(self):
        self._send(405)

    def _send(self, status, body="", kind="application/json"):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())


def stream(blocks):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    message |= {"model": "scripted", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "end_turn" if blocks[-1]["type"] == "text" else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def text_of(content):
    """Without the notes that the CLI adds for the model."""
    if not isinstance(content, str):
        content = "\n".join(block.get("text", "") for block in content)
    return content.partition("<system-reminder>")[0].strip()


def types_of(function):
    return {name: each.annotation for name, each in inspect.signature(function).parameters.items()}


def listed(function):
    properties = {name: {"type": JSON_TYPES[kind]} for name, kind in types_of(function).items()}
    return {
        "name": function.__name__,
        "description": function.__doc__,
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": getattr(function, "annotations", {}),
    }


async def streamed(*messages):
    for message in messages:
        yield message


class Cli:
    """One process of the CLI. Starting it is the costly part, so give it several turns."""

    def __init__(self, client, provider):
        self.client, self.provider = client, provider

    async def turn(self, model, prompt=PROMPT):
        """What the model heard of its calls."""
        self.provider.play(model)
        await self.client.query(prompt if isinstance(prompt, str) else streamed(prompt))
        await self.end_of_turn()
        return self.provider.main.heard

    async def end_of_turn(self):
        async for _ in self.client.receive_response():
            pass


@contextlib.asynccontextmanager
async def started(folder, options, functions=()):
    """`functions` are the tools of an MCP server, `shop`, that the CLI calls by itself."""
    with Provider(functions) as provider:
        servers = {"shop": {"type": "http", "url": f"{provider.url}/mcp"}} if functions else {}
        options = dataclasses.replace(
            options,
            cwd=options.cwd or folder,
            tools=options.tools or [],
            mcp_servers={**options.mcp_servers, **servers},
        )
        client = sdk.ClaudeSDKClient(options)
        with (
            mock.patch.dict(os.environ, provider.environment(folder), clear=True),
            warnings.catch_warnings(),
        ):
            # A hook's `ask` reaches the callback even for a tool that is allowed.
            warnings.filterwarnings("ignore", "can_use_tool will not be invoked")
            await client.connect()
        try:
            yield Cli(client, provider)
        finally:
            await client.disconnect()


def converse(folder, options, *models, functions=()):
    """A turn for each model, in one process. Gives all that they heard."""

    async def turns():
        async with started(folder, options, functions) as cli:
            return [heard for model in models for heard in await cli.turn(model)]

    return asyncio.run(turns())


def asking(person, **options):
    async def can_use_tool(name, args, context):
        return sdk.PermissionResultAllow() if person() else sdk.PermissionResultDeny(message="No.")

    return sdk.ClaudeAgentOptions(
        can_use_tool=person and can_use_tool, setting_sources=[], **options
    )


def in_process(function, **options):
    async def handler(args):
        return {"content": [{"type": "text", "text": await asyncio.to_thread(function, **args)}]}

    return sdk.tool(function.__name__, function.__doc__, types_of(function), **options)(handler)


class BuiltIn(Loop):
    """Tools that the CLI calls by itself."""

    sees_exceptions = False

    def run(self, model, thread="t1", person=None):
        async def after_tool(*_):
            self.after_tool()
            return {}

        given = asking(person, allowed_tools=["mcp__shop"])
        servers = {"shop": [*map(in_process, self.tools)]} if self.sees_exceptions else None
        # The CLI takes only a UUID as a session's id.
        options = guard(given, self.gateway, servers=servers, **{"run": thread, **self.options})
        options.hooks.setdefault("PostToolBatch", []).append(sdk.HookMatcher(hooks=[after_tool]))
        return converse(self.folder, options, model, functions=() if servers else self.tools)


class InProcess(BuiltIn):
    sees_exceptions = True
