"""Reading the log, and appending to it under its lock."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from wal_gateway.errors import LogUnavailable
from wal_gateway.records import kinds
from wal_gateway.records.keys import Keys
from wal_gateway.records.record import (
    NO_PREVIOUS,
    MalformedRecord,
    Record,
    decode,
    encode,
    leaf_hash,
)
from wal_gateway.store import clock
from wal_gateway.store.archive.reader import Archive, Source
from wal_gateway.store.clock import Reading, local_clock
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.projection import project
from wal_gateway.store.index.rows import ActionRow
from wal_gateway.store.leases import Leases
from wal_gateway.store.schema import FORMAT_VERSION, IS_FAR, NEAR_RECORDS
from wal_gateway.store.sql import Connection, placeholders
from wal_gateway.store.tables import BODY, Tables

_HEAD = f"SELECT seq, hash, {BODY} FROM records ORDER BY seq DESC LIMIT 1"


class DamagedRecord(LogUnavailable):
    def __init__(self, seq: int, why: str) -> None:
        super().__init__(
            f"Record {seq} of the log is damaged: {why}. Run `wal-gateway verify`, and restore "
            "the log from a backup."
        )
        self.seq, self.why = seq, why


class View:
    """One consistent state of the log. Keys are asked for only when a payload is read.

    What has been archived is read from its segment, or `ArchiveNeeded` says which that is.
    """

    archive: Source = Archive("")
    # A log of an earlier format is read as it is, until something is to be written to it.
    version = FORMAT_VERSION

    def __init__(self, db: Connection, keys: Callable[[], Keys]) -> None:
        self.db = db
        self.index = Index(db)
        self.leases = Leases(db)
        self.tables = Tables(db)
        self._keys = keys

    def last_seq(self) -> int:
        return int(self._query("SELECT coalesce(max(seq), 0) FROM records")[0][0])

    def reading(self) -> Reading:
        """The time as a writer would reckon it now."""
        return self._reading(self.record(self.last_seq()), self.leases.clock())[1]

    def dating(self) -> clock.Dating:
        return clock.Dating.of(self.index.db, self.reading())

    def _reading(self, head: Record, wall: int) -> tuple[int | None, Reading]:
        """With the first record of a fast spell, if one has just ended."""
        if wall < head.wall - clock.JUMP:
            oldest = self.index.retention.archived_through() + 1
            if spell := clock.end_of_fast_spell(head, wall, oldest, self.record):
                return spell
        return None, Reading.of(head).at(wall)

    def record(self, seq: int) -> Record:
        found = self._query(f"SELECT {BODY} FROM records WHERE seq = ?", seq)
        if not found and (segment := self.index.retention.segment_of(seq)):
            return _decode_stored(seq, self.archive.records(segment)[seq - segment.id])
        return _decode_stored(seq, found[0][0] if found else b"")

    def records_of(self, action_id: int) -> list[Record]:
        found = self.stored_of([action_id])
        # An intent that is still in the store has all the records of its action there with it.
        if action_id not in found:
            mention = b'"action_id":%d' % action_id
            for segment in self.index.retention.segments_of_action(action_id):
                records = enumerate(self.archive.records(segment), segment.id)
                found.update(record for record in records if mention in record[1])
        decoded = (_decode_stored(seq, found[seq]) for seq in sorted(found))
        return [record for record in decoded if record.action_id == action_id]

    def stored_of(self, actions: Collection[int], after: int = 0) -> dict[int, bytes]:
        """By seq, the records of these actions that are in the store and come after a seq."""
        if not actions:
            return {}
        near = {action + step for action in actions for step in range(NEAR_RECORDS + 1)}
        # `seq + 0` keeps each half of the query to its own index.
        select = (
            f"SELECT seq, {BODY} FROM records WHERE seq + 0 > ? "
            f"AND action_id IN {placeholders(actions)} AND "
        )
        query = f"{select}{IS_FAR} UNION ALL {select}seq IN {placeholders(near)}"
        return dict(self._query(query, after, *actions, after, *actions, *near))

    def stored_after(self, seq: int, limit: int) -> list[tuple[int, bytes]]:
        """The store's own next records as (seq, stored bytes). See `Store.batches_after`."""
        query = f"SELECT seq, {BODY} FROM records WHERE seq > ? ORDER BY seq LIMIT ?"
        return self._query(query, seq, limit)

    def payload(self, seq: int | None) -> bytes | None:
        """None if the record has none, or it was erased."""
        if seq is None:
            return None
        found = self._query("SELECT data FROM payloads WHERE seq = ?", seq)
        sealed = found[0][0] if found else self._archived_payload(seq)
        return None if sealed is None else self._keys().unseal(seq, sealed)

    def derived_key(self, purpose: str) -> bytes:
        return self._keys().derive(purpose)

    def digest(self, data: bytes) -> str:
        return self._keys().digest(data)

    def payload_size(self, seq: int) -> int:
        """About as many bytes as `payload` would give, without decrypting them."""
        found = self._query("SELECT length(data) FROM payloads WHERE seq = ?", seq)
        return int(found[0][0]) if found else len(self._archived_payload(seq) or b"")

    def _archived_payload(self, seq: int) -> bytes | None:
        segment = self.index.retention.segment_of(seq)
        if segment is None or not segment.payloads or self.index.retention.is_erased(seq):
            return None
        return self.archive.payload(segment, seq)

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        return self.db.execute(sql, parameters).fetchall()


class Transaction(View):
    """The writer's view. It lasts from one commit to the next, to keep its cache."""

    def __init__(self, db: Connection, keys: Keys) -> None:
        super().__init__(db, lambda: keys)
        self.keys = keys
        self.seq = 0
        # The log's time and the wall clock, in microseconds, for every record of this commit.
        self.now = self.wall = 0
        self._head: Record | None = None
        # How far the wall clock was from one that nobody sets, at this writer's last two commits.
        self._drifts: tuple[int, ...] = ()
        # What the jobs of one commit have worked out and need not work out again.
        self.memo: dict[str, Any] = {}
        self.after_commit: list[Callable[[], None]] = []
        self.head_hash = NO_PREVIOUS
        self._records: list[Any] = []
        self._payloads: list[Any] = []

    def begin(self, wall_clock: Callable[[], int] = local_clock) -> None:
        head = self._query(_HEAD)
        if head and head[0][:2] != (self.seq, self.head_hash):
            self.seq, self.head_hash, raw = head[0]
            self._head = _decode_stored(self.seq, raw)
            self.index = Index(self.db)
        self.wall = wall_clock()
        self.now = clock.time_after(self._head, self.wall) if self._head else self.wall
        self._drifts = (*self._drifts[-1:], self.wall - clock.elapsed())
        self.memo, self.after_commit = {}, []

    def create_log(self, wall_clock: Callable[[], int] = local_clock) -> None:
        """Write the first record into empty tables. The caller commits."""
        self.begin(wall_clock)
        self.append(kinds.LogCreated(self.keys.log_id, self.keys.check))
        self.flush()

    def note_jump(self) -> None:
        """Record that the clock has been set, if it has. Only a live writer can tell a step forward
        from a quiet time."""
        assert self._head is not None
        step, fast_since = self.wall - self._head.wall, None
        if step < -clock.JUMP:
            fast_since, reading = self._reading(self._head, self.wall)
            self.now = reading.time
        elif (step := min(step, self._drifts[-1] - self._drifts[0])) < clock.JUMP:
            return
        self.append(kinds.ClockJumped(step, fast_since))
        self.leases.restart()

    def append(
        self,
        body: kinds.Body,
        run_id: str | None = None,
        action_id: int | None = None,
        payload: bytes | None = None,
    ) -> int:
        self.seq = seq = self.seq + 1
        order = max(self.now, self._head.ts_monotonic if self._head else 0)
        self._head = record = encode(
            body, seq, self.head_hash, order, self.wall // 1000, run_id, action_id, self.now
        )
        self.head_hash = leaf_hash(record.raw)
        self._records += (seq, action_id, self.head_hash, record.raw)
        if payload is not None:
            self._payloads += (seq, self.keys.seal(seq, payload))
        project(self.index, record)
        return seq

    def note(self, action: ActionRow, body: kinds.Body, payload: bytes | None = None) -> int:
        """Append a record of an action."""
        return self.append(body, action.run_id, action.id, payload)

    def flush(self) -> None:
        self._flush_log()
        self.index.flush()

    def _flush_log(self) -> None:
        self._insert("records", 4, self._records)
        self._insert("payloads", 2, self._payloads)

    def _insert(self, table: str, width: int, values: list[Any]) -> None:
        # Many rows a statement: each statement gives up the GIL, and must wait to get it back.
        for start in range(0, len(values), width * 32):
            some = values[start : start + width * 32]
            self.db.execute(_insert_sql(table, width, len(some)), some)
        values.clear()

    def _query(self, sql: str, *parameters: Any) -> list[Any]:
        if self._records:
            self._flush_log()
        return super()._query(sql, *parameters)


@functools.cache
def _insert_sql(table: str, width: int, values: int) -> str:
    rows = [placeholders(range(width))] * (values // width)
    return f"INSERT INTO {table} VALUES {','.join(rows)}"


def _decode_stored(seq: int, raw: bytes) -> Record:
    try:
        return decode(raw)
    except MalformedRecord as error:
        raise DamagedRecord(seq, str(error)) from error
