"""Where content came in and what followed it, and what stood behind an action."""

import heapq
import itertools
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

_READERS_A_PAGE = 10
_ACTIONS_A_READER = 12
_MAX_HASHES = 64
# What follows the digits is the rest of a line from sha256sum.
_HASH = re.compile(r"\s*\\?(sha256:)?([0-9a-f]{64})(\s.*)?", re.IGNORECASE | re.DOTALL)
_CALLS_AFTER = "FROM items WHERE root = ? AND seq > ? AND type IN ('action', 'adopted')"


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


@attrs.frozen(kw_only=True)
class Reader(ExposedRun):
    # Later actions of its tree. Where there are `more`, writes are shown first.
    actions: list[Action]
    more: bool


@attrs.frozen
class ReaderPage:
    item: Item
    content_hash: str | None
    readers: list[Reader]
    next: int | None


@attrs.frozen
class TakenIn:
    items: list[Item]
    root: str
    more: bool


@attrs.frozen
class Matches:
    action_id: int | None
    run_id: str | None
    content_seq: int | None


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
    digests = [] if hash is None else _digests(store, hash)
    with open_index(store, progress) as db:
        if action is not None:
            return _trace_action(db, action, limit)
        if id is not None:
            sql = "SELECT DISTINCT content_hash FROM items WHERE name = ?"
            digests = [digest for (digest,) in db.execute(sql, (schema.storable(id),))]
        return _trace_content(db, digests, limit)


@query(name="console_readers")
def readers(store: Store, seq: int, after: int = 0) -> ReaderPage:
    """A page of the runs that `trace` gives for the content of the record `seq`."""
    require_count("seq", seq, 1, 2**62)
    require_count("after", after, 0, 2**62)
    with open_index(store) as db:
        select = "SELECT seq, type, action, content_hash, result_hash FROM items WHERE "
        sql = f"{select} seq = ? AND (type = 'context' OR {schema.ANSWER})"
        if (found := db.execute(sql, (seq,)).fetchone()) is None:
            raise lookups.NotInLog(f"Record {seq} is not content that a run took in.")
        if found[1] == "repeat":
            sql = f"{select} action = ? AND seq < ? AND {schema.RESULT} ORDER BY seq DESC LIMIT 1"
            found = db.execute(sql, (found[2], seq)).fetchone() or found
        seq, _, _, content, result = found
        digest = content or result
        flow = ContentFlow(db, [digest]) if digest else ContentFlow(db, [], seq)
        later = (each for each in flow.exposures() if each.seq > after)
        page = list(itertools.islice(later, _READERS_A_PAGE + 1))
        shown = page[:_READERS_A_PAGE]
        return ReaderPage(
            lookups.item_of(db, seq),
            content,
            [_reader(db, each) for each in shown],
            next=shown[-1].seq if len(page) > len(shown) else None,
        )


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


@query(name="console_find")
def find(store: Store, *, text: str) -> Matches:
    """The action, the run and the content that an id or a hash may stand for."""
    with store.read() as view:
        is_number = text.isascii() and text.isdecimal() and len(text) < 19
        action = view.index.find_action(int(text)) if is_number else None
        run = view.index.find_run(text) if text.isprintable() else None
    content = None if action or run else _find_content(store, text)
    return Matches(action.id if action else None, run.id if run else None, content)


def _find_content(store: Store, text: str) -> int | None:
    """The last record that holds the content with this context id, plain SHA-256 or digest."""
    searches = [("name = :key", schema.storable(text))]
    if _HASH.fullmatch(text):
        conditions = (schema.HAS_CONTENT_HASH, schema.HAS_RESULT_HASH)
        searches += itertools.product(conditions, _digests(store, text))
    with open_index(store) as db:
        for condition, key in searches:
            sql = f"SELECT seq FROM items WHERE {condition} ORDER BY seq DESC LIMIT 1"
            if found := db.execute(sql, {"key": key}).fetchone():
                return int(found[0])
    return None


def _digests(store: Store, given: str | list[str]) -> list[str]:
    """A hash is either a plain SHA-256 or a record's digest, so both readings are looked for."""
    hashes = given if isinstance(given, list) else [given]
    matches = [_HASH.fullmatch(each) for each in hashes[:_MAX_HASHES] if isinstance(each, str)]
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
    first_in_tree = {each.root: each.seq for each in reversed(exposures)}
    is_read: dict[int, bool] = {}
    for tree in first_in_tree.items():
        is_read.update(db.execute(f"SELECT action, code = 'read' {_CALLS_AFTER}", tree))
    shown = heapq.nsmallest(limit, is_read, key=lambda action: (is_read[action], action))
    writes = len(is_read) - sum(is_read.values())
    return ContentTrace(
        [_input(db, seq) for seq in sorted(flow.origins)[:limit]],
        [_exposed_run(db, each) for each in exposures[:limit]],
        [lookups.action_of(db, action) for action in shown],
        ContentTotals(len(flow.origins), len(exposures), len(is_read), writes),
    )


def _exposed_run(db: sqlite3.Connection, exposure: Exposure) -> ExposedRun:
    run = lookups.fields_of(lookups.run_of(db, exposure.run_id))
    saw = lookups.item_of(db, exposure.seq)
    return ExposedRun(**run, saw=saw, through_action=exposure.through_action)


def _reader(db: sqlite3.Connection, exposure: Exposure) -> Reader:
    calls: list[int] = []
    for effect in (schema.WRITE, "code = 'read'"):
        sql = f"SELECT DISTINCT action {_CALLS_AFTER} AND {effect} ORDER BY seq LIMIT ?"
        room = _ACTIONS_A_READER + 1 - len(calls)
        calls += [action for (action,) in db.execute(sql, (exposure.root, exposure.seq, room))]
    return Reader(
        **lookups.fields_of(_exposed_run(db, exposure)),
        actions=[lookups.action_of(db, action) for action in sorted(calls[:_ACTIONS_A_READER])],
        more=len(calls) > _ACTIONS_A_READER,
    )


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
        [_input(db, seq) for seq in sorted(own[:limit])],
        [_input(db, seq) for seq in sorted(others[:limit])],
        ActionTotals(len(own), len(others)),
    )


def _input(db: sqlite3.Connection, seq: int) -> Input:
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
