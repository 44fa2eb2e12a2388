"""Connections that are kept between uses, and replaced once the server has dropped them."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from wal_gateway.store.postgres.connection import Link
from wal_gateway.store.postgres.errors import ServerFailure, Silence

T = TypeVar("T")

# The server ended the session while it was idle: it was shut down, crashed, or timed it out.
# The last code is a pooler's, for the same.
_SESSION_ENDED = (None, "57P01", "57P02", "57P05", "08P01")


class Pool:
    def __init__(self, connect: Callable[[], Link], size: int, wait_seconds: float) -> None:
        self._connect = connect
        self._idle: list[Link] = []
        self._slots = threading.Semaphore(size)
        self._wait_seconds = wait_seconds

    def take(self, first_step: Callable[[Link], T]) -> tuple[Link, T]:
        """`first_step` finds out if a connection still works, so it must bear being repeated."""
        while True:
            try:
                link, reused = self._idle.pop(), True
            except IndexError:
                link, reused = self._connect(), False
            try:
                return link, first_step(link)
            except BaseException as error:
                link.close()
                if not (reused and _was_dropped(error)):
                    raise

    def give_back(self, link: Link) -> None:
        if not link.closed:
            self._idle.append(link)

    @contextlib.contextmanager
    def borrow(self, first_step: Callable[[Link], T]) -> Iterator[tuple[Link, T]]:
        """Like `take`, for at most `size` threads at once. What is not committed is rolled back."""
        if not self._slots.acquire(timeout=self._wait_seconds):
            raise Silence(f"no connection has come free in {self._wait_seconds:g} seconds")
        try:
            link, answer = self.take(first_step)
            try:
                yield link, answer
            finally:
                link.abandon()
                self.give_back(link)
        finally:
            self._slots.release()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()


def _was_dropped(error: BaseException) -> bool:
    return type(error) is ServerFailure and error.code in _SESSION_ENDED
