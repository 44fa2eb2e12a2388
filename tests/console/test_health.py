"""The figures of Health, and the completeness of Events."""

import random
import re
import threading

import pytest
from console.visiting import Agent
from support import cli, cli_json, wait_for

from wal_gateway import OutcomeUnknown
from wal_gateway.queries import LocalQueries
from wal_gateway.queries.limit_usage import limits_and_owners

LIMITED = """
rules: [{id: all, allow: '*'}]
limits: [{id: daily, tools: pay, sum: args.amount, max: %d, per: 24h, by: principal}]
"""


def spend(site, most, payments):
    site.policy(LIMITED % most)
    gateway = site.gateway()

    @gateway.tool(no_effect_on=LookupError)
    def pay(amount, declined):
        if declined:
            raise LookupError

    for principal, amount, *declined in payments:
        with gateway.run(principal=principal):
            try:
                pay(amount, bool(declined))
            except LookupError:
                assert declined
    gateway.close()


def test_a_limit_that_was_raised_and_put_back_is_shown_as_last_used(site, console):
    for most, amount in ((500, 4), (9999, 5), (500, 1)):
        spend(site, most, [("ann", amount)])
    page = console.visitor().read("/health")
    assert "10 of 500" in page and "9,999" not in page


def test_the_fullest_bucket_is_first_however_many_have_spent_since(site, console):
    spend(site, 500, [("ann", 500), *((f"user-{number}", 1) for number in range(105))])
    visitor = console.visitor()
    page = visitor.read("/health")
    assert re.findall(r"(\d+) of 500", page) == ["500", "1", "1"]
    assert "the 3 fullest of 106 under daily. Show more" in page
    assert visitor.read("/health", buckets=300).count(" of 500") == 106
    assert cli_json("metrics", "--log", site.log)["limit_use"] == 1


def test_the_fullest_buckets_are_those_of_a_plain_recount(site):
    """What was refunded, or has left the window, makes a bucket look fuller than it is."""
    chance, used = random.Random(15), {}
    spend(site, 9999, [(f"user-{number}", 900 - number) for number in range(10)])
    site.pass_time(86400 + 60)
    payments = []
    for _ in range(60):
        principal, amount = f"user-{chance.randrange(20)}", chance.randrange(1, 200)
        if chance.random() < 0.4:
            payments.append((principal, amount * 3, "declined"))
        else:
            payments.append((principal, amount))
            used[principal] = used.get(principal, 0) + amount
    spend(site, 9999, payments)
    with site.store() as store:
        (limit,) = LocalQueries(store).ask(limits_and_owners, buckets=5).limits
    assert [int(use.used) for use in limit.fullest] == sorted(used.values(), reverse=True)[:5]


def test_a_call_that_outlasts_its_timeout_is_timed_once(site):
    gateway, go_on = site.gateway(), threading.Event()
    with gateway.run(), pytest.raises((OutcomeUnknown, TimeoutError)):
        gateway.tool("slow", timeout=0.2)(lambda: go_on.wait(60))()
    go_on.set()
    wait_for(lambda: len(site.records("tool.outcome")) == 2)
    latency = cli_json("metrics", "--log", site.log)["tool_latency"]
    first = site.records("tool.outcome")[0]
    assert (latency["count"], latency["sum_millis"]) == (1, first["duration_millis"])


def test_events_are_all_shown_across_the_edges_of_an_archive(site, console):
    for round in range(3):
        agent = Agent(site)
        with agent.run():
            for number in range(12):
                agent.send(f"{round}-{number}")
        agent.gateway.close()
        cli("archive", "--older-than", "0s", "--to", site.folder / "shelf", "--log", site.log)
    visitor, shown, path = console.visitor(), [], "/events"
    while path:
        page = visitor.get(path).text
        shown += map(int, re.findall(r'<td class="number muted">(?:<a[^>]*>)?(\d+)', page))
        path = next(iter(re.findall(r'href="([^"]*)">Older', page)), None)
    assert shown == list(range(len(site.records()), 0, -1)) and len(shown) > 100
