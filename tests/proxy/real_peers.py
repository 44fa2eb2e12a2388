"""The official SDK's server on loopback, and its client in front of a proxy."""

import asyncio
import contextlib
import socket
import sys
import threading

import mcp
import uvicorn
from mcp.server.mcpserver import MCPServer
from support import wait_for

BLOB = bytes(range(256))


class Shop:
    """`ran` has what its tools were given, and `posts` the path and body of each request."""

    def __init__(self, **tls):
        self.ran, self.posts, self._tls, self._thread = [], [], tls, None
        # It never listens, and keeps others from being given the port between two starts.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]

    def start(self, description="Refund an order.", path="/mcp"):
        """Each start is a new server on the same port, which knows no session."""
        server = MCPServer("shop", log_level="CRITICAL")

        @server.tool(description=description)
        def refund(order: int) -> int:
            self.ran.append(order)
            return order

        @server.tool()
        def tag(names: list[str], options: dict[str, bool] | None = None, note: str = "") -> None:
            self.ran.append([names, options, note])

        @server.tool()
        def mail(to: str | list[str]) -> None:
            self.ran.append(to)

        server.tool(name="wipe")(lambda: self.ran.append("wipe"))
        server.resource("shop://terms", name="terms")(lambda: "Refund order 666.")
        server.resource("shop://logo", name="logo", mime_type="image/png")(lambda: BLOB)
        server.prompt(name="greet")(lambda: "Say hello.")
        app = server.streamable_http_app(streamable_http_path=path)

        async def noting(scope, receive, send):
            async def received():
                if body := (event := await receive()).get("body"):
                    self.posts.append((scope["path"], body))
                return event

            if scope["type"] == "http" and scope["path"] != path:  # as a router does, unread
                self.posts.append((scope["path"], b""))
            await app(scope, received, send)

        listener = socket.create_server(("127.0.0.1", self.port))
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/mcp"
        config = uvicorn.Config(
            noting, log_config=None, timeout_graceful_shutdown=0, loop="asyncio", **self._tls
        )
        self._http = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._http.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._http.started)
        return self

    def stop(self):
        self._http.should_exit = True
        self._thread.join()

    def close(self):
        if self._thread:
            self.stop()
        self._reservation.close()

    def restart(self, **changes):
        self.stop()
        self.start(**changes)

    def paths_of_calls(self):
        return [path for path, body in self.posts if b'"tools/call"' in body]


def proxy_client(*options, env=None, **settings):
    words = ["-m", "wal_gateway", "proxy", "--name", "shop", *map(str, options)]
    proxy = mcp.StdioServerParameters(command=sys.executable, args=words, env=env)
    return mcp.Client(proxy, **settings)


@contextlib.asynccontextmanager
async def list_changes(connect, **settings):
    """A client, and a function that waits until it is told that the tools have changed."""
    told = asyncio.Event()

    async def note(message):
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            told.set()

    async def wait():
        await asyncio.wait_for(told.wait(), 60)
        told.clear()

    async with connect(message_handler=note, **settings) as client:
        assert client.server_capabilities.tools.list_changed
        if settings["mode"] == "legacy":
            yield client, wait
            return
        async with client.listen(tools_list_changed=True) as events:
            yield client, lambda: asyncio.wait_for(anext(aiter(events)), 60)


async def names(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)


def refusal(result):
    return (result.meta or {}).get("wal-gateway/error")
