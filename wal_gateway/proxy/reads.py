"""The server's tools, for the reads that the proxy makes of its own accord."""

import functools
import time
from collections.abc import Callable
from typing import Any

from wal_gateway.gateway.admitted import PAUSED, ErrorResult
from wal_gateway.gateway.current import current_call
from wal_gateway.gateway.read_tools import Read
from wal_gateway.integrations.mcp_results import data_of
from wal_gateway.proxy import jsonrpc, results
from wal_gateway.proxy.catalog import Catalog
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import Peer, ProxiedCall


class Reads:
    def __init__(self, name: str, server: Peer, catalog: Catalog) -> None:
        self._prefix, self._server, self._catalog = f"{name}.", server, catalog
        # What each request must carry. None until the server may be sent any.
        self._envelope: Json | None = None
        self.on_ready: Callable[[], None] = lambda: None

    def notice(self, sent: Json) -> None:
        """Take note of a client's message, once it is on its way to the server."""
        params, was_ready = sent.get("params"), self._envelope is not None
        if jsonrpc.stateless_version(params):
            self._envelope = jsonrpc.envelope(sent["params"])
        elif sent.get("method") in ("notifications/initialized", jsonrpc.CALL):
            self._envelope = {}
        if self._envelope is not None and not was_ready:
            self.on_ready()

    def find(self, tool: str) -> Read | None:
        if self._envelope is None or not tool.startswith(self._prefix):
            return None
        return functools.partial(self._read, tool.removeprefix(self._prefix))

    def _read(self, tool: str, arguments: Json) -> Any:
        deadline = current_call().deadline
        return self.read(tool, arguments, deadline and time.monotonic() + deadline - time.time())

    def read(self, tool: str, arguments: Json, until: float | None) -> Any:
        """What the tool found, as plain data. `until` is on the clock of `time.monotonic()`."""
        params = {**(self._envelope or {}), "name": tool, "arguments": arguments}
        own = ProxiedCall({"id": 0, "method": jsonrpc.CALL, "params": params})
        schema = self._catalog.find(own, tool).schema
        ended = results.completion_of(self._server.ask(own, own.request, until, schema).body)
        if ended is PAUSED:
            raise ErrorResult(f"{tool} asked for a person's input, and nobody is there to give it.")
        result = ended.unwrap()
        return data_of(result.get("structuredContent"), result.get("content"))
