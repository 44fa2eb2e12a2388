"""One run with its child runs, actions, decisions and durations."""

import collections
import itertools
import sqlite3

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.lineage import LINEAGE, MAX_LIMIT, action_of, item_of, run_of
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress

_SHOWN_ENTRIES = 100


def tree(
    store: Store,
    *,
    run_id: str,
    after: int = 0,
    limit: int = 1000,
    progress: Progress | None = None,
) -> Json:
    """`nodes` in drawing order, each with its `type`, `seq`, `depth` and its `parent`'s seq.

    The run comes first, and then at most `limit` nodes after the record `after`. If there are
    more, `next` is the `after` that gives them. A node's runs are on every page that it is on.
    """
    if not isinstance(run_id, str):
        raise GatewayError("run_id is a run's id, as text.")
    require_count("after", after, 0, 2**62)
    require_count("limit", limit, 1, MAX_LIMIT)
    with LINEAGE.up_to_date(store, progress) as db:
        root = run_of(db, run_id)["root"]
        runs = _run_and_descendants(db, run_id, root)
        query = (
            "SELECT seq, type, run FROM items WHERE root = ? AND seq > ? "
            "AND type NOT IN ('result', 'withheld') ORDER BY seq"
        )
        in_tree = db.execute(query, (root, max(after, runs[run_id])))
        items = list(itertools.islice((row for row in in_tree if row[2] in runs), limit + 1))
        nodes = {runs[run_id]: _run(db, run_id, runs[run_id])}
        for seq, type, own_run in items[:limit]:
            enclosing = own_run
            while runs[enclosing] not in nodes:
                nodes[runs[enclosing]] = run = _run(db, enclosing, runs[enclosing])
                enclosing = run["parent_run"]
            if type == "action":
                nodes[seq] = {"type": type, "seq": seq} | action_of(db, seq)
            elif type != "run":
                nodes[seq] = item_of(db, seq)
    return {
        "run_id": run_id,
        "nodes": _arranged(nodes, runs),
        "next": items[limit - 1][0] if len(items) > limit else None,
    }


def _run_and_descendants(db: sqlite3.Connection, run_id: str, root: str) -> dict[str, int]:
    """With the record that first entered each. A parent comes before its children."""
    found: dict[str, int] = {}
    query = "SELECT id, parent, seq FROM runs WHERE root = ? ORDER BY seq"
    for each, parent, seq in db.execute(query, (root,)):
        if each == run_id or parent in found:
            found[each] = seq
    return found


def _run(db: sqlite3.Connection, run_id: str, seq: int) -> Json:
    query = "SELECT at, left_at, ending FROM entries WHERE run = ? ORDER BY seq"
    entries = db.execute(query, (run_id,)).fetchall()
    is_open = any(ending is None for _, _, ending in entries)
    ended = None if is_open else max(left for _, left, _ in entries)
    return {
        "type": "run",
        "seq": seq,
        **run_of(db, run_id),
        "at": timestamp(entries[0][0]),
        "ended_at": ended and timestamp(ended),
        "duration_millis": ended and round((ended - entries[0][0]) / 1000),
        "state": "open" if is_open else "finished" if entries[-1][2] == "finished" else "cut_off",
        "times_entered": len(entries),
        "entries": [
            {"at": timestamp(at), "left_at": left and timestamp(left), "ending": ending}
            for at, left, ending in entries[-_SHOWN_ENTRIES:]
        ],
    }


def _arranged(nodes: dict[int, Json], runs: dict[str, int]) -> list[Json]:
    top, *others = sorted(nodes)
    children = collections.defaultdict(list)
    for seq in others:
        node = nodes[seq]
        within = node["parent_run"] if node["type"] == "run" else node["run_id"]
        opener = nodes.get(node.get("parent_step"), {})  # type: ignore[arg-type]
        # An action's parent_step is its run's opener, unless it was called from inside a tool.
        is_inside = opener.get("type") == "action" and opener["run_id"] == within
        children[opener["seq"] if is_inside and opener["seq"] < seq else runs[within]].append(seq)
    arranged = []
    pending: list[tuple[int, int | None, int]] = [(top, None, 0)]
    while pending:
        seq, parent, depth = pending.pop()
        arranged.append(nodes[seq] | {"parent": parent, "depth": depth})
        pending += [(child, seq, depth + 1) for child in reversed(children[seq])]
    return arranged
