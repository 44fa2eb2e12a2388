"""Where the time of one guarded call goes, and the least that SQLite itself would take.

Run `python benchmarks/where_time_goes.py`. It uses the call of calls.py. Each stage is timed by a
wrapper, less the stages inside it, and the wrappers' own cost is in the figures. The floor is two
commits, of one row each, to a table with no index: no code that uses SQLite can be quicker.
"""

import collections
import contextlib
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from calls import COMMIT_BYTES, POLICY, SERIAL_CALLS, Agent, Subjects, disk
from timing import interleave, machine, print_samples, print_table, timed

from wal_gateway.authority import admission
from wal_gateway.authority.matching import Prepared
from wal_gateway.policy import Policy
from wal_gateway.store.sqlite.database import SqliteDatabase
from wal_gateway.store.transaction import Transaction

STAGES = {
    "COMMIT: writing pages, and the sync": (SqliteDatabase, "commit"),
    "SQL for records, payloads and indexes": (Transaction, "flush"),
    "Locks, checks of the files, reading the head": (SqliteDatabase, "begin"),
    "Encoding, chaining, sealing and indexing five records": (Transaction, "append"),
    "Looking for a repeat, the credential, the facts": (admission, "admit"),
    "The decision": (Policy, "decide"),
    "Canonical arguments and their digest": (Prepared, "of"),
}
REST = "Binding, runs, the result's digests, and the rest"


class Stopwatch:
    def __init__(self) -> None:
        self.spent = collections.Counter[str]()
        self._inside = [REST]

    def wrap(self, stage: str, function: Callable) -> Callable:
        def wrapper(*args: object, **kwargs: object) -> object:
            self._inside.append(stage)
            began = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                seconds = time.perf_counter() - began
                self.spent[self._inside.pop()] += seconds
                self.spent[self._inside[-1]] -= seconds

        return wrapper


@contextlib.contextmanager
def floor(folder: Path) -> Iterator[Subjects]:
    with contextlib.closing(sqlite3.connect(folder / "floor.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (b)")
        commits = [os.urandom(size) for size in COMMIT_BYTES]

        def commit_twice() -> None:
            for commit in commits:
                db.execute("INSERT INTO t VALUES (?)", (commit,))

        yield {"two bare SQLite commits": lambda: timed(commit_twice, SERIAL_CALLS)}


def main() -> None:
    os.environ["BENCHMARK_TOKEN"] = "made-up"
    watch, stages = Stopwatch(), collections.defaultdict(list)
    for stage, (holder, name) in STAGES.items():
        setattr(holder, name, watch.wrap(stage, getattr(holder, name)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(POLICY)
        agent = Agent.on(folder / "log")

        def call() -> None:
            watch.spent.clear()
            [seconds] = timed(agent.refund)
            watch.spent[REST] += seconds
            for stage, spent in watch.spent.items():
                stages[stage].append(spent)

        with agent.gateway, disk(folder) as appends, floor(folder) as commits:
            times = interleave(appends | commits | {"call": lambda: agent.calls(call)}, 20)
    print(machine())
    print_samples(times)
    rows = [[stage, f"{statistics.median(stages[stage]) * 1000:.3f}"] for stage in (*STAGES, REST)]
    print_table(["Stage", "Median (ms)"], rows)


if __name__ == "__main__":
    main()
