"""A server that speaks streamable HTTP."""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any

import urllib3

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import headers, jsonrpc
from wal_gateway.proxy.http_client import MAX_REDIRECTS, Endpoint, Stream, messages, read_body
from wal_gateway.proxy.jsonrpc import Id, Json, Message
from wal_gateway.proxy.peers import NotSent, Receiver, Rejected, Unanswered, wait_until

MAX_REQUESTS_IN_FLIGHT = 512
# For `initialize` and notifications, which later messages must not overtake.
ACCEPT_SECONDS = 30
CLOSE_SECONDS = 1.0
MAX_SUBSCRIPTIONS = 1024
_MAX_FRUITLESS_RECONNECTS = 3
_INITIALIZED = "notifications/initialized"
# The protocol has 404 for a session that the server does not know, and many servers give 400.
_NO_SESSION = re.compile(rb"session.?id|session not found|not initialized", re.IGNORECASE)

_log = logging.getLogger("wal_gateway")


class SessionLost(NotSent):
    """The server turned the request away unread, as it does not know the session."""


class Remote:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # The session's id and version, in the protocols that have sessions.
        self._session: dict[str, str] = {}
        self._stateless = False
        self._streams: dict[Id, Stream] = {}
        self._listening = Stream()
        self._initialized = threading.Event()
        # What opens a session like the client's: its `initialize`, and the requests that last.
        self._handshake: Json = {}
        self._lasting: dict[str, Json] = {}
        self._renewing = threading.Lock()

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
                self._session, self._handshake, self._lasting = {}, message.body, {}
                self._initialized.clear()
            self._note_lasting(method, message.body)
            mirrored = headers.mirroring(message.body, schema)
            self._stateless = bool(mirrored)
            stream = Stream(stateless=self._stateless, is_call=method == jsonrpc.CALL)
            self._streams.update(dict.fromkeys(ids, stream))
            _in_background(lambda: self._request(message, mirrored, set(ids), stream))
            if method == "initialize":
                self._initialized.wait(ACCEPT_SECONDS)

    def is_connected(self) -> bool:
        return self._endpoint.is_connected()

    def stop(self, hurry: threading.Event) -> int:
        wait_until(lambda: not self._streams, CLOSE_SECONDS, hurry)
        for stream in (self._listening, *list(self._streams.values())):
            stream.close()
        if headers.SESSION in self._session:
            _in_background(self._end_session).join(CLOSE_SECONDS)
        return 0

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
                self._tell(message, mirrored or self._session)
            except GatewayError as error:
                _log.warning("A notification or response did not reach the server. %s", error)
        if cancelled:
            cancelled.close()
        if method == _INITIALIZED:
            self._listen()

    def _tell(self, message: Message, sent: dict[str, str]) -> None:
        with self._post(Stream(), message, sent, ACCEPT_SECONDS) as response:
            read_body(response)
            _check(response.status)

    def _listen(self) -> None:
        self._listening.close()
        self._listening = stream = Stream(session=self._session)
        _in_background(lambda: self._reconnect(stream, None))

    def _post(
        self, stream: Stream, message: Message, sent: dict[str, str], seconds: float | None
    ) -> contextlib.AbstractContextManager[urllib3.HTTPResponse]:
        sent = {"Content-Type": "application/json", **sent}
        return self._endpoint.exchange(stream, "POST", sent, message.line, seconds)

    def _request(
        self, message: Message, mirrored: dict[str, str], awaited: set[Id], stream: Stream
    ) -> None:
        ids, opens = list(awaited), jsonrpc.dig(message.body, "method") == "initialize"
        failure: GatewayError = Unanswered("The server ended its response without an answer.")
        try:
            try:
                try:
                    self._attempt(message, mirrored, awaited, stream, opens)
                except SessionLost:
                    self._renew(stream.session)
                    if stream.is_call:  # it was decided on what the old server said of its tools
                        raise NotSent(
                            "The server had ended the session, and a new one is open. "
                            "Make the call again."
                        ) from None
                    self._attempt(message, mirrored, awaited, stream, opens)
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

    def _attempt(
        self,
        message: Message,
        mirrored: dict[str, str],
        awaited: set[Id],
        stream: Stream,
        opens: bool,
    ) -> None:
        stream.session = {} if mirrored else self._session
        with self._post(stream, message, mirrored or stream.session, None) as response:
            if response.status >= 300:
                self._pass_on_refusal(response, stream, awaited)
                return
            if opens:
                self._session = stream.session = _session_of(response)
            self._pass_on(response, stream, awaited, opens)

    def _note_lasting(self, method: str | None, request: Json) -> None:
        if method == "logging/setLevel":
            self._lasting[method] = request
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            key = repr(jsonrpc.dig(request, "params", "uri"))
            self._lasting.pop(key, None)
            if method == "resources/subscribe" and len(self._lasting) < MAX_SUBSCRIPTIONS:
                self._lasting[key] = request

    def _renew(self, lost: dict[str, str]) -> None:
        """Open a session in place of the lost one, unless another request has done so."""
        with self._renewing:
            if self._session is not lost:
                return
            try:
                session, result = self._ask(self._handshake, {})
                version = jsonrpc.dig(result, "protocolVersion")
                if not isinstance(version, str):
                    raise GatewayError("It refused the request to initialize.")
                session[headers.VERSION] = headers.header_text(version)
                if session[headers.VERSION] != lost.get(headers.VERSION):
                    raise GatewayError("It now speaks another protocol version, so connect again.")
                self._tell(Message.of({"jsonrpc": "2.0", "method": _INITIALIZED}), session)
                for request in list(self._lasting.values()):
                    self._ask(request, session)
            except GatewayError as error:
                opening = "The server has ended the session, and no new one could be opened."
                raise NotSent(f"{opening} {error}").telling_model(
                    f"{opening} {error.for_model}"
                ) from None
            self._session = session
            self._listen()
        _log.warning("The server had ended the session, so the proxy has opened a new one.")
        self._receiver.server_restarted()

    def _ask(self, request: Json, session: dict[str, str]) -> tuple[dict[str, str], Any]:
        """The session that the answer names, and its result. The client sees nothing of it."""
        stream, id = Stream(), f"wal-gateway-{os.urandom(8).hex()}"
        message = Message.of({**request, "id": id})
        with self._post(stream, message, session, ACCEPT_SECONDS) as response:
            _check(response.status)
            answers = (jsonrpc.load(line) for line in messages(response, stream))
            answer = next((each for each in answers if jsonrpc.dig(each, "id") == id), None)
            return _session_of(response), jsonrpc.dig(answer, "result")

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

    def _pass_on_refusal(
        self, response: urllib3.HTTPResponse, stream: Stream, awaited: set[Id]
    ) -> None:
        """A JSON-RPC error often comes with a status of 400, and without the request's id."""
        status, body = response.status, read_body(response)
        # A 400 is too weak a sign for saying that a call did not run.
        seems_lost = status == 400 and not stream.is_call and _NO_SESSION.search(body)
        if headers.SESSION in stream.session and (status == 404 or seems_lost):
            raise SessionLost("The server has ended the session.")
        error = jsonrpc.dig(jsonrpc.load(body), "error")
        is_rpc_error = isinstance(jsonrpc.dig(error, "code"), int) and "message" in error
        if not is_rpc_error or status >= 500:
            _check(status)
        while awaited:
            reply = {"jsonrpc": "2.0", "id": awaited.pop(), "error": error}
            self._receiver.from_server(jsonrpc.encode(reply))

    def _reconnect(self, stream: Stream, awaited: set[Id] | None, opens: bool = False) -> None:
        """GET the rest of a stream, or with nothing `awaited`, the server's own messages."""
        fruitless = 0
        while awaited != set() and not stream.closed and fruitless < _MAX_FRUITLESS_RECONNECTS:
            if awaited:
                time.sleep(stream.retry_seconds)
            last = stream.last_event_id
            sent = {**stream.session, **({"Last-Event-ID": last} if last else {})}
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


def _session_of(response: urllib3.HTTPResponse) -> dict[str, str]:
    id = response.headers.get(headers.SESSION)
    return {headers.SESSION: id} if id else {}


def _check(status: int) -> None:
    summary = f"The server answered with HTTP {status}."
    if status >= 500 or status in (302, 303, 408):
        raise Unanswered(summary)
    if status >= 300:
        remedy = ""
        if status in (401, 403):
            remedy = " The proxy's --header gives it credentials."
        elif status == 407:
            remedy = " Put the web proxy's user and password in HTTP_PROXY."
        elif status < 400:
            remedy = (
                f" Only {MAX_REDIRECTS} redirects within one scheme, host and port are followed. "
                "Give --url the address that it redirects to."
            )
        raise Rejected(summary + remedy).telling_model(summary)


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="http", daemon=True)
    thread.start()
    return thread
