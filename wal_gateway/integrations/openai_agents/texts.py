"""Who wrote the text that a model reads. The user's role alone proves nothing."""

import contextlib
import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from agents.handoffs import get_conversation_history_wrappers

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.model_messages import as_text
from wal_gateway.integrations.openai_agents.running import Context, locate, loop_of
from wal_gateway.integrations.openai_agents.sessions import start
from wal_gateway.io_mode import ASYNC

_OWN_CALLS = ("function", "custom_tool", "computer", "local_shell", "shell", "apply_patch")
# Any other item holds what the provider found or wrote, so a kind that is new counts as that too.
_OWN_ITEMS = {
    *(f"{kind}_call{end}" for kind in _OWN_CALLS for end in ("", "_output")),
    *(None, "message", "reasoning", "item_reference", "program", "program_output"),
    *("tool_search_call", "tool_search_output", "mcp_approval_response"),
}

# The guards of agents whose handoffs may put messages of their own into the history.
rewrite_history: weakref.WeakSet[Conversations] = weakref.WeakSet()


def with_users_role(items: Iterable[Any]) -> Iterator[str]:
    for item in items:
        if item.get("role") == "user":
            content = item["content"]
            parts = [{"text": content}] if isinstance(content, str) else content
            yield from (part["text"] for part in parts if "text" in part)


async def declare_prompts(guard: Conversations, position: Position, context: Context) -> None:
    texts = _users_own(guard) if guard.trust_prompts else with_users_role(context.turn_input)
    await guard.declare_prompts(position, texts, ASYNC)


async def before_model(guard: Conversations, context: Context, items: list[Any]) -> None:
    loop, begun = loop_of(context), start.get()
    if loop.first_texts is None:
        loop.first_texts = {
            *with_users_role([*context.turn_input, *(begun.items if begun else ())])
        }
        # A later turn cannot tell this one's prompt from a message that a tool put in the session.
        if begun is not None and begun.has_session:
            with contextlib.suppress(GatewayError):  # the first call tries again, and is refused
                await declare_prompts(guard, locate(guard, context), context)
    added = [text for text in with_users_role(items) if text not in loop.first_texts]
    await _declare_outside(guard, context, "filter", added)
    foreign = [item for item in items if item.get("type") not in _OWN_ITEMS]
    await _declare_outside(guard, context, "provider", foreign)


async def after_model(guard: Conversations, context: Context, output: list[Any]) -> None:
    """A shell's output comes from the model only if the shell is hosted."""
    foreign = [
        item.model_dump(exclude_unset=True)
        for item in output
        if item.type not in _OWN_ITEMS or item.type == "shell_call_output"
    ]
    await _declare_outside(guard, context, "provider", foreign)


async def _declare_outside(
    guard: Conversations, context: Context, source: str, items: list[Any]
) -> None:
    if items:
        position = locate(guard, context)
        await guard.declare_untrusted(position, source, map(as_text, items), ASYNC)


def _users_own(guard: Conversations) -> list[str]:
    if (begun := start.get()) is None or begun.is_nested:
        return []
    items = begun.items
    filters = ("handoff_input_filter", "handoff_history_mapper")
    if guard in rewrite_history or any(member(begun.config, name) for name in filters):
        # `to_input_list()` gives back what a filter wrote, but never after the last answer.
        latest = itertools.takewhile(lambda item: item.get("role") == "user", reversed(items))
        items = list(latest)[::-1]
    summary, _ = get_conversation_history_wrappers()
    return [text for text in with_users_role(items) if not (summary and summary in text)]
