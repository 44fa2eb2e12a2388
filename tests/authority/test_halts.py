"""Halts: records that stop calls in every process."""

import contextlib
import itertools

import pytest
from sample_tools import asked, held, refunder
from sites import die, status_of
from support import wait_for

from wal_gateway import Applied, BadArguments, Denied, GatewayError, NoEffect

everywhere = pytest.mark.sites("sqlite", "postgres", "served")


def halt(site, **scope):
    return site.operator().halt("looping", by="olga", **scope)


def lift(site, halt_id=None):
    return site.operator().lift_halt(halt_id, by="olga")


@everywhere
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_halt_denies_calls_until_it_is_lifted(site, mode):
    refund = refunder(site, site.gateway(mode=mode))
    refund("A")
    placed = halt(site)
    assert halt(site) == placed
    assert site.operator().halts() == [placed]

    error = held(Denied, refund, "B")
    assert f"halt {placed.id}" in str(error)
    assert "looping" not in error.for_model
    assert "wal-gateway" not in error.for_model
    assert site.operator().action(error.action_id).disposition == "denied"

    assert lift(site) == [placed]
    refund("B")
    assert site.ledger.entries == ["A", "B"]


@pytest.mark.parametrize(
    ("scope", "ran"),
    [
        ({"tool": "REF*"}, ["mail"]),
        ({"principal": "support:*"}, ["mail", "other"]),
        ({"run_id": "outer"}, ["mail", "other"]),
        ({"run_id": "inner"}, ["outer", "mail", "other"]),
        ({"principal": "support:*", "tool": "mail"}, ["outer", "inner", "mail", "other"]),
    ],
)
def test_a_halt_stops_only_what_matches_all_of_it(site, scope, ran):
    gateway = site.gateway()
    refund, mail = refunder(site, gateway), refunder(site, gateway, name="mail")
    halt(site, **scope)

    def attempt(tool, order):
        with contextlib.suppress(Denied):
            tool(order)

    with gateway.run("outer", "support:ann"):
        attempt(refund, "outer")
        with gateway.run("inner", "helper"):
            attempt(refund, "inner")
    with gateway.run("other", "sales:bo"):
        attempt(mail, "mail")
        attempt(refund, "other")
    assert site.ledger.entries == ran


def test_lifting_one_halt_leaves_the_others(site):
    refund = refunder(site, site.gateway())
    first, second = halt(site), halt(site, tool="refund")
    assert lift(site, first.id) == [first]
    assert f"halt {second.id}" in str(held(Denied, refund, "A"))
    with pytest.raises(GatewayError, match=f"No halt {first.id}"):
        lift(site, first.id)


@pytest.mark.parametrize("wrong", [{"tool": ""}, {"principal": "a\nb"}, {"reason": " "}])
def test_a_halt_that_could_match_nothing_or_has_no_reason_is_refused(site, wrong):
    gateway = site.gateway()
    with pytest.raises(BadArguments, match="Nothing was halted"):
        gateway.halt(**{"reason": "why"} | wrong)
    assert gateway.halts() == []


def test_a_halt_needs_no_rule_files(site):
    refund = refunder(site, site.gateway())
    refund("A")
    site.rules.write_text("rules: [")
    halt(site)
    held(Denied, refund, "B")


@everywhere
def test_requests_and_approvals_are_kept(site):
    site.policy("rules: [{id: ask, ask: refund}]")
    gateway = site.gateway()
    refund = refunder(site, gateway)
    first, second = asked(refund, "A"), asked(refund, "B")
    site.operator().approve(first, by="olga")
    halt(site)

    assert held(Denied, refund, "A").action_id == first
    held(Denied, gateway.resume, first)
    held(Denied, refund, "B")
    site.operator().approve(second, by="olga")
    assert site.ledger.entries == []

    lift(site)
    gateway.resume(first)
    refund("B")
    assert site.ledger.entries == ["A", "B"]


def test_a_halt_stops_a_retry(site):
    def halt_and_fail():
        halt(site)
        raise NoEffect

    held(Denied, refunder(site, site.gateway(), halt_and_fail, retry_on=NoEffect), "A")
    assert site.ledger.entries == ["A"]


@everywhere
def test_reconciling_goes_on_and_may_read(site):
    site.crash(lambda: refunder(site, site.gateway(), die)("A"))
    gateway = site.gateway()
    look = gateway.tool("look", effect="read")(lambda: site.ledger.entries)
    refunder(site, gateway).reconcile(lambda action: Applied(look()))
    halt(site)

    [action] = gateway.recover().started_unknown
    assert (action.disposition, action.result) == ("reconciled", ["A"])
    held(Denied, look)


@pytest.mark.parametrize("options", [{"effect": "idempotent"}, {"on_unknown": "compensate"}])
def test_recovery_repeats_and_undoes_nothing_until_the_halt_is_lifted(site, options):
    options |= {"settle_after": 0}
    site.crash(lambda: refunder(site, site.gateway(), die, **options)("A"))
    gateway = site.gateway()
    refunder(site, gateway, **options).compensate(lambda action: site.ledger.add("A"))
    halt(site)
    assert [each.disposition for each in gateway.recover().started_unknown] == ["settling"]
    assert site.ledger.entries == ["A"]

    lift(site)
    assert [each.state for each in map(gateway.action, _unknown(gateway))] == ["completed"]
    assert site.ledger.entries == ["A", "A"]


def _unknown(gateway):
    return [each.id for each in gateway.recover().started_unknown]


@pytest.mark.slow
@pytest.mark.sites("sqlite", "postgres")
def test_no_start_follows_a_halt_while_four_processes_call_retry_and_resume(site):
    site.policy("rules: [{id: all, allow: '*'}, {id: ask, ask: pay}]")
    stop = site.folder / "stop"

    def work(name):
        gateway = site.gateway()
        plain, pay = refunder(site, gateway), refunder(site, gateway, name="pay")
        fails = itertools.cycle([True, False])

        def fail_every_other_time():
            if next(fails):
                raise NoEffect

        flaky = refunder(site, gateway, fail_every_other_time, name="flaky", retry_on=NoEffect)

        def approve_and_resume(order):
            action_id = asked(pay, order)
            gateway.resume(gateway.approve(action_id, by="olga").id)

        calls = itertools.cycle([plain, flaky, approve_and_resume])
        for number in itertools.count():
            if stop.exists():
                return gateway.close()
            with contextlib.suppress(Denied, NoEffect):
                next(calls)(f"{name}-{number}")
        return None

    def all_four(kind, after, **fields):
        """Whether each worker's run has such a record since this one."""
        records = site.records(kind)
        found = [r for r in records if r["seq"] > after and fields.items() <= r.items()]
        return len({record["run_id"] for record in found}) == 4

    site.gateway().halts()
    workers = [site.start(lambda name=name: work(name)) for name in "abcd"]
    try:
        for _ in range(3):
            since = site.records()[-1]["seq"]
            wait_for(lambda since=since: all_four("tool.started", since, attempt=2), 120)
            at = halt(site).id
            wait_for(lambda at=at: all_four("policy.decision", at, reason="halted"), 120)
            lift(site)
    finally:
        stop.touch()
        statuses = [status_of(pid) for pid in workers]
    assert statuses == [0] * 4

    is_halted, starts = False, {False: 0, True: 0}
    for record in site.records():
        if record["kind"].startswith("halt."):
            is_halted = record["kind"] == "halt.placed"
        starts[is_halted] += record["kind"] == "tool.started"
    assert starts == {False: len(site.ledger.entries), True: 0}
    assert any("approved_by" in record for record in site.records("policy.decision"))
