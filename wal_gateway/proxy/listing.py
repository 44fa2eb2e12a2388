"""The list of tools that the client gets, and telling the client when to fetch it again."""

import contextlib
from collections.abc import Callable

from wal_gateway.errors import GatewayError
from wal_gateway.periodic import Periodic
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.definitions import Definitions, definition_of
from wal_gateway.proxy.jsonrpc import Id, Json, Message

POLL_SECONDS = 1.0
MAX_SUBSCRIPTIONS = 64

_SUBSCRIPTION = jsonrpc.PROTOCOL_META + "subscriptionId"
# The policy may change at any time, and the list is for this principal alone.
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}


class Listing:
    def __init__(self, definitions: Definitions, to_client: Callable[[bytes], None]) -> None:
        self._definitions, self._to_client = definitions, to_client
        # Of the client's `initialize`, until it is answered.
        self._handshake: Id | None = None
        self._has_session = False
        # In 2026-07-28, a change is told only to those who have asked.
        self._subscriptions: list[Id] = []
        self.watcher = Periodic("listing", POLL_SECONDS, self._poll)

    def filtered(self, answer: Message) -> Message:
        """An answer to `tools/list`, without the tools that no rule could allow."""
        result = answer.body.get("result")
        if not isinstance(tools := jsonrpc.dig(result, "tools"), list):
            return answer
        named = [tool for tool in tools if isinstance(jsonrpc.dig(tool, "name"), str)]
        shown = self._definitions.to_show([(tool["name"], definition_of(tool)) for tool in named])
        given = {**result, **{key: _NOT_CACHED[key] for key in _NOT_CACHED if key in result}}
        given["tools"] = [tool for tool in named if tool["name"] in shown]
        return answer if given == result else Message.of({**answer.body, "result": given})

    def from_client(self, member: Json) -> None:
        if member.get("method") == "initialize" and jsonrpc.is_id(member.get("id")):
            self._handshake, self._has_session = member["id"], True
        elif member.get("method") == jsonrpc.CANCELLED:
            ended = jsonrpc.dig(member, "params", "requestId")
            self._subscriptions = [id for id in self._subscriptions if id != ended]

    def from_server(self, line: bytes) -> bytes:
        """The line for the client, which listens for changes only if the server promises some."""
        if b"acknowledged" in line:
            self._note_subscription(jsonrpc.load(line))
        if self._handshake is None:
            return line
        body = jsonrpc.load(line)
        if jsonrpc.dig(body, "id") != self._handshake or "method" in body:
            return line
        self._handshake = None
        tools = jsonrpc.dig(body, "result", "capabilities", "tools")
        if not isinstance(tools, dict) or tools.get("listChanged") is True:
            return line
        tools["listChanged"] = True
        return jsonrpc.encode(body)

    def announce(self) -> None:
        notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        if self._has_session:
            self._to_client(jsonrpc.encode(notice))
        for id in self._subscriptions:
            self._to_client(jsonrpc.encode({**notice, "params": {"_meta": {_SUBSCRIPTION: id}}}))

    def _note_subscription(self, body: object) -> None:
        id = jsonrpc.dig(body, "params", "_meta", _SUBSCRIPTION)
        if (
            jsonrpc.dig(body, "method") == "notifications/subscriptions/acknowledged"
            and jsonrpc.dig(body, "params", "notifications", "toolsListChanged") is True
            and jsonrpc.is_id(id)
        ):
            self._subscriptions = [*self._subscriptions, id][-MAX_SUBSCRIPTIONS:]

    def _poll(self) -> None:
        if self._has_session or self._subscriptions:
            with contextlib.suppress(GatewayError):  # the next poll asks again
                if self._definitions.has_list_changed():
                    self.announce()
