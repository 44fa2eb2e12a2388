"""Newline-delimited messages on pipes."""

import os
import threading
from collections.abc import Iterator

from wal_gateway.proxy.jsonrpc import MAX_MESSAGE_BYTES

_BUFFER_BYTES = 2**16


def read_lines(descriptor: int) -> Iterator[bytes]:
    """Of a line that is too long, only enough is kept to show that it was."""
    with open(descriptor, "rb", _BUFFER_BYTES, closefd=False) as stream:
        while line := stream.readline(MAX_MESSAGE_BYTES + 1):
            if len(line) > MAX_MESSAGE_BYTES or not line.isspace():
                yield line.removesuffix(b"\n")
            while line and not line.endswith(b"\n"):
                line = stream.readline(_BUFFER_BYTES)


class Writer:
    """Writes whole lines for many threads, and owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._closed = False
        self._mutex = threading.Lock()

    def write(self, line: bytes) -> bool:
        """False if the line's end was not written, as nobody is reading."""
        rest = memoryview(line + b"\n")
        with self._mutex:
            try:
                while rest and not self._closed:
                    rest = rest[os.write(self._descriptor, rest) :]
            except OSError:
                return False
        return not rest

    def close(self) -> None:
        """Gives up if a write is stuck, which only the reader's end can cure."""
        if self._mutex.acquire(timeout=1):
            self._closed = True
            os.close(self._descriptor)
            self._mutex.release()
