"""Every client meets every fault, and the caller's retry adds no effect.

What a client's own retries do within one attempt of a tool is the client's affair. So the ledger
may hold several effects, but all must come from one attempt.
"""

import contextlib
import itertools

import pytest
from sdks import clients
from sdks.clients import CLIENTS
from sites import Site
from support import wait_for

import wal_gateway
from wal_gateway import OutcomeUnknown, RecordedFailure

# After these, whichever client is used, the error itself shows that the request may have landed.
DOUBTFUL = [
    *("reset", "close", "cut", "garbage", "die"),
    *("took-408", "took-409", "took-500", "took-503"),
]
# The client's own retry, or the redirect that it follows, ends in a refusal.
DISGUISED = [
    *("reset 409", "reset 429", "reset 400", "took-503 429", "took-500 404", "took-503 refuse"),
    *("took-303", "took-303 refuse"),
]
REFUSALS = ["refuse", "400", "429"]
DECLARATIONS = [None, "no_effect_on", "retry_on"]
# The refusals after which a client's error proves that nothing was sent.
PROVABLE = {
    **dict.fromkeys(["requests", "requests_and_retry", "httpx", "async_httpx"], REFUSALS),
    **dict.fromkeys(["aiohttp", "urllib"], REFUSALS),
    **dict.fromkeys(["aiohttp_put", "urllib3"], ("refuse",)),
    **dict.fromkeys(["openai", "anthropic", "botocore"], ("400",)),
}
_orders = itertools.count()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("matrix"))
    with pytest.MonkeyPatch.context() as patch:
        clients.skip_pauses(patch)
        patch.setattr("wal_gateway.gateway.calls._FIRST_BACKOFF_SECONDS", 0.001)
        yield site.gateway()
    site.close()


def call_and_retry(gateway, server, client, faults, **options):
    """Calls a tool, and once more if that raises. Returns the error that held the retry, if any."""
    order = next(_orders)
    server.fail_with(faults)

    @gateway.tool(f"pay_{order}", **options)
    def pay(order):
        server.begin_attempt()
        return CLIENTS[client](server.url, 0.15 if "hang" in faults else 20)

    with gateway.run(f"order-{order}"):
        with contextlib.suppress(Exception):
            pay(order)
            return None
        if faults not in REFUSALS:
            wait_for(lambda: server.effects)
        try:
            pay(order)
        except (OutcomeUnknown, RecordedFailure) as held:
            return held
    return None


def declaring(option):
    return {option: wal_gateway.never_sent} if option else {}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_works_when_nothing_goes_wrong(gateway, server, client):
    assert CLIENTS[client](server.url, 20) == "e1"
    assert len(server.effects) == 1


@pytest.mark.parametrize("option", DECLARATIONS)
@pytest.mark.parametrize("faults", [*DOUBTFUL, "hang 429", "unparsable", *DISGUISED])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_that_landed_is_not_sent_again(gateway, server, client, faults, option):
    held = call_and_retry(gateway, server, client, faults, **declaring(option))
    assert {effect.attempt for effect in server.effects} == {1}
    assert held


@pytest.mark.parametrize("faults", [*DOUBTFUL, "hang"])
@pytest.mark.parametrize("client", CLIENTS)
def test_doubt_overrules_even_a_declaration_of_every_error(gateway, server, client, faults):
    held = call_and_retry(gateway, server, client, faults, retry_on=Exception)
    assert {effect.attempt for effect in server.effects} == {1}
    assert isinstance(held, OutcomeUnknown)


@pytest.mark.parametrize("option", DECLARATIONS)
@pytest.mark.parametrize("faults", REFUSALS)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_request_is_sent_again_where_that_is_proved_and_declared(
    gateway, server, client, faults, option
):
    held = call_and_retry(gateway, server, client, faults, **declaring(option))
    is_free = option is not None and faults in PROVABLE.get(client, ())
    assert [effect.attempt for effect in server.effects] == ([2] if is_free else [])
    assert bool(held) != is_free


@pytest.mark.parametrize(
    "client",
    [
        *("stripe", "openai", "anthropic", "botocore", "azure", "pygithub", "elasticsearch"),
        *("urllib3", "requests_and_retry", "aiohttp_put"),
    ],
)
def test_these_clients_do_retry_out_of_sight(gateway, server, client):
    server.fail_with("reset ok")
    assert CLIENTS[client](server.url, 20) == "e1"
    assert len(server.requests) == 2
    assert len(server.effects) == (1 if client == "stripe" else 2)
