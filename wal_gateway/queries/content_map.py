"""What `trace` gives for some content, arranged by tree of runs so that it can be drawn."""

import collections
import sqlite3

import attrs

from wal_gateway.errors import NotInLog
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries import provenance
from wal_gateway.queries.catalog import query
from wal_gateway.queries.content_flow import ContentFlow, Exposure
from wal_gateway.queries.index import lookups, open_index, schema
from wal_gateway.queries.index.lookups import Action, Item, Run
from wal_gateway.queries.provenance import ContentTotals, ExposedRun, Input
from wal_gateway.store import Store

TREES_A_PAGE = 20
ORIGINS_A_PAGE = 20
# Of a tree's readers and of its writes: among other trees, and when it is shown alone.
A_FEW = 8
A_PAGE = 100
# The items that are followed, unless the whole is asked for.
_QUICK_STEPS = 3000


@attrs.frozen
class RunWrites:
    run: Run
    writes: list[Action]


@attrs.frozen
class ReachedTree:
    # The seq at which its outermost run began.
    id: int
    run_id: str
    # The record at which the content reached it.
    reached_at: int
    # How many trees the content passed through on its way here.
    depth: int
    # The action that passed it on, if one did.
    through: Action | None
    readers: list[ExposedRun]
    writers: list[RunWrites]
    # Of the whole tree, whatever is shown.
    runs: int
    actions: int
    writes: int


@attrs.frozen
class ContentMap:
    item: Item
    digest: str | None
    # False if the content was not followed to the end. The totals are then lower bounds.
    is_whole: bool
    totals: ContentTotals
    origins: list[Input]
    # Each comes after the tree that passed the content to it.
    trees: list[ReachedTree]
    total_trees: int


@query(name="console_content")
def content_map(
    store: Store,
    *,
    seq: int,
    whole: bool = False,
    tree: int | None = None,
    page: int = 1,
    origins_page: int = 1,
) -> ContentMap:
    """For the content of the record `seq`: a page of trees, or a page of the one `tree`."""
    for name, number in (("seq", seq), ("tree", tree or 1)):
        require_count(name, number, 1, 2**62)
    for number in (page, origins_page):
        require_count("page", number, 1, 2**32)
    with open_index(store) as db:
        seq, digest = _content_at(db, seq)
        flow = ContentFlow(db, [digest]) if digest else ContentFlow(db, [], seq)
        exposures = list(flow.exposures(None if whole else _QUICK_STEPS))
        by_tree = collections.defaultdict(list)
        for exposure in exposures:
            by_tree[exposure.root].append(exposure)
        depths = _depths(by_tree, flow.tree_of_action)
        if tree is None:
            shown = list(depths)[(page - 1) * TREES_A_PAGE :][:TREES_A_PAGE]
            trees = [_tree(db, by_tree[each], depths[each], 0, A_FEW) for each in shown]
        elif tree in depths:
            trees = [_tree(db, by_tree[tree], depths[tree], (page - 1) * A_PAGE, A_PAGE)]
        else:
            raise NotInLog("This content did not reach that run.")
        origins = sorted(flow.origins)[(origins_page - 1) * ORIGINS_A_PAGE :][:ORIGINS_A_PAGE]
        return ContentMap(
            lookups.item_of(db, seq),
            digest,
            flow.is_finished,
            provenance.content_totals(db, flow, exposures),
            [provenance.input_at(db, each) for each in origins],
            trees,
            len(depths),
        )


def _content_at(db: sqlite3.Connection, seq: int) -> tuple[int, str | None]:
    """A repeat stands for the result that it was given."""
    select = "SELECT seq, type, action, coalesce(content_hash, result_hash) FROM items WHERE "
    sql = f"{select} seq = ? AND (type = 'context' OR {schema.ANSWER})"
    if (found := db.execute(sql, (seq,)).fetchone()) is None:
        raise NotInLog(f"Record {seq} is not content that a run took in.")
    if found[1] == "repeat":
        sql = f"{select} action = ? AND seq < ? AND {schema.RESULT} ORDER BY seq DESC LIMIT 1"
        found = db.execute(sql, (found[2], seq)).fetchone() or found
    return found[0], found[3]


def _depths(by_tree: dict[int, list[Exposure]], tree_of_action: dict[int, int]) -> dict[int, int]:
    """In drawing order."""
    reached_from = collections.defaultdict(list)
    for root, (first, *_) in by_tree.items():
        reached_from[tree_of_action.get(first.through_action or 0)].append(root)
    depths = {}
    pending = [(root, 0) for root in reversed(reached_from[None])]
    while pending:
        root, depth = pending.pop()
        depths[root] = depth
        pending += [(each, depth + 1) for each in reversed(reached_from[root])]
    return depths


def _tree(
    db: sqlite3.Connection, exposures: list[Exposure], depth: int, skip: int, most: int
) -> ReachedTree:
    first = exposures[0]
    writers = collections.defaultdict(list)
    for action, run_id in provenance.calls_after(db, [first], schema.WRITE, most, skip):
        writers[run_id].append(lookups.action_of(db, action))
    actions, writes = provenance.count_calls(db, [first])
    return ReachedTree(
        id=first.root,
        run_id=lookups.run_of(db, first.run_id).root,
        reached_at=first.seq,
        depth=depth,
        through=lookups.action_of(db, first.through_action) if first.through_action else None,
        readers=[provenance.exposed_run(db, each) for each in exposures[skip : skip + most]],
        writers=[RunWrites(lookups.run_of(db, run), made) for run, made in writers.items()],
        runs=len(exposures),
        actions=actions,
        writes=writes,
    )
