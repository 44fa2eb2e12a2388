"""How fast `verify` checks an export against a checkpoint, and whether its memory stays flat.

Run `python benchmarks/verify.py [RECORDS]`. It exits with 1 if a target is missed.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from wal_gateway import Gateway
from wal_gateway.audit.merkle import Frontier
from wal_gateway.audit.signed_notes import Checkpoint, Signer, origin_of
from wal_gateway.records.record import NO_PREVIOUS, compact_json, leaf_hash

RECORDS_A_SECOND = 50_000
MEMORY_GROWTH = 1.1
COMMAND = [sys.executable, "-m", "wal_gateway"]
# The least that any verifier does: parse each line and hash it.
FLOOR = """
import hashlib, json, sys
for line in open(sys.argv[1], "rb"):
    json.loads(line), hashlib.sha256(line).digest()
"""
# A child's peak memory counts that of the process that started it, so a small one does that.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def real_records(folder: Path) -> list[dict[str, object]]:
    policy = folder / "policy.yaml"
    policy.write_text("version: 1\nrules: [{id: refunds, allow: payments.refund}]")
    with Gateway(folder / "wal", policy) as gateway:

        @gateway.tool("payments.refund", target="order/{order_id}", key="{order_id}")
        def refund(order_id: str, amount: float) -> dict[str, float]:
            return {"refunded": amount}

        with gateway.run("ticket-42", principal="support:alice"):
            for number in range(50):
                refund(f"A-{number}", 20.0)
    export = subprocess.check_output([*COMMAND, "export", "--log", folder / "wal"])
    return [json.loads(line) for line in export.splitlines()]


def write_export(path: Path, records: list[dict[str, object]], size: int) -> list[str]:
    """Real records, chained again and again. Gives the arguments that verify them."""
    tree, head = Frontier(), NO_PREVIOUS
    first, *others = records
    with path.open("wb") as file:
        for seq, fields in enumerate(itertools.chain([first], itertools.cycle(others)), 1):
            own = {"seq": seq, "prev": head.hex(), "ts_monotonic": 1_800_000_000_000_000 + seq}
            raw = compact_json(fields | own).encode()
            file.write(raw + b"\n")
            tree.append(head := leaf_hash(raw))
            if seq == size:
                break
    signer = Signer(origin_of(str(first["log_id"])), os.urandom(32))
    note = path.with_suffix(".checkpoint")
    note.write_bytes(Checkpoint.sign(signer, size, tree.root()).note.encode())
    return [str(path), "--checkpoint", str(note), "--public-key", str(signer.verifier)]


def measure(command: list[str]) -> tuple[float, float, bytes]:
    """Seconds with start-up, peak megabytes, and the output."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *command], capture_output=True, check=True
    )
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return time.perf_counter() - started, int(done.stderr) / unit, done.stdout


def main() -> int:
    most = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        records = real_records(Path(name))
        for size in (most // 10, most):
            arguments = write_export(Path(name, "export.jsonl"), records, size)
            floor, _, _ = measure([sys.executable, "-c", FLOOR, arguments[0]])
            seconds, peak, answer = measure([*COMMAND, "verify", *arguments, "--json"])
            assert json.loads(answer)["covered"] == size
            peaks.append(peak)
            print(
                f"{size:>9,} records: {size / seconds:,.0f} a second, {peak:.0f} MB, "
                f"{seconds / floor:.2f} times a bare parse and hash"
            )
    rate, growth = size / seconds, peaks[1] / peaks[0]
    print(f"Records a second: {rate:,.0f} (target: {RECORDS_A_SECOND:,} or more)")
    print(f"Memory for ten times the records: {growth:.2f} times (target: {MEMORY_GROWTH} or less)")
    return int(rate < RECORDS_A_SECOND or growth > MEMORY_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
