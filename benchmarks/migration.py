"""Time the migration of logs that the first release wrote: `python benchmarks/migration.py`.

Each run makes five calls, and one call in a hundred is left unknown. It needs git and PostgreSQL.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "helpers"))

from postgres_server import PostgresServer  # noqa: E402

from wal_gateway.store import Store  # noqa: E402
from wal_gateway.store.location import log_location  # noqa: E402

FILL = """
import asyncio, contextlib, sys
from wal_gateway import Gateway, OutcomeUnknown

async def main(calls):
    @gateway.tool
    async def refund(order, note):
        if order % 100 == 0:
            raise TimeoutError

    async def work():
        for first in firsts:
            async with gateway.run(principal="shop"):
                for order in range(first, first + 5):
                    with contextlib.suppress(OutcomeUnknown, TimeoutError):
                        await refund(order, f"Refund for order {order}")

    firsts = iter(range(0, calls, 5))
    await asyncio.gather(*(work() for _ in range(200)))

with Gateway(sys.argv[1], "policy.yaml", "keys.json") as gateway:
    asyncio.run(main(int(sys.argv[2])))
"""


def measure(folder: Path, log: str, calls: int) -> str:
    env = {**os.environ, "PYTHONPATH": str(folder)}
    subprocess.run([sys.executable, "-c", FILL, log, str(calls)], cwd=folder, env=env, check=True)
    with Store(log_location(log), folder / "keys.json", takes_over=True) as store:
        began, worked = time.perf_counter(), time.process_time()
        if not store.migrate():
            raise SystemExit("The log was not of format 1.")
        seconds, cpu = time.perf_counter() - began, time.process_time() - worked
    return f"{seconds:.1f} s, of which {cpu:.1f} s of this process's CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[10_000, 100_000])
    sizes = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as name, PostgresServer() as server:
        folder = Path(name)
        release = subprocess.check_output(["git", "-C", ROOT, "archive", "c6f88d1", "wal_gateway"])
        subprocess.run(["tar", "-x", "-C", folder], input=release, check=True)
        (folder / "policy.yaml").write_text("version: 1\nrules: [{id: all, allow: '*'}]\n")
        for calls in sizes:
            logs = {"SQLite": str(folder / f"log-{calls}"), "PostgreSQL": server.url(lease=60)}
            for store, log in logs.items():
                print(f"{store}, {calls:,} calls: {measure(folder, log, calls)}", flush=True)


if __name__ == "__main__":
    main()
