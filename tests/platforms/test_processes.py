"""Children that end with their parent, and those that outlive it."""

import subprocess
import sys

import pytest
from sites import die, in_child, status_of
from support import wait_for

from wal_gateway.platforms import is_alive
from wal_gateway.platforms.processes import KILLED, ProcessTree, start_detached

# It starts another of itself, which prints its id. Both end by themselves if a test fails.
FAMILY = """
import os, subprocess, sys, time
if sys.argv[1:]:
    print(os.getpid(), flush=True)
else:
    subprocess.Popen([*sys.orig_argv, "grandchild"], stdout=sys.stdout)
time.sleep(300)
"""


def start_family():
    tree = ProcessTree([sys.executable, "-S", "-c", FAMILY], stdout=subprocess.PIPE)
    with tree.process.stdout as output:
        return tree, int(output.readline())


def test_killing_a_tree_ends_the_childs_children():
    tree, grandchild = start_family()
    assert is_alive(grandchild)
    assert tree.kill() == tree.kill() == KILLED
    wait_for(lambda: not is_alive(grandchild), 60)


def test_a_program_that_is_missing_raises():
    with pytest.raises(FileNotFoundError):
        ProcessTree(["there-is-no-such-program"])


def test_a_tree_ends_with_its_parent_and_a_detached_process_does_not(tmp_path):
    waiter = "import os, time\nfor _ in range(3000): os.path.exists('go') or time.sleep(0.1)\n"

    def parent():
        tree, grandchild = start_family()
        start_detached([sys.executable, "-S", "-c", waiter + "os.mkdir('done')"], cwd=tmp_path)
        (tmp_path / "ids").write_text(f"{tree.process.pid} {grandchild}")
        die()

    assert status_of(in_child(parent)) == KILLED
    child, grandchild = map(int, (tmp_path / "ids").read_text().split())
    wait_for(lambda: not is_alive(child) and not is_alive(grandchild), 60)
    (tmp_path / "go").touch()
    wait_for((tmp_path / "done").exists, 120)
