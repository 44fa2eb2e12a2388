"""What limits have been charged, as running totals.

The use of a window is the difference of two totals, so it costs two look-ups however many calls
it holds. Refunds are a series of their own, filed under the time of the charge that they undo:
they leave the window together with it.
"""

import decimal
import hashlib
from decimal import Decimal

from wal_gateway.records.record import compact_json
from wal_gateway.store.schema import Connection

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_END_OF_TIME = 2**62
# PostgreSQL cannot index a key of more than about 2,700 bytes.
_MAX_SERIES_BYTES = 1000
_SET = (
    "INSERT INTO totals VALUES (?, ?, ?) "
    "ON CONFLICT (series, at) DO UPDATE SET total = excluded.total"
)


def charge(db: Connection, limit: str, bucket: str, at: int, amount: Decimal) -> None:
    _add(db, _series("charged", limit, bucket), at, amount)


def refund(db: Connection, limit: str, bucket: str, charged_at: int, amount: Decimal) -> None:
    _add(db, _series("refunded", limit, bucket), charged_at, amount)


def used(db: Connection, limit: str, bucket: str, since: int | None) -> Decimal:
    charged = _sum_after(db, _series("charged", limit, bucket), since)
    return _EXACT.subtract(charged, _sum_after(db, _series("refunded", limit, bucket), since))


def redate(db: Connection, now: int) -> None:
    """Move all that is filed after `now` to then."""
    later = db.execute("SELECT series, total FROM totals WHERE at > ? ORDER BY at", (now,))
    newest = dict(later.fetchall())
    db.execute("DELETE FROM totals WHERE at > ?", (now,))
    db.executemany(_SET, [(series, now, total) for series, total in newest.items()])


def _series(side: str, limit: str, bucket: str) -> str:
    series = compact_json([limit, bucket, side])
    if len(series) > _MAX_SERIES_BYTES:
        return hashlib.sha256(series.encode()).hexdigest()
    return series


def _sum_after(db: Connection, series: str, since: int | None) -> Decimal:
    total = _total(db, series, _END_OF_TIME)
    if since is None or not total:
        return total
    return _EXACT.subtract(total, _total(db, series, max(since, 0)))


def _total(db: Connection, series: str, at: int) -> Decimal:
    found = db.execute(
        "SELECT total FROM totals WHERE series = ? AND at <= ? ORDER BY at DESC LIMIT 1",
        (series, at),
    ).fetchone()
    return Decimal(found[0] if found else 0)


def _add(db: Connection, series: str, at: int, amount: Decimal) -> None:
    later = db.execute("SELECT at, total FROM totals WHERE series = ? AND at > ?", (series, at))
    totals = [*later.fetchall(), (at, _total(db, series, at))]
    db.executemany(
        _SET,
        [(series, when, str(_EXACT.add(Decimal(total), amount))) for when, total in totals],
    )
