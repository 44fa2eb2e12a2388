"""Finds runs by principal, tool, state and time."""

import collections
import fnmatch
import heapq
import itertools
import sqlite3

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries import action_status
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import open_index
from wal_gateway.queries.index.schema import (
    ACTION_STATES,
    ANY,
    RUN_STATES,
    IndexedRun,
    RunState,
    facet,
    storable,
)
from wal_gateway.store import Store

PAGE = 50
MAX_GLOB_LENGTH = 1024
# A glob that stands for more names than this is tried on runs one by one, so many to a page.
_MAX_NAMES = 16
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
    # Names to suggest.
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
        expired = _expired_requests(store, db)
        first = _first_from(db, since or 0)
        end = min(before or _END, _END if until is None else _first_from(db, until))
        sql = (
            "SELECT run FROM run_facets WHERE facet = ? AND run >= ? AND run < ? ORDER BY run DESC"
        )
        pairs = itertools.product(_names(db, "principal", principal), _names(db, "tool", tool))
        lists = [db.execute(sql, (facet(*pair, state), first, end)) for pair in pairs]
        found: list[FoundRun] = []
        following = None
        # Not the cursors themselves: a merge that is left unfinished would close one too late.
        merged = heapq.merge(*((seq for (seq,) in cursor) for cursor in lists), reverse=True)
        for tried, (seq, _) in enumerate(itertools.groupby(merged)):
            if len(found) == PAGE or tried == _MAX_TRIED:
                following = seq + 1
                break
            (detail,) = db.execute("SELECT detail FROM runs WHERE seq = ?", (seq,)).fetchone()
            run = IndexedRun.load(detail)
            for its_tool in expired.get(run.id, ()):
                run.count(its_tool, ["awaiting_approval"], -1)
            if matches(run):
                found.append(_found(run))
        for cursor in lists:
            cursor.close()
        return RunPage(found, following, _suggested(db, "principal"), _suggested(db, "tool"))


def _expired_requests(store: Store, db: sqlite3.Connection) -> dict[str, list[str]]:
    """By run, the tools of the requests that wait in the index but have expired with no record."""
    with store.read() as view:
        requests = action_status.Statuses(store, view).having("expired")
    expired = collections.defaultdict(list)
    sql = "SELECT 1 FROM actions WHERE id = ? AND phase = 'awaiting'"
    for action in requests:
        if db.execute(sql, (action.id,)).fetchall():
            expired[action.run_id].append(action.tool)
    return expired


def _first_from(db: sqlite3.Connection, at: int) -> int:
    found = db.execute("SELECT seq FROM runs WHERE at >= ? ORDER BY at, seq LIMIT 1", (at,))
    return next((int(seq) for (seq,) in found.fetchall()), _END)


def _names(db: sqlite3.Connection, sort: str, glob: str) -> list[str]:
    if not glob:
        return [ANY]
    sql = "SELECT folded FROM names WHERE sort = ? AND folded GLOB ? LIMIT ?"
    names = [name for (name,) in db.execute(sql, (sort, glob, _MAX_NAMES + 1))]
    return names if len(names) <= _MAX_NAMES else [ANY]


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
