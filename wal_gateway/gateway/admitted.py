"""A call that has its permit, for an adapter to run or finish later, from any thread or task."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import attrs

from wal_gateway.errors import LogUnavailable, OutcomeNotRecorded
from wal_gateway.gateway import current
from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.failures import Paused
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.tools import Tool
from wal_gateway.io_mode import IOMode
from wal_gateway.records import values

# Given how a framework's wrapping of a tool ended, it says what to record: `Completion(plain
# data)`, `Completion(error=...)`, `Completion(GoesOn(...))`, `PAUSED` or `NOT_RUN`.
Interpret = Callable[[Completion], Completion]

PAUSED = Completion(error=Paused())
# The framework turned the call away before the tool's first line, as for invalid arguments.
NOT_RUN = Completion()


class ErrorResult(Exception):
    """A tool's error that came as a result. It is `failed` or `unknown`, as `errors:` says."""


@attrs.frozen
class GoesOn:
    """The tool returned before its work was done. `keep` gets the call, to finish or release it."""

    keep: Callable[["Admitted"], None]


@attrs.frozen
class Replayed:
    """The tool did not run. `recorded` is what `interpret` made of its earlier result."""

    recorded: Any


@attrs.frozen
class Receipt:
    """What another process needs to report how a started call ended."""

    tool: str
    action_id: int
    attempt: int
    idempotency_key: str


class Admitted:
    """Either `run` it, or `start` it and later `finish` it. Until then, `release` withdraws it."""

    def __init__(self, call: Call) -> None:
        self._call: Call | None = call
        # When the tool's timeout ends, on the clock of `time.monotonic()`.
        self.until = call.until

    async def run(self, body: Callable[[], Any], interpret: Interpret) -> Completion:
        """Run `body`, which is async unless the call was admitted in `SYNC` mode, and record it.

        A timeout is raised.
        """
        call = self._take()
        assert call is not None
        try:
            ended = await call.step(body, not call.io_mode.blocking, call.until)
            if not ended.timed_out and ended.straggler is None:
                if isinstance((seen := interpret(ended)).value, GoesOn):
                    seen.value.keep(Admitted(call))
                    call = None
                else:
                    await _record(call, seen)
                return ended
            recorded = await call.finish(
                ended, interpret_late=lambda late: late if (i := interpret(late)) is NOT_RUN else i
            )
            return recorded.unwrap() if ended.timed_out else recorded
        finally:
            if call is not None:
                call.release()

    def start(self) -> None:
        """The tool may take effect from now on, so if nothing more is said, it is unknown."""
        assert self._call is not None
        self._call.start()

    @property
    def receipt(self) -> Receipt:
        assert self._call is not None and self._call.current is not None
        tool, permit = self._call.tool, self._call.current
        return Receipt(tool.name, permit.id, permit.attempt, permit.idempotency_key)

    async def step(self, body: Callable[[], Any]) -> Completion:
        """`start`, and run a sync function that keeps to `until` by itself."""
        assert self._call is not None
        return await self._call.step(body, False, None)

    async def finish(self, completion: Completion) -> Completion:
        """Record how it ended, or withdraw it if it never started. Only the first time counts."""
        if (call := self._take()) is None:
            return completion
        try:
            return await _record(call, completion if call.state == "running" else NOT_RUN)
        finally:
            call.release()

    async def withdraw(self) -> None:
        await self.finish(NOT_RUN)

    def release(self) -> None:
        """For code that cannot wait for the log."""
        if call := self._take():
            call.release()

    @contextlib.asynccontextmanager
    async def offered(self) -> AsyncIterator[None]:
        """Inside, the tool's own decorator takes this call up. If it does not, it is withdrawn."""
        token = current.admitted.set(self._hand_over)
        try:
            yield
        finally:
            current.admitted.reset(token)
            await self.withdraw()

    def _take(self) -> Call | None:
        call, self._call = self._call, None
        return call

    def _hand_over(self, tool: Tool, args: values.Json, io_mode: IOMode) -> Call | None:
        held = self._call
        if held is None or held.tool.function is not tool.function:
            return None
        if held.tool.name != tool.name or values.dump(held.request.args) != values.dump(args):
            self.release()  # another decorator changed the call, which must be decided as it is now
            return None
        held.io_mode = io_mode
        return self._take()


async def _record(call: Call, completion: Completion) -> Completion:
    """If the log is away, the outbox will tell it: the model needs the result either way."""
    with contextlib.suppress(OutcomeNotRecorded, LogUnavailable):
        if completion is not NOT_RUN:
            return await call.finish(completion)
        await call.withdraw()
    return completion
