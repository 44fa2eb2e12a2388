"""Queries about consumers: how far each has come, and dropping one."""

import attrs

from wal_gateway.authority import deliveries, triggers
from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.catalog import query
from wal_gateway.records import delivery_kinds
from wal_gateway.store import Store, View

# A consumer that has left something alone for so long is taken to have no process.
STALLED_MICROS = 120 * 10**6
# A hook may run a whole turn of a conversation, so it gets longer.
OVERDUE_MICROS = 600 * 10**6


@attrs.frozen
class Overdue:
    """A delivery that a live process began long ago, and has not ended."""

    action_id: int
    since: str


@attrs.frozen
class ConsumerStatus:
    name: str
    # The last record that its cursor has passed.
    through: int
    # Deliveries that have yet to succeed, and how many of them have failed.
    owed: int
    failing: int
    error: str | None
    # When the oldest thing happened that it has yet to deliver.
    waiting_since: str | None
    # Something has waited for it, and no process has taken that up.
    stalled: bool
    overdue: list[Overdue]

    @property
    def needs_attention(self) -> bool:
        return bool(self.failing or self.stalled or self.overdue)


def consumer_statuses(store: Store, view: View) -> list[ConsumerStatus]:
    found = [_status(store, view, cursor) for cursor in deliveries.cursors(view)]
    return sorted(found, key=lambda each: each.name)


def _status(store: Store, view: View, cursor: delivery_kinds.Cursor) -> ConsumerStatus:
    owed, now = deliveries.owed(view, cursor.consumer), view.reading()
    standing = triggers.standing(view, cursor.topic, deliveries.reach(cursor))
    unread = [view.record(each.number).time for each in standing if each.number > cursor.through]
    busy = {each.key for each in owed if each.owner is not None and store.is_alive(each.owner)}
    due = [max(each.since, each.retry_at) for each in owed if each.key not in busy]
    if len(owed) < deliveries.MOST_OWED.get(cursor.topic, 0):  # or else its cursor waits for those
        due += unread
    failing = [each for each in owed if each.failures]
    since = min([*unread, *(each.since for each in owed)], default=None)
    return ConsumerStatus(
        cursor.consumer,
        cursor.through,
        len(owed),
        len(failing),
        max(failing, key=lambda each: each.retry_at).error if failing else None,
        None if since is None else timestamp(since - now.lead),
        now.time - min(due, default=now.time) > STALLED_MICROS,
        [
            Overdue(triggers.Trigger.parse(each.triggers[0]).action_id, timestamp(began - now.lead))
            for each in owed
            if each.key in busy and now.time - (began := _began(view, each)) > OVERDUE_MICROS
        ],
    )


def _began(view: View, delivery: delivery_kinds.Owed) -> int:
    """Its latest record is the one that gave it to its owner."""
    seq = view.index.mark(delivery.mark[0])
    assert seq is not None
    return view.record(seq).time


@query()
def forget_consumer(store: Store, *, name: str, by: str) -> ConsumerStatus:
    """Drop a consumer's cursor and all that it owes. One that still runs begins afresh."""
    with store.read() as view:
        found = [each for each in consumer_statuses(store, view) if each.name == name]
    if not found:
        raise GatewayError("This log has no such consumer. `wal-gateway status` lists them.")
    run_sync(store.transact(lambda t: deliveries.forget(t, name, by), SYNC))
    return found[0]
