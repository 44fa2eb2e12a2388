"""A server that speaks streamable HTTP."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import urllib3

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import headers, jsonrpc
from wal_gateway.proxy.http_client import Endpoint, Stream, messages, read_body
from wal_gateway.proxy.jsonrpc import Id, Json, Message
from wal_gateway.proxy.peers import FAILED, NotSent, Receiver, Rejected, Unanswered, wait_until

MAX_REQUESTS_IN_FLIGHT = 512
# For `initialize` and notifications, which later messages must not overtake.
ACCEPT_SECONDS = 30
CLOSE_SECONDS = 1.0
_MAX_FRUITLESS_RECONNECTS = 3

_log = logging.getLogger("wal_gateway")


class Remote:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # The session's id and version, in the protocols that have sessions.
        self._session: dict[str, str] = {}
        self._stateless = False
        self._streams: dict[Id, Stream] = {}
        self._listening = Stream()
        self._initialized = threading.Event()
        self._expired = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def send(self, message: Message, schema: Json | None = None) -> None:
        method, ids = jsonrpc.dig(message.body, "method"), jsonrpc.request_ids(message.members)
        if not ids:
            self._notify(method, message)
        elif len(self._streams) >= MAX_REQUESTS_IN_FLIGHT:
            for id in ids:
                busy = NotSent(f"{MAX_REQUESTS_IN_FLIGHT} requests are in flight already.")
                self._receiver.failed(id, busy)
        else:
            if method == "initialize":
                self._session = {}
                self._initialized.clear()
            mirrored = headers.mirroring(message.body, schema)
            self._stateless = bool(mirrored)
            stream = Stream(stateless=self._stateless)
            self._streams.update(dict.fromkeys(ids, stream))
            _in_background(lambda: self._request(message, mirrored, set(ids), stream))
            if method == "initialize":
                self._initialized.wait(ACCEPT_SECONDS)

    def stop(self, hurry: threading.Event) -> int:
        wait_until(lambda: not self._streams, CLOSE_SECONDS, hurry)
        for stream in (self._listening, *list(self._streams.values())):
            stream.close()
        if headers.SESSION in self._session and not self._expired:
            _in_background(self._end_session).join(CLOSE_SECONDS)
        return FAILED if self._expired else 0

    def _end_session(self) -> None:
        with (
            contextlib.suppress(GatewayError),
            self._endpoint.exchange(Stream(), "DELETE", self._session),
        ):
            pass

    def _notify(self, method: str | None, message: Message) -> None:
        cancelled = None
        if method == jsonrpc.CANCELLED:
            id = jsonrpc.dig(message.body, "params", "requestId")
            cancelled = self._streams.get(id) if jsonrpc.is_id(id) else None
        # In 2026-07-28, closing a request's stream is the way to cancel it.
        if not (method == jsonrpc.CANCELLED and self._stateless):
            mirrored = headers.mirroring(message.body, None)
            try:
                with self._post(Stream(), message, mirrored, ACCEPT_SECONDS) as response:
                    read_body(response)
                    self._check(response)
            except GatewayError as error:
                _log.warning("A notification or response did not reach the server. %s", error)
        if cancelled:
            cancelled.close()
        if method == "notifications/initialized":
            _in_background(lambda: self._reconnect(self._listening, None))

    def _post(
        self, stream: Stream, message: Message, mirrored: dict[str, str], seconds: float | None
    ) -> contextlib.AbstractContextManager[urllib3.HTTPResponse]:
        sent = {"Content-Type": "application/json", **(mirrored or self._session)}
        return self._endpoint.exchange(stream, "POST", sent, message.line, seconds)

    def _request(
        self, message: Message, mirrored: dict[str, str], awaited: set[Id], stream: Stream
    ) -> None:
        ids, opens = list(awaited), jsonrpc.dig(message.body, "method") == "initialize"
        failure: GatewayError = Unanswered("The server ended its response without an answer.")
        try:
            try:
                with self._post(stream, message, mirrored, None) as response:
                    if response.status >= 300:
                        self._pass_on_refusal(response, awaited)
                        return
                    if opens and (session := response.headers.get(headers.SESSION)):
                        self._session = {headers.SESSION: session}
                    self._pass_on(response, stream, awaited, opens)
            except GatewayError as error:
                failure = error
            if stream.last_event_id and not stream.stateless:
                self._reconnect(stream, awaited, opens)
        finally:
            for id in ids:
                if id in awaited and not stream.closed:
                    self._receiver.failed(id, failure)
                if self._streams.get(id) is stream:
                    del self._streams[id]
            if opens:
                self._initialized.set()
            if self._expired:
                self._receiver.server_ended()

    def _pass_on(
        self, response: urllib3.HTTPResponse, stream: Stream, awaited: set[Id] | None, opens: bool
    ) -> None:
        for line in messages(response, stream):
            if (body := jsonrpc.load(line)) is None:
                continue
            for member in Message(body, line).members:
                id = jsonrpc.dig(member, "id")
                if awaited and jsonrpc.is_id(id) and id in awaited and "method" not in member:
                    awaited.remove(id)
                    if opens:
                        self._adopt(jsonrpc.dig(member, "result", "protocolVersion"))
                    if not awaited:  # the stream should end now, and free its connection
                        with contextlib.suppress(OSError):
                            stream.socket.settimeout(CLOSE_SECONDS)
            self._receiver.from_server(line)

    def _adopt(self, version: Any) -> None:
        if isinstance(version, str):
            self._session = {**self._session, headers.VERSION: headers.header_text(version)}
        self._initialized.set()

    def _pass_on_refusal(self, response: urllib3.HTTPResponse, awaited: set[Id]) -> None:
        """A JSON-RPC error often comes with a status of 400, and without the request's id."""
        error = jsonrpc.dig(jsonrpc.load(read_body(response)), "error")
        is_rpc_error = isinstance(jsonrpc.dig(error, "code"), int) and "message" in error
        if not is_rpc_error or response.status >= 500 or self._has_expired(response):
            self._check(response)
        while awaited:
            reply = {"jsonrpc": "2.0", "id": awaited.pop(), "error": error}
            self._receiver.from_server(jsonrpc.encode(reply))

    def _has_expired(self, response: urllib3.HTTPResponse) -> bool:
        return response.status == 404 and headers.SESSION in self._session

    def _check(self, response: urllib3.HTTPResponse) -> None:
        status = response.status
        if self._has_expired(response):
            self._expired = True
            _log.error("The server has ended the session. Start the proxy again for a new one.")
            raise NotSent("The server has ended the session. Connect again.")
        summary = f"The server answered with HTTP {status}."
        if status >= 500 or status in (302, 303, 408):
            raise Unanswered(summary)
        if status >= 300:
            remedy = ""
            if status in (401, 403):
                remedy = " The proxy's --header gives it credentials."
            elif status < 400:
                remedy = " Give --url the address that it redirects to."
            raise Rejected(summary + remedy).telling_model(summary)

    def _reconnect(self, stream: Stream, awaited: set[Id] | None, opens: bool = False) -> None:
        """GET the rest of a stream, or with nothing `awaited`, the server's own messages."""
        fruitless = 0
        while awaited != set() and not stream.closed and fruitless < _MAX_FRUITLESS_RECONNECTS:
            if awaited:
                time.sleep(stream.retry_seconds)
            last = stream.last_event_id
            sent = {**self._session, **({"Last-Event-ID": last} if last else {})}
            if awaited and not last:
                return
            fruitless += 1
            with (
                contextlib.suppress(GatewayError),
                self._endpoint.exchange(stream, "GET", sent) as response,
            ):
                if 300 <= response.status < 500:
                    return
                if response.status == 200:
                    fruitless = fruitless if awaited else 0
                    self._pass_on(response, stream, awaited, opens)
            fruitless = fruitless if stream.last_event_id == last else 0
            if not awaited:
                time.sleep(max(stream.retry_seconds, 0.1))


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="http", daemon=True)
    thread.start()
    return thread
