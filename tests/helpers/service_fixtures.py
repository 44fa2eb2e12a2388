"""Fixtures for a log service and its clients."""

import pytest
from services import Replica, issue, require_service

from wal_gateway import Gateway


@pytest.fixture
def replica(site):
    """Not yet started, so that a test can first write its policy and add options."""
    require_service()
    replica = Replica(site)
    yield replica
    assert "Traceback" not in replica.output, replica.output


@pytest.fixture
def connect(site, replica):
    """A gateway with a token of its own, an agent's unless a role is given."""

    def connect(role="agent", **order):
        if replica.pid is None:
            replica.start()
        if role == "agent":
            order = {"principals": ["alice"], "run": "mine"} | order
        gateway = Gateway.connect(replica.url, issue(site, role, **order))
        site.cleanup.callback(gateway.close)
        return gateway

    return connect
