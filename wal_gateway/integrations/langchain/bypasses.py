"""Refuses the tools that would run without passing through the middleware.

LangChain's callbacks see every tool start and every request to a model, whoever makes them.
"""

import contextlib
import contextvars
import functools
from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from wal_gateway.gateway import threads
from wal_gateway.gateway.exception_chains import member
from wal_gateway.integrations import provider_tools
from wal_gateway.integrations.conversations import Conversations, with_variable
from wal_gateway.integrations.langchain.turns import STEP, Invocation, invocation_of

_NOT_THROUGH_US = (
    "Its call did not pass through GatewayMiddleware. Give the middleware to every subagent and "
    "its hooks to every ToolNode, and have other middleware run tools by calling its handler."
)

# The guard whose call is under way, and the graph's step that made the call.
_calling: contextvars.ContextVar[tuple[Conversations, str | None] | None] = contextvars.ContextVar(
    "wal_gateway.langchain.calling", default=None
)
threads.carry(_calling)


def is_inside_a_tool(step: str) -> bool:
    """Even one of an agent that is not guarded."""
    return any(outer.startswith("tools:") for outer in step.split("|")[:-1])


def cover(turn: Invocation | None, step: str, guard: Conversations) -> None:
    """From now on the guard answers for its graph, and for those that this hands over to."""
    if turn is not None:
        turn.guards[step.rpartition("|")[0]] = guard
        if not is_inside_a_tool(step):
            turn.guards.setdefault("", guard)


def calling(guard: Conversations, step: str) -> contextlib.AbstractContextManager[None]:
    return with_variable(_calling, (guard, step or None))


def _guard_over(details: Mapping[str, Any]) -> Conversations | None:
    """None also for what a guarded tool's own body does, as that is part of its call."""
    step, (caller, callers_step) = member(details, "metadata", STEP), _calling.get() or (None, None)
    if step is None or step == callers_step:
        return None
    turn = invocation_of(details.get("parent_run_id"))
    guards = turn.guards if turn else {}
    return guards.get(step.rpartition("|")[0]) or caller or guards.get("")


class _Bypasses(BaseCallbackHandler):
    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, serialized: Any, *_: Any, **details: Any) -> None:
        node = member(details, "metadata", "langgraph_node")
        if (details.get("tool_call_id") or node == "tools") and (guard := _guard_over(details)):
            guard.refuse_unguarded({serialized["name"]: _NOT_THROUGH_US})

    def on_chat_model_start(self, *_: Any, **details: Any) -> None:
        if guard := _guard_over(details):
            guard.refuse_unguarded(provider_tools.in_settings(details.get("invocation_params")))


_bypasses = _Bypasses()


@functools.cache
def notice_bypasses() -> None:
    register_configure_hook(contextvars.ContextVar("wal_gateway.bypass", default=_bypasses), True)
