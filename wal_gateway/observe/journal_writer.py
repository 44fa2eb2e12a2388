"""Writing a journal. It only ever follows the log, so after any failure it can catch up."""

import asyncio
import concurrent.futures
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import aiofiles
from filelock import lock_descriptor

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import tell_after_fork
from wal_gateway.observe.event import Json, MalformedEvent, checked
from wal_gateway.observe.feed import PAGE_EVENTS, POLL_SECONDS, Feed
from wal_gateway.observe.journal import CURRENT, Journal, Lines, bad_line, segments
from wal_gateway.observe.record_to_event import line_of
from wal_gateway.store.locks import sync_path

T = TypeVar("T")

RETRY_SECONDS = 0.5
CLOSE_SECONDS = 30.0

_log = logging.getLogger("wal_gateway")


class _ThisThread(concurrent.futures.ThreadPoolExecutor):
    """Thread pools refuse work once Python is exiting, which is when a journal is drained."""

    def submit(
        self, fn: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> "concurrent.futures.Future[T]":
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        future.set_result(fn(*args, **kwargs))
        return future


class JournalWriter:
    """Of the processes that share a folder, one writes and the others stand by."""

    def __init__(self, journal: Journal, feed: Feed) -> None:
        self._journal, self._feed = journal, feed
        self._current = journal.folder / CURRENT
        self._folder_lock: int | None = None
        # The last event written whole, and the size of the current segment up to its end.
        self._written = self._size = 0
        self._closing = threading.Event()
        self.stalled = False
        tell_after_fork(self)
        try:
            self._take_over()
        except (OSError, LogUnavailable) as error:
            self._stall(error)
        self._thread = threading.Thread(target=self._serve, name="wal-gateway-journal", daemon=True)
        self._thread.start()

    def after_fork(self) -> None:
        self._let_go()

    def close(self) -> None:
        """Drain and sync. What a stalled journal lacks is written when it is next opened."""
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)

    def _serve(self) -> None:
        with asyncio.Runner() as runner:
            last_round = False
            while not last_round:
                last_round = self._closing.wait(RETRY_SECONDS if self.stalled else POLL_SECONDS)
                try:
                    if self._take_over():
                        self._feed.poll(unless_within=0 if last_round else POLL_SECONDS)
                        if self._written < self._feed.position:
                            runner.run(self._catch_up(self._feed.position))
                        if last_round:
                            sync_path(self._current)
                    self.stalled = False
                except Exception as error:  # whatever it is, the thread must outlive it
                    self._stall(error)
                    if isinstance(error, FileNotFoundError):
                        self._let_go()  # so as to go on from whatever is left
        self._let_go()

    def _stall(self, error: Exception) -> None:
        if not self.stalled:
            _log.warning("The journal in %s has stalled: %s", self._journal.folder, error)
        self.stalled = True

    def _take_over(self) -> bool:
        if self._folder_lock is None:
            self._journal.folder.mkdir(parents=True, exist_ok=True)
            self._folder_lock = os.open(self._journal.folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                if lock_descriptor(self._folder_lock, blocking=False):
                    self._find_end()
                else:
                    self._let_go()
            except BaseException:
                self._let_go()
                raise
        return self._folder_lock is not None

    def _let_go(self) -> None:
        descriptor, self._folder_lock = self._folder_lock, None
        if descriptor is not None:
            os.close(descriptor)

    def _find_end(self) -> None:
        self._current.touch()
        sync_path(self._journal.folder)
        last, self._size = _last_event(self._current)
        finished = list(segments(self._journal.folder).values())
        if last is None and finished:
            last, _ = _last_event(finished[-1])
        if last is not None:
            self._check_it_is_of_this_log(last)
        self._written = last["event_id"] if last else 0
        os.truncate(self._current, self._size)
        self._prune()

    def _check_it_is_of_this_log(self, last: Json) -> None:
        page = self._feed.source.events(max(last["event_id"] - 1, 0), 1, False)
        same = ("event_id", "unix_millis", "correlation")
        if not page["missing"] and not any(
            all(event[key] == last[key] for key in same) for event in page["events"]
        ):
            raise MalformedEvent(
                f"The journal in {self._journal.folder} ends with an event, {last['event_id']}, "
                "that this log does not have. It was made from another log, or this one has been "
                "restored from a backup. Give the journal an empty folder."
            )

    async def _catch_up(self, until: int) -> None:
        while self._written < until:
            page = self._feed.page(self._written, PAGE_EVENTS, self._journal.show_names)
            if missing := page["missing"]:
                self._feed.counters.dropped_journal_events += missing["last"] - self._written
                self._written = missing["last"]
            lines = [line_of(event) for event in page["events"]]
            while lines:
                if self._size and self._size + len(lines[0]) > self._journal.max_segment_bytes:
                    self._rotate()
                count = self._how_many_fit(lines)
                await self._append(b"".join(lines[:count]))
                self._written += count
                del lines[:count]

    def _how_many_fit(self, lines: list[bytes]) -> int:
        if self._journal.sync_each_record:
            return 1
        room = self._journal.max_segment_bytes - self._size
        for count, line in enumerate(lines):
            room -= len(line)
            if room < 0:
                return max(count, 1)
        return len(lines)

    async def _append(self, data: bytes) -> None:
        self._cut_to_whole_lines()
        # Not `async with`, which would close the file in the loop's own thread pool.
        file = await aiofiles.open(self._current, "ab", buffering=0, executor=_ThisThread(1))
        try:
            done = 0
            while done < len(data):
                done += await file.write(data[done:])
            if self._journal.sync_each_record:
                os.fsync(file.fileno())
        finally:
            await file.close()
        self._size += len(data)

    def _cut_to_whole_lines(self) -> None:
        found = self._current.stat().st_size
        if found < self._size:
            self._let_go()
            raise OSError(f"{self._current} was cut while it was being written")
        if found > self._size:  # by a write that failed part-way
            os.truncate(self._current, self._size)

    def _rotate(self) -> None:
        folder = self._journal.folder
        self._cut_to_whole_lines()
        sync_path(self._current)
        self._current.rename(folder / f"events-{max(segments(folder), default=0) + 1:03}.jsonl")
        self._size = 0
        self._current.touch()
        sync_path(folder)
        self._prune()

    def _prune(self) -> None:
        """The newest segment always stays, since it says where the journal has got to."""
        journal = self._journal
        room = journal.max_total_bytes - journal.max_segment_bytes
        doomed = []
        for newer, path in enumerate(reversed(segments(journal.folder).values())):
            room -= path.stat().st_size
            if newer and (newer >= journal.max_segments or room < 0):
                doomed.append(path)
        for path in reversed(doomed):
            path.unlink()


def _last_event(path: Path) -> tuple[Json | None, int]:
    """With the size of the file's whole lines."""
    lines, last = Lines(path, needs_line_end=True), None
    try:
        for number, value in lines:
            try:
                last = checked(value)
            except MalformedEvent as error:
                raise bad_line(path, number, error) from None
    except MalformedEvent as error:
        raise MalformedEvent(
            f"The journal is damaged at {error} Move that file away, and its events will be "
            "copied from the log again."
        ) from None
    return last, path.stat().st_size - lines.torn_bytes
