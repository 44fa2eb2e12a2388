"""The runs that conversations are in, from a turn's first use of the log until that turn ends.

A turn is the work between a message of the user and the answer, or a pause. Each has an entry of
its own in the conversation's run, so one that ended stays finished whatever becomes of the others.
"""

import collections
import threading
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from wal_gateway.gateway.runs import Run
from wal_gateway.io_mode import IOMode

T = TypeVar("T")

# Beyond this, the turn that was used longest ago is ended. Its run is entered again if it goes on.
MAX_OPEN_TURNS = 10_000

# A run's id, its principal and its attributes.
Conversation = tuple[str, str | None, bytes | None]


class Turn:
    """A turn whose end is noticed in one place, however many guards have calls in it."""

    def __init__(self) -> None:
        self.keepers: set[Turns] = set()
        self.on_end: list[Callable[[], None]] = []
        self.is_over = False

    async def end(self, io_mode: IOMode, *, cut_off: bool = False) -> None:
        self._become_over()
        try:
            while self.keepers:
                await self.keepers.pop().end(self, io_mode, cut_off=cut_off)
        finally:
            self.cut_off()

    async def end_with(self, error: BaseException, io_mode: IOMode) -> None:
        if isinstance(error, Exception):
            await self.end(io_mode, cut_off=True)
        else:  # a cancellation, an interrupt or the garbage collector, none of which can wait
            self.cut_off()

    def cut_off(self) -> None:
        self._become_over()
        while self.keepers:
            self.keepers.pop().post_end(self, cut_off=True)

    def _become_over(self) -> None:
        self.is_over = True
        while self.on_end:
            self.on_end.pop()()

    async def around(self, work: Awaitable[T], io_mode: IOMode) -> T:
        try:
            result = await work
        except BaseException as error:
            await self.end_with(error, io_mode)
            raise
        await self.end(io_mode)
        return result


class Turns:
    def __init__(self) -> None:
        self._open = collections.OrderedDict[Hashable, dict[Conversation, Run]]()
        # The garbage collector may end a turn on a thread that is in here.
        self._mutex = threading.RLock()

    def run(self, turn: Hashable, conversation: Conversation, make: Callable[[], Run]) -> Run:
        """Without a turn, the conversation is in its run for as long as the process lives."""
        key = conversation if turn is None else turn
        if isinstance(turn, Turn):
            turn.keepers.add(self)
        with self._mutex:
            runs = self._open[key] = self._open.pop(key, {})
            if conversation not in runs:
                runs[conversation] = make()
            if len(self._open) > MAX_OPEN_TURNS:
                for oldest in self._open.popitem(last=False)[1].values():
                    oldest._post_leave(oldest._is_turn)
            return runs[conversation]

    async def end(self, turn: Hashable, io_mode: IOMode, *, cut_off: bool = False) -> None:
        """It costs no commit if the turn never used the log, or has ended already."""
        runs = self._take(turn)
        try:
            while runs:
                await runs.pop()._leave(cut_off, io_mode)
        finally:
            for run in runs:
                run._post_leave(cut_off)

    def post_end(self, turn: Hashable, *, cut_off: bool) -> None:
        """For code that cannot wait. The log is told ahead of this process's next call."""
        for run in self._take(turn):
            run._post_leave(cut_off)

    def _take(self, turn: Hashable) -> list[Run]:
        with self._mutex:
            return list(self._open.pop(turn, {}).values())
