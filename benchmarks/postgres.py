"""A guarded call on PostgreSQL beside a DBOS step, and how far concurrent callers go past one.

Run `python benchmarks/postgres.py [ROUNDS]`, with `dbos` and the test extra installed. It starts
a server of its own on loopback, with durable settings, and exits with 1 if a target is missed.

Each round times 200 calls of every kind in turn, so that a change in the machine's load reaches
them all alike. The tools and the step do nothing. A guarded call commits twice, before and after
its tool; a step commits once, after. Steps run inside one workflow, whose own start and end are
not timed. The rates are those of one process on one log, each the median of the rounds.
"""

import asyncio
import collections
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dbos import DBOS

from wal_gateway import Gateway, call_id

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
from postgres_server import PostgresServer

CALLS = 200
CALLERS = 64
CALLS_EACH = 10
GAIN = 2.0
POLICY = "version: 1\nrules: [{id: refunds, allow: 'payments.*'}]"

numbers = itertools.count()


def milliseconds_each(call: Callable[[int], object]) -> list[float]:
    times = []
    for number in itertools.islice(numbers, CALLS):
        began = time.perf_counter()
        call(number)
        times.append((time.perf_counter() - began) * 1000)
    return times


@DBOS.step()
def step(order: int) -> dict[str, int]:
    return {"refunded": order}


@DBOS.workflow()
def steps() -> list[float]:
    return milliseconds_each(step)


def thread_rate(call: Callable[[int], object]) -> float:
    with ThreadPoolExecutor(CALLERS) as pool:
        began = time.perf_counter()
        list(pool.map(lambda _: [call(next(numbers)) for _ in range(CALLS_EACH)], range(CALLERS)))
        return CALLERS * CALLS_EACH / (time.perf_counter() - began)


async def task_rate(call: Callable) -> float:
    async def caller() -> None:
        for _ in range(CALLS_EACH):
            await call(next(numbers))

    began = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return CALLERS * CALLS_EACH / (time.perf_counter() - began)


def measure(gateway: Gateway, rounds: int) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    def refund(order: int) -> dict[str, int]:
        return {"refunded": order}

    async def arefund(order: int) -> dict[str, int]:
        return {"refunded": order}

    plain = gateway.tool("payments.plain")(refund)
    keyed = gateway.tool("payments.keyed", key="{order}")(refund)
    awaited = gateway.tool("payments.awaited", key="{order}")(arefund)

    def named(order: int) -> None:
        with call_id(f"call_{order}"):
            keyed(order)

    times, rates = collections.defaultdict(list), collections.defaultdict(list)
    with gateway.run("benchmark") as run:
        for _ in range(rounds):
            times["DBOS step"] += steps()
            times["call"] += milliseconds_each(plain)
            times["call with a key and a call id"] += milliseconds_each(named)
            rates["1 caller"].append(1000 / statistics.mean(milliseconds_each(keyed)))
            rates[f"{CALLERS} threads"].append(thread_rate(run.bind(keyed)))
            rates[f"{CALLERS} tasks"].append(asyncio.run(task_rate(awaited)))
    return times, rates


def main(rounds: int) -> int:
    with PostgresServer() as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(POLICY)
        url = server.url(lease=15)
        settings = {"system_database_url": url.partition("?")[0], "enable_otlp": False}
        DBOS(config={"name": "benchmark", "log_level": "ERROR", **settings})
        DBOS.launch()
        try:
            with Gateway(url, folder / "policy.yaml", folder / "keys.json") as gateway:
                times, rates = measure(gateway, rounds)
        finally:
            DBOS.destroy()
        print("PostgreSQL", server.sql("SHOW server_version")[0][0])
    missed = False
    peer = statistics.median(times["DBOS step"])
    for label, each in times.items():
        median, p99 = statistics.median(each), statistics.quantiles(each, n=100)[-1]
        print(f"{label:30} median {median:6.2f} ms  p99 {p99:6.2f} ms  {median / peer:.2f} steps")
        missed |= label != "DBOS step" and median >= peer
    serial = statistics.median(rates["1 caller"])
    for label, each in rates.items():
        rate = statistics.median(each)
        print(f"{label:30} {rate:7,.0f} keyed calls a second  {rate / serial:.2f} times one")
        missed |= label != "1 caller" and rate < GAIN * serial
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 15))
