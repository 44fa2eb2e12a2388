"""When an invocation ends.

A middleware's hooks see neither an exception nor an interrupt, and a graph of one's own has none
but its tool node's. LangChain's callbacks see every end.
"""

import asyncio
import contextvars
import functools
import weakref
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from wal_gateway.integrations.turns import Turn
from wal_gateway.pace import BLOCKING, COOPERATIVE, Pace, run_blocking


class _Invocations(BaseCallbackHandler):
    """A turn is an outermost invocation, with the subgraphs and subagents inside it."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._outermost: dict[UUID, Turn] = {}
        self.turns: weakref.WeakValueDictionary[UUID, Turn] = weakref.WeakValueDictionary()
        self.used: weakref.WeakSet[Turn] = weakref.WeakSet()

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any
    ) -> None:
        turn = None if parent_run_id is None else self.turns.get(parent_run_id)
        if turn is None or turn.is_over:
            turn = self._outermost[run_id] = Turn()
        self.turns[run_id] = turn

    on_tool_start = on_chain_start

    @property
    def on_chain_end(self) -> Any:
        return self._ender(self._end)

    @property
    def on_chain_error(self) -> Any:
        return self._ender(self._cut_off)

    on_tool_end, on_tool_error = on_chain_end, on_chain_error

    def _ender(self, end: Any) -> Any:
        """LangChain awaits a callback that is async, so that a commit does not block the loop."""
        if self.used and asyncio._get_running_loop() is not None:
            return functools.partial(end, COOPERATIVE)
        return lambda given, **details: run_blocking(end(BLOCKING, given, **details))

    async def _end(self, pace: Pace, _: Any, *, run_id: UUID, **__: Any) -> None:
        if turn := self._forget(run_id):
            await turn.end(pace)

    async def _cut_off(self, pace: Pace, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if turn := self._forget(run_id):
            await turn.end_with(error, pace)

    def _forget(self, run_id: UUID) -> Turn | None:
        self.turns.pop(run_id, None)
        return self._outermost.pop(run_id, None)


_invocations = _Invocations()


@functools.cache
def notice_invocations() -> None:
    register_configure_hook(contextvars.ContextVar("wal_gateway.turns", default=_invocations), True)


def turn_of(runtime: Any) -> Turn | None:
    step = getattr(runtime.config.get("callbacks"), "parent_run_id", None)
    turn = None if step is None else _invocations.turns.get(step)
    if turn is not None:
        _invocations.used.add(turn)
    return turn
