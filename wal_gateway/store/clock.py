"""The log's time, by which approvals, limits and holds lapse. The order of records never needs it.

It is the wall clock until that goes back. Then either the clock had been fast, and what was dated
meanwhile is dated again; or it is slow now, and the log's time runs ahead of it until it returns.
"""

import time
from collections.abc import Callable

import attrs

from wal_gateway import platforms
from wal_gateway.records.record import Record
from wal_gateway.store.sql import Connection

# A smaller step is an ordinary correction, and is absorbed without a record.
JUMP = 60 * 10**6
_YEAR = 365 * 86400 * 10**6


def local_clock() -> int:
    return int(time.time() * 1e6)


def elapsed() -> int:
    """In microseconds, on a clock that nobody sets."""
    return platforms.elapsed_ns() // 1000


@attrs.frozen
class Reading:
    """The log's time and the wall clock at one moment, in microseconds."""

    time: int = 0
    wall: int = 0

    @classmethod
    def of(cls, record: Record) -> "Reading":
        return cls(record.time, record.wall)

    @property
    def lead(self) -> int:
        return self.time - self.wall

    def at(self, wall: int) -> "Reading":
        """The next reading. A step forward of about the lead is the clock's return.

        It may fall short, as the clock may have been a little fast before it became slow.
        """
        step = wall - self.wall
        if step >= self.lead or step >= max(JUMP, min(self.lead // 2, _YEAR)):
            return Reading(max(self.time, wall), wall)
        return Reading(self.time + max(step, 0), wall)


def time_after(head: Record, wall: int) -> int:
    """The log's time for the next record. It is nearly always the wall clock."""
    return wall if wall >= head.time else Reading.of(head).at(wall).time


def end_of_fast_spell(
    head: Record, wall: int, oldest: int, record: Callable[[int], Record]
) -> tuple[int, Reading] | None:
    """If the clock has come back from being fast: the first record so dated, and the time now.

    It has if it lands in a gap between two commits, and further before the second than all that
    has happened since. A clock that is slow lands amid the log's history, or before it.
    """
    early, late, stride = head, head, 1
    while early.wall > wall:
        if early.seq == oldest:
            return None
        late, early, stride = early, record(max(early.seq - stride, oldest)), stride * 2
    while late.seq - early.seq > 1:
        middle = record((early.seq + late.seq) // 2)
        early, late = (early, middle) if middle.wall > wall else (middle, late)
    now = Reading.of(early).at(wall)
    is_spell = late.wall - wall > head.wall - late.wall and now.time < late.time
    return (late.seq, now) if is_spell else None


@attrs.frozen
class Dating:
    """When records were really written, on today's wall clock, as far as the log can tell."""

    lead: int
    # Each is the first and the last seq of a fast spell, and the log's time when it ended.
    spells: list[tuple[int, int, int]]

    @classmethod
    def of(cls, db: Connection, now: Reading) -> "Dating":
        query = "SELECT first_seq, last_seq, ended_at FROM fast_spells"
        return cls(now.lead, db.execute(query).fetchall())

    def time_of(self, seq: int, time: int) -> int:
        ends = (ended_at for first, last, ended_at in self.spells if first <= seq <= last)
        return min([time, *ends]) - self.lead
