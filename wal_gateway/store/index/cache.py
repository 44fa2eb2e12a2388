"""Index rows by their keys, in a cache that writes changed rows back."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from wal_gateway.records.halt_kinds import HaltPlaced
from wal_gateway.records.holds import version_digest
from wal_gateway.store import schema
from wal_gateway.store.index.checksums import DamagedIndex, Links
from wal_gateway.store.index.retention import RetentionIndex
from wal_gateway.store.index.rows import ActionRow, EntryRow, OwnerRow, RunRow
from wal_gateway.store.schema import ACTIONS, ENTRIES, OWNERS, RUNS
from wal_gateway.store.sql import MAX_INTEGER, Connection

_MAX_CACHED_ROWS = 4096
_value = operator.attrgetter("value")


class RowCache:
    """The cache is good only while nobody else has written: see `Transaction.begin`."""

    def __init__(self, db: Connection, *, is_checked: bool = True) -> None:
        self.db = db
        self._linked = [
            Links(db, table, is_checked=is_checked)
            for table in (schema.NAMES, schema.MARKS, schema.TOTALS, schema.HOLDS)
        ]
        self._names, self._marks, self.totals, self.holds = self._linked
        self.retention = RetentionIndex(db)
        # The records behind the marks of halts, as last read. Every call looks at them.
        self.halts: list[HaltPlaced] = []
        self._actions: dict[int, ActionRow] = {}
        self._runs: dict[str, RunRow] = {}
        self._entries: dict[int, EntryRow] = {}
        self._owners: dict[str, OwnerRow] | None = None
        self._versions: dict[str, dict[str, int]] = {}
        self._new_actions: dict[int, ActionRow] = {}
        self._changed_actions: dict[int, ActionRow] = {}
        self._changed_runs: dict[str, RunRow] = {}

    def flush(self) -> None:
        self._flush_actions()
        for run in self._changed_runs.values():
            RUNS.update(self.db, run)
        self._changed_runs.clear()
        self.trim()

    def trim(self) -> None:
        """Bound the cache. It must hold no change that has yet to be flushed."""
        for cache in (self._actions, self._runs, self._entries, self._versions):
            if len(cache) > _MAX_CACHED_ROWS:
                cache.clear()
        for links in self._linked:
            if len(links) > _MAX_CACHED_ROWS:
                links.clear()

    def link_up(self) -> None:
        for links in self._linked:
            links.link_up()

    def _flush_actions(self) -> None:
        for action in self._new_actions.values():
            ACTIONS.insert(self.db, action)
        for action in self._changed_actions.values():
            ACTIONS.update(self.db, action)
        self._new_actions.clear()
        self._changed_actions.clear()

    def find_action(self, action_id: int) -> ActionRow | None:
        if action_id not in self._actions and 0 < action_id <= MAX_INTEGER:
            self._select_actions("WHERE id = ?", (action_id,))
        return self._actions.get(action_id)

    def action(self, action_id: int) -> ActionRow:
        if (action := self.find_action(action_id)) is None:
            raise LookupError(f"action {action_id} has no intent")
        return action

    def known_action(self, action_id: int) -> ActionRow:
        """One that a checked row of another index names."""
        if (action := self.find_action(action_id)) is None:
            raise DamagedIndex("actions")
        return action

    def add_action(self, action: ActionRow) -> None:
        action.set_fingerprints()
        self._actions[action.id] = self._new_actions[action.id] = action
        self.note_tool(action.tool, action.version, action.id)

    def note_tool(self, tool: str, version: str | None, action_id: int) -> None:
        versions, digest = self.versions_of(tool), version_digest(tool, version)
        if digest not in versions:
            self.db.execute("INSERT INTO tools VALUES (?, ?)", (digest, action_id))
            versions[digest] = action_id

    def versions_of(self, tool: str) -> dict[str, int]:
        """The first action of each version of a tool, oldest first."""
        if tool not in self._versions:
            start = version_digest(tool, None)[:16]
            query = "SELECT * FROM tools WHERE digest > ? AND digest < ? ORDER BY first_action"
            self._versions[tool] = dict(self.db.execute(query, (start, f"{start}g")).fetchall())
        return self._versions[tool]

    def save_action(self, action: ActionRow) -> None:
        if action.id not in self._new_actions:
            self._changed_actions[action.id] = action

    def save_columns(self, action: ActionRow, *columns: str) -> None:
        """As `save_action`, with columns that seldom change and that an update leaves out."""
        assignments = ", ".join(f"{name} = ?" for name in columns)
        values = [getattr(action, name) for name in (*columns, "id")]
        self.db.execute(f"UPDATE actions SET {assignments} WHERE id = ?", values)
        self.save_action(action)

    def named(self, digest: str) -> ActionRow | None:
        """The action that a business key or a call id stood for last."""
        action_id = self._names.get(digest)
        return None if action_id is None else self.known_action(action_id)

    def name(self, digest: str | None, action_id: int) -> None:
        if digest is not None:
            self._names.set((digest,), action_id)

    def _select_actions(self, clause: str, parameters: Sequence[Any]) -> list[ActionRow]:
        self._flush_actions()
        found = ACTIONS.select(self.db, clause, parameters)
        return [self._actions.setdefault(action.id, action) for action in found]

    def find_run(self, run_id: str) -> RunRow | None:
        if run_id not in self._runs:
            for run in RUNS.select(self.db, "WHERE id = ?", (run_id,)):
                self._runs[run_id] = run
        return self._runs.get(run_id)

    def run(self, run_id: str) -> RunRow:
        if (run := self.find_run(run_id)) is None:
            raise LookupError(f"run {run_id!r} was never entered")
        return run

    def save_run(self, run: RunRow) -> None:
        self._changed_runs[run.id] = run

    def find_entry(self, entry_id: int) -> EntryRow | None:
        if entry_id not in self._entries:
            self._select_entries("WHERE id = ?", (entry_id,))
        return self._entries.get(entry_id)

    def entry(self, entry_id: int) -> EntryRow:
        if (entry := self.find_entry(entry_id)) is None:
            raise DamagedIndex("entries")
        return entry

    def _select_entries(self, clause: str, parameters: Sequence[Any]) -> list[EntryRow]:
        found = ENTRIES.select(self.db, clause, parameters)
        return [self._entries.setdefault(entry.id, entry) for entry in found]

    def owners(self) -> dict[str, OwnerRow]:
        if self._owners is None:
            found = sorted(OWNERS.select(self.db, ""), key=lambda owner: owner.opened_at)
            self._owners = {owner.id: owner for owner in found}
        return self._owners

    def mark(self, name: str) -> int | None:
        """The record that set a mark which stands, such as a token's revocation."""
        seq: int | None = self._marks.get(name)
        return seq

    def marks_with(self, prefix: str) -> dict[str, int]:
        """The marks whose names go on from `prefix`, oldest first, by the rest of their names."""
        found = self._marks.between((prefix,), (prefix + chr(0x10FFFF),))
        return {link.key[0][len(prefix) :]: link.value for link in sorted(found, key=_value)}

    def marks_after(self, prefix: str, rest: str) -> Iterator[int]:
        """From the last name back, the marks whose names go on from `prefix` beyond `rest`."""
        return map(_value, self._marks.between((prefix + rest,), (prefix + chr(0x10FFFF),)))

    def set_mark(self, name: str, seq: int | None) -> None:
        if seq is None:
            self._marks.remove((name,))
        else:
            self._marks.set((name,), seq)
