"""A token that runs out under a tool, a wrong clock, and a full disk."""

import time
from unittest import mock

import pytest
from services import LEASE_SECONDS, Replica, issue, require_service
from sites import Site
from support import ROOT, wait_for

from wal_gateway import Gateway, GatewayError, LogUnavailable

AGENT = {"run": "mine", "principals": ["alice"]}


def issued_at(site, offset, **order):
    with mock.patch("wal_gateway.service.tokens.time") as clock:
        clock.time.return_value = time.time() + offset
        return issue(site, "agent", **AGENT, **order)


@pytest.mark.extended
def test_a_token_that_expires_under_a_tool_sees_the_call_to_its_end(site, replica):
    replica.start()
    token = issue(site, "agent", **AGENT, ttl_seconds=5)  # ample for the call to begin
    gateway = Gateway.connect(replica.url, token)

    @gateway.tool("slow")
    def slow(n):
        wait_for(lambda: replica.post("whoami", token).status == 401)
        time.sleep(2 * LEASE_SECONDS)
        site.gateway().recover()  # which would record a lapsed lease
        site.ledger.add(n)
        return n

    with gateway.run():
        assert slow(1) == 1
        with pytest.raises(LogUnavailable, match="expired"):
            slow(2)
    gateway.close()
    assert site.ledger.entries == [1]
    assert [action.outcome for action in site.gateway().actions()] == ["succeeded"]
    assert [each["ending"] for each in site.records("run.left")] == ["finished"]
    assert [each["ending"] for each in site.records("owner.closed")] == ["closed"]


def test_the_grace_lasts_a_day_and_a_revoked_token_has_none(site, replica):
    replica.start()
    recent, old = (issued_at(site, -hours * 3600, ttl_seconds=1) for hours in (23, 25))
    assert [replica.post("renew", each, owner="o").status for each in (recent, old)] == [200, 401]
    replica.ask("revoke_token", issue(site, "operator"), token=recent)
    assert b"revoked" in replica.post("renew", recent, owner="o").data


def test_a_token_issued_by_a_fast_clock_is_refused(site, replica):
    replica.start()
    assert replica.post("whoami", issued_at(site, 60)).status == 200
    refused = replica.post("whoami", issued_at(site, 365 * 86400))
    assert refused.status == 401 and b"issued in the future" in refused.data


@pytest.mark.extended
def test_a_full_disk_makes_the_service_unready_until_there_is_room(tmp_path, monkeypatch):
    require_service()
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr("wal_gateway.client.connection.RETRY_SECONDS", 0.2)
    from benchmarks.crashes.disks import Disk, NoLoopMounts

    site = Site(tmp_path)
    try:
        disk = site.cleanup.enter_context(Disk(tmp_path / "disk"))
    except NoLoopMounts as error:
        pytest.skip(str(error))
    site.log = disk.root / "wal"
    with site.cleanup:
        replica = Replica(site).start()
        gateway = Gateway.connect(replica.url, issue(site, "agent", **AGENT))
        site.cleanup.callback(gateway.close)
        pay = gateway.tool("pay")(lambda n: n)
        pay(0)
        assert replica.request("GET", "/readyz").status == 200
        disk.fill(0)
        with pytest.raises(GatewayError):
            [pay(n) for n in range(1, 1000)]
        wait_for(lambda: "is full" in replica.output, 5)
        assert replica.request("GET", "/readyz").status == 503
        disk.free()
        wait_for(lambda: replica.request("GET", "/readyz").status == 200)
        assert pay(-1) == -1
        assert replica.output.count("is full") == replica.output.count("ready again") == 1
