"""A call through the log service beside an embedded one, on each store.

Run `python benchmarks/service.py [ROUNDS]`, with the test extra and PostgreSQL installed. It
starts its own servers on loopback, and exits with 1 if a target is missed.

The call is that of calls.py, with a condition and a credential, and subjects take turns in the
same way. A served call is made with an agent's token, over TCP. The callers are in one process,
which shares the machine's cores with the service and the database.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from calls import CALLERS, POLICY, Agent, Rates, Subjects, in_threads
from timing import Row, interleave, machine, print_rows, print_samples

from wal_gateway import Gateway

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
from postgres_server import PostgresServer

COMMAND = [sys.executable, "-m", "wal_gateway"]
CALLS_EACH = 10


@contextlib.contextmanager
def served(log: str, policy: Path, keys: Path) -> Iterator[Gateway]:
    places = [f"--log={log}", f"--policies={policy}", f"--keys={keys}"]
    token = subprocess.check_output([*COMMAND, "token", "--role=agent", *places], text=True)
    serve = [*COMMAND, "serve", "--listen=127.0.0.1:0", "--checkpoint-every=0s", *places]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as service:
        try:
            with Gateway.connect(service.stdout.readline().split()[-1], token) as gateway:
                yield gateway
        finally:
            service.terminate()


def callers(name: str, gateway: Gateway, pool: ThreadPoolExecutor, rates: Rates) -> Subjects:
    agent = Agent(gateway)
    threads = in_threads(pool, lambda: agent.calls(agent.refund, CALLS_EACH))
    return {
        **rates.of(name, lambda: agent.calls(agent.refund)),
        **rates.of(f"{name}, 64 threads", threads),
        **rates.of(f"{name}, 64 tasks", lambda: asyncio.run(agent.tasks(CALLERS, CALLS_EACH))),
    }


def main(rounds: int) -> int:
    os.environ["BENCHMARK_TOKEN"] = "made-up"
    rates, subjects = Rates(), {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(PostgresServer())
        pool = stack.enter_context(ThreadPoolExecutor(CALLERS))
        policy = folder / "policy.yaml"
        policy.write_text(POLICY)
        stores = {
            "SQLite": lambda name: folder / name,
            "PostgreSQL": lambda _: server.url(lease=15),
        }
        for store, new_log in stores.items():
            for way, opened in (("embedded", Gateway), ("served", served)):
                gateway = opened(str(new_log(way)), policy, folder / f"{way}-{store}.json")
                subjects |= callers(f"{way} {store}", stack.enter_context(gateway), pool, rates)
        times = interleave(subjects, rounds)

    print(machine())
    print_samples(times)
    walls, rows = rates.samples(), []
    for store in stores:
        slowdown = times[f"served {store}"].over(times[f"embedded {store}"])
        rows.append(Row(f"served call / embedded call, {store}", slowdown, 4))
        for name in (f"embedded {store}", f"served {store}"):
            for many in ("64 threads", "64 tasks"):
                gain = walls[name].over(walls[f"{name}, {many}"])
                rows.append(Row(f"rate of {many} / serial rate, {name}", gain, at_least=2))
    print_rows(rows)
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 9))
