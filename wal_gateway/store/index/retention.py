"""The indexes of retention: which records are archived, and which payloads erased."""

from collections.abc import Iterable, Iterator, Sequence

from wal_gateway.records.retention_kinds import Archived, Erased, Rewritten
from wal_gateway.store.index.rows import SegmentRow
from wal_gateway.store.schema import SEGMENTS
from wal_gateway.store.sql import MAX_INTEGER, Connection, scalar

# The first and the last seq.
Range = tuple[int, int]


class RetentionIndex:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def archived_through(self) -> int:
        return int(scalar(self._db, "SELECT last_seq FROM segments ORDER BY id DESC LIMIT 1") or 0)

    def segments(self) -> list[SegmentRow]:
        return SEGMENTS.select(self._db, "ORDER BY id")

    def segment_of(self, seq: int) -> SegmentRow | None:
        clause = "WHERE id = (SELECT max(id) FROM segments WHERE id <= ?1) AND last_seq >= ?1"
        return next(iter(SEGMENTS.select(self._db, clause, (seq,))), None)

    def segments_of_action(self, action_id: int) -> list[SegmentRow]:
        clause = "WHERE last_seq >= ?1 AND (id <= ?1 OR earlier LIKE ?2) ORDER BY id"
        return SEGMENTS.select(self._db, clause, (action_id, f"%,{action_id},%"))

    def erased_between(self, first: int, last: int = MAX_INTEGER) -> list[Range]:
        """The ranges of erased payloads that reach into this one, in order."""
        return self._db.execute(
            "SELECT first_seq, last_seq FROM erased WHERE first_seq <= ?2 AND last_seq >= ?1 AND "
            "first_seq >= (SELECT coalesce(max(first_seq), 0) FROM erased WHERE first_seq <= ?1) "
            "ORDER BY first_seq",
            (first, last),
        ).fetchall()

    def is_erased(self, seq: int) -> bool:
        return bool(self.erased_between(seq, seq))

    def segments_from(self, seq: int) -> list[SegmentRow]:
        return SEGMENTS.select(self._db, "WHERE last_seq >= ?", (seq,))

    def erased_ranges(self) -> Iterator[Range]:
        return iter(self._db.execute("SELECT * FROM erased ORDER BY first_seq"))

    def note_archived(self, seq: int, archived: Archived) -> None:
        if not self.archived_through() + 1 == archived.first <= archived.last < seq:
            raise ValueError("a segment must begin where the one before it ends")
        SEGMENTS.insert(self._db, segment_row(seq, archived))

    def note_rewritten(self, rewritten: Rewritten) -> None:
        [segment] = SEGMENTS.select(self._db, "WHERE id = ?", (rewritten.segment,))
        segment.generation, segment.stale = rewritten.generation, False
        segment.payloads, segment.payloads_digest = rewritten.payloads, rewritten.payloads_digest
        SEGMENTS.update(self._db, segment)

    def note_erased(self, erased: Erased) -> None:
        known = self.erased_between(erased.ranges[0][0] - 1, erased.ranges[-1][1] + 1)
        ranges = set(merged([*known, *erased.ranges]))
        outdated = [(first,) for first, _ in set(known) - ranges]
        self._db.executemany("DELETE FROM erased WHERE first_seq = ?", outdated)
        self._db.executemany("INSERT INTO erased VALUES (?, ?)", sorted(ranges - set(known)))
        for segment_id in erased.segments or ():
            [segment] = SEGMENTS.select(self._db, "WHERE id = ?", (segment_id,))
            segment.stale = True
            SEGMENTS.update(self._db, segment)


def seqs_in(ranges: Iterable[Sequence[int]], first: int, last: int) -> set[int]:
    return {seq for a, b in ranges for seq in range(max(a, first), min(b, last) + 1)}


def merged(ranges: Iterable[Sequence[int]]) -> list[Range]:
    found: list[Range] = []
    for first, last in sorted(map(tuple, ranges)):
        if found and first <= found[-1][1] + 1:
            found[-1] = (found[-1][0], max(last, found[-1][1]))
        else:
            found.append((first, last))
    return found


def segment_row(seq: int, archived: Archived) -> SegmentRow:
    return SegmentRow(
        archived.first,
        archived.last,
        f",{','.join(map(str, archived.earlier_actions))},",
        archived.location,
        archived.name,
        seq,
        archived.head,
        archived.digest,
        archived.first_ts,
        archived.payloads,
        archived.payloads_digest,
    )
