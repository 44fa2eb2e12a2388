"""Where content came in and what followed it, and what stood behind an action."""

import heapq
import re
import sqlite3

from wal_gateway.errors import GatewayError
from wal_gateway.observe.event import Json
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.lineage import (
    HANDED_OVER,
    LINEAGE,
    MAX_LIMIT,
    action_of,
    item_of,
    run_of,
    storable,
)
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress
from wal_gateway.store.keyfile import MissingKeys

_MAX_HASHES = 64
# What follows the digits is the rest of a line from sha256sum.
_HASH = re.compile(r"\s*\\?(sha256:)?([0-9a-f]{64})(\s.*)?", re.IGNORECASE | re.DOTALL)
_TAKEN_IN = f"(type IN ('context', 'result') OR type = 'repeat' AND code IN {HANDED_OVER})"
_RESULT = "type IN ('result', 'withheld')"


def trace(
    store: Store,
    *,
    id: str | None = None,
    hash: str | list[str] | None = None,
    action: int | None = None,
    limit: int = 1000,
    progress: Progress | None = None,
) -> Json:
    """Give a context's `id`, a content's `hash`, or an `action`. docs/incident.md has the answers.

    Each list holds at most `limit` entries, and `totals` says how many there are.
    """
    if [id, hash, action].count(None) != 2:
        raise GatewayError("Trace one thing: a context's id, a hash, a file or an action.")
    require_count("limit", limit, 1, MAX_LIMIT)
    if action is not None:
        require_count("action", action, 1, 2**62)
    elif not isinstance(id, str | None):
        raise GatewayError("id is the text that was given to add_context.")
    digests = [] if hash is None else _digests(store, hash)
    with LINEAGE.up_to_date(store, progress) as db:
        if action is not None:
            return _behind(db, action, limit)
        if id is not None:
            query = "SELECT DISTINCT content_hash FROM items WHERE name = ?"
            digests = [digest for (digest,) in db.execute(query, (storable(id),))]
        return _Spread(db, digests).answer(limit)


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


class _Spread:
    """Follows content from tree to tree, earliest first, so that each tree is searched once."""

    def __init__(self, db: sqlite3.Connection, digests: list[str]) -> None:
        self._db = db
        self._origins = sorted(self._carriers(digests))
        # Each is an item that a run took in, and the downstream action whose result that was.
        self._pending: list[tuple[int, int]] = []
        self._exposed: dict[str, int] = {}
        self._runs: dict[str, tuple[int, int]] = {}
        self._followed: dict[str, int] = {}
        for seq, type, action in self._origins:
            if type != "withheld":
                heapq.heappush(self._pending, (seq, 0))
            if action is not None:
                self._follow_repeats(action, seq, 0)
        while self._pending:
            self._visit(*heapq.heappop(self._pending))

    def answer(self, limit: int) -> Json:
        db = self._db
        reads: dict[int, bool] = {}
        query = (
            "SELECT call.action, intent.code = 'read' FROM items call "
            "JOIN items intent ON intent.seq = call.action "
            "WHERE call.root = ? AND call.seq > ? AND call.type IN ('action', 'adopted')"
        )
        for exposure in self._exposed.items():
            reads.update(db.execute(query, exposure))
        shown = heapq.nsmallest(limit, reads, key=lambda action: (reads[action], action))
        return {
            "origins": [_with_producer(db, seq) for seq, _, _ in self._origins[:limit]],
            "runs": [
                run_of(db, run_id) | {"saw": item_of(db, seq), "through_action": through or None}
                for run_id, (seq, through) in list(self._runs.items())[:limit]
            ],
            "actions": [action_of(db, action) for action in shown],
            "totals": {
                "origins": len(self._origins),
                "runs": len(self._runs),
                "actions": len(reads),
                "writes": len(reads) - sum(reads.values()),
            },
        }

    def _carriers(self, digests: list[str]) -> set[tuple[int, str, int | None]]:
        """The items that hold this very content."""
        select = "SELECT seq, type, action, content_hash FROM items WHERE "
        results = [r for d in digests for r in self._db.execute(select + "result_hash = ?", (d,))]
        contents = {*digests, *(row[3] for row in results if row[3])}
        same = [r for d in contents for r in self._db.execute(select + "content_hash = ?", (d,))]
        return {row[:3] for row in results + same}

    def _visit(self, seq: int, through: int) -> None:
        query = "SELECT root, run FROM items WHERE seq = ?"
        root, run_id = self._db.execute(query, (seq,)).fetchone()
        # A tree's own results, coming back to it, tell of no new run.
        if not through or root not in self._exposed:
            self._runs.setdefault(run_id, (seq, through))
        if root in self._exposed:
            return
        self._exposed[root] = seq
        # A call that was under way counts too: a child run of its own may have seen the content.
        query = (
            f"SELECT seq, action, type, root, content_hash FROM items WHERE {_RESULT} AND seq > ?2 "
            "AND action IN (SELECT action FROM items WHERE root = ?1 AND seq > ?2 "
            "AND type IN ('action', 'result', 'withheld'))"
        )
        for result, action, type, taker, content in self._db.execute(query, (root, seq)).fetchall():
            if type == "result" and taker != root:
                heapq.heappush(self._pending, (result, action))
            self._follow_repeats(action, result, action)
            if content is not None:
                self._follow_content(content, result, action)

    def _follow_repeats(self, action: int, after: int, through: int) -> None:
        query = f"SELECT seq FROM items WHERE action = ? AND seq > ? AND {_TAKEN_IN}"
        for (seq,) in self._db.execute(query, (action, after)):
            heapq.heappush(self._pending, (seq, through))

    def _follow_content(self, content: str, after: int, through: int) -> None:
        """Only a declaration counts. Two tools that both return "ok" have shared nothing."""
        until = self._followed.get(content, 2**62)
        if after < until:
            self._followed[content] = after
            query = (
                "SELECT seq FROM items WHERE content_hash = ? AND seq > ? AND seq < ? "
                "AND type = 'context'"
            )
            for (seq,) in self._db.execute(query, (content, after, until)):
                heapq.heappush(self._pending, (seq, through))


def _behind(db: sqlite3.Connection, action_id: int, limit: int) -> Json:
    action = action_of(db, action_id)
    runs = [run_of(db, action["run_id"])]
    while runs[-1]["parent_run"] is not None:
        runs.append(run_of(db, runs[-1]["parent_run"]))
    enclosing = {run["run_id"] for run in runs}
    own: list[int] = []
    others: list[int] = []
    # Declared content comes first, so that a long run's results cannot crowd it out.
    query = f"SELECT seq, run FROM items WHERE root = ? AND seq < ? AND {_TAKEN_IN}"
    order = " ORDER BY type <> 'context', seq DESC"
    for seq, run_id in db.execute(query + order, (runs[0]["root"], action_id)):
        (own if run_id in enclosing else others).append(seq)
    return {
        "action": action,
        "runs": runs,
        "context": [_with_producer(db, seq) for seq in sorted(own[:limit])],
        "elsewhere_in_tree": [_with_producer(db, seq) for seq in sorted(others[:limit])],
        "totals": {"context": len(own), "elsewhere_in_tree": len(others)},
    }


def _with_producer(db: sqlite3.Connection, seq: int) -> Json:
    """Declared content may be the result of an earlier action, in any run."""
    item = item_of(db, seq)
    if item["type"] == "context":
        query = (
            f"SELECT action FROM items WHERE content_hash = ? AND seq < ? AND {_RESULT} "
            "ORDER BY seq DESC LIMIT 1"
        )
        found = db.execute(query, (item["content_hash"], seq)).fetchone()
        item["produced_by"] = found and found[0]
    return item
