"""Connections that are kept between uses, and replaced once the server has dropped them.

`psycopg_pool` is about as fast, but it connects on threads of its own. So a wrong password or a
server that is down reaches the caller as a time-out with no cause, after the whole wait. It also
gives a forked child its parent's connections.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from wal_gateway.store.postgres.connection import ServerConnection
from wal_gateway.store.postgres.errors import ServerFailure, ServerTimeout

T = TypeVar("T")

# The server ended the session while it was idle: it was shut down, crashed, or timed it out.
# The last code is a pooler's, for the same.
_SESSION_ENDED = (None, "57P01", "57P02", "57P05", "08P01")


class Pool:
    def __init__(
        self, connect: Callable[[], ServerConnection], size: int, wait_seconds: float
    ) -> None:
        self._connect = connect
        self._idle: list[ServerConnection] = []
        self._slots = threading.Semaphore(size)
        self._wait_seconds = wait_seconds
        self._is_closed = False

    def take(self, first_step: Callable[[ServerConnection], T]) -> tuple[ServerConnection, T]:
        """`first_step` finds out if a connection still works, so it must bear being repeated."""
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(), False
            try:
                return connection, first_step(connection)
            except BaseException as error:
                connection.close()
                if not (reused and _was_dropped(error)):
                    raise

    def give_back(self, connection: ServerConnection) -> None:
        if not connection.closed:
            self._idle.append(connection)
        if self._is_closed:  # it was in use then, as for a lease's last renewal
            self.close()

    @contextlib.contextmanager
    def borrow(
        self, first_step: Callable[[ServerConnection], T]
    ) -> Iterator[tuple[ServerConnection, T]]:
        """Like `take`, for at most `size` threads at once. What is not committed is rolled back."""
        if not self._slots.acquire(timeout=self._wait_seconds):
            raise ServerTimeout(f"no connection has come free in {self._wait_seconds:g} seconds")
        try:
            connection, answer = self.take(first_step)
            try:
                yield connection, answer
            finally:
                connection.abandon()
                self.give_back(connection)
        finally:
            self._slots.release()

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()


def _was_dropped(error: BaseException) -> bool:
    return type(error) is ServerFailure and error.code in _SESSION_ENDED
