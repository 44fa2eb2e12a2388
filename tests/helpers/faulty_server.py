"""A loopback HTTP service that keeps a ledger and fails on cue.

A fault is a word, and `fail_with` gives one to each request in turn; the last one repeats.
These take the request first: `ok`, `reset`, `close`, `hang`, `cut`, `garbage`, `unparsable`,
`die` (a reset, after which connections are refused) and `took-STATUS`, where a 3xx leads to a 404.
These leave no effect: `refuse` (connections) and a bare `STATUS`.
"""

import contextlib
import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

import attrs


@attrs.frozen
class Request:
    attempt: int
    path: str
    key: str | None
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class FaultyServer:
    def __init__(self):
        self.requests = []
        self.effects = []
        self.attempt = 0
        self.look_up = lambda path: {}
        self._faults = ["ok"]
        self._lock = threading.RLock()
        self._listener = None
        # It keeps the port while nothing listens on it.
        self._port_holder = _bound(0)
        self.port = self._port_holder.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.heal()
        return self

    def __exit__(self, *_):
        self.stop_listening()
        self._port_holder.close()

    def fail_with(self, faults):
        self._faults = faults.split()
        if faults == "refuse":
            self.stop_listening()

    def heal(self):
        with self._lock:
            self._faults = ["ok"]
            if self._listener is None:
                self._listener = _bound(self.port)
                self._listener.listen()
                threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def begin_attempt(self):
        """A tool calls this as it starts. Only its first attempt meets the faults."""
        self.attempt += 1
        if self.attempt > 1:
            self.heal()

    def stop_listening(self):
        with self._lock:
            if self._listener is not None:
                self._listener.shutdown(socket.SHUT_RDWR)
                self._listener.close()
                self._listener = None

    def take(self, request):
        """Returns the request's fault. As at Stripe, an idempotency key has one effect."""
        with self._lock:
            fault = self._faults.pop(0) if len(self._faults) > 1 else self._faults[0]
            self.requests.append(request)
            is_repeat = request.key and any(effect.key == request.key for effect in self.effects)
            if not fault.isdigit() and not is_repeat:
                self.effects.append(request)
            if fault == "die" or self._faults == ["refuse"]:
                self.stop_listening()
            return fault

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=listener.accept(), daemon=True).start()

    def _serve(self, connection, address):
        with connection, contextlib.suppress(OSError):
            _Handler(connection, address, self)


def _bound(port):
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.bind(("127.0.0.1", port))
    return bound


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = self.headers.get("Idempotency-Key")
        fault = self.server.take(Request(self.server.attempt, self.path, key, body))
        if fault in ("reset", "die"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif fault == "hang":
            self.rfile.read(1)  # until the client gives up
        elif fault == "garbage":
            self.wfile.write(b"\x00\x01 this is not HTTP\r\n\r\n")
        elif fault == "cut":
            self.answer(200, b'{"id": ', promised=100)
        elif fault == "unparsable":
            self.answer(200, b"<html>Thank you")
        elif fault == "ok":
            self.answer(200, json.dumps(dict.fromkeys(("id", "_id", "MessageId"), "e1")).encode())
        elif fault != "close":
            self.refuse(int(fault.removeprefix("took-")))

    do_PUT = do_POST

    def do_GET(self):
        if self.path == "/moved":
            self.refuse(404)
        else:
            self.answer(200, json.dumps(self.server.look_up(self.path)).encode())

    def refuse(self, status):
        kind = "invalid_request_error" if status < 500 else "api_error"
        error = {"error": {"type": kind, "message": "No."}, "message": "No."}
        self.answer(status, json.dumps(error).encode())

    def answer(self, status, body, promised=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", promised or len(body))
        self.send_header("Connection", "close")
        self.send_header("X-Elastic-Product", "Elasticsearch")
        if 300 <= status < 400:
            self.send_header("Location", "/moved")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
