"""A guarded call through our use of libpq, beside one through psycopg's pipeline and its pool.

Run `python benchmarks/postgres_driver.py [ROUNDS]`, with `psycopg_pool` and the test extra
installed. It starts a server of its own on loopback. All subjects take turns in one run, and send
the same prepared statements in the same round trips. CPU time is the calling process's.

psycopg's side does no more than a healthy server needs: it has no deadline, no settings for a
pooler, and no care for forks.
"""

import contextlib
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psycopg
import psycopg_pool
from timing import Samples, Subject, interleave, machine, print_table, timed

from wal_gateway import Gateway
from wal_gateway.store.postgres import database
from wal_gateway.store.postgres.connection import ServerConnection
from wal_gateway.store.postgres.pool import Pool

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "helpers"))
from postgres_server import PostgresServer

CALLS = 50
POLICY = "version: 1\nrules: [{id: refunds, allow: refund}]"


class Pipelined(ServerConnection):
    def __init__(self, *args, **settings):
        self._open = contextlib.ExitStack()
        self._pipeline = None
        super().__init__(*args, **settings)
        self._wire.exit_pipeline_mode()
        self._pipeline = self._open.enter_context(self._connection.pipeline())
        self._connection.prepared_max = 256

    def sync(self):
        if self._pipeline is None:
            super().sync()
            return
        queue, self._queue, self._queued_bytes, cursors = self._queue, [], 0, []
        for sql, values, formats, once, reply in queue:
            pairs = zip(values, formats, strict=True)
            given = [v if binary or v is None else v.decode() for v, binary in pairs]
            cursor = psycopg.RawCursor(self._connection)
            cursors.append((reply, cursor.execute(sql, given, prepare=not once, binary=True)))
        if queue:
            self._pipeline.sync()
        for reply, cursor in cursors:
            reply.rows = cursor.fetchall() if cursor.pgresult.nfields else []

    def close(self):
        self._open.close()
        super().close()


def pooled(url: str, stack: contextlib.ExitStack) -> type[Pool]:
    """Adds what psycopg_pool costs: a connection taken and given back for each transaction."""
    pool = stack.enter_context(psycopg_pool.ConnectionPool(url, min_size=2, open=False))

    class Pooled(Pool):
        def take(self, first_step):
            pool.putconn(pool.getconn())
            return super().take(first_step)

    return Pooled


@contextlib.contextmanager
def caller(url: str, folder: Path, cpu: list[list[float]], **replaced: type) -> Iterator[Subject]:
    with Gateway(url, folder / "policy.yaml", folder / "keys.json") as gateway:
        refund, orders = gateway.tool("refund", key="{order}")(lambda order: 1), itertools.count()

        def calls() -> list[float]:
            with mock.patch.multiple(database, **replaced), gateway.run():
                began = time.process_time()
                seconds = timed(lambda: refund(next(orders)), CALLS)
                cpu.append([(time.process_time() - began) / CALLS])
            return seconds

        yield calls


def main(rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(PostgresServer())
        pool = pooled(server.url().partition("?")[0], stack)
        drivers = {
            "ours": {"ServerConnection": ServerConnection},
            "psycopg_pool": {"Pool": pool},
            "psycopg's pipeline": {"ServerConnection": Pipelined},
            "both": {"ServerConnection": Pipelined, "Pool": pool},
        }
        subjects, cpu = {}, {name: [] for name in drivers}
        for name, replaced in drivers.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "policy.yaml").write_text(POLICY)
            calls = caller(server.url(lease=60), folder, cpu[name], **replaced)
            subjects[name] = stack.enter_context(calls)
        wall = interleave(subjects, rounds)
    used = {name: Samples(taken[1:]) for name, taken in cpu.items()}
    rows = [
        [name]
        + [f"{each[name].percentile(0.5) * 1000:.2f}" for each in (wall, used)]
        + [f"{each[name].over(each['ours']):.2f}" for each in (wall, used)]
        for name in drivers
    ]
    print(machine(), f"psycopg {psycopg.__version__} ({psycopg.pq.__impl__})", sep=", ")
    print_table(["Driver", "Wall (ms)", "CPU (ms)", "Wall over ours", "CPU over ours"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
