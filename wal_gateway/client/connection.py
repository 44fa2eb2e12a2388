"""Requests to a log service, each sent again until it is answered or time is up."""

import json
import os
import socket
import threading
from typing import Any
from urllib.parse import quote, urlsplit

import tenacity
import urllib3
from urllib3.connection import HTTPConnection

from wal_gateway import platforms
from wal_gateway.client import wire
from wal_gateway.client.endpoint import Endpoint
from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records.record import SCHEMA_VERSION

MAX_CONNECTIONS = 64
RETRY_SECONDS = 10.0
# Longer than a credential provider may take. A large request gets a second more for each MB.
REPLY_SECONDS = 15.0
_CONNECT_SECONDS = 3.0
_PASSING_STATUSES = (408, 429, 502, 503, 504)


class _Unanswered(Exception):
    """Trying again may help."""


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.reconnects = 0
        self._process = f"{os.getpid()}@{quote(platforms.host_name())}"
        self._pools: dict[str, tuple[urllib3.HTTPConnectionPool, str]] = {}
        self._replica = 0
        self._is_lost = False
        # The commits that answers came from, but for those that a later answer vouches for.
        self._positions: dict[str, None] = {}
        self._positions_mutex = threading.Lock()
        # Why this client has stopped for good.
        self._outlived: str | None = None

    def ask(
        self,
        operation: str,
        body: wire.Json,
        *,
        seconds: float | None = 0,
        patience: float | None = None,
    ) -> Any:
        """`seconds` bounds the wait for one reply, and `patience` the start of the last try.

        Each has a default. A long query gives `seconds=None`, and waits without a bound.
        """
        data = json.dumps(body, separators=(",", ":")).encode()
        if seconds is not None:
            seconds = (seconds or REPLY_SECONDS) + len(data) / 1e6
        patience = RETRY_SECONDS if patience is None else patience
        # Trying first without tenacity spares every call the cost of setting it up.
        try:
            return self._send(operation, data, seconds)
        except _Unanswered as error:
            failure = error
        if patience:
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(_Unanswered),
                wait=tenacity.wait_random_exponential(0.02, max=0.5),
                stop=tenacity.stop_after_delay(patience),
                reraise=True,
            )
            try:
                return retrying(self._send, operation, data, seconds)
            except _Unanswered as error:
                failure = error
        raise LogUnavailable(
            f"The log service at {self.endpoint} is not answering: {failure} Check that it is "
            "running and can be reached, then try again."
        ) from failure.__cause__

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1][0].close()

    def _send(self, operation: str, data: bytes, seconds: float | None) -> Any:
        if self._outlived is not None:
            raise wire.Outlived(self._outlived)
        with self._positions_mutex:
            positions = list(self._positions)[-wire.MAX_POSITIONS :]
        replica = self._replica
        pool, path = self._pool(self.endpoint.urls[replica])
        url = path + operation
        headers = {
            "Authorization": f"Bearer {self.endpoint.bearer()}",
            "Content-Type": "application/json",
            wire.PROCESS_HEADER: self._process,
            wire.FORMAT_HEADER: str(SCHEMA_VERSION),
        }
        if positions:
            headers[wire.POSITION_HEADER] = ",".join(positions)
        timeout = urllib3.Timeout(connect=min(_CONNECT_SECONDS, seconds or 60), read=seconds)
        try:
            reply = pool.urlopen("POST", url, data, headers, False, False, timeout=timeout)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            is_tls = isinstance(error, urllib3.exceptions.SSLError)
            if is_tls and "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise LogUnavailable(
                    f"The certificate of the log service at {self.endpoint} is not trusted: "
                    f"{error}. If your own authority signed it, name that in SSL_CERT_FILE."
                ) from error
            self._fail_over(replica)
            raise _Unanswered(f"{error.__cause__ or error}.") from error
        if reply.status in _PASSING_STATUSES:
            self._fail_over(replica)
        elif self._is_lost:
            self._is_lost, self.reconnects = False, self.reconnects + 1
        if reached := reply.headers.get(wire.POSITION_HEADER):
            with self._positions_mutex:
                for position in positions:
                    self._positions.pop(position, None)
                self._positions[reached] = None
        return self._read(reply.status, reply.data)

    def _read(self, status: int, data: bytes) -> Any:
        error: GatewayError
        try:
            body = json.loads(data)
            if status == 200 or (status == 409 and "answer" in body):
                return body
            error = wire.read_error(body["error"])
        except (ValueError, LookupError, TypeError):
            error = LogUnavailable(
                f"{self.endpoint} answered with HTTP {status}, and not as a log service does. "
                "Check the URL."
            )
        if status in _PASSING_STATUSES:
            raise _Unanswered(str(error))
        if isinstance(error, wire.Outlived):
            self._outlived = str(error)
        if status == 400 and "extra fields found" in str(error):
            raise LogUnavailable(
                f"The log service at {self.endpoint} is of an earlier release than this "
                "wal-gateway, and cannot take its calls. Upgrade the service."
            ) from error
        raise error

    def _fail_over(self, replica: int) -> None:
        self._is_lost = True
        if self._replica == replica:
            self._replica = (replica + 1) % len(self.endpoint.urls)

    def _pool(self, url: str) -> tuple[urllib3.HTTPConnectionPool, str]:
        if url not in self._pools:
            if url.startswith("unix:"):
                pool: urllib3.HTTPConnectionPool = _UnixPool(url[5:])
                path = ""
            else:
                pool = urllib3.connection_from_url(url, maxsize=4 * MAX_CONNECTIONS)
                path = urlsplit(url).path
            self._pools.setdefault(url, (pool, path + wire.PREFIX))
        return self._pools[url]


class _UnixConnection(HTTPConnection):
    def __init__(self, *, path: str, **options: Any) -> None:
        super().__init__(**options)
        self._path = path

    def _new_conn(self) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX)
        try:
            opened.settimeout(_CONNECT_SECONDS)
            opened.connect(self._path)
        except OSError:
            opened.close()
            raise
        return opened


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection

    def __init__(self, path: str) -> None:
        super().__init__("localhost", maxsize=4 * MAX_CONNECTIONS, path=path)
