"""A log of format 1 is read as it is, and is migrated whole or not at all."""

import gc
import hashlib
import itertools
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from postgres_server import PASSWORD
from sites import Site, die, in_child, status_of
from support import cli, cli_json, wait_for

from wal_gateway import (
    AlreadyDone,
    ApprovalRequired,
    Gateway,
    LimitExceeded,
    LogUnavailable,
    OutcomeUnknown,
)
from wal_gateway.store import format_1, migration
from wal_gateway.store.index import holds
from wal_gateway.store.schema import INDEX_TABLES

on_sqlite = pytest.mark.parametrize("server", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize(
    "server", [pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)


class Deployed:
    """The next version of shop.py, whose `refund` has gained two parameters."""

    def __init__(self, site):
        self.gateway = gateway = site.gateway()
        self.ran = ran = []

        @gateway.tool
        def refund(order, note, currency="EUR", coupon=None, reason=None, notify=True):
            ran.append(order)

        @gateway.tool(key="{invoice}")
        def charge(invoice, amount, memo=None):
            ran.append(invoice)

        @gateway.tool(secret=["password"])
        def login(user, password):
            ran.append(user)

        @gateway.tool
        def wipe(disk):
            ran.append(disk)

        self.refund, self.charge, self.login, self.wipe = refund, charge, login, wipe


def contents(site):
    return [sorted(site.sql(f"SELECT * FROM {table}")) for table in ("records", *format_1.TABLES)]


# What the log remembers


@pytest.mark.parametrize("order", [17, 18])  # killed; timed out and archived
@pytest.mark.parametrize(("run", "principal"), [("other", "ann"), (None, "bob")])
def test_an_unknown_action_holds_its_repeat_after_a_deploy(old, order, run, principal):
    app = Deployed(old)
    with app.gateway.run(run, principal), pytest.raises(OutcomeUnknown):
        app.refund(order, f"Refund for order {order}")
    assert app.ran == []


def test_it_holds_a_rewording_and_a_rotated_secret_and_no_other_call(old):
    app = Deployed(old)
    with app.gateway.run("cut off", "ann"):
        with pytest.raises(OutcomeUnknown):
            app.refund(17, "Refunding #17")
        with pytest.raises(OutcomeUnknown):
            app.login("ann", "new password")
        app.refund(21, "Refund for order 21")
    with app.gateway.run("settled", "ann"):
        app.refund(19, "Refund for order 19")  # a failure of format 1 holds nothing
    assert app.ran == [21, 19]


@pytest.mark.parametrize("most_filed", [1000, 0])
@pytest.mark.parametrize(("run", "order"), [("cut off", 16), ("unnoticed", 15), ("late", 20)])
def test_a_success_that_its_caller_may_not_know_holds_the_same_call(
    old, run, order, most_filed, monkeypatch
):
    monkeypatch.setattr(holds, "MAX_FILED_ACTIONS", most_filed)
    old.let_leases_lapse()
    gateway = old.gateway()
    refund = gateway.tool("refund")(lambda order, note, currency="EUR", coupon=None: "again")
    with gateway.run(run, "ann"), pytest.raises(AlreadyDone) as held:
        refund(order, f"Refund for order {order}")
    assert held.value.result == f"refunded {order}"


def test_keys_replay_and_limits_stay_spent(old):
    app = Deployed(old)
    with app.gateway.run(principal="ann"):
        assert app.charge("archived", 30) == "charged archived"
        assert app.charge("stored", 40) == "charged stored"
        with pytest.raises(LimitExceeded):
            app.charge("too much", 31)
        app.charge("the rest", 30)
    assert app.ran == ["the rest"]


def test_approvals_stand_for_their_own_callers_alone(old):
    app = Deployed(old)
    [waiting] = app.gateway.actions(disposition="awaiting_approval")
    for run, disk in [("stranger", "approved"), (None, "approved"), (None, "lookalike")]:
        with app.gateway.run(run, "ann"), pytest.raises(ApprovalRequired):
            app.wipe(disk)
    with app.gateway.run("asking", "ann"):
        app.wipe("approved")
        with pytest.raises(ApprovalRequired) as asked:
            app.wipe("waiting")
        assert asked.value.action_id == waiting.id
        for disk in ("rejected", "moved"):
            with pytest.raises(ApprovalRequired):
                app.wipe(disk)
    with app.gateway.run(principal="ann"):
        app.wipe("proxy")
    script = Deployed(old)
    script.wipe("script")
    assert app.ran + script.ran == ["approved", "proxy", "script"]


def test_runs_are_classed_by_their_ids(old):
    with old.store() as store:
        store.migrate()
        with store.read() as view:
            runs = view.index.runs_between("", "~")
    assert {(run.id.split("-")[0], run.naming) for run in runs if run.is_script} == {
        ("process", "implicit"),
        ("files", "anonymous"),
    }
    assert all(run.naming == "named" for run in runs if not run.is_script)


def test_a_paused_call_goes_on_as_the_same_action(old):
    gateway = old.gateway()
    with gateway.run("paused", "ann"):
        assert gateway.tool("search")(lambda text: "found")("hotels") == "found"
    assert [action.state for action in gateway.actions(run_id="paused")] == ["completed"]


# Evidence


def test_old_evidence_verifies_and_a_rebuild_agrees(old):
    before = cli("export", *old.options).stdout
    listed = cli_json("log", *old.options)
    with mock.patch.dict(os.environ, WAL_GATEWAY_ARCHIVE=str(old.folder / "nowhere")):
        assert cli_json("migrate", *old.options)["from_version"] == 1
    assert cli_json("migrate", *old.options)["from_version"] == 2
    cli("verify", *old.options, *old.trust)
    assert cli("export", *old.options).stdout.startswith(before)
    assert cli_json("log", *old.options) == listed
    assert cli_json("reindex", *old.options)["repaired"] == []
    bundle = old.folder / "bundle.json"
    bundle.write_text(cli("prove", "--run", "early", "--values", *old.options).stdout)
    cli("verify", bundle, old.trust[1])
    with mock.patch.dict(os.environ, WAL_GATEWAY_ARCHIVE=str(old.folder / "archive")):
        cli("archive", "--older-than", "0s", "--to", old.folder / "archive", *old.options)
        cli("verify", *old.options, *old.trust)
        cli("verify", old.folder / "archive" / old.records()[0]["log_id"], *old.trust)
    old._is_used = False  # the sample's own archive lacks the new segment


def shape(site):
    if isinstance(site.log, str):
        schema = site.store().name.partition("log=")[2].partition("&")[0]
        queries = [
            "SELECT table_name, column_name, ordinal_position, data_type, collation_name, "
            "is_nullable, column_default FROM information_schema.columns WHERE table_schema = '{}'",
            "SELECT replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = '{}'",
        ]
        with site.server.connect() as db:
            return [sorted(db.execute(each.format(f"wal_{schema}"))) for each in queries]
    with site.store() as store, store.read() as view:
        found = view.db.execute("SELECT name, coalesce(sql, '') FROM sqlite_master").fetchall()
    return sorted((name, "".join(sql.split())) for name, sql in found)


def test_a_migrated_schema_is_that_of_a_new_log(old, server, tmp_path):
    new = Site(tmp_path, server and server.url())
    new.server = server
    with new.gateway() as gateway:
        gateway.tool("pay")(lambda: None)()
    assert shape(old) != shape(new)
    cli("migrate", *old.options)
    assert shape(old) == shape(new)
    assert all(any(table in str(row) for row in shape(new)) for table in INDEX_TABLES)


# Reading without migrating

READING = [
    "log", "approvals", "verify", "export", "events", "metrics", "tree early", "show {id}",
    "trace --action {id}", "policy diff", "keys public", "reindex --dry-run",
    "erase --run settled --dry-run", "archive --older-than 0s --to elsewhere --dry-run",
]  # fmt: skip


def test_reading_changes_nothing_and_caches_outlast_the_migration(old):
    def read():
        [(action_id,)] = old.sql("SELECT max(id) FROM actions WHERE tool = 'refund'")
        options = (*old.options, "--policies", old.rules)
        lines = (line.format(id=action_id).split() for line in READING)
        return [cli(*words, *options, cwd=old.folder).stdout for words in lines]

    old.let_leases_lapse()
    before, status = contents(old), cli_json("status", *old.options, expect=1)
    read()
    assert len(old.gateway().actions()) == len(old.sql("SELECT id FROM actions"))
    assert (old.version(), contents(old)) == (1, before)
    cli("migrate", *old.options)
    cached = read()
    assert cli_json("status", *old.options, expect=1).keys() == status.keys()
    for cache in old.store().cache_folder.glob("*.db"):
        cache.unlink()
    for line, old_cache, new_cache in zip(READING, cached, read(), strict=True):
        assert old_cache == new_cache or line == "metrics"


def test_reading_needs_no_key_file(old):
    old.keys.rename(old.folder / "elsewhere")
    assert cli_json("log", "--log", old.log)
    assert cli_json("verify", "--log", old.log)["payloads_checked"] is False
    assert "key file" in cli("migrate", "--log", old.log, expect=2).stderr
    assert old.version() == 1


def test_a_reader_that_is_open_follows_the_migration(old):
    reader = old.gateway()
    before = [(action.id, action.state) for action in reader.actions()]
    cli("migrate", *old.options)
    assert [(action.id, action.state) for action in reader.actions()] == before


@on_sqlite
def test_a_backup_leaves_both_logs_in_format_1(old):
    before, backup = contents(old), old.folder / "backup"
    cli("backup", backup, *old.options)
    assert contents(old) == before
    old.log = backup
    assert (old.version(), contents(old)) == (1, before)
    cli("verify", "--log", backup, "--keys", old.keys, *old.trust)


@on_sqlite
def test_a_copy_on_read_only_storage_is_read_and_verified(old):
    def read():
        if os.geteuid() == 0:  # root may write anywhere
            os.access = lambda path, mode: not str(path).startswith(str(old.log))
        cli("verify", *old.options, *old.trust)
        assert "refund" in cli("tree", "early", *old.options).stdout
        cli("status", *old.options, expect=1)

    digest = hashlib.sha256((old.log / "log.db").read_bytes()).digest()
    old.log.chmod(0o555)
    try:
        assert status_of(in_child(read)) == 0
    finally:
        old.log.chmod(0o700)
    assert hashlib.sha256((old.log / "log.db").read_bytes()).digest() == digest


@on_postgres
@pytest.mark.parametrize("was_cut_off", [False, True])
def test_copy_moves_it_also_if_the_first_release_had_begun_to(old, server, was_cut_off):
    from wal_gateway.store import moved_marker
    from wal_gateway.store.location import log_location

    folder, url = type(old)(old.folder / "embedded", None), server.url()
    if was_cut_off:
        moved_marker.close_to_writers(mock.Mock(execute=folder.sql), log_location(url).shown)
        assert "has been moved" in cli("migrate", *folder.options, expect=2).stderr
        assert folder.version() == 1
        cli("verify", *folder.options, *folder.trust)
        assert cli_json("log", *folder.options)
    cli("copy", url, *folder.options)
    for log in (url, folder.log):
        cli("verify", "--log", log, "--keys", folder.keys, *folder.trust)
    with pytest.raises(LogUnavailable, match="has been moved"):
        Deployed(folder).charge("new", 1)
    folder.close()


# Damage


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE actions SET watch = 0 WHERE phase = 'unknown'",
        "UPDATE actions SET detail = '[]' WHERE phase = 'unknown'",
        "UPDATE runs SET detail = 'null'",
        "DELETE FROM totals",
    ],
)
def test_a_damaged_index_is_found_and_reindex_mends_it(old, damage):
    old.let_leases_lapse()
    old.sql(damage)
    assert "does not match the records" in cli("verify", *old.options, expect=1).stdout
    assert cli_json("reindex", *old.options)["repaired"]
    assert old.version() == 2
    with pytest.raises(OutcomeUnknown):
        Deployed(old).refund(17, "Refund for order 17")


def test_a_migration_that_fails_changes_nothing(old):
    old.sql("UPDATE entries SET detail = '[]'")
    before = contents(old)
    assert "Run `wal-gateway reindex`" in cli("migrate", *old.options, expect=2).stderr
    assert (old.version(), contents(old)) == (1, before)
    old.let_leases_lapse()
    cli("reindex", *old.options)


# Kills and races


def migrate_until(site, last_call):
    """Be killed at that function call. Gives how many there were."""
    calls = itertools.count()
    with site.store() as store:
        gc.disable()  # or the finalizers of earlier tests' garbage would be counted too
        sys.setprofile(lambda *_: next(calls) == last_call and die())
        try:
            store.migrate()
        finally:
            sys.setprofile(None)
            gc.enable()
    return next(calls)


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_one_format_or_the_other(make_old):
    migrate_until(make_old(), None)  # so that nothing is imported in the count
    # In a child like those that are killed, since this process has other threads and caches.
    counted, first = multiprocessing.Value("q"), make_old()
    assert status_of(in_child(lambda: setattr(counted, "value", migrate_until(first, None)))) == 0
    total = counted.value
    site, versions = make_old(), []
    before = contents(site)
    # More closely around the commit, which comes last.
    points = [*range(0, total, total // 16), *(total - 3**n for n in range(9))]
    for point in sorted(set(points)):
        status = status_of(in_child(lambda: migrate_until(site, point)))  # noqa: B023
        if site.server:  # until the server has ended the transaction
            site.sql(f"SELECT pg_advisory_xact_lock(hashtextextended('{site.schema}', 0))")
        versions.append((site.version(), status))
        if site.version() == 1:
            assert contents(site) == before
        else:
            assert len(site.records("log.migrated")) == 1
            site = make_old()
    assert versions.count((1, -signal.SIGKILL)) >= 16
    assert (2, -signal.SIGKILL) in versions
    with pytest.raises(OutcomeUnknown):
        Deployed(site).refund(17, "Refund for order 17")


@pytest.mark.slow
def test_processes_that_start_together_wait_for_one_migration(old, monkeypatch):
    monkeypatch.setattr("wal_gateway.store.sqlite.database.LOCK_WAIT_SECONDS", 1)
    log = f"{old.log}&timeout=1" if old.server else old.log
    real, together = migration.migrate, multiprocessing.Barrier(4)

    def slowly(*arguments):
        real(*arguments)
        time.sleep(2)  # longer than the others would wait for an ordinary commit

    def work(number):
        with Gateway(log, old.rules, old.keys) as gateway:
            gateway.actions()  # so that it is their writes that meet
            together.wait(60)
            gateway.tool("post")(lambda text: old.ledger.add(text))(number)

    monkeypatch.setattr(migration, "migrate", slowly)
    pids = [in_child(lambda number=number: work(number)) for number in range(4)]
    assert [status_of(pid) for pid in pids] == [0] * 4
    assert sorted(old.ledger.entries) == [0, 1, 2, 3]
    assert len(old.records("log.migrated")) == 1


@on_postgres
@pytest.mark.parametrize("is_open", [False, True])
def test_a_reader_waits_for_a_migration_for_longer_than_its_timeout(old, monkeypatch, is_open):
    real, reads = migration.migrate, []
    waiting = (
        "SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'advisory' "
        "AND waitstart < clock_timestamp() - interval '0.6 s'"
    )

    def keep_it_waiting(*arguments):
        real(*arguments)
        reads.append(pool.submit(reader.actions))
        wait_for(lambda: reads[0].done() or old.sql(waiting))

    monkeypatch.setattr(migration, "migrate", keep_it_waiting)
    reader = Gateway(f"{old.log}&timeout=0.5", old.rules, old.keys)
    with reader, ThreadPoolExecutor(1) as pool:
        if is_open:
            reader.actions()
        cli("migrate", "--log", old.log, "--keys", old.keys)
        assert reads[0].result() == reader.actions() != []


@on_postgres
def test_a_writer_is_sent_to_the_owner_and_keeps_its_rights(old, server):
    role, indexes = f"role_{old.name}", ", ".join(["leases", *format_1.TABLES])
    old.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}';"
        f"GRANT USAGE ON SCHEMA {old.schema} TO {role};"
        f"GRANT SELECT, INSERT ON records, payloads TO {role};"
        f"GRANT SELECT, UPDATE (back_at) ON head TO {role}; GRANT INSERT ON canary TO {role};"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {indexes} TO {role}"
    )
    as_owner, old.log = old.options, server.url(old.name, user=role)
    app = Deployed(old)
    with pytest.raises(LogUnavailable, match="Run `wal-gateway migrate` as the log's owner"):
        app.charge("new", 1)
    cli("verify", "--log", old.log)
    cli("migrate", *as_owner)
    app.charge("new", 1)
    with pytest.raises(OutcomeUnknown):
        app.refund(17, "Refund for order 17")
    assert app.ran == ["new"]
