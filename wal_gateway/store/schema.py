"""The tables, and how rows map onto them."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from wal_gateway.records.record import ascii_json
from wal_gateway.store.rows import ActionRow, EntryRow, OwnerRow, RunRow, SegmentRow

FORMAT_VERSION = 2

LOG_SCHEMA = """
CREATE TABLE records (seq INTEGER PRIMARY KEY, action_id INTEGER, hash BLOB NOT NULL,
    body BLOB NOT NULL);
CREATE INDEX records_by_action ON records (action_id) WHERE action_id IS NOT NULL;
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE leases (owner TEXT PRIMARY KEY, renewed_at INTEGER, micros INTEGER) WITHOUT ROWID;
"""

INDEX_SCHEMA = """
CREATE TABLE actions (id INTEGER PRIMARY KEY, run_id TEXT, principal TEXT, tool TEXT,
    fingerprint BLOB, created_at INTEGER, entry INTEGER, phase TEXT, disposition TEXT,
    watch INTEGER, owner TEXT, request TEXT, changed_at INTEGER, detail TEXT,
    loose_fingerprint BLOB);
CREATE INDEX actions_by_run ON actions (run_id);
CREATE INDEX actions_by_fingerprint ON actions (fingerprint, entry);
CREATE INDEX actions_by_loose_fingerprint ON actions (loose_fingerprint, entry)
    WHERE loose_fingerprint IS NOT NULL;
CREATE INDEX actions_watched ON actions (watch, owner, request) WHERE watch > 0;

CREATE TABLE holds (slot BLOB, until INTEGER, action_id INTEGER, digest TEXT,
    PRIMARY KEY (slot, until, action_id)) WITHOUT ROWID;
CREATE INDEX holds_by_action ON holds (action_id);
CREATE INDEX holds_by_digest ON holds (digest, until);

CREATE TABLE tools (digest TEXT PRIMARY KEY, first_action INTEGER) WITHOUT ROWID;
CREATE TABLE names (digest TEXT PRIMARY KEY, action_id INTEGER) WITHOUT ROWID;
CREATE TABLE runs (id TEXT PRIMARY KEY, root TEXT, detail TEXT);
CREATE INDEX runs_by_root ON runs (root);
CREATE TABLE entries (id INTEGER PRIMARY KEY, run_id TEXT, root TEXT, principal TEXT, owner TEXT,
    request TEXT, parent INTEGER, state TEXT, left_at INTEGER, unreported INTEGER, detail TEXT,
    unfiled INTEGER);
CREATE INDEX entries_by_root ON entries (root, state);
CREATE INDEX entries_by_parent ON entries (parent) WHERE parent IS NOT NULL;
CREATE INDEX entries_open ON entries (owner, request) WHERE state = 'open';
CREATE INDEX entries_cut_off ON entries (principal, left_at) WHERE state = 'cut_off';
CREATE INDEX entries_unfiled ON entries (principal, left_at) WHERE unfiled = 1;
CREATE INDEX entries_unfiled_by_root ON entries (root) WHERE unfiled = 1;
CREATE INDEX entries_unreported ON entries (id) WHERE unreported = 1;
CREATE TABLE owners (id TEXT PRIMARY KEY, detail TEXT);
CREATE TABLE policies (digest TEXT PRIMARY KEY, seq INTEGER);
CREATE TABLE marks (name TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID;
CREATE TABLE contexts (run_id TEXT, trusted INTEGER, seq INTEGER,
    PRIMARY KEY (run_id, trusted, seq)) WITHOUT ROWID;
CREATE TABLE totals (series TEXT, at INTEGER, total TEXT, PRIMARY KEY (series, at)) WITHOUT ROWID;
CREATE TABLE fast_spells (last_seq INTEGER PRIMARY KEY, first_seq INTEGER, ended_at INTEGER);

CREATE TABLE segments (id INTEGER PRIMARY KEY, last_seq INTEGER, earlier TEXT, detail TEXT);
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


class Glob(str):
    """The parameter of a GLOB, which PostgreSQL must be given as a regular expression."""


class Cursor(Protocol):
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """As much of a database connection as the store's logic uses.

    SQL is written for SQLite, and must mean the same after `postgres.dialect` has translated it.
    Fetch a query's rows before the next statement; iterate instead to stream a whole table.
    """

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


Row = TypeVar("Row", ActionRow, RunRow, EntryRow, OwnerRow, SegmentRow)


class Table(Generic[Row]):
    """Fields that queries use get a column. The rest share `detail`, a JSON array.

    An update writes only `changing` and `detail`: setting an indexed column, even to its old
    value, costs one more page to sync.
    """

    def __init__(self, name: str, row_type: type[Row], fixed: str, changing: str = "") -> None:
        self._row_type: type[Row] = row_type
        self._columns = [*fixed.split(), *changing.split()]
        self.details = [f.name for f in attrs.fields(row_type) if f.name not in self._columns]
        self._get_details = operator.attrgetter(*self.details)
        self._get_inserted = self._getter(self._columns)
        self._get_updated = self._getter([*changing.split(), "id"])
        listed = ", ".join(["detail", *self._columns])
        marks = ", ".join("?" * (len(self._columns) + 1))
        assignments = ", ".join(f"{column} = ?" for column in ["detail", *changing.split()])
        self._select = f"SELECT {listed} FROM {name} "
        self._insert = f"INSERT INTO {name} ({listed}) VALUES ({marks})"
        self._update = f"UPDATE {name} SET {assignments} WHERE id = ?"

    @staticmethod
    def _getter(names: list[str]) -> Any:
        get = operator.attrgetter(*names)
        return get if len(names) > 1 else lambda row: (get(row),)

    def default(self, field: str) -> Any:
        """None for a field that has none."""
        default: Any = attrs.fields_dict(self._row_type)[field].default
        return None if default is attrs.NOTHING else getattr(default, "factory", lambda: default)()

    def select(self, db: Connection, clause: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return [
            self._row_type(
                **dict(zip(self._columns, columns, strict=True)),
                **dict(zip(self.details, json.loads(detail), strict=True)),
            )
            for detail, *columns in db.execute(self._select + clause, parameters).fetchall()
        ]

    def _detail(self, row: Row) -> str:
        return ascii_json(self._get_details(row)).decode()

    def insert(self, db: Connection, row: Row) -> None:
        db.execute(self._insert, (self._detail(row), *self._get_inserted(row)))

    def update(self, db: Connection, row: Row) -> None:
        db.execute(self._update, (self._detail(row), *self._get_updated(row)))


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
