"""The middleware that guards a FastMCP server's tools, resources and prompts."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import attrs
from fastmcp import Context, exceptions
from fastmcp.server.dependencies import get_access_token
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.server import _message_version
from fastmcp.tools.base import Tool, ToolResult
from mcp_types import CallToolRequestParams

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, ApprovalRequired, BadArguments, Denied, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.consents import Approver, Undecided
from wal_gateway.integrations.conversations import (
    Attributes,
    Conversations,
    Name,
    new_run_id,
    permits_refused,
)
from wal_gateway.integrations.elicitation import Postponed
from wal_gateway.integrations.fastmcp import components, reads, results
from wal_gateway.integrations.fastmcp.rounds import Round, is_sessionless
from wal_gateway.integrations.model_messages import for_model
from wal_gateway.io_mode import ASYNC

Request = MiddlewareContext[Any]
Next = CallNext[Any, Any]

# MCP's own request ids count from 1 on each connection, so a client must name its calls.
_CALL_ID = "wal-gateway/call-id"
# Where the id is all that tells one client from another, it must be too long to share by chance.
_MIN_SHARED_CALL_ID_LENGTH = 20
# A client in the server's own process may make all its requests from one task.
_MAX_DELIVERY_SECONDS = 1.0
# The hooks from which middleware can change or repeat a call.
_CALL_HOOKS = (
    *("__call__", "on_message", "on_request"),
    *("on_call_tool", "on_read_resource", "on_get_prompt"),
)
_ADDED_LATER = (
    "This middleware can change or repeat a call after the rules have seen it. "
    "Add GatewayMiddleware last."
)

_log = logging.getLogger("wal_gateway")


class GatewayMiddleware(Middleware):
    """Guards a server's tools, resources and prompts. Add it last.

    `principal`, `run` and `approver` are text, or functions of FastMCP's `Context`.
    `attributes` is a mapping for `run.attributes`, or such a function.
    """

    def __init__(
        self,
        gateway: Gateway,
        *,
        principal: Name = None,
        run: Name = None,
        approver: Name = None,
        attributes: Attributes = None,
        unguarded: str | Iterable[str] = (),
    ) -> None:
        self._guard = Conversations(
            gateway, principal, run, approver, attributes=attributes, unguarded=unguarded
        )
        self._stateless_run = new_run_id()
        self._undecided = Undecided()
        self._tells_users_apart = callable(principal)
        logging.getLogger("fastmcp.server.server").addFilter(_is_no_refusal)

    async def on_request(self, context: Request, call_next: Next) -> Any:
        """A middleware is not shown its server before the first request."""
        if (ctx := context.fastmcp_context) is not None:
            self._guard.refuse_unguarded(self._later(ctx.fastmcp.middleware))
            if not self._tells_users_apart and ctx.fastmcp.auth is None:
                self._guard.registry.reads.servers[None] = functools.partial(
                    reads.find, ctx.fastmcp
                )
        return await call_next(context)

    def _later(self, chain: list[Middleware]) -> Iterator[tuple[str, str]]:
        for each in chain[chain.index(self) + 1 :] if self in chain else ():
            hooks = (
                getattr(type(each), hook, None) is not getattr(Middleware, hook)
                for hook in _CALL_HOOKS
            )
            if any(hooks) and not isinstance(each, GatewayMiddleware):
                yield getattr(each, "__name__", type(each).__name__), _ADDED_LATER

    async def on_call_tool(
        self, context: Request, call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        ctx, params = context.fastmcp_context, context.message
        assert ctx is not None
        tool = await _tool(ctx, params)
        function, round = await _function(tool), Round(self._guard.gateway, ctx)
        request = _request(params, tool, function)
        request.reads = functools.partial(reads.find, ctx.fastmcp)
        try:
            outcome = await self._call(round, request, function, lambda: call_next(context))
        except Postponed as postponed:
            return round.question(postponed)
        except GatewayError as error:
            return _refusal(error, request)
        if isinstance(outcome, Replayed):
            return results.replay(outcome.recorded, tool)
        return round.carried_by(outcome.unwrap())

    async def on_read_resource(self, context: Request, call_next: Next) -> Any:
        kind = components.resource_call, components.replay_resource, exceptions.ResourceError
        return await self._read(context, call_next, *kind)

    async def on_get_prompt(self, context: Request, call_next: Next) -> Any:
        kind = components.prompt_call, components.replay_prompt, exceptions.PromptError
        return await self._read(context, call_next, *kind)

    async def _read(
        self,
        context: Request,
        call_next: Next,
        describe: Callable[[Any, Any], Awaitable[tuple[ToolCall, object]]],
        replay: Callable[[Any], Any],
        refusal: type[Exception],
    ) -> Any:
        ctx = context.fastmcp_context
        assert ctx is not None
        request, function = await describe(ctx.fastmcp, context.message)
        if self._guard.is_unguarded(request.name):
            return await call_next(context)
        round = Round(self._guard.gateway, ctx, may_ask=False)
        try:
            outcome = await self._call(round, request, function, lambda: call_next(context))
        except GatewayError as error:
            raise refusal(for_model(error)) from error
        return replay(outcome.recorded) if isinstance(outcome, Replayed) else outcome.unwrap()

    async def _call(
        self, round: Round, request: ToolCall, function: object, body: Callable[[], Any]
    ) -> Completion | Replayed:
        guard, ctx, turn = self._guard, round.ctx, object()
        request.call_id = _call_id(ctx)
        # Any tool can look up who has signed in.
        may_know_its_user = not self._tells_users_apart and get_access_token() is not None
        request.origin = attrs.evolve(
            request.origin,
            awaits_person=round.has_answers,
            takes_context=request.origin.takes_context or may_know_its_user,
        )

        async def attempt() -> Completion | Replayed:
            with permits_refused() if round.was_declined else contextlib.nullcontext():
                return await guard.call(position, request, function, body, results.interpret, ASYNC)

        try:
            session = self._session(ctx)
            if self._is_shared(ctx):
                request.origin = attrs.evolve(
                    request.origin, is_shared=True, asks_alone=round.can_ask
                )
                request.call_id = round.call_id = _own_id(request.call_id or round.call_id)
            position = guard.locate(ctx, session, anonymous=True, kind="request", turn=turn)
            about_hold = self._undecided.watch(position.run.id, request, round.ask)
            approver = Approver(guard, position, ctx, ASYNC)
            return await approver.asking(attempt, round.ask, request, about_hold)
        except asyncio.CancelledError:
            guard.turns.post_end(turn, cut_off=True)
            raise
        finally:
            self._finish_on_delivery(ctx, turn)

    def _session(self, ctx: Context) -> str:
        """Without sessions, a run for each request would shed its labels and limits at once."""
        if _has_session(ctx):
            return ctx.session_id
        principal = self._guard.name("principal", ctx) or ""
        return f"{self._stateless_run}-{hashlib.sha256(principal.encode()).hexdigest()[:16]}"

    def _is_shared(self, ctx: Context) -> bool:
        """Whether other clients' calls may be in this call's run."""
        is_named = self._guard.position_around() or self._guard.name("run", ctx)
        return not (is_named or _has_session(ctx) or ctx.transport == "stdio")

    def _finish_on_delivery(self, ctx: Context, turn: object) -> None:
        """The request's task ends when it has sent the answer."""
        task, finish = asyncio.current_task(), functools.partial(self._guard.turns.post_end, turn)
        if task is None or ctx.request_context is None:
            finish(cut_off=False)
            return

        def delivered(_: object = None) -> None:
            timer.cancel()
            task.remove_done_callback(delivered)
            finish(cut_off=task.cancelled())

        timer = task.get_loop().call_later(_MAX_DELIVERY_SECONDS, delivered)
        task.add_done_callback(delivered)


def _has_session(ctx: Context) -> bool:
    return bool(ctx.request_context and not is_sessionless(ctx) and ctx.session.client_params)


async def _tool(ctx: Context, params: CallToolRequestParams) -> Tool | None:
    """An app's tool answers to a second name, with a hash in it. Rules know it by its own."""
    version = _message_version(params.meta, None)
    tool = await ctx.fastmcp.get_tool(params.name, version)
    if tool is None and (hashed := parse_hashed_backend_name(params.name)):
        return await ctx.fastmcp.get_tool_by_hash(*hashed, version=version)
    return tool


def _request(params: CallToolRequestParams, tool: Tool | None, function: object) -> ToolCall:
    if tool is None:
        return ToolCall(params.name, params.arguments)
    origin = Origin(
        read_only=bool(tool.annotations and tool.annotations.read_only_hint),
        takes_context=components.takes_more(function, tool.parameters.get("properties", {})),
    )
    return ToolCall(tool.name, params.arguments, tool.parameters, origin=origin)


def _own_id(given: str | None) -> str:
    """A call id for a run that clients share."""
    if given is not None and len(given) < _MIN_SHARED_CALL_ID_LENGTH:
        raise BadArguments(
            f"No tool ran. Without a session, {_CALL_ID} needs at least "
            f"{_MIN_SHARED_CALL_ID_LENGTH} characters, so that no other client has the same. "
            "Use a UUID."
        )
    return given or os.urandom(16).hex()


def _refusal(error: GatewayError, request: ToolCall) -> ToolResult:
    text, meta = for_model(error, results.quotable(error)), None
    if isinstance(error, ApprovalRequired) and request.origin.is_shared:
        meta = {_CALL_ID: request.call_id}
        if request.origin.takes_context or not request.args:
            _log.warning(
                "The approval of action %s will count only for a call with the same %s, since "
                "nothing else shows which client asked for it. To tell clients apart, give "
                "GatewayMiddleware run=.",
                error.action_id,
                _CALL_ID,
            )
    return ToolResult(text, meta=meta, is_error=True)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """FastMCP would log a decorated tool's refusal as a crash, with its traceback."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, AlreadyDone | ApprovalRequired | Denied)


def _call_id(ctx: Context) -> str | None:
    meta = ctx.request_context and ctx.request_context.meta
    given = meta.get(_CALL_ID) if meta else None
    return given if isinstance(given, str) and given else None


async def _function(tool: Any) -> object:
    """The user's function, which may be behind a mounted server or a transformation."""
    while tool is not None and not hasattr(tool, "_server") and hasattr(tool, "parent_tool"):
        tool = tool.parent_tool
    if hasattr(tool, "_server") and hasattr(tool, "_original_name"):
        return await _function(await tool._server.get_tool(tool._original_name))
    return getattr(tool, "fn", None)
