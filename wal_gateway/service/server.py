"""Running the HTTP server, and draining it."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.records import states
from wal_gateway.service.state import Service
from wal_gateway.store import Store
from wal_gateway.store.index import rows

MAX_CONNECTIONS = 8192
MAX_HEAD_BYTES = 64 * 1024
_HEAD_SECONDS = 90


class _BoundedHead(HttpToolsProtocol):
    """httptools would wait for headers, and gather them, without end."""

    _head_bytes: int | None = 0
    _alarm: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._waiting_since: float | None = self.loop.time()
        self._alarm = self.loop.call_later(_HEAD_SECONDS, self._close_if_stalled)

    def connection_lost(self, exc: Exception | None) -> None:
        self._alarm.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The headers are too long.")
                return
            self._head_bytes += len(data)
            self._waiting_since = self._waiting_since or self.loop.time()
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = self._waiting_since = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _close_if_stalled(self) -> None:
        if self._waiting_since and self.loop.time() - self._waiting_since >= _HEAD_SECONDS - 1:
            self.transport.close()
        else:
            self._alarm = self.loop.call_later(_HEAD_SECONDS, self._close_if_stalled)


def _config(app: ASGIApp, tls: tuple[str, str] | None) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        http=_BoundedHead,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        date_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=5,
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
    )
    try:
        config.load()
    except OSError as error:
        raise GatewayError(
            f"The certificate or its key does not load: {error}. Give both as PEM files."
        ) from None
    return config


@contextlib.contextmanager
def on_a_thread(app: ASGIApp, bound: socket.socket, tls: tuple[str, str] | None) -> Iterator[None]:
    """Serve beside the command's own work, which keeps the signals."""
    server = uvicorn.Server(_config(app, tls))
    thread = threading.Thread(target=server.run, args=([bound],), name="wal-gateway-http")
    thread.daemon = True
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)


class Server(uvicorn.Server):
    def __init__(
        self,
        service: Service,
        app: ASGIApp,
        drain_seconds: float,
        tls: tuple[str, str] | None,
        announce: Callable[[], None],
    ) -> None:
        super().__init__(_config(app, tls))
        self._service, self._drain_seconds, self._announce = service, drain_seconds, announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._announce()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._service.draining:  # a second signal means now
            self.should_exit = self.force_exit = True
            return
        self._service.draining = True
        threading.Thread(target=self._drain, name="wal-gateway-drain", daemon=True).start()

    def _drain(self) -> None:
        """Tools that hold a permit get time to report, so that no outcome has to wait for us."""
        deadline = time.monotonic() + self._drain_seconds
        try:
            with contextlib.suppress(LogUnavailable):
                awaited = _permits_out(self._service.store)
                while awaited and time.monotonic() < deadline:
                    time.sleep(0.05)
                    awaited &= _permits_out(self._service.store)
        finally:
            self.should_exit = True


def _permits_out(store: Store) -> set[tuple[int, int]]:
    with store.read() as view:
        holders = view.leases.holders()
        return {
            (action.id, action.attempt)
            for action in view.index.watched(rows.OPEN)
            if action.phase in states.OWNED and action.owner in holders
        }
