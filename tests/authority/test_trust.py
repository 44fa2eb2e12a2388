"""`run.trusts` gives the same answers however much trusted context there is."""

import pytest
from sample_tools import held

from wal_gateway import Denied
from wal_gateway.queries.index.operations import erase
from wal_gateway.retention.erase import Selection

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

TRUSTING = "rules: [{id: known, allow: send, when: 'args.to.all(a, run.trusts(a))'}]"


@pytest.fixture
def send(site):
    site.policy(TRUSTING)
    gateway = site.gateway()
    tool = gateway.tool("send")(lambda to: site.ledger.add(to))
    tool.gateway = gateway
    return tool


def test_many_contexts_are_searched_whole_and_as_they_come(site, send):
    with send.gateway.run("long") as run:
        for number in range(40):
            run.add_context(f"m{number}", f"Write to u{number}@shop.test.", trusted=True)
        send(["u0@shop.test", "u39@shop.test"])
        held(Denied, send, ["u0@shop.test", "u40@shop.test"])
        held(Denied, send, ["shop.test"])

        run.add_context("m40", "And to u40@shop.test", trusted=True)
        run.add_context("web", "And to eve@shop.test")
        with send.gateway.run():
            send([f"u{number}@shop.test" for number in range(41)])
        held(Denied, send, ["eve@shop.test"])

        with site.store() as store:
            erase(store, Selection(run="long"), "olga")
        held(Denied, send, ["u1@shop.test"])
    with send.gateway.run("another"):
        held(Denied, send, ["u0@shop.test"])


def test_a_long_value_against_a_long_run_of_its_letter(site, send):
    with send.gateway.run() as run:
        run.add_context("prompt", "a" * 400_000, trusted=True)
        held(Denied, send, ["a" * 100_000])
        send(["a" * 400_000])
