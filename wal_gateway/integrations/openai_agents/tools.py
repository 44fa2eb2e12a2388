"""Function tools, which is also what the SDK makes of MCP servers' tools and of a sandbox's."""

import contextvars
import copy
import functools
import inspect
import json
from collections.abc import Iterator
from typing import Any

from agents import FunctionTool, ModelBehaviorError
from agents import tool as sdk
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.function_schema import FuncSchema, function_schema
from agents.sandbox.capabilities.tools import ExecCommandTool
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments
from pydantic import ValidationError

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import BadArguments, GatewayError
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, PAUSED, ErrorResult, GoesOn
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.read_tools import Read
from wal_gateway.integrations.conversations import Conversations, with_variable
from wal_gateway.integrations.mcp_results import data_of
from wal_gateway.integrations.model_messages import as_text, for_model
from wal_gateway.integrations.openai_agents import commands
from wal_gateway.integrations.openai_agents.calls import CALLS, Calls, calls_of
from wal_gateway.integrations.openai_agents.running import Context

_RESULTS = sdk.ToolOutputText | sdk.ToolOutputImage | sdk.ToolOutputFileContent

# For the call under way: whether each answer of its MCP server had `isError`.
_mcp_errors: contextvars.ContextVar[list[bool]] = contextvars.ContextVar("wal_gateway.mcp_errors")


def guarded_function(tool: FunctionTool, guard: Conversations) -> FunctionTool:
    inner, asker = tool.on_invoke_tool, getattr(tool.needs_approval, "__self__", None)
    if isinstance(inner, FunctionCalls) and inner is asker and inner.fits(tool, guard):
        return tool
    if isinstance(inner, FunctionCalls) or isinstance(asker, FunctionCalls):
        tool = copy.copy(tool)  # it keeps what was changed since it was guarded
        if isinstance(inner, FunctionCalls):
            tool.on_invoke_tool = inner.tool.on_invoke_tool
        if isinstance(asker, FunctionCalls):
            tool.needs_approval = asker.tool.needs_approval
    calls, made = FunctionCalls(tool, guard), copy.copy(tool)
    made.on_invoke_tool, made.needs_approval = calls, calls.needs_approval
    setattr(made, CALLS, calls)
    return made


class FunctionCalls(Calls):
    item_type = "function_call"
    tool: FunctionTool

    def __init__(self, tool: FunctionTool, guard: Conversations) -> None:
        super().__init__(tool, tool.qualified_name, guard)
        self._raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
        self._function = getattr(tool, "__wrapped__", None)
        server: Any = tool._mcp_server_ref and tool._mcp_server_ref()
        if server is not None and not isinstance(server.call_tool, _ErrorRecorder):
            server.call_tool = _ErrorRecorder(server.call_tool)
        guard.registry.reads.share(self.name, self._function, lambda _: self.as_read(None))

    def as_read(self, context: Context | None) -> Read | None:
        if context is None and self._schema.takes_context:
            return None
        return functools.partial(self._read, context and context.context)

    async def _read(self, own_context: Any, args: dict[str, Any]) -> Any:
        text, mcp_errors = json.dumps(args, default=str), list[bool]()
        context = ToolContext(
            own_context, tool_name=self.tool.name, tool_call_id="reconcile", tool_arguments=text
        )
        with with_variable(_mcp_errors, mcp_errors):
            result = await self._raising.on_invoke_tool(context, text)
        if (seen := self._interpret(context, args, mcp_errors, Completion(result))) is NOT_RUN:
            raise ValueError(result)
        if isinstance(result := seen.unwrap(), GoesOn):
            raise TimeoutError("The command has not ended.")
        if self.tool._mcp_tool_binding is None or isinstance(result, str):
            return result
        return data_of(None, result if isinstance(result, list) else [result])

    def fits(self, tool: FunctionTool, guard: Conversations) -> bool:
        return self.guard is guard and calls_of(tool) is self and tool.qualified_name == self.name

    async def needs_approval(self, context: Context, args: dict[str, Any], call_id: str) -> bool:
        is_wanted = self.tool.needs_approval is True
        if callable(self.tool.needs_approval):
            own = await evaluate_function_tool_approval(
                self.tool, context, json.dumps(args), call_id
            )
            is_wanted = own.outcome == "require_approval"
        return await self.must_pause(context, args, call_id, is_wanted)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        outer = vars(context).setdefault(CALLS, self)
        if outer is not self and calls_of(outer.tool) is self:  # it was wrapped and guarded again
            return await self._raising.on_invoke_tool(context, arguments)
        mcp_errors: list[bool] = []
        args = parse_function_tool_arguments(arguments)
        token = _mcp_errors.set(mcp_errors)
        try:
            completion = await self.run(
                context,
                args,
                context.tool_call_id,
                lambda: self._raising.on_invoke_tool(context, arguments),
                functools.partial(self._interpret, context, args, mcp_errors),
            )
        except GatewayError as error:
            # This exempts the text from an output schema.
            setattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)
            return for_model(error)
        finally:
            _mcp_errors.reset(token)
        await commands.notice_exit(self.tool, arguments, completion)
        if isinstance(completion.error, Exception):
            text = await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=self.tool, context=context, error=completion.error
            )
            if text is not None:
                return text
        return completion.unwrap()

    def arguments_in(self, item: dict[str, Any], context: Context) -> Iterator[Any]:
        yield parse_function_tool_arguments(item["arguments"])

    def request(self, args: Any) -> ToolCall:
        tool = self.tool
        is_elsewhere = tool._mcp_tool_binding is not None or hasattr(tool, "workspace_scope")
        return ToolCall(
            self.name,
            args,
            tool.params_json_schema,
            working_directory=None if is_elsewhere else ".",
            result_type=_RESULTS,
            compare=commands.COMPARED if isinstance(tool, ExecCommandTool) else None,
            origin=Origin(
                # A tool that was not made from a function is always given the context.
                takes_context=self._function is None or self._schema.takes_context,
                read_only=getattr(tool._mcp_annotations, "read_only_hint", None) is True,
                hidden_input=inspect.ismethod(self._function),
            ),
        )

    def decorated(self, context: Context, args: Any) -> Decorated | None:
        if not self.guard.guards_itself(self._function):
            return None
        try:
            given, kwargs = self._schema.to_call_args(self._schema.params_pydantic_model(**args))
        except ValidationError as error:
            fields = ", ".join(".".join(map(str, each["loc"])) for each in error.errors())
            raise BadArguments(
                f"{self.tool.name} did not run: these arguments do not fit its schema: {fields}."
            ) from None
        first = [context] if self._schema.takes_context else []
        return Decorated(self._function, (*first, *given), kwargs)

    @functools.cached_property
    def _schema(self) -> FuncSchema:
        assert self._function is not None
        strict = self.tool.strict_json_schema
        return function_schema(self._function, use_docstring_info=False, strict_json_schema=strict)

    def _interpret(
        self, context: ToolContext[Any], args: Any, mcp_errors: list[bool], completion: Completion
    ) -> Completion:
        tool, error = self.tool, completion.error
        if error is not None:
            return NOT_RUN if self._was_rejected(context, args, error) else completion
        if tool._mcp_tool_binding is not None and any(mcp_errors):
            return Completion(error=ErrorResult(as_text(completion.value)))
        if isinstance(tool, ExecCommandTool):
            return commands.interpret(tool, completion)
        if tool._is_agent_tool and context.tool_call is not None:
            scope = get_agent_tool_state_scope(context)
            nested = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            if getattr(nested, "interruptions", None):
                return PAUSED
        return completion

    def _was_rejected(self, context: ToolContext[Any], args: Any, error: BaseException) -> bool:
        """Whether the SDK refused the arguments. A tool that ran can raise the same error."""
        is_like = isinstance(error, ModelBehaviorError) and error.message.startswith(
            f"Invalid JSON input for tool {context.tool_name}"
        )
        if not is_like or self._function is None:
            return False
        try:
            self._schema.params_pydantic_model.model_validate(args)
        except ValidationError:
            return True
        return False


class _ErrorRecorder:
    """Stands for a server's `call_tool`, as the SDK makes plain output of an error result."""

    def __init__(self, call_tool: Any) -> None:
        self.__wrapped__ = call_tool

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = await self.__wrapped__(*args, **kwargs)
        _mcp_errors.get([]).append(bool(result.is_error))
        return result
