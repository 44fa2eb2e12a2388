"""One tool call of a Pydantic AI agent, and the toolset that passes each to the gateway."""

import contextvars
import copy
import dataclasses
import functools
import inspect
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import RunContext, exceptions, messages
from pydantic_ai.durable_exec import conversation_id_from_run_id
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway import threads
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.read_tools import Finder
from wal_gateway.gateway.runs import Position
from wal_gateway.gateway.turns import Turn
from wal_gateway.integrations.consents import Answer, Approver
from wal_gateway.integrations.conversations import Conversations, new_run_id, users_prompt
from wal_gateway.integrations.model_messages import for_model, prompt_mark
from wal_gateway.integrations.pydantic_ai import bypasses, reads
from wal_gateway.integrations.pydantic_ai.prompts import Prompts
from wal_gateway.io_mode import ASYNC

Context = RunContext[Any]

_RESULTS = messages.ToolReturn | messages.BinaryContent | messages.BinaryImage | messages.ImageUrl

# In the metadata of a tool whose calls reach our toolset, and on a deferral that came out of it.
GUARDED = "wal_gateway_guarded"


@dataclasses.dataclass
class AgentRun:
    turn: Turn
    prompts: Prompts
    # Whether another agent wrote its prompt.
    is_delegated: bool


current_run: contextvars.ContextVar[AgentRun] = contextvars.ContextVar(
    "wal_gateway.pydantic_ai.run"
)
threads.carry(current_run)


@dataclasses.dataclass
class GuardedToolset(WrapperToolset[Any]):
    guard: Conversations

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        return {name: _marked(tool) for name, tool in (await super().get_tools(ctx)).items()}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: Context, tool: ToolsetTool[Any]
    ) -> Any:
        call = functools.partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        finder = functools.partial(reads.find, self.wrapped, ctx)
        return await guarded_call(self.guard, name, tool_args, ctx, tool, call, finder)


def _marked(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    marked, described = copy.copy(tool), copy.copy(tool.tool_def)
    marked.tool_def, described.metadata = described, {**(described.metadata or {}), GUARDED: True}
    return marked


async def guarded_call(
    guard: Conversations,
    name: str,
    args: dict[str, Any],
    ctx: Context,
    tool: ToolsetTool[Any],
    call: Callable[[], Awaitable[Any]],
    finder: Finder | None = None,
) -> Any:
    function = getattr(bypasses.function_schema(tool), "function", None)
    # The framework's local stand-ins for native tools work through an agent of their own.
    is_stand_in = str(getattr(function, "__module__", "")).startswith("pydantic_ai.common_tools")

    async def body() -> Any:
        try:
            with bypasses.delegating(None if is_stand_in else guard):
                return await call()
        except exceptions.CallDeferred as deferred:
            setattr(deferred, GUARDED, True)
            raise

    async def attempt() -> Completion | Replayed:
        return await guard.call(position, request, function, body, lambda same: same, ASYNC)

    async def ask(asked: ApprovalRequired) -> Answer | None:
        was_shown = ctx.tool_call_approved and not asked.is_new
        return Answer(True, ctx._answered_by) if was_shown else None

    try:
        position = locate(guard, ctx)
        request = describe_call(position, name, args, ctx, tool)
        request.reads = finder
        await declare_messages(guard, position, ctx)
        outcome = await Approver(guard, position, ctx, ASYNC).asking(attempt, ask)
    except GatewayError as error:
        raise _framework_error(error, ctx) from None
    return outcome.recorded if isinstance(outcome, Replayed) else outcome.unwrap()


async def declare_messages(guard: Conversations, position: Position, ctx: Context) -> None:
    run = this_run(ctx)
    if not run.is_delegated and position.action_id is None:
        await guard.declare_untrusted(position, "message", run.prompts.others(ctx.messages), ASYNC)
        await guard.declare_prompts(position, run.prompts.users, ASYNC)


def this_run(ctx: Context) -> AgentRun:
    """Where `wrap_run` was not passed, as in a durable engine's worker, nothing is trusted."""
    if (run := current_run.get(None)) is None:
        run = AgentRun(Turn(), Prompts(ctx), is_delegated=True)
        run.turn.is_over = True
    return run


def _framework_error(error: GatewayError, ctx: Context) -> Exception:
    if isinstance(error, ApprovalRequired) and _can_pause(ctx):
        details = {"action_id": error.action_id, "rule": error.rule, "message": str(error)}
        return exceptions.ApprovalRequired({"wal_gateway": details})
    earlier = error.result if isinstance(error, AlreadyDone) else None
    return exceptions.ToolFailed(for_model(error, getattr(earlier, "return_value", None)))


def _can_pause(ctx: Context) -> bool:
    """An agent that was not made to pause would end its run with an error."""
    root, schema = ctx.root_capability, bypasses.output_schema(ctx)
    if root is not None and root._handles_deferred_tool_calls(ctx):
        return True
    return schema is not None and bool(schema.allows_deferred_tools)


def locate(guard: Conversations, ctx: Context) -> Position:
    given, runs = ctx.conversation_id, {ctx.run_id, *(each.run_id for each in ctx.messages)}
    is_made_up = not given or any(given == made_up_id(each) for each in runs if each)
    return guard.locate(ctx, given or new_run_id(), anonymous=is_made_up, turn=this_run(ctx).turn)


def made_up_id(run_id: str) -> str | None:
    """None for a run id of the program's own, which other conversations may have too."""
    try:
        return conversation_id_from_run_id(run_id) if uuid.UUID(run_id).version == 7 else None
    except ValueError:
        return None


def describe_call(
    position: Position, name: str, args: Any, ctx: Context, tool: ToolsetTool[Any]
) -> ToolCall:
    place, _ = find_call(ctx, ctx.tool_call_id)
    described, hints = bypasses.function_schema(tool), tool.tool_def.annotations
    run = this_run(ctx)
    return ToolCall(
        name,
        args,
        tool.tool_def.parameters_json_schema,
        f"{ctx.conversation_id}/{place}/{ctx.tool_call_id}",
        result_type=_RESULTS,
        origin=Origin(
            step=f"{ctx.conversation_id}/{place}",
            # Without a function, a toolset of some other kind runs it, and is given the context.
            takes_context=described is None or getattr(described, "takes_ctx", False),
            read_only=hints is not None and hints.read_only is True,
            prompt=users_prompt(
                position, prompt_mark(run.prompts.users), is_subagent=run.is_delegated
            ),
            hidden_input=inspect.ismethod(getattr(described, "function", None)),
        ),
    )


def find_call(ctx: Context, call_id: str | None) -> tuple[str, messages.ToolCallPart | None]:
    """Its message's place too: providers reuse call ids, and trimming a history reuses indexes."""
    for index in reversed(range(len(ctx.messages))):
        message = ctx.messages[index]
        if isinstance(message, messages.ModelResponse):
            for call in message.tool_calls:
                if call.tool_call_id == call_id:
                    return f"{index}/{message.run_id}", call
    return f"{len(ctx.messages)}/{ctx.run_id}", None
