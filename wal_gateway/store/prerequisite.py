"""Slow work that a transaction turns out to need, and that must not be done under the lock."""

from collections.abc import Awaitable, Callable

from wal_gateway.io_mode import IOMode


class Prerequisite(Exception):
    """`Store.transact` awaits `meet`, and then runs the job again.

    A job that raises this is undone first. One that returns it is committed as far as it got.
    """

    def __init__(self, meet: Callable[[IOMode], Awaitable[None]]) -> None:
        self.meet = meet

    @classmethod
    def blocking(cls, work: Callable[[], None]) -> "Prerequisite":
        return cls(lambda io_mode: io_mode.offload(work))
