"""The snapshot says what the log proves, and Prometheus reads it."""

import contextlib
import shutil
import time

import attrs
import prometheus_client
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families
from sample_agent import RULES, Agent, archived, ask
from sites import die
from support import wait_for

from wal_gateway import GatewayError, LimitExceeded
from wal_gateway.observe import prometheus
from wal_gateway.observe.metrics import Latency, Metrics
from wal_gateway.observe.replay import replay
from wal_gateway.queries import counters


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_counts_and_latencies_are_the_logs(either_site):
    agent = Agent(either_site)
    agent.do_everything()
    record = agent.gateway.events.record
    record("inference_result", "succeeded", duration_millis=30)
    record("inference_result", "timed_out", duration_millis=70)
    record("inference_result", "refused")
    record("lifecycle_transition", "reconnecting")
    agent.gateway.events.flush()
    with agent.run():
        during = agent.delegate("look", lambda: (time.sleep(0.01), agent.gateway.metrics())[1])
    assert (during.active_runs, during.active_calls, during.unknown_actions) == (1, 1, 0)

    found = agent.gateway.metrics()
    assert (found.ready, found.active_runs, found.active_calls) == (True, 0, 0)
    assert (found.open_approvals, found.reconnects) == (1, 1)
    assert found.policy_outcomes == {"allowed": 4, "approval_required": 1, "denied": 1}
    assert found.tool_outcomes == {"succeeded": 3, "failed": 1, "not_applied": 0, "unknown": 0}
    assert list(found.inference_outcomes.values()) == [1, 0, 1, 0, 1]
    assert found.inference_latency == Latency(2, 100, 70)
    took = [outcome["duration_millis"] for outcome in either_site.records("tool.outcome")]
    assert found.tool_latency == Latency(4, sum(took), max(took)) and max(took) >= 10
    assert found.events_recorded == len(either_site.records())
    assert found.commit_latency.count > 8 and found.commit_latency.max_millis > 0
    assert None not in found.to_json().values()
    assert Metrics.from_json(found.to_json()) == found


def test_they_are_rebuilt_from_the_log_and_agree_with_replay(site):
    agent = Agent(site)
    agent.do_everything()
    agent.gateway.metrics()
    with agent.run():
        agent.send("bob")
    kept = agent.gateway.metrics()
    shutil.rmtree(site.log / "cache")
    assert agent.gateway.metrics() == kept
    rebuilt = replay(site.log)
    for name in ("policy_outcomes", "tool_outcomes", "inference_outcomes"):
        assert getattr(kept, name) == rebuilt[name]
    assert sum(each.calls for each in ask(site, counters.activity)) == rebuilt["actions"]


def test_a_crash_shows_at_once_and_then_as_a_quarantine(site):
    site.crash(lambda: site.gateway().tool("send")(die)())
    gateway = site.gateway()
    found = gateway.metrics()
    assert (found.unknown_actions, found.quarantined_actions, found.active_calls) == (1, 0, 0)
    gateway.recover()
    found = gateway.metrics()
    assert (found.unknown_actions, found.quarantined_actions, found.active_runs) == (1, 1, 0)


def test_limit_use_is_that_of_the_fullest_bucket(site):
    agent = Agent(site)
    site.policy(RULES + "limits: [{id: few, tools: send, max: 4, per: 1h, by: target}]")
    assert agent.gateway.metrics().limit_use == 0
    for to in ("ann", "bob", "bob", "bob"):
        agent.send(to)
    assert agent.gateway.metrics().limit_use == 0.75
    agent.send("bob")
    with pytest.raises(LimitExceeded):
        agent.send("bob")
    found = agent.gateway.metrics()
    assert (found.limit_use, found.limits_exceeded) == (1, 1)


def test_an_expired_request_and_a_lapsed_limit_no_longer_count(site):
    agent = Agent(site)
    site.policy("""
        rules: [{id: send, allow: send}, {id: check, ask: transfer, expires: 1h}]
        limits: [{id: few, tools: send, max: 2, per: 1h}]
    """)
    agent.send("ann")
    with pytest.raises(GatewayError):
        agent.transfer(5)
    found = agent.gateway.metrics()
    assert (found.open_approvals, found.limit_use) == (1, 0.5)
    site.pass_time(3700)
    found = agent.gateway.metrics()
    assert (found.open_approvals, found.limit_use) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["rules: [{id: a, alow: b}]", "", "rules: [{id: a, al"])
def test_a_broken_edit_shows_as_a_stale_policy(site, edit):
    agent = Agent(site)

    def is_stale():
        assert agent.fetch("home") == "home"
        return agent.gateway.metrics().stale_policy

    assert not is_stale()
    site.rules.write_text(edit)
    wait_for(is_stale)
    site.policy(RULES)
    wait_for(lambda: not is_stale())


def test_it_answers_without_a_policy(site):
    site.rules.unlink()
    found = site.gateway().metrics()
    assert (found.ready, found.tool_outcomes, found.dropped_host_events) == (False, None, 0)
    scraped = samples(prometheus.exposition(found))
    assert scraped["wal_gateway_ready",] == 0
    assert ("wal_gateway_events_recorded_total",) not in scraped


def test_a_gateway_whose_log_is_gone_is_not_ready(site):
    agent = Agent(site)
    agent.fetch("home")
    moved = site.log.rename(site.folder / "moved")
    assert not agent.gateway.metrics().ready
    assert not site.log.exists()
    moved.rename(site.log)


def test_a_missing_archive_hides_the_counts_and_not_readiness(site):
    agent = Agent(site)
    with agent.gateway:
        agent.fetch("home")
    with archived(site):
        assert agent.gateway.metrics().tool_outcomes["succeeded"] == 1
        shutil.rmtree(site.log / "cache")
        found = agent.gateway.metrics()
        assert (found.ready, found.tool_outcomes) == (True, None)
    assert agent.gateway.metrics().tool_outcomes["succeeded"] == 1


@pytest.mark.parametrize("any_site", ["served"], indirect=True)
def test_an_agent_gets_its_own_figures_and_an_operator_the_logs(any_site):
    agent = Agent(any_site)
    agent.do_everything()
    own = agent.gateway.metrics()
    assert (own.ready, own.tool_outcomes, own.dropped_host_events) == (True, None, 0)
    assert any_site.operator().metrics().tool_outcomes["failed"] == 1


def test_prometheus_scrapes_every_metric(site):
    agent, registry = Agent(site), prometheus_client.CollectorRegistry()
    agent.gateway.events.export_metrics(registry)
    assert not site.log.exists()
    agent.do_everything()
    agent.gateway.events.record("inference_result", "succeeded", duration_millis=1500)
    agent.gateway.events.flush()
    server, _ = prometheus_client.start_http_server(0, "127.0.0.1", registry)
    with contextlib.ExitStack() as stack:
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        scraped = samples(urllib3.request("GET", f"http://127.0.0.1:{server.server_port}").data)

    found, expected = agent.gateway.metrics(), {}
    for field in attrs.fields(Metrics):
        name, value = f"wal_gateway_{field.name}", getattr(found, field.name)
        if isinstance(value, dict):
            expected |= {(f"{name}_total", outcome): count for outcome, count in value.items()}
        elif isinstance(value, Latency):
            expected[f"{name}_seconds_count",] = value.count
            expected[f"{name}_seconds_sum",] = value.sum_millis / 1000
            expected[f"{name}_max_seconds",] = value.max_millis / 1000
        else:
            expected[name + ("_total" if field.metadata["kind"] == "counter" else ""),] = value
    assert scraped == expected
    assert scraped["wal_gateway_policy_outcomes_total", "denied"] == 1
    assert scraped["wal_gateway_inference_latency_seconds_sum",] == 1.5
