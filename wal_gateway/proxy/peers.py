"""The two ends of the relay, and the requests that the proxy itself makes of them.

Those carry ids that the proxy makes up, so nothing that a client sends can be mistaken for them,
and the answer to another request can never be recorded as a tool's outcome.
"""

import contextlib
import os
import queue
import re
import threading
import time
from collections.abc import Callable
from typing import Protocol

from wal_gateway.errors import GatewayError, OutcomeUnknown
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Id, Json, Message

# The exit status when the proxy gives up on its server.
FAILED = 2

# An answer, why there will be none, or None for a cancellation.
Inbox = queue.SimpleQueue[Message | GatewayError | None]


class NotSent(GatewayError):
    """No byte of the request reached the other end."""


class Rejected(GatewayError):
    """The server turned the request away, but not in JSON-RPC."""


class Unanswered(OutcomeUnknown):
    """The request may have arrived, and its answer never will."""


class Receiver(Protocol):
    def from_server(self, line: bytes) -> None: ...
    def failed(self, id: Id, error: GatewayError) -> None: ...
    def server_ended(self) -> None: ...
    def server_restarted(self) -> None: ...


class Link(Protocol):
    """A transport to the server."""

    def start(self, receiver: Receiver) -> None: ...

    def send(self, message: Message, schema: Json | None = None) -> None:
        """`schema` is the called tool's. A failure is told to the receiver."""

    def is_connected(self) -> bool:
        """False if the server could have restarted, unnoticed, since it last answered."""

    def stop(self, hurry: threading.Event) -> int:
        """Let go of the server, and give the proxy's exit status."""


class ProxiedCall:
    """A client's request that the proxy has taken on."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.id: Id = request["id"]
        self.params: Json = request.get("params") or {}
        self.arrived = time.monotonic()
        self.cancelled = False
        # It was forwarded, and the server's answer never came.
        self.is_unanswered = False
        self.done = threading.Event()
        # Wakes whatever the call is waiting for.
        self.inbox = Inbox()

    def cancel(self) -> None:
        self.cancelled = True
        self.inbox.put(None)


class Peer:
    def __init__(self, send: Callable[[Message, Json | None], None]) -> None:
        self._send = send
        self._prefix = f"wal-gateway-{os.urandom(4).hex()}-"
        self._quoted_id = re.compile(f'"({self._prefix}[0-9a-f]{{16}})"'.encode())
        self._waiting: dict[Id, Inbox] = {}
        self._gone: str | None = None

    def ask(
        self,
        proxied: ProxiedCall,
        request: Json,
        until: float | None = None,
        schema: Json | None = None,
    ) -> Message:
        """Send a request under a new id and wait for its answer, or raise TimeoutError."""
        id = self._prefix + os.urandom(8).hex()
        self._waiting[id] = proxied.inbox = inbox = Inbox()
        try:
            if proxied.cancelled or self._gone:
                raise NotSent(self._gone or "The client cancelled it.")
            self._send(Message.of({**request, "jsonrpc": "2.0", "id": id}), schema)
            answer = None
            with contextlib.suppress(queue.Empty):
                answer = inbox.get(timeout=until and max(until - time.monotonic(), 0))
        finally:
            del self._waiting[id]
        if answer is None:
            notice = {"jsonrpc": "2.0", "method": jsonrpc.CANCELLED, "params": {"requestId": id}}
            self._send(Message.of(notice), None)
            if proxied.cancelled:
                raise Unanswered("The client cancelled it.")
            raise TimeoutError("The server did not answer in time.")
        if isinstance(answer, GatewayError):
            raise answer
        return answer

    def mentioned_in(self, line: bytes) -> str | None:
        """One of the proxy's ids that the line holds. Other lines need not even be parsed."""
        found = self._quoted_id.search(line)
        return found[1].decode() if found else None

    def settle(self, id: object, answer: Message | GatewayError) -> bool:
        """False if the id is not the proxy's. An answer that comes too late is dropped."""
        if not (isinstance(id, str) and id.startswith(self._prefix)):
            return False
        if inbox := self._waiting.get(id):
            inbox.put(answer)
        return True

    def disconnect(self, why: str) -> None:
        self._gone = why
        for inbox in list(self._waiting.values()):
            inbox.put(Unanswered(why))


def readdressed(answer: Message, id: Id) -> bytes:
    """The server's own bytes, under the client's id."""
    own = jsonrpc.encode(answer.body["id"])
    if answer.line.count(own) == 1:
        return answer.line.replace(own, jsonrpc.encode(id))
    return jsonrpc.encode({**answer.body, "id": id})


def wait_until(condition: Callable[[], bool], seconds: float, hurry: threading.Event) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline and not hurry.wait(0.005):
        pass
