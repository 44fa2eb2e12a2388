"""An embedded log that is full, locked, moved, shared or foreign."""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading

import pytest
from sites import die, status_of
from support import cli, wait_for

from wal_gateway import Gateway, LogUnavailable, NotApplied, OutcomeNotRecorded
from wal_gateway.platforms import Lock


def payer(site, gateway, then=lambda: None):
    @gateway.tool("pay", key="{order}")
    def pay(order):
        site.ledger.add(order)
        then()
        return "paid"

    return pay


def allow_file_growth(allowed):
    """Past this limit the kernel refuses writes, as it does on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    size = resource.RLIM_INFINITY if allowed else 1000
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_stops_the_call_and_calls_work_again_with_space(site):
    def work():
        pay = payer(site, site.gateway())
        pay("A")
        allow_file_growth(False)
        with pytest.raises(LogUnavailable, match="pay did not run"):
            pay("B")
        allow_file_growth(True)
        assert site.ledger.entries == ["A"]
        pay("B")

    assert status_of(site.start(work)) == 0
    assert site.ledger.entries == ["A", "B"]


def test_a_full_disk_at_the_outcome_hands_over_the_result_and_records_it_later(site):
    def work():
        pay = payer(site, site.gateway(), lambda: allow_file_growth(False))
        with pytest.raises(OutcomeNotRecorded) as unrecorded:
            pay("A")
        allow_file_growth(True)
        assert unrecorded.value.result == pay("A") == "paid"

    assert status_of(site.start(work)) == 0
    assert site.ledger.entries == ["A"]


def test_a_start_whose_reply_is_lost_is_withdrawn(site):
    gateway = site.gateway()
    pay = payer(site, gateway)
    pay("A")
    store = gateway._runs.opener.current.authority.store
    transact = store.transact

    async def lose_one_reply(work, io_mode):
        store.transact = transact
        await transact(work, io_mode)
        raise LogUnavailable("The reply was lost.")

    store.transact = lose_one_reply
    with pytest.raises(LogUnavailable):
        pay("B")
    pay("B")

    assert site.ledger.entries == ["A", "B"]
    assert [action.state for action in gateway.actions()[1:]] == ["not_started", "completed"]


@pytest.mark.slow
def test_a_stopped_process_that_holds_the_lock_makes_the_log_unavailable(site):
    def hold_the_lock():
        Lock(site.log, is_folder=True).acquire(5)
        os.kill(os.getpid(), signal.SIGSTOP)

    pay = payer(site, site.gateway())
    pay("A")
    pid = site.start(hold_the_lock)
    os.waitpid(pid, os.WUNTRACED)
    try:
        with pytest.raises(LogUnavailable, match="locked by another process"):
            pay("B")
    finally:
        os.kill(pid, signal.SIGKILL)
        status_of(pid)
    assert site.ledger.entries == ["A"]


def test_an_async_call_leaves_its_loop_free_while_it_waits_for_the_log(site):
    gateway = site.gateway()

    @gateway.tool
    async def pay():
        return "paid"

    async def main():
        await pay()
        with contextlib.closing(Lock(site.log, is_folder=True)) as lock:
            assert lock.acquire(5)
            call = asyncio.create_task(pay())
            await asyncio.sleep(0.2)
            assert not call.done()
            lock.release()
            return await call

    assert asyncio.run(main()) == "paid"


@pytest.mark.parametrize("name", ["", "log.db", "log.db-wal"])
def test_a_call_is_refused_once_the_live_log_is_moved(site, name):
    pay = payer(site, site.gateway())
    pay("A")
    (site.log / name).rename(site.folder / "moved")

    with pytest.raises(LogUnavailable, match="deleted, moved or replaced"):
        pay("B")
    assert site.ledger.entries == ["A"]
    (site.folder / "moved").rename(site.log / name)
    assert pay("B") == "paid"


def test_a_missing_lock_file_does_not_prove_that_the_tool_stopped(site):
    site.crash(lambda: payer(site, site.gateway(), die)("A"))
    shutil.rmtree(site.log / "owners")
    gateway = site.gateway()
    payer(site, gateway).reconcile(lambda action: NotApplied())
    gateway.recover()
    site.pass_time(3600)

    assert [action.disposition for action in gateway.recover().started_unknown] == ["quarantined"]


@pytest.mark.slow
def test_four_processes_make_one_valid_chain(site):
    def work(name):
        with site.gateway() as gateway:
            pay = payer(site, gateway)
            for number in range(200):
                pay(f"{name}{number}")

    pids = [site.start(lambda name=name: work(name)) for name in "abcd"]
    assert [status_of(pid) for pid in pids] == [0] * 4
    assert len(site.records("tool.outcome")) == 800
    assert "OK" in cli("verify", "--log", site.log).stdout


def test_forking_while_a_thread_commits_harms_neither_process(site):
    pay = payer(site, site.gateway())
    stop = threading.Event()

    def keep_paying():
        for number in range(10**6):
            if stop.is_set():
                return
            pay(f"parent{number}")

    thread = threading.Thread(target=keep_paying)
    thread.start()
    wait_for(lambda: site.ledger.entries)
    statuses = [status_of(site.start(lambda n=n: pay(f"child{n}"))) for n in range(8)]
    stop.set()
    thread.join()

    assert statuses == [0] * 8
    assert len(site.records("tool.outcome")) == len(site.ledger.entries)


def test_a_reader_that_probes_a_dead_owner_does_not_hide_it_from_recovery(site, monkeypatch):
    site.crash(lambda: payer(site, site.gateway(), die)("A"))
    (dead,) = (site.log / "owners").iterdir()
    gateway, reports = site.gateway(), []

    def recover_with_the_lock_held(descriptor, operation):
        monkeypatch.undo()
        fcntl.flock(descriptor, operation)
        reports.append(gateway.recover())

    with site.store() as store:
        monkeypatch.setattr(fcntl, "flock", recover_with_the_lock_held)
        assert store.owner_locks.probe(dead.stem) == "died"

    assert [action.disposition for action in reports[0].started_unknown] == ["quarantined"]


def test_a_secret_is_in_no_byte_of_the_log_an_export_or_a_message(site):
    secret = "made-up-9f3a1c"
    gateway = site.gateway()

    @gateway.tool(key="{request[headers][token]}{fail}")
    def call(request, fail):
        if fail:
            raise ValueError(secret)
        return secret

    messages = []
    with gateway.run() as run:
        run.add_context("prompt", secret, trusted=True)
        for fail in (False, True, True):
            try:
                call({"headers": {"token": secret}}, fail)
            except Exception as error:
                messages.append(str(error))

    assert messages[0] == secret
    shown = [messages[1], repr(gateway.actions())]
    shown += [cli(command, "--log", site.log).stdout for command in ("export", "log")]
    shown.append(cli("status", "--log", site.log, expect=1).stdout)
    gateway.close()
    assert not any(secret in text for text in shown)
    assert not any(secret.encode() in data for data in files_of(site.log).values())
    assert (site.log / "keys.json").stat().st_mode & 0o777 == 0o600


def spoil_keys(log):
    keys = json.loads((log / "keys.json").read_text())
    (log / "keys.json").write_text(json.dumps({**keys, "digest_key": "00" * 32}))


def make_newer(log):
    with contextlib.closing(sqlite3.connect(log / "log.db")) as db:
        db.execute("PRAGMA user_version = 99")


def make_foreign(log):
    shutil.rmtree(log)
    log.mkdir()
    (log / "notes.txt").write_text("mine")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: (log / "keys.json").unlink(), "key file .* is missing"),
        (spoil_keys, "is the wrong one"),
        (make_newer, "format version 99"),
        (make_foreign, "holds other files"),
        (lambda log: (log / "log.db").write_text("text" * 100), "not a wal-gateway log"),
        (lambda log: (log / "log.db").unlink(), "log.db is gone"),
    ],
)
def test_a_log_that_cannot_be_used_gets_its_own_message_and_is_not_changed(site, spoil, message):
    with Gateway(site.log, site.rules) as gateway:
        payer(site, gateway)("A")
    spoil(site.log)
    before = files_of(site.log)

    with Gateway(site.log, site.rules) as gateway, pytest.raises(LogUnavailable, match=message):
        payer(site, gateway)("B")
    assert files_of(site.log) == before
    assert site.ledger.entries == ["A"]


AGENT = """
import os, sys
from wal_gateway import Gateway
gateway = Gateway("wal", "policy.yaml")
gateway.tool("warm-up")(lambda: None)()
os.access("before-call", os.F_OK)
gateway.tool("effect")(lambda: os.mkdir("effect"))()
os.access("after-call", os.F_OK)
"""


@pytest.mark.needs("strace")
def test_a_sync_returns_before_the_tools_first_effect_and_another_before_its_result(site):
    watched = "trace=%file,pwrite64,fsync,fdatasync"
    command = ["strace", "-y", "-e", watched, "-o", "trace", sys.executable, "-c", AGENT]
    subprocess.run(command, cwd=site.folder, check=True)

    steps = {
        "write": r"pwrite64\(.*log\.db-wal",
        "sync": r"f(data)?sync\(.*log\.db-wal>\) += 0",
        "effect": r'mkdir.*"effect"',
    }
    trace = (site.folder / "trace").read_text().split("before-call")[1].split("after-call")[0]
    seen = [step for line in trace.splitlines() for step in steps if re.match(steps[step], line)]
    assert re.fullmatch("(write )+sync effect (write )+sync", " ".join(seen))
