"""Rules that want several approvals, and a rejection's message for the model."""

import threading

import pytest
from support import cli, cli_json

from wal_gateway import ApprovalRequired, BadArguments, Denied, GatewayError

POLICY = """
    rules:
      - id: refunds
        ask: refund
        approvers: ["finance:*"]
        self_approval: false
        approvals: 2
"""
everywhere = pytest.mark.sites("sqlite", "postgres", "served")


@pytest.fixture
def refund(site):
    site.policy(POLICY)
    gateway = site.gateway()
    tool = gateway.tool("refund")(lambda amount: site.ledger.add(amount))

    def refund(amount=500):
        with gateway.run("ticket", principal="finance:bob"):
            tool(amount)

    return refund


def ask(refund):
    with pytest.raises(ApprovalRequired) as asked:
        refund()
    return asked.value.action_id


def approve(site, action_id, by):
    return site.operator(by).approve(action_id, by=by).disposition


@everywhere
def test_two_approvals_must_come_from_two_people_who_may_approve(site, refund):
    action_id = ask(refund)
    for by in ("finance:fay", "finance:fay", "finance:FAY"):
        assert approve(site, action_id, by) == "awaiting_approval"
    for by, why in (("support:sam", "not among"), ("finance:bob", "second person")):
        with pytest.raises(GatewayError, match=why):
            approve(site, action_id, by)
    assert (ask(refund), site.ledger.entries) == (action_id, [])

    assert approve(site, action_id, "finance:gus") == "approved"
    refund()
    assert site.ledger.entries == [500]
    answers = [(r["kind"], r["by"]) for r in site.records() if r["kind"].startswith("approval.")]
    assert answers == [("approval.endorsed", "finance:fay"), ("approval.decided", "finance:gus")]


def test_one_person_at_many_keyboards_counts_once(site, refund):
    action_id, operator, barrier = ask(refund), site.operator(), threading.Barrier(6)

    def press():
        barrier.wait()
        operator.approve(action_id, by="finance:fay")

    threads = [threading.Thread(target=press) for _ in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert (len(site.records("approval.endorsed")), ask(refund)) == (1, action_id)


def test_one_rejection_is_enough_and_voids_the_approvals_before_it(site, refund):
    action_id = ask(refund)
    approve(site, action_id, "finance:fay")
    site.operator().reject(action_id, by="finance:gus")
    assert approve(site, action_id, "finance:hal") == "rejected"
    with pytest.raises(Denied):
        refund()
    assert approve(site, action_id, "finance:fay") == "approved"
    refund()
    assert site.ledger.entries == [500]


@pytest.mark.parametrize(
    ("old", "new"), [("approvals: 2", "approvals: 3"), ('"finance:*"', "finance:gus, finance:hal")]
)
def test_approvals_are_counted_again_under_the_policy_of_the_start(site, refund, old, new):
    action_id = ask(refund)
    for by in ("finance:fay", "finance:gus"):
        approve(site, action_id, by)
    site.policy(POLICY.replace(old, new))
    gateway = site.gateway()
    with gateway.run("ticket", principal="finance:bob"), pytest.raises(ApprovalRequired):
        gateway.tool("refund")(lambda amount: site.ledger.add(amount))(500)
    assert cli_json("approvals", "--log", site.log)[0]["approved_by"] == []


def test_the_commands_say_that_an_approval_is_one_of_two(site, refund):
    action_id, log = ask(refund), ("--log", site.log)
    assert "only if another person" in cli("approve", action_id, "--by=finance:fay", *log).stdout
    assert "1 of 2, by finance:fay" in cli("approvals", *log).stdout
    assert "is approved" in cli("approve", action_id, "--by=finance:gus", *log).stdout


@everywhere
def test_the_model_is_told_a_rejections_message_and_never_its_reason(site, refund):
    action_id, fay = ask(refund), site.operator("finance:fay")
    with pytest.raises(BadArguments, match="2,000"):
        fay.reject(action_id, by="finance:fay", message="x" * 2001)
    fay.reject(action_id, by="finance:fay", reason="Suspected fraud", message="Offer a voucher")
    with pytest.raises(Denied) as denied:
        refund()
    for told in (denied.value.for_model, str(denied.value)):
        assert "Offer a voucher" in told
        assert "fraud" not in told
    assert "voucher" not in str(site.records())


def test_a_message_is_shown_to_operators_and_erased_with_its_action(site, refund):
    action_id, log = ask(refund), ("--log", site.log)
    cli("reject", action_id, "--by=finance:fay", "--message=Offer a voucher", *log)
    assert "Offer a voucher" in cli("show", action_id, *log).stdout
    site.pass_time(2 * 86400)
    cli("erase", "--run=ticket", *log)
    assert "voucher" not in cli("show", action_id, *log).stdout
