"""Calls that are admitted in one hook and run from another.

Some frameworks can pause only before they invoke a tool, so the log must be asked that early.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import attrs

from wal_gateway.errors import ApprovalRequired, GatewayError
from wal_gateway.gateway import current
from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.tools import Tool
from wal_gateway.gateway.wrappers import FINDS_TOOL
from wal_gateway.integrations.conversations import (
    Answer,
    Conversations,
    Interpret,
    inner_refusals,
    run_decorated,
)
from wal_gateway.integrations.core import NOT_RUN, Guard, Replayed, ToolCall, record_end, run_to_end
from wal_gateway.io_mode import ASYNC, IOMode
from wal_gateway.records import values


@attrs.frozen
class Decorated:
    """A function that guards itself, and what its framework will call it with."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    async def open(self, guard: Guard, position: Position, request: ToolCall) -> Call:
        function, args, kwargs = self.function, self.args, self.kwargs
        while isinstance(function, functools.partial):
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        if inspect.ismethod(function):
            args = (function.__self__, *args)
        tool = getattr(function, FINDS_TOOL)(args, kwargs)
        with guard.inside(position, request):
            return await Call.open(
                guard.gateway._caller, tool, args, kwargs, ASYNC, request.working_directory
            )


class Admitted:
    """A call with a permit. Until its tool is entered, releasing it withdraws it."""

    def __init__(
        self, guard: Guard, position: Position, request: ToolCall, call: Call, decorated: bool
    ) -> None:
        self._guard, self._position, self.request = guard, position, request
        self._call: Call | None = call
        self._decorated = decorated
        self._if_lost = call.pending_report
        call.expect_permit()

    def take(self) -> Call:
        """The tool is about to run, so its taker must end and release the call."""
        call, self._call = self._call, None
        assert call is not None
        call.pending_report = self._if_lost
        return call

    def release(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            call.release()

    async def withdraw(self) -> None:
        if self._call is not None:
            await record_end(self._call, NOT_RUN)
        self.release()

    async def run(self, body: Callable[[], Any], interpret: Interpret) -> Completion:
        if self._decorated:
            token = current.admitted.set(self._hand_over)
            try:
                with self._guard.inside(self._position, self.request):
                    return await run_decorated(body, interpret, ASYNC)
            finally:
                current.admitted.reset(token)
                await self.withdraw()
        call = self.take()
        try:
            with inner_refusals(interpret) as watched:
                return await run_to_end(call, body, watched)
        finally:
            call.release()

    def _hand_over(self, tool: Tool, args: values.Json, io_mode: IOMode) -> Call | None:
        held = self._call
        if held is None or held.tool.function is not tool.function:
            return None
        if held.tool.name != tool.name or values.dump(held._admit.args) != values.dump(args):
            self.release()  # another decorator changed the call, which must be decided as it is now
            return None
        held.io_mode = io_mode
        return self.take()


async def admit(
    guard: Guard, position: Position, request: ToolCall, decorated: Decorated | None
) -> Admitted | Replayed:
    """The gateway's refusals are raised."""
    if decorated is None:
        call = await guard.open(position, request, ASYNC)
    else:
        call = await decorated.open(guard, position, request)
    try:
        replay = await call.begin()
    except BaseException:
        call.release()
        raise
    if replay is None:
        return Admitted(guard, position, request, call, decorated is not None)
    call.release()
    return Replayed(replay.value)


async def record_refusal(
    guard: Conversations,
    position: Position,
    request: ToolCall,
    decorated: Decorated | None,
    answer: Answer,
    context: Any,
) -> None:
    """A framework names only the call that a person refused. Admitting it finds the request."""
    attempt = functools.partial(admit, guard, position, request, decorated)
    try:
        admitted = await attempt()
    except ApprovalRequired as asked:
        assert asked.action_id is not None
        await guard.decline(position, asked.action_id, answer, attempt, context, ASYNC)
    except GatewayError:
        return  # nothing is waiting
    else:
        if isinstance(admitted, Admitted):
            await admitted.withdraw()
