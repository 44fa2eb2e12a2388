"""The policy's `reconcile:`, for decorated tools and executors."""

import asyncio
import json

import pytest
from reconciling import POLICY, charges_in, reads_of
from sample_tools import held
from sites import die

from wal_gateway import AlreadyDone, NotApplied, OutcomeUnknown


def decorated(gateway, charge, charges):
    gateway.tool("charges")(charges)
    return gateway.tool("charge")(charge)


def async_read(gateway, charge, charges):
    async def later(order: str):
        await asyncio.sleep(0)
        return charges(order)

    return decorated(gateway, charge, later)


def executor(gateway, charge, charges):
    @gateway.executor
    def execute(name, args):
        return json.dumps({"charge": charge, "charges": charges}[name](**args))

    return lambda order, amount: execute("charge", {"order": order, "amount": amount})


def shop(site, gateway, form=decorated, before=int, after=int, answer=None):
    def charge(order: str, amount: int):
        before()
        site.ledger.add(order, amount)
        after()

    def charges(order: str):
        return answer() if answer else charges_in(site.ledger, order)

    return form(gateway, charge, charges)


def lose_connection():
    raise ConnectionResetError


@pytest.fixture(autouse=True)
def policy(site):
    site.policy(POLICY)


@pytest.mark.sites("sqlite", "postgres", "served")
@pytest.mark.parametrize("form", [decorated, async_read, executor])
def test_recovery_finds_that_the_write_happened(site, form):
    site.crash(lambda: shop(site, site.gateway(), form, after=die)("A", 20))
    gateway = site.gateway()
    charge = shop(site, gateway, form)

    [action] = gateway.recover().started_unknown
    assert (action.outcome, action.disposition) == ("succeeded", "reconciled")
    [read] = reads_of(site)
    assert (read["parent_step"], read["run_id"]) == (action.id, action.run_id)
    held(AlreadyDone, charge, "A", 20)
    assert site.ledger.entries == [["A", 20]]


def test_no_counts_only_after_settle_after_and_the_report_says_so(site):
    site.policy(POLICY + "          settle_after: 1h\n")
    site.crash(lambda: shop(site, site.gateway(), before=die)("A", 20))
    gateway = site.gateway()
    charge = shop(site, gateway)

    report = gateway.recover()
    assert [each.disposition for each in report.settling] == ["settling"]
    assert "Another pass is needed for 1" in str(report)
    site.pass_time(600)
    held(OutcomeUnknown, charge, "A", 20)

    site.pass_time(3600)
    charge("A", 20)
    assert site.ledger.entries == [["A", 20]]
    assert not gateway.recover().settling


@pytest.mark.parametrize(
    "answer", [lambda: [{"amount": "20"}], lambda: [{}], lambda: "Try later", lose_connection]
)
def test_an_answer_that_cannot_be_evaluated_settles_nothing(site, answer):
    gateway = site.gateway()
    charge = shop(site, gateway, after=lose_connection, answer=answer)
    held(ConnectionResetError, charge, "A", 20)
    site.pass_time(60)

    error = held(OutcomeUnknown, charge, "A", 20)
    assert error.__cause__ is not None
    assert gateway.recover().started_unknown[0].disposition == "quarantined"
    assert site.ledger.entries == [["A", 20]]


def test_a_read_that_rules_deny_is_not_made(site):
    site.policy(POLICY.replace("allow: '*'", "allow: charge"))
    reads = []
    charge = shop(site, site.gateway(), after=lose_connection, answer=lambda: reads.append(1))
    held(ConnectionResetError, charge, "A", 20)
    assert "charges was denied" in str(held(OutcomeUnknown, charge, "A", 20).__cause__)
    assert not reads


def test_it_wins_over_the_tools_own_hook_and_goes_on_under_a_halt(site):
    gateway = site.gateway()
    charge = shop(site, gateway, after=lose_connection)
    charge.reconcile(lambda action: NotApplied())
    held(ConnectionResetError, charge, "A", 20)
    gateway.halt("looping")
    assert gateway.recover().started_unknown[0].outcome == "succeeded"
