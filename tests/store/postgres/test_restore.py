"""A log that is restored under live processes, and under new ones."""

import shutil
import subprocess
import sys

import pytest
from postgres_server import find_programs
from services import Replica, issue, require_service
from support import cli, cli_json, wait_for

from wal_gateway import Gateway, LogUnavailable, OutcomeNotRecorded

COPY = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).backup(sqlite3.connect(sys.argv[2]))"


def copy_database(source, target):
    """As the sqlite3 shell's `.backup` and `.restore` do, which keep the file's inode."""
    subprocess.run([sys.executable, "-c", COPY, source, target], check=True)


def pay_once(site, payer, order):
    with site.gateway() as gateway:
        return payer(gateway)(order)


def status(site, **options):
    keys = ["--keys", site.keys] if site.keys else []
    return " ".join(cli("status", "--log", site.log, *keys, **options).stdout.split())


def accept(site, *options):
    keys = ("--keys", site.keys) if site.keys else ()
    return cli_json("accept-loss", "--log", site.log, *keys, *options)


@pytest.mark.parametrize("others", [0, 1, 5], ids=["shorter", "as-long", "longer"])
def test_a_process_whose_commit_is_gone_stops_for_good(site, payer, tmp_path, caplog, others):
    def restore():
        if site.ledger.entries[-1] == "B":
            copy_database(tmp_path / "old.db", site.log / "log.db")
            for note in site.log.glob(".*.head"):
                note.write_bytes(b"")
            for number in range(others):
                other(number)

    pay, other = payer(site.gateway(), restore), site.gateway().tool("other")(lambda n: n)
    other(-1), pay("A")
    copy_database(site.log / "log.db", tmp_path / "old.db")

    with pytest.raises(OutcomeNotRecorded, match=r"cannot be recorded.*has gone back") as lost:
        pay("B")
    assert wait_for(lambda: f"Not recorded: action {lost.value.action_id}," in caplog.text)
    accept(site)
    before = site.records()
    with pytest.raises(LogUnavailable, match="write no more"):
        pay("C")

    assert site.records() == before
    assert site.ledger.entries == ["A", "B"]
    assert "ended as succeeded" in caplog.text and "paid B" not in caplog.text


def test_a_log_that_goes_back_to_this_writers_own_last_commit_is_noticed(site, payer, tmp_path):
    pay = payer(site.gateway())
    pay("A")
    copy_database(site.log / "log.db", tmp_path / "old.db")
    pay_once(site, payer, "B")
    copy_database(tmp_path / "old.db", site.log / "log.db")

    with pytest.raises(LogUnavailable, match="may have lost its last calls"):
        pay("B")
    assert site.ledger.entries == ["A", "B"]


@pytest.mark.parametrize("survivor", ["folder", "key file", "backup"])
def test_a_new_process_takes_no_calls_until_the_loss_is_accepted(site, payer, tmp_path, survivor):
    site.keys = tmp_path / "keys.json" if survivor == "key file" else None
    for first, second in ("AB", "CD"):  # an acceptance does not cover the next loss
        old = tmp_path / f"old-{first}"
        pay_once(site, payer, first)
        if survivor == "backup":
            cli("backup", old, "--log", site.log)
        else:
            shutil.copytree(site.log, old)
        pay_once(site, payer, second)
        if survivor == "folder":
            shutil.copy(old / "log.db", site.log)
        else:
            shutil.rmtree(site.log)
            shutil.copytree(old, site.log)

        with pytest.raises(LogUnavailable, match=r"may have lost its last calls.*accept-loss"):
            pay_once(site, payer, second)
        assert site.ledger.entries.count(second) == 1
        assert "accept-loss" in status(site, expect=1)
        signs = accept(site, "--by", "olga", "--reason", "Checked with the bank.")["signs"]
        assert site.records("log.loss_accepted")[-1]["signs"] == signs
        assert len(signs) == 1
        assert "accept-loss" not in status(site)
        assert pay_once(site, payer, first) == f"paid {first}"
    assert site.ledger.entries == list("ABCD")


def test_putting_the_newer_log_back_needs_no_acceptance(site, payer, tmp_path):
    pay_once(site, payer, "A")
    shutil.copy(site.log / "log.db", tmp_path / "old.db")
    pay_once(site, payer, "B")
    shutil.copy(site.log / "log.db", tmp_path / "new.db")

    shutil.copy(tmp_path / "old.db", site.log / "log.db")
    with pytest.raises(LogUnavailable, match="Put the newer log back"):
        pay_once(site, payer, "B")
    shutil.copy(tmp_path / "new.db", site.log / "log.db")

    assert pay_once(site, payer, "B") == "paid B"
    assert site.ledger.entries == ["A", "B"]


def test_a_loss_is_not_hidden_by_archiving_what_took_its_place(site, payer, tmp_path):
    gateway = site.gateway()
    pay = payer(gateway)
    pay("A")
    copy_database(site.log / "log.db", tmp_path / "old.db")
    pay("B")
    lost = len(site.records())
    copy_database(tmp_path / "old.db", site.log / "log.db")
    accept(site)
    for order in "CD":
        pay_once(site, payer, order)
    cli("archive", "--older-than", "0s", "--to", tmp_path / "archive", "--log", site.log)
    with site.store() as store, store.read() as view:
        assert view.stored_after(lost - 1, 1)[0][0] > lost

    with pytest.raises(LogUnavailable, match="write no more"):
        pay("B")


def test_a_restored_dump_is_noticed_where_nothing_else_survives(
    postgres, site, name, role, payer, tmp_path, monkeypatch
):
    def run(program, *options):
        server = postgres.url().partition("?")[0]
        subprocess.run([find_programs() / program, "-d", server, *options], check=True)

    site.log, site.keys = postgres.url(name), tmp_path / "keys.json"
    cli("migrate", "--log", site.log, "--keys", site.keys, "--writer", role)
    site.log = postgres.url(name, user=role)
    pay_once(site, payer, "A")
    run("pg_dump", "--format=custom", f"--schema=wal_{name}", f"--file={tmp_path}/dump")
    pay_once(site, payer, "B")
    run("pg_restore", "--clean", tmp_path / "dump")
    next(tmp_path.glob(".*.head")).unlink()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    with pytest.raises(LogUnavailable, match="restored from a dump"):
        pay_once(site, payer, "B")
    assert "restored from a dump" in status(site, expect=1)
    accept(site)
    assert [pay_once(site, payer, order) for order in "AC"] == ["paid A", "paid C"]
    assert site.ledger.entries == ["A", "B", "C"]


@pytest.fixture
def replica(site):
    require_service()
    return Replica(site).start()


def test_a_client_stops_when_its_service_comes_back_with_an_older_log(
    site, replica, payer, tmp_path, caplog
):
    token = issue(site, "orchestrator", principals=["*"])

    def restore():
        if site.ledger.entries[-1] != "B":
            return
        replica.kill()
        copy_database(tmp_path / "old.db", site.log / "log.db")
        for note in site.log.glob(".*.head"):
            note.unlink()
        replica.start()
        with Gateway.connect(replica.url, token) as other:
            list(map(other.tool("other")(lambda n: n), range(3)))

    with Gateway.connect(replica.url, token) as gateway, gateway.run("run") as run:
        pay = payer(gateway, restore)
        pay("A")
        copy_database(site.log / "log.db", tmp_path / "old.db")
        with pytest.raises(OutcomeNotRecorded, match=r"cannot be recorded.*gone back") as lost:
            pay("B")
        with pytest.raises(LogUnavailable, match="write no more"):
            pay("B")
        with pytest.raises(LogUnavailable, match="write no more"):
            run.add_context("page", "text")

    assert site.ledger.entries == ["A", "B"]
    assert f"Not recorded: action {lost.value.action_id}," in caplog.text
    assert site.records("context.added") == []


def test_a_client_goes_on_when_its_service_comes_back_with_the_same_log(site, replica, payer):
    with Gateway.connect(replica.url, issue(site, "orchestrator", principals=["*"])) as gateway:
        pay = payer(gateway)
        pay("A")
        replica.kill()
        replica.start()
        assert [pay(order) for order in "AB"] == ["paid A", "paid B"]


def test_a_report_lands_only_on_the_action_with_its_idempotency_key(site, replica):
    token = issue(site, "orchestrator", principals=["*"])
    entry = replica.ask("enter", token, owner="o", request="1", run_id="r", principal="p")["entry"]
    permit = replica.ask("admit", token, owner="o", request="2", entry=entry, tool="pay", args={})
    attempt = {"action_id": permit["action_id"], "attempt": 1}
    before = len(site.records())

    for operation, report in {
        "finish": {"outcome": "succeeded"},
        "verdict": {"owner": "o", "request": "2", "finding": "applied"},
    }.items():
        reply = replica.post(operation, token, **attempt, **report, idempotency_key="another")
        assert (reply.status, reply.json()["error"]["type"]) == (410, "Outlived")
    assert len(site.records()) == before
    key = permit["idempotency_key"]
    replica.ask("finish", token, **attempt, outcome="succeeded", idempotency_key=key)
    assert len(site.records()) == before + 1

    malformed = replica.request("POST", "/v1/whoami", token, "{}", headers={"Wal-Position": "7"})
    assert malformed.status == 400


def test_a_gateway_that_closes_says_which_outcomes_the_log_never_got(site, payer, tmp_path, caplog):
    gateway = site.gateway()
    with pytest.raises(OutcomeNotRecorded) as lost:
        payer(gateway, lambda: site.log.rename(tmp_path / "away"))("A")
    gateway.close()
    (tmp_path / "away").rename(site.log)

    assert f"Not recorded: action {lost.value.action_id}, attempt 1" in caplog.text
