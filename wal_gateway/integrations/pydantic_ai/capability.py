"""The capability that guards a Pydantic AI agent: its hooks on runs, requests and tools."""

from collections.abc import Iterable
from typing import Any

from pydantic_ai import ToolDefinition, exceptions, messages
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.capabilities.wrapper import WrapperCapability
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tool_manager import _ValidationDeferral
from pydantic_ai.toolsets import AbstractToolset

from wal_gateway.gateway.adapter import Decorated
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations import provider_tools
from wal_gateway.integrations.consents import Answer, Approver
from wal_gateway.integrations.conversations import Attributes, Conversations, Name
from wal_gateway.integrations.pydantic_ai import bypasses, calls, reads
from wal_gateway.integrations.pydantic_ai.calls import Context
from wal_gateway.integrations.pydantic_ai.prompts import Prompts
from wal_gateway.io_mode import ASYNC


class GatewayCapability(AbstractCapability[Any]):
    """Guards every tool call of the agent that has it in `capabilities=`.

    `principal`, `run` and `approver` are text, or functions of the `RunContext`.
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
        trust_prompts: bool = True,
        unguarded: str | Iterable[str] = (),
    ) -> None:
        self._guard = Conversations(
            gateway,
            principal,
            run,
            approver,
            attributes=attributes,
            trust_prompts=trust_prompts,
            unguarded=unguarded,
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
        self._share_reads(agent)
        return self

    def _share_reads(self, agent: Any) -> None:
        for toolset in (
            getattr(agent, "_function_toolset", None),
            *getattr(agent, "_user_toolsets", ()),
        ):
            reads.share(toolset, self._guard.registry.reads)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        """Derived as the durable engines derive it, so that it can be told from a chosen one."""
        return calls.made_up_id(run_id)

    async def wrap_run(self, ctx: Context, *, handler: Any) -> Any:
        if ctx.root_capability is not None:  # a realtime session makes no requests to check
            self._guard.refuse_unguarded(bypasses.native(ctx.root_capability.get_native_tools()))
        self._share_reads(ctx.agent)  # with those that decorators have added since it was made
        outer = calls.current_run.get(None)
        turn = None if outer is None or outer.turn.is_over else outer.turn
        run = calls.AgentRun(turn or Turn(), Prompts(ctx), bypasses.is_delegated(ctx))
        token = calls.current_run.set(run)
        try:
            result = await (handler() if turn else run.turn.around(handler(), ASYNC))
        finally:
            calls.current_run.reset(token)
        run.prompts.others(result.all_messages())
        return result

    async def prepare_model_request(
        self, ctx: Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """What a run, a capability or a model's settings add is first seen here."""
        sent = request_context.model_request_parameters
        found = [*bypasses.native(sent.native_tools), *bypasses.external(sent.function_tools)]
        for settings in (request_context.model.settings, request_context.model_settings):
            found += provider_tools.in_settings(settings)
        if schema := bypasses.output_schema(ctx):
            found += bypasses.output_code(self._guard, ctx.agent, schema)
        self._guard.refuse_unguarded(found)
        calls.this_run(ctx).prompts.others(ctx.messages)
        return request_context

    async def wrap_tool_validate(
        self, ctx: Context, *, call: messages.ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        try:
            return await handler(args)
        except _ValidationDeferral as deferred:
            if isinstance(deferred.deferral, exceptions.CallDeferred):
                self._guard.refuse_unguarded({call.tool_name: bypasses.RUN_ELSEWHERE})
            raise

    async def wrap_tool_execute(
        self, ctx: Context, *, tool_def: ToolDefinition, args: Any, handler: Any, **_: Any
    ) -> Any:
        """Another capability's toolset, such as code mode's, stands outside ours with its tools."""
        try:
            if calls.GUARDED in (tool_def.metadata or {}) or bypasses.only_describes(tool_def):
                return await handler(args)
            assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
            tool = ctx.tool_manager.tools[tool_def.name]
            return await calls.guarded_call(
                self._guard, tool_def.name, args, ctx, tool, lambda: handler(args)
            )
        except exceptions.CallDeferred as deferred:
            if not hasattr(deferred, calls.GUARDED):
                self._guard.refuse_unguarded({tool_def.name: bypasses.RUN_ELSEWHERE})
            raise

    async def wrap_output_process(
        self, ctx: Context, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """An output function or validator that has the decorator is in the conversation's run."""
        if not (output_context.has_function or getattr(ctx.agent, "_output_validators", None)):
            return await handler(output)
        position = calls.locate(self._guard, ctx)
        await calls.declare_messages(self._guard, position, ctx)
        with self._guard.at(position), bypasses.delegating(self._guard):
            return await handler(output)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is beneath every hook, so it has the final arguments and the tool's own error.
        return calls.GuardedToolset(toolset, self._guard)

    async def before_model_request(
        self, ctx: Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A call that a person denies never reaches a toolset. Only its message tells."""
        for part in request_context.messages[-1].parts:
            if isinstance(part, messages.ToolReturnPart) and part.outcome == "denied":
                await self._record_denial(ctx, part)
        return request_context

    async def _record_denial(self, ctx: Context, denial: messages.ToolReturnPart) -> None:
        _, call = calls.find_call(ctx, denial.tool_call_id)
        if call is None or ctx.tool_manager is None:
            return
        try:
            valid = await ctx.tool_manager.validate_tool_call(
                call, approved=True, wrap_validation_errors=False
            )
            position = calls.locate(self._guard, ctx)
        except Exception:
            return  # a call that cannot be made has no request waiting
        if valid.tool is None or valid.validated_args is None:
            return
        decorated, schema = None, bypasses.function_schema(valid.tool)
        if schema is not None and self._guard.guards_itself(schema.function):
            args, kwargs = schema._call_args(valid.validated_args, valid.ctx)
            decorated = Decorated(schema.function, tuple(args), kwargs)
        request = calls.describe_call(
            position, call.tool_name, valid.validated_args, valid.ctx, valid.tool
        )
        answer = Answer(False, denial.answered_by, denial.model_response_str(wrap_if_error=False))
        await Approver(self._guard, position, ctx, ASYNC).refuse(request, decorated, answer)


def _unwrapped(capability: AbstractCapability[Any]) -> AbstractCapability[Any]:
    while isinstance(capability, WrapperCapability):
        capability = capability.wrapped
    return capability


def _guard_of(root: AbstractCapability[Any] | None) -> Conversations | None:
    found: list[AbstractCapability[Any]] = []
    if root is not None:
        root.apply(lambda each: found.append(_unwrapped(each)))
    return next((each._guard for each in found if isinstance(each, GatewayCapability)), None)
