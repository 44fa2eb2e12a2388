"""Finds the actions, runs and contents that a name or a hash may stand for."""

import re
import sqlite3

import attrs

from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries import provenance
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import lookups, open_index, schema
from wal_gateway.store import Store

CONTENTS_A_PAGE = 20
_SHORTENED = re.compile(r"(?:sha256:)?([0-9a-f]{6,63})(?:…|\.\.\.)?", re.IGNORECASE)
# Each step seeks the next distinct value, so a content's many copies are not read.
_DISTINCT = """
WITH RECURSIVE found(value) AS (
    SELECT (SELECT {value} FROM items WHERE {among} AND {value} >= :first ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT {value} FROM items WHERE {among} AND {value} > found.value ORDER BY 1 LIMIT 1)
    FROM found WHERE value IS NOT NULL
) SELECT (SELECT max(seq) FROM items WHERE {among_all} AND {value} = found.value AND {rest})
FROM found WHERE value IS NOT NULL
"""


@attrs.frozen
class Content:
    # The last record that holds it.
    item: lookups.Item
    digest: str


@attrs.frozen
class Matches:
    action_id: int | None
    run_id: str | None
    # One page of them, newest first.
    contents: list[Content]
    total: int


@query(name="console_find")
def find(
    store: Store, *, text: str = "", hashes: list[str] | None = None, page: int = 1
) -> Matches:
    """All that `text` may name, or the contents that have any of a file's `hashes`."""
    require_count("page", page, 1, 2**32)
    number = text.removeprefix("#")
    with store.read() as view:
        is_number = number.isascii() and number.isdecimal() and len(number) < 19
        action = view.index.find_action(int(number)) if is_number else None
        run = view.index.find_run(text) if text and text.isprintable() else None
    hashes = hashes or ([text] if provenance.HASH.fullmatch(text) else [])
    digests = provenance.digests_of(store, hashes) if hashes else []
    with open_index(store) as db:
        seqs = _named(db, text) if text else []
        if shortened := _SHORTENED.fullmatch(text):
            digests.append(f"sha256:{shortened[1].lower()}")
        for digest in digests:
            seqs += _beginning_with(db, "content_hash", digest)
            seqs += _beginning_with(db, "result_hash", digest)
        sql = "SELECT coalesce(content_hash, result_hash) FROM items WHERE seq = ?"
        last = {db.execute(sql, (seq,)).fetchone()[0]: seq for seq in sorted(seqs)}
        newest = sorted(last, key=last.__getitem__, reverse=True)
        shown = newest[(page - 1) * CONTENTS_A_PAGE :][:CONTENTS_A_PAGE]
        contents = [Content(lookups.item_of(db, last[digest]), digest) for digest in shown]
    total = len(last) + (action is not None) + (run is not None)
    return Matches(action.id if action else None, run.id if run else None, contents, total)


def _named(db: sqlite3.Connection, context_id: str) -> list[int]:
    among = "name = :name"
    sql = _DISTINCT.format(value="content_hash", among=among, among_all=among, rest="TRUE")
    return [seq for (seq,) in db.execute(sql, {"name": schema.storable(context_id), "first": ""})]


def _beginning_with(db: sqlite3.Connection, column: str, start: str) -> list[int]:
    value, has_one = f"substr({column}, 1, 16)", f"{column} IS NOT NULL"
    sql = _DISTINCT.format(
        value=value,
        among=f"{has_one} AND {value} < :first || 'g'",
        among_all=has_one,
        rest=f"instr({column}, :start) = 1",
    )
    return [seq for (seq,) in db.execute(sql, {"first": start[:16], "start": start}) if seq]
