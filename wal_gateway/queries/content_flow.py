"""Follows content from where it came in to every run that it reached, at any depth."""

import heapq
import itertools
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from wal_gateway.queries.index import schema

_CHUNK = 64

# The sequences of items that are followed, each as a condition with one key.
_BY_SEQ = "seq = :key"
_OUTPUT_OF_TREE = "root = :key AND type IN ('action', 'result', 'withheld')"
_ANSWERS_OF_ACTION = f"action = :key AND {schema.ANSWER}"
# Only a declaration counts. Two tools that both return "ok" have shared nothing.
_DECLARATIONS = f"{schema.HAS_CONTENT_HASH} AND type = 'context'"
_ORIGINS = (_BY_SEQ, schema.HAS_CONTENT_HASH, schema.HAS_RESULT_HASH)


class Exposure(NamedTuple):
    """The first time that a run took in the content, or a result downstream of it."""

    seq: int
    run_id: str
    root: int
    # The downstream action whose result it was.
    through_action: int | None


class _Item(NamedTuple):
    seq: int
    run_id: str
    root: int
    type: str
    action: int
    content_hash: str | None
    is_taken_in: bool


class _Source(NamedTuple):
    condition: str
    key: int | str
    # The downstream action that led to it, or 0 for the content itself.
    through: int


class ContentFlow:
    """Reads items in the log's order, so the first runs are known before the rest are looked at.

    Give the content's digests, or the seq of a result that has none.
    """

    def __init__(self, db: sqlite3.Connection, digests: list[str], seq: int | None = None) -> None:
        self._db = db
        # The items that hold this very content, as far as `exposures` has come.
        self.origins: set[int] = set()
        # The tree whose output each downstream action was.
        self.tree_of_action: dict[int, int] = {}
        self._pending: list[tuple[int, int, int, _Item, _Source, bool]] = []
        self._order = itertools.count()
        self._followed: set[tuple[str, int | str, bool]] = set()
        self._trees: set[int] = set()
        self._runs: set[str] = set()
        self._has_result: set[int] = set()
        query = f"SELECT DISTINCT content_hash FROM items WHERE {schema.HAS_RESULT_HASH}"
        for digest in digests:
            self._follow(schema.HAS_RESULT_HASH, digest, 0)
            for (content,) in [(digest,), *db.execute(query, {"key": digest})]:
                self._follow(schema.HAS_CONTENT_HASH, content, 0)
        if seq is not None:
            self._follow(_BY_SEQ, seq, 0)

    @property
    def is_finished(self) -> bool:
        return not self._pending

    def exposures(self, most_steps: int | None = None) -> Iterator[Exposure]:
        for _ in itertools.islice(itertools.count(), most_steps):
            if self.is_finished:
                return
            item, source, ends_chunk = heapq.heappop(self._pending)[3:]
            if ends_chunk:
                self._fetch(source, item.seq)
            if not self._carries_content(item, source):
                continue
            # A tree's own results, coming back to it, tell of no new run.
            if item.run_id not in self._runs and not (source.through and item.root in self._trees):
                self._runs.add(item.run_id)
                self._trees.add(item.root)
                # A call that was under way counts too: its child run may have seen the content.
                self._follow(_OUTPUT_OF_TREE, item.root, item.seq)
                yield Exposure(item.seq, item.run_id, item.root, source.through or None)

    def _carries_content(self, item: _Item, source: _Source) -> bool:
        """Whether the item's run took the content in. This also follows where the item leads."""
        if source.condition == _OUTPUT_OF_TREE:
            self.tree_of_action.setdefault(item.action, item.root)
            self._follow(_ANSWERS_OF_ACTION, item.action, item.seq - 1, item.action)
            return False
        if source.condition in _ORIGINS:
            self.origins.add(item.seq)
            if item.action is not None:
                self._follow(_ANSWERS_OF_ACTION, item.action, item.seq)
        elif source.condition == _ANSWERS_OF_ACTION and source.through:
            if item.type != "repeat":
                self._has_result.add(item.action)
                if item.content_hash is not None:
                    self._follow(_DECLARATIONS, item.content_hash, item.seq, item.action)
            return item.is_taken_in and item.action in self._has_result
        return item.is_taken_in

    def _follow(self, condition: str, key: int | str, after: int, through: int = 0) -> None:
        if (condition, key, bool(through)) not in self._followed:
            self._followed.add((condition, key, bool(through)))
            self._fetch(_Source(condition, key, through), after)

    def _fetch(self, source: _Source, after: int) -> None:
        query = (
            f"SELECT seq, run, root, type, action, content_hash, {schema.TAKEN_IN} FROM items "
            f"WHERE {source.condition} AND seq > :after ORDER BY seq LIMIT {_CHUNK}"
        )
        rows = self._db.execute(query, {"key": source.key, "after": after})
        for place, row in enumerate(rows, 1):
            entry = (row[0], source.through, next(self._order), _Item(*row), source)
            heapq.heappush(self._pending, (*entry, place == _CHUNK))
