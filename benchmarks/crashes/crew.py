"""The processes of a campaign, and the moments at which to kill them."""

import collections
import importlib
import itertools
import mmap
import os
import random
import re
import select
import signal
import socket
import sys
import threading
import time
import traceback

import attrs
from sites import KILLED, in_child, kill, status_of

from wal_gateway import platforms

from .lives import AGENTS_WORK, OPERATORS_WORK, RETENTION, Life
from .places import Place

_WORK = ("starting", "reading", *AGENTS_WORK, *OPERATORS_WORK, *RETENTION)
# What a kill is aimed at: how often, and the most seconds from its beginning to the kill.
_AGENTS_AIMS = {
    "opening": (1, 0.03),
    "recovery": (3, 0.03),
    "a hook": (3, 0.003),
    "a call": (6, 0.01),
    "a tool": (6, 0.004),
    "closing": (1, 0.005),
}
_OPERATORS_AIMS = {
    **dict.fromkeys(OPERATORS_WORK, (1, 0.006)),
    "a hook": (1, 0.003),
    **dict.fromkeys(RETENTION, (1, 0.15)),
}
# A life that has not come to its aim after this many pieces of work is killed in another.
_MAX_PIECES = 24
_MAX_LIFE_SECONDS = 90
_WARM = tuple(f"wal_gateway.{name}" for name in ("authority", "gateway", "policy.", "store"))


@attrs.define
class _Process:
    pid: int
    fuse: socket.socket
    delay: float
    due: float
    is_lit: bool = False


class Crew:
    """Seat 0 is the operator's, and the others are agents'."""

    def __init__(self, place: Place, agents: int, tally: collections.Counter[str]) -> None:
        self._place, self._tally = place, tally
        self._chance = random.Random(place.seed)
        self.seats = range(agents + 1)
        (place.folder / "doings").write_bytes(bytes(len(self.seats)))
        self._doing = _shared_doings(place)
        self._processes: dict[int, _Process] = {}
        self._names = itertools.count()

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        self._doing.close()

    def next_victim(self) -> int:
        """Fill the empty seats, and return at the moment when one is to be emptied."""
        for seat in self.seats:
            if seat not in self._processes:
                self._start(seat)
        while True:
            seat, first = min(self._processes.items(), key=lambda item: item[1].due)
            unlit = {each.fuse: each for each in self._processes.values() if not each.is_lit}
            seconds = max(0, first.due - time.monotonic())
            # Windows refuses to select among no sockets.
            lit = select.select(unlit, [], [], seconds)[0] if unlit else time.sleep(seconds) or []
            for process in map(unlit.get, lit):
                process.is_lit, process.due = True, time.monotonic() + process.delay
            if not lit:
                if not first.is_lit:
                    self._place.ledger.add("problem", note=f"a process hung in {self._work(seat)}")
                return seat

    def kill(self, seat: int) -> str:
        """Gives the work that the process was in."""
        process = self._processes.pop(seat)
        kill(process.pid)
        status = status_of(process.pid)
        process.fuse.close()
        if status != KILLED:
            note = f"a process ended with status {status} in {self._work(seat)}"
            self._place.ledger.add("problem", note=note)
        return self._work(seat)

    def kill_next(self) -> None:
        self._tally[f"kills in {self.kill(self.next_victim())}"] += 1

    def kill_all(self) -> None:
        for seat in list(self._processes):
            self.kill(seat)

    def stop_all(self) -> None:
        for process in self._processes.values():
            os.kill(process.pid, signal.SIGSTOP)
        for process in self._processes.values():
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def _work(self, seat: int) -> str:
        return _WORK[self._doing[seat]]

    def _start(self, seat: int) -> None:
        chance = self._chance
        aims = _AGENTS_AIMS if seat else _OPERATORS_AIMS
        [aim] = chance.choices(list(aims), [weight for weight, _ in aims.values()])
        turn = chance.randint(1, 4) if aim in ("a call", "a tool") else 1
        fuse, match = socket.socketpair()
        self._doing[seat] = 0
        self._place.ledger.read()  # so that a forked child has little of it left to read
        with match:
            pid = in_child(_Child(self._place, seat, str(next(self._names)), aim, turn, match).live)
        delay = chance.uniform(0, aims[aim][1])
        self._processes[seat] = _Process(pid, fuse, delay, time.monotonic() + _MAX_LIFE_SECONDS)


def _shared_doings(place: Place) -> mmap.mmap:
    """A byte for each seat, which says what work its process is in."""
    with (place.folder / "doings").open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@attrs.frozen
class _Child:
    place: Place
    seat: int
    name: str
    aim: str
    turn: int
    match: socket.socket
    parent: int = attrs.field(factory=os.getpid)
    # One that is not forked imports these first, or most kills would land in an import.
    modules: list[str] = attrs.field(
        factory=lambda: [name for name in sys.modules if name.startswith(_WARM)]
    )

    def live(self) -> None:
        for name in self.modules:
            importlib.import_module(name)
        doings = _shared_doings(self.place)
        begun: collections.Counter[str] = collections.Counter()

        def doing(work: str) -> None:
            if not platforms.is_alive(self.parent):
                os._exit(1)
            if work in _WORK:
                doings[self.seat] = _WORK.index(work)
            begun[work] += 1
            if (work, begun[work]) == (self.aim, self.turn) or begun.total() == _MAX_PIECES:
                self.match.send(b"!")

        threading.excepthook = lambda failure: self._report(failure.exc_value)
        self.place.alter()
        try:
            life = Life(self.place, self.seat, self.name, self.aim, doing)
            life.be_an_agent() if self.seat else life.be_an_operator()
        except Exception as error:
            self._report(error)
            raise

    def _report(self, error: BaseException) -> None:
        """At once, as the kill may come before a traceback has been printed."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
        said = re.sub(r'["\\]', "", f"{where} raised {error!a}")
        self.place.ledger.add("problem", note=said[:180])
