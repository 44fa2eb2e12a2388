"""Asking the client's user. Without a session, each question takes another round of the call."""

import contextlib
import re
from typing import Any

import mcp_types
from fastmcp import Context
from fastmcp.tools.base import InputRequiredToolResult, ToolResult
from mcp import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.consents import Answer
from wal_gateway.integrations.elicitation import FORM, Postponed, is_approval, question
from wal_gateway.io_mode import ASYNC

# A question's name lists the actions that the person has said yes to, then the one that it is
# about, then the call's id. So any process of the server can take the answer.
_QUESTION = re.compile(r"wal-gateway-question:(\d{1,18}(?:,\d{1,18})*):(.*)", re.DOTALL)
# A tool's own `request_state` goes out behind the call's id, in hex.
_STATE = re.compile(r"wal-gateway-call:([0-9a-f]+)(?::(.*))?", re.DOTALL)


def is_sessionless(ctx: Context) -> bool:
    """Whether the client speaks a version of MCP in which the server cannot send it requests."""
    request = ctx.request_context
    return request is not None and request.protocol_version in MODERN_PROTOCOL_VERSIONS


class Round:
    """One request of a call. What it brings for the gateway is kept from the tool."""

    def __init__(self, gateway: Gateway, ctx: Context, *, may_ask: bool = True) -> None:
        self._gateway, self.ctx, self._may_ask = gateway, ctx, may_ask
        # Set for a call that only its id identifies, and carried from each round to the next.
        self.call_id: str | None = None
        self._answers: dict[int, Answer | None] = {}
        if may_ask and ctx.request_context is not None and is_sessionless(ctx):
            self._take(ctx.request_context._srctx.params)

    @property
    def can_ask(self) -> bool:
        capabilities = self.ctx.request_context and self.ctx.session.client_capabilities
        modes = capabilities.elicitation if capabilities and self._may_ask else None
        return modes is not None and (modes.form is not None or modes.url is None)

    @property
    def has_answers(self) -> bool:
        return bool(self._answers)

    @property
    def was_declined(self) -> bool:
        return Answer(False) in self._answers.values()

    async def ask(self, about: GatewayError) -> Answer | None:
        ctx = self.ctx
        if about.action_id in self._answers and not getattr(about, "is_new", False):
            return self._answers[about.action_id]
        if self.was_declined or not self.can_ask:
            return None
        with contextlib.suppress(MCPError, GatewayError):
            text = await ASYNC.offload(lambda: question(self._gateway, about))
            if is_sessionless(ctx):
                raise Postponed(about, text)
            return _to_answer(await ctx.session.elicit(text, FORM, ctx.request_id))
        return None

    def question(self, postponed: Postponed) -> ToolResult:
        agreed = [id for id, answer in self._answers.items() if answer == Answer(True)]
        actions = ",".join(map(str, [*agreed, postponed.about.action_id]))
        form = mcp_types.ElicitRequestFormParams(message=postponed.text, requested_schema=FORM)
        name = f"wal-gateway-question:{actions}:{self.call_id or ''}"
        questions: dict[str, Any] = {name: mcp_types.ElicitRequest(params=form)}
        return InputRequiredToolResult(mcp_types.InputRequiredResult(input_requests=questions))

    def carried_by(self, result: ToolResult) -> ToolResult:
        """A tool that asks a question of its own goes on as the same action."""
        if self.call_id is None or not isinstance(result, InputRequiredToolResult):
            return result
        own = result.input_required.request_state
        state = f"wal-gateway-call:{self.call_id.encode().hex()}"
        state += "" if own is None else f":{own}"
        asked = result.input_required.model_copy(update={"request_state": state})
        return InputRequiredToolResult(asked)

    def _take(self, params: Any) -> None:
        for name, reply in (self.ctx.input_responses or {}).items():
            if found := _QUESTION.fullmatch(name):
                *agreed, asked = map(int, found[1].split(","))
                self._answers = {**dict.fromkeys(agreed, Answer(True)), asked: _to_answer(reply)}
                self.call_id = found[2] or None
                params.pop("inputResponses", None)
        if found := _STATE.fullmatch(self.ctx.request_state or ""):
            self.call_id, params["requestState"] = bytes.fromhex(found[1]).decode(), found[2]


def _to_answer(reply: Any) -> Answer | None:
    if not isinstance(reply, mcp_types.ElicitResult):
        return None
    approved = is_approval(reply.action, reply.content)
    return None if approved is None else Answer(approved)
