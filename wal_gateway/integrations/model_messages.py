"""What a model is told of a refusal, and how its user's messages are told apart."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

from wal_gateway.errors import (
    AlreadyDone,
    ApprovalRequired,
    Denied,
    GatewayError,
    OutcomeNotRecorded,
)
from wal_gateway.records import values
from wal_gateway.text import visible

_log = logging.getLogger("wal_gateway")
_MAX_QUOTED_LENGTH = 4000


def declined(action_id: int | None, rule: str | None = None, reason: str | None = None) -> Denied:
    """A person's no stops the call, even if the log would not take it as the request's answer."""
    said = f"A person declined this call (action {action_id}). Do not make it again unless asked."
    return Denied(
        f"{said} Their reason: {reason}" if reason else said, action_id=action_id, rule=rule
    )


def for_model(error: GatewayError, result: Any = None) -> str:
    """The text of a tool error. A model that repeated a call is given the earlier result."""
    is_listed = error.hold is not None or isinstance(error, ApprovalRequired)
    if not is_listed and error.for_model != str(error):  # or nobody would learn the cause
        _log.warning("A model's call was refused: %s", visible(str(error)))
    if isinstance(error, AlreadyDone | OutcomeNotRecorded) and result is None:
        result = error.result
    if result is None:
        return error.for_model
    try:
        text = as_text(result)
    except values.Unconvertible:
        return error.for_model
    cut = " [cut short]" if len(text) > _MAX_QUOTED_LENGTH else ""
    return f"{error.for_model} Its result was: {text[:_MAX_QUOTED_LENGTH]}{cut}"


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


def as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return values.dump(values.displayable(values.to_tree(result))).decode()
