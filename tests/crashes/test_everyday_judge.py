"""Each of the everyday judge's checks can fail, and its limits excuse only what they name."""

import collections

import pytest

from benchmarks.crashes.everyday.events import Event, Events
from benchmarks.crashes.everyday.judge import judge
from benchmarks.crashes.everyday.people import Caller
from benchmarks.crashes.everyday.tools import Deploy
from benchmarks.crashes.judge import LEAKED, MISREPORTED, OVERSPENT, REPEATED, STUCK, USURPED

ANN, BOB = Caller("ann", "named", "ann's"), Caller("bob", "named", "bob's")


def asks(number, caller=ANN, tool="notify", wording=0):
    call = caller.call(number, number, Deploy(), 0, tool, "A-17", wording)
    return Event("ask", number, call=call)


def acts(number, ending="doubtful", action=None):
    steps = (("enter", ""), ("effect", ""), ("leave", ending))
    return [Event(what, number, action or number, f"key-{number}", note) for what, note in steps]


def gets(number, note, *receipts):
    return Event("answer", number, 1, note=note, receipts=receipts)


APPROVED = [
    asks(1, tool="close_account"),
    gets(1, "ApprovalRequired"),
    Event("way out", 1, 1, note="approve"),
]
UNKNOWN, FAILED = [asks(1), *acts(1)], [asks(1), *acts(1, "failed")]
LEDGERS = {
    "a repeat": ([*UNKNOWN, asks(2), *acts(2)], REPEATED),
    "a reworded repeat": ([*UNKNOWN, asks(2, wording=1), *acts(2)], REPEATED),
    "a repeat of a failure": ([*FAILED, asks(2), *acts(2)], REPEATED),
    "an unknown action's repeat, hours later": (
        [*UNKNOWN, Event("wait"), asks(2, BOB), *acts(2)],
        REPEATED,
    ),
    "a failure reworded, which is a stated limit": ([*FAILED, asks(2, wording=1), *acts(2)], None),
    "one's own result": ([*UNKNOWN, asks(2), gets(2, "AlreadyDone", 1)], None),
    "another's result": ([*UNKNOWN, asks(2, BOB), gets(2, "AlreadyDone", 1)], LEAKED),
    "another's error text": ([*FAILED, asks(2, BOB), gets(2, "RecordedFailure", 1)], LEAKED),
    "a success that never was": ([asks(1), gets(1, "AlreadyDone")], MISREPORTED),
    "one's own approval": ([*APPROVED, asks(2, ANN, "close_account"), *acts(2, action=1)], None),
    "another's approval": ([*APPROVED, asks(2, BOB, "close_account"), *acts(2, action=1)], USURPED),
    "no approval": ([asks(1, tool="wire"), *acts(1)], OVERSPENT),
    "a way out that does not work": (
        [*APPROVED, asks(2, ANN, "close_account"), gets(2, "ApprovalRequired")],
        STUCK,
    ),
}


@pytest.mark.parametrize("ledger", LEDGERS)
def test_the_judge_rules_on(ledger, tmp_path):
    entries, promise = LEDGERS[ledger]
    events = Events(tmp_path / "events")
    for entry in entries:
        events.add(*entry)
    found = [kind for kind, _ in judge(events, collections.Counter())]
    events.close()
    assert found == [promise] * bool(promise)
