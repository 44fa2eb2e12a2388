"""Leases show that owners without a lock file are alive. They are no part of the log.

Each store gives SQL two functions: `now_micros()`, the database's clock, and `serving_since()`.
Nobody could renew while the database was down, so every lease starts afresh when it comes back.
"""

from wal_gateway.store.sql import Connection, column, scalar

_LIVE = (
    "(renewed_at + micros > now_micros() "
    "OR now_micros() BETWEEN serving_since() AND serving_since() + micros)"
)


class Leases:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def grant(self, owner: str, seconds: float) -> None:
        self.revoke(owner)
        self._db.execute(
            "INSERT INTO leases VALUES (?, now_micros(), ?)", (owner, int(seconds * 1e6))
        )

    def renew(self, owner: str, seconds: float) -> bool:
        """A lease that has lapsed can be renewed until someone notices."""
        self._db.execute(
            "UPDATE leases SET renewed_at = now_micros(), micros = ? WHERE owner = ?",
            (int(seconds * 1e6), owner),
        )
        return self._exists(owner)

    def restart(self) -> None:
        """The clock has been set, so it says nothing about how long anyone has been silent."""
        self._db.execute("UPDATE leases SET renewed_at = now_micros()")

    def revoke(self, owner: str) -> None:
        self._db.execute("DELETE FROM leases WHERE owner = ?", (owner,))

    def revoke_if_lapsed(self, owner: str) -> bool:
        """False if a renewal came first: renewals do not wait for the log's lock."""
        self._db.execute(f"DELETE FROM leases WHERE owner = ? AND NOT {_LIVE}", (owner,))
        return not self._exists(owner)

    def holders(self) -> set[str]:
        return {*column(self._db, f"SELECT owner FROM leases WHERE {_LIVE}")}

    def is_held(self, owner: str) -> bool:
        return bool(scalar(self._db, f"SELECT 1 FROM leases WHERE owner = ? AND {_LIVE}", owner))

    def _exists(self, owner: str) -> bool:
        return bool(scalar(self._db, "SELECT 1 FROM leases WHERE owner = ?", owner))

    def clock(self) -> int:
        return int(scalar(self._db, "SELECT now_micros()"))

    def silent_since(self, moment: int) -> set[str]:
        """Nobody is silent since a moment that the clock has been set back from."""
        query = "SELECT owner FROM leases WHERE renewed_at < ?1 AND ?1 <= now_micros()"
        return {*column(self._db, query, moment)}
