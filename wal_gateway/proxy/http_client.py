"""HTTP exchanges with one origin. A request is sent again only where a redirect says so."""

import collections
import contextlib
import http.client
import io
import socket
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

import attrs
import urllib3
from urllib3.connection import HTTPConnection
from urllib3.util import Url

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import http_route
from wal_gateway.proxy.jsonrpc import MAX_MESSAGE_BYTES
from wal_gateway.proxy.peers import NotSent, Unanswered

MAX_REDIRECTS = 5
# Under servers' usual five: a connection that closes as we write leaves a call unknown.
_IDLE_SECONDS = 2
_MAX_IDLE_CONNECTIONS = 16
_FAILURES = (OSError, ValueError, http.client.HTTPException, urllib3.exceptions.HTTPError)
_TOO_LONG = f"The server sent a message of over {MAX_MESSAGE_BYTES // 2**20} MiB."


@attrs.define(eq=False)
class Stream:
    """The answers to one request, over however many connections it takes."""

    stateless: bool = False
    is_call: bool = False
    # The headers of the session that it began in.
    session: dict[str, str] = attrs.field(factory=dict)
    last_event_id: str | None = None
    retry_seconds: float = 1.0
    closed: bool = False
    socket: Any = None

    def close(self) -> None:
        """From any thread."""
        self.closed = True
        if connected := self.socket:
            with contextlib.suppress(OSError):
                # TLS inside a web proxy's TLS wraps the socket, and has no `shutdown`.
                getattr(connected, "socket", connected).shutdown(socket.SHUT_RDWR)


class Endpoint:
    """Holds connections itself, as a pool would not let one be closed before its headers come."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        if (parsed := http_route.parse(url)) is None:
            raise GatewayError("--url takes an address such as https://example.com/mcp.")
        if parsed.auth:
            raise GatewayError("--url cannot hold a password. Use --header 'Authorization: ...'.")
        self._route = http_route.Route.to(parsed)
        # Where redirects last led, so that later requests go there at once.
        self._url = parsed
        self._headers = {"Accept": "application/json, text/event-stream", **headers}
        self._idle: collections.deque[tuple[float, HTTPConnection]] = collections.deque()

    def is_connected(self) -> bool:
        """Whether a connection that has been answered is still open."""
        if connection := self._idle_connection():
            self._idle.append(connection)
        return connection is not None

    @contextlib.contextmanager
    def exchange(
        self,
        stream: Stream,
        method: str,
        headers: dict[str, str],
        body: bytes | None = None,
        seconds: float | None = None,
    ) -> Iterator[urllib3.HTTPResponse]:
        url = self._url
        for left in range(MAX_REDIRECTS, -1, -1):
            with self._exchange(url, stream, method, headers, body, seconds) as response:
                if left and (target := _redirect(url, response, stream)):
                    url = target
                    continue
                if method == "POST":
                    self._url = url if response.status < 300 else self._route.server
                yield response
                return

    @contextlib.contextmanager
    def _exchange(
        self,
        url: Url,
        stream: Stream,
        method: str,
        headers: dict[str, str],
        body: bytes | None,
        seconds: float | None,
    ) -> Iterator[urllib3.HTTPResponse]:
        connection = self._connection()
        connection.timeout, stream.socket = seconds, connection.sock
        response = None
        try:
            if stream.closed:
                raise NotSent("The request was cancelled.")
            target, login = self._route.request(url)
            headers = {**self._headers, **login, **headers}
            connection.request(method, target, body, headers, preload_content=False)
            response = connection.getresponse()
            response.auto_close = False
            yield response
        except _FAILURES as error:
            response = None
            raise Unanswered(f"The connection broke ({type(error).__name__}).") from None
        finally:
            stream.socket = None
            is_spent = response is None or not response.isclosed() or stream.closed
            if is_spent or len(self._idle) >= _MAX_IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append((time.monotonic(), connection))

    def _idle_connection(self) -> tuple[float, HTTPConnection] | None:
        with contextlib.suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and connection.is_connected:
                    return since, connection
                connection.close()
        return None

    def _connection(self) -> HTTPConnection:
        if idle := self._idle_connection():
            return idle[1]
        connection = self._route.connection()
        try:
            connection.connect()
        except _FAILURES as error:
            connection.close()
            why = error.__cause__ or error
            raise NotSent(f"The server at {self._route} cannot be reached: {why}").telling_model(
                "The server cannot be reached."
            ) from None
        return connection


def _redirect(url: Url, response: urllib3.HTTPResponse, stream: Stream) -> Url | None:
    """Another origin must not get the headers. A 302 may come after a call has had its effect."""
    if response.status not in (301, 307, 308) and (response.status != 302 or stream.is_call):
        return None
    if not (location := response.headers.get("Location")):
        return None
    try:
        target = http_route.parse(urllib.parse.urljoin(url.url, location))
    except ValueError:
        return None
    return target if target and http_route.origin(target) == http_route.origin(url) else None


def messages(response: urllib3.HTTPResponse, stream: Stream) -> Iterator[bytes]:
    """Each message of a JSON body or an event stream, as one line, as soon as it has come."""
    if response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
        bodies = _events(response, stream)
    else:
        bodies = iter([read_body(response)])
    for body in bodies:
        if line := body.strip().replace(b"\r", b" ").replace(b"\n", b" "):
            yield line


def read_body(response: urllib3.HTTPResponse) -> bytes:
    body = response.read(MAX_MESSAGE_BYTES + 1)
    if len(body) > MAX_MESSAGE_BYTES:
        raise Unanswered(_TOO_LONG)
    return body


def _events(response: Any, stream: Stream) -> Iterator[bytes]:
    # Latin-1 keeps each byte as it is.
    text = io.TextIOWrapper(response, "latin-1")
    data: list[str] = []
    fields: dict[str, str] = {}
    size = 0
    try:
        while line := text.readline(MAX_MESSAGE_BYTES + 1):
            if (size := size + len(line)) > MAX_MESSAGE_BYTES:
                stream.last_event_id = None  # resuming would only bring it again
                raise Unanswered(_TOO_LONG)
            name, _, value = line.removeprefix("\xef\xbb\xbf").rstrip("\n").partition(":")
            if name == "data":
                data.append(value)
            elif line != "\n":
                fields[name] = value.strip()
            else:
                stream.last_event_id = fields.get("id", stream.last_event_id)
                if (retry := fields.get("retry", "")).isdecimal():
                    stream.retry_seconds = min(int(retry[:9]) / 1000, 60)
                if fields.get("event", "") in ("", "message"):
                    yield " ".join(data).encode("latin-1")
                data, fields, size = [], {}, 0
    finally:
        with contextlib.suppress(ValueError):
            text.detach()
