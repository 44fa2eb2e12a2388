"""The outside world: one file, of which the gateway knows nothing, that orders all that happens."""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from sites import appending

from wal_gateway import platforms


class Entry(NamedTuple):
    """`what` is one of these.

    ask, answer        a caller is about to make a call; what it got
    enter              a tool's first line
    request, refuse    it acts; it says truly that it has not
    look, undo, stop   someone checks; reverses an effect; has a request refused from now on
    consent            an operator is about to approve
    ack                the gateway returned from an operator's verb, whose record is in `note`
    claim              the gateway says where an action stands, having been asked at `since`
    retain             an erasure or an archiving begins
    problem            something that a process could only report itself
    """

    what: str
    tool: str = ""
    order: str = ""
    action: int | None = None
    key: str = ""
    note: str = ""
    since: int = 0
    attempt: int = 0


class LedgerFile:
    entry_type: Callable[..., tuple]
    # A line never straddles two pages, so no kill can tear one.
    line_bytes: int

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = platforms.open_file(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._mutex = threading.Lock()
        self.entries: list[Any] = []

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)

    def add(self, *fields: object, **named: object) -> None:
        entry = self.entry_type(*fields, **named)
        line = json.dumps(entry).ljust(self.line_bytes - 1).encode() + b"\n"
        assert len(line) == self.line_bytes, line
        if platforms.IS_WINDOWS:
            with self._mutex, appending(self.path):
                os.write(self._file, line)
        else:
            # The log never uses writev, so faults can be injected into its calls alone.
            os.writev(self._file, [line])

    def read(self) -> Self:
        with self._mutex:
            start = len(self.entries) * self.line_bytes
            whole = (os.fstat(self._file).st_size - start) // self.line_bytes * self.line_bytes
            for line in platforms.read_at(self._file, whole, start).splitlines():
                self._take(self.entry_type(*json.loads(line)))
        return self

    def close(self) -> None:
        os.close(self._file)

    def _take(self, entry: Any) -> None:
        self.entries.append(entry)


class Ledger(LedgerFile):
    entry_type, line_bytes = Entry, 256

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # By idempotency key, the position at which each first happened.
        self.applied: dict[str, int] = {}
        self.undone: dict[str, int] = {}
        self.stopped: dict[str, int] = {}
        # By tool and order: every call that was made, and those whose end the caller never learnt.
        self.asked: dict[tuple[str, str], Entry] = {}
        self.unanswered: dict[tuple[str, str], Entry] = {}

    def stands(self, key: str) -> bool:
        return key in self.applied and key not in self.undone

    def _take(self, entry: Entry) -> None:
        position, call = len(self.entries), (entry.tool, entry.order)
        self.entries.append(entry)
        if entry.what == "request" and entry.key not in self.stopped:
            self.applied.setdefault(entry.key, position)
        elif entry.what == "stop" and entry.key not in self.applied:
            self.stopped.setdefault(entry.key, position)
        elif entry.what == "undo" and entry.key in self.applied:
            self.undone.setdefault(entry.key, position)
        elif entry.what == "ask":
            self.asked[call] = self.unanswered[call] = entry
        elif entry.what == "answer" and entry.note in FINAL_ANSWERS:
            self.unanswered.pop(call, None)


SUCCESSES = ("result", "AlreadyDone", "OutcomeNotRecorded")
FINAL_ANSWERS = (*SUCCESSES, "LimitExceeded")
