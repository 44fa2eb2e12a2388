"""Two replicas and four agents on PostgreSQL, while each of them is killed and replies are lost."""

import contextlib
import itertools
import os
import random
import signal
import time

import pytest
from postgres_server import PostgresServer, require_postgres
from services import LossyLink, Replica, issue, require_service
from sites import Ledger, Site, status_of
from support import wait_for

from wal_gateway import Applied, Gateway, GatewayError, NotApplied, current_call

BUDGET = 25
RULES = f"""
rules: [{{id: all, allow: '*'}}]
limits: [{{id: budget, tools: tip, max: {BUDGET}}}]
"""


def work(site, urls, token, acknowledged):
    """Every agent pays the same orders, so that they race for each key."""
    gateway = Gateway.connect(urls, token)

    def guarded(name):
        @gateway.tool(name, key="{order}", settle_after=0)
        def tool(order):
            site.ledger.add(name, order, current_call().id)
            time.sleep(0.005)
            return order

        @tool.reconcile
        def find(action):
            found = [name, action.args["order"], action.id] in site.ledger.entries
            return Applied(action.args["order"]) if found else NotApplied()

        return tool

    tools = {name: guarded(name) for name in ("pay", "tip")}
    for order in itertools.count(max(len(site.ledger.entries) - BUDGET - 3, 0)):
        for name, tool in tools.items():
            with contextlib.suppress(GatewayError):
                tool(order)
                acknowledged.add(name, order)


@pytest.mark.extended
def test_the_fleet_keeps_every_promise(tmp_path):
    require_service()
    require_postgres()
    chance = random.Random(6)
    with PostgresServer() as server, contextlib.closing(Site(tmp_path, server.url())) as site:
        site.policy(RULES)
        acknowledged = Ledger(tmp_path / "acknowledged")
        replicas = [Replica(site).start() for _ in range(2)]
        links = [LossyLink(replica, lambda _: chance.random() < 0.03) for replica in replicas]
        tokens = [issue(site, "agent", run=f"run-{n}", principals=["alice"]) for n in range(4)]
        agents = {}

        def start_agent(n):
            urls = [link.url for link in links][:: 1 if n % 2 else -1]
            agents[n] = site.start(lambda: work(site, urls, tokens[n], acknowledged))

        def kill_agent(n):
            os.kill(agents[n], signal.SIGKILL)
            assert status_of(agents.pop(n)) == -signal.SIGKILL

        def await_progress(effects):
            goal = len(site.ledger.entries) + effects
            wait_for(lambda: len(site.ledger.entries) >= goal, 90)

        try:
            for n in range(4):
                start_agent(n)
            for victim in (0, replicas[0], 1, server, replicas[1], 2, server, 3, replicas[0]):
                await_progress(chance.randint(6, 14))
                if isinstance(victim, int):
                    kill_agent(victim)
                    start_agent(victim)
                else:
                    victim.kill()
                    victim.start()
            await_progress(20)
        finally:
            for n in list(agents):
                kill_agent(n)
            for link in links:
                link.close()

        effects = site.ledger.entries
        assert sum(len(link.dropped) for link in links) > 0
        assert len({(tool, order) for tool, order, _ in effects}) == len(effects)
        assert 0 < sum(tool == "tip" for tool, _, _ in effects) <= BUDGET
        assert any(record["policy_rule"] == "budget" for record in site.records("policy.decision"))
        started = {record["action_id"] for record in site.records("tool.started")}
        assert {action_id for _, _, action_id in effects} <= started
        with Gateway.connect(replicas[0].url, issue(site, "operator")) as operator:
            succeeded = {(a.tool, a.result) for a in operator.actions() if a.outcome == "succeeded"}
        assert set(map(tuple, acknowledged.entries)) <= succeeded
        assert succeeded <= {(tool, order) for tool, order, _ in effects}
        assert not any("Traceback" in replica.output for replica in replicas)
