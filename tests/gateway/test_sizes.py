"""Arguments are measured by the memory that they take, in a process that has little."""

import subprocess
import sys

import pytest

CAPPED = """
import resource, sys
from wal_gateway import BadArguments, Gateway
resource.setrlimit(resource.RLIMIT_AS, (1_500_000_000, 1_500_000_000))
store = Gateway("wal", "policy.yaml").tool("store")(lambda text: print("stored"))
try:
    store(chr(int(sys.argv[1])) * (int(sys.argv[2]) << 20))
except BadArguments as error:
    print(error)
"""


@pytest.mark.extended
@pytest.mark.parametrize(
    ("character", "mebi", "answer"),
    [("😀", 60, "64 MiB"), ("中", 30, "64 MiB"), ("\x01", 60, "64 MiB"), ("😀", 15, "stored")],
    ids=["emoji", "chinese", "control", "fewer emoji"],
)
def test_text_counts_in_bytes(site, character, mebi, answer):
    command = [sys.executable, "-c", CAPPED, str(ord(character)), str(mebi)]
    done = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)

    assert (done.returncode, done.stderr.count("Traceback")) == (0, 0)
    assert answer in done.stdout
