"""What is particular to a log in PostgreSQL. Tests marked `sites` cover what both stores share."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import LEASE_SECONDS, PASSWORD
from sites import status_of
from support import cli, cli_json, wait_for

from wal_gateway import Gateway, LogUnavailable, NotApplied, OutcomeNotRecorded
from wal_gateway.store.location import log_location

pytestmark = pytest.mark.sites("postgres")


def test_racing_processes_make_one_log_in_one_gapless_order(site, payer):
    orders = [f"A-{number}" for number in range(60)]

    def work():
        with site.gateway() as gateway, ThreadPoolExecutor(3) as pool:
            assert list(pool.map(payer(gateway), orders)) == [f"paid {each}" for each in orders]

    pids = [site.start(work) for _ in range(4)]
    assert [status_of(pid) for pid in pids] == [0] * 4

    records = site.records()
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert len(site.records("log.created")) == 1
    assert sorted(site.ledger.entries) == sorted(orders)


def test_concurrent_callers_share_commits(site, postgres, name, payer):
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(payer(site.gateway()), range(128)))

    [(commits,)] = postgres.sql(f"SELECT count(DISTINCT xmin::text) FROM wal_{name}.records")
    assert commits < 128


def test_each_named_log_has_its_own_keys_of_actions_and_its_own_lock(site, postgres, name, payer):
    urls = [postgres.url(f"{name}-{suffix}") for suffix in ("eu", "EU", "us")]
    first = payer(site.gateway())
    first("A")

    with postgres.connect() as db, db.transaction():
        db.execute(f"SELECT FROM wal_{name}.head FOR UPDATE")
        for url in urls:
            with Gateway(url, site.rules, site.keys) as gateway:
                payer(gateway)("A")
        impatient = Gateway(postgres.url(name, timeout=1), site.rules, site.keys)
        with impatient, pytest.raises(LogUnavailable, match="holds the log's lock"):
            payer(impatient)("B")

    assert site.ledger.entries == ["A"] * 4


def test_names_that_postgresql_cannot_hold_as_they_are_come_back_unchanged(site):
    gateway, targets = site.gateway(), ["a\0b", "a\1\1b", "'; DROP TABLE records; -- ?1"]
    touch = gateway.tool("touch", target="{path}", key="{path}")(lambda path: path)

    with gateway.run("o'brien ? $1 ü"):
        assert [touch(target) for target in targets] == targets
    assert [action.args["path"] for action in gateway.actions(run_id="o'brien ? $1 ü")] == targets


# The writer role


def test_a_writer_runs_a_gateway_and_cannot_change_records(site, postgres, name, role, payer):
    import psycopg

    cli("migrate", "--log", site.log, "--keys", site.keys, "--writer", role)
    with Gateway(postgres.url(name, user=role), site.rules, site.keys) as gateway:
        assert payer(gateway)("A") == "paid A"
        gateway.recover()
    before = site.records()

    for statement in (
        "UPDATE {}.records SET body = ''",
        "DELETE FROM {}.records",
        "TRUNCATE {}.records",
        "UPDATE {}.payloads SET data = ''",
        "DELETE FROM {}.payloads",
        "UPDATE {}.head SET log_id = ''",
        "DROP TABLE {}.records",
        "CREATE TABLE {}.other ()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            postgres.sql(statement.format(f"wal_{name}"), user=role)
    assert site.records() == before


def test_a_role_without_a_grant_is_told_how_to_get_one(site, postgres, name, role, payer):
    payer(site.gateway())("A")
    stranger = Gateway(postgres.url(name, user=role), site.rules, site.keys)

    with stranger, pytest.raises(LogUnavailable, match="migrate --writer") as refusal:
        payer(stranger)("B")
    assert PASSWORD not in f"{refusal.value} {stranger!r}"


def test_a_role_that_could_change_records_is_refused_as_a_writer(site, postgres, role):
    postgres.sql(f"GRANT pg_write_all_data TO {role}")
    refusal = cli("migrate", "--log", site.log, "--keys", site.keys, "--writer", role, expect=2)
    assert "could change or remove records" in " ".join(refusal.stderr.split())


# Durability


@contextlib.contextmanager
def turned_off(postgres, setting):
    def apply(statement, value):
        postgres.sql(f"ALTER SYSTEM {statement}")
        postgres.sql("SELECT pg_reload_conf()")
        wait_for(lambda: postgres.sql(f"SHOW {setting}") == [(value,)])

    apply(f"SET {setting} = off", "off")
    try:
        yield
    finally:
        apply(f"RESET {setting}", "on")


@pytest.mark.parametrize("setting", ["fsync", "full_page_writes", "synchronous_commit"])
def test_no_call_runs_while_commits_are_not_durable(site, postgres, setting, payer):
    pay = payer(site.gateway())
    pay("A")

    with turned_off(postgres, setting), pytest.raises(LogUnavailable, match=f"{setting} is off"):
        pay("B")
    assert site.ledger.entries == ["A"]
    assert pay("B") == "paid B"


def test_a_url_cannot_turn_durability_off(site, postgres, name, payer):
    payer(site.gateway())("A")
    url = postgres.url(name, options="-c%20synchronous_commit%3Doff")

    with Gateway(url, site.rules, site.keys) as gateway:  # noqa: SIM117
        with pytest.raises(LogUnavailable, match="synchronous_commit is off"):
            payer(gateway)("B")


def test_an_unlogged_table_is_refused(site, postgres, name, payer):
    with site.gateway() as gateway:
        payer(gateway)("A")
    postgres.sql(f"ALTER TABLE wal_{name}.names SET UNLOGGED")

    with pytest.raises(LogUnavailable, match="names is unlogged"):
        payer(site.gateway())("B")


def test_a_killed_server_loses_nothing_and_the_gateway_carries_on(site, postgres, payer):
    gateway = site.gateway()
    pay = payer(gateway, lambda: site.ledger.entries[-1] == "B" and postgres.kill())
    pay("A")
    try:
        with pytest.raises(OutcomeNotRecorded):
            pay("B")
        with pytest.raises(LogUnavailable, match="pay did not run"):
            pay("C")
        time.sleep(LEASE_SECONDS)
    finally:
        postgres.start()

    site.gateway().recover()
    assert [pay(order) for order in "ABC"] == ["paid A", "paid B", "paid C"]
    assert site.ledger.entries == ["A", "B", "C"]
    assert site.records("recovery.lost") == []


# Versions. tests/formats has the migration.


def test_a_newer_schema_version_shuts_this_code_out(site, postgres, payer):
    pay, schema = payer(site.gateway()), log_location(site.log).schema
    pay("A")
    postgres.sql(f"UPDATE {schema}.head SET version = version + 1")
    with pytest.raises(LogUnavailable, match="Upgrade wal-gateway"):
        pay("B")
    assert "Upgrade wal-gateway" in cli("migrate", "--log", site.log, expect=2).stderr
    assert site.ledger.entries == ["A"]
    postgres.sql(f"UPDATE {schema}.head SET version = version - 1")  # so that it can be verified


def test_migrate_makes_a_log_once(site):
    options = ("migrate", "--log", site.log, "--keys", site.keys)
    assert [cli_json(*options)["from_version"] for _ in range(2)] == [0, 2]


# Leases


def shift_clock(seconds):
    real = time.time
    time.time = lambda: real() + seconds


def test_leases_and_records_follow_the_databases_clock(site, payer):
    def run_slowly():
        shift_clock(-86400)
        with site.gateway() as gateway:
            payer(gateway, lambda: wait_for(lambda: "go" in site.ledger.entries))("A")

    def recover():
        shift_clock(86400)
        with site.gateway() as gateway:
            time.sleep(1.5 * LEASE_SECONDS)
            assert not gateway.recover().started_unknown

    slow = site.start(run_slowly)
    wait_for(lambda: site.ledger.entries)
    recovered = status_of(site.start(recover))
    site.ledger.add("go")

    assert (recovered, status_of(slow)) == (0, 0)
    assert site.records("recovery.lost") == []
    assert all(abs(each["unix_millis"] / 1000 - time.time()) < 3600 for each in site.records())


def test_a_stopped_process_loses_its_lease_but_not_its_action(site, payer):
    def work():
        with site.gateway() as gateway:
            pay = payer(gateway, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGSTOP))
            assert pay("A") == "paid A"

    pid = site.start(work)
    os.waitpid(pid, os.WUNTRACED)
    try:
        gateway = site.gateway()
        pay = payer(gateway)
        pay.reconcile(lambda action: NotApplied())
        gateway.recover()
        site.pass_time(3600)
        assert [each.disposition for each in gateway.recover().started_unknown] == ["quarantined"]
    finally:
        os.kill(pid, signal.SIGCONT)

    assert status_of(pid) == 0
    assert pay("A") == "paid A"
    assert site.ledger.entries == ["A"]


def test_after_the_servers_crash_leases_count_from_the_first_writer(site, postgres, payer):
    site.crash(lambda: payer(site.gateway(), lambda: os.kill(os.getpid(), signal.SIGKILL))("A"))
    postgres.kill()
    postgres.start()
    time.sleep(LEASE_SECONDS)  # as a long replay of its own log would, after it has started

    reached_at = time.time()
    site.gateway().recover()

    [lost] = site.records("recovery.lost")
    assert lost["unix_millis"] / 1000 >= reached_at + LEASE_SECONDS - 0.001


def test_the_server_takes_the_logs_lock_from_a_stopped_process(site, postgres, name, payer):
    from wal_gateway.io_mode import SYNC, run_sync
    from wal_gateway.store import Store

    def stop_in_a_commit():
        store = Store(log_location(postgres.url(name, timeout=0.2)), site.keys)
        run_sync(store.transact(lambda _: os.kill(os.getpid(), signal.SIGSTOP), SYNC))

    pay = payer(site.gateway())
    pay("A")
    pid = site.start(stop_in_a_commit)
    os.waitpid(pid, os.WUNTRACED)
    try:
        assert pay("B") == "paid B"
    finally:
        os.kill(pid, signal.SIGKILL)
        status_of(pid)
