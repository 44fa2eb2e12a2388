"""What a check finds, as opposed to an error that keeps it from running."""

from collections.abc import Callable
from typing import Any

from wal_gateway.errors import GatewayError

# Called with the work done and the work in all.
Progress = Callable[[int, int], None]


def unreported(done: int, total: int) -> None:
    """The `Progress` of a caller who does not watch."""


class Problem(GatewayError):
    """The first fault lies in the records `seq` to `last_seq`, if it lies in records."""

    def __init__(self, message: str, seq: int | None = None, last_seq: int | None = None) -> None:
        super().__init__(message)
        self.message, self.seq, self.last_seq = message, seq, last_seq or seq

    def as_json(self) -> dict[str, Any]:
        return {"ok": False, "seq": self.seq, "last_seq": self.last_seq, "problem": self.message}


def bad_record(seq: int, why: str) -> Problem:
    return Problem(f"Record {seq} is bad: {why}.", seq)
