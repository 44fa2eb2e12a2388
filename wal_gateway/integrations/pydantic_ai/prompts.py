"""Which of a history's prompts its user wrote.

Tools, history processors and queued messages add such parts too, but only while a run is under
way. What appears then is marked, so that it stays untrusted when the history is given back.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import RunContext, messages

# In a request's metadata: the digests of the texts in it that no user wrote.
_NOT_THE_USERS = "wal_gateway.not_the_users"


class Prompts:
    def __init__(self, ctx: RunContext[Any]) -> None:
        """Made as a run starts, before anything in it can add to the history."""
        self.users = list(_from_user(ctx.messages))
        self.users += _texts(ctx.prompt or ())

    def others(self, history: Sequence[messages.ModelMessage]) -> list[str]:
        """The texts that no user wrote, which are marked as such."""
        users, found = set(self.users), []
        for message in history:
            if texts := [text for text in _texts_of(message) if text not in users]:
                marks = {_NOT_THE_USERS: [_digest(text) for text in texts]}
                message.metadata = {**(message.metadata or {}), **marks}
                found += texts
        return found


def _from_user(history: Sequence[messages.ModelMessage]) -> Iterator[str]:
    """What a tool adds for the model comes as a user's part too, beside the tool's result."""
    is_users_turn = True
    for message in history:
        if isinstance(message, messages.ModelResponse):
            is_users_turn = not message.tool_calls
        elif is_users_turn:
            marked = (message.metadata or {}).get(_NOT_THE_USERS, ())
            yield from (t for t in _texts_of(message) if not marked or _digest(t) not in marked)


def _texts_of(message: messages.ModelMessage) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, messages.UserPromptPart):
            yield from _texts(part.content)


def _texts(content: str | Sequence[Any]) -> list[str]:
    pieces = [content] if isinstance(content, str) else content
    return [piece for piece in pieces if isinstance(piece, str)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]
