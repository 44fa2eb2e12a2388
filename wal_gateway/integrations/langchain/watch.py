"""What happens between the middleware and the tool, where later middleware stands."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import ParentCommand
from langgraph.prebuilt.tool_node import (
    ToolCallRequest,
    ToolInvocationError,
    _get_all_injected_args,
)

from wal_gateway.errors import UnguardedTools
from wal_gateway.gateway.admitted import NOT_RUN, ErrorResult
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.integrations.langchain import messages
from wal_gateway.io_mode import ASYNC, SYNC, IOMode, run_sync

_CHANGED = (
    "Later middleware changed its call after the rules had seen it. "
    "Put GatewayMiddleware last in middleware=."
)


def _always_enters(tool: BaseTool) -> bool:
    """A class that replaces these methods may do its work where `Watch` cannot see."""
    return all(
        getattr(type(tool), method).__module__.startswith("langchain_core.")
        for method in ("invoke", "ainvoke", "run", "arun")
    )


class Watch:
    """Sees the tool's own exception, which the tool or its node may turn into a message.

    It also stops a retrying middleware that stands after ours from repeating a write unseen,
    and any other from running something else than what was decided.
    """

    def __init__(
        self,
        guard: Conversations,
        request: ToolCallRequest,
        may_run_again: Callable[[BaseException, IOMode], Coroutine[Any, Any, bool]] | None,
    ) -> None:
        """`may_run_again` is None for a tool with the decorator, which decides each entry."""
        self._guard, self._request, self._may_run_again = guard, request, may_run_again
        self._tool, self._call = request.tool, copy.deepcopy(request.tool_call)
        self._entered = False
        self._error: BaseException | None = None

    def request(self) -> ToolCallRequest:
        given = self._request
        tool = given.tool and self._watched(given.tool)
        return _WatchedRequest(given.tool_call, tool, given.state, given.runtime, self)

    def replacement(self, tool: BaseTool | None) -> BaseTool | None:
        if tool is None:
            return None
        if tool.name != self._call["name"] or self._may_run_again is None:
            self._guard.refuse_unguarded({tool.name: _CHANGED})
        self._tool = tool
        return self._watched(tool)

    def _refuse_changes(self, tool: BaseTool, given: Any) -> None:
        decided = self._call["args"]
        args = given["args"] if given.get("type") == "tool_call" else given
        if self._may_run_again is None or args == decided:
            return
        injected = _get_all_injected_args(tool)
        names = (args.keys() | decided.keys()) - injected.all_injected_keys - {injected.runtime}
        if any(args.get(name, ...) != decided.get(name, ...) for name in names):
            self._guard.refuse_unguarded({tool.name: _CHANGED})

    def _watched(self, tool: BaseTool) -> BaseTool:
        def checked(method: str) -> Callable[..., Any]:
            def invoke(given: Any, *args: Any, **kwargs: Any) -> Any:
                if isinstance(given, dict):
                    self._refuse_changes(tool, given)
                return getattr(type(tool), method)(watched, given, *args, **kwargs)

            return invoke

        @functools.wraps(tool._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            run_sync(self._stop_repeat(SYNC))
            with self:
                return tool._run(*args, **kwargs)

        @functools.wraps(tool._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            await self._stop_repeat(ASYNC)
            with self:
                return await tool._arun(*args, **kwargs)

        _ = tool._injected_args_keys  # cached before the copy, or each copy would work it out
        watched = tool.model_copy()
        watched.__dict__.update(_run=run, _arun=arun)
        watched.__dict__.update(invoke=checked("invoke"), ainvoke=checked("ainvoke"))
        return watched

    async def _stop_repeat(self, io_mode: IOMode) -> None:
        error, may_run_again = self._error, self._may_run_again
        if error is not None and may_run_again and not await may_run_again(error, io_mode):
            raise error

    def __enter__(self) -> None:
        self._entered = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._error = error

    def interpret(self, completion: Completion) -> Completion:
        error, value = self._error or completion.error, completion.value
        if isinstance(error, ParentCommand):
            error, value = None, error
        if isinstance(error, ToolInvocationError | UnguardedTools) and not self._entered:
            return NOT_RUN
        if error is not None:
            return Completion(error=error)
        if (failure := messages.error_in(value, self._call)) is None:
            return Completion(messages.recordable(value))
        if self._was_turned_away(failure):
            return NOT_RUN
        return Completion(error=ErrorResult(failure.text))

    def _was_turned_away(self, message: ToolMessage) -> bool:
        if self._tool is None:  # an inner middleware may have supplied one, so ask who answered
            return message.text.startswith(f"Error: {message.name} is not a valid tool")
        return not self._entered and _always_enters(self._tool)


@dataclasses.dataclass
class _WatchedRequest(ToolCallRequest):
    watch: Watch

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # the base class warns of each field that is set

    def override(self, **overrides: Any) -> ToolCallRequest:
        if overrides.get("tool", self.tool) is not self.tool:
            overrides["tool"] = self.watch.replacement(overrides["tool"])
        return super().override(**overrides)
