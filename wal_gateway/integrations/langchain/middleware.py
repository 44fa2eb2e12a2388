"""The hook around each tool call."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.errors import ParentCommand
from langgraph.prebuilt.tool_node import (
    ToolCallRequest,
    ToolInvocationError,
    _get_all_injected_args,
)
from langgraph.types import Command

from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Ending
from wal_gateway.integrations.conversations import (
    PROVIDER_RUNS_THESE,
    Conversations,
    Name,
    PerObject,
    new_run_id,
    users_prompt,
    warn_unguarded,
    with_objection,
)
from wal_gateway.integrations.core import (
    NOT_RUN,
    ErrorResult,
    Replayed,
    ToolCall,
    declined,
    for_model,
)
from wal_gateway.integrations.langchain import messages
from wal_gateway.integrations.langchain.pauses import Pause
from wal_gateway.integrations.langchain.turns import notice_invocations, turn_of
from wal_gateway.pace import BLOCKING, COOPERATIVE, Pace, run_blocking

Result = ToolMessage | Command[Any]


class GatewayMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool call. Put it last in `middleware=`, so that it sees the final arguments.

    `principal`, `run` and `approver` are text, or functions of the call's `ToolRuntime`.
    """

    def __init__(
        self, gateway: Gateway, *, principal: Name = None, run: Name = None, approver: Name = None
    ) -> None:
        super().__init__()
        self._guard = Conversations(gateway, principal, run, approver)
        self._threadless = PerObject(new_run_id)
        self._context_takers: PerObject[list[bool]] = PerObject(list)
        self._warned_of: set[str] = set()
        notice_invocations()

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        result: Result = run_blocking(self._wrap(request, handler, BLOCKING)).unwrap()
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        result: Result = (await self._wrap(request, handler, COOPERATIVE)).unwrap()
        return result

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self._warn_of_built_ins(request)
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        self._warn_of_built_ins(request)
        return await handler(request)

    def _warn_of_built_ins(self, request: ModelRequest[Any]) -> None:
        """A middleware first sees an agent's tools here, before the model can use any."""
        built_in = (tool for tool in request.tools if isinstance(tool, dict))
        names = {str(tool.get("name") or tool.get("type") or list(tool)) for tool in built_in}
        new, self._warned_of = names - self._warned_of, names | self._warned_of
        warn_unguarded(sorted(new), PROVIDER_RUNS_THESE)

    async def _wrap(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any], pace: Pace
    ) -> Ending:
        guard, runtime, call, tool = self._guard, request.runtime, request.tool_call, request.tool
        history, pause, objection = messages.history(request.state), Pause(request), None
        thread, is_made_up = self._thread(runtime)
        function, said = _function(tool, pace), list(messages.from_user(history))
        made = ToolCall(
            call["name"],
            call["args"],
            _schema(tool),
            f"{thread}/{messages.place_of(call, history)}/{call['id']}",
            takes_context=tool is not None and self._takes_context(tool),
            read_only=tool is not None and _is_read_only(tool),
            hidden_input=inspect.ismethod(function),
        )
        may_run_again = functools.partial(guard.may_run_again, made)
        watch = _Watch(tool, None if guard.guards_itself(function) else may_run_again)

        async def attempt() -> Ending | Replayed:
            return await guard.call(
                position,
                made,
                function,
                lambda: handler(watch.put_on(request)),
                watch.interpret,
                pace,
            )

        try:
            turn, is_subagent = turn_of(runtime), _is_inside_a_tool(runtime)
            position = await guard.locate(runtime, thread, pace, anonymous=is_made_up, turn=turn)
            made.step = f"{thread}/{messages.place_of(call, history)}"
            made.prompt = users_prompt(position, messages.mark(said), is_subagent=is_subagent)
            if not is_subagent:
                await guard.declare_prompts(position, (each.text for each in said), pace)
            if given := await pause.answer(pace):
                action_id, answer = given
                if not answer.approved:
                    await guard.decline(position, action_id, answer, attempt, runtime, pace)
                    raise declined(action_id, reason=answer.reason)
                objection = await guard.record_answer(position, action_id, answer, runtime, pace)
            outcome = await attempt()
        except GatewayError as error:
            if isinstance(error, ApprovalRequired) and pause.is_possible:
                return Ending(error=pause.interrupt(with_objection(error, objection)))
            earlier = messages.quotable(error.result) if isinstance(error, AlreadyDone) else None
            return Ending(messages.answer_to(call, for_model(error, earlier), status="error"))
        if isinstance(outcome, Replayed):
            return messages.replay(outcome.recorded, call)
        return outcome

    def _thread(self, runtime: Any) -> tuple[str, bool]:
        """Its id, and whether that was made up here."""
        info = runtime.execution_info
        if info is None:
            return new_run_id(), True
        if info.thread_id is not None:
            return str(info.thread_id), False
        return self._threadless[runtime.stream_writer], True  # each invocation makes its own

    def _takes_context(self, tool: BaseTool) -> bool:
        if not (known := self._context_takers[tool]):
            injected = _get_all_injected_args(tool)
            functions = (_function(tool, pace) for pace in (BLOCKING, COOPERATIVE))
            takes_config = any(_get_runnable_config_param(each) for each in functions if each)
            is_injected = injected.all_injected_keys or injected.runtime or tool._injected_args_keys
            known.append(bool(is_injected or takes_config))
        return known[0]


def _is_read_only(tool: BaseTool) -> bool:
    """As `langchain.mcp` keeps a server's hint, or as `langchain-mcp-adapters` does."""
    hints = member(tool.metadata, "mcp", "tool", "annotations") or tool.metadata
    return any(member(hints, name) is True for name in ("read_only_hint", "readOnlyHint"))


def _is_inside_a_tool(runtime: Any) -> bool:
    """Even one of an agent that is not guarded."""
    outer = runtime.execution_info.checkpoint_ns.split("|")[:-1] if runtime.execution_info else []
    return any(step.startswith("tools:") for step in outer)


def _schema(tool: BaseTool | None) -> dict[str, Any] | None:
    schema: Any = tool and tool.tool_call_schema
    if schema is None or isinstance(schema, dict):
        return schema
    described: dict[str, Any] = (getattr(schema, "model_json_schema", None) or schema.schema)()
    return described


def _function(tool: BaseTool | None, pace: Pace) -> Any:
    """The user's function that this call will reach."""
    if tool is None:
        return None
    if hasattr(tool, "func"):
        return (not pace.blocking and getattr(tool, "coroutine", None)) or tool.func
    return tool._run if pace.blocking or type(tool)._arun is BaseTool._arun else tool._arun


def _always_enters(tool: BaseTool) -> bool:
    """A class that replaces these methods may do its work where `_Watch` cannot see."""
    return all(
        getattr(type(tool), method).__module__.startswith("langchain_core.")
        for method in ("invoke", "ainvoke", "run", "arun")
    )


class _Watch:
    """Sees the tool's own exception, which the tool or its node may turn into a message.

    It also stops a retrying middleware that stands after ours from repeating a write unseen.
    """

    def __init__(
        self,
        tool: BaseTool | None,
        may_run_again: Callable[[BaseException, Pace], Coroutine[Any, Any, bool]] | None,
    ) -> None:
        self._tool, self._may_run_again = tool, may_run_again
        self._entered = False
        self._error: BaseException | None = None

    def put_on(self, request: ToolCallRequest) -> ToolCallRequest:
        if (tool := self._tool) is None:
            return request

        @functools.wraps(tool._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            run_blocking(self._stop_repeat(BLOCKING))
            with self:
                return tool._run(*args, **kwargs)

        @functools.wraps(tool._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            await self._stop_repeat(COOPERATIVE)
            with self:
                return await tool._arun(*args, **kwargs)

        _ = tool._injected_args_keys  # cached before the copy, or each copy would work it out
        watched = tool.model_copy()
        watched.__dict__.update(_run=run, _arun=arun)
        return request.override(tool=watched)

    async def _stop_repeat(self, pace: Pace) -> None:
        error, may_run_again = self._error, self._may_run_again
        if error is not None and may_run_again and not await may_run_again(error, pace):
            raise error

    def __enter__(self) -> None:
        self._entered = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._error = error

    def interpret(self, ending: Ending) -> Ending:
        error, value = self._error or ending.error, ending.value
        if isinstance(error, ParentCommand):
            return Ending(messages.recordable(error))
        if error is None and not (isinstance(value, ToolMessage) and value.status == "error"):
            return Ending(messages.recordable(value))
        if isinstance(error, ToolInvocationError) and not self._entered:
            return NOT_RUN
        if error is None and self._was_turned_away(value):
            return NOT_RUN
        return Ending(error=error or ErrorResult(value.text))

    def _was_turned_away(self, message: ToolMessage) -> bool:
        if self._tool is None:  # an inner middleware may have supplied one, so ask who answered
            return message.text.startswith(f"Error: {message.name} is not a valid tool")
        return not self._entered and _always_enters(self._tool)
