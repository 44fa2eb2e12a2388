"""Under the support starter, an order is refunded in parts, and never beyond its total."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sites import die, status_of
from support import ROOT, cli_json

from wal_gateway import Denied, LimitExceeded, OutcomeUnknown

ORDER = {"id": "A-17", "total": Decimal("100.10"), "refunded": 0, "customer": "C-1"}


@pytest.fixture(autouse=True)
def starter(site, monkeypatch):
    monkeypatch.setenv("PAYMENTS_TOKEN", "made-up")
    rules = (ROOT / "starters/support-agent.yaml").read_text()
    # However slow the machine, every caller is to reach the barrier in its lookup.
    site.rules.write_text(rules.replace("args.order_id}", "args.order_id, timeout: 2m}"))


def agent(site, find=lambda id: ORDER, after=lambda: None):
    gateway = site.gateway(lookups={"orders": find})

    @gateway.tool("payments.refund")
    def pay_back(order_id: str, amount: float):
        site.ledger.add(amount)
        after()

    def refund(run, amount, principal="support:bot", customer="C-1"):
        with gateway.run(run, principal=principal, attributes={"customer": customer}):
            pay_back("A-17", amount)

    return refund


def test_a_second_part_is_no_repeat_and_the_total_holds(site):
    refund = agent(site)
    for amount in (40, 40, 20.1):
        refund("ticket", amount)
    with pytest.raises(LimitExceeded, match="order-total"):
        refund("next ticket", 0.01)
    with pytest.raises(Denied, match="other-customers"):
        refund("a stranger", 1, customer="C-2")
    assert site.ledger.entries == [40, 40, 20.1]


def test_a_retry_after_a_crash_is_still_held(site):
    site.crash(lambda: agent(site, after=die)("ticket", 40))
    refund = agent(site)
    with pytest.raises(OutcomeUnknown):
        refund("ticket", 40)
    with pytest.raises(LimitExceeded):
        refund("ticket", 61)
    assert site.ledger.entries == [40]


@pytest.mark.slow
@pytest.mark.sites("sqlite", "postgres")
def test_sixteen_callers_in_four_processes_stay_within_the_total(site):
    all_have_looked = multiprocessing.get_context("fork").Barrier(16, timeout=100)
    amounts = [Decimal("9.01") + Decimal(n) / 2 for n in range(16)]

    def find(order_id):
        all_have_looked.wait()  # so each sees an order of which nothing has been refunded
        return ORDER

    def process(first):
        refund = agent(site, find)

        def caller(n):
            try:
                refund(f"ticket-{n}", float(amounts[n]), f"support:{n}")
            except LimitExceeded as refusal:
                assert refusal.rule == "support.order-total"

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(caller, range(first, first + 4)))

    processes = [site.start(lambda first=first: process(first)) for first in range(0, 16, 4)]
    assert [status_of(pid) for pid in processes] == [0] * 4
    paid = [Decimal(str(amount)) for amount in site.ledger.entries]
    assert sum(paid) <= ORDER["total"] < sum(paid) + min(set(amounts) - set(paid))

    places = ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]
    for policy in ("--recorded", site.rules):
        again = cli_json("policy", "diff", policy, *places)
        counts = [again[name] for name in ("decisions", "changed", "other_rule", "undecided")]
        assert counts == [16, 0, 0, 0]
