"""The tables, and how rows map onto them."""

import json
import operator
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import attrs

from wal_gateway.records.record import ascii_json
from wal_gateway.store.index.checksums import UNCHECKED, DamagedIndex, LinkedTable, checksum
from wal_gateway.store.index.rows import ActionRow, EntryRow, OwnerRow, RunRow, SegmentRow
from wal_gateway.store.sql import Connection

FORMAT_VERSION = 2
_BATCH_ROWS = 1000

# An action's id is its intent's seq, so the records just after that are found with no index.
# A call that runs alone then writes no page of this one.
NEAR_RECORDS = 7
IS_FAR = f"seq > action_id + {NEAR_RECORDS}"
RECORDS_BY_ACTION = f"CREATE INDEX records_by_action ON records (action_id) WHERE {IS_FAR}"

LOG_SCHEMA = f"""
CREATE TABLE records (seq INTEGER PRIMARY KEY, action_id INTEGER, hash BLOB NOT NULL,
    body BLOB NOT NULL);
{RECORDS_BY_ACTION};
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE leases (owner TEXT PRIMARY KEY, renewed_at INTEGER, micros INTEGER) WITHOUT ROWID;
"""

INDEX_SCHEMA = """
CREATE TABLE actions (id INTEGER PRIMARY KEY, run_id TEXT, principal TEXT, tool TEXT,
    fingerprint BLOB, created_at INTEGER, entry INTEGER, phase TEXT, disposition TEXT,
    watch INTEGER, owner TEXT, request TEXT, changed_at INTEGER, detail TEXT,
    loose_fingerprint BLOB, checksum INTEGER);
CREATE INDEX actions_by_run ON actions (run_id);
CREATE INDEX actions_by_fingerprint ON actions (fingerprint, entry);
CREATE INDEX actions_by_loose_fingerprint ON actions (loose_fingerprint, entry)
    WHERE loose_fingerprint IS NOT NULL;
CREATE INDEX actions_watched ON actions (watch, owner, request) WHERE watch > 0;

CREATE TABLE holds (slot BLOB, until INTEGER, action_id INTEGER, digest TEXT, checksum INTEGER,
    PRIMARY KEY (slot, until, action_id)) WITHOUT ROWID;
CREATE INDEX holds_by_action ON holds (action_id);

CREATE TABLE tools (digest TEXT PRIMARY KEY, first_action INTEGER) WITHOUT ROWID;
CREATE TABLE names (digest TEXT PRIMARY KEY, action_id INTEGER, checksum INTEGER) WITHOUT ROWID;
CREATE TABLE runs (id TEXT PRIMARY KEY, root TEXT, detail TEXT, checksum INTEGER);
CREATE INDEX runs_by_root ON runs (root);
CREATE TABLE entries (id INTEGER PRIMARY KEY, run_id TEXT, root TEXT, principal TEXT, owner TEXT,
    request TEXT, parent INTEGER, state TEXT, left_at INTEGER, unreported INTEGER, detail TEXT,
    unfiled INTEGER, checksum INTEGER);
CREATE INDEX entries_by_root ON entries (root, state);
CREATE INDEX entries_by_parent ON entries (parent) WHERE parent IS NOT NULL;
CREATE INDEX entries_open ON entries (owner, request) WHERE state = 'open';
CREATE INDEX entries_cut_off ON entries (principal, left_at) WHERE state = 'cut_off';
CREATE INDEX entries_unfiled ON entries (principal, left_at) WHERE unfiled = 1;
CREATE INDEX entries_unfiled_by_root ON entries (root) WHERE unfiled = 1;
CREATE INDEX entries_unreported ON entries (id) WHERE unreported = 1;
CREATE TABLE owners (id TEXT PRIMARY KEY, detail TEXT, checksum INTEGER);
CREATE TABLE policies (digest TEXT PRIMARY KEY, seq INTEGER);
CREATE TABLE marks (name TEXT PRIMARY KEY, seq INTEGER, checksum INTEGER) WITHOUT ROWID;
CREATE TABLE contexts (run_id TEXT, trusted INTEGER, seq INTEGER,
    PRIMARY KEY (run_id, trusted, seq)) WITHOUT ROWID;
CREATE TABLE totals (series TEXT, at INTEGER, total TEXT, checksum INTEGER,
    PRIMARY KEY (series, at)) WITHOUT ROWID;
CREATE TABLE fast_spells (last_seq INTEGER PRIMARY KEY, first_seq INTEGER, ended_at INTEGER);

CREATE TABLE segments (id INTEGER PRIMARY KEY, last_seq INTEGER, earlier TEXT, detail TEXT,
    checksum INTEGER);
CREATE TABLE erased (first_seq INTEGER PRIMARY KEY, last_seq INTEGER);
"""

# Each index table with the columns that order it.
INDEX_TABLES = {
    "actions": "id",
    "holds": "slot, until, action_id",
    "tools": "digest",
    "names": "digest",
    "runs": "id",
    "entries": "id",
    "owners": "id",
    "policies": "digest",
    "marks": "name",
    "contexts": "run_id, trusted, seq",
    "totals": "series, at",
    "fast_spells": "last_seq",
    "segments": "id",
    "erased": "first_seq",
}


Row = TypeVar("Row", ActionRow, RunRow, EntryRow, OwnerRow, SegmentRow)


class Table(Generic[Row]):
    """Fields that queries use get a column. The rest share `detail`, a JSON array.

    An update writes only `changing`, `detail` and `checksum`: setting an indexed column, even to
    its old value, costs one more page to sync.
    """

    def __init__(self, name: str, row_type: type[Row], fixed: str, changing: str = "") -> None:
        self.name = name
        self._row_type: type[Row] = row_type
        self._columns = [*fixed.split(), *changing.split()]
        self.details = [f.name for f in attrs.fields(row_type) if f.name not in self._columns]
        self._get_details = operator.attrgetter(*self.details)
        self._get_inserted = self._getter(self._columns)
        self._get_updated = self._getter([*changing.split(), "id"])
        listed = ", ".join(["checksum", "detail", *self._columns])
        marks = ", ".join("?" * (len(self._columns) + 2))
        assignments = ", ".join(f"{name} = ?" for name in ["checksum", "detail", *changing.split()])
        self._select = f"SELECT {listed} FROM {name} "
        self._insert = f"INSERT INTO {name} ({listed}) VALUES ({marks})"
        self._update = f"UPDATE {name} SET {assignments} WHERE id = ?"
        self._batch = f"{self._select}WHERE id > ? ORDER BY id LIMIT {_BATCH_ROWS}"

    @staticmethod
    def _getter(names: list[str]) -> Any:
        get = operator.attrgetter(*names)
        return get if len(names) > 1 else lambda row: (get(row),)

    def default(self, field: str) -> Any:
        """None for a field that has none."""
        default: Any = attrs.fields_dict(self._row_type)[field].default
        return None if default is attrs.NOTHING else getattr(default, "factory", lambda: default)()

    def select(self, db: Connection, clause: str, parameters: Sequence[Any] = ()) -> list[Row]:
        found = db.execute(self._select + clause, parameters).fetchall()
        return [self._checked(stored) for stored in found]

    def _checked(self, stored: tuple[Any, ...]) -> Row:
        if stored[0] not in (checksum(stored[1:]), UNCHECKED):
            raise DamagedIndex(self.name)
        return self._row_type(
            **dict(zip(self._columns, stored[2:], strict=True)),
            **dict(zip(self.details, json.loads(stored[1]), strict=True)),
        )

    def _values(self, row: Row) -> tuple[Any, ...]:
        return (ascii_json(self._get_details(row)).decode(), *self._get_inserted(row))

    def insert(self, db: Connection, row: Row) -> None:
        values: tuple[Any, ...] = self._values(row)
        db.execute(self._insert, (checksum(values), *values))

    def update(self, db: Connection, row: Row) -> None:
        values: tuple[Any, ...] = self._values(row)
        db.execute(self._update, (checksum(values), values[0], *self._get_updated(row)))

    def add_checksums(self, db: Connection) -> None:
        """To the rows of format 1."""
        last: Any = "" if self._row_type in (RunRow, OwnerRow) else 0
        while batch := db.execute(self._batch, (last,)).fetchall():
            added = [(checksum(row[1:]), row[2]) for row in batch if row[0] == UNCHECKED]
            db.executemany(f"UPDATE {self.name} SET checksum = ? WHERE id = ?", added)
            last = batch[-1][2]


ACTIONS = Table(
    "actions",
    ActionRow,
    "id run_id principal tool fingerprint loose_fingerprint created_at entry",
    "phase disposition watch owner request changed_at",
)
RUNS = Table("runs", RunRow, "id root")
ENTRIES = Table(
    "entries",
    EntryRow,
    "id run_id root principal owner request parent",
    "state left_at unreported unfiled",
)
OWNERS = Table("owners", OwnerRow, "id")
SEGMENTS = Table("segments", SegmentRow, "id last_seq earlier")

NAMES = LinkedTable("names", "digest", "action_id", ("",))
MARKS = LinkedTable("marks", "name", "seq", ("",))
TOTALS = LinkedTable("totals", "series, at", "total", ("", 0))
HOLDS = LinkedTable("holds", "slot, until, action_id", "digest", (b"", 0, 0))
LINKED = {table.name: table for table in (NAMES, MARKS, TOTALS, HOLDS)}
