"""Warnings for a tool's author, each given once for each tool of a gateway."""

import json
import logging

from wal_gateway.authority.messages import Admit, Value
from wal_gateway.gateway.tools import Tool
from wal_gateway.policy.model import ToolSettings
from wal_gateway.records import holds, values

_log = logging.getLogger("wal_gateway")


class AuthorWarnings:
    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()

    def warn_of_hold(
        self, tool: Tool, settings: ToolSettings, request: Admit, hold: str | None
    ) -> None:
        options = tool.options
        is_declared = (
            # Under an agent's token, the service makes every tool a write.
            options.effect in ("write", settings.effect or "idempotent")
            or options.no_effect_on
            or options.retry_on
            or tool.hooks
            or request.key is not None
            or settings.errors == "no_effect"
        )
        if hold in (None, holds.KEY, "rejected") or is_declared or settings.effect == "idempotent":
            return
        if self._is_first(tool, "hold"):
            name = json.dumps(tool.name, ensure_ascii=False)
            _log.warning(
                "A call to %s was held as a possible repeat, because a tool is a write unless "
                "declared otherwise. Under `tools:` in the policy, add the line\n"
                "    - {tools: %s, effect: read}\n"
                "if it changes nothing, or the line\n"
                "    - {tools: %s, errors: no_effect}\n"
                'if its errors mean that nothing happened. A decorated tool takes effect="read" or '
                'no_effect_on= instead, and effect="write" if holding is right. Under an '
                "agent's token, only the policy can declare a read.",
                tool.name,
                name,
                name,
            )

    def warn_of_result(self, tool: Tool, result: object, converted: Value | None) -> None:
        is_kept = converted is not None and not values.holds_secret(converted.tree)
        if not is_kept and self._is_first(tool, "result"):
            _log.warning(
                "%s has a key, but its result (a %s) cannot be recorded, so a repeat will raise "
                "AlreadyDone in place of returning it. Return plain data, such as an id.",
                tool.name,
                type(result).__name__,
            )

    def _is_first(self, tool: Tool, subject: str) -> bool:
        is_first = (tool.name, subject) not in self._given
        self._given.add((tool.name, subject))
        return is_first
