"""Approvals: durable, bound to their arguments, single-use and expiring."""

import threading

import pytest
from sites import die
from support import wait_for

from wal_gateway import ApprovalRequired, Denied, GatewayError, call_id

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

POLICY = """
    rules:
      - {id: mail, allow: mail}
      - {id: refunds, ask: refund, approvers: ["finance:*"], self_approval: false, expires: 1h}
"""


@pytest.fixture
def gateway(site):
    site.policy(POLICY)
    return site.gateway()


def refunder(site, gateway, **options):
    @gateway.tool("refund", **options)
    def refund(amount: float):
        site.ledger.add(amount)
        return f"refunded {amount}"

    return refund


def ask(function, *args):
    with pytest.raises(ApprovalRequired) as required:
        function(*args)
    return required.value.action_id


def approve(site, action_id, by="finance:fay"):
    return site.operator(by).approve(action_id, by=by)


def test_an_approval_covers_its_own_arguments_once(site, gateway):
    refund = refunder(site, gateway)
    small, large = ask(refund, 5), ask(refund, 500)
    assert ask(refund, 5) == small

    assert approve(site, small).disposition == "approved"
    assert site.ledger.entries == []
    assert ask(refund, 500) == large
    assert refund(5) == "refunded 5"
    assert ask(refund, 5) not in (small, large)
    assert site.ledger.entries == [5]


def test_only_a_named_approver_who_did_not_ask_may_approve(site, gateway):
    with gateway.run(principal="finance:fay"):
        action_id = ask(refunder(site, gateway), 5)
    for name in ("support:sam", "finance:fay"):
        with pytest.raises(GatewayError, match="cannot be approved"):
            approve(site, action_id, name)
    assert approve(site, action_id, "finance:finn").disposition == "approved"


def test_a_replayed_batch_returns_the_finished_calls_result(site, gateway):
    refund = refunder(site, gateway)
    mail = gateway.tool("mail")(lambda: site.ledger.add("mail") or "sent")

    def batch():
        with gateway.run("chat"):
            with call_id("c1"):
                sent = mail()
            with call_id("c2"):
                return sent, refund(5)

    approve(site, ask(batch))
    assert batch() == ("sent", "refunded 5")
    assert site.ledger.entries == ["mail", 5]


def test_approved_run_and_crashed_gives_the_recorded_result(site, gateway):
    def call(gateway, then=lambda: None):
        with gateway.run("chat"), call_id("c1"):
            result = refunder(site, gateway)(5)
            then()
        return result

    approve(site, ask(call, gateway))
    site.crash(lambda: call(site.gateway(), die))

    assert call(gateway) == "refunded 5"
    assert site.ledger.entries == [5]


def test_a_request_and_an_approval_each_expire(site, gateway):
    refund = refunder(site, gateway)
    unanswered, unused = ask(refund, 1), ask(refund, 2)
    approve(site, unused)
    site.pass_time(3601)

    with pytest.raises(GatewayError, match="expired"):
        approve(site, unanswered)
    assert ask(refund, 2) != unused
    assert site.ledger.entries == []


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        ("{id: stop, deny: refund}", Denied),
        ("{id: stricter, ask: refund, approvers: [cfo]}", ApprovalRequired),
    ],
)
def test_an_approval_is_checked_against_the_policy_in_force(site, gateway, rule, error):
    refund = refunder(site, gateway)
    approve(site, ask(refund, 5))
    site.policy(f"{POLICY}      - {rule}")
    wait_for(lambda: len({r["policy_digest"] for r in site.records("policy.loaded")}) == 2)

    with pytest.raises(error):
        refund(5)
    assert site.ledger.entries == []


def test_a_rejected_request_stays_rejected_for_its_call_id(site, gateway):
    refund = refunder(site, gateway)
    with call_id("c1"):
        action_id = ask(refund, 5)
    site.operator("finance:fay").reject(action_id, by="finance:fay", reason="no")

    with call_id("c1"), pytest.raises(Denied, match="rejected"):
        refund(5)
    assert site.ledger.entries == []


def test_approval_wait_waits_and_on_approval_is_told_once(site):
    site.policy(POLICY)
    told = []

    def notify(action):
        told.append(action.args)
        threading.Timer(0.2, approve, (site, action.id)).start()

    gateway = site.gateway(approval_wait=20, on_approval=notify)
    assert refunder(site, gateway)(5) == "refunded 5"
    assert told == [{"amount": 5}]


def test_resume_runs_an_approved_action_in_its_own_run(site, gateway):
    refund = refunder(site, gateway)
    with gateway.run("ticket", principal="alice"):
        action_id = ask(refund, 5)
    assert ask(gateway.resume, action_id) == action_id
    approve(site, action_id)

    assert gateway.resume(action_id) == "refunded 5"
    assert gateway.action(action_id).run_id == "ticket"


def test_a_call_with_a_secret_cannot_be_resumed(site, gateway):
    refund = refunder(site, gateway, secret="amount")
    action_id = approve(site, ask(refund, 5)).id
    with pytest.raises(GatewayError, match="again with the same arguments"):
        gateway.resume(action_id)
    assert refund(5) == "refunded 5"


def test_default_ask_asks_where_no_rule_matches(site):
    site.policy("default: ask")
    refund = refunder(site, site.gateway())
    approve(site, ask(refund, 5), "anyone")
    assert refund(5) == "refunded 5"
