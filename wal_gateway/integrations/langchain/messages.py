"""Reading a graph's messages, and a tool's result on its way to the log and back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import ParentCommand
from langgraph.types import Command

from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.model_messages import as_text, prompt_mark

# Marks a result that is more than a message's content. It is kept as a checkpoint would keep it.
_WHOLE = "langgraph.serialized"
# In the `response_metadata` of a human message that a graph wrote.
NOT_THE_USERS = "wal_gateway.not_the_users"


def history(state: Any) -> Sequence[Any]:
    if isinstance(state, Mapping):
        state = state.get("messages")
    found = getattr(state, "messages", state)
    return found if isinstance(found, list) else []


def place_of(call: ToolCall, messages: Sequence[Any]) -> str:
    """Some providers reuse call ids, and trimming a history reuses positions."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if isinstance(message, AIMessage) and any(
            each["id"] == call["id"] for each in message.tool_calls
        ):
            return f"{index}/{message.id}"
    return str(len(messages))


def from_user(messages: Sequence[Any]) -> Iterator[HumanMessage]:
    """Tools, summaries and other agents can write a human's message too."""
    is_users_turn = True
    for message in messages:
        if not isinstance(message, HumanMessage):
            calls = getattr(message, "tool_calls", None)
            is_users_turn = not calls and not isinstance(message, ToolMessage)
        elif is_users_turn and not names_its_author(message):
            yield message


def names_its_author(message: HumanMessage) -> bool:
    is_marked = NOT_THE_USERS in message.response_metadata
    return is_marked or bool(message.name) or "lc_source" in message.additional_kwargs


def mark(prompts: Sequence[HumanMessage]) -> str | None:
    """By id where there is one, as trimming a history changes the count."""
    if prompts and prompts[-1].id:
        return prompt_mark([prompts[-1].id])
    return prompt_mark([message.text for message in prompts])


def answer_to(call: ToolCall, content: Any, status: str = "success") -> ToolMessage:
    return ToolMessage(content, tool_call_id=call["id"], name=call["name"], status=status)


def error_in(result: Any, call: ToolCall) -> ToolMessage | None:
    """A handoff carries the whole history, so only the last answer to this call counts."""
    if isinstance(result, ToolMessage):
        return result if result.status == "error" else None
    own = [each for each in _tool_messages(result) if each.tool_call_id == call["id"]]
    return own[-1] if own and own[-1].status == "error" else None


def recordable(result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.artifact is None:
        return result.content
    raised = isinstance(result, ParentCommand)
    result = result.args[0] if raised else result
    try:
        kind, data = JsonPlusSerializer().dumps_typed(result)
    except Exception:
        return object()  # the outcome then says that it cannot be replayed
    text = "\n".join(message.text for message in _tool_messages(result))
    return {_WHOLE: [kind, data], "raised": raised, "text": text}


def quotable(recorded: Any) -> Any:
    return recorded["text"] if isinstance(recorded, dict) and _WHOLE in recorded else recorded


def replay(recorded: Any, call: ToolCall) -> Completion:
    if not (isinstance(recorded, dict) and _WHOLE in recorded):
        is_blocks = isinstance(recorded, list) and all(
            isinstance(block, dict) and "type" in block for block in recorded
        )
        return Completion(answer_to(call, recorded if is_blocks else as_text(recorded)))
    result = JsonPlusSerializer().loads_typed(tuple(recorded[_WHOLE]))
    if len(answers := list(_tool_messages(result))) == 1:
        # Matched by its key, this may be another call than the one that ran.
        answers[0].tool_call_id, answers[0].id = call["id"] or "", None
    return Completion(error=ParentCommand(result)) if recorded["raised"] else Completion(result)


def _tool_messages(result: Any) -> Iterator[ToolMessage]:
    if isinstance(result, ToolMessage):
        yield result
    elif isinstance(result, ParentCommand):
        yield from _tool_messages(result.args[0])
    elif isinstance(result, Command):
        is_list = isinstance(result.update, list)
        yield from _tool_messages(result.update if is_list else result._update_as_tuples())
    elif isinstance(result, list | tuple):
        for part in result:
            yield from _tool_messages(part)
    elif isinstance(result, dict) and "tool" in (result.get("role"), result.get("type")):
        status = "error" if result.get("status") == "error" else "success"
        content, call_id = result.get("content", ""), result.get("tool_call_id", "")
        yield ToolMessage(content, tool_call_id=call_id, status=status)
