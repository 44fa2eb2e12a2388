"""The ring, and those who follow the log through it."""

import asyncio
import contextlib
import itertools
import sqlite3

import pytest
from sample_agent import Agent, archived, events_in
from sites import Site, status_of

from wal_gateway import GatewayError, LogUnavailable
from wal_gateway.observe import feed
from wal_gateway.observe.event import MissingEvents, SlowSubscriber


def watcher(site):
    """An agent's token may not read events."""
    return site.gateway() if type(site) is Site else site.operator()


def take(events, count):
    return [event.to_json() for event in itertools.islice(events, count)]


def test_a_subscriber_gets_history_and_then_other_processes_records(any_site, monkeypatch):
    monkeypatch.setattr(feed, "RING_EVENTS", 8)
    Agent(any_site).do_everything()
    events = watcher(any_site).events.subscribe(after=2)
    seen = take(events, 5)
    assert status_of(any_site.start(lambda: Agent(any_site).fetch("elsewhere"))) == 0
    expected = events_in(any_site)[2:]
    assert seen + take(events, len(expected) - 5) == expected


def test_from_now_on_until_the_gateway_closes(site):
    agent = Agent(site)
    agent.fetch("before")
    before, events = len(site.records()), agent.gateway.events.subscribe()
    agent.fetch("after")
    agent.gateway.close()
    assert take(events, None) == events_in(site)[before:]


def test_an_async_wait_that_is_cancelled_loses_nothing(site):
    agent = Agent(site)

    async def follow():
        events = agent.gateway.events.subscribe(after=0)
        seen = []
        for page in range(5):
            await asyncio.to_thread(agent.fetch, page)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(page * 0.002):
                    async for event in events:
                        seen.append(event.to_json())
        agent.gateway.close()
        return seen + [event.to_json() async for event in events]

    assert asyncio.run(follow()) == events_in(site)


def test_a_slow_subscriber_is_disconnected_counted_and_can_resume(site, monkeypatch):
    monkeypatch.setattr(feed, "GRACE_SECONDS", 0)
    agent = Agent(site)
    slow, patient = (agent.gateway.events.subscribe(max_queue=bound) for bound in (10, 1000))
    agent.fetch("first")
    seen = take(slow, 3)
    for page in range(5):
        agent.fetch(page)
    metrics = agent.gateway.metrics()
    assert (metrics.subscribers, metrics.disconnected_subscribers) == (1, 1)
    with pytest.raises(SlowSubscriber, match="more than 10 events") as cut:
        next(slow)
    resumed = agent.gateway.events.subscribe(cut.value.after, max_queue=10)
    agent.gateway.close()
    assert seen + take(resumed, None) == take(patient, None) == events_in(site)[1:]


def test_the_ring_holds_the_newest_and_counts_evictions(site, monkeypatch):
    monkeypatch.setattr(feed, "RING_EVENTS", 12)
    agent = Agent(site)
    agent.fetch("home")
    for calls in (0, 1, 10):
        for page in range(calls):
            agent.fetch(page)
        events = events_in(site)
        assert take(agent.gateway.events.recent(), None) == events[-12:]
        assert agent.gateway.metrics().dropped_ring_events == max(len(events) - 12, 0)


def test_changing_an_event_changes_nobody_elses(site):
    agent = Agent(site)
    agent.fetch("home")
    for event in agent.gateway.events.recent():
        event.fields["mine"] = event.correlation["mine"] = "changed"
    assert take(agent.gateway.events.recent(), None) == events_in(site)


@pytest.mark.parametrize("lost", [False, True])
def test_archived_history_is_read_or_else_named_as_missing(either_site, lost):
    with Agent(either_site).gateway as gateway:
        gateway.tool("fetch")(lambda: None)()
    with archived(either_site, in_reach=not lost) as through:
        gateway = either_site.gateway()
        events = gateway.events.subscribe(after=1)
        gateway.close()
        if lost:
            assert next(events) == MissingEvents(2, through)
        seen = take(events, None)
    assert seen and seen == events_in(either_site)[through if lost else 1 :]


def test_a_damaged_record_is_reported_and_not_waited_for(site):
    agent = Agent(site)
    events = agent.gateway.events.subscribe()
    agent.fetch("home")
    with contextlib.closing(sqlite3.connect(site.log / "log.db", isolation_level=None)) as db:
        [(body,)] = db.execute("SELECT body FROM records WHERE seq = 3")
        db.execute("UPDATE records SET body = x'7b' WHERE seq = 3")
        with pytest.raises(LogUnavailable, match="Record 3 of the log is damaged"):
            next(events)
        db.execute("UPDATE records SET body = ? WHERE seq = 3", (body,))
        assert next(events).event_id == 2


def test_a_bad_subscription_is_refused(site):
    events = site.gateway().events
    with pytest.raises(GatewayError, match="past this log's newest event"):
        events.subscribe(after=99)
    for bad in ({"after": -1}, {"after": "1"}, {"max_queue": 0}):
        with pytest.raises(ValueError, match="whole number"):
            events.subscribe(**bad)
