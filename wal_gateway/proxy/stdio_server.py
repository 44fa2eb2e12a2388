"""A server that is a child process, on standard input and output."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Sequence

from wal_gateway.errors import GatewayError
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json, Message
from wal_gateway.proxy.lines import Writer, read_lines
from wal_gateway.proxy.peers import FAILED, Receiver, Unanswered, wait_until

EXIT_SECONDS = 2.0
TERMINATE_SECONDS = 1.0

# Leads the server's process group, and ends it if the proxy is killed outright.
_WATCHDOG = "trap '' TERM INT HUP; read line; kill -TERM 0; sleep 1; kill -KILL 0"

_log = logging.getLogger("wal_gateway")


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._exited = threading.Event()
        self._overflowed = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        reading, writing = os.pipe()
        self._input = Writer(writing)
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=reading,
                stdout=subprocess.PIPE,
                # These can hold the log's password or token.
                env={k: v for k, v in os.environ.items() if not k.startswith("WAL_GATEWAY_")},
                process_group=self._watchdog.pid,
            )
        except OSError as error:
            self._kill_group()
            raise GatewayError(
                f"The server {self._command[0]!r} could not be started: {error.strerror}. "
                "Give its full path, since MCP clients often pass on a short PATH."
            ) from None
        finally:
            os.close(reading)
        self._reader = threading.Thread(target=self._read, name="server-output", daemon=True)
        self._reader.start()
        threading.Thread(target=self._await_exit, name="server-exit", daemon=True).start()

    def send(self, message: Message, schema: Json | None = None) -> None:
        if not self._input.write(message.line):
            for id in jsonrpc.request_ids(message.members):
                self._receiver.failed(id, Unanswered("The server has stopped reading."))

    def stop(self, hurry: threading.Event) -> int:
        self._input.close()
        wait_until(self._exited.is_set, EXIT_SECONDS, hurry)
        lingered = self._process.poll() is None
        if lingered:
            self._signal_group(signal.SIGTERM)
            self._exited.wait(TERMINATE_SECONDS)
        self._kill_group()
        self._process.kill()  # in case it has left the group
        status = self._process.wait()
        self._reader.join(TERMINATE_SECONDS)
        if self._overflowed:
            return FAILED
        if status < 0:
            return 0 if lingered else 128 - status
        return status

    def _read(self) -> None:
        assert self._process.stdout is not None
        try:
            for line in read_lines(self._process.stdout.fileno()):
                if len(line) > jsonrpc.MAX_MESSAGE_BYTES:
                    self._overflowed = True
                    _log.error("The server sent a message of over 64 MiB, so the proxy is ending.")
                    break
                self._receiver.from_server(line)
        finally:
            self._receiver.server_ended()

    def _await_exit(self) -> None:
        self._process.wait()
        # Its last words may be in the pipe, which a process that it started may hold open.
        self._reader.join(TERMINATE_SECONDS)
        self._exited.set()
        self._receiver.server_ended()

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, number)

    def _kill_group(self) -> None:
        self._signal_group(signal.SIGKILL)
        self._watchdog.communicate()
