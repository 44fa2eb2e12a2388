"""What a model is told of a refusal, and how its user's messages are told apart."""

import hashlib
from collections.abc import Sequence
from typing import Any

from wal_gateway.errors import Denied
from wal_gateway.gateway.refusals import as_text as as_text
from wal_gateway.gateway.refusals import for_model as for_model


def declined(action_id: int | None, rule: str | None = None, reason: str | None = None) -> Denied:
    """A person's no stops the call, even if the log would not take it as the request's answer."""
    said = f"A person declined this call (action {action_id}). Do not make it again unless asked."
    return Denied(
        f"{said} Their reason: {reason}" if reason else said, action_id=action_id, rule=rule
    )


def prompt_mark(messages: Sequence[object]) -> str | None:
    """For `Origin.prompt`, given the user's messages so far."""
    return fingerprint([len(messages), messages[-1]]).hex() if messages else None


def fingerprint(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()


def text_of(result: Any) -> str | None:
    """The text in an MCP tool's result, or None if this is not one."""
    blocks = result.get("content") if isinstance(result, dict) else None
    if not isinstance(blocks, list):
        return None
    texts = (block.get("text") for block in blocks if isinstance(block, dict))
    return "\n".join(text for text in texts if isinstance(text, str))
