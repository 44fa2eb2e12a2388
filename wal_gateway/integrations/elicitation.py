"""Asking an MCP client's user about a call that needs approval, or is held."""

from collections.abc import Mapping
from typing import Any

from wal_gateway.errors import ApprovalRequired, GatewayError
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.consents import question_about
from wal_gateway.records import values
from wal_gateway.text import visible

_MAX_SHOWN_LENGTH = 2000
# Not an empty form, which some clients accept without asking anybody.
FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call"}},
    "required": ["approve"],
}


class Postponed(Exception):
    """The question goes out as the call's result, and the client comes back with the answer."""

    def __init__(self, about: GatewayError, text: str) -> None:
        self.about, self.text = about, text


def question(gateway: Gateway, needed: GatewayError) -> str:
    """An approval's is from the log, so that it shows what was decided, with secrets left out."""
    if not isinstance(needed, ApprovalRequired):
        return question_about(needed)
    assert needed.action_id is not None
    action = gateway.action(needed.action_id)
    rule = f"The rule {needed.rule}" if needed.rule else "The policy"
    lines = [f"{rule} asks whether {action.tool} may run (action {action.id})."]
    for name, value in action.args.items():
        text = f"{name} = {values.dump(values.displayable(values.to_tree(value))).decode()}"
        hidden = len(text) - _MAX_SHOWN_LENGTH
        more = f" [and {hidden:,} more characters: `wal-gateway show {action.id}`]"
        lines.append(text[:_MAX_SHOWN_LENGTH] + (more if hidden > 0 else ""))
    return "\n".join(map(visible, lines))


def is_approval(action: object, content: object) -> bool | None:
    """None for a question that was dismissed, which leaves the request waiting."""
    if action == "accept" and isinstance(content, Mapping):
        approved = content.get("approve")
        return approved if isinstance(approved, bool) else None
    return False if action == "decline" else None
