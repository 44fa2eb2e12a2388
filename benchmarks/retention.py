"""What an archived call takes, and how long retention makes a call wait.

Run `python benchmarks/retention.py [CALLS]`, with the test extra installed. It uses both stores,
starts a PostgreSQL server of its own on loopback, and exits with 1 if a target is missed.

A log is filled with CALLS keyed calls (default 10,000) in runs of ten, eight runs at a time. Each
has a target, a call id and a result, and 200 bytes of text. An agent then makes a call every 2 ms
while each command runs in a process of its own. A command's figure is the longest call during it,
less the longest in five seconds with no command. So all of the machine's noise counts against it.

The size is that of the archive's files once every payload is erased, for each archived call. What
the call leaves in the store's indexes is printed beside it.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from wal_gateway import Gateway, call_id

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
from postgres_server import PostgresServer

MOST_BYTES = 500
MOST_MILLIS = 100
QUIET_SECONDS = 5
POLICY = "version: 1\nrules: [{id: refunds, allow: payments.refund}]"
GUARD = {"target": "order/{order_id}", "key": "{order_id}"}


async def fill(gateway: Gateway, calls: int) -> None:
    @gateway.tool("payments.refund", **GUARD)
    async def refund(order_id: str, amount: float, note: str) -> dict[str, str]:
        return {"receipt": f"for {order_id}"}

    async def work() -> None:
        for run in runs:
            async with gateway.run(f"ticket-{run}", principal=f"support:{run % 4}"):
                for number in range(10):
                    with call_id(f"call-{number}"):
                        await refund(f"A-{run}-{number}", 20.0, os.urandom(100).hex())

    runs = iter(range(calls // 10))
    await asyncio.gather(*(work() for _ in range(8)))


def longest_call(call: Callable[[], object], goes_on: Callable[[], bool]) -> float:
    longest = 0.0
    while goes_on():
        began = time.perf_counter()
        call()
        longest = max(longest, time.perf_counter() - began)
        time.sleep(0.002)
    return longest * 1000


def measure(folder: Path, log: str, calls: int, store_bytes: Callable[[], int]) -> bool:
    """Whether the targets were met."""
    policy, keys = folder / "policy.yaml", folder / "keys.json"
    policy.write_text(POLICY)
    with Gateway(log, policy, keys) as gateway:
        asyncio.run(fill(gateway, calls))
    filled, full = time.strftime("%FT%TZ", time.gmtime(time.time() + 1)), store_bytes()
    time.sleep(1)
    commands = {
        "erase a principal": ["erase", "--principal", "support:0"],
        "backup": ["backup", str(folder / "backup")],
        "reindex": ["reindex"],
        "archive": ["archive", "--older-than", filled, "--to", str(folder / "cold")],
        "erase in archives": ["erase", "--older-than", filled],
        "erase in the store": ["erase", "--older-than", "0s"],
    }
    if "://" in log:
        del commands["backup"]
    start = [sys.executable, "-m", "wal_gateway"]
    options = ["--log", log, "--keys", str(keys), "--json"]

    with Gateway(log, policy, keys) as gateway, gateway.run("live"):
        numbers, waits = itertools.count(), []
        refund = gateway.tool("payments.refund", **GUARD)(lambda order_id, amount: amount)

        def call() -> None:
            refund(f"B-{next(numbers)}", 20.0)

        call()
        end = time.monotonic() + QUIET_SECONDS
        quiet = longest_call(call, lambda: time.monotonic() < end)
        print(f"  {'no command':<20}{'':>8}  longest call {quiet:4.0f} ms")
        for name, command in commands.items():
            began = time.monotonic()
            with subprocess.Popen([*start, *command, *options], stdout=subprocess.DEVNULL) as job:
                longest = longest_call(call, lambda: job.poll() is None)
            assert job.returncode == 0, name
            waits.append(longest - quiet)
            print(f"  {name:<20}{time.monotonic() - began:6.1f} s  longest call {longest:4.0f} ms")
    archived = sum(path.stat().st_size for path in (folder / "cold").glob("*/*")) / calls

    everything = ["archive", "--older-than", "0s", "--to", str(folder / "rest")]
    subprocess.run([*start, *everything, *options], check=True, stdout=subprocess.DEVNULL)
    assert json.loads(subprocess.check_output([*start, "verify", *options]))["ok"]
    left = store_bytes() / (calls + next(numbers))
    print(f"  Added wait: {max(*waits, 0):.0f} ms (target: {MOST_MILLIS} or less)")
    print(f"  An archived call: {archived:.0f} bytes (target: {MOST_BYTES} or less)")
    print(f"  In the store: {full / calls:,.0f} bytes a call before, and {left:,.0f} after")
    return max(waits) <= MOST_MILLIS and archived <= MOST_BYTES


def main() -> int:
    calls = int(sys.argv[1]) // 10 * 10 if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as name:
        print("SQLite")
        log = Path(name, "wal")
        met = measure(Path(name), str(log), calls, lambda: (log / "log.db").stat().st_size)
    with tempfile.TemporaryDirectory() as name, PostgresServer() as server:
        print("PostgreSQL")
        os.environ["XDG_CACHE_HOME"] = name
        size = (
            "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class "
            "WHERE relkind = 'r' AND relnamespace::regnamespace::text LIKE '%bench'"
        )
        url = server.url("bench", lease=30)
        met &= measure(Path(name), url, calls, lambda: server.sql(size)[0][0])
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
