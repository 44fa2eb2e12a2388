"""Finds runs by principal, tool, state and time."""

import collections
import contextlib
import fnmatch
import heapq
import itertools
import sqlite3

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError, NotInLog
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries import action_status
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import open_index
from wal_gateway.queries.index.lookups import indexed_run
from wal_gateway.queries.index.schema import (
    ACTION_STATES,
    ANY,
    RUN_BLOCK_SHIFT,
    RUN_STATES,
    IndexedRun,
    RunState,
    facet,
    storable,
)
from wal_gateway.queries.run_states import orphaned_entries
from wal_gateway.store import Store

PAGE = 50
MAX_GLOB_LENGTH = 1024
# A glob that stands for more names than this is tried on runs one by one, so many to a page.
_MAX_NAMES = 200
_MAX_TRIED = 2000
_SUGGESTIONS = 100
_END = 2**62


@attrs.frozen
class FoundRun:
    run_id: str
    principal: str
    parent_run: str | None
    at: str
    last_at: str
    state: RunState
    tools: list[str]
    actions: int
    counts: dict[str, int]


@attrs.frozen
class RunPage:
    runs: list[FoundRun]
    next: int | None
    # Of all that match, on any page. None if the globs stand for too many names to count.
    total: int | None


@attrs.frozen
class Names:
    principals: list[str]
    tools: list[str]


@query(name="console_runs")
def search(
    store: Store,
    principal: str = "",
    tool: str = "",
    state: str = "",
    since: int | None = None,
    until: int | None = None,
    before: int | None = None,
) -> RunPage:
    """A page of runs, newest first. Times are microseconds; `next` is the next page's `before`.

    Given a tool, an action's state has to be that of one of that tool's.
    """
    if state not in (ANY, *RUN_STATES, *ACTION_STATES):
        raise GatewayError(f"state is one of {', '.join((*RUN_STATES, *ACTION_STATES))}.")
    if max(len(principal), len(tool)) > MAX_GLOB_LENGTH:
        raise GatewayError(f"A principal or a tool has at most {MAX_GLOB_LENGTH:,} characters.")
    for name, number in (("since", since), ("until", until), ("before", before)):
        require_count(name, number or 0, 0, _END)
    # Only * and ? are special.
    principal, tool = (storable(glob).casefold().replace("[", "[[]") for glob in (principal, tool))

    def matches(run: IndexedRun) -> bool:
        return fnmatch.fnmatchcase(run.principal.casefold(), principal or "*") and any(
            its_state == state and (not tool or (name and fnmatch.fnmatchcase(name, tool)))
            for name, its_state in run.tools_and_states()
        )

    with open_index(store) as db:
        first = _first_from(db, since or 0)
        last = _END if until is None else _first_from(db, until)
        end = min(before or _END, last)
        principals, tools = _names(db, "principal", principal), _names(db, "tool", tool)
        is_countable = len(principals) * len(tools) <= _MAX_NAMES
        if not is_countable:
            principals, tools = (each if len(each) == 1 else [ANY] for each in (principals, tools))
        facets = [facet(*pair, state) for pair in itertools.product(principals, tools)]
        total = _count(db, facets, first, last, overlap=len(tools) > 1) if is_countable else None
        corrected = _corrected(store, db)
        if total is not None:
            within = [run for run in corrected.values() if first <= run.seq < last]
            total += sum(matches(run) - matches(indexed_run(db, run.id)) for run in within)
        sql = (
            "SELECT run FROM run_facets WHERE facet = ? AND run >= ? AND run < ? ORDER BY run DESC"
        )
        lists = [db.execute(sql, (each, first, end)) for each in facets]
        found: list[FoundRun] = []
        following = None
        # Not the cursors themselves: a merge that is left unfinished would close one too late.
        merged = heapq.merge(
            sorted((seq for seq in corrected if first <= seq < end), reverse=True),
            *((seq for (seq,) in cursor) for cursor in lists),
            reverse=True,
        )
        for tried, (seq, _) in enumerate(itertools.groupby(merged)):
            (detail,) = db.execute("SELECT detail FROM runs WHERE seq = ?", (seq,)).fetchone()
            is_match = matches(run := corrected.get(seq) or IndexedRun.load(detail))
            if (is_match and len(found) == PAGE) or tried == _MAX_TRIED:
                following = seq + 1
                break
            if is_match:
                found.append(_found(run))
        for cursor in lists:
            cursor.close()
        return RunPage(found, following, total)


@query(name="console_names")
def names(store: Store) -> Names:
    """Some principals and tools, to suggest in a search."""
    with open_index(store) as db:
        return Names(_suggested(db, "principal"), _suggested(db, "tool"))


def _count(db: sqlite3.Connection, facets: list[int], first: int, end: int, overlap: bool) -> int:
    """A run has one principal but many tools, so only the facets of several tools `overlap`."""
    among = f"facet IN ({','.join(map(str, facets))})"
    one_by_one = (
        f"SELECT count(DISTINCT run) FROM run_facets WHERE {among} AND run >= ? AND run < ?"
    )
    by_block = f"SELECT total(runs) FROM run_counts WHERE {among} AND block >= ? AND block < ?"
    shift = RUN_BLOCK_SHIFT
    low, high = -(-first >> shift), end >> shift
    parts = [(one_by_one, first, end)]
    if low < high and not overlap:
        parts = [(one_by_one, first, low << shift), (one_by_one, high << shift, end)]
        parts.append((by_block, low, high))
    return sum(int(db.execute(sql, bounds).fetchone()[0]) for sql, *bounds in parts)


def _corrected(store: Store, db: sqlite3.Connection) -> dict[int, IndexedRun]:
    """By seq, the runs that have changed with no record: by a process's death, or by an expiry."""
    with store.read() as view:
        requests = action_status.Statuses(store, view).having("expired")
    orphaned, runs = orphaned_entries(store), {}
    for run_id in {*orphaned, *(action.run_id for action in requests)}:
        with contextlib.suppress(NotInLog):  # it began after the index was brought up to date
            runs[run_id] = indexed_run(db, run_id)
            runs[run_id].lose(orphaned.get(run_id, ()))
    sql = "SELECT 1 FROM actions WHERE id = ? AND phase = 'awaiting'"
    for action in requests:
        if db.execute(sql, (action.id,)).fetchall():
            runs[action.run_id].count(action.tool, ["awaiting_approval"], -1)
    return {run.seq: run for run in runs.values()}


def _first_from(db: sqlite3.Connection, at: int) -> int:
    found = db.execute("SELECT seq FROM runs WHERE at >= ? ORDER BY at, seq LIMIT 1", (at,))
    return next((int(seq) for (seq,) in found.fetchall()), _END)


def _names(db: sqlite3.Connection, sort: str, glob: str) -> list[str]:
    if not glob:
        return [ANY]
    sql = "SELECT folded FROM names WHERE sort = ? AND folded GLOB ? LIMIT ?"
    return [name for (name,) in db.execute(sql, (sort, glob, _MAX_NAMES + 1))]


def _suggested(db: sqlite3.Connection, sort: str) -> list[str]:
    sql = "SELECT name FROM names WHERE sort = ? LIMIT ?"
    return [name for (name,) in db.execute(sql, (sort, _SUGGESTIONS))]


def _found(run: IndexedRun) -> FoundRun:
    counts = sum(map(collections.Counter, run.tools.values()), collections.Counter[str]())
    return FoundRun(
        run_id=run.id,
        principal=run.principal,
        parent_run=run.parent,
        at=timestamp(run.at),
        last_at=timestamp(run.last_at),
        state=run.state,
        tools=sorted(run.tools),
        actions=counts[ANY],
        counts={state: counts[state] for state in ACTION_STATES},
    )
