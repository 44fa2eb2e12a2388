"""What an invocation was given, and when it ends.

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
from langgraph.errors import GraphInterrupt

from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.langchain.prompts import words_in
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync

# In a callback's metadata: the path of the graph's step that it comes from.
STEP = "langgraph_checkpoint_ns"


class Invocation(Turn):
    """A turn is an outermost invocation, with the subgraphs and subagents inside it."""

    def __init__(self, words: set[str]) -> None:
        super().__init__()
        self.words = words
        # The outermost graph's own steps, by their run's id.
        self.steps: dict[UUID, str] = {}
        # By the path of the graph that each answers for.
        self.guards: dict[str, Conversations] = {}
        self.has_paused = False

    def is_in_own_thread(self, step: str) -> bool:
        """A graph that a node invokes under another thread starts its paths afresh."""
        return step.partition("|")[0] in list(self.steps.values())

    def leave_at_pause(self) -> None:
        self.is_over = True
        while self.keepers:
            self.keepers.pop().post_end(self, cut_off=False)


class _Invocations(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._outermost: dict[UUID, Invocation] = {}
        self.turns: weakref.WeakValueDictionary[UUID, Invocation] = weakref.WeakValueDictionary()
        self.used: weakref.WeakSet[Invocation] = weakref.WeakSet()

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **more: Any) -> None:
        parent_run_id = more.get("parent_run_id")
        turn, step = invocation_of(parent_run_id), (more.get("metadata") or {}).get(STEP)
        if turn is None or turn.is_over:
            words = set(words_in(inputs) if step is None else ())
            turn = self._outermost[run_id] = Invocation(words)
        elif step is not None and parent_run_id in self._outermost:
            turn.steps[run_id] = step
        self.turns[run_id] = turn

    def on_tool_start(self, serialized: Any, *_: Any, **details: Any) -> None:
        details["inputs"] = None  # a model wrote those
        self.on_chain_start(serialized, **details)

    @property
    def on_chain_end(self) -> Any:
        return self._ender(self._end)

    @property
    def on_chain_error(self) -> Any:
        return self._ender(self._cut_off)

    on_tool_end, on_tool_error = on_chain_end, on_chain_error

    def _ender(self, end: Any) -> Any:
        """LangChain awaits a callback that is async, so that a commit does not block the loop."""
        if self.used and _is_in_event_loop():
            return functools.partial(end, ASYNC)
        return lambda given, **details: run_sync(end(SYNC, given, **details))

    async def _end(self, io_mode: IOMode, _: Any, *, run_id: UUID, **__: Any) -> None:
        if turn := self._forget(run_id):
            await turn.end(io_mode)

    async def _cut_off(
        self, io_mode: IOMode, error: BaseException, *, run_id: UUID, **_: Any
    ) -> None:
        turn = self.turns.get(run_id)
        if turn and run_id in turn.steps and isinstance(error, GraphInterrupt):
            turn.has_paused = True
        if turn := self._forget(run_id):
            if turn.has_paused and isinstance(error, GeneratorExit):
                turn.leave_at_pause()
            else:
                await turn.end_with(error, io_mode)

    def _forget(self, run_id: UUID) -> Invocation | None:
        self.turns.pop(run_id, None)
        return self._outermost.pop(run_id, None)


_invocations = _Invocations()


@functools.cache
def notice_invocations() -> None:
    register_configure_hook(contextvars.ContextVar("wal_gateway.turns", default=_invocations), True)


def invocation_of(run_id: UUID | None) -> Invocation | None:
    return None if run_id is None else _invocations.turns.get(run_id)


def turn_of(config: Any) -> Invocation | None:
    turn = invocation_of(getattr(config.get("callbacks"), "parent_run_id", None))
    if turn is not None:
        _invocations.used.add(turn)
    return turn


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
