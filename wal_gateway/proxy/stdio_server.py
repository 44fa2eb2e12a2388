"""A server that is a child process, on standard input and output."""

import logging
import os
import subprocess
import threading
from collections.abc import Sequence

from wal_gateway.errors import GatewayError
from wal_gateway.platforms.processes import KILLED, ProcessTree
from wal_gateway.proxy import jsonrpc
from wal_gateway.proxy.jsonrpc import Json, Message
from wal_gateway.proxy.lines import Writer, read_lines
from wal_gateway.proxy.peers import FAILED, Receiver, Unanswered, wait_until

EXIT_SECONDS = 2.0
TERMINATE_SECONDS = 1.0

_log = logging.getLogger("wal_gateway")


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._exited = threading.Event()
        self._overflowed = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        reading, writing = os.pipe()
        self._input = Writer(writing)
        try:
            self._tree = ProcessTree(
                self._command,
                stdin=reading,
                stdout=subprocess.PIPE,
                # These can hold the log's password or token.
                env={k: v for k, v in os.environ.items() if not k.startswith("WAL_GATEWAY_")},
            )
        except OSError as error:
            message = f"The server {self._command[0]!r} could not be started: {error.strerror}."
            if isinstance(error, FileNotFoundError):
                message += " Give its full path, since MCP clients often pass on a short PATH."
            raise GatewayError(message) from None
        finally:
            os.close(reading)
        self._process = self._tree.process
        self._reader = threading.Thread(target=self._read, name="server-output", daemon=True)
        self._reader.start()
        threading.Thread(target=self._await_exit, name="server-exit", daemon=True).start()

    def send(self, message: Message, schema: Json | None = None) -> None:
        if not self._input.write(message.line):
            for id in jsonrpc.request_ids(message.members):
                self._receiver.failed(id, Unanswered("The server has stopped reading."))

    def is_connected(self) -> bool:
        return True

    def stop(self, hurry: threading.Event) -> int:
        self._input.close()
        wait_until(self._exited.is_set, EXIT_SECONDS, hurry)
        lingered = self._process.poll() is None
        if lingered:
            self._tree.terminate()
            self._exited.wait(TERMINATE_SECONDS)
        status = self._tree.kill()
        self._reader.join(TERMINATE_SECONDS)
        if self._overflowed:
            return FAILED
        if lingered and (status < 0 or status == KILLED):
            return 0
        return 128 - status if status < 0 else status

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
