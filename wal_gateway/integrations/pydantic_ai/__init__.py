"""Pydantic AI. See docs/integrations/pydantic-ai.md."""

import contextvars
import copy
import dataclasses
import inspect
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway import threads
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations import provider_tools
from wal_gateway.integrations.conversations import (
    Answer,
    Conversations,
    Name,
    new_run_id,
    users_prompt,
)
from wal_gateway.integrations.extras import needs_extra
from wal_gateway.integrations.model_messages import for_model, prompt_mark
from wal_gateway.io_mode import ASYNC

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolDefinition, exceptions, messages
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.capabilities.wrapper import WrapperCapability
    from pydantic_ai.durable_exec import conversation_id_from_run_id
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.tool_manager import _ValidationDeferral
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

    from wal_gateway.integrations.pydantic_ai import bypasses
    from wal_gateway.integrations.pydantic_ai.prompts import Prompts

__all__ = ["GatewayCapability"]

_RESULTS = messages.ToolReturn | messages.BinaryContent | messages.BinaryImage | messages.ImageUrl

# In the metadata of a tool whose calls reach our toolset, and on a deferral that came out of it.
_GUARDED = "wal_gateway_guarded"


@dataclasses.dataclass
class _AgentRun:
    turn: Turn
    prompts: Prompts
    # Whether another agent wrote its prompt.
    is_delegated: bool


_run: contextvars.ContextVar[_AgentRun] = contextvars.ContextVar("wal_gateway.pydantic_ai.run")
threads.carry(_run)


class GatewayCapability(AbstractCapability[Any]):
    """Guards every tool call of the agent that has it in `capabilities=`.

    `principal`, `run` and `approver` are text, or functions of the `RunContext`.
    """

    def __init__(
        self,
        gateway: Gateway,
        *,
        principal: Name = None,
        run: Name = None,
        approver: Name = None,
        trust_prompts: bool = True,
        unguarded: str | Iterable[str] = (),
    ) -> None:
        self._guard = Conversations(
            gateway, principal, run, approver, trust_prompts=trust_prompts, unguarded=unguarded
        )
        bypasses.notice_other_runs(_guard_of)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A gateway cannot be built from an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> "GatewayCapability":
        found = dict(bypasses.native(agent.root_capability.get_native_tools()))
        if schema := getattr(agent, "_output_schema", None):
            found.update(bypasses.output_code(self._guard, agent, schema))
        self._guard.refuse_unguarded(found)
        return self

    def get_default_conversation_id(self, run_id: str) -> str | None:
        """Derived as the durable engines derive it, so that it can be told from a chosen one."""
        return _made_up_id(run_id)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        if ctx.root_capability is not None:  # a realtime session makes no requests to check
            self._guard.refuse_unguarded(bypasses.native(ctx.root_capability.get_native_tools()))
        outer = _run.get(None)
        turn = None if outer is None or outer.turn.is_over else outer.turn
        run = _AgentRun(turn or Turn(), Prompts(ctx), bypasses.is_delegated(ctx))
        token = _run.set(run)
        try:
            result = await (handler() if turn else run.turn.around(handler(), ASYNC))
        finally:
            _run.reset(token)
        run.prompts.others(result.all_messages())
        return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """What a run, a capability or a model's settings add is first seen here."""
        sent = request_context.model_request_parameters
        found = [*bypasses.native(sent.native_tools), *bypasses.external(sent.function_tools)]
        for settings in (request_context.model.settings, request_context.model_settings):
            found += provider_tools.in_settings(settings)
        if schema := bypasses.output_schema(ctx):
            found += bypasses.output_code(self._guard, ctx.agent, schema)
        self._guard.refuse_unguarded(found)
        _this_run(ctx).prompts.others(ctx.messages)
        return request_context

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        args: Any,
        handler: Any,
        **_: Any,
    ) -> Any:
        try:
            return await handler(args)
        except _ValidationDeferral as deferred:
            if isinstance(deferred.deferral, exceptions.CallDeferred):
                self._guard.refuse_unguarded({call.tool_name: bypasses.RUN_ELSEWHERE})
            raise

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, tool_def: ToolDefinition, args: Any, handler: Any, **_: Any
    ) -> Any:
        """Another capability's toolset, such as code mode's, stands outside ours with its tools."""
        try:
            if _GUARDED in (tool_def.metadata or {}) or bypasses.only_describes(tool_def):
                return await handler(args)
            assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
            tool = ctx.tool_manager.tools[tool_def.name]
            return await _guarded(
                self._guard, tool_def.name, args, ctx, tool, lambda: handler(args)
            )
        except exceptions.CallDeferred as deferred:
            if not hasattr(deferred, _GUARDED):
                self._guard.refuse_unguarded({tool_def.name: bypasses.RUN_ELSEWHERE})
            raise

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """An output function or validator that has the decorator is in the conversation's run."""
        if not (output_context.has_function or getattr(ctx.agent, "_output_validators", None)):
            return await handler(output)
        position = await _locate(self._guard, ctx)
        await _declare(self._guard, position, ctx)
        with self._guard.at(position), bypasses.delegating(self._guard):
            return await handler(output)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is beneath every hook, so it has the final arguments and the tool's own error.
        return _GuardedToolset(toolset, self._guard)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A call that a person denies never reaches a toolset. Only its message tells."""
        for part in request_context.messages[-1].parts:
            if isinstance(part, messages.ToolReturnPart) and part.outcome == "denied":
                await self._record_denial(ctx, part)
        return request_context

    async def _record_denial(self, ctx: RunContext[Any], denial: messages.ToolReturnPart) -> None:
        _, call = _find_call(ctx, denial.tool_call_id)
        if call is None or ctx.tool_manager is None:
            return
        try:
            valid = await ctx.tool_manager.validate_tool_call(
                call, approved=True, wrap_validation_errors=False
            )
            position = await _locate(self._guard, ctx)
        except Exception:
            return  # a call that cannot be made has no request waiting
        if valid.tool is None or valid.validated_args is None:
            return
        decorated, schema = None, bypasses.function_schema(valid.tool)
        if schema is not None and self._guard.guards_itself(schema.function):
            args, kwargs = schema._call_args(valid.validated_args, valid.ctx)
            decorated = Decorated(schema.function, tuple(args), kwargs)
        request = _request(position, call.tool_name, valid.validated_args, valid.ctx, valid.tool)
        answer = Answer(False, denial.answered_by, denial.model_response_str(wrap_if_error=False))
        await self._guard.record_refusal(position, request, decorated, answer, ctx)


@dataclasses.dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Conversations

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {name: _marked(tool) for name, tool in (await super().get_tools(ctx)).items()}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        def call() -> Awaitable[Any]:
            return self.wrapped.call_tool(name, tool_args, ctx, tool)

        return await _guarded(self.guard, name, tool_args, ctx, tool, call)


def _marked(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    marked, described = copy.copy(tool), copy.copy(tool.tool_def)
    marked.tool_def, described.metadata = described, {**(described.metadata or {}), _GUARDED: True}
    return marked


async def _guarded(
    guard: Conversations,
    name: str,
    args: dict[str, Any],
    ctx: RunContext[Any],
    tool: ToolsetTool[Any],
    call: Callable[[], Awaitable[Any]],
) -> Any:
    function = getattr(bypasses.function_schema(tool), "function", None)
    # The framework's local stand-ins for native tools work through an agent of their own.
    is_stand_in = str(getattr(function, "__module__", "")).startswith("pydantic_ai.common_tools")

    async def body() -> Any:
        try:
            with bypasses.delegating(None if is_stand_in else guard):
                return await call()
        except exceptions.CallDeferred as deferred:
            setattr(deferred, _GUARDED, True)
            raise

    async def attempt() -> Completion | Replayed:
        return await guard.call(position, request, function, body, _as_it_is, ASYNC)

    async def ask(asked: ApprovalRequired) -> Answer | None:
        was_shown = ctx.tool_call_approved and not asked.is_new
        return Answer(True, ctx._answered_by) if was_shown else None

    try:
        position = await _locate(guard, ctx)
        request = _request(position, name, args, ctx, tool)
        await _declare(guard, position, ctx)
        outcome = await guard.asking(position, attempt, ask, ctx, ASYNC)
    except GatewayError as error:
        raise _for_the_loop(error, ctx) from None
    return outcome.recorded if isinstance(outcome, Replayed) else outcome.unwrap()


async def _declare(guard: Conversations, position: Position, ctx: RunContext[Any]) -> None:
    run = _this_run(ctx)
    if not run.is_delegated and position.action_id is None:
        await guard.declare_untrusted(position, "message", run.prompts.others(ctx.messages), ASYNC)
        await guard.declare_prompts(position, run.prompts.users, ASYNC)


def _this_run(ctx: RunContext[Any]) -> _AgentRun:
    """Where `wrap_run` was not passed, as in a durable engine's worker, nothing is trusted."""
    if (run := _run.get(None)) is None:
        run = _AgentRun(Turn(), Prompts(ctx), is_delegated=True)
        run.turn.is_over = True
    return run


def _unwrapped(capability: AbstractCapability[Any]) -> AbstractCapability[Any]:
    while isinstance(capability, WrapperCapability):
        capability = capability.wrapped
    return capability


def _guard_of(root: AbstractCapability[Any] | None) -> Conversations | None:
    found: list[AbstractCapability[Any]] = []
    if root is not None:
        root.apply(lambda each: found.append(_unwrapped(each)))
    return next((each._guard for each in found if isinstance(each, GatewayCapability)), None)


def _for_the_loop(error: GatewayError, ctx: RunContext[Any]) -> Exception:
    if isinstance(error, ApprovalRequired) and _can_pause(ctx):
        details = {"action_id": error.action_id, "rule": error.rule, "message": str(error)}
        return exceptions.ApprovalRequired({"wal_gateway": details})
    earlier = error.result if isinstance(error, AlreadyDone) else None
    return exceptions.ToolFailed(for_model(error, getattr(earlier, "return_value", None)))


def _can_pause(ctx: RunContext[Any]) -> bool:
    """An agent that was not made to pause would end its run with an error."""
    root, schema = ctx.root_capability, bypasses.output_schema(ctx)
    if root is not None and root._handles_deferred_tool_calls(ctx):
        return True
    return schema is not None and bool(schema.allows_deferred_tools)


async def _locate(guard: Conversations, ctx: RunContext[Any]) -> Position:
    given, runs = ctx.conversation_id, {ctx.run_id, *(each.run_id for each in ctx.messages)}
    is_made_up = not given or any(given == _made_up_id(each) for each in runs if each)
    return await guard.locate(
        ctx, given or new_run_id(), ASYNC, anonymous=is_made_up, turn=_this_run(ctx).turn
    )


def _made_up_id(run_id: str) -> str | None:
    """None for a run id of the program's own, which other conversations may have too."""
    try:
        return conversation_id_from_run_id(run_id) if uuid.UUID(run_id).version == 7 else None
    except ValueError:
        return None


def _request(
    position: Position, name: str, args: Any, ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> ToolCall:
    place, _ = _find_call(ctx, ctx.tool_call_id)
    described, hints = bypasses.function_schema(tool), tool.tool_def.annotations
    run = _this_run(ctx)
    return ToolCall(
        name,
        args,
        tool.tool_def.parameters_json_schema,
        f"{ctx.conversation_id}/{place}/{ctx.tool_call_id}",
        result_type=_RESULTS,
        origin=Origin(
            step=f"{ctx.conversation_id}/{place}",
            takes_context=getattr(described, "takes_ctx", False),
            read_only=hints is not None and hints.read_only is True,
            prompt=users_prompt(
                position, prompt_mark(run.prompts.users), is_subagent=run.is_delegated
            ),
            # Without a function, a toolset of some other kind runs it, such as a connection.
            hidden_input=described is None
            or inspect.ismethod(getattr(described, "function", None)),
        ),
    )


def _find_call(
    ctx: RunContext[Any], call_id: str | None
) -> tuple[str, messages.ToolCallPart | None]:
    """Its message's place too: providers reuse call ids, and trimming a history reuses indexes."""
    for index in reversed(range(len(ctx.messages))):
        message = ctx.messages[index]
        if isinstance(message, messages.ModelResponse):
            for call in message.tool_calls:
                if call.tool_call_id == call_id:
                    return f"{index}/{message.run_id}", call
    return f"{len(ctx.messages)}/{ctx.run_id}", None


def _as_it_is(ending: Completion) -> Completion:
    return ending
