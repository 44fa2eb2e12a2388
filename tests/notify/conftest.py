import contextlib

import pytest
from receivers import SECRET, WebhookReceiver

from wal_gateway import ApprovalRequired
from wal_gateway.authority import deliveries
from wal_gateway.notify import consumer

POLICY = """
rules:
  - {id: small, allow: pay}
  - {id: large, ask: pay, when: args.amount > 100, approvers: [olga, "finance:*"], expires: 1h}
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("WAL_GATEWAY_WEBHOOK_SECRET", SECRET)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(consumer, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(consumer, "_CONDITIONS_SECONDS", 0)
    monkeypatch.setattr(deliveries, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(deliveries, "LONGEST_RETRY_SECONDS", 0.2)


@pytest.fixture
def receiver():
    with WebhookReceiver() as server:
        yield server


class Shop:
    """A gateway with one tool, whose large calls need approval."""

    def __init__(self, site, **options):
        self.gateway = site.gateway(**options)

        @self.gateway.tool(target="{order}")
        def pay(order: str, amount: int, card: str = "") -> str:
            site.ledger.add(order)
            if order == "lost":
                raise TimeoutError
            return "paid"

        self.pay = pay

    def ask(self, order, run=None, principal=None, **more):
        inside = self.gateway.run(run, principal) if run else contextlib.nullcontext()
        with inside, pytest.raises(ApprovalRequired) as asked:
            self.pay(order, 500, **more)
        return asked.value.action_id


@pytest.fixture
def shop(site):
    site.policy(POLICY)
    return lambda **options: Shop(site, **options)


@pytest.fixture
def status(site):
    from wal_gateway.queries.log_status import status

    def read():
        with site.store() as store:
            return status(store)

    return read


@pytest.fixture
def drained(status):
    """Whether no consumer owes anything."""
    return lambda: not any(each.owed for each in status().consumers)
