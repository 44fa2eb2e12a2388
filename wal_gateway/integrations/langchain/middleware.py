"""The hook around each tool call."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import attrs
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest, _get_all_injected_args
from langgraph.types import Command

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.read_tools import Read
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations import provider_tools
from wal_gateway.integrations.consents import Approver, with_objection
from wal_gateway.integrations.conversations import (
    Attributes,
    Conversations,
    Name,
    PerObject,
    new_run_id,
    users_prompt,
)
from wal_gateway.integrations.langchain import bypasses, messages, prompts, reads
from wal_gateway.integrations.langchain.pauses import Pause
from wal_gateway.integrations.langchain.turns import STEP, Invocation, notice_invocations, turn_of
from wal_gateway.integrations.langchain.watch import Watch
from wal_gateway.integrations.model_messages import declined, for_model
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync

Result = ToolMessage | Command[Any]


class GatewayMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool call. Put it last in `middleware=`, so that it sees the final arguments.

    `principal`, `run` and `approver` are text, or functions of the call's `ToolRuntime`.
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
        super().__init__()
        self._guard = Conversations(
            gateway,
            principal,
            run,
            approver,
            attributes=attributes,
            trust_prompts=trust_prompts,
            unguarded=unguarded,
        )
        self._threadless = PerObject(lambda _: new_run_id())
        self._takes_context = PerObject(_takes_context)
        self._authors = prompts.Authors()
        notice_invocations()
        bypasses.notice_bypasses()

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        result: Result = run_sync(self._wrap(request, handler, SYNC)).unwrap()
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        result: Result = (await self._wrap(request, handler, ASYNC)).unwrap()
        return result

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self._before_model(request)
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        self._before_model(request)
        return await handler(request)

    def _before_model(self, request: ModelRequest[Any]) -> None:
        """A middleware first sees an agent's tools here, before the model can use any."""
        config, model = get_config(), request.model
        bound = (getattr(model, name, None) for name in ("kwargs", "model_kwargs"))
        places = ({"tools": request.tools}, request.model_settings, vars(model), *bound)
        self._guard.refuse_unguarded(
            tool for place in places for tool in provider_tools.in_settings(place)
        )
        for tool in request.tools:
            if isinstance(tool, BaseTool):
                finder = functools.partial(self._find_read, [tool], SYNC)
                function = _function(tool, SYNC) or _function(tool, ASYNC)
                self._guard.registry.reads.share(tool.name, function, finder)
        turn, step = turn_of(config), config["metadata"][STEP]
        bypasses.cover(turn, step, self._guard)
        if turn is not None:
            prompts.mark_others(messages.history(request.state), turn.words, config["configurable"])

    def _find_read(self, tools: Sequence[Any], io_mode: IOMode, name: str) -> Read | None:
        """Only a graph can give a tool its state or its configuration."""
        plain = [t for t in tools if isinstance(t, BaseTool) and not self._takes_context[t]]
        return reads.find(plain, not io_mode.blocking, name)

    async def _declare(
        self, position: Position, request: ToolCallRequest, turn: Invocation, io_mode: IOMode
    ) -> None:
        history, settings = messages.history(request.state), request.runtime.config["configurable"]
        prompts.mark_others(history, turn.words, settings)
        own = settings if turn.is_in_own_thread(_step_of(request)) else {}
        users, others = await self._authors.sort(history, turn.words, own, io_mode)
        await self._guard.declare_untrusted(position, "message", others, io_mode)
        await self._guard.declare_prompts(position, users, io_mode)

    async def _wrap(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any], io_mode: IOMode
    ) -> Completion:
        guard, runtime, call, tool = self._guard, request.runtime, request.tool_call, request.tool
        history, pause, objection = messages.history(request.state), Pause(request), None
        thread, is_made_up = self._thread(runtime)
        function, prompts = _function(tool, io_mode), list(messages.from_user(history))
        place = f"{thread}/{messages.place_of(call, history)}"
        made = ToolCall(
            call["name"],
            call["args"],
            _schema(tool),
            f"{place}/{call['id']}",
            origin=Origin(
                takes_context=tool is not None and self._takes_context[tool],
                read_only=tool is not None and _is_read_only(tool),
                hidden_input=inspect.ismethod(function),
            ),
            reads=functools.partial(self._find_read, runtime.tools, io_mode),
        )
        may_run_again = functools.partial(guard.may_run_again, made)
        watch = Watch(guard, request, None if guard.guards_itself(function) else may_run_again)

        def body() -> Any:
            return handler(watch.request())

        async def attempt() -> Completion | Replayed:
            with bypasses.calling(guard, step):
                return await guard.call(position, made, function, body, watch.interpret, io_mode)

        step = _step_of(request)
        turn, is_subagent = turn_of(runtime.config), bypasses.is_inside_a_tool(step)
        bypasses.cover(turn, step, guard)
        try:
            position = guard.locate(runtime, thread, anonymous=is_made_up, turn=turn)
            prompt = users_prompt(position, messages.mark(prompts), is_subagent=is_subagent)
            made.origin = attrs.evolve(made.origin, step=place, prompt=prompt)
            if turn is not None and not is_subagent and position.action_id is None:
                await self._declare(position, request, turn, io_mode)
            if given := await pause.answer(io_mode):
                action_id, answer = given
                approver = Approver(guard, position, runtime, io_mode)
                if not answer.approved:
                    await approver.decline(action_id, answer, attempt)
                    raise declined(action_id, reason=answer.reason)
                objection = await approver.record(action_id, answer)
            outcome = await attempt()
        except GatewayError as error:
            if isinstance(error, ApprovalRequired) and pause.is_possible:
                return Completion(error=pause.interrupt(with_objection(error, objection)))
            earlier = messages.quotable(error.result) if isinstance(error, AlreadyDone) else None
            return Completion(messages.answer_to(call, for_model(error, earlier), status="error"))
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


def _step_of(request: ToolCallRequest) -> str:
    return info.checkpoint_ns if (info := request.runtime.execution_info) else ""


def _takes_context(tool: BaseTool) -> bool:
    injected = _get_all_injected_args(tool)
    functions = (_function(tool, io_mode) for io_mode in (SYNC, ASYNC))
    takes_config = any(_get_runnable_config_param(each) for each in functions if each)
    is_injected = injected.all_injected_keys or injected.runtime or tool._injected_args_keys
    return bool(is_injected or takes_config)


def _is_read_only(tool: BaseTool) -> bool:
    """As `langchain.mcp` keeps a server's hint, or as `langchain-mcp-adapters` does."""
    hints = member(tool.metadata, "mcp", "tool", "annotations") or tool.metadata
    return any(member(hints, name) is True for name in ("read_only_hint", "readOnlyHint"))


def _schema(tool: BaseTool | None) -> dict[str, Any] | None:
    schema: Any = tool and tool.tool_call_schema
    if schema is None or isinstance(schema, dict):
        return schema
    described: dict[str, Any] = (getattr(schema, "model_json_schema", None) or schema.schema)()
    return described


def _function(tool: BaseTool | None, io_mode: IOMode) -> Any:
    """The user's function that this call will reach."""
    if tool is None:
        return None
    if hasattr(tool, "func"):
        return (not io_mode.blocking and getattr(tool, "coroutine", None)) or tool.func
    return tool._run if io_mode.blocking or type(tool)._arun is BaseTool._arun else tool._arun
