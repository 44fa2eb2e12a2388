"""Finding runs by principal, tool, state and time."""

import collections
import fnmatch
import heapq
import itertools
import sqlite3

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.lineage import storable
from wal_gateway.queries.run_index import ACTION_STATES, ANY, RUN_INDEX, RUN_STATES, Run, facet
from wal_gateway.store import Store

PAGE = 50
MAX_GLOB_LENGTH = 1024
# A glob that stands for more names than this is tried on runs one by one, so many to a page.
_MAX_NAMES = 16
_MAX_TRIED = 2000
_SUGGESTIONS = 100
_END = 2**62


def search(
    store: Store,
    principal: str,
    tool: str,
    state: str,
    since: int | None,
    until: int | None,
    before: int | None,
) -> Json:
    """Newest first. Given a tool, an action's state has to be that of one of that tool's."""
    if state not in (ANY, *RUN_STATES, *ACTION_STATES):
        raise GatewayError(f"state is one of {', '.join((*RUN_STATES, *ACTION_STATES))}.")
    if max(len(principal), len(tool)) > MAX_GLOB_LENGTH:
        raise GatewayError(f"A principal or a tool has at most {MAX_GLOB_LENGTH:,} characters.")
    for name, number in (("since", since), ("until", until), ("before", before)):
        require_count(name, number or 0, 0, _END)
    # Only * and ? are special.
    principal, tool = (storable(glob).casefold().replace("[", "[[]") for glob in (principal, tool))

    def matches(run: Run) -> bool:
        return fnmatch.fnmatchcase(run.principal.casefold(), principal or "*") and any(
            its_state == state and (not tool or (name and fnmatch.fnmatchcase(name, tool)))
            for name, its_state in run.tools_and_states()
        )

    with RUN_INDEX.up_to_date(store) as db:
        first = _first_from(db, since or 0)
        end = min(before or _END, _END if until is None else _first_from(db, until))
        query = "SELECT seq FROM posts WHERE facet = ? AND seq >= ? AND seq < ? ORDER BY seq DESC"
        pairs = itertools.product(_names(db, "principal", principal), _names(db, "tool", tool))
        lists = [db.execute(query, (facet(*pair, state), first, end)) for pair in pairs]
        found: list[Run] = []
        following = None
        # Not the cursors themselves: a merge that is left unfinished would close one too late.
        merged = heapq.merge(*((seq for (seq,) in cursor) for cursor in lists), reverse=True)
        for tried, (seq, _) in enumerate(itertools.groupby(merged)):
            if len(found) == PAGE or tried == _MAX_TRIED:
                following = seq + 1
                break
            (detail,) = db.execute("SELECT detail FROM runs WHERE seq = ?", (seq,)).fetchone()
            if matches(run := Run.load(detail)):
                found.append(run)
        for cursor in lists:
            cursor.close()
        query = "SELECT name FROM names WHERE sort = ? LIMIT ?"
        known = {
            f"{sort}s": [name for (name,) in db.execute(query, (sort, _SUGGESTIONS))]
            for sort in ("principal", "tool")
        }
    return {"runs": [_listed(run) for run in found], "next": following, **known}


def _first_from(db: sqlite3.Connection, at: int) -> int:
    found = db.execute("SELECT seq FROM runs WHERE at >= ? ORDER BY at, seq LIMIT 1", (at,))
    return next((int(seq) for (seq,) in found.fetchall()), _END)


def _names(db: sqlite3.Connection, sort: str, glob: str) -> list[str]:
    if not glob:
        return [ANY]
    query = "SELECT folded FROM names WHERE sort = ? AND folded GLOB ? LIMIT ?"
    names = [name for (name,) in db.execute(query, (sort, glob, _MAX_NAMES + 1))]
    return names if len(names) <= _MAX_NAMES else [ANY]


def _listed(run: Run) -> Json:
    counts = sum(map(collections.Counter, run.tools.values()), collections.Counter[str]())
    return {
        "run_id": run.id,
        "principal": run.principal,
        "parent_run": run.parent,
        "at": timestamp(run.at),
        "last_at": timestamp(run.last_at),
        "state": run.state,
        "tools": sorted(run.tools),
        "actions": counts[ANY],
        "counts": {state: counts[state] for state in ACTION_STATES},
    }
