"""What limits have been charged, as running totals.

The use of a window is the difference of two totals, so it costs two look-ups however many calls
it holds. Refunds are a series of their own, filed under the time of the charge that they undo:
they leave the window together with it.
"""

import decimal
import hashlib
from decimal import Decimal

from wal_gateway.records.record import compact_json
from wal_gateway.store.index.lookups import Index

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_END_OF_TIME = 2**62
# PostgreSQL cannot index a key of more than about 2,700 bytes.
_MAX_SERIES_BYTES = 1000


def charge(index: Index, limit: str, bucket: str, at: int, amount: Decimal) -> None:
    _add(index, _series("charged", limit, bucket), at, amount)


def refund(index: Index, limit: str, bucket: str, charged_at: int, amount: Decimal) -> None:
    _add(index, _series("refunded", limit, bucket), charged_at, amount)


def used(index: Index, limit: str, bucket: str, since: int | None) -> Decimal:
    charged = _sum_after(index, _series("charged", limit, bucket), since)
    return _EXACT.subtract(charged, _sum_after(index, _series("refunded", limit, bucket), since))


def redate(index: Index, now: int) -> None:
    """Move all that is filed after `now` to then."""
    query = "SELECT series, at FROM totals WHERE at > ? ORDER BY at"
    for series, at in index.db.execute(query, (now,)).fetchall():
        index.totals.set((series, now), str(_total(index, series, at)))
        index.totals.remove((series, at))


def _series(side: str, limit: str, bucket: str) -> str:
    series = compact_json([limit, bucket, side])
    if len(series) > _MAX_SERIES_BYTES:
        return hashlib.sha256(series.encode()).hexdigest()
    return series


def _sum_after(index: Index, series: str, since: int | None) -> Decimal:
    total = _total(index, series, _END_OF_TIME)
    if since is None or not total:
        return total
    return _EXACT.subtract(total, _total(index, series, max(since, 0)))


def _total(index: Index, series: str, at: int) -> Decimal:
    link = index.totals.at_most((series, at))
    return Decimal(link.value if link.key[0] == series else 0)


def _add(index: Index, series: str, at: int, amount: Decimal) -> None:
    later = index.totals.between((series, at), (series, _END_OF_TIME))
    totals = [(link.key, link.value) for link in later]
    for key, total in (*totals, ((series, at), _total(index, series, at))):
        index.totals.set(key, str(_EXACT.add(Decimal(total), amount)))
