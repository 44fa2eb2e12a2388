"""What recovery finds after SIGKILL, and what it and operators then do."""

import asyncio
import os

import pytest
from sites import Ledger, die, kill, status_of
from support import wait_for

from wal_gateway import (
    AlreadyDone,
    Applied,
    Denied,
    GatewayError,
    NotApplied,
    OutcomeUnknown,
    current_call,
)

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", "served-postgres")


def payer(site, gateway, then=lambda: None, **options):
    @gateway.tool("pay", **options)
    def pay(order: str):
        site.ledger.add(order)
        then()
        return f"paid {order}"

    return pay


def crash_in_pay(site, **options):
    def work():
        gateway = site.gateway()
        with gateway.run("ticket", principal="alice"):
            payer(site, gateway, die, **options)("A")

    site.crash(work)


def dispositions(actions):
    return [action.disposition for action in actions]


def test_each_action_of_a_cut_off_run_is_reported_once_by_its_state(site):
    site.policy("rules: [{id: pay, allow: pay}, {id: wire, ask: wire}]")

    def work():
        gateway = site.gateway()
        with gateway.run("finished"):
            payer(site, gateway)("Z")
        with gateway.run("ticket"):
            payer(site, gateway)("A")
            with pytest.raises(GatewayError):
                gateway.tool("wire")(lambda: None)()
            payer(site, gateway, die)("B")

    site.crash(work)
    gateway = site.gateway()
    payer(site, gateway)
    report = gateway.recover()

    assert dispositions(report.not_started) == ["awaiting_approval"]
    assert [(a.args, a.disposition) for a in report.completed] == [({"order": "A"}, "none")]
    assert dispositions(report.started_unknown) == ["quarantined"]
    assert "1 started with an unknown outcome" in str(report)
    again = gateway.recover()
    assert (again.not_started, again.completed) == ([], [])
    assert again.started_unknown == report.started_unknown


def test_recover_leaves_a_live_process_alone(site):
    def work():
        with site.gateway() as gateway:
            payer(site, gateway, lambda: wait_for(lambda: "go" in site.ledger.entries))("A")

    pid = site.start(work)
    wait_for(lambda: site.ledger.entries)
    gateway = site.gateway()
    report = gateway.recover()
    (action,) = gateway.actions()
    with pytest.raises(GatewayError, match="live process"):
        site.operator().resolve(action.id, NotApplied(), by="olga")
    site.ledger.add("go")

    assert status_of(pid) == 0
    assert report.started_unknown == []
    assert gateway.action(action.id).outcome == "succeeded"


def test_an_unknown_read_is_abandoned(site):
    crash_in_pay(site, effect="read")
    assert dispositions(site.gateway().recover().started_unknown) == ["abandoned"]


def test_an_idempotent_call_is_retried_in_its_own_run(site):
    crash_in_pay(site, effect="idempotent")
    gateway = site.gateway()
    payer(site, gateway, effect="idempotent")

    (action,) = asyncio.run(gateway.arecover()).started_unknown

    assert (action.disposition, action.result, action.run_id) == ("retried", "paid A", "ticket")
    assert site.ledger.entries == ["A", "A"]


def test_an_idempotent_call_that_todays_policy_denies_is_quarantined(site):
    site.policy("rules: [{id: once, allow: pay, when: 'run.calls(\"pay\") == 0'}]")
    crash_in_pay(site, effect="idempotent")
    gateway = site.gateway()
    payer(site, gateway, effect="idempotent")

    assert dispositions(gateway.recover().started_unknown) == ["quarantined"]
    assert site.ledger.entries == ["A"]


def test_reconcile_gets_the_action_and_applied_counts_at_once(site):
    crash_in_pay(site)
    gateway = site.gateway()
    pay = payer(site, gateway)

    @pay.reconcile
    async def find(action):
        assert current_call().idempotency_key == action.idempotency_key
        return Applied(f"found {action.args['order']}")

    (action,) = gateway.recover().started_unknown
    assert (action.disposition, action.result) == ("reconciled", "found A")
    assert gateway.action(action.id).state == "completed"
    with gateway.run("ticket"), pytest.raises(AlreadyDone):
        pay("A")


def test_not_applied_just_after_a_crash_is_settling(site):
    crash_in_pay(site, timeout=20)
    gateway = site.gateway()
    pay = payer(site, gateway, timeout=20)
    pay.reconcile(lambda action: NotApplied())

    assert dispositions(gateway.recover().started_unknown) == ["settling"]
    with gateway.run("ticket"), pytest.raises(OutcomeUnknown):
        pay("A")
    site.pass_time(60)
    assert dispositions(gateway.recover().started_unknown) == ["reconciled"]
    with gateway.run("ticket"):
        assert pay("A") == "paid A"


def test_on_unknown_compensate_waits_and_then_undoes(site):
    options = {"on_unknown": "compensate", "timeout": 20, "key": "{order}"}
    crash_in_pay(site, **options)
    gateway = site.gateway()
    pay = payer(site, gateway, **options)
    pay.compensate(lambda action: site.ledger.add("undo"))

    assert dispositions(gateway.recover().started_unknown) == ["settling"]
    site.pass_time(60)
    assert dispositions(gateway.recover().started_unknown) == ["compensated"]
    with gateway.run("ticket"):
        pay("A")
    assert site.ledger.entries == ["A", "undo", "A"]
    assert len({action.idempotency_key for action in gateway.actions()}) == 2


@pytest.mark.parametrize("hook", [lambda action: 1 / 0, lambda action: True, None])
def test_a_failed_hook_or_a_missing_tool_quarantines(site, hook):
    crash_in_pay(site)
    gateway = site.gateway()
    if hook:
        payer(site, gateway).reconcile(hook)
    assert dispositions(gateway.recover().started_unknown) == ["quarantined"]


def test_a_third_crash_in_a_row_quarantines(site):
    def recover_and_die():
        gateway = site.gateway()
        payer(site, gateway, die, effect="idempotent")
        gateway.recover()

    crash_in_pay(site, effect="idempotent")
    site.crash(recover_and_die)
    site.crash(recover_and_die)
    gateway = site.gateway()
    payer(site, gateway, effect="idempotent")

    assert dispositions(gateway.recover().started_unknown) == ["quarantined"]
    assert site.ledger.entries == ["A"] * 3


def test_two_recoverers_settle_an_action_once(site):
    together, steps = Ledger(site.folder / "together"), Ledger(site.folder / "steps")

    def recover():
        with site.gateway() as gateway:

            @payer(site, gateway).reconcile
            def find(action):
                site.ledger.add("asked")
                wait_for(lambda: "recovered" in steps.entries)  # as the other must, meanwhile
                steps.add("answered")
                return Applied("found")

            together.add("ready")
            wait_for(lambda: len(together.entries) == 2)
            gateway.recover()
            steps.add("recovered")

    crash_in_pay(site)
    assert [status_of(pid) for pid in (site.start(recover), site.start(recover))] == [0, 0]
    assert site.ledger.entries == ["A", "asked"]
    assert steps.entries == ["recovered", "answered", "recovered"]


def test_an_operator_resolves_a_quarantined_action_either_way(site):
    gateway = site.gateway()

    def reset():
        raise ConnectionResetError

    for order in "AB":
        with pytest.raises(ConnectionResetError):
            payer(site, gateway, reset, key="{order}")(order)
    first, second = gateway.recover().started_unknown
    site.operator().resolve(first.id, Applied("by hand"), by="olga", reason="seen at the bank")
    site.operator().resolve(second.id, NotApplied(), by="olga")

    pay = payer(site, gateway, key="{order}")
    assert (pay("A"), pay("B")) == ("by hand", "paid B")
    assert [record["by"] for record in site.records("recovery.resolved")] == ["olga", "olga"]
    with pytest.raises(GatewayError, match="cannot be resolved"):
        site.operator().resolve(second.id, Applied(), by="olga")


def test_a_kill_while_the_credential_is_fetched_leaves_a_call_that_can_be_resumed(site):
    site.policy("""
        rules: [{id: all, allow: "*"}]
        credentials: [{id: bank, tools: pay, identity: svc, secret: {provider: slow}}]
    """)
    pid_file = site.folder / "pid"

    def slow():
        if pid_file.exists():
            pid = int(pid_file.read_text())
            pid_file.unlink()
            kill(pid)
            raise ConnectionError
        return "secret"

    def work():
        pid_file.write_text(str(os.getpid()))
        payer(site, site.gateway(providers={"slow": slow}))("A")

    gateway = site.gateway(providers={"slow": slow})
    site.crash(work)
    payer(site, gateway)
    (action,) = gateway.recover().not_started

    assert (action.disposition, site.ledger.entries) == ("abandoned", [])
    assert gateway.resume(action.id) == gateway.resume(action.id) == "paid A"
    assert site.ledger.entries == ["A"]


def test_rollback_compensates_a_run_and_its_children_newest_first(site):
    gateway = site.gateway()
    pay = payer(site, gateway)
    pay.compensate(lambda action: site.ledger.add(f"undo {action.args['order']}"))
    with gateway.run("other"):
        pay("Z")
    with gateway.run("trip"):
        pay("A")
        gateway.tool("look", effect="read")(lambda: None)()
        gateway.tool("mail")(lambda: None)()
        with gateway.run():
            pay("B")

    report = gateway.rollback("trip", reason="cancelled")
    gateway.rollback("trip")

    assert site.ledger.entries == ["Z", "A", "B", "undo B", "undo A"]
    assert dispositions(report.compensated) == ["compensated"] * 2
    assert [action.tool for action in report.remaining] == ["mail"]


def test_a_compensation_that_was_killed_is_quarantined(site):
    def work():
        gateway = site.gateway()
        pay = payer(site, gateway)
        pay.compensate(lambda action: die())
        with gateway.run("trip"):
            pay("A")
        gateway.rollback("trip")

    site.crash(work)
    gateway = site.gateway()
    payer(site, gateway).compensate(lambda action: site.ledger.add("undo"))

    assert dispositions(gateway.recover().started_unknown) == ["quarantined"]
    assert site.ledger.entries == ["A"]


def test_resume_refuses_a_denied_action(site):
    site.policy("rules: [{id: other, allow: other}]")
    gateway = site.gateway()
    with pytest.raises(Denied) as denied:
        payer(site, gateway)("A")
    with pytest.raises(GatewayError, match="only an approved or abandoned"):
        gateway.resume(denied.value.action_id)


def test_an_action_applied_with_no_known_result_is_already_done(site):
    gateway = site.gateway()

    @gateway.tool(key="{order}")
    def pay(order):
        site.ledger.add(order)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        pay("A")
    [action] = gateway.actions()
    site.operator().resolve(action.id, Applied(), by="olga")
    with pytest.raises(AlreadyDone):
        pay("A")
    assert site.ledger.entries == ["A"]


def test_a_second_rollback_does_not_undo_what_the_first_one_did(site):
    gateway = site.gateway()

    @gateway.tool
    def move(amount):
        site.ledger.add(amount)

    move.compensate(lambda action: move(-action.args["amount"]))
    with gateway.run("r", rerun="any true value"):
        move(5)
        move(7)
    assert len(gateway.rollback("r").compensated) == 2
    again = gateway.rollback("r")
    assert [*again.compensated, *again.remaining] == []
    assert site.ledger.entries == [5, 7, -7, -5]
