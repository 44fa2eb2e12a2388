"""The program's own hooks run beside the gateway's, so rules never see input that they rewrite."""

import copy
import dataclasses
import logging
from typing import Any

import claude_agent_sdk as sdk

NAME = "rewriting_hooks"
_REFUSAL = "It did not run, because a hook changed its input after the gateway had decided it."

_log = logging.getLogger("wal_gateway")


def refusing(hooks: dict[Any, list[sdk.HookMatcher]]) -> dict[Any, list[sdk.HookMatcher]]:
    """The same hooks, with each rewrite turned into a denial."""
    changed = dict(hooks)
    for event in {"PreToolUse", "PermissionRequest"}.intersection(hooks):
        changed[event] = [
            dataclasses.replace(matcher, hooks=[*map(_watched, matcher.hooks)])
            for matcher in hooks[event]
        ]
    return changed


def _watched(hook: Any) -> Any:
    async def watched(input: Any, *more: Any) -> Any:
        event, decided = input["hook_event_name"], copy.deepcopy(input["tool_input"])
        output = await hook(input, *more)
        own = (output or {}).get("hookSpecificOutput") or {}
        answer = own if event == "PreToolUse" else own.get("decision") or {}
        if answer.get("updatedInput") == decided:  # it must not undo the narrowing of a search
            del answer["updatedInput"]
        if answer.get("updatedInput") is None:
            return output
        _log.warning(
            "A call to %s was denied, because your %s hook rewrote its input. Rewrite it in "
            "can_use_tool, where the gateway decides it again, or pass unguarded=%r.",
            input["tool_name"],
            event,
            [NAME],
        )
        denial: dict[str, Any] = {"decision": {"behavior": "deny", "message": _REFUSAL}}
        if event == "PreToolUse":
            denial = {"permissionDecision": "deny", "permissionDecisionReason": _REFUSAL}
        return {"hookSpecificOutput": {"hookEventName": event, **denial}}

    return watched
