"""A program pays, ends and is started again. It pays again only if it had ended normally."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from support import wait_for

pytestmark = pytest.mark.extended

PAYER = """
from sys import exit as early_exit
from sys import exit
import asyncio, atexit, contextlib, multiprocessing, os, signal, sys, threading
from wal_gateway import AlreadyDone, Gateway

gateway = Gateway("wal", "policy.yaml")

@gateway.tool
def charge(order):
    with open("ledger", "a") as ledger:
        print(17, file=ledger)

def pay(status=None):
    with contextlib.suppress(AlreadyDone):
        charge(17)
    return status
"""
ASYNC = "async def main():\n    pay()\n    sys.exit({})\nasyncio.run(main())"
CLOSED = "try:\n    pay()\n    {}\nfinally:\n    gateway.close()"
CAUGHT = "pay()\ntry:\n    sys.exit({})\nexcept SystemExit as ending:\n    print(ending.code)\n"
IN_THREAD = "thread = threading.Thread(target=lambda: sys.exit(pay({})))\nthread.start()\n"
IN_ASYNC_RUN = """
async def main():
    async with gateway.run():
        sys.exit(pay({}))
asyncio.run(main())
"""
ENDINGS = {
    "return": (0, "pay()"),
    "exception": (1, "pay()\n1 / 0"),
    "no status": (0, "pay()\nsys.exit()"),
    "sys.exit 0": (0, "sys.exit(pay(0))"),
    "sys.exit text": (1, "pay()\nsys.exit('model is down')"),
    "SIGTERM": (
        143,
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))\n"
        "pay()\nsignal.raise_signal(signal.SIGTERM)",
    ),
    "SIGTERM closes": (
        143,
        "signal.signal(signal.SIGTERM, lambda *_: (gateway.close(), sys.exit(143)))\n"
        "pay()\nsignal.raise_signal(signal.SIGTERM)",
    ),
    "raise 0": (0, "raise SystemExit(pay(0))"),
    "raise 1": (1, "raise SystemExit(pay(1))"),
    "built-in exit 0": (0, "del exit\nexit(pay(0))"),
    "built-in exit 1": (1, "del exit\nexit(pay(1))"),
    "imported exit 0": (0, "exit(pay(0))"),
    "imported exit 1": (1, "exit(pay(1))"),
    "renamed exit 1": (1, "early_exit(pay(1))"),
    "caught 1": (0, CAUGHT.format(1)),
    "caught 0, then 1": (1, CAUGHT.format(0) + "early_exit(1)"),
    "thread 1": (0, IN_THREAD.format(1)),
    "thread 0, main 1": (1, IN_THREAD.format(0) + "thread.join()\nearly_exit(1)"),
    "asyncio 0": (0, ASYNC.format(0)),
    "asyncio 1": (1, ASYNC.format(1)),
    "finally 0": (0, CLOSED.format("sys.exit(0)")),
    "finally 1": (1, CLOSED.format("sys.exit(1)")),
    "finally exception": (1, CLOSED.format("1 / 0")),
    "closing 1": (1, "with contextlib.closing(gateway):\n    sys.exit(pay(1))"),
    "atexit 0": (0, "atexit.register(gateway.close)\npay()"),
    "atexit 1": (1, "atexit.register(gateway.close)\nsys.exit(pay(1))"),
    "with gateway 0": (0, "with gateway:\n    sys.exit(pay(0))"),
    "with gateway 1": (1, "with gateway:\n    sys.exit(pay(1))"),
    "with run 0": (0, "with gateway.run():\n    sys.exit(pay())"),
    "with run 1": (1, "with gateway.run():\n    sys.exit(pay(1))"),
    "async run 0": (0, IN_ASYNC_RUN.format(0)),
    "async run 1": (1, IN_ASYNC_RUN.format(1)),
}


def python(site, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=site.folder, capture_output=True, text=True)


def payments_in_two_lives(site, program, status, start=("payer.py",)):
    (site.folder / "payer.py").write_text(PAYER + program)
    for _ in range(2):
        done = python(site, *start)
        assert done.returncode == status, done.stderr
        assert "Exception ignored" not in done.stderr
    return len(site.ledger.entries)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_pays_again_only_after_status_0(site, ending):
    status, program = ENDINGS[ending]
    assert payments_in_two_lives(site, program, status) == (1 if status else 2)


@pytest.mark.parametrize("ending", ["return", "sys.exit 0", "raise 0", "raise 1", "renamed exit 1"])
def test_so_does_a_module(site, ending):
    status, program = ENDINGS[ending]
    assert payments_in_two_lives(site, program, status, ("-m", "payer")) == (1 if status else 2)


@pytest.mark.parametrize("status", [0, 1])
def test_so_does_a_script_that_first_uses_the_package_inside_the_call_to_exit(site, status):
    start = ("-c", f"import sys, wal_gateway; sys.exit(__import__('payer').pay({status}))")
    assert payments_in_two_lives(site, "", status, start) == (1 if status else 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("work", "status"),
    [("pay()", 0), ("sys.exit(pay(0))", 0), ("sys.exit(pay(1))", 1), ("1 / pay(0)", 1)],
)
def test_so_does_a_multiprocessing_worker(site, method, work, status):
    program = f"""
        def work():
            {work}

        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
            assert worker.exitcode == {status}
    """
    assert payments_in_two_lives(site, textwrap.dedent(program), 0) == (1 if status else 2)


@pytest.mark.parametrize(("stop", "payments"), [("pass", 2), ("os.kill(pid, signal.SIGTERM)", 1)])
def test_so_does_a_billiard_pools_worker(site, stop, payments):
    pytest.importorskip("billiard", reason="install wal-gateway[test]")
    program = f"""
        import billiard

        def work():
            return pay(os.getpid())

        pool = billiard.Pool(1)
        pid = pool.apply(work)
        {stop}
        pool.close()
        pool.join()
    """
    assert payments_in_two_lives(site, textwrap.dedent(program), 0) == payments


def test_watching_for_the_status_changes_nothing_for_the_program(site):
    program = """
        import pickle

        unclosed = open("unclosed", "w")
        unclosed.write("flushed at exit")
        assert pickle.loads(pickle.dumps(sys.exit)) is sys.exit is exit

        class Holder:
            leave = sys.exit

        pay()
        try:
            Holder().leave((1, 2))
        except SystemExit as ending:
            assert ending.code == (1, 2)
            ending.code = 7
            raise
    """
    assert payments_in_two_lives(site, textwrap.dedent(program), 7) == 1
    assert (site.folder / "unclosed").read_text() == "flushed at exit"


TASKS = """
from celery import Celery, signals

app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {
    "data_folder_in": "queue", "data_folder_out": "queue", "control_folder": "control",
    "polling_interval": 0.05,
}

@app.task(name="pay")
def task():
    pay()
    with open("done", "a") as done:
        print(os.getpid(), file=done)

@signals.worker_process_shutdown.connect
def note_the_end(pid, **_):
    with open("ended", "a") as ended:
        print(pid, file=ended)
"""


@pytest.fixture
def celery_worker(site):
    """Sends tasks to a new prefork worker, and stops it once they are done."""
    pytest.importorskip("celery", reason="install wal-gateway[test]")
    (site.folder / "payer.py").write_text(PAYER + TASKS)
    (site.folder / "queue").mkdir()
    done = site.folder / "done"

    def work(tasks, *options):
        done.write_text("")
        sent = python(site, "-c", f"import payer\nfor _ in range({tasks}): payer.task.delay()")
        assert sent.returncode == 0, sent.stderr
        command = [sys.executable, "-m", "celery", "-A", "payer", "worker", "-P", "prefork", "-c1"]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat", *options]
        with subprocess.Popen(command, cwd=site.folder, start_new_session=True) as worker:
            try:
                wait_for(lambda: len(done.read_text().split()) == tasks, 90)
                worker.terminate()
                assert worker.wait(60) == 0
            finally:
                if worker.poll() is None:
                    os.killpg(worker.pid, signal.SIGKILL)
        return set(done.read_text().split())

    return work


def test_a_celery_worker_that_recycles_its_children_runs_every_equal_task(site, celery_worker):
    children = celery_worker(4, "--max-tasks-per-child", "1")
    assert len(children) == len(site.ledger.entries) == 4
    assert children <= set((site.folder / "ended").read_text().split())


def test_a_celery_workers_warm_shutdown_cuts_nothing_off(site, celery_worker):
    celery_worker(1)
    celery_worker(1)
    assert len(site.ledger.entries) == 2
