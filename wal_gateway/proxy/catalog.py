"""The server's tools and their definitions."""

import contextlib
import threading
import time
from collections.abc import Callable

import attrs

from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.gateway.json_schemas import argument_types
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.definitions import definition_of
from wal_gateway.proxy.jsonrpc import Json
from wal_gateway.proxy.peers import NotSent, Peer, ProxiedCall

LIST_SECONDS = 30
MAX_PAGES = 1000


@attrs.frozen
class Listed:
    schema: Json = attrs.field(factory=dict)
    types: Json = attrs.field(factory=dict)
    read_only: bool = False
    definition: str | None = None


class Catalog:
    """Asks for the list itself: a client may call without listing, or from a list that it kept."""

    def __init__(self, server: Peer, is_connected: Callable[[], bool]) -> None:
        self._server, self._is_connected = server, is_connected
        self._listed_at = 0.0
        self._tools: dict[str, Listed] = {}
        self._stale = True
        self._mutex = threading.Lock()

    def forget(self) -> None:
        self._stale = True

    def find(self, proxied: ProxiedCall, name: str | None = None) -> Listed:
        """The called tool. One that is not listed has no schema, and rules decide it by name."""
        name = name or proxied.params["name"]
        with self._mutex:
            if self._stale or name not in self._tools:
                self._refresh(proxied)
            elif self._listed_at < proxied.arrived and not self._is_connected():
                # This, and not the call, then meets a lost session, a redirect or a new version.
                with contextlib.suppress(NotSent):
                    self._refresh(proxied)
            tools = self._tools
        if problem := jsonrpc.misspelling([name], tools):
            raise BadArguments(f"No tool ran: {problem}")
        return tools.get(name) or Listed()

    def _refresh(self, proxied: ProxiedCall) -> None:
        # First, so that a change announced during the listing is not lost.
        was_stale, self._stale = self._stale, False
        try:
            self._tools, self._listed_at = self._list(proxied), time.monotonic()
        except (GatewayError, TimeoutError) as error:
            self._stale |= was_stale
            cause = error.for_model if isinstance(error, GatewayError) else error
            raise NotSent(f"No tool ran, as the server's tools/list failed. {error}").telling_model(
                f"No tool ran, as the server's tools/list failed. {cause}"
            ) from None

    def _list(self, proxied: ProxiedCall) -> dict[str, Listed]:
        params = jsonrpc.envelope(proxied.params)
        tools, until = {}, time.monotonic() + LIST_SECONDS
        for _ in range(MAX_PAGES):
            answer = self._server.ask(proxied, {"method": "tools/list", "params": params}, until)
            page = jsonrpc.dig(answer.body, "result", "tools")
            if not isinstance(page, list):
                reason = jsonrpc.dig(answer.body, "error", "message")
                raise GatewayError(f"It said: {reason}" if reason else "Its answer had no tools.")
            for tool in page:
                name, schema = jsonrpc.dig(tool, "name"), jsonrpc.dig(tool, "inputSchema")
                if isinstance(name, str):
                    schema = schema if isinstance(schema, dict) else {}
                    read_only = jsonrpc.dig(tool, "annotations", "readOnlyHint") is True
                    types = argument_types(schema)
                    tools[name] = Listed(schema, types, read_only, definition_of(tool))
            if not (cursor := answer.body["result"].get("nextCursor")):
                return tools
            params = {**params, "cursor": cursor}
        raise GatewayError(f"It has more than {MAX_PAGES} pages.")
