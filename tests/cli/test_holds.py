"""What the commands and the events say of holds and of their ways out."""

import json

import pytest

from wal_gateway import ApprovalRequired, Denied, RecordedFailure, again
from wal_gateway.queries.describe import HOLD_REASONS
from wal_gateway.records import holds

pytestmark = pytest.mark.sites("sqlite", "postgres", "served")


def test_every_hold_has_a_reason_in_words():
    assert set(HOLD_REASONS) == {holds.KEY, *(row.name for row in holds.TABLE if row.error)}


def test_a_failure_needs_attention_only_once_it_has_held_a_call(site, command):
    def standing(expect):
        listed = json.loads(command("status", "--json", expect=expect).stdout)["holding"]
        counted = json.loads(command("metrics", "--json").stdout)["holding_actions"]
        assert counted == len(listed)
        return [action["id"] for action in listed]

    gateway = site.gateway()
    pay = gateway.tool("pay")(lambda amount: 1 / 0)
    with gateway.run("ticket"):
        with pytest.raises(ZeroDivisionError):
            pay(5)
        assert standing(0) == []
        with pytest.raises(RecordedFailure) as held:
            pay(5)
    failed = held.value.action_id

    assert standing(1) == [failed]
    story = command("show", failed).stdout
    assert "held a call in the run ticket: its arguments were equal" in story
    assert f"resolve {failed} --applied" in story
    assert "holding" in command("log").stdout
    command("resolve", failed, "--not-applied")
    assert standing(0) == []


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_a_deliberate_repeat_names_the_action_that_it_repeats(site, command):
    gateway, divisors = site.gateway(), [0, 1]
    pay = gateway.tool("pay")(lambda amount: amount / divisors.pop(0))
    with gateway.run("ticket"):
        for error in (ZeroDivisionError, RecordedFailure):
            with pytest.raises(error):
                pay(5)
        with again():
            pay(5)
    first, second = (record["seq"] for record in site.records("tool.intent"))

    assert f"action {first}, as the program said so with again()" in command("show", second).stdout
    assert f"repeats {first}" in command("log").stdout
    events = [json.loads(line) for line in command("events", "--json").stdout.splitlines()]
    assert [e["fields"]["hold"] for e in events if e["result_code"] == "replayed"] == ["failed"]
    assert [e["reason_code"] for e in events if e["family"] == "tool_proposal"] == [None, "again"]
    command("status")


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_an_action_that_a_retry_superseded_is_told_and_replayed_as_settled(site, command):
    gateway, divisors = site.gateway(), [0, 1]
    put = gateway.tool("put", effect="idempotent")(lambda amount: amount / divisors.pop(0))
    with gateway.run("ticket"):
        with pytest.raises(ZeroDivisionError):
            put(5)
        put(5)
    first, second = (record["seq"] for record in site.records("tool.intent"))

    assert f"action {second} succeeded under its idempotency key" in command("show", first).stdout
    assert f"carries the idempotency key of action {first}" in command("show", second).stdout
    assert f"retried as {second}" in command("log").stdout
    timelines = json.loads(command("replay", "--json").stdout)["timelines"]
    assert [each["disposition"] for each in timelines] == ["retried", "none"]


def test_approve_overturns_a_rejection(site, command):
    site.policy("default: ask")
    gateway = site.gateway()
    pay = gateway.tool("pay")(lambda amount: site.ledger.add(amount))
    with gateway.run("ticket", principal="ann"):
        with pytest.raises(ApprovalRequired) as asked:
            pay(5)
        action = asked.value.action_id
        command("reject", action)
        with pytest.raises(Denied):
            pay(5)
        assert f"`wal-gateway approve {action}`" in command("show", action).stdout
        command("approve", action)
        pay(5)
    assert site.ledger.entries == [5]
