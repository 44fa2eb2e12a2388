"""One function tool. The SDK can pause only before it invokes, so `needs_approval` admits."""

import asyncio
import contextlib
import copy
import functools
import hashlib
import inspect
import json
from collections.abc import Iterator
from typing import Any

import attrs
from agents import FunctionTool, ModelBehaviorError, RunContextWrapper
from agents import tool as sdk
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.function_schema import FuncSchema, function_schema
from agents.run_context import _ApprovalRecord
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments
from pydantic import ValidationError

from wal_gateway.errors import ApprovalRequired, BadArguments, GatewayError
from wal_gateway.gateway.invoke import Ending
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.admitted import Admitted, Decorated, admit, record_refusal
from wal_gateway.integrations.conversations import (
    Answer,
    Conversations,
    PerObject,
    new_run_id,
    users_prompt,
)
from wal_gateway.integrations.core import (
    NOT_RUN,
    PAUSED,
    Replayed,
    ToolCall,
    for_model,
    prompt_mark,
)
from wal_gateway.integrations.openai_agents.sessions import conversation, turn
from wal_gateway.pace import COOPERATIVE

Context = RunContextWrapper[Any]
Admission = Admitted | Replayed | GatewayError

_RESULTS = sdk.ToolOutputText | sdk.ToolOutputImage | sdk.ToolOutputFileContent


@attrs.define
class _Running:
    """One `Runner.run`, with the agents that it uses as tools."""

    run_id: str = attrs.field(factory=new_run_id)
    # By the id of the context's approvals, which each agent has to itself, and the call's id.
    admissions: dict[tuple[int, str], Admission] = attrs.field(factory=dict)
    # By the same id: a name for the model's latest message.
    steps: dict[int, str] = attrs.field(factory=dict)


# By its `Usage`, the one object that all of a run's contexts share.
_running = PerObject(_Running)


def _made_up_run(context: Context) -> str:
    """A resumed state must be in the same run, or it could not prove that an approval is its own.

    Approvals are the one part of a saved state that takes a name of ours. This one allows nothing.
    """
    running = _running[context.usage]
    kept = _ApprovalRecord(rejected=[running.run_id])
    running.run_id = context._approvals.setdefault("wal_gateway.run", kept).rejected[0]
    return running.run_id


def guarded(tool: Any, guard: Conversations) -> Any:
    """A copy, as other agents may share the tool."""
    if not isinstance(tool, FunctionTool):
        return tool
    if isinstance(tool.on_invoke_tool, GuardedInvoker):
        tool = tool.on_invoke_tool.tool
    invoker, made = GuardedInvoker(tool, guard), copy.copy(tool)
    made.on_invoke_tool, made.needs_approval = invoker, invoker.needs_approval
    return made


async def release_unused(context: Context) -> None:
    """Before each message of the model. A guardrail may have stopped an admitted call."""
    admissions = _running[context.usage].admissions
    _running[context.usage].steps[id(context._approvals)] = new_run_id()
    for key in [key for key in admissions if key[0] == id(context._approvals)]:
        if isinstance(admission := admissions.pop(key), Admitted):
            await admission.withdraw()


class GuardedInvoker:
    def __init__(self, tool: FunctionTool, guard: Conversations) -> None:
        self.tool, self._guard = tool, guard
        self._raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
        self._function = getattr(tool, "__wrapped__", None)

    async def needs_approval(self, context: Context, args: dict[str, Any], call_id: str) -> bool:
        admissions, key = _running[context.usage].admissions, (id(context._approvals), call_id)
        is_wanted = self.tool.needs_approval is True
        if callable(self.tool.needs_approval):
            own = await evaluate_function_tool_approval(
                self.tool, context, json.dumps(args), call_id
            )
            is_wanted = own.outcome == "require_approval"
        admission = admissions.pop(key, None) or await self._admit(context, args, call_id)
        if isinstance(admission, ApprovalRequired):
            return True
        if isinstance(admission, Admitted):
            if is_wanted:
                await admission.withdraw()
                return True
            task, held = asyncio.current_task(), admission
            assert task is not None
            task.add_done_callback(lambda _: held.release())
        admissions[key] = admission
        return False

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        call_id, admissions = context.tool_call_id, _running[context.usage].admissions
        admission = admissions.pop((id(context._approvals), call_id), None) or await self._admit(
            context, parse_function_tool_arguments(arguments), call_id
        )
        if isinstance(admission, Replayed):
            return admission.recorded
        if isinstance(admission, GatewayError):
            return _as_error(context, admission)
        try:
            ending = await admission.run(
                lambda: self._raising.on_invoke_tool(context, arguments),
                functools.partial(self._interpret, context),
            )
        except GatewayError as error:
            return _as_error(context, error)
        if isinstance(ending.error, Exception):
            text = await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=self.tool, context=context, error=ending.error
            )
            if text is not None:
                return text
        return ending.unwrap()

    async def record_rejection(self, context: Context, call_id: str, arguments: str) -> None:
        name = self.tool.qualified_name
        if context.is_tool_approved(name, call_id) is not False:
            return
        args = parse_function_tool_arguments(arguments)
        if args is None or not self._is_answered_alone(context):
            return
        with contextlib.suppress(GatewayError):
            position, request, decorated = await self._prepare(context, args, call_id)
            answer = Answer(False, reason=context.get_rejection_message(name, call_id))
            await record_refusal(self._guard, position, request, decorated, answer, context)

    async def _admit(self, context: Context, args: Any, call_id: str) -> Admission:
        async def ask(asked: ApprovalRequired) -> Answer | None:
            said_yes = context.is_tool_approved(self.tool.qualified_name, call_id)
            is_clear = said_yes and not asked._is_new and self._is_answered_alone(context)
            return Answer(True) if is_clear else None

        try:
            position, request, decorated = await self._prepare(context, args, call_id)
            attempt = functools.partial(admit, self._guard, position, request, decorated)
            return await self._guard.asking(position, attempt, ask, context, COOPERATIVE)
        except GatewayError as error:
            return error

    def _is_answered_alone(self, context: Context) -> bool:
        """After `always_approve`, nobody looks at a call, so that is no answer to its request."""
        return context.is_tool_approved(self.tool.qualified_name, "no such call") is None

    async def _prepare(
        self, context: Context, args: Any, call_id: str
    ) -> tuple[Position, ToolCall, Decorated | None]:
        guard, name, prompts = self._guard, self.tool.qualified_name, list(_prompts(context))
        if args is None:
            raise BadArguments(f"{name} did not run: its arguments are not a JSON object.")
        own_run = conversation.get() or _made_up_run(context)
        position = await guard.locate(
            context, own_run, COOPERATIVE, anonymous=not conversation.get(), turn=turn.get()
        )
        # A run's own context is a ToolContext only in an agent tool, whose prompt a model wrote.
        if not isinstance(context, ToolContext):
            await guard.declare_prompts(position, prompts, COOPERATIVE)
        # Some providers reuse call ids from one turn of a conversation to the next.
        last = hashlib.sha256(ascii(prompts[-1:]).encode()).hexdigest()[:16]
        step = f"{conversation.get()}/{position.action_id}/{len(context.turn_input)}/{last}"
        request = ToolCall(
            name,
            args,
            self.tool.params_json_schema,
            f"{step}/{call_id}",
            result_type=_RESULTS,
            step=_running[context.usage].steps.get(id(context._approvals), step),
            # A tool that was not made from a function is always given the context.
            takes_context=self._function is None or self._schema.takes_context,
            prompt=users_prompt(position, prompt_mark(prompts)),
            hidden_input=inspect.ismethod(self._function),
        )
        return position, request, self._decorated(context, args)

    def _decorated(self, context: Context, given: dict[str, Any]) -> Decorated | None:
        if not self._guard.guards_itself(self._function):
            return None
        try:
            args, kwargs = self._schema.to_call_args(self._schema.params_pydantic_model(**given))
        except ValidationError as error:
            fields = ", ".join(".".join(map(str, each["loc"])) for each in error.errors())
            raise BadArguments(
                f"{self.tool.name} did not run: these arguments do not fit its schema: {fields}."
            ) from None
        first = [context] if self._schema.takes_context else []
        return Decorated(self._function, (*first, *args), kwargs)

    @functools.cached_property
    def _schema(self) -> FuncSchema:
        assert self._function is not None
        strict = self.tool.strict_json_schema
        return function_schema(self._function, use_docstring_info=False, strict_json_schema=strict)

    def _interpret(self, context: ToolContext[Any], ending: Ending) -> Ending:
        error = ending.error
        if isinstance(error, ModelBehaviorError) and _is_from_parsing(error):
            return NOT_RUN
        if error is None and self.tool._is_agent_tool and context.tool_call is not None:
            scope = get_agent_tool_state_scope(context)
            nested = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            if getattr(nested, "interruptions", None):
                return PAUSED
        return ending


def _is_from_parsing(error: BaseException) -> bool:
    frame = error.__traceback__
    while frame is not None and frame.tb_frame.f_code.co_name != "_on_invoke_tool_impl":
        frame = frame.tb_next
    inner = frame and frame.tb_next
    return inner is not None and inner.tb_frame.f_code.co_name == "_prepare_arguments"


def _as_error(context: ToolContext[Any], error: GatewayError) -> str:
    setattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)  # exempts it from an output schema
    return for_model(error)


def _prompts(context: Context) -> Iterator[str]:
    item: Any
    for item in context.turn_input:
        if item.get("role") == "user":
            content = item["content"]
            parts = [{"text": content}] if isinstance(content, str) else content
            yield from (part["text"] for part in parts if "text" in part)
