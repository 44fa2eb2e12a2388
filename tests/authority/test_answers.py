"""An answer names the state that it answers, and is either recorded or refused."""

import json
import threading

import pytest
from support import cli

from wal_gateway import ApprovalRequired, GatewayError
from wal_gateway.queries import LocalQueries
from wal_gateway.queries.approvals import answer_state, approve, reject
from wal_gateway.queries.resolve import resolve

RULES = "rules: [{id: check, ask: pay}, {id: rest, allow: broken}]"


class Desk:
    def __init__(self, site):
        site.policy(RULES)
        self.gateway = site.gateway()
        self.pay = self.gateway.tool("pay")(lambda amount: site.ledger.add(amount))
        self.id = self.request(1)
        self.ask = LocalQueries(site.cleanup.enter_context(site.store())).ask

    def request(self, amount):
        with self.gateway.run("ticket"), pytest.raises(ApprovalRequired) as asked:
            self.pay(amount)
        return asked.value.action_id

    def seen(self, action_id=None):
        action_id = action_id or self.id
        version = self.ask(answer_state, action_id=action_id).version
        return {"action_id": action_id, "version": version}


def answers(site):
    return [(each["answer"], each["by"]) for each in site.records("approval.decided")]


@pytest.mark.parametrize("first", [approve, reject])
@pytest.mark.parametrize("second", [approve, reject])
def test_the_second_of_two_answers_is_refused_and_names_the_first(site, first, second):
    desk = Desk(site)
    seen = desk.seen()
    desk.ask(first, by="ann", **seen)
    with pytest.raises(GatewayError, match=f"ann has {first.__name__}e?d it already"):
        desk.ask(second, by="olga", **seen)
    assert [by for _, by in answers(site)] == ["ann"]


@pytest.mark.sites("sqlite", "postgres")
def test_of_answers_given_at_once_exactly_one_counts(site):
    desk, told, start = Desk(site), {}, threading.Barrier(6)
    seen = desk.seen()

    def answer(name, send):
        with site.store() as store:
            start.wait()
            try:
                told[name] = LocalQueries(store).ask(send, by=name, **seen).standing
            except GatewayError as error:
                told[name] = error

    people = [
        threading.Thread(target=answer, args=(f"op{number}", (approve, reject)[number % 2]))
        for number in range(6)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for person in people:
            step(person)
    ((given, by),) = answers(site)
    assert told.pop(by) == given
    assert [f"{by} has {given} it" in str(each) for each in told.values()] == [True] * 5


def test_an_approval_that_was_taken_back_and_given_again_is_another_state(site):
    desk = Desk(site)
    desk.ask(approve, by="ann", **desk.seen())
    seen = desk.seen()
    desk.ask(reject, by="ann", **seen)
    desk.ask(approve, by="bea", overturn=True, **desk.seen())
    with pytest.raises(GatewayError, match="bea has approved it"):
        desk.ask(reject, by="olga", **seen)


def test_an_answer_may_be_sent_again_but_a_new_reason_is_not_dropped_in_silence(site):
    desk = Desk(site)
    seen = desk.seen()
    desk.ask(approve, by="ann", reason="fine", **seen)
    with pytest.raises(GatewayError, match="ann has approved it already"):
        desk.ask(approve, by="ann", reason="on second thoughts", **seen)
    with desk.gateway.run("ticket"):
        desk.pay(1)
    assert desk.ask(approve, by="ann", reason="fine", **seen).standing == "succeeded"
    with pytest.raises(GatewayError, match="ann has approved it, and the call has run"):
        desk.ask(reject, by="olga", **seen)
    assert answers(site) == [("approved", "ann")]


@pytest.mark.parametrize("applied", [True, False])
def test_the_second_resolution_is_refused_even_if_it_may_correct_a_success(site, applied):
    desk = Desk(site)
    with desk.gateway.run(), pytest.raises(ZeroDivisionError):
        desk.gateway.tool("broken")(lambda: 1 / 0)()
    seen = desk.seen(site.records("tool.intent")[-1]["seq"])
    for _ in range(2):
        desk.ask(resolve, applied=True, by="ann", reason="found", **seen)
    with pytest.raises(GatewayError, match="ann has said that it took effect already"):
        desk.ask(resolve, applied=applied, by="olga", corrects_success=True, **seen)
    assert len(site.records("recovery.resolved")) == 1


def test_the_commands_name_who_had_answered(site):
    action, log = Desk(site).id, ("--log", site.log)
    (listed,) = json.loads(cli("approvals", "--json", *log).stdout)
    cli("approve", action, "--by", "ann", *log)
    for verb, more in (("approve", ()), ("reject", ("--if-version", listed["version"]))):
        assert (
            "ann has approved it" in cli(verb, action, "--by", "olga", *more, *log, expect=2).stderr
        )
    assert "takes back the approval by ann" in cli("reject", action, "--by", "olga", *log).stdout
    assert "overturns the rejection by olga" in cli("approve", action, "--by", "ann", *log).stdout
    assert [by for _, by in answers(site)] == ["ann", "olga", "ann"]


@pytest.mark.slow
def test_the_service_checks_the_version(site, replica):
    from services import issue

    seen = Desk(site).seen()
    ann, olga = (issue(site, "operator", name=name) for name in ("ann", "olga"))
    replica.start().ask("approve", ann, **seen)
    refused = replica.post("reject", olga, **seen)
    assert refused.status >= 400 and b"ann has approved it already" in refused.data
    assert answers(site) == [("approved", "ann")]
