"""Holds and their ways out, in the console."""

import pytest
from console.visiting import Agent, words

from wal_gateway import Applied, RecordedFailure, again


def fail(agent, error=ZeroDivisionError):
    with agent.run("ticket"), pytest.raises(error) as raised:
        agent.broken()
    return getattr(raised.value, "action_id", None)


def test_a_failure_joins_the_inbox_once_it_has_held_a_call(site, console):
    agent = Agent(site)
    fail(agent)
    visitor = console.visitor()
    assert "broken" not in visitor.read("/")
    failed = fail(agent, RecordedFailure)

    assert "raised ZeroDivisionError, but may have acted first" in visitor.read("/")
    assert "Failed, holds repeats 1" in visitor.read("/health")
    assert "Failed, holds repeats" in visitor.read("/run", id="ticket")
    assert "held a call in the run ticket" in words(visitor.answer(failed, "not_applied"))
    assert "broken" not in visitor.read("/")
    fail(agent)


def test_a_deliberate_repeat_leads_to_the_action_that_it_repeats(site, console):
    agent = Agent(site)
    fail(agent)
    with again():
        fail(agent)
    first, second = (record["seq"] for record in site.records("tool.intent"))
    assert f"Repeats Action {first}" in console.visitor().read(f"/actions/{second}")


def test_a_stale_form_frees_no_success(site, console):
    agent = Agent(site)
    fail(agent)
    failed, visitor = fail(agent, RecordedFailure), console.visitor()
    form = visitor.form_of(failed, "not_applied")
    agent.gateway.resolve(failed, Applied())
    assert "cannot be resolved" in words(visitor.post(f"/actions/{failed}", data=form), 409)
    assert agent.gateway.action(failed).outcome == "succeeded"


def test_a_rejection_is_overturned_only_by_someone_who_has_seen_it(site, console):
    agent = Agent(site)
    action, visitor = agent.ask(), console.visitor()
    stale = visitor.form_of(action, "approve")
    agent.gateway.reject(action, by="ann")
    refused = visitor.post(f"/actions/{action}", data=stale)
    assert "ann has rejected it" in words(refused, 409) and 'value="overturn"' in refused.text
    assert agent.gateway.action(action).disposition == "rejected"
    words(visitor.answer(action, "overturn"))
    assert agent.gateway.action(action).disposition == "approved"
