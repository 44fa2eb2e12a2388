"""The indexes of retention: which records are archived, and which payloads erased."""

from collections.abc import Iterable, Sequence

from wal_gateway.records.retention_kinds import Archived, Erased, Rewritten
from wal_gateway.store.index.rows import SegmentRow
from wal_gateway.store.schema import SEGMENTS, Connection

_MAX_SEQ = 2**63 - 1

# The first and the last seq.
Range = tuple[int, int]


def archived_through(db: Connection) -> int:
    found = db.execute("SELECT last_seq FROM segments ORDER BY id DESC LIMIT 1").fetchall()
    return int(found[0][0]) if found else 0


def segments(db: Connection) -> list[SegmentRow]:
    return SEGMENTS.select(db, "ORDER BY id")


def segment_of(db: Connection, seq: int) -> SegmentRow | None:
    clause = "WHERE id = (SELECT max(id) FROM segments WHERE id <= ?1) AND last_seq >= ?1"
    return next(iter(SEGMENTS.select(db, clause, (seq,))), None)


def segments_of_action(db: Connection, action_id: int) -> list[SegmentRow]:
    clause = "WHERE last_seq >= ?1 AND (id <= ?1 OR earlier LIKE ?2) ORDER BY id"
    return SEGMENTS.select(db, clause, (action_id, f"%,{action_id},%"))


def erased_between(db: Connection, first: int, last: int = _MAX_SEQ) -> list[Range]:
    """The ranges of erased payloads that reach into this one, in order."""
    return db.execute(
        "SELECT first_seq, last_seq FROM erased WHERE first_seq <= ?2 AND last_seq >= ?1 AND "
        "first_seq >= (SELECT coalesce(max(first_seq), 0) FROM erased WHERE first_seq <= ?1) "
        "ORDER BY first_seq",
        (first, last),
    ).fetchall()


def is_erased(db: Connection, seq: int) -> bool:
    return bool(erased_between(db, seq, seq))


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


def note_archived(db: Connection, seq: int, archived: Archived) -> None:
    if not archived_through(db) + 1 == archived.first <= archived.last < seq:
        raise ValueError("a segment must begin where the one before it ends")
    SEGMENTS.insert(db, segment_row(seq, archived))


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


def note_rewritten(db: Connection, rewritten: Rewritten) -> None:
    [segment] = SEGMENTS.select(db, "WHERE id = ?", (rewritten.segment,))
    segment.generation, segment.stale = rewritten.generation, False
    segment.payloads, segment.payloads_digest = rewritten.payloads, rewritten.payloads_digest
    SEGMENTS.update(db, segment)


def note_erased(db: Connection, erased: Erased) -> None:
    known = erased_between(db, erased.ranges[0][0] - 1, erased.ranges[-1][1] + 1)
    ranges = set(merged([*known, *erased.ranges]))
    outdated = [(first,) for first, _ in set(known) - ranges]
    db.executemany("DELETE FROM erased WHERE first_seq = ?", outdated)
    db.executemany("INSERT INTO erased VALUES (?, ?)", sorted(ranges - set(known)))
    for segment_id in erased.segments or ():
        [segment] = SEGMENTS.select(db, "WHERE id = ?", (segment_id,))
        segment.stale = True
        SEGMENTS.update(db, segment)
