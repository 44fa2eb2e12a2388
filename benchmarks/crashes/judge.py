"""Holding a log, and all that its gateways said, to the ledger."""

import collections
import math
import threading
from collections.abc import Iterator
from typing import Any

from sites import die, in_child, status_of

from wal_gateway import GatewayError
from wal_gateway.audit.verify import verify

from . import shop
from .ledger import SUCCESSES, Ledger
from .lives import PRINCIPAL
from .places import Place

UNRECORDED = "an effect without a synced record"
REPEATED = "a write repeated blindly"
MISREPORTED = "a wrong not_started or completed"
LOST = "an acknowledged record lost"
OVERSPENT = "a limit or approval spent twice"
LEAKED = "another caller's result"
USURPED = "another caller's approval"
STUCK = "an action stuck with no way out"
BROKEN = "a process that failed, or a log that does not verify"
MISREAD = "an input that ends in neither a result nor one of our errors"
PROMISES = (
    UNRECORDED,
    REPEATED,
    MISREPORTED,
    LOST,
    OVERSPENT,
    LEAKED,
    USURPED,
    STUCK,
    BROKEN,
    MISREAD,
)

_CLEARING_SECONDS = 120

Violation = tuple[str, str]


class Log:
    """What the judge needs of the records. It reads them as plain JSON, and uses no index."""

    def __init__(self, records: list[dict[str, Any]]) -> None:
        self.intents = {r["seq"]: r for r in records if r["kind"] == "tool.intent"}
        # By idempotency key, as a log that has lost records gives their action ids out again.
        self.records = collections.defaultdict(list)
        for record in records:
            if intent := self.intents.get(record.get("action_id")):
                self.records[intent["idempotency_key"]].append(record)

    def has(self, key: str, kind: str, **fields: object) -> bool:
        wanted = {"kind": kind, **fields}.items()
        return any(wanted <= record.items() for record in self.records[key])

    def has_success(self, key: str) -> bool:
        return any(
            record.get("outcome") == "succeeded" or record.get("verdict") == "applied"
            for record in self.records[key]
        )


def judge(place: Place, tally: collections.Counter[str]) -> list[Violation]:
    """Every process of the place must have ended."""
    ledger = place.ledger.read()
    tally["effects"] += len(ledger.applied)
    tally.update(f"answers: {entry.note}" for entry in ledger.entries if entry.what == "answer")
    found, asked = [], len(ledger.entries)
    try:
        # Before the clearing up, which would write again some of what had been lost.
        left = Log(place.records() if any(e.key or e.action for e in ledger.entries) else [])
        found += _check_records(ledger, left)
        if status := status_of(in_child(lambda: _clear_up(place))):
            found.append((STUCK, f"clearing up ended with status {status}"))
        with place.store() as store:
            verify(store)
        records = place.records()
    except GatewayError as error:
        return [*found, (BROKEN, str(error))]
    ledger.read()
    tally["records"] += len(records)
    tally["actions cut off"] += sum(record["kind"] == "recovery.lost" for record in records)
    tally.update(f"records: {r['kind']}" for r in records if r["kind"].startswith("retention."))
    tally["claims checked"] += sum(entry.what == "claim" for entry in ledger.entries)
    found += [
        *_check_repeats(ledger),
        *_check_claims(ledger),
        *_check_spending(ledger, Log(records)),
    ]
    found += [(STUCK, f"it never got an end: {ask}") for ask in ledger.unanswered.values()]
    for position, entry in enumerate(ledger.entries):
        if entry.what == "problem":
            found.append((BROKEN if position < asked else STUCK, entry.note))
    return found


def _clear_up(place: Place) -> None:
    """Using only what the manual offers, bring every action and every open call to an end."""
    deadline = threading.Timer(_CLEARING_SECONDS, die)
    deadline.daemon = True
    deadline.start()
    ledger = place.ledger
    with place.gateway() as gateway, place.operator() as operator:
        calm = shop.Shop(gateway, ledger, None, is_async=False)
        gateway.recover()
        for action in operator.actions():
            calm.claim(action, len(ledger.read().entries))
            if action.outcome in ("unknown", "failed") and action.tool != "look":
                shop.settle(operator, ledger, action)
        for _ in ("ask", "ask again once approved"):
            since = len(ledger.read().entries)
            for ask in list(ledger.unanswered.values()):
                with gateway.run(ask.note, PRINCIPAL):
                    calm.call(ask.tool, ask.order, ask.note)
            denied = {e.action for e in ledger.read().entries[since:] if e.note == "Denied"}
            waiting = operator.actions(disposition="awaiting_approval")
            for action in (*waiting, *map(operator.action, denied)):
                shop.approve(operator, ledger, action)
        for action in operator.actions():
            calm.claim(action, len(ledger.read().entries))
            is_held = action.state != "completed" and action.disposition == "none"
            if is_held or (action.outcome == "unknown" and action.disposition != "abandoned"):
                ledger.add("problem", note=f"{action.id} is {action.state}, {action.disposition}")
    if any(entry.what == "retain" for entry in ledger.entries):
        place.erase(seconds_old=0)
        place.archive(seconds_old=0)


def _check_records(ledger: Ledger, log: Log) -> Iterator[Violation]:
    for entry in ledger.entries:
        key = entry.key
        if entry.what == "enter":
            before = ("tool.intent", "policy.decision", "credential.resolved")
            started = log.has(key, "tool.started", attempt=entry.attempt)
            if not (started and all(log.has(key, kind) for kind in before)):
                yield UNRECORDED, f"{entry}"
        elif entry.what in ("ack", "claim"):
            if not log.has(key, entry.note if entry.what == "ack" else "tool.intent"):
                yield LOST, f"{entry}"
        elif entry.what == "answer":
            if entry.action is not None:
                intent = log.intents.get(entry.action, {})
                named = entry.tool, shop.target(entry.tool, entry.order)
                if (intent.get("tool"), intent.get("target")) != named:
                    yield LOST, f"{entry}"
                key = key or intent.get("idempotency_key", "")
            if entry.note in ("result", "AlreadyDone") and not log.has_success(key):
                yield LOST, f"{entry}"


def _check_repeats(ledger: Ledger) -> Iterator[Violation]:
    calls: dict[str, tuple[str, str]] = {}
    # For each call: the key of an attempt that nobody has checked, and of the effect that stands.
    unchecked: dict[tuple[str, str], str] = {}
    standing: dict[tuple[str, str], str] = {}
    for position, entry in enumerate(ledger.entries):
        key, effect = entry.key, shop.OPTIONS.get(entry.tool, {}).get("effect", "write")
        if entry.what == "enter":
            calls[key] = entry.tool, key if entry.tool == shop.APPROVED else entry.order
        call = calls.get(key)
        if call is None or effect == "read" or ledger.stopped.get(key, math.inf) < position:
            continue
        if entry.what == "enter":
            is_harmless = effect == "idempotent" and unchecked.get(call) == key
            if call in unchecked and not is_harmless:
                yield REPEATED, f"nobody had checked the attempt before {entry}"
            unchecked[call] = key
        elif entry.what == "request":
            if call in standing and not (effect == "idempotent" and standing[call] == key):
                yield REPEATED, f"it took effect twice: {entry}"
            standing[call] = key
        elif entry.what in ("refuse", "look", "undo", "stop"):
            if unchecked.get(call) == key:
                del unchecked[call]
            if entry.what == "undo" and standing.get(call) == key:
                del standing[call]


def _check_claims(ledger: Ledger) -> Iterator[Violation]:
    """The gateway looked at some moment between `since` and the claim's own position."""
    # By key and action, since the retry of an idempotent call is a new action under the old key.
    entered: dict[tuple[str, int | None], int] = {}
    requested: dict[tuple[str, int | None], int] = {}
    for position, entry in enumerate(ledger.entries):
        key, since, own = entry.key, entry.since, (entry.key, entry.action)
        applied, undone = ledger.applied.get(key, math.inf), ledger.undone.get(key, math.inf)
        if entry.what == "enter":
            entered.setdefault(own, position)
        elif entry.what == "request" and applied <= position:
            requested.setdefault(own, position)
        elif entry.what == "claim":
            is_true = {
                "not_started": entered.get(own, math.inf) >= since,
                "succeeded": applied < position and undone >= since,
                "unknown": True,
                "failed": requested.get(own, math.inf) >= since or undone < position,
            }.get(entry.note, applied >= since or undone < position)
            if not is_true:
                yield MISREPORTED, f"{entry}"
        elif entry.what == "answer" and entry.note in SUCCESSES and key:
            effect = ledger.entries[applied] if applied < position else None
            if effect is None or (effect.tool, effect.order) != (entry.tool, entry.order):
                yield MISREPORTED, f"the result is of no effect of this call: {entry}"


def _check_spending(ledger: Ledger, log: Log) -> Iterator[Violation]:
    started = collections.Counter(
        intent["target"]
        for intent in log.intents.values()
        if intent["tool"] in shop.LIMITED and log.has(intent["idempotency_key"], "tool.started")
    )
    effects = collections.defaultdict(set)
    consents: set[str] = set()
    for entry in ledger.entries:
        till = shop.target(entry.tool, entry.order)
        if entry.what == "consent":
            consents.add(entry.key)
        elif entry.what == "enter" and entry.tool == shop.APPROVED:
            if entry.key not in consents or entry.attempt > 1:
                yield OVERSPENT, f"it has no approval of its own: {entry}"
        elif entry.what == "request" and entry.tool in shop.LIMITED and entry.key in ledger.applied:
            effects[till].add(entry.key)
            if len(effects[till]) > shop.TILL_LIMIT:
                yield OVERSPENT, f"it is past the limit: {entry}"
        elif entry.note == "LimitExceeded" and started[till] < shop.TILL_LIMIT:
            yield OVERSPENT, f"it was refused before the limit was reached: {entry}"
