"""Putting the gateway's questions about one tool use to the program's `can_use_tool`."""

import logging
from typing import Any

import attrs
import claude_agent_sdk as sdk

from wal_gateway.errors import GatewayError
from wal_gateway.integrations.consents import Answer, question_about
from wal_gateway.integrations.model_messages import as_text

_log = logging.getLogger("wal_gateway")


class _Explained(sdk.ToolPermissionContext):
    """Knows whether the callback has looked at why it is asked. If not, then no person has."""

    was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("decision_reason", "title"):
            self.was_read = True
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        """To log the context is not to show it."""
        return repr(sdk.ToolPermissionContext(**_fields(self)))


def _fields(context: sdk.ToolPermissionContext) -> dict[str, Any]:
    return {name: value for name, value in vars(context).items() if name != "was_read"}


@attrs.define
class Prompt:
    can_use_tool: sdk.CanUseTool
    name: str
    args: dict[str, Any]
    context: sdk.ToolPermissionContext
    # The input that the gateway decided, as text, since the callback may change `args` in place.
    decided: str
    # The callback's last answer.
    result: sdk.PermissionResult = attrs.field(factory=sdk.PermissionResultDeny)

    @property
    def rewritten(self) -> dict[str, Any] | None:
        if not isinstance(self.result, sdk.PermissionResultAllow):
            return None
        final = self.args if self.result.updated_input is None else self.result.updated_input
        return None if as_text(final) == self.decided else final

    async def ask(self, context: sdk.ToolPermissionContext) -> Answer:
        self.result = await self.can_use_tool(self.name, self.args, context)
        allowed = isinstance(self.result, sdk.PermissionResultAllow) and self.rewritten is None
        return Answer(allowed, reason=getattr(self.result, "message", None))

    async def ask_for_approval(self, needed: GatewayError) -> Answer:
        return await self.ask(self._explaining(decision_reason=str(needed)))

    async def ask_about_hold(self, hold: GatewayError) -> Answer | None:
        question = question_about(hold)
        context = self._explaining(decision_reason=question, title=question)
        answer = await self.ask(context)
        if answer.approved and not context.was_read:
            _log.warning(
                "A call to %s stays held by action %s, because can_use_tool allowed it without "
                "reading why it was held. To let a person release such a call, show them "
                "context.decision_reason.",
                self.name,
                hold.action_id,
            )
            return None
        return answer

    def _explaining(self, **changes: str) -> _Explained:
        return _Explained(**{**_fields(self.context), **changes})
