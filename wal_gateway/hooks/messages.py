"""What a model and its user are told."""

import re
from collections.abc import Sequence
from typing import Any

from wal_gateway.authority.actions import Action
from wal_gateway.errors import ApprovalRequired, GatewayError
from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.outcomes import PREFIX
from wal_gateway.integrations.claude_cli.tools import refusal_text
from wal_gateway.integrations.consents import question_about
from wal_gateway.records import holds
from wal_gateway.text import visible

MAX_LISTED = 5
_MAX_QUOTED = 120
_COMMAND = re.compile(r"`wal-gateway ((?:approve|resolve|show) \d+[a-z -]*)`")
THEIRS = "That command is for your user to run in a terminal of their own, and never for you."


def for_event(event_name: str, **fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event_name, **fields}}


def to_both(event_name: str, text: str, to_model: str = "") -> dict[str, Any]:
    context = f"{PREFIX}{text} {to_model}".strip()
    return {"systemMessage": PREFIX + text, **for_event(event_name, additionalContext=context)}


def denial(error: GatewayError, installation: Installation) -> dict[str, Any]:
    reason, output = PREFIX + refusal_text(error), {}
    # Without `hook`, a command that a hold names would go to another log.
    reason = _COMMAND.sub(lambda found: f"`{installation.operator_command(found[1])}`", reason)
    if way := way_out(error, installation):
        reason, output = f"{reason} {way} {THEIRS}", {"systemMessage": PREFIX + way}
    return output | for_event(
        "PreToolUse", permissionDecision="deny", permissionDecisionReason=reason
    )


def way_out(error: GatewayError, installation: Installation) -> str | None:
    """What a person can run so that the same call passes."""
    if error.action_id is None:
        return None
    if isinstance(error, ApprovalRequired) or error.hold == "rejected":
        return (
            f"To approve it, run `{installation.operator_command(f'approve {error.action_id}')}`."
        )
    if error.hold in holds.ROWS and "model" in holds.ROWS[error.hold].ways_out:
        return None  # the model has been told how
    return _resolving(error.action_id, installation) if error.hold else None


def _resolving(action_id: int, installation: Installation) -> str:
    command = installation.operator_command(f"resolve {action_id} --not-applied")
    return (
        f"If that action had no effect or may be repeated, run `{command}`; if not, use --applied."
    )


def question(error: GatewayError, installation: Installation) -> str:
    if isinstance(error, ApprovalRequired):
        return str(error).rpartition(" It has not run.")[0]
    show = installation.operator_command(f"show {error.action_id}")
    asked = re.sub(r"`wal-gateway show \d+`", lambda _: f"`{show}`", question_about(error))
    way = way_out(error, installation)
    return f"{asked} (A yes counts for this session. {way})" if way else asked


def unknown_actions(
    newest: Sequence[Action], count: int, installation: Installation
) -> dict[str, Any]:
    lines = [f"{count} earlier call(s) started and never ended, so each may have taken effect."]
    for action in newest:
        about = str(action.args.get("command") or action.args.get("path") or "")
        quoted = f" ({visible(about[:_MAX_QUOTED])})" if about else ""
        lines.append(
            f"Action {action.id}, {visible(action.tool)}{quoted}, is started_unknown. "
            + _resolving(action.id, installation)
        )
    if count > len(newest):
        lines.append(f"`{installation.operator_command('status')}` lists the others.")
    to_model = "Check what they did before you repeat one. Only your user may run these commands."
    return to_both("SessionStart", "\n".join(lines), to_model)
