"""One run with its child runs, actions, decisions and durations."""

import collections
import itertools
import sqlite3
from typing import Literal

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import lookups, open_index
from wal_gateway.queries.index.lookups import Action, Item, Run, fields_of
from wal_gateway.queries.index.schema import RunState
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress

_SHOWN_ENTRIES = 100


@attrs.frozen
class Entry:
    at: str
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
class Tree:
    run_id: str
    nodes: list[Node]
    next: int | None


@query()
def tree(
    store: Store,
    *,
    run_id: str,
    after: int = 0,
    limit: int = 1000,
    progress: Progress | None = None,
) -> Tree:
    """`nodes` in drawing order, each with its `type`, `seq`, `depth` and its `parent`'s seq.

    The run comes first, and then at most `limit` nodes after the record `after`. If there are
    more, `next` is the `after` that gives them. A node's runs are on every page that it is on.
    """
    if not isinstance(run_id, str):
        raise GatewayError("run_id is a run's id, as text.")
    require_count("after", after, 0, 2**62)
    require_count("limit", limit, 1, lookups.MAX_LIMIT)
    with open_index(store, progress) as db:
        top = lookups.indexed_run(db, run_id)
        runs = _run_and_descendants(db, top.id, top.root)
        sql = (
            "SELECT seq, type, run FROM items WHERE root = ? AND seq > ? "
            "AND type NOT IN ('result', 'withheld') ORDER BY seq"
        )
        in_tree = db.execute(sql, (top.root, max(after, top.seq)))
        items = list(itertools.islice((row for row in in_tree if row[2] in runs), limit + 1))
        nodes: dict[int, Node] = {top.seq: _run_node(db, top.id)}
        for seq, type, enclosing in items[:limit]:
            while runs[enclosing] not in nodes:
                nodes[runs[enclosing]] = run = _run_node(db, enclosing)
                enclosing = run.parent_run
            if type == "action":
                action = fields_of(lookups.action_of(db, seq))
                nodes[seq] = ActionNode(**action, type=type, seq=seq, parent=None, depth=0)
            elif type != "run":
                nodes[seq] = lookups.item_of(db, seq)
    return Tree(run_id, _arranged(nodes, runs), items[limit - 1][0] if len(items) > limit else None)


def _run_and_descendants(db: sqlite3.Connection, run_id: str, root: int) -> dict[str, int]:
    """With the record that first entered each. A parent comes before its children."""
    found: dict[str, int] = {}
    sql = "SELECT id, parent, seq FROM runs WHERE root = ? ORDER BY seq"
    for each, parent, seq in db.execute(sql, (root,)):
        if each == run_id or parent in found:
            found[each] = seq
    return found


def _run_node(db: sqlite3.Connection, run_id: str) -> RunNode:
    run = lookups.indexed_run(db, run_id)
    sql = "SELECT at, left_at, ending FROM entries WHERE run = ? ORDER BY seq"
    entries = db.execute(sql, (run.seq,)).fetchall()
    ended = None if run.state == "open" else max(left for _, left, _ in entries)
    return RunNode(
        **fields_of(lookups.run_of(db, run_id)),
        type="run",
        seq=run.seq,
        at=timestamp(run.at),
        ended_at=timestamp(ended) if ended else None,
        duration_millis=round((ended - run.at) / 1000) if ended else None,
        state=run.state,
        times_entered=len(entries),
        entries=[
            Entry(timestamp(at), left and timestamp(left), ending)
            for at, left, ending in entries[-_SHOWN_ENTRIES:]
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
