"""Leases show that owners without a lock file are alive. They are no part of the log.

Each store gives SQL two functions: `now_micros()`, the database's clock, and `serving_since()`.
Nobody could renew while the database was down, so every lease starts afresh when it comes back.
"""

from wal_gateway.store.schema import Connection

_LIVE = (
    "(renewed_at + micros > now_micros() "
    "OR now_micros() BETWEEN serving_since() AND serving_since() + micros)"
)


def grant(db: Connection, owner: str, seconds: float) -> None:
    revoke(db, owner)
    db.execute("INSERT INTO leases VALUES (?, now_micros(), ?)", (owner, int(seconds * 1e6)))


def renew(db: Connection, owner: str, seconds: float) -> bool:
    """A lease that has lapsed can be renewed until someone notices."""
    db.execute(
        "UPDATE leases SET renewed_at = now_micros(), micros = ? WHERE owner = ?",
        (int(seconds * 1e6), owner),
    )
    return _exists(db, owner)


def restart(db: Connection) -> None:
    """The clock has been set, so it says nothing about how long anyone has been silent."""
    db.execute("UPDATE leases SET renewed_at = now_micros()")


def revoke(db: Connection, owner: str) -> None:
    db.execute("DELETE FROM leases WHERE owner = ?", (owner,))


def revoke_if_lapsed(db: Connection, owner: str) -> bool:
    """False if a renewal came first: renewals do not wait for the log's lock."""
    db.execute(f"DELETE FROM leases WHERE owner = ? AND NOT {_LIVE}", (owner,))
    return not _exists(db, owner)


def holders(db: Connection) -> set[str]:
    return {owner for (owner,) in db.execute(f"SELECT owner FROM leases WHERE {_LIVE}").fetchall()}


def is_held(db: Connection, owner: str) -> bool:
    query = f"SELECT 1 FROM leases WHERE owner = ? AND {_LIVE}"
    return bool(db.execute(query, (owner,)).fetchall())


def _exists(db: Connection, owner: str) -> bool:
    return bool(db.execute("SELECT 1 FROM leases WHERE owner = ?", (owner,)).fetchall())


def clock(db: Connection) -> int:
    return int(db.execute("SELECT now_micros()").fetchall()[0][0])


def silent_since(db: Connection, moment: int) -> set[str]:
    """Nobody is silent since a moment that the clock has been set back from."""
    query = "SELECT owner FROM leases WHERE renewed_at < ?1 AND ?1 <= now_micros()"
    found = db.execute(query, (moment,))
    return {owner for (owner,) in found.fetchall()}
