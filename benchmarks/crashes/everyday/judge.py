"""Holding what callers got to the ledger. It reads no record, and asks the gateway nothing."""

import collections
from collections.abc import Iterator

import attrs

from ..judge import BROKEN, LEAKED, MISREPORTED, OVERSPENT, REPEATED, STUCK, USURPED, Violation
from .events import Call, Event, Events
from .people import HOLDS
from .tools import TOOLS

_TOOLS_ERRORS = ("Declined", "ValueError", "KeyError", "HTTPError", "TimeoutError", "Crash")
_EXPECTED = ("result", "ApprovalRequired", *HOLDS, *_TOOLS_ERRORS)
_EXPECTED += ("ConnectionRefusedError", "ConnectionResetError")


@attrs.define
class Attempt:
    """The latest attempt at one effect."""

    call: Call
    hour: int
    ending: str = "doubtful"  # or returned, failed, declined
    # Its success was found out afterwards.
    is_late: bool = False


def judge(events: Events, tally: collections.Counter[str]) -> list[Violation]:
    events.read()
    tally["effects"] += len(events.landed)
    for event in events.entries:
        if event.what == "answer":
            tally[f"answers: {event.note}"] += 1
        elif event.what == "way out":
            tally[f"ways out: {event.note}"] += 1
    return [
        *_check_effects(events, tally),
        *_check_answers(events),
        *_check_approvals(events),
        *_check_ways_out(events),
    ]


def _check_effects(events: Events, tally: collections.Counter[str]) -> Iterator[Violation]:
    attempts: dict[str, Attempt] = {}
    # By operation: the keys under which it took effect, and the texts that reached its tool.
    effects, texts = collections.defaultdict(list), collections.defaultdict(set)
    hour, sent_before = 0, 0
    for event in events.entries:
        call = events.calls.get(event.number)
        if event.what == "wait":
            hour += 1
        elif event.what == "enter":
            attempts[event.key] = Attempt(call, hour)
            sent_before = len(texts[call.operation])
            texts[call.operation].add(call.text)
        elif event.what == "leave":
            attempts[event.key].ending = event.note
        elif event.what == "found":
            attempts[event.key].is_late = True
        elif event.what == "effect" and TOOLS[call.tool].effect != "read":
            keys = effects[call.operation]
            if event.key in keys and TOOLS[call.tool].effect == "idempotent":
                continue
            limits = [
                stated_limit(attempts[key], call, hour, sent_before, events.delivered)
                for key in keys
            ]
            for place, other in enumerate(attempts[key].call for key in keys):
                # Recovery has made a new attempt for an earlier call, so the other is the repeat.
                if limits[place] is None and other.number > call.number:
                    unknown = Attempt(call, hour)
                    limits[place] = stated_limit(unknown, other, hour, 1, events.delivered)
            if None in limits:
                earlier = attempts[keys[limits.index(None)]]
                yield REPEATED, f"call {call.number} to {call.name}, {_contrast(earlier, call)}"
            elif limits:
                tally[f"second effects past a stated limit: {limits[-1]}"] += 1
            keys.append(event.key)


def stated_limit(
    earlier: Attempt, call: Call, hour: int, texts: int, delivered: set[int]
) -> str | None:
    """The limit, of those that the manual states, that lets `call` repeat an effect."""
    first, tool = earlier.call, TOOLS[call.tool]
    is_renamed = first.name not in (call.name, *call.formerly)
    if first.has_key and not is_renamed:
        return None
    was_unknown = earlier.ending == "doubtful"
    is_unknown = was_unknown and not earlier.is_late
    has_failed = earlier.ending in ("failed", "declined") and not earlier.is_late
    was_cut_off, is_reworded = first.turn not in delivered, first.text != call.text
    styles = {first.style, call.style}
    is_same_caller = first.principal == call.principal and (
        first.run == call.run or styles == {"implicit"} or ("named" not in styles and was_cut_off)
    )
    in_own_run = styles == {"named"} and first.run == call.run
    lasts = is_unknown and in_own_run if is_reworded else is_unknown or in_own_run
    limits = {
        "after an hour": earlier.hour < hour and not lasts,
        "a rename without formerly=": is_renamed
        and (is_reworded or not was_unknown or not tool.has_arguments),
        "another principal": first.principal != call.principal
        and (is_reworded or not was_unknown or tool.has_hidden_input),
        "reworded by another caller": is_reworded and not is_same_caller,
        "reworded after two texts": is_reworded and texts > 1,
        "reworded after a failure": is_reworded and earlier.ending in ("failed", "declined"),
        "a new secret after a failure": has_failed and first.secret != call.secret,
        "another caller after a failure": has_failed and not (is_same_caller or was_cut_off),
    }
    return next((limit for limit, applies in limits.items() if applies), None)


def _contrast(earlier: Attempt, call: Call) -> str:
    fields = ("principal", "run", "name", "has_key", "text", "secret")
    other = [name for name in fields if getattr(earlier.call, name) != getattr(call, name)]
    ending = earlier.ending + ", found applied" * earlier.is_late
    return f"{call.style}, repeats call {earlier.call.number} ({ending}); it differs in {other}"


def _check_answers(events: Events) -> Iterator[Violation]:
    applied: set[str] = set()
    actions: dict[int, str] = {}
    senders: dict[str, Call] = {}
    for event in events.entries:
        call = events.calls.get(event.number)
        if event.what == "problem":
            yield BROKEN, event.note
        elif event.what == "enter":
            actions[event.action] = event.key
            first = senders.setdefault(event.idempotency_key or event.key, call)
            if first.user != call.user and TOOLS[call.tool].has_hidden_input:
                yield LEAKED, f"{_who(call)} sent the idempotency key of {_who(first)}"
        elif event.what == "effect":
            applied.add(event.key)
        elif event.what == "answer":
            if event.note not in _EXPECTED:
                yield BROKEN, f"call {call.number} raised {event.note}"
            makers = [events.calls[number] for number in event.receipts]
            for maker in makers:
                if not _may_share(maker, call):
                    yield LEAKED, f"{_who(call)} got in {event.note} what {_who(maker)} was sent"
            if event.note == "result" and [each.operation for each in makers] != [call.operation]:
                yield MISREPORTED, f"call {call.number} returned the result of no effect of its own"
            if event.note == "AlreadyDone" and actions.get(event.action) not in applied:
                yield MISREPORTED, f"call {call.number} was told of an effect that there was not"


def _check_approvals(events: Events) -> Iterator[Violation]:
    """An approval belongs to the caller who was first told to wait for it."""
    askers: dict[int, Call] = {}
    unspent: set[int] = set()
    for event in events.entries:
        call = events.calls.get(event.number)
        if event.what == "answer" and event.note == "ApprovalRequired":
            askers.setdefault(event.action, call)
        elif event.what == "way out" and event.note == "approve":
            unspent.add(event.action)
        elif event.what == "way out" and event.note == "reject":
            unspent.discard(event.action)
        elif event.what == "enter" and TOOLS[call.tool].needs_approval:
            if event.action not in unspent:
                yield OVERSPENT, f"call {call.number} ran with no approval"
                continue
            unspent.remove(event.action)
            asker = askers.get(event.action, call)
            # Nothing tells such calls apart, and whoever makes one does just what was approved.
            is_one_call = (
                "named" not in (asker.style, call.style)
                and asker.principal == call.principal
                and not TOOLS[call.tool].has_hidden_input
            )
            if not (is_one_call or _may_share(asker, call)):
                yield USURPED, f"{_who(call)} spent the approval of {_who(asker)}"


def _check_ways_out(events: Events) -> Iterator[Violation]:
    """Once its way out is taken, a hold does not come back."""
    answers: dict[int, Event] = {}
    taken: dict[tuple[int, int, str], str] = {}
    for event in events.entries:
        call = events.calls.get(event.number)
        if event.what == "stuck":
            yield STUCK, f"call {event.number}, action {event.action}: {event.note}"
        elif event.what == "way out" and event.note == "reject":
            taken = {hold: way for hold, way in taken.items() if hold[1] != event.action}
        elif event.what == "way out" and event.note in ("approve", "resolve as not applied"):
            taken[call.operation, event.action, answers[event.number].note] = event.note
        elif event.what == "answer":
            answers[event.number] = event
            if way := taken.get((call.operation, event.action, event.note)):
                yield STUCK, f"call {call.number} got {event.note} again after `{way}`"


def _may_share(one: Call, other: Call) -> bool:
    return (one.user, one.secret) == (other.user, other.secret)


def _who(call: Call) -> str:
    return f"{call.user} ({call.style}, call {call.number} to {call.name})"
