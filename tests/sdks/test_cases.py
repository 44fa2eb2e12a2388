"""Ordinary tools, written with real clients, whose errors do not say what happened."""

import asyncio
import contextlib

import aiohttp
import elasticsearch
import pytest
import requests
import stripe
from faulty_server import FaultyServer
from sdks import clients, workers
from support import wait_for

import wal_gateway
from wal_gateway import GatewayError, OutcomeUnknown, RecordedFailure, current_call


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    clients.skip_pauses(monkeypatch)


def retry(tool, server, *args):
    server.heal()
    try:
        return tool(*args)
    except GatewayError as held:
        return held


def outcomes(site):
    return [record["outcome"] for record in site.records("tool.outcome")]


@pytest.mark.parametrize(
    ("fault", "raised", "held"),
    [("ok", KeyError, RecordedFailure), ("unparsable", ValueError, OutcomeUnknown)],
)
def test_a_tool_that_raises_while_it_parses_a_200_is_not_repeated(
    site, server, fault, raised, held
):
    @site.gateway().tool
    def charge(order):
        return requests.post(server.url, json=order, timeout=20).json()["receipt"]

    server.fail_with(fault)
    with pytest.raises(raised):
        charge("A-17")
    with pytest.raises(held):
        charge("A-17")
    assert len(server.effects) == 1


@pytest.mark.parametrize("fault", ["refuse", "429"])
def test_a_charge_is_not_repeated_because_the_tools_second_request_was_refused(site, server, fault):
    @site.gateway().tool
    def charge(order):
        clients.with_requests(server.url, 20)
        clients.with_requests(mailer.url, 20)

    with FaultyServer() as mailer:
        mailer.fail_with(fault)
        with pytest.raises(requests.RequestException):
            charge("A-17")
        held = retry(charge, mailer, "A-17")
    assert len(server.effects) == 1
    assert isinstance(held, RecordedFailure)


@pytest.mark.parametrize("faults", ["die", "reset 409", "reset 429"])
def test_a_refund_that_stripe_took_is_not_repeated_whatever_the_sdks_retry_met(
    site, server, faults
):
    @site.gateway().tool
    def refund(charge):
        return clients.with_stripe(server.url, 20)

    server.fail_with(faults)
    with pytest.raises(stripe.StripeError):
        refund("ch_1")
    held = retry(refund, server, "ch_1")
    assert len(server.effects) == 1
    assert isinstance(held, OutcomeUnknown | RecordedFailure)


@pytest.mark.parametrize("client", ["elasticsearch", "async_elasticsearch"])
def test_elasticsearchs_connection_timeout_is_a_read_timeout(site, server, client):
    @site.gateway().tool(key="{order}", retry_on=elasticsearch.ConnectionTimeout)
    def index(order):
        return clients.CLIENTS[client](server.url, 0.3)

    server.fail_with("hang")
    with pytest.raises(elasticsearch.ConnectionTimeout):
        index("A-17")
    assert len(wait_for(lambda: server.effects)) == 1
    assert outcomes(site) == ["unknown"]


def test_celerys_autoretry_does_not_repeat_a_request_that_its_time_limit_interrupted(site, server):
    source = f"""
import celery, urllib.request, wal_gateway
from celery.exceptions import SoftTimeLimitExceeded

app = celery.Celery(broker="filesystem://")
gateway = wal_gateway.Gateway("wal", "policy.yaml")

@gateway.tool
def pay(order):
    urllib.request.urlopen("{server.url}", b"").close()

@app.task(soft_time_limit=3, autoretry_for=(SoftTimeLimitExceeded,), default_retry_delay=0)
def pay_order(order):
    pay(order)
"""
    server.fail_with("hang ok")
    ended_with = workers.run_task(site.folder, source, "pay_order.delay('A-17')")
    assert len(server.effects) == 1
    assert ended_with.startswith("OutcomeUnknown(")


@pytest.mark.parametrize(("fault", "outcome"), [("ok", "succeeded"), ("reset", "unknown")])
def test_a_call_that_returns_aiohttps_request_ends_when_that_is_awaited(
    site, server, fault, outcome
):
    @site.gateway().tool(ignore="session")
    def post(session, order):
        return session.post(server.url, json=order)

    async def main():
        async with aiohttp.ClientSession() as session:
            request = post(session, "A-17")
            before = outcomes(site)
            with contextlib.suppress(aiohttp.ClientError):
                assert (await (await request).json())["id"] == "e1"
            return before

    server.fail_with(fault)
    assert asyncio.run(main()) == []
    assert outcomes(site) == [outcome]
    assert len(server.effects) == 1


@pytest.mark.parametrize(("fault", "is_kept"), [("refuse", True), ("429", True), ("400", False)])
@pytest.mark.parametrize("key", [None, "{order}"])
def test_an_equal_call_keeps_its_idempotency_key_after_a_failure_to_connect_or_a_429(
    site, server, fault, is_kept, key
):
    sent = []

    @site.gateway().tool(key=key, no_effect_on=requests.RequestException)
    def pay(order):
        sent.append(current_call().idempotency_key)
        return clients.with_requests(server.url, 20)

    server.fail_with(fault)
    with pytest.raises(requests.RequestException):
        pay("A-17")
    assert retry(pay, server, "A-17") == "e1"
    assert (sent[0] == sent[1]) == is_kept


def test_the_kept_key_lets_stripe_catch_what_its_sdks_first_attempt_did(site, server):
    @site.gateway().tool(no_effect_on=stripe.RateLimitError)
    def refund(charge):
        return clients.with_stripe(server.url, 20, idempotency_key=current_call().idempotency_key)

    server.fail_with("reset 429")
    with pytest.raises(stripe.RateLimitError):
        refund("ch_1")
    assert retry(refund, server, "ch_1") == "e1"
    assert len(server.effects) == 1


@pytest.mark.parametrize(("max_retries", "is_proved"), [(0, True), (2, False)])
@pytest.mark.parametrize("fault", ["refuse", "429"])
def test_openai_proves_a_refusal_only_on_its_first_attempt(server, fault, max_retries, is_proved):
    server.fail_with(fault)
    with pytest.raises(clients.openai.APIError) as raised:
        clients.with_openai(server.url, 20, max_retries=max_retries)
    assert wal_gateway.never_sent(raised.value) == is_proved
