"""A real standby, synchronous and asynchronous, and its promotion."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import PostgresServer, require_postgres
from sites import Site
from support import cli, cli_json, wait_for

from wal_gateway import Gateway, LogUnavailable, OutcomeNotRecorded

WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def servers(tmp_path, monkeypatch):
    require_postgres()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with PostgresServer() as primary, PostgresServer(primary) as standby:
        yield primary, standby


@pytest.fixture
def site(servers, tmp_path, name):
    """Its URL lists the standby first, and says nothing of which server is wanted."""
    primary, standby = servers
    site = Site(tmp_path, primary.url(name, port=f"{standby.port},127.0.0.1:{primary.port}"))
    yield site
    site.close()


@pytest.fixture
def elsewhere(site, tmp_path, monkeypatch):
    """Makes the arguments of a gateway on a machine that has never seen the log."""

    def elsewhere(machine):
        (tmp_path / machine).mkdir()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return site.log, site.rules, shutil.copy(site.keys, tmp_path / machine)

    return elsewhere


def make_synchronous(primary):
    primary.set("synchronous_standby_names", "*")
    wait_for(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])


def test_after_an_asynchronous_failover_nothing_runs_until_the_loss_is_accepted(
    site, servers, payer, elsewhere, caplog
):
    primary, standby = servers
    site.log += "&target_session_attrs=read-write"
    idle = payer(site.gateway())
    idle("A")
    standby.catch_up_with(primary)
    standby.stop()

    def fail_over():
        primary.kill()
        standby.start()
        standby.promote()
        with pytest.raises(LogUnavailable, match="no longer has record"):
            idle("C")
        with Gateway(*elsewhere("new")) as new:
            with pytest.raises(LogUnavailable, match=r"timeline 1 to 2.*accept-loss"):
                payer(new)("B")
            accepted = cli_json("accept-loss", "--log", site.log, "--keys", site.keys, "--by", "o")
            assert len(accepted["signs"]) == 2
            for order in "CDE":
                payer(new)(order) if order == "C" else new.tool(f"pay{order}")(lambda: "other")()

    pay = payer(site.gateway(), fail_over)
    with pytest.raises(OutcomeNotRecorded, match=r"cannot be recorded.*has gone back") as lost:
        pay("B")
    before = site.records()
    with pytest.raises(LogUnavailable, match="write no more"):
        pay("F")

    assert site.records() == before
    assert len(before) > lost.value.action_id + 4
    assert wait_for(lambda: f"Not recorded: action {lost.value.action_id}," in caplog.text)
    assert [idle(order) for order in "AC"] == ["paid A", "paid C"]
    assert site.ledger.entries == ["A", "B", "C"]
    assert [each["by"] for each in site.records("log.loss_accepted")] == ["o"]


def test_a_synchronous_failover_loses_nothing_and_gateways_go_on(site, servers, payer, elsewhere):
    primary, standby = servers
    make_synchronous(primary)

    def fail_over():
        if site.ledger.entries[-1] == "B":
            primary.kill()
            standby.promote()

    pay = payer(site.gateway(), fail_over)
    assert [pay(order) for order in "ABABC"] == [f"paid {order}" for order in "ABABC"]
    with Gateway(*elsewhere("new")) as new:
        assert list(map(payer(new), "ABCD")) == [f"paid {order}" for order in "ABCD"]
    assert site.ledger.entries == ["A", "B", "C", "D"]
    assert site.records("recovery.lost") == []


def test_no_tool_runs_on_a_commit_that_the_synchronous_standby_may_lack(site, servers, payer, name):
    primary, standby = servers
    site.log = primary.url(name, timeout=0.5, options="-c%20client_min_messages%3Derror")
    pay = payer(site.gateway())
    pay("A")
    make_synchronous(primary)

    for weaker in ("local", "remote_write"):
        primary.set("synchronous_commit", weaker)
        with pytest.raises(LogUnavailable, match=f"synchronous_commit is {weaker}"):
            pay("B")
    primary.set("synchronous_commit", "remote_apply")
    pay("B")

    standby.stop()
    with ThreadPoolExecutor(1) as pool:
        # Later tries find the first one's records in the log, and must wait no less.
        for _ in range(3):
            call = pool.submit(pay, "C")
            while not call.done():
                primary.sql(f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) waiting")
            with pytest.raises(LogUnavailable, match="standby may not have the commit"):
                call.result()
    with pytest.raises(LogUnavailable, match="synchronous standby"):
        pay("C")
    assert site.ledger.entries == ["A", "B"]

    standby.start()
    wait_for(lambda: not primary.sql(WAITING))
    assert pay("C") == "paid C"
    assert site.ledger.entries == ["A", "B", "C"]
    cli("verify", "--log", site.log)


def test_a_permit_that_is_asked_for_again_waits_for_the_standby_too(site, servers, name):
    from wal_gateway.authority import messages as m
    from wal_gateway.authority.embedded import Authority
    from wal_gateway.authority.policy_reload import PolicyWatcher
    from wal_gateway.io_mode import SYNC, run_sync

    primary, standby = servers
    site.log = primary.url(name)
    cli("migrate", "--log", site.log, "--keys", site.keys)
    authority = Authority(site.store())
    authority.adopt(PolicyWatcher(site.rules), "owner")
    entry = run_sync(authority.enter(m.Enter("owner", "1", "run"), SYNC)).entry
    request = m.Admit("owner", "2", entry, "pay", {})
    make_synchronous(primary)
    standby.stop()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            asked = pool.submit(lambda: run_sync(authority.admit(request, SYNC)))
            [(pid,)] = wait_for(lambda: primary.sql(WAITING))
            primary.sql(f"SELECT pg_cancel_backend({pid})")
            assert isinstance(asked.exception(), LogUnavailable)
    standby.start()

    assert isinstance(run_sync(authority.admit(request, SYNC)), m.Permit)
    assert len(site.records("tool.started")) == 1
    authority.close()
