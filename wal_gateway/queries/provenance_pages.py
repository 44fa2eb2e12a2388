"""Provenance one step and one page at a time, at a cost that does not follow a run's length."""

import json
import re
import sqlite3

from wal_gateway.observe.event import Json
from wal_gateway.queries.lineage import (
    HANDED_OVER,
    LINEAGE,
    NotInLog,
    action_of,
    item_of,
    run_of,
    storable,
)
from wal_gateway.queries.run_index import RUN_INDEX
from wal_gateway.store import Store

READERS_A_PAGE = 10
_ACTIONS_A_READER = 12
# How many of a tree's items are looked through for what to show.
_WINDOW = 400
_TAKEN_IN = f"(type IN ('context', 'result') OR type = 'repeat' AND code IN {HANDED_OVER})"


def taken_in(store: Store, action_id: int, limit: int) -> Json:
    """What the action's tree of runs had taken in before it, oldest first.

    Where there is more than `limit`, labelled content has the first claim, then trusted context,
    and then the latest results.
    """
    with LINEAGE.up_to_date(store) as db:
        root = run_of(db, action_of(db, action_id)["run_id"])["root"]
        query = f"SELECT seq, {_TAKEN_IN} FROM items WHERE root = ? AND seq < ? ORDER BY seq DESC"
        window = db.execute(f"{query} LIMIT ?", (root, action_id, _WINDOW)).fetchall()
    labels: dict[int, list[str]] = {}
    with RUN_INDEX.up_to_date(store) as db:
        query = "SELECT seq, labels FROM notable WHERE root = ? AND trusted = ? AND seq < ? "
        for trusted in (False, True):
            found = db.execute(
                query + "ORDER BY seq DESC LIMIT ?", (root, trusted, action_id, limit + 1)
            )
            labels |= {seq: json.loads(its) for seq, its in found}
    with LINEAGE.up_to_date(store) as db:
        candidates = dict.fromkeys([*labels, *(seq for seq, is_taken_in in window if is_taken_in)])
        query = f"SELECT 1 FROM items WHERE seq = ? AND {_TAKEN_IN}"
        seqs = [seq for seq in candidates if db.execute(query, (seq,)).fetchall()]
        items = [item_of(db, seq) | {"labels": labels.get(seq, [])} for seq in sorted(seqs[:limit])]
    return {"items": items, "root": root, "more": len(seqs) > limit or len(window) == _WINDOW}


def readers(store: Store, seq: int, after: int) -> Json:
    """The trees of runs that took in the same content as the record `seq`, and what they did."""
    with LINEAGE.up_to_date(store) as db:
        query = "SELECT type, action, content_hash FROM items WHERE seq = ? AND type IN "
        found = db.execute(query + "('context', 'result', 'withheld', 'repeat')", (seq,)).fetchone()
        if found is None:
            raise NotInLog(f"Record {seq} is not content that a run took in.")
        type, action_id, content = found
        if type == "repeat":
            query = (
                "SELECT seq, content_hash FROM items WHERE action = ? AND seq < ? "
                "AND type IN ('result', 'withheld') ORDER BY seq DESC LIMIT 1"
            )
            seq, content = db.execute(query, (action_id, seq)).fetchone() or (seq, None)
        same = "SELECT seq FROM items WHERE content_hash = ?1 AND seq > ?2 AND type <> 'withheld'"
        replayed = f"SELECT seq FROM items WHERE action = ?1 AND seq > ?2 AND {_TAKEN_IN}"
        takings = sorted(
            {
                taking
                for query, key in ((same, content), (replayed, action_id))
                for (taking,) in db.execute(
                    f"{query} ORDER BY seq LIMIT {READERS_A_PAGE + 1}", (key, after)
                )
            }
        )
        trees: dict[str, Json] = {}
        for taking in takings[:READERS_A_PAGE]:
            saw = item_of(db, taking)
            run = run_of(db, saw["run_id"])
            if run["root"] not in trees:
                trees[run["root"]] = run | {"saw": saw} | _following(db, run["root"], taking)
        return {
            "item": item_of(db, seq),
            "content_hash": content,
            "readers": list(trees.values()),
            "next": takings[READERS_A_PAGE - 1] if len(takings) > READERS_A_PAGE else None,
        }


def find_content(store: Store, text: str) -> int | None:
    """A record that holds the content with this context id, plain SHA-256 or digest."""
    searches = [("name", storable(text))]
    if digits := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})(\s.*)?", text.lower()):
        searches += [
            ("content_hash", store.keys().digest(bytes.fromhex(digits[1]))),
            ("content_hash", f"sha256:{digits[1]}"),
            ("result_hash", f"sha256:{digits[1]}"),
        ]
    with LINEAGE.up_to_date(store) as db:
        for column, value in searches:
            query = f"SELECT seq FROM items WHERE {column} = ? ORDER BY seq DESC LIMIT 1"
            if found := db.execute(query, (value,)).fetchone():
                return int(found[0])
    return None


def _following(db: sqlite3.Connection, root: str, seq: int) -> Json:
    """Where there are too many to show, writes have the first claim."""
    query = (
        "SELECT call.action, intent.code = 'read' FROM items call "
        "JOIN items intent ON intent.seq = call.action WHERE call.root = ? AND call.seq > ? "
        "AND call.type IN ('action', 'adopted') ORDER BY call.seq LIMIT ?"
    )
    reads = dict(db.execute(query, (root, seq, _WINDOW)))
    shown = sorted(reads, key=reads.__getitem__)[:_ACTIONS_A_READER]
    return {
        "actions": [action_of(db, action) for action in sorted(shown)],
        "more": len(reads) > len(shown),
    }
