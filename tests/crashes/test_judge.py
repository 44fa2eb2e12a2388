"""Each of the judge's checks can fail: here the ledger says what the log must not allow."""

import collections
import random

import pytest

from benchmarks.crashes import judge, shop
from benchmarks.crashes.lives import PRINCIPAL
from benchmarks.crashes.places import Place

CHANGES = {
    "nothing": (lambda paid: [], None),
    "an unrecorded attempt": (lambda paid: [paid._replace(attempt=2)], judge.UNRECORDED),
    "an unchecked repeat": (lambda paid: [paid], judge.REPEATED),
    "a second effect": (lambda paid: [paid._replace(what="request")], judge.REPEATED),
    "a success that was undone": (lambda paid: [paid._replace(what="undo")], judge.MISREPORTED),
    "a wrong not_started": (
        lambda paid: [paid._replace(what="claim", note="not_started", since=99)],
        judge.MISREPORTED,
    ),
    "a lost approval": (
        lambda paid: [paid._replace(what="ack", note="approval.decided")],
        judge.LOST,
    ),
    "an unapproved call": (lambda paid: [paid._replace(tool=shop.APPROVED)], judge.OVERSPENT),
    "a limit that was passed": (
        lambda paid: [paid._replace(what="request", tool="ship", key=key) for key in "abcd"],
        judge.OVERSPENT,
    ),
    "a call that can never end": (
        lambda paid: [paid._replace(what="ask", tool="mail", note="another's")],
        judge.STUCK,
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_judge_finds(change, tmp_path):
    entries, promise = CHANGES[change]
    with Place(tmp_path / "place", "") as place:
        with place.gateway() as gateway, gateway.run("another's", "someone else"):
            shop.Shop(gateway, place.ledger, None, is_async=False).call("pay", "0/1", "run")
        [paid] = [entry for entry in place.ledger.read().entries if entry.what == "enter"]
        for entry in entries(paid):
            place.ledger.add(*entry)

        found = {kind for kind, _ in judge.judge(place, collections.Counter())}
    assert promise in found if promise else not found


def test_a_refused_retry_is_not_started_though_its_key_has_been_used(tmp_path):
    class Breaks(random.Random):
        def choices(self, *_):
            return ["broken"]

    with Place(tmp_path / "place", "") as place:
        with place.gateway() as gateway, gateway.run("run", PRINCIPAL):
            broken = shop.Shop(gateway, place.ledger, Breaks(), is_async=False)
            for _ in range(shop.TILL_LIMIT + 1):
                broken.call("stock", "0/1", "run")
            first, *_, refused = gateway.actions()
            assert (refused.state, refused.idempotency_key) == (
                "not_started",
                first.idempotency_key,
            )

        assert judge.judge(place, collections.Counter()) == []
