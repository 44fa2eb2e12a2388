"""Reading the log as events, a page at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from wal_gateway.errors import GatewayError, LogUnavailable
from wal_gateway.observe import pseudonyms
from wal_gateway.observe.event import Json
from wal_gateway.observe.paging import read_pages
from wal_gateway.observe.record_to_event import Translator, parse
from wal_gateway.store import Store
from wal_gateway.store.transaction import DamagedRecord

MAX_PAGE = 5000
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

Batch = list[tuple[int, bytes]]


def head(store: Store) -> int:
    with store.read() as view:
        return view.last_seq()


def page(store: Store, translator: Translator, after: int, limit: int) -> Json:
    """Consecutive events. What retention removed just before them is `missing`, and
    `needs` then names the archive that has it."""
    found = _lazy_page(store, translator, after, limit)
    return found | {"events": list(found["events"])}


def _lazy_page(store: Store, translator: Translator, after: int, limit: int) -> Json:
    require_count("after", after, 0, 2**62)
    require_count("limit", limit, 1, MAX_PAGE)
    last = head(store)
    batch, needs = _records(store, after, limit, last)
    if batch and batch[-1][0] - batch[0][0] >= len(batch):
        batch = [row for place, row in enumerate(batch) if row[0] == batch[0][0] + place]
    first = batch[0][0] if batch else max(last, after) + 1
    return {
        "missing": {"first": after + 1, "last": first - 1} if first > after + 1 else None,
        "needs": needs,
        "events": _translating(translator, batch),
        "next": first - 1 + len(batch),
        "head": last,
    }


def pages(store: Store, translator: Translator) -> Iterator[Json]:
    """The whole log, as far as it goes now.

    Each page's `events` is an iterator. A list's worth at a time keeps the garbage collector busy.
    """
    return read_pages(functools.partial(_lazy_page, store, translator), 0, head(store))


def _translating(translator: Translator, batch: Iterable[tuple[int, bytes]]) -> Iterator[Json]:
    for seq, raw in batch:
        try:
            yield translator.event(parse(raw))
        except _MALFORMED as error:
            raise DamagedRecord(seq, f"it gives no event ({error!r})") from error


def keyed_translator(store: Store, show_names: bool) -> Translator:
    return Translator(pseudonyms.keyed(store.keys()), show_names=show_names)


def require_count(name: str, value: Any, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise GatewayError(f"{name} is a whole number from {least:,} to {most:,}.")


def of_actions(store: Store, action_ids: list[int], show_names: bool) -> list[list[Json]]:
    """Each action's events, oldest first."""
    translator = keyed_translator(store, show_names)
    with store.read() as view:
        records = [view.records_of(action_id) for action_id in action_ids]
    return [list(_translating(translator, [(r.seq, r.raw) for r in each])) for each in records]


def _records(store: Store, after: int, limit: int, last: int) -> tuple[Batch, str | None]:
    needs = None
    while True:
        try:
            batch = next(store.batches_after(after, min(after + limit, last)), [])
            return (batch or next(store.batches_after(after, last), []))[:limit], needs
        except LogUnavailable as error:
            available = getattr(error, "first_available_seq", 0)
            if available <= after + 1:
                raise
            after, needs = available - 1, needs or str(error)
