"""Where content came in and what followed it, and what stood behind an action."""

import json
import re
import sqlite3

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.catalog import query
from wal_gateway.queries.content_flow import ContentFlow, Exposure
from wal_gateway.queries.index import lookups, open_index, schema
from wal_gateway.queries.index.lookups import Action, Context, Item, Repeat, Result, Run
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress
from wal_gateway.store.keyfile import MissingKeys

_MAX_HASHES = 64
# What follows the digits is the rest of a line from sha256sum.
HASH = re.compile(r"\s*\\?(sha256:)?([0-9a-f]{64})(\s.*)?", re.IGNORECASE | re.DOTALL)
# The calls of several trees, each after a record. Its parameter is a list of [root, seq].
_CALLS_AFTER = (
    "FROM json_each(?) tree CROSS JOIN items WHERE items.root = json_extract(tree.value, '$[0]') "
    "AND seq > json_extract(tree.value, '$[1]') AND items.type IN ('action', 'adopted')"
)


@attrs.frozen(kw_only=True)
class SourcedContext(Context):
    # The earlier action, in any run, whose result this content was.
    produced_by: int | None


Input = SourcedContext | Result | Repeat


@attrs.frozen(kw_only=True)
class ExposedRun(Run):
    saw: Item
    through_action: int | None


@attrs.frozen
class ContentTotals:
    origins: int
    runs: int
    actions: int
    writes: int


@attrs.frozen
class ContentTrace:
    origins: list[Input]
    runs: list[ExposedRun]
    actions: list[Action]
    totals: ContentTotals


@attrs.frozen
class ActionTotals:
    context: int
    elsewhere_in_tree: int


@attrs.frozen
class ActionTrace:
    action: Action
    runs: list[Run]
    context: list[Input]
    elsewhere_in_tree: list[Input]
    totals: ActionTotals


@attrs.frozen
class TakenIn:
    items: list[Item]
    root: str
    more: bool


@query()
def trace(
    store: Store,
    *,
    id: str | None = None,
    hash: str | list[str] | None = None,
    action: int | None = None,
    limit: int = 1000,
    progress: Progress | None = None,
) -> ContentTrace | ActionTrace:
    """Give a context's `id`, a content's `hash`, or an `action`. docs/incident.md has the answers.

    Each list holds at most `limit` entries, and `totals` says how many there are.
    """
    if [id, hash, action].count(None) != 2:
        raise GatewayError("Trace one thing: a context's id, a hash, a file or an action.")
    require_count("limit", limit, 1, lookups.MAX_LIMIT)
    if action is not None:
        require_count("action", action, 1, 2**62)
    elif not isinstance(id, str | None):
        raise GatewayError("id is the text that was given to add_context.")
    digests = [] if hash is None else digests_of(store, hash)
    with open_index(store, progress) as db:
        if action is not None:
            return _trace_action(db, action, limit)
        if id is not None:
            sql = "SELECT DISTINCT content_hash FROM items WHERE name = ?"
            digests = [digest for (digest,) in db.execute(sql, (schema.storable(id),))]
        return _trace_content(db, digests, limit)


@query(name="console_context")
def taken_in(store: Store, action_id: int, limit: int = 40) -> TakenIn:
    """What the action's tree of runs had taken in before it, oldest first.

    Where there is more than `limit`, labelled content is kept first, then trusted context, and
    then the latest results.
    """
    require_count("action_id", action_id, 1, 2**62)
    require_count("limit", limit, 1, 1000)
    with open_index(store) as db:
        run = lookups.indexed_run(db, lookups.indexed_action(db, action_id).run_id)
        sql = (
            "SELECT seq FROM items WHERE root = ? AND rank = ? AND seq < ? "
            "ORDER BY seq DESC LIMIT ?"
        )
        seqs = [
            seq
            for rank in range(schema.Rank.OTHER + 1)
            for (seq,) in db.execute(sql, (run.root, rank, action_id, limit + 1))
        ]
        items = [lookups.item_of(db, seq, with_labels=True) for seq in sorted(seqs[:limit])]
    return TakenIn(items, run.root_id, more=len(seqs) > limit)


def digests_of(store: Store, given: str | list[str]) -> list[str]:
    """A hash is either a plain SHA-256 or a record's digest, so both readings are looked for."""
    hashes = given if isinstance(given, list) else [given]
    matches = [HASH.fullmatch(each) for each in hashes[:_MAX_HASHES] if isinstance(each, str)]
    found = [match for match in matches if match]
    if not hashes or len(found) < len(hashes):
        raise GatewayError(
            "A hash is 64 hexadecimal digits, as sha256sum prints them, or a record's "
            "content_hash or result_hash."
        )
    digests = [f"sha256:{match[2].lower()}" for match in found]
    try:
        return digests + [store.keys().digest(bytes.fromhex(match[2])) for match in found]
    except MissingKeys:
        if all(match[1] for match in found):
            return digests
        raise


def _trace_content(db: sqlite3.Connection, digests: list[str], limit: int) -> ContentTrace:
    flow = ContentFlow(db, digests)
    exposures = list(flow.exposures())
    calls = calls_after(db, exposures, schema.WRITE, limit)
    calls += calls_after(db, exposures, schema.READ, limit - len(calls))
    return ContentTrace(
        [input_at(db, seq) for seq in sorted(flow.origins)[:limit]],
        [exposed_run(db, each) for each in exposures[:limit]],
        [lookups.action_of(db, action) for action, _ in calls],
        content_totals(db, flow, exposures),
    )


def content_totals(
    db: sqlite3.Connection, flow: ContentFlow, exposures: list[Exposure]
) -> ContentTotals:
    return ContentTotals(len(flow.origins), len(exposures), *count_calls(db, exposures))


def calls_after(
    db: sqlite3.Connection, exposures: list[Exposure], effect: str, most: int, skip: int = 0
) -> list[tuple[int, str]]:
    """The actions of the exposed trees from then on, each with the run that called for it."""
    sql = (
        f"SELECT action, run, min(seq) {_CALLS_AFTER} AND {effect} "
        "GROUP BY action ORDER BY action LIMIT ? OFFSET ?"
    )
    return [(action, run) for action, run, _ in db.execute(sql, (_trees(exposures), most, skip))]


def count_calls(db: sqlite3.Connection, exposures: list[Exposure]) -> tuple[int, int]:
    """How many actions `calls_after` has, and how many of them are writes."""
    writes = f"count(DISTINCT action) FILTER (WHERE {schema.WRITE})"
    sql = f"SELECT count(DISTINCT action), {writes} {_CALLS_AFTER}"
    counts: tuple[int, int] = db.execute(sql, (_trees(exposures),)).fetchone()
    return counts


def _trees(exposures: list[Exposure]) -> str:
    return json.dumps(list({each.root: each.seq for each in reversed(exposures)}.items()))


def exposed_run(db: sqlite3.Connection, exposure: Exposure) -> ExposedRun:
    run = lookups.fields_of(lookups.run_of(db, exposure.run_id))
    saw = lookups.item_of(db, exposure.seq)
    return ExposedRun(**run, saw=saw, through_action=exposure.through_action)


def _trace_action(db: sqlite3.Connection, action_id: int, limit: int) -> ActionTrace:
    action = lookups.action_of(db, action_id)
    runs = [lookups.run_of(db, action.run_id)]
    while (parent := runs[-1].parent_run) is not None:
        runs.append(lookups.run_of(db, parent))
    enclosing = {run.run_id for run in runs}
    own: list[int] = []
    others: list[int] = []
    # Declared content comes first, so that a long run's results cannot crowd it out.
    sql = (
        f"SELECT seq, run FROM items WHERE root = ? AND seq < ? AND {schema.TAKEN_IN} "
        "ORDER BY type <> 'context', seq DESC"
    )
    for seq, run_id in db.execute(sql, (lookups.indexed_run(db, action.run_id).root, action_id)):
        (own if run_id in enclosing else others).append(seq)
    return ActionTrace(
        action,
        runs,
        [input_at(db, seq) for seq in sorted(own[:limit])],
        [input_at(db, seq) for seq in sorted(others[:limit])],
        ActionTotals(len(own), len(others)),
    )


def input_at(db: sqlite3.Connection, seq: int) -> Input:
    item = lookups.item_of(db, seq)
    if isinstance(item, Result | Repeat):
        return item
    assert isinstance(item, Context)
    sql = (
        f"SELECT action FROM items WHERE {schema.HAS_CONTENT_HASH} AND seq < :seq "
        "AND type <> 'context' ORDER BY seq DESC LIMIT 1"
    )
    found = db.execute(sql, {"key": item.content_hash, "seq": seq}).fetchone()
    return SourcedContext(**lookups.fields_of(item), produced_by=found and found[0])
