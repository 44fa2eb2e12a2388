"""`on_answer`, and the retries of `on_approval`."""

import asyncio
import datetime
import signal
import threading

import pytest
from services import Replica, issue, require_service
from sites import die
from support import cli, wait_for

from wal_gateway import Applied, ApprovalRequired, Gateway, NotApplied, OutcomeUnknown

everywhere = pytest.mark.sites("sqlite", "postgres", "served")


@everywhere
def test_one_of_two_workers_hears_each_answer(site, shop, drained):
    heard = []
    workers = [shop(on_answer=lambda it: heard.append((it.id, it.disposition))) for _ in range(2)]
    yes, no = workers[0].ask("A-1", "one"), workers[1].ask("A-2", "two")
    site.operator().approve(yes, by="olga")
    site.operator().reject(no, by="olga")
    wait_for(lambda: len(heard) >= 2 and drained())
    assert sorted(heard) == [(yes, "approved"), (no, "rejected")]


@pytest.mark.sites("sqlite", "served")
def test_an_answer_outlives_a_process_that_dies_in_its_hook(site, shop):
    workers, is_doomed = [], True

    def wake(action):
        if is_doomed:
            die()
        workers[0].gateway.resume(action.id)

    def ask_and_wait():
        asked = shop(on_answer=wake).ask("A-1", "one")
        site.operator().approve(asked, by="olga")
        signal.pause()

    site.crash(ask_and_wait)
    is_doomed = False
    workers.append(shop(on_answer=wake))
    wait_for(lambda: site.ledger.entries == ["A-1"], 60)


def test_a_hook_that_fails_or_hangs_holds_up_only_its_own_run(site, shop, status):
    calls, may_go_on = [], threading.Event()

    def wake(action):
        calls.append(action.args["order"])
        if action.args["order"] == "slow":
            may_go_on.wait()
        if action.run_id == "broken" and not may_go_on.is_set():
            raise KeyError("private")

    worker = shop(on_answer=wake)
    for order, run in [("bad", "broken"), ("slow", "busy"), ("next", "busy"), ("fine", "other")]:
        worker.gateway.approve(worker.ask(order, run), by="olga")
    wait_for(lambda: {"fine", "slow"} <= set(calls) and calls.count("bad") > 2)
    assert "next" not in calls and status().consumers[0].error == "KeyError"
    may_go_on.set()
    wait_for(lambda: "next" in calls and not status().consumers[0].owed)


def test_status_names_a_hook_that_has_not_returned(site, shop, drained):
    has_begun, may_go_on = threading.Event(), threading.Event()
    worker = shop(on_answer=lambda action: (has_begun.set(), may_go_on.wait(60)))
    asked = worker.ask("A-1", "one")
    worker.gateway.reject(asked, by="olga")
    assert has_begun.wait(60)
    cli("status", "--log", site.log)
    site.pass_time(601)
    assert f"busy with action {asked} since" in cli("status", "--log", site.log, expect=1).stdout
    may_go_on.set()
    wait_for(drained)
    cli("status", "--log", site.log)


@pytest.mark.parametrize("how", ["reconciled", "resolved"])
def test_the_hook_hears_of_a_settled_action_and_of_no_ordinary_call(site, shop, drained, how):
    heard = []
    worker = shop(on_answer=heard.append)
    worker.pay("A-1", 5)
    with pytest.raises((OutcomeUnknown, TimeoutError)):
        worker.pay("lost", 5)
    lost = worker.gateway.actions()[-1].id
    if how == "resolved":
        worker.gateway.resolve(lost, NotApplied())
    else:
        worker.pay.reconcile(lambda action: Applied("paid"))
        worker.gateway.recover()
    wait_for(lambda: heard and drained())
    assert [(each.id, each.disposition) for each in heard] == [(lost, how)]


def test_the_hook_hears_of_a_late_outcome(site):
    heard, may_end = [], threading.Event()
    slow = site.gateway(on_answer=heard.append).tool("slow", timeout=0.5)(lambda: may_end.wait())
    with pytest.raises((OutcomeUnknown, TimeoutError)):
        slow()
    may_end.set()
    assert wait_for(lambda: heard)[0].outcome == "succeeded"


def test_an_async_hook_runs_on_the_applications_loop(site, shop):
    async def main():
        loops = asyncio.Queue()

        async def wake(action):
            await loops.put(asyncio.get_running_loop())

        worker = shop(on_answer=wake)
        worker.gateway.approve(worker.ask("A-1"), by="olga")
        assert await loops.get() is asyncio.get_running_loop()

    asyncio.run(main())


def test_an_action_says_whether_its_run_is_open(site, shop):
    worker = shop()
    asked = worker.ask("A-1", "one")
    assert not worker.gateway.action(asked).run_is_open
    with worker.gateway.run("one"):
        worker.pay("A-2", 5)
        assert worker.gateway.action(asked).run_is_open


@pytest.mark.slow
def test_a_token_hears_only_what_is_in_its_reach(site, shop, drained):
    require_service()
    replica, heard = Replica(site).start(), []
    tokens = {
        "ann": issue(site, "orchestrator", principals=["ann"]),
        "bob": issue(site, "agent", principals=["bob"], run="bob"),
    }
    for name, token in tokens.items():

        def wake(action, name=name):
            heard.append((name, action.principal))

        gateway = site.cleanup.enter_context(Gateway.connect(replica.url, token, on_answer=wake))
        with gateway.run(name, name), pytest.raises(ApprovalRequired) as asked:
            gateway.tool("pay")(lambda amount: None)(500)
        site.operator().approve(asked.value.action_id, by="olga")
    wait_for(lambda: len(heard) >= 2 and drained())
    assert sorted(heard) == [("ann", "ann"), ("bob", "bob")]
    named = {"owner": "o", "consumer": "c"}
    assert replica.post("take", tokens["bob"], **named, topic="notices", most=1).status == 400
    anns = site.records("approval.decided")[0]["action_id"]
    assert replica.post("owe", tokens["bob"], **named, action_id=anns).status == 403


@everywhere
def test_on_approval_is_called_by_its_caller_and_again_if_it_raises(site, shop, drained):
    calls = []

    def tell(action):
        calls.append((threading.current_thread(), action))
        if len(calls) < 3:
            raise ConnectionError

    asked = shop(on_approval=tell).ask("A-1")
    assert calls[0][0] is threading.current_thread()
    wait_for(lambda: len(calls) >= 3 and drained())
    assert [action.id for _, action in calls] == [asked] * 3
    action = calls[0][1]
    assert (action.rule, action.approvers) == ("large", ("olga", "finance:*"))
    assert 0 < (action.expires_at - datetime.datetime.now(datetime.UTC)).total_seconds() <= 3600


def test_on_approval_is_not_tried_again_once_the_request_is_answered(site, shop, drained):
    calls = []

    def tell(action):
        calls.append(action.id)
        worker.gateway.reject(action.id, by="olga")
        raise ConnectionError

    worker = shop(on_approval=tell)
    with pytest.raises(ApprovalRequired):
        worker.pay("A-1", 500)
    wait_for(drained)
    assert len(calls) == 1


def test_another_process_calls_on_approval_for_one_that_died_in_it(site, shop):
    calls, is_doomed = [], True

    def tell(action):
        die() if is_doomed else calls.append(action.args["order"])

    site.crash(lambda: shop(on_approval=tell).ask("A-1"))
    is_doomed = False
    shop(on_approval=tell).pay("A-2", 5)
    assert wait_for(lambda: calls) == ["A-1"]


def test_status_lists_an_approval_until_it_is_used(site, shop, status):
    worker = shop()
    asked = worker.gateway.approve(worker.ask("A-1"), by="olga").id
    assert [each.id for each in status().unused_approvals] == [asked]
    assert "Approved, and not used" in cli("status", "--log", site.log, expect=1).stdout
    worker.gateway.resume(asked)
    cli("status", "--log", site.log)


def test_the_first_of_two_approvals_is_no_answer(site, shop, drained):
    site.policy("rules: [{id: two, ask: pay, approvals: 2}]")
    heard = []
    worker = shop(on_answer=lambda action: heard.append(action.disposition))
    asked = worker.ask("A-1")
    worker.gateway.approve(asked, by="olga")
    worker.gateway.approve(asked, by="fay")
    wait_for(lambda: heard and drained())
    assert heard == ["approved"]
