"""Finds and counts actions, for `wal-gateway log` and the console's Actions page."""

import collections
import json
import sqlite3
from typing import NamedTuple

import attrs

from wal_gateway.errors import BadArguments
from wal_gateway.queries.action_status import STATUSES, Statuses, recorded_status
from wal_gateway.queries.actions import MAX_LISTED, ActionSummary, summary_fields
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import action_counts, lookups, open_index
from wal_gateway.queries.index.action_counts import END, Filter
from wal_gateway.queries.index.schema import DECISIONS, storable
from wal_gateway.records import states
from wal_gateway.store import Store, View
from wal_gateway.store.archive.reader import ArchiveNeeded
from wal_gateway.store.derived_index import Progress

STATES = tuple(dict.fromkeys(states.STATES.values()))
_MAX_NAME_LENGTH = 4096


@attrs.frozen
class ListedAction(ActionSummary):
    # The actions that it repeats on purpose. None if only an archive could tell.
    repeats: list[int] | None
    # The last one, or `not_enforced` if that would have stopped it. None as for `repeats`.
    decision: str | None
    rule: str | None


@attrs.frozen
class Totals:
    actions: int
    decisions: dict[str, int]
    standings: dict[str, int]


@attrs.frozen
class ActionPage:
    # Newest first.
    actions: list[ListedAction]
    # Of all that match, on any page. None if only an archive could tell.
    totals: Totals | None
    # The next page's `before_id`.
    next: int | None


class _Moved(NamedTuple):
    """An action whose status is not the one that its records give."""

    id: int
    decision: str
    recorded: str
    status: str


@query()
def search_actions(
    store: Store,
    *,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    target: str | None = None,
    decision: str | None = None,
    state: str | None = None,
    since: int | None = None,
    until: int | None = None,
    before_id: int | None = None,
    newest: int = 100,
    progress: Progress | None = None,
) -> ActionPage:
    """The newest actions that match, and totals of all that do.

    `tool` and `target` are globs, `state` is a state or a standing, and times are in microseconds.
    """
    if not 0 < newest <= MAX_LISTED:
        raise BadArguments(f"newest is from 1 to {MAX_LISTED:,}. Page with before_id.")
    if decision not in (None, *DECISIONS):
        raise BadArguments(f"A decision is one of {', '.join(DECISIONS)}.")
    if state not in (None, *STATES, *STATUSES):
        raise BadArguments(f"A state is one of {', '.join((*STATES, *STATUSES))}.")
    wanted = Filter(
        principal=_name(principal),
        tool=_name(tool),
        target=_name(target),
        decision=decision,
        phases=None if state is None else _phases(state),
        since=_bounded(since, 0),
        until=_bounded(until, END),
    )
    before, totals = _bounded(before_id, END), None
    decided: dict[int, tuple[str | None, str | None]]
    try:
        with open_index(store, progress) as db:
            if run_id is not None:
                run = db.execute("SELECT seq FROM runs WHERE id = ?", (storable(run_id),))
                wanted = attrs.evolve(wanted, run=(run.fetchone() or (0,))[0])
            ids, totals = _search(store, db, wanted, state, before, newest + 1)
            decided = {id: lookups.indexed_action(db, id).last_decision for id in ids}
    except ArchiveNeeded:
        # The index cannot be built here, but the store can list by all else.
        if target is not None or decision is not None or state in STATUSES:
            raise
        with store.read() as view:
            ids = view.index.action_ids(
                run_id=run_id,
                principal=principal,
                tool=tool,
                phases=None if state is None else _phases(state),
                since=wanted.since,
                until=wanted.until,
                before_id=before,
                newest=newest + 1,
            )[::-1]
        decided = dict.fromkeys(ids, (None, None))
    found = []
    with store.read() as view:
        statuses = Statuses(store, view)
        for id in ids[:newest]:
            action = view.index.action(id)
            fields = summary_fields(action, statuses.of(action))
            fields["decision"], fields["rule"] = decided[id]
            found.append(ListedAction(**fields, repeats=_repeats(view, id)))
            view.index.trim()
    return ActionPage(found, totals, ids[newest - 1] if len(ids) > newest else None)


@query()
def list_actions(
    store: Store,
    *,
    run_id: str | None = None,
    principal: str | None = None,
    tool: str | None = None,
    state: states.State | None = None,
    since: int | None = None,
    until: int | None = None,
    before_id: int | None = None,
    newest: int = 100,
) -> list[ListedAction]:
    """The actions that `search_actions` gives, oldest first."""
    return search_actions(
        store,
        run_id=run_id,
        principal=principal,
        tool=tool,
        state=state,
        since=since,
        until=until,
        before_id=before_id,
        newest=newest,
    ).actions[::-1]


def _search(
    store: Store, db: sqlite3.Connection, wanted: Filter, state: str | None, before: int, most: int
) -> tuple[list[int], Totals]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for decision, phase, count in action_counts.totals(db, wanted):
        counts[decision, recorded_status(phase)] += count
    by_status = state in STATUSES
    joined, left = set(), set()
    for action in _moved(store, db, attrs.evolve(wanted, phases=None) if by_status else wanted):
        if not by_status or action.recorded == state:
            counts[action.decision, action.recorded] -= 1
            left.add(action.id)
        if not by_status or action.status == state:
            counts[action.decision, action.status] += 1
            joined.add(action.id)
    ids = set(action_counts.newest_first(db, wanted, before, most + len(left - joined))) - left
    ids.update(id for id in joined if id < before)
    decisions, standings = dict.fromkeys(DECISIONS, 0), dict.fromkeys(STATUSES, 0)
    for (decision, status), count in counts.items():
        standings[status] += count
        if decision:
            decisions[decision] += count
    totals = Totals(counts.total(), _nonzero(decisions), _nonzero(standings))
    return sorted(ids, reverse=True)[:most], totals


def _moved(store: Store, db: sqlite3.Connection, wanted: Filter) -> list[_Moved]:
    with store.read() as view:
        statuses = {action.id: status for action, status in Statuses(store, view).watched}
    sql, values = wanted.conditions()
    query = (
        "SELECT id, decision, phase FROM actions NOT INDEXED "
        f"WHERE id IN (SELECT value FROM json_each(?)) AND {sql}"
    )
    return [
        _Moved(id, decision, recorded_status(phase), statuses[id])
        for id, decision, phase in db.execute(query, (json.dumps(list(statuses)), *values))
        if recorded_status(phase) != statuses[id]
    ]


def _phases(state: str) -> list[states.Phase]:
    return [each for each, its in states.STATES.items() if state in (its, recorded_status(each))]


def _name(given: str | None) -> str | None:
    if given is not None and len(given) > _MAX_NAME_LENGTH:
        raise BadArguments(f"A name to search for has at most {_MAX_NAME_LENGTH:,} characters.")
    return given and storable(given)


def _bounded(number: int | None, default: int) -> int:
    return default if number is None else min(max(number, 0), END)


def _nonzero(counts: dict[str, int]) -> dict[str, int]:
    return {name: count for name, count in counts.items() if count}


def _repeats(view: View, action_id: int) -> list[int] | None:
    for seq, raw in view.stored_after(action_id - 1, 1):
        if seq == action_id:
            return list(json.loads(raw).get("repeats", ())) if b'"repeats"' in raw else []
    return None
