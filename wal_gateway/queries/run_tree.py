"""One run with its child runs, actions, decisions and durations."""

import collections
import json
import sqlite3
from typing import Literal

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import lookups, open_index, schema
from wal_gateway.queries.index.lookups import Action, Item, Run, fields_of
from wal_gateway.queries.index.schema import RunState
from wal_gateway.queries.run_states import orphaned_entries
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress

_SHOWN_ENTRIES = 100
_TOTALS = "count(*), count(*) FILTER (WHERE type = 'action'), count(*) FILTER (WHERE type = 'run')"


@attrs.frozen
class Entry:
    at: str
    # None while it is open, and if its owner has gone and no record says so yet.
    left_at: str | None
    ending: str | None


@attrs.frozen(kw_only=True)
class RunNode(Run):
    type: Literal["run"]
    seq: int
    at: str
    ended_at: str | None
    duration_millis: int | None
    state: RunState
    times_entered: int
    entries: list[Entry]
    parent: int | None
    depth: int


@attrs.frozen(kw_only=True)
class ActionNode(Action):
    type: Literal["action"]
    seq: int
    parent: int | None
    depth: int


Node = RunNode | ActionNode | Item


@attrs.frozen
class TreeTotals:
    # Every node but the run itself.
    steps: int
    actions: int
    child_runs: int


@attrs.frozen
class Tree:
    run_id: str
    nodes: list[Node]
    next: int | None
    totals: TreeTotals
    # How many steps come before this page, and how many it has, apart from runs that began earlier.
    skipped: int
    shown: int


@query()
def tree(
    store: Store,
    *,
    run_id: str,
    after: int = 0,
    skip: int = 0,
    limit: int = 1000,
    progress: Progress | None = None,
) -> Tree:
    """`nodes` in drawing order, each with its `type`, `seq`, `depth` and its `parent`'s seq.

    The run comes first. Of the nodes after the record `after`, the first `skip` are left out, and
    at most `limit` follow. If there are more, `next` is the `after` that gives them. A node's runs
    are on every page that it is on.
    """
    if not isinstance(run_id, str):
        raise GatewayError("run_id is a run's id, as text.")
    require_count("after", after, 0, 2**62)
    require_count("skip", skip, 0, 2**62)
    require_count("limit", limit, 1, lookups.MAX_LIMIT)
    with open_index(store, progress) as db:
        top, orphaned = lookups.indexed_run(db, run_id), orphaned_entries(store)
        steps = f"FROM items WHERE root = :root AND {schema.STEP} AND seq > :after"
        given: dict[str, object] = {"root": top.root, "after": top.seq}
        if top.parent is not None:
            steps += " AND run IN (SELECT value FROM json_each(:runs))"
            given["runs"] = json.dumps(_run_and_descendants(db, top.id, top.root))
        totals = TreeTotals(*db.execute(f"SELECT {_TOTALS} {steps}", given).fetchone())
        (earlier,) = db.execute(f"SELECT count(*) {steps} AND seq <= {after}", given).fetchone()
        sql = f"SELECT seq, type, run {steps} ORDER BY seq LIMIT {limit + 1} OFFSET {skip}"
        items = db.execute(sql, given | {"after": max(after, top.seq)}).fetchall()
        nodes: dict[int, Node] = {top.seq: _run_node(db, top.id, orphaned)}
        runs = {top.id: top.seq}
        for seq, type, enclosing in items[:limit]:
            while enclosing not in runs:
                run = _run_node(db, enclosing, orphaned)
                nodes[run.seq], runs[enclosing], enclosing = run, run.seq, run.parent_run
            if type == "action":
                action = fields_of(lookups.action_of(db, seq))
                nodes[seq] = ActionNode(**action, type=type, seq=seq, parent=None, depth=0)
            elif type != "run":
                nodes[seq] = lookups.item_of(db, seq)
    following = items[limit - 1][0] if len(items) > limit else None
    skipped = min(earlier + skip, totals.steps)
    return Tree(run_id, _arranged(nodes, runs), following, totals, skipped, len(items[:limit]))


def _run_and_descendants(db: sqlite3.Connection, run_id: str, root: int) -> list[str]:
    found = {run_id}
    sql = "SELECT id, parent FROM runs WHERE root = ? ORDER BY seq"
    for each, parent in db.execute(sql, (root,)):
        if parent in found:
            found.add(each)
    return list(found)


def _run_node(db: sqlite3.Connection, run_id: str, orphaned: dict[str, set[int]]) -> RunNode:
    run, lost = lookups.indexed_run(db, run_id), orphaned.get(run_id, set())
    run.lose(lost)
    sql = "SELECT count(*), max(left_at) FROM entries WHERE run = ?"
    times_entered, last_left = db.execute(sql, (run.seq,)).fetchone()
    ended = None if run.state == "open" or lost else last_left
    sql = "SELECT seq, at, left_at, ending FROM entries WHERE run = ? ORDER BY seq DESC LIMIT ?"
    entries = db.execute(sql, (run.seq, _SHOWN_ENTRIES)).fetchall()
    return RunNode(
        **fields_of(lookups.run_of(db, run_id)),
        type="run",
        seq=run.seq,
        at=timestamp(run.at),
        ended_at=timestamp(ended) if ended else None,
        duration_millis=round((ended - run.at) / 1000) if ended else None,
        state=run.state,
        times_entered=times_entered,
        entries=[
            Entry(timestamp(at), left and timestamp(left), "owner_gone" if seq in lost else ending)
            for seq, at, left, ending in reversed(entries)
        ],
        parent=None,
        depth=0,
    )


def _arranged(nodes: dict[int, Node], runs: dict[str, int]) -> list[Node]:
    top, *others = sorted(nodes)
    children = collections.defaultdict(list)
    for seq in others:
        node = nodes[seq]
        within = str(node.parent_run) if isinstance(node, RunNode) else node.run_id
        parent = runs[within]
        # An action's parent_step is its run's opener, unless it was called from inside a tool.
        if isinstance(node, RunNode | ActionNode) and isinstance(node.parent_step, int):
            opener = nodes.get(node.parent_step)
            if isinstance(opener, ActionNode) and opener.run_id == within and opener.seq < seq:
                parent = opener.seq
        children[parent].append(seq)
    arranged = []
    pending: list[tuple[int, int | None, int]] = [(top, None, 0)]
    while pending:
        seq, above, depth = pending.pop()
        arranged.append(attrs.evolve(nodes[seq], parent=above, depth=depth))
        pending += [(child, seq, depth + 1) for child in reversed(children[seq])]
    return arranged
