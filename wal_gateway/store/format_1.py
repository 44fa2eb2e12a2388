"""The indexes of format 1, and how they differ from today's.

The differences are worked out from `schema`, so a new table, index, column or detail needs nothing
here, provided that new columns and details come last.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from wal_gateway.records.digests import short
from wal_gateway.records.record import ascii_json
from wal_gateway.store import schema
from wal_gateway.store.index import rows
from wal_gateway.store.index.checksums import UNCHECKED
from wal_gateway.store.schema import ACTIONS, Table
from wal_gateway.store.sql import Connection, Cursor

_SCHEMA = """
CREATE INDEX records_by_action ON records (action_id) WHERE action_id IS NOT NULL;
CREATE TABLE actions (id INTEGER PRIMARY KEY, run_id TEXT, principal TEXT, tool TEXT,
    fingerprint BLOB, created_at INTEGER, entry INTEGER, phase TEXT, disposition TEXT,
    watch INTEGER, owner TEXT, request TEXT, changed_at INTEGER, detail TEXT);
CREATE INDEX actions_by_run ON actions (run_id);
CREATE INDEX actions_by_fingerprint ON actions (fingerprint, entry);
CREATE INDEX actions_watched ON actions (watch, fingerprint) WHERE watch > 0;
CREATE TABLE names (digest TEXT PRIMARY KEY, action_id INTEGER) WITHOUT ROWID;
CREATE TABLE runs (id TEXT PRIMARY KEY, root TEXT, detail TEXT);
CREATE INDEX runs_by_root ON runs (root);
CREATE TABLE entries (id INTEGER PRIMARY KEY, run_id TEXT, root TEXT, principal TEXT, owner TEXT,
    request TEXT, parent INTEGER, state TEXT, left_at INTEGER, unreported INTEGER, detail TEXT);
CREATE INDEX entries_by_root ON entries (root, state);
CREATE INDEX entries_by_parent ON entries (parent) WHERE parent IS NOT NULL;
CREATE INDEX entries_open ON entries (owner, request) WHERE state = 'open';
CREATE INDEX entries_cut_off ON entries (principal, left_at) WHERE state = 'cut_off';
CREATE INDEX entries_unreported ON entries (id) WHERE unreported = 1;
CREATE TABLE owners (id TEXT PRIMARY KEY, detail TEXT);
CREATE TABLE policies (digest TEXT PRIMARY KEY, seq INTEGER);
CREATE TABLE marks (name TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID;
CREATE TABLE contexts (run_id TEXT, trusted INTEGER, seq INTEGER,
    PRIMARY KEY (run_id, trusted, seq)) WITHOUT ROWID;
CREATE TABLE totals (series TEXT, at INTEGER, total TEXT, PRIMARY KEY (series, at)) WITHOUT ROWID;
CREATE TABLE segments (id INTEGER PRIMARY KEY, last_seq INTEGER, earlier TEXT, detail TEXT);
CREATE TABLE erased (first_seq INTEGER PRIMARY KEY, last_seq INTEGER);
"""
# Each table that has a `detail`, with the last field that format 1 kept in it.
_DETAILED: dict[str, tuple[Table[Any], str]] = {
    "actions": (ACTIONS, "refunded"),
    "runs": (schema.RUNS, "last_context"),
    "entries": (schema.ENTRIES, "entered_at"),
    "owners": (schema.OWNERS, "stale_seq"),
    "segments": (schema.SEGMENTS, "stale"),
}
# This `watch` marked a success that came late. The index of holds finds those now.
_SETTLED_LATE = 3
_WATCH = f"CASE watch WHEN {_SETTLED_LATE} THEN {rows.UNWATCHED} ELSE watch END"
_BATCH_ROWS = 1000


def _statements(text: str, sort: str) -> dict[str, str]:
    found = re.finditer(rf"CREATE {sort} (\w+)[^;]*", text)
    return {each[1]: " ".join(each[0].split()) for each in found}


def _columns(text: str) -> dict[str, dict[str, str]]:
    """By table, each column's type."""
    tables = _statements(text, "TABLE").items()
    return {name: dict(re.findall(r"(\w+) (INTEGER|TEXT|BLOB)\b", sql)) for name, sql in tables}


_OLD, _NEW = _columns(_SCHEMA), _columns(schema.INDEX_SCHEMA)
TABLES = [*_OLD]
ADDED_TABLES = [table for table in _NEW if table not in _OLD]


def _kept_details(table: str) -> int:
    mapping, last = _DETAILED[table]
    return mapping.details.index(last) + 1


def _added_details(table: str) -> list[Any]:
    mapping = _DETAILED[table][0]
    return [mapping.default(name) for name in mapping.details[_kept_details(table) :]]


def _default(table: str, column: str) -> Any:
    return _DETAILED[table][0].default(column) if table in _DETAILED else None


def _changes(table: str) -> dict[str, str]:
    """By column, the SQL for its value today, where that is not the stored one."""
    changes = {}
    for column, kind in _NEW[table].items():
        if column not in _OLD.get(table, ()):
            value = UNCHECKED if column == "checksum" else _default(table, column)
            literal = (
                "NULL" if value is None else f"{value:d}" if kind == "INTEGER" else repr(value)
            )
            changes[column] = f"CAST({literal} AS {kind.replace('INTEGER', 'BIGINT')})"
    if table in _DETAILED and (added := _added_details(table)):
        tail = ascii_json(added).decode().removeprefix("[")
        changes["detail"] = f"substr(detail, 1, length(detail) - 1) || ',{tail}'"
    return {**changes, "watch": _WATCH} if table == "actions" else changes


# Reading it as it is


class Adapted:
    """A connection on which the tables have today's shape, and the added ones are empty.

    It serves to show a log, but not to match calls: that needs what only migration works out.
    """

    def __init__(self, db: Connection, namespace: str) -> None:
        self._db, self._namespace = db, namespace

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        return self._db.execute(_adapted(sql, self._namespace), parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object:
        raise TypeError("a log of format 1 is only read")


@functools.lru_cache(maxsize=256)
def _adapted(sql: str, namespace: str) -> str:
    shapes = []
    for table, columns in _NEW.items():
        if re.search(rf"\b(FROM|JOIN) {table}\b", sql) and (changes := _changes(table)):
            listed = ", ".join(f"{changes.get(name, name)} AS {name}" for name in columns)
            source = f"FROM {namespace}.{table}" if table in _OLD else "WHERE FALSE"
            shapes.append(f"{table} AS NOT MATERIALIZED (SELECT {listed} {source})")
    return f"WITH {', '.join(shapes)} {sql}" if shapes else sql


def agree(table: str, stored: Sequence[Any] | None, rebuilt: Sequence[Any] | None) -> bool:
    """Whether two rows are the same in all that migration keeps. It works out the rest afresh."""
    return bool(stored and rebuilt and _kept(table, stored) == _kept(table, rebuilt))


def _kept(table: str, row: Sequence[Any]) -> object:
    kept = dict(zip(_OLD[table], row, strict=False))
    if table in _DETAILED:
        try:
            names = _DETAILED[table][0].details[: _kept_details(table)]
            kept["detail"] = dict(zip(names, json.loads(kept["detail"]), strict=False))
        except (ValueError, TypeError, KeyError):
            return row
    if table == "actions":
        kept["fingerprint"] = kept["detail"]["told"] = None
        kept["watch"] = rows.UNWATCHED if kept["watch"] == _SETTLED_LATE else kept["watch"]
    return kept


# Changing it


def reshape(db: Connection, define: Callable[[str], object]) -> None:
    """Give the tables today's shape, with a default in all that is new."""
    old = _statements(_SCHEMA, "INDEX")
    new = _statements(schema.LOG_SCHEMA + schema.INDEX_SCHEMA, "INDEX")
    # It is quicker to make an index again than to keep it up while every row changes.
    kept = {name for name, sql in old.items() if new.get(name) == sql and " ON actions " not in sql}
    for name in old.keys() - kept:
        define(f"DROP INDEX {name}")
    for table, sql in _statements(schema.INDEX_SCHEMA, "TABLE").items():
        if table not in _OLD:
            define(sql)
            continue
        for column, kind in _NEW[table].items():
            if column not in _OLD[table]:
                define(f"ALTER TABLE {table} ADD COLUMN {column} {kind}")
        if table == "actions":
            _convert_actions(db)
        elif changes := _changes(table):
            db.execute(f"UPDATE {table} SET {_assignments(changes)}")
    for name, sql in new.items():
        if name not in kept:
            define(sql)


def _assignments(changes: dict[str, str]) -> str:
    return ", ".join(f"{column} = {value}" for column, value in changes.items())


def _convert_actions(db: Connection) -> None:
    """Format 1 fingerprinted the principal and the tool too, and kept `told` by owner."""
    args_hash, told = ACTIONS.details.index("args_hash"), ACTIONS.details.index("told")
    changes = _changes("actions") | {"detail": "?1", "fingerprint": "?2"}
    added = _added_details("actions")

    def converted(batch: list[Any]) -> Iterator[tuple[str, bytes, int]]:
        for action_id, text in batch:
            detail = json.loads(text)
            detail[told] = {}
            fingerprint = bytes.fromhex(short(detail[args_hash]))
            yield ascii_json(detail + added).decode(), fingerprint, action_id

    update = f"UPDATE actions SET {_assignments(changes)} WHERE id = ?3"
    last, query = 0, f"SELECT id, detail FROM actions WHERE id > ? ORDER BY id LIMIT {_BATCH_ROWS}"
    while batch := db.execute(query, (last,)).fetchall():
        db.executemany(update, converted(batch))
        last = batch[-1][0]
