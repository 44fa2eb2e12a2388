"""Consumers of the log: their cursors, and the deliveries that they owe.

One commit moves a cursor and records a delivery for each trigger that it has passed. A delivery
stays owed until it succeeds. It belongs to one owner at a time, and is free again when that owner
reports a failure or is found dead.
"""

import functools
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs

from wal_gateway.authority import triggers
from wal_gateway.authority.callers import AccessScope
from wal_gateway.authority.delivery_messages import Attempted, Delivery, Owe, Take, Taken
from wal_gateway.authority.triggers import Trigger
from wal_gateway.records import delivery_kinds as d
from wal_gateway.records.record import Record
from wal_gateway.store import Store, Transaction, View

T = TypeVar("T")
# The people who each get their own delivery of a trigger.
Recipients = Callable[[View, Trigger], Sequence[str]]

_SECOND = 10**6
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 300
# Past so many messages in a minute, the rest are folded into summaries.
FLOOD_MESSAGES = 10
SUMMARY_SECONDS, URGENT_SUMMARY_SECONDS = 30, 2
MOST_TRIGGERS = 100
# A cursor waits while its consumer owes so many. For a receiver, the backlog becomes a summary.
MOST_OWED: dict[d.Topic, int] = {"notices": FLOOD_MESSAGES, "requests": 1000, "answers": 1000}
# How many records are read at a time, and how far a cursor may trail with nothing to deliver.
_BATCH_RECORDS = 5000


@attrs.define
class Plan:
    """What a consumer is to do next. It is worked out in a view, away from the log's lock."""

    # The record of the cursor that it rests on.
    basis: int | None
    read_through: int
    is_behind: bool = False
    cursor: d.Cursor | None = None
    told: list[Trigger] = attrs.field(factory=list)
    new: list[d.Owed] = attrs.field(factory=list)
    has_free: bool = False

    @property
    def is_idle(self) -> bool:
        return self.cursor is None and not self.has_free


def cursors(view: View) -> list[d.Cursor]:
    return _marked(view, d.CURSOR, d.Cursor)


def owed(view: View, consumer: str) -> list[d.Owed]:
    return sorted(_marked(view, f"{d.DELIVERY}{consumer}:", d.Owed), key=lambda each: each.since)


def _marked(view: View, prefix: str, kind: type[T]) -> list[T]:
    bodies = (view.record(seq).body for seq in view.index.marks_with(prefix).values())
    return [body for body in bodies if isinstance(body, kind)]


def reach(cursor: d.Cursor) -> AccessScope:
    principals = None if cursor.principals is None else tuple(cursor.principals)
    return AccessScope(cursor.root, cursor.principal, principals)


class Needed:
    """The records that consumers have yet to read, or to tell of."""

    def __init__(self, view: View) -> None:
        self._view, self._cursors = view, cursors(view)
        deliveries = _marked(view, d.DELIVERY, d.Owed)
        self._owed = {Trigger.parse(text) for each in deliveries for text in each.triggers}

    def __contains__(self, record: Record) -> bool:
        for cursor in self._cursors:
            trigger = triggers.of_record(self._view, cursor.topic, reach(cursor), record)
            if trigger and (cursor.through < record.seq or trigger in self._owed):
                return True
        return False


def plan(
    store: Store, view: View, request: Take, access: AccessScope, recipients: Recipients | None
) -> Plan:
    is_alive, now = functools.cache(store.is_alive), view.reading().time
    basis, waiting = view.index.mark(d.CURSOR + request.consumer), owed(view, request.consumer)
    if basis is None and request.topic == "retries":
        return Plan(None, 0)
    if basis is None:
        principals = None if access.principals is None else [*access.principals]
        cursor = d.Cursor(request.consumer, request.topic, view.last_seq(), access.root)
        cursor.principal, cursor.principals = access.principal, principals
        found = triggers.standing(view, request.topic, access)
        made = Plan(None, cursor.through)
    else:
        stored = view.record(basis).body
        assert isinstance(stored, d.Cursor)
        cursor, found = stored, []
        made = Plan(basis, min(max(cursor.through, request.after), view.last_seq()))
    if recipients is not None:
        senders = [each for each in cursor.senders or () if each in view.index.owners()]
        if request.owner not in senders:
            made.cursor = cursor = attrs.evolve(cursor, senders=[*senders, request.owner])
    made.has_free = bool(_free(view, waiting, request, now, is_alive))
    if basis is not None and len(waiting) >= MOST_OWED.get(request.topic, 0):
        return made
    records = view.stored_after(made.read_through, _BATCH_RECORDS)
    found += triggers.in_stored(view, request.topic, access, records)
    through = records[-1][0] if records else made.read_through
    if basis is not None and len(found) > MOST_TRIGGERS:
        del found[MOST_TRIGGERS:]
        through = found[-1].number
    is_behind = len(records) == _BATCH_RECORDS or len(found) >= MOST_TRIGGERS
    groups = [[trigger] for trigger in found]
    if request.topic == "notices":
        if request.with_conditions:
            made.told = _untold(view, request.consumer, is_alive)[:MOST_TRIGGERS]
        folded = _fold([*found, *made.told], cursor, now, cannot_wait=is_behind or request.is_last)
        if folded is None:
            return made
        groups = folded
        cursor.recent = [*(cursor.recent or ()), *[now] * len(groups)][-FLOOD_MESSAGES:] or None
    made.read_through, made.is_behind = through, is_behind
    for group in groups:
        for recipient in [None] if recipients is None else recipients(view, group[0]):
            key = str(group[0]) if recipient is None else f"{group[0]}:{recipient}"
            made.new.append(d.Owed(request.consumer, key, [*map(str, group)], now, None, recipient))
    if groups or basis is None or through - cursor.through >= _BATCH_RECORDS:
        made.cursor = attrs.evolve(cursor, through=through)
    return made


def _untold(view: View, consumer: str, is_alive: Callable[[str], bool]) -> list[Trigger]:
    return [
        condition[0]
        for condition in triggers.conditions(view, is_alive)
        if not any(view.index.mark(f"{d.TOLD}{consumer}:{each}") for each in condition)
    ]


def _fold(
    found: list[Trigger], cursor: d.Cursor, now: int, *, cannot_wait: bool
) -> list[list[Trigger]] | None:
    """The triggers of each message. None if they are to wait for the next summary."""
    recent = [time for time in cursor.recent or () if 0 <= now - time < 60 * _SECOND]
    if not found or len(recent) + len(found) <= FLOOD_MESSAGES:
        return [[trigger] for trigger in found]
    is_urgent = any(trigger.kind not in ("requested", "expiring") for trigger in found)
    pause = (URGENT_SUMMARY_SECONDS if is_urgent else SUMMARY_SECONDS) * _SECOND
    if len(recent) == FLOOD_MESSAGES and now - recent[-1] < pause and not cannot_wait:
        return None
    return [found[at : at + MOST_TRIGGERS] for at in range(0, len(found), MOST_TRIGGERS)]


def _free(
    view: View, waiting: list[d.Owed], request: Take, now: int, is_alive: Callable[[str], bool]
) -> list[d.Owed]:
    """The deliveries that the asker may begin. Those of one tree of runs go one at a time."""

    def is_under_way(delivery: d.Owed) -> bool:
        # The asker may hold one that it never heard of, if the log's answer was lost.
        if delivery.owner == request.owner:
            return delivery.key in request.busy
        return delivery.owner is not None and is_alive(delivery.owner)

    def lane(delivery: d.Owed) -> str:
        if request.topic != "answers":
            return delivery.key
        action = view.index.action(Trigger.parse(delivery.triggers[0]).action_id)
        return view.index.run(action.run_id).root

    taken, found = {lane(each) for each in waiting if is_under_way(each)}, list[d.Owed]()
    for delivery in waiting:
        if len(found) < request.most and delivery.retry_at <= now and lane(delivery) not in taken:
            taken.add(lane(delivery))
            found.append(delivery)
    return found


def take(transaction: Transaction, request: Take, made: Plan) -> Taken:
    """Carry out a plan. The caller has recorded which owners are dead."""
    taken = Taken([], made.read_through, made.is_behind)
    if made.cursor is not None and transaction.index.mark(made.cursor.mark[0]) != made.basis:
        return Taken([], 0, is_behind=True)  # another process came first
    if made.cursor is not None:
        transaction.append(made.cursor)
    for trigger in made.told:
        transaction.append(d.Told(request.consumer, str(trigger)))
    waiting = [*owed(transaction, request.consumer), *made.new]
    is_alive = transaction.index.owners().__contains__
    mine = {
        each.key: each for each in _free(transaction, waiting, request, transaction.now, is_alive)
    }
    for delivery in mine.values():
        transaction.append(attrs.evolve(delivery, owner=request.owner))
        action_id = Trigger.parse(delivery.triggers[0]).action_id
        taken.deliveries.append(
            Delivery(delivery.key, delivery.triggers, action_id, delivery.recipient)
        )
    for delivery in made.new:
        if delivery.key not in mine:
            transaction.append(delivery)
    return taken


def owe(transaction: Transaction, request: Owe) -> None:
    """Record a delivery that its owner is about to make, so that another can if that one fails."""
    trigger = Trigger("requested", request.action_id, 0)
    key, now = str(trigger), transaction.now
    if transaction.index.mark(d.CURSOR + request.consumer) is None:
        transaction.append(d.Cursor(request.consumer, "retries", transaction.seq))
    transaction.append(d.Owed(request.consumer, key, [key], now, request.owner))


def record_attempt(transaction: Transaction, report: Attempted) -> None:
    seq = transaction.index.mark(f"{d.DELIVERY}{report.consumer}:{report.key}")
    delivery = None if seq is None else transaction.record(seq).body
    if not isinstance(delivery, d.Owed):
        return
    if report.error is None:
        transaction.append(d.Delivered(report.consumer, report.key))
    elif delivery.owner == report.owner:
        pause = FIRST_RETRY_SECONDS * 2 ** min(delivery.failures, 20) * random.uniform(1, 1.25)
        pause = min(max(pause, report.retry_after), LONGEST_RETRY_SECONDS)
        delivery.owner, delivery.error = None, report.error
        delivery.failures += 1
        delivery.retry_at = transaction.now + int(pause * _SECOND)
        transaction.append(delivery)


def forget(transaction: Transaction, consumer: str, by: str) -> None:
    for delivery in owed(transaction, consumer):
        transaction.append(d.Delivered(consumer, delivery.key))
    transaction.append(d.Forgotten(consumer, by))
