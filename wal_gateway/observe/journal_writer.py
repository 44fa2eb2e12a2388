"""Writing a journal. It only ever follows the log, so after any failure it can catch up."""

import asyncio
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import aiofiles

from wal_gateway.errors import LogUnavailable
from wal_gateway.forks import reset_in_child
from wal_gateway.observe.event import Json, MalformedEvent, checked
from wal_gateway.observe.feed import Feed
from wal_gateway.observe.journal import CURRENT, Journal, Lines, bad_line, segments
from wal_gateway.observe.paging import POLL_SECONDS, read_pages
from wal_gateway.observe.record_to_event import line_of
from wal_gateway.periodic import Periodic
from wal_gateway.platforms import Lock, remove, replace, sync_path

RETRY_SECONDS = 0.5
CLOSE_SECONDS = 30.0

_log = logging.getLogger("wal_gateway")


class JournalWriter:
    """Of the processes that share a folder, one writes and the others stand by."""

    def __init__(self, journal: Journal, feed: Feed) -> None:
        self._journal, self._feed = journal, feed
        self._current = journal.folder / CURRENT
        self._folder_lock: Lock | None = None
        # The last event written whole, and the size of the current segment up to its end.
        self._written = self._size = 0
        self.stalled = False
        reset_in_child(self._unlock)
        try:
            self._take_over()
        except (OSError, LogUnavailable) as error:
            self._stall(error)
        self._worker = Periodic("journal", POLL_SECONDS, self._round, on_stop=self._last_round)
        self._worker.start()

    def close(self) -> None:
        """Drain and sync. What a stalled journal lacks is written when it is next opened."""
        self._worker.stop(CLOSE_SECONDS)

    def _round(self, *, is_last: bool = False) -> float | None:
        try:
            if self._take_over():
                self._feed.poll(unless_within=0 if is_last else POLL_SECONDS)
                if self._written < self._feed.position:
                    self._catch_up(self._feed.position)
                if is_last:
                    sync_path(self._current)
        except Exception as error:  # whatever it is, users must see that the journal has stalled
            self._stall(error)
            if isinstance(error, FileNotFoundError):
                self._unlock()  # so as to go on from whatever is left
            return RETRY_SECONDS
        self.stalled = False
        return None

    def _last_round(self) -> None:
        self._round(is_last=True)
        self._unlock()

    def _stall(self, error: Exception) -> None:
        if not self.stalled:
            _log.warning("The journal in %s has stalled: %s", self._journal.folder, error)
        self.stalled = True

    def _take_over(self) -> bool:
        if self._folder_lock is None:
            self._journal.folder.mkdir(parents=True, exist_ok=True)
            self._folder_lock = Lock(self._journal.folder, is_folder=True)
            try:
                if self._folder_lock.acquire():
                    self._find_end()
                else:
                    self._unlock()
            except BaseException:
                self._unlock()
                raise
        return self._folder_lock is not None

    def _unlock(self) -> None:
        lock, self._folder_lock = self._folder_lock, None
        if lock is not None:
            lock.close()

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

    def _catch_up(self, until: int) -> None:
        try:
            asyncio.run(self._write(until))
        except RuntimeError:
            # Once Python is exiting, thread pools refuse work, and aiofiles runs on one.
            for data in self._chunks(until):
                with self._current.open("ab") as file:
                    file.write(data)
                if self._journal.sync_each_record:
                    sync_path(self._current)

    async def _write(self, until: int) -> None:
        for data in self._chunks(until):
            # Unbuffered, so that a file that could not be closed writes nothing later.
            async with aiofiles.open(self._current, "ab", buffering=0) as file:
                while data:
                    data = data[await file.write(data) :]
                if self._journal.sync_each_record:
                    await asyncio.to_thread(os.fsync, file.fileno())

    def _chunks(self, until: int) -> Iterator[bytes]:
        """What to append next to the current segment. Asking for more counts it as written."""
        fetch = functools.partial(self._feed.page, show_names=self._journal.show_names)
        for page in read_pages(fetch, self._written, until):
            if missing := page["missing"]:
                self._feed.counters.dropped_journal_events += missing["last"] - self._written
                self._written = missing["last"]
            lines = [line_of(event) for event in page["events"]]
            while lines:
                if self._size and self._size + len(lines[0]) > self._journal.max_segment_bytes:
                    self._rotate()
                count = self._how_many_fit(lines)
                data = b"".join(lines[:count])
                self._cut_to_whole_lines()
                yield data
                self._size += len(data)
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

    def _cut_to_whole_lines(self) -> None:
        found = self._current.stat().st_size
        if found < self._size:
            self._unlock()
            raise OSError(f"{self._current} was cut while it was being written")
        if found > self._size:  # by a write that failed part-way
            os.truncate(self._current, self._size)

    def _rotate(self) -> None:
        folder = self._journal.folder
        self._cut_to_whole_lines()
        sync_path(self._current)
        replace(self._current, folder / f"events-{max(segments(folder), default=0) + 1:03}.jsonl")
        self._size = 0
        self._current.touch()
        sync_path(folder)
        self._prune()

    def _prune(self) -> None:
        """The newest segment always stays, since it says where the journal has got to."""
        journal = self._journal
        room = journal.max_total_bytes - journal.max_segment_bytes
        expired = []
        for newer, path in enumerate(reversed(segments(journal.folder).values())):
            room -= path.stat().st_size
            if newer and (newer >= journal.max_segments or room < 0):
                expired.append(path)
        for path in reversed(expired):
            remove(path)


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
