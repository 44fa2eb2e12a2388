"""Limits: exact under concurrency and across restarts."""

import contextlib
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sites import status_of

from wal_gateway import ApprovalRequired, Denied, LimitExceeded

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", "served-postgres")


def limited(site, limit, **options):
    site.policy(f"""
        rules: [{{id: all, allow: "*"}}, {{id: odd, deny: pay, when: args.order == 'bad'}}]
        limits: [{{id: cap, tools: pay, {limit}}}]
    """)
    return payer(site, **options)


def payer(site, **options):
    gateway = site.gateway()

    @gateway.tool(target="{order}", **options)
    def pay(order: str, amount: Decimal = Decimal(1)):
        site.ledger.add(order)
        if order == "reset":
            raise ConnectionResetError
        if order == "declined":
            raise LookupError

    return gateway, pay


def attempt(pay, *args):
    with contextlib.suppress(LimitExceeded):
        pay(*args)


def test_of_ten_calls_at_once_three_run_and_a_restart_does_not_forget(site):
    gateway, pay = limited(site, "max: 3, by: all")
    together = threading.Barrier(10)

    def work(number):
        together.wait(20)
        attempt(pay, str(number))

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(work, range(10)))
    gateway.close()

    with pytest.raises(LimitExceeded) as exceeded:
        payer(site)[1]("more")
    assert exceeded.value.rule == "cap"
    assert len(site.ledger.entries) == 3


def test_a_sum_is_exact_across_processes(site):
    limited(site, "sum: args.amount, max: 1, by: all")
    together = multiprocessing.Barrier(3)

    def work(name):
        gateway, pay = payer(site)
        with gateway:
            for number in range(6):
                together.wait(20)
                attempt(pay, f"{name}{number}", 0.1)

    pids = [site.start(lambda name=name: work(name)) for name in "abc"]
    assert [status_of(pid) for pid in pids] == [0] * 3
    assert len(site.ledger.entries) == 10


def test_unknown_actions_count_and_replays_denials_and_declines_do_not(site):
    _, pay = limited(site, "max: 3, by: all", key="{order}", no_effect_on=LookupError)
    pay("A"), pay("A"), pay("A")
    for order, error in (("bad", Denied), ("declined", LookupError), ("reset", ConnectionError)):
        with pytest.raises(error):
            pay(order)
    pay("B")
    with pytest.raises(LimitExceeded):
        pay("C")


def test_the_window_slides(site):
    _, pay = limited(site, "max: 2, per: 1h, by: all")
    pay("A")
    site.pass_time(2000)
    pay("B")
    attempt(pay, "C")
    site.pass_time(2000)
    pay("D")
    attempt(pay, "E")
    assert site.ledger.entries == ["A", "B", "D"]


@pytest.mark.parametrize(
    ("by", "ran"), [("run", ["A", "D", "A"]), ("principal", ["A", "A"]), ("target", list("ABCD"))]
)
def test_each_bucket_is_counted_by_itself(site, by, ran):
    gateway, pay = limited(site, f"max: 1, by: {by}")
    with gateway.run("one", principal="alice"):
        attempt(pay, "A"), attempt(pay, "B")
        with gateway.run():
            attempt(pay, "C")
    with gateway.run("two", principal="alice"):
        attempt(pay, "D")
    with gateway.run("three", principal="bob"):
        attempt(pay, "A")
    assert site.ledger.entries == ran


def test_a_negative_amount_cannot_buy_room(site):
    _, pay = limited(site, "sum: args.amount, max: 10, by: all")
    with pytest.raises(Denied):
        pay("A", Decimal(-100))


def test_then_ask_lets_a_person_pass_the_limit(site):
    _, pay = limited(site, "max: 1, by: all, then: ask")
    pay("A")
    with pytest.raises(ApprovalRequired) as required:
        pay("B")
    site.operator().approve(required.value.action_id, by="olga")
    pay("B")
    assert site.ledger.entries == ["A", "B"]
