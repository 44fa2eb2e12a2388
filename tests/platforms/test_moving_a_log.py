"""A log that was made on Linux or on Windows goes on with its work on the other."""

import shutil
import subprocess
import sys

import pytest
from support import ALLOW_ALL, ROOT, write_policy

pytestmark = [pytest.mark.posix, pytest.mark.wine]

PYTHONS = {"linux": [sys.executable], "windows": [ROOT / ".ci" / "wine", "python"]}
AGENT = """
import os, sys, time
from pathlib import Path
from wal_gateway import Applied, Gateway, Journal
from wal_gateway.audit.checkpoints import rotate
from wal_gateway.audit.verify import verify
from wal_gateway.platforms.processes import kill_self
from wal_gateway.queries.index.operations import archive
from wal_gateway.store import Store

is_first, receipt = sys.argv[1] == "first", "re\\u00e7u \\u2713\\r\\n\\x1a"
os.environ["WAL_GATEWAY_ARCHIVE"] = os.path.abspath("cold")
gateway = Gateway("wal", "policy.yaml", journal=Journal("journal"))

@gateway.tool(key="{order}", settle_after=0)
def pay(order):
    print("paid", order, flush=True)
    if order == "cut":
        kill_self()
    return receipt

pay.reconcile(lambda action: Applied(receipt))

def ask(*orders):
    with gateway.run(principal="alice"):
        assert [pay(order) for order in orders] == [receipt] * len(orders)

if is_first:
    ask("archived")
    with Store(Path("wal").absolute()) as store:
        archive(store, "cold", int((time.time() + 1) * 1e6), "olga")
        rotate(store, "olga")
    ask("kept", "cut")
assert [action.args["order"] for action in gateway.recover().started_unknown] == ["cut"]
ask("archived", "kept", "cut", "new")
assert not gateway.metrics().journal_stalled
gateway.close()
with Store(Path("wal").absolute()) as store:
    verify(store)
print("verified")
"""


@pytest.mark.parametrize(("first", "second"), [("linux", "windows"), ("windows", "linux")])
def test_results_an_archive_and_a_crash_go_with_the_log(tmp_path, first, second):
    def run(system, folder, life):
        command = [*PYTHONS[system], "agent.py", life]
        done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True)
        return done.stdout.splitlines(), done.stderr

    (made := tmp_path / first).mkdir()
    (made / "agent.py").write_text(AGENT)
    write_policy(made / "policy.yaml", ALLOW_ALL)
    said, errors = run(first, made, "first")
    assert said == ["paid archived", "paid kept", "paid cut"], errors
    assert list(made.glob("cold/*/*.zst"))

    said, errors = run(second, shutil.move(made, tmp_path / second), "second")
    assert said == ["paid new", "verified"], errors
