"""A request for approval as a LangGraph interrupt.

`interrupt()` matches answers to questions by their order. That would give one call's yes to
another, or to a question that the tool itself asks. So these interrupts have ids of their own,
and an answer goes to the action that the checkpoint says was shown.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_SCRATCHPAD,
    INTERRUPT,
)
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Interrupt

from wal_gateway.errors import ApprovalRequired
from wal_gateway.integrations.consents import Answer
from wal_gateway.io_mode import IOMode

_TYPE = "wal_gateway.approval"


class Pause:
    def __init__(self, request: ToolCallRequest) -> None:
        self._call, self._step = request.tool_call, request.runtime.execution_info
        self._settings = request.runtime.config.get("configurable", {})
        self.is_possible = bool(self._step and self._settings.get(CONFIG_KEY_CHECKPOINTER))

    async def answer(self, io_mode: IOMode) -> tuple[int, Answer] | None:
        """The action that this call paused for, and what the graph was resumed with."""
        if not self.is_possible:
            return None
        by_id, bare = self._settings.get(CONFIG_KEY_RESUME_MAP), self._bare_answer()
        if (not by_id and bare is None) or (shown := await self._shown(io_mode)) is None:
            return None
        self._bare_answer(consume=True)
        # LangGraph keeps a bare answer, and offers it again to each later pause of the step.
        if by_id or repr(bare) == shown.value.get("spent_answer"):
            bare = None
        answer = _understood(by_id.get(shown.id) if by_id else bare)
        return None if answer is None else (shown.value["action_id"], answer)

    def interrupt(self, request: ApprovalRequired) -> GraphInterrupt:
        assert self._step is not None
        value = {
            "type": _TYPE,
            "action_id": request.action_id,
            "rule": request.rule,
            "message": str(request),
            "tool_call": {key: self._call.get(key) for key in ("id", "name", "args")},
        }
        if (bare := self._bare_answer()) is not None:
            value["spent_answer"] = repr(bare)
        name = f"{self._step.checkpoint_ns}/{request.action_id}"
        return GraphInterrupt((Interrupt(value, hashlib.sha256(name.encode()).hexdigest()[:32]),))

    def _bare_answer(self, *, consume: bool = False) -> Any:
        return self._settings[CONFIG_KEY_SCRATCHPAD].get_null_resume(consume)

    async def _shown(self, io_mode: IOMode) -> Interrupt | None:
        step, saver = self._step, self._settings[CONFIG_KEY_CHECKPOINTER]
        assert step is not None
        place = {
            "thread_id": self._settings["thread_id"],
            "checkpoint_ns": step.checkpoint_ns.rpartition("|")[0],
            "checkpoint_id": step.checkpoint_id,
        }
        config = {"configurable": place}
        saved = saver.get_tuple(config) if io_mode.blocking else await saver.aget_tuple(config)
        for task_id, channel, written in saved.pending_writes if saved else ():
            if (task_id, channel) == (step.task_id, INTERRUPT):
                return next(filter(self._is_own, written), None)
        return None

    def _is_own(self, shown: Interrupt) -> bool:
        value = shown.value
        is_ours = isinstance(value, dict) and value.get("type") == _TYPE
        return is_ours and value["tool_call"]["id"] == self._call["id"]


def _understood(given: Any) -> Answer | None:
    """Only `True` is a yes and only `False` a no. Anything else leaves the request waiting."""
    parts = given if isinstance(given, Mapping) else {"approved": given}
    approved, reason = parts.get("approved"), parts.get("reason")
    if not isinstance(approved, bool):
        return None
    return Answer(approved, parts.get("by"), None if reason is None else str(reason))
