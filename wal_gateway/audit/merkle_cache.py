"""The Merkle tree over a store's records, as a cache that nothing trusts.

Hashes are kept in tiles of 256: those of level 0 are leaves, and each hash of a higher level is
the root of a full tile below. That costs 32 bytes a record.
"""

import contextlib
import functools
import sqlite3
from collections.abc import Callable
from typing import TypeVar

from wal_gateway.audit import merkle
from wal_gateway.audit.merkle import HASH_BYTES
from wal_gateway.audit.problems import Problem, Progress
from wal_gateway.records.record import leaf_hash
from wal_gateway.store import Store
from wal_gateway.store.derived_index import derived_index, discard

T = TypeVar("T")

_NAME = "merkle-1"
_SCHEMA = "CREATE TABLE tiles (level INTEGER, tile INTEGER, hashes BLOB, PRIMARY KEY (level, tile))"
_TILE_HEIGHT = 8
_TILE_HASHES = 1 << _TILE_HEIGHT


class Tree:
    def __init__(self, db: sqlite3.Connection, size: int) -> None:
        self.size = size
        self._db = db
        self.subtrees: merkle.Subtrees = functools.lru_cache(1 << 14)(self._subtree)

    def root(self, size: int) -> bytes:
        return merkle.frontier_at(self.subtrees, size).root()

    def _subtree(self, height: int, position: int) -> bytes:
        level, above_level = divmod(height, _TILE_HEIGHT)
        if above_level:
            left, right = (self.subtrees(height - 1, 2 * position + side) for side in (0, 1))
            return merkle.node_hash(left, right)
        tile, offset = divmod(position, _TILE_HASHES)
        return _tile(self._db, level, tile)[offset * HASH_BYTES :][:HASH_BYTES]


def with_tree(store: Store, use: Callable[[Tree], T], progress: Progress) -> T:
    """`use` checks all that it takes from the tree, and raises `Problem` if that fails.

    A fault may be the cache's own, so it counts only if it outlasts a rebuild.
    """

    def attempt() -> T:
        with derived_index(store, _NAME, _SCHEMA, _absorb, progress) as (db, covered):
            return use(Tree(db, covered))

    # A TypeError comes of a cell that has lost its row or its type.
    with contextlib.suppress(Problem, sqlite3.DatabaseError, TypeError):
        return attempt()
    discard(store, _NAME)
    return attempt()


def catch_up(store: Store, progress: Progress) -> None:
    with_tree(store, lambda tree: None, progress)


def _absorb(db: sqlite3.Connection, batch: list[tuple[int, bytes]]) -> None:
    _extend(db, 0, batch[0][0] - 1, b"".join(leaf_hash(raw) for _, raw in batch))


def _extend(db: sqlite3.Connection, level: int, position: int, hashes: bytes) -> None:
    tile, width = position // _TILE_HASHES, _TILE_HASHES * HASH_BYTES
    hashes = _tile(db, level, tile) + hashes
    for number, start in enumerate(range(0, len(hashes), width), start=tile):
        some = hashes[start : start + width]
        db.execute("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?)", (level, number, some))
        if len(some) == width:
            root = merkle.root_of(some[i : i + HASH_BYTES] for i in range(0, width, HASH_BYTES))
            _extend(db, level + 1, number, root)


def _tile(db: sqlite3.Connection, level: int, tile: int) -> bytes:
    query = "SELECT CAST(hashes AS BLOB) FROM tiles WHERE level = ? AND tile = ?"
    return b"".join(hashes for (hashes,) in db.execute(query, (level, tile)).fetchall())
