import subprocess
import sys

# Each collection frees a `threading.local`, which takes the lock that reading the stacks holds.
PROGRAM = """
import gc
import threading

from wal_gateway import exit_status


def read(threshold):
    gc.collect()
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    gc.set_threshold(threshold)
    assert exit_status._main_stack()
    gc.set_threshold(700)


for threshold in range(1, 30):
    read(threshold)
assert gc.isenabled()
"""


def test_a_garbage_collection_while_the_stack_is_read_does_not_hang():
    assert subprocess.run([sys.executable, "-c", PROGRAM], timeout=60).returncode == 0
