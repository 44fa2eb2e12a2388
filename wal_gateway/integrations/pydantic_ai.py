"""Pydantic AI. See docs/integrations/pydantic-ai.md."""

import contextvars
import dataclasses
import inspect
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Ending
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.wrappers import GUARDED_BY
from wal_gateway.integrations.admitted import Decorated, record_refusal
from wal_gateway.integrations.conversations import (
    PROVIDER_RUNS_THESE,
    Answer,
    Conversations,
    Name,
    new_run_id,
    users_prompt,
    warn_unguarded,
)
from wal_gateway.integrations.core import Replayed, ToolCall, for_model, prompt_mark
from wal_gateway.integrations.extras import needs_extra
from wal_gateway.integrations.turns import Turn
from wal_gateway.pace import COOPERATIVE

with needs_extra("pydantic-ai"):
    from pydantic_ai import (
        NativeOutput,
        PromptedOutput,
        RunContext,
        ToolOutput,
        exceptions,
        messages,
    )
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.durable_exec import conversation_id_from_run_id
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

__all__ = ["GatewayCapability"]

_RESULTS = messages.ToolReturn | messages.BinaryContent | messages.BinaryImage | messages.ImageUrl

_turn: contextvars.ContextVar[Turn | None] = contextvars.ContextVar(
    "wal_gateway.pydantic_ai.turn", default=None
)


class GatewayCapability(AbstractCapability[Any]):
    """Guards every tool call of the agent that has it in `capabilities=`.

    `principal`, `run` and `approver` are text, or functions of the `RunContext`.
    """

    def __init__(
        self, gateway: Gateway, *, principal: Name = None, run: Name = None, approver: Name = None
    ) -> None:
        self._guard = Conversations(gateway, principal, run, approver)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A gateway cannot be built from an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> "GatewayCapability":
        _warn_of_native(agent.root_capability.get_native_tools())
        warn_unguarded(
            _output_functions(agent.output_type), "If one has an effect, give it @gateway.tool."
        )
        return self

    def get_default_conversation_id(self, run_id: str) -> str | None:
        """Derived as the durable engines derive it, so that it can be told from a chosen one."""
        return _made_up_id(run_id)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        outer = _turn.get()
        if outer is not None and not outer.is_over:
            return await handler()
        token = _turn.set(turn := Turn())
        try:
            return await turn.around(handler(), COOPERATIVE)
        finally:
            _turn.reset(token)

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
        decorated, schema = None, _function_schema(valid.tool)
        if schema is not None and self._guard.guards_itself(schema.function):
            args, kwargs = schema._call_args(valid.validated_args, valid.ctx)
            decorated = Decorated(schema.function, tuple(args), kwargs)
        request = _request(position, call.tool_name, valid.validated_args, valid.ctx, valid.tool)
        answer = Answer(False, denial.answered_by, denial.model_response_str(wrap_if_error=False))
        await record_refusal(self._guard, position, request, decorated, answer, ctx)


@dataclasses.dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Conversations

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        guard = self.guard
        function = getattr(_function_schema(tool), "function", None)

        async def body() -> Any:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def attempt() -> Ending | Replayed:
            return await guard.call(position, request, function, body, _as_it_is, COOPERATIVE)

        async def ask(asked: ApprovalRequired) -> Answer | None:
            was_shown = ctx.tool_call_approved and not asked._is_new
            return Answer(True, ctx._answered_by) if was_shown else None

        try:
            position = await _locate(guard, ctx)
            request = _request(position, name, tool_args, ctx, tool)
            await guard.declare_prompts(position, _prompts(ctx.messages), COOPERATIVE)
            outcome = await guard.asking(position, attempt, ask, ctx, COOPERATIVE)
        except GatewayError as error:
            raise _for_the_loop(error, ctx) from None
        return outcome.recorded if isinstance(outcome, Replayed) else outcome.unwrap()


def _for_the_loop(error: GatewayError, ctx: RunContext[Any]) -> Exception:
    if isinstance(error, ApprovalRequired) and _can_pause(ctx):
        details = {"action_id": error.action_id, "rule": error.rule, "message": str(error)}
        return exceptions.ApprovalRequired({"wal_gateway": details})
    earlier = error.result if isinstance(error, AlreadyDone) else None
    return exceptions.ToolFailed(for_model(error, getattr(earlier, "return_value", None)))


def _can_pause(ctx: RunContext[Any]) -> bool:
    """An agent that was not made to pause would end its run with an error."""
    root, submitter = ctx.root_capability, ctx._live_output_submitter
    if root is not None and root._handles_deferred_tool_calls(ctx):
        return True
    graph = getattr(submitter, "ctx", None)
    return graph is not None and bool(graph.deps.output_schema.allows_deferred_tools)


async def _locate(guard: Conversations, ctx: RunContext[Any]) -> Position:
    given, runs = ctx.conversation_id, {ctx.run_id, *(each.run_id for each in ctx.messages)}
    is_made_up = not given or any(given == _made_up_id(each) for each in runs if each)
    return await guard.locate(
        ctx, given or new_run_id(), COOPERATIVE, anonymous=is_made_up, turn=_turn.get()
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
    described, hints = _function_schema(tool), tool.tool_def.annotations
    return ToolCall(
        name,
        args,
        tool.tool_def.parameters_json_schema,
        f"{ctx.conversation_id}/{place}/{ctx.tool_call_id}",
        result_type=_RESULTS,
        step=f"{ctx.conversation_id}/{place}",
        takes_context=getattr(described, "takes_ctx", False),
        read_only=hints is not None and hints.read_only is True,
        prompt=users_prompt(position, prompt_mark(list(_prompts(ctx.messages)))),
        # Without a function, a toolset of some other kind runs it, such as a connection.
        hidden_input=described is None or inspect.ismethod(getattr(described, "function", None)),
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


def _function_schema(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def _prompts(history: Sequence[messages.ModelMessage]) -> Iterator[str]:
    """What a tool adds for the model comes as a user's part too, beside the tool's result."""
    is_users_turn = True
    for message in history:
        if isinstance(message, messages.ModelResponse):
            is_users_turn = not message.tool_calls
            continue
        for part in message.parts if is_users_turn else ():
            if isinstance(part, messages.UserPromptPart):
                pieces = [part.content] if isinstance(part.content, str) else part.content
                yield from (piece for piece in pieces if isinstance(piece, str))


def _as_it_is(ending: Ending) -> Ending:
    return ending


def _warn_of_native(tools: Sequence[Any]) -> None:
    kinds = (getattr(tool, "kind", "a native tool") for tool in tools)
    # Every agent has that one, and all that it finds is other tools' descriptions.
    names = (kind for kind in kinds if kind != "tool_search")
    warn_unguarded(names, PROVIDER_RUNS_THESE)


def _output_functions(spec: Any) -> Iterator[str]:
    if isinstance(spec, list | tuple):
        for member in spec:
            yield from _output_functions(member)
    elif inspect.isroutine(spec):
        if not hasattr(spec, GUARDED_BY):
            yield f"the output function {spec.__name__}"
    elif isinstance(spec, ToolOutput):
        yield from _output_functions(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _output_functions(spec.outputs)
