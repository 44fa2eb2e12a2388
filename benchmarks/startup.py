"""How long a new process takes to make its first guarded call, against an earlier source.

Run `python benchmarks/startup.py [FOLDER]`. FOLDER holds the earlier `wal_gateway`; without it,
the first release is taken from git. It exits with 1 if the target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import Row, Samples, interleave, machine, print_rows, print_samples

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "c6f88d1"
ROUNDS = 21

POLICY = """\
version: 1
rules:
  - id: small
    allow: refund
    when: args.amount > 0 && args.amount <= 100
"""
PROGRAM = """\
import time
import wal_gateway

gateway = wal_gateway.Gateway("wal", policies="policy.yaml")

@gateway.tool
def refund(amount: int) -> int:
    return amount

with gateway.run():
    refund(amount=20)
    print(time.monotonic(), time.process_time(), wal_gateway.__path__[0])
gateway.close()
"""


class Source:
    """One version, with a log and compiled bytecode of its own, which the first round makes."""

    def __init__(self, source: Path, folder: Path) -> None:
        folder.mkdir()
        (folder / "policy.yaml").write_text(POLICY)
        self.source, self.folder = source, folder
        self.cpu_seconds: list[list[float]] = []

    def __call__(self) -> list[float]:
        environment = {
            "PYTHONPATH": str(self.source),
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
            "HOME": str(self.folder),
            "PATH": os.defpath,
        }
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        called, cpu, package = done.stdout.strip().split(" ", 2)
        if Path(package).parent != self.source:
            sys.exit(f"{self.source} holds no wal_gateway. Name the folder above the package.")
        self.cpu_seconds.append([float(cpu)])
        return [float(called) - began]


def unpack_release(folder: Path) -> Path:
    command = ["git", "archive", RELEASE, "wal_gateway"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        earlier = Path(sys.argv[1]).resolve() if sys.argv[1:] else unpack_release(folder)
        new, old = Source(ROOT, folder / "new"), Source(earlier, folder / "old")
        found = interleave({"This source": new, "The earlier source": old}, ROUNDS)
    elapsed = found["This source"].over(found["The earlier source"])
    cpu = Samples(new.cpu_seconds[1:]).over(Samples(old.cpu_seconds[1:]))
    rows = [
        Row("A new process through its first call, against the earlier source", elapsed, 0.6),
        Row("The same in processor time, which other load disturbs less", cpu),
    ]
    print(machine())
    print_samples(found)
    print_rows(rows)
    return any(row.missed for row in rows)


if __name__ == "__main__":
    sys.exit(main())
