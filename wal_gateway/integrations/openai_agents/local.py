"""The tools that are no functions but run in this process: shells, patches, custom and computer."""

import copy
import dataclasses
import inspect
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import attrs
from agents import AsyncComputer, ComputerTool, ShellResult
from agents import tool as sdk
from agents.editor import ApplyPatchOperation, ApplyPatchResult
from agents.run_internal import tool_execution
from agents.run_internal.tool_actions import ComputerAction
from agents.sandbox.capabilities.tools import SandboxApplyPatchTool
from agents.util._approvals import evaluate_needs_approval_setting

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, ErrorResult, Interpret
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.conversations import Conversations, new_run_id
from wal_gateway.integrations.model_messages import for_model
from wal_gateway.integrations.openai_agents.calls import CALLS, Calls
from wal_gateway.integrations.openai_agents.running import Context


class Refusal(Exception):
    """The SDK gives a model the text of what such a tool raises."""


def guarded_local(tool: Any, guard: Conversations) -> Any | None:
    """A guarded copy, or None if the tool does not run here."""
    calls: Calls
    made = copy.copy(tool)
    if isinstance(tool, sdk.ShellTool) and tool.executor is not None:
        calls = shell = _Shell(tool, tool.name, guard)
        made.executor, made.needs_approval = shell.execute, shell.needs_approval
    elif isinstance(tool, sdk.LocalShellTool):
        calls = local_shell = _LocalShell(tool, tool.name, guard)
        made.executor = local_shell.execute
    elif isinstance(tool, sdk.ApplyPatchTool):
        calls = patch = _Patch(tool, tool.name, guard)
        made.editor, made.needs_approval = patch, patch.needs_approval
    elif isinstance(tool, sdk.CustomTool):
        calls = custom = _Custom(tool, tool.name, guard)
        made.on_invoke_tool = custom.invoke
        made.runtime_needs_approval = lambda: custom.needs_approval
    elif isinstance(tool, ComputerTool):
        calls = computer = _ComputerCalls(tool, "computer", guard)
        made = dataclasses.replace(tool, computer=computer.connect)
    else:
        return None
    setattr(made, CALLS, calls)
    return made


async def _awaited(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


class _Local(Calls):
    def request(self, args: Any) -> ToolCall:
        request = super().request(args)
        request.result_type = ShellResult | ApplyPatchResult
        return request

    async def pause(self, own: Any, context: Context, given: Any, args: Any, call_id: str) -> bool:
        is_wanted = await evaluate_needs_approval_setting(own, context, given, call_id)
        return await self.must_pause(context, args, call_id, is_wanted)

    async def result(
        self,
        context: Context,
        args: Any,
        call_id: str,
        body: Callable[[], Any],
        interpret: Interpret = lambda completion: completion,
    ) -> Any:
        try:
            completion = await self.run(context, args, call_id, lambda: _awaited(body), interpret)
        except GatewayError as error:
            raise Refusal(for_model(error)) from None
        return completion.unwrap()


class _Shell(_Local):
    item_type = "shell_call"

    def arguments_in(self, item: dict[str, Any], context: Context) -> Iterator[Any]:
        yield {"commands": tool_execution.coerce_shell_call(item).action.commands}

    async def needs_approval(self, context: Context, action: Any, call_id: str) -> bool:
        args = {"commands": action.commands}
        return await self.pause(self.tool.needs_approval, context, action, args, call_id)

    async def execute(self, request: sdk.ShellCommandRequest) -> Any:
        def interpret(completion: Completion) -> Completion:
            outputs = completion.value.output if isinstance(completion.value, ShellResult) else []
            if any(getattr(each, "status", None) == "timeout" for each in outputs):
                return Completion(error=TimeoutError("A command timed out."))
            return completion

        context, call = request.ctx_wrapper, request.data
        args, body = {"commands": call.action.commands}, partial(self.tool.executor, request)
        return await self.result(context, args, call.call_id, body, interpret)


class _LocalShell(_Local):
    async def execute(self, request: sdk.LocalShellCommandRequest) -> Any:
        args = request.data.action.model_dump(exclude={"type", "timeout_ms"})
        args["command"] = shlex.join(args["command"])  # one line, as the `command` matcher reads
        body = partial(self.tool.executor, request)
        try:
            return await self.result(request.ctx_wrapper, args, request.data.call_id, body)
        except Refusal as refusal:  # here the SDK would end the run
            return str(refusal)


class _Patch(_Local):
    """It is also the tool's editor."""

    item_type = "apply_patch_call"
    has_parts = True

    def arguments_in(self, item: dict[str, Any], context: Context) -> Iterator[Any]:
        operations = tool_execution.coerce_apply_patch_operations(item, context_wrapper=context)
        return map(_arguments_of, operations)

    async def needs_approval(
        self, context: Context, operation: ApplyPatchOperation, call_id: str
    ) -> bool:
        args = _arguments_of(operation)
        return await self.pause(self.tool.needs_approval, context, operation, args, call_id)

    async def _edit(self, operation: ApplyPatchOperation) -> Any:
        def interpret(completion: Completion) -> Completion:
            result = tool_execution.normalize_apply_patch_result(completion.value)
            if result is not None and result.status == "failed":
                return Completion(error=ErrorResult(result.output))
            return completion

        assert operation.ctx_wrapper is not None
        return await self.result(
            operation.ctx_wrapper,
            _arguments_of(operation),
            operation.call_id or new_run_id(),
            lambda: getattr(self.tool.editor, operation.type)(operation),
            interpret,
        )

    create_file = update_file = delete_file = _edit


def _arguments_of(operation: ApplyPatchOperation) -> dict[str, Any]:
    return {"type": operation.type, "paths": _paths(operation), "diff": operation.diff}


def _paths(operation: ApplyPatchOperation) -> list[str]:
    """One argument for both, so that a rule on paths cannot miss where a file is moved to."""
    return [operation.path, *filter(None, [operation.move_to])]


class _Custom(_Local):
    item_type = "custom_tool_call"

    def arguments_in(self, item: dict[str, Any], context: Context) -> Iterator[Any]:
        yield self._arguments(item["input"])

    async def needs_approval(self, context: Context, input: str, call_id: str) -> bool:
        own = self.tool.runtime_needs_approval()
        return await self.pause(own, context, input, self._arguments(input), call_id)

    async def invoke(self, context: Any, input: str) -> Any:
        args = self._arguments(input)
        return await self.result(
            context,
            args,
            context.tool_call_id,
            lambda: self.tool.on_invoke_tool(context, input),
            lambda completion: NOT_RUN if args.get("paths") == [] else completion,
        )

    def _arguments(self, input: str) -> dict[str, Any]:
        if not isinstance(self.tool, SandboxApplyPatchTool):
            return {"input": input}
        try:
            operations = self.tool.parse_custom_input(input)
        except ValueError:  # the tool will say the same to the model, before it changes anything
            operations = []
        return {"input": input, "paths": [path for each in operations for path in _paths(each)]}


class _ComputerCalls(Calls):
    def request(self, args: Any) -> ToolCall:
        action, given = args
        request = super().request(given)
        request.name = f"computer.{action}"
        # Each is a step of its own, as one message may well press a key twice.
        request.origin = attrs.evolve(
            request.origin, read_only=action in ("screenshot", "wait"), step=new_run_id()
        )
        return request

    async def connect(self, *, run_context: Context) -> AsyncComputer:
        computer = await sdk.resolve_computer(tool=self.tool, run_context=run_context)
        return _Computer(self, computer, run_context)


def _action(name: str, *parameters: str) -> Any:
    async def act(self: "_Computer", *args: Any, **kwargs: Any) -> Any:
        method = getattr(self.own, name)
        kwargs = ComputerAction._filter_supported_kwargs(
            method_name=name, method=method, kwargs=kwargs
        )
        given = dict(zip(parameters, args, strict=True)) | kwargs
        completion = await self.calls.run(
            self.context, (name, given), new_run_id(), lambda: _awaited(method, *args, **kwargs)
        )
        return completion.unwrap()

    return act


class _Computer(AsyncComputer):
    """A refusal ends the run, since all that the model can be given is a screenshot."""

    def __init__(self, calls: Calls, own: Any, context: Context) -> None:
        self.calls, self.own, self.context = calls, own, context

    @property
    def environment(self) -> Any:
        return self.own.environment

    @property
    def dimensions(self) -> Any:
        return self.own.dimensions

    click = _action("click", "x", "y", "button")
    double_click = _action("double_click", "x", "y")
    drag = _action("drag", "path")
    keypress = _action("keypress", "keys")
    move = _action("move", "x", "y")
    screenshot = _action("screenshot")
    scroll = _action("scroll", "x", "y", "scroll_x", "scroll_y")
    type = _action("type", "text")
    wait = _action("wait")
