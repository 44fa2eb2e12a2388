"""What a guarded call costs, against the disk and four peers.

Run `python benchmarks/calls.py`, with `dbos`, `mycelium-runtime`, `eventsourcing` and Microsoft's
`agent-governance-toolkit[full]` installed. The rows of a peer that is absent say "not run". It
exits with 1 if a target is missed. `--million` adds the rows on a long log, which take several
minutes and about 4 GB.

- All subjects take turns in one run (see timing.py), in one folder. Give `--folder` a real disk:
  on tmpfs a sync costs nothing.
- Every tool's body is empty, and each call of the refund has new arguments.
- The bare appends are the size of a call's two commits' records, each followed by `fdatasync`.
- DBOS has its default SQLite settings. Its steps are timed inside a workflow, as our calls are
  inside a run, and a step commits once where a call commits twice.
- Mycelium has its SQLite ledger, a tool that is not idempotent and a new call id each time. It
  evaluates no condition. By default each call reads the whole ledger to look for changed
  arguments, so it is also timed with that check off, and each round starts with an empty ledger.
- eventsourcing saves an aggregate's event before the call and another after it, on SQLite. It
  decides nothing and looks for no repeat, so it shows what a plain library for logs costs.
- These two leave SQLite's `synchronous` alone, and the run stops unless that is FULL.
- The Toolkit decides the same condition and writes one line to its file sink, with no sync.
- A rate is a round's calls over its wall time. "Each of 64" is how long one caller waits.
- A long log is filled by one process, in runs of 100 calls, and memory is that process's peak.
  Before each timed recovery, another process is killed inside a call.
"""

import argparse
import asyncio
import contextlib
import importlib.metadata
import importlib.util
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import (
    Row,
    Samples,
    Subject,
    interleave,
    machine,
    print_rows,
    print_samples,
    print_table,
    timed,
)

from wal_gateway import Gateway, current_call

CALLERS = 64
SERIAL_CALLS = 100
MYCELIUM_CALLS = 30
CALLS_EACH = 20
RUN_LENGTH = 100
COMMIT_BYTES = (1500, 350)
POLICY = """
version: 1
rules:
  - id: refunds
    allow: refund
    when: args.amount > 0 && args.amount <= 100
  - id: others
    allow: [nothing, store, crash]
credentials:
  - id: payments
    tools: refund
    identity: svc-refunds
    secret: {env: BENCHMARK_TOKEN}
"""
TOOLKIT_POLICY = """
apiVersion: governance.toolkit/v1
name: refunds
default_action: deny
rules:
  - name: refunds
    condition: "amount.value > 0 and amount.value <= 100"
    action: allow
"""

Subjects = dict[str, Subject]
SPAWN = multiprocessing.get_context("spawn")


class Agent:
    """A gateway on one log, with the tools that are timed."""

    @classmethod
    def on(cls, log: Path) -> "Agent":
        return cls(Gateway(log, log.with_name("policy.yaml")))

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self._prefix, self._numbers = os.urandom(4).hex(), itertools.count()

        @gateway.tool("refund", target="order/{order_id}")
        def refund(order_id: str, amount: float) -> bool:
            return current_call().credential.secret is not None

        @gateway.tool("refund", target="order/{order_id}")
        async def arefund(order_id: str, amount: float) -> bool:
            return current_call().credential.secret is not None

        @gateway.tool
        def nothing() -> None: ...

        @gateway.tool
        def store(data: Any) -> None: ...

        @gateway.tool(effect="read")
        def crash() -> None:
            os.kill(os.getpid(), signal.SIGKILL)

        self.refund = lambda: refund(self._order(), 20.0)
        self.arefund = lambda: arefund(self._order(), 20.0)
        self.nothing, self.store, self.crash = nothing, store, crash

    def _order(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def calls(self, call: Callable[[], object], times: int = SERIAL_CALLS) -> list[float]:
        with self.gateway.run():
            return timed(call, times)

    async def tasks(self, runs: int, times: int) -> list[float]:
        waits, remaining = [], iter(range(runs))

        async def caller() -> None:
            for _ in remaining:
                async with self.gateway.run():
                    for _ in range(times):
                        began = time.perf_counter()
                        await self.arefund()
                        waits.append(time.perf_counter() - began)

        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        return waits


class Rates:
    """Beside the time that each call took, keeps each round's wall time for a call."""

    def __init__(self) -> None:
        self._rounds: dict[str, list[list[float]]] = {}

    def of(self, name: str, subject: Subject) -> Subjects:
        def round() -> list[float]:
            began = time.perf_counter()
            waits = subject()
            self._rounds.setdefault(name, []).append([(time.perf_counter() - began) / len(waits)])
            return waits

        return {name: round}

    def samples(self) -> dict[str, Samples]:
        return {name: Samples(rounds[1:]) for name, rounds in self._rounds.items()}


def in_threads(pool: ThreadPoolExecutor, subject: Subject) -> Subject:
    return lambda: [*itertools.chain(*pool.map(lambda _: subject(), range(CALLERS)))]


@contextlib.contextmanager
def disk(folder: Path) -> Iterator[Subjects]:
    commits = [os.urandom(size) for size in COMMIT_BYTES]
    with (folder / "appends").open("ab", buffering=0) as file:

        def append_twice() -> None:
            for commit in commits:
                file.write(commit)
                os.fdatasync(file.fileno())

        yield {"two bare appends": lambda: timed(append_twice, SERIAL_CALLS)}


@contextlib.contextmanager
def ours(folder: Path, pool: ThreadPoolExecutor, rates: Rates) -> Iterator[Subjects]:
    agent, bulk = Agent.on(folder / "calls"), Agent.on(folder / "bulk")

    def storing(data: object) -> Subject:
        return lambda: bulk.calls(lambda: bulk.store(data), 3)

    def table(size: int) -> list[dict[str, object]]:
        """Each row is 50 bytes of JSON."""
        return [{"id": 10**6 + n, "name": f"item {n:08}", "price": 9.5} for n in range(size // 50)]

    with agent.gateway, bulk.gateway:
        threads = in_threads(pool, lambda: agent.calls(agent.refund, CALLS_EACH))
        yield {
            "no-op call": lambda: agent.calls(agent.nothing),
            **rates.of("call", lambda: agent.calls(agent.refund)),
            **rates.of("call, each of 64 threads", threads),
            **rates.of(
                "call, each of 64 tasks", lambda: asyncio.run(agent.tasks(CALLERS, CALLS_EACH))
            ),
            "100 kB of text": storing("ten bytes " * 10**4),
            "1 MB of text": storing("ten bytes " * 10**5),
            "100 kB of rows": storing(table(10**5)),
            "1 MB of rows": storing(table(10**6)),
        }


@contextlib.contextmanager
def dbos(folder: Path, pool: ThreadPoolExecutor, rates: Rates) -> Iterator[Subjects]:
    from dbos import DBOS

    url = f"sqlite:///{folder / 'dbos.sqlite'}"
    DBOS(config={"name": "calls", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def refund(order_id: str, amount: float) -> bool:
        return True

    @DBOS.workflow()
    def steps(times: int) -> list[float]:
        return timed(lambda: refund("A-17", 20.0), times)

    DBOS.launch()
    try:
        yield {
            **rates.of("DBOS step", lambda: steps(SERIAL_CALLS)),
            **rates.of(
                "DBOS step, each of 64 threads", in_threads(pool, lambda: steps(CALLS_EACH))
            ),
        }
    finally:
        DBOS.destroy()


def require_syncs() -> None:
    """For peers that rely on how SQLite was built."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(sqlite3.connect(Path(folder, "probe.db"))) as db,
    ):
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        if db.execute("PRAGMA synchronous").fetchone()[0] < 2:
            sys.exit("This SQLite does not sync each commit by default, so peers would not either.")


def mycelium(folder: Path) -> Subjects:
    from mycelium import SqliteLedgerStorage, execution_scope, ledger_sync
    from mycelium.transition import SideEffectClass, ToolTransitionBinding, TransitionScope

    binding = ToolTransitionBinding.for_tool(
        agent_id="calls",
        policy_version="1",
        side_effect_class=SideEffectClass.NON_IDEMPOTENT_MUTATE,
    )
    numbers = itertools.count()

    def calls(**options: str) -> list[float]:
        run, made = f"run-{next(numbers)}", []
        storage = SqliteLedgerStorage(folder / f"mycelium-{run}.db")

        @ledger_sync(storage=storage, transition_binding=binding, **options)
        def refund(order_id: str, amount: float) -> bool:
            made.append(order_id)
            return True

        def call() -> None:
            number = next(numbers)
            refund(order_id=f"A-{number}", amount=20.0, tool_call_id=f"call-{number}")

        with execution_scope(TransitionScope(thread_id=run, run_id=run, node="tools")):
            seconds = timed(call, 1 + MYCELIUM_CALLS)[1:]  # the first makes the table
        assert len(made) == len(storage.list_all()) == 1 + MYCELIUM_CALLS
        return seconds

    return {
        "Mycelium call": calls,
        "Mycelium call, no drift check": lambda: calls(on_args_drift="off"),
    }


@contextlib.contextmanager
def eventsourcing(folder: Path) -> Iterator[Subjects]:
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event

    class Refund(Aggregate):
        @event("Started")
        def __init__(self, order_id: str, amount: float) -> None:
            self.result: bool | None = None

        @event("Completed")
        def complete(self, result: bool) -> None:
            self.result = result

    path = str(folder / "eventsourcing.db")
    log = Application({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path})

    def call() -> None:
        refund = Refund("A-17", 20.0)
        log.save(refund)
        refund.complete(True)
        log.save(refund)

    with contextlib.closing(log):
        call()
        assert log.recorder.max_notification_id() == 2
        yield {"eventsourcing, two commits": lambda: timed(call, SERIAL_CALLS)}


def toolkit(folder: Path) -> Subjects:
    from agentmesh.governance import AuditLog, FileAuditSink, govern

    trail = folder / "toolkit.jsonl"
    refund = govern(lambda order_id, amount: True, policy=TOOLKIT_POLICY)
    # govern() has no working option for a sink in 4.1.0.
    refund._audit = AuditLog(sink=FileAuditSink(trail, os.urandom(32)))
    refund(order_id="A-17", amount=20.0)
    assert trail.stat().st_size, "the Toolkit did not write to its sink"
    return {"Toolkit call": lambda: timed(lambda: refund(order_id="A-17", amount=20.0), 100)}


def start_up() -> Subjects:
    def python(*arguments: str) -> Subject:
        # Compiled once, as an installed package is.
        env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        command = [sys.executable, *arguments]
        return lambda: timed(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env), 2
        )

    return {
        "import cattrs": python("-c", "import cattrs"),
        "import wal_gateway": python("-c", "import wal_gateway"),
        "import Gateway": python("-c", "from wal_gateway import Gateway"),
        "wal-gateway --help": python("-m", "wal_gateway", "--help"),
    }


def fill(folder: Path, calls: int) -> list[float]:
    """Make the logs `short` and `long`, and give the peak memory in MB after each."""
    agent, peaks = Agent.on(folder / "long"), []
    with agent.gateway:
        for tenth in range(1, 11):
            asyncio.run(agent.tasks(calls // 10 // RUN_LENGTH, RUN_LENGTH))
            print(f"Made {calls * tenth // 10:,} calls", file=sys.stderr)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
            if tenth == 1:
                agent.gateway.close()
                shutil.copytree(folder / "long", folder / "short")
    return [peaks[0], peaks[-1]]


def be_killed(log: Path) -> None:
    agent = Agent.on(log)
    with agent.gateway.run():
        timed(agent.refund, 10)
        agent.crash()


def long_logs(folder: Path) -> Subjects:
    def calling(log: Path) -> list[float]:
        agent = Agent.on(log)
        with agent.gateway:
            return agent.calls(agent.refund)

    def recovering(log: Path) -> list[float]:
        victim = SPAWN.Process(target=be_killed, args=(log,))
        victim.start()
        victim.join()
        began = time.perf_counter()
        with Agent.on(log).gateway as gateway:
            report = gateway.recover()
            seconds = time.perf_counter() - began
        assert (len(report.completed), len(report.started_unknown)) == (10, 1), report
        return [seconds]

    return {
        "call, short log": lambda: calling(folder / "short"),
        "call, long log": lambda: calling(folder / "long"),
        "open and recover, short log": lambda: recovering(folder / "short"),
        "open and recover, long log": lambda: recovering(folder / "long"),
    }


def targets(times: dict[str, Samples], walls: dict[str, Samples]) -> list[Row]:
    def over(one: str, other: str, found: dict[str, Samples] = times) -> float | None:
        return found[one].over(found[other]) if {one, other} <= found.keys() else None

    def slower(one: str, other: str, at_most: float | None = None) -> Row:
        return Row(f"{one} / {other}", over(one, other), at_most)

    rows = [
        slower("no-op call", "two bare appends", 2),
        slower("no-op call", "DBOS step", 1 / 3),
        slower("call", "two bare appends", 2),
        slower("call", "DBOS step", 1 / 3),
        slower("call", "Mycelium call"),
        slower("call", "Mycelium call, no drift check"),
        slower("call", "eventsourcing, two commits"),
        slower("call", "Toolkit call"),
    ]
    for callers in ("threads", "tasks"):
        many = f"call, each of 64 {callers}"
        gain = over("call", many, walls)
        lead = over("DBOS step, each of 64 threads", many, walls)
        rows += [
            Row(f"rate of 64 {callers} / serial rate (floor)", gain, at_least=3),
            Row(f"rate of 64 {callers} / serial rate (goal)", gain, at_least=4),
            Row(f"rate of 64 {callers} / DBOS with 64 threads", lead, at_least=10),
        ]
    return [
        *rows,
        slower("1 MB of text", "100 kB of text", 12),
        slower("1 MB of rows", "100 kB of rows", 12),
        slower("import wal_gateway", "import cattrs", 2),
        slower("import Gateway", "import cattrs"),
        slower("wal-gateway --help", "import cattrs", 5),
        slower("call, long log", "call, short log", 1.2),
        slower("open and recover, long log", "open and recover, short log", 1.2),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--folder", help="where to make the logs [default: the temporary folder]")
    parser.add_argument(
        "--million",
        type=int,
        nargs="?",
        const=10**6,
        metavar="CALLS",
        help="add a long log of a million calls, or of so many, and a short one of a tenth",
    )
    options = parser.parse_args()
    if options.rounds < 1 or (options.million or 0) % (10 * RUN_LENGTH):
        parser.error(f"--rounds is at least 1, and --million a multiple of {10 * RUN_LENGTH:,}")
    os.environ.update(BENCHMARK_TOKEN="made-up", OTEL_SDK_DISABLED="true")
    rates, notes, peak, growth = Rates(), [machine()], None, None

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        folder = folder.absolute()
        (folder / "policy.yaml").write_text(POLICY)
        if options.million:
            # First, since a child's peak starts from its parent's, which the peers would raise.
            with ProcessPoolExecutor(1, SPAWN) as filler:
                early, peak = filler.submit(fill, folder, options.million).result()
            growth = peak / early
            notes.append(f"logs of {options.million // 10:,} and {options.million:,} calls")
        pool = stack.enter_context(ThreadPoolExecutor(CALLERS))
        subjects = stack.enter_context(disk(folder))
        subjects |= stack.enter_context(ours(folder, pool, rates))
        if importlib.util.find_spec("dbos"):
            subjects |= stack.enter_context(dbos(folder, pool, rates))
            notes.append(f"DBOS {importlib.metadata.version('dbos')}")
        if importlib.util.find_spec("mycelium"):
            require_syncs()
            subjects |= mycelium(folder)
            notes.append(f"Mycelium {importlib.metadata.version('mycelium-runtime')}")
        if importlib.util.find_spec("eventsourcing"):
            require_syncs()
            subjects |= stack.enter_context(eventsourcing(folder))
            notes.append(f"eventsourcing {importlib.metadata.version('eventsourcing')}")
        if importlib.util.find_spec("agentmesh"):
            subjects |= toolkit(folder)
            notes.append(f"Toolkit {importlib.metadata.version('agent-governance-toolkit')}")
        subjects |= start_up() | (long_logs(folder) if options.million else {})
        times = interleave(subjects, options.rounds)

    print(", ".join(notes) + '. A "call" has a condition and a credential.')
    print_samples(times)
    walls = rates.samples()
    print_table(
        ["Subject", "Calls a second, all callers"],
        [[name, f"{1 / wall.percentile(0.5):,.0f}"] for name, wall in walls.items()],
    )
    rows = [
        *targets(times, walls),
        Row("peak memory in MB, long log", peak, 150),
        Row("peak memory, long log / short log", growth, 1.1),
    ]
    print_rows(rows)
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
