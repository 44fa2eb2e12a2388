"""Group commit: callers that arrive during one sync share the next.

A lone sync caller commits on its own thread. Everyone else queues for a writer thread, so an
event loop never waits for the disk and an interrupt never lands in someone else's commit.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.io_mode import IOMode
from wal_gateway.store.database import Database
from wal_gateway.store.high_water_mark import LogRewound
from wal_gateway.store.transaction import Transaction

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

STALL_SECONDS = 30.0
_MAX_BATCH_JOBS = 256


@attrs.define(eq=False)
class _Job:
    work: Callable[[Transaction], Any]
    # A held lock for a waiting thread, or a future for a waiting task.
    gate: "threading.Lock | None" = None
    future: "asyncio.Future[None] | None" = None
    result: Any = None
    error: BaseException | None = None
    done: bool = False


class GroupCommit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()
        reset_in_child(self._reset)

    def _reset(self) -> None:
        self._queue: collections.deque[_Job] = collections.deque()
        self._arrival = threading.Condition(threading.Lock())
        self._thread: threading.Thread | None = None
        self._idle = False
        # Replaced whole, so that a reader on another thread sees figures that belong together.
        self._timings = (0, 0, 0)

    def stats(self) -> dict[str, int]:
        """This process's commits, each timed from asking for the lock, and the jobs that wait."""
        count, total, longest = self._timings
        queued = len(self._queue)
        return {"count": count, "sum_micros": total, "max_micros": longest, "queued": queued}

    async def transact(self, work: Callable[[Transaction], T], io_mode: IOMode) -> T:
        """Run `work` under the log's lock, and return once what it appended is synced.

        `work` may be run again if another job of its batch fails, so it must change nothing
        outside the transaction. If this raises, the commit may still have landed. Jobs run in
        the order in which they were given, so a later one can find out.
        """
        job = _Job(work)
        if not io_mode.blocking:
            await self._await_turn(job)
        elif not self._queue and self._database.write_mutex.acquire(blocking=False):
            try:
                self._commit([job])
            finally:
                self._database.write_mutex.release()
            job.done = True
        else:
            job.gate = threading.Lock()
            job.gate.acquire()
            self._enqueue(job)
            job.gate.acquire(timeout=STALL_SECONDS)
        if not job.done:
            with contextlib.suppress(ValueError):
                self._queue.remove(job)
            raise LogUnavailable(
                f"The log {self._database.name} has not finished a commit in "
                f"{STALL_SECONDS:g} seconds. Check its disk or its server, then try again."
            )
        if job.error is not None:
            raise job.error
        result: T = job.result
        return result

    def close(self) -> None:
        with self._arrival:
            thread, self._thread = self._thread, None
            self._arrival.notify_all()
        if thread is not None:
            thread.join(STALL_SECONDS)

    async def _await_turn(self, job: _Job) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        job.future = loop.create_future()
        alarm = loop.call_later(STALL_SECONDS, _wake_tasks, [job.future])
        try:
            self._enqueue(job)
            await job.future
        finally:
            alarm.cancel()

    def _enqueue(self, job: _Job) -> None:
        with self._arrival:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="wal-gateway-log", daemon=True)
                thread.start()
                self._thread = thread
            self._queue.append(job)
            if self._idle:
                self._idle = False
                self._arrival.notify_all()

    def _serve(self) -> None:
        while self._await_jobs():
            batch: list[_Job] = []
            with self._database.write_mutex:
                self._commit(batch, from_queue=True)
            _wake(batch)

    def _await_jobs(self) -> bool:
        with self._arrival:
            while not self._queue:
                if self._thread is not threading.current_thread():
                    return False
                self._idle = True
                self._arrival.wait()
            return True

    def _take(self, batch: list[_Job], most: int) -> None:
        with contextlib.suppress(IndexError):
            while len(batch) < most:
                batch.append(self._queue.popleft())

    def _commit(self, batch: list[_Job], *, from_queue: bool = False) -> None:
        began = time.perf_counter_ns()
        try:
            transaction = self._begin()
            if from_queue:
                self._take(batch, _MAX_BATCH_JOBS)
            while not self._run(batch, transaction):
                self._database.rollback()
                transaction = self._begin()
            self._database.commit(transaction)
            micros = (time.perf_counter_ns() - began) // 1000
            count, total, longest = self._timings
            self._timings = (count + 1, total + micros, max(longest, micros))
        except BaseException as error:
            self._database.rollback()
            if not isinstance(error, Exception) and not from_queue:
                raise
            explained = self._database.explain(error) or error
            # Those in the queue would meet the same failure, each after the same wait.
            waiting: list[_Job] = []
            self._take(waiting, len(self._queue))
            for job in (*batch, *waiting):
                job.error = error
                if isinstance(explained, LogUnavailable):
                    kind = LogRewound if isinstance(error, LogRewound) else LogUnavailable
                    job.error = kind(str(explained))
                    job.error.__cause__ = None if error is explained else error
            _wake(waiting)

    def _begin(self) -> Transaction:
        transaction = self._database.begin()
        transaction.note_jump()
        return transaction

    def _run(self, batch: list[_Job], transaction: Transaction) -> bool:
        """False if a job failed halfway, so that the others must be run again without it."""
        for job in batch:
            if job.error is not None:
                continue
            seq = transaction.seq
            try:
                job.result = job.work(transaction)
            except Exception as error:
                if self._database.explain(error):
                    raise
                job.error = error
                if transaction.seq != seq:
                    return False
        return True


def _wake(jobs: list[_Job]) -> None:
    futures: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for job in jobs:
        job.done = True
        if job.gate is not None:
            job.gate.release()
        elif job.future is not None:
            futures.setdefault(job.future.get_loop(), []).append(job.future)
    for loop, waiting in futures.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_wake_tasks, waiting)


def _wake_tasks(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
