"""The projection of `log.migrated`: working out what format 1 did not index.

A migration runs it on the old indexes, and a rebuild on those that today's projection has made
from the old records. The two agree because it sets all that is new, whatever was there.
"""

import re
from collections.abc import Iterator
from typing import Any

from wal_gateway.records import kinds
from wal_gateway.store.index import holds
from wal_gateway.store.index.lookups import RETURNED_POLICY, Index
from wal_gateway.store.schema import ACTIONS, ENTRIES, OWNERS, RUNS, SEGMENTS
from wal_gateway.store.sql import column

_BATCH_ROWS = 1000

# The ids that format 1 made up. It did not record who had chosen one.
_IMPLICIT = re.compile(r"process-\d+-[0-9a-f]{8}")
_ANONYMOUS = re.compile(r"run(-[0-9a-f]{16}){1,2}")
_PROXY = re.compile(r".+-[0-9a-f]{16}", re.DOTALL)


def derive(index: Index, now: int) -> None:
    _empty_holds(index)
    index.link_up()
    for digest in index.marks_with(RETURNED_POLICY):
        index.set_mark(RETURNED_POLICY + digest, None)
    query = "SELECT tool, min(id) FROM actions GROUP BY tool"
    for tool, first in index.db.execute(query).fetchall():
        index.note_tool(tool, None, first)
    _name_runs(index)
    _count_successes(index)
    filed = _mark_entries(index)
    for ids in _batches(index, "actions"):
        for action in index.actions_between(ids[0], ids[-1]):
            if action.watch or action.undelivered or action.entry in filed:
                holds.refile(index, action)
    for table in (ACTIONS, RUNS, ENTRIES, OWNERS, SEGMENTS):
        table.add_checksums(index.db)


def _batches(index: Index, table: str, last: Any = 0) -> Iterator[list[Any]]:
    """Every id in a table. The cache is written back after each batch, so memory stays flat."""
    index.flush()
    query = f"SELECT id FROM {table} WHERE id > ? ORDER BY id LIMIT {_BATCH_ROWS}"
    while ids := column(index.db, query, last):
        yield ids
        index.flush()
        last = ids[-1]


def _empty_holds(index: Index) -> None:
    for action_id in column(index.db, "SELECT DISTINCT action_id FROM holds WHERE action_id > 0"):
        action = index.action(action_id)
        action.is_filed = False
        index.save_action(action)
    index.db.execute("DELETE FROM holds")
    index.flush()


def _name_runs(index: Index) -> None:
    """In doubt a run is named and no script, since the other guesses could grant something."""
    # Each owner that entered just one outermost run, with the first of its entries.
    lone = index.db.execute(
        "SELECT min(run_id), min(id) FROM entries WHERE parent IS NULL GROUP BY owner "
        "HAVING min(run_id) = max(run_id)"
    ).fetchall()
    for ids in _batches(index, "runs", ""):
        for run in index.runs_between(ids[0], ids[-1]):
            if (naming := _naming(run.id)) != run.naming:
                run.naming = naming
                index.save_run(run)
    for run_id, entry_id in lone:
        if _IMPLICIT.fullmatch(run_id) or _PROXY.fullmatch(run_id):
            _name_lone_run(index, run_id, entry_id)
            index.flush()


def _count_successes(index: Index) -> None:
    query = (
        "SELECT e.root, a.tool, count(*) FROM runs r JOIN actions a ON a.run_id = r.id "
        "JOIN entries e ON e.id = a.entry WHERE r.id BETWEEN ? AND ? AND a.phase = 'succeeded' "
        "GROUP BY e.root, a.tool"
    )
    for ids in _batches(index, "runs", ""):
        for run in index.runs_between(ids[0], ids[-1]):
            if run.succeeded:
                run.succeeded = {}
                index.save_run(run)
    for ids in _batches(index, "runs", ""):
        for root_id, tool, count in index.db.execute(query, (ids[0], ids[-1])).fetchall():
            root = index.run(root_id)
            counts = {**root.succeeded, tool: root.succeeded.get(tool, 0) + count}
            root.succeeded = dict(sorted(counts.items()))
            index.save_run(root)


def _naming(run_id: str) -> kinds.Naming:
    if _IMPLICIT.fullmatch(run_id):
        return "implicit"
    return "anonymous" if _ANONYMOUS.fullmatch(run_id) else "named"


def _name_lone_run(index: Index, run_id: str, entry_id: int) -> None:
    run, entry = index.run(run_id), index.entry(entry_id)
    # A lasting run that is not implicit is a framework's conversation, perhaps in a server.
    if run.root != run.id or (entry.lasting and run.naming != "implicit"):
        return
    if run.naming == "named":
        # The proxy's id is never used twice, and one that a program chose may be.
        query = "SELECT 1 FROM entries WHERE root = ? AND parent IS NULL LIMIT 2"
        if len(column(index.db, query, run.id)) > 1:
            return
        run.naming = "anonymous"
    run.is_script = True
    index.save_run(run)
    if owner := index.owners().get(entry.owner):
        owner.script_run = run.id
        OWNERS.update(index.db, owner)


def _mark_entries(index: Index) -> set[int]:
    """Gives the cut-off entries whose actions are to be filed."""
    db, most = index.db, holds.MAX_FILED_ACTIONS
    adopted: dict[int, list[int]] = {}
    for entry_id, action_id in db.execute(
        "SELECT e.id, a.id FROM actions a JOIN entries e ON e.id = a.entry "
        "WHERE a.id < e.id OR a.run_id <> e.run_id ORDER BY a.id"
    ).fetchall():
        adopted.setdefault(entry_id, []).append(action_id)
    long = {*column(db, f"SELECT entry FROM actions GROUP BY entry HAVING count(*) > {most}")}
    filed = set()
    for ids in _batches(index, "entries"):
        for entry in index.entries_between(ids[0], ids[-1]):
            is_cut_off = entry.state == "cut_off"
            marks = adopted.get(entry.id, [])[: most + 1], int(is_cut_off and entry.id in long)
            if (entry.adopted, entry.unfiled) != marks:
                entry.adopted, entry.unfiled = marks
                ENTRIES.update(db, entry)
            if is_cut_off and not entry.unfiled:
                filed.add(entry.id)
    return filed
