"""Handoffs that run the program's own code, which a model can call as it can a tool."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from agents import Handoff
from agents.util._approvals import parse_function_tool_arguments

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.invoke import Completion
from wal_gateway.integrations.conversations import new_run_id
from wal_gateway.integrations.model_messages import for_model
from wal_gateway.integrations.openai_agents.calls import Calls
from wal_gateway.integrations.openai_agents.running import Context, loop_of


def guarded_handoff(handoff: Any, adopt: Callable[[Any], None]) -> Any:
    """A copy, as other agents may share it. `adopt` is given the agent that it chooses."""
    if not isinstance(handoff, Handoff) or _only_switches(handoff):
        return handoff
    if isinstance(handoff.on_invoke_handoff, _Invoker):
        return handoff
    made = copy.copy(handoff)
    made.on_invoke_handoff = invoker = _Invoker(handoff, adopt)
    made.failure_error_function = invoker.tell_model
    return made


def _only_switches(handoff: Handoff[Any, Any]) -> bool:
    """The SDK keeps `on_handoff` nowhere but in a closure."""
    match getattr(handoff.on_invoke_handoff, "args", None):
        case [inner] if handoff._agent_ref is not None and inspect.isfunction(inner):
            return inspect.getclosurevars(inner).nonlocals.get("on_handoff", True) is None
    return False


class _HandoffCalls(Calls):
    def request(self, args: Any) -> ToolCall:
        return ToolCall(
            self.name, args, self.tool.input_json_schema, origin=Origin(takes_context=True)
        )


class _Invoker:
    def __init__(self, handoff: Handoff[Any, Any], adopt: Callable[[Any], None]) -> None:
        self._handoff, self._adopt = handoff, adopt

    async def __call__(self, context: Context, arguments: str) -> Any:
        handoff, guard = self._handoff, loop_of(context).guard
        if guard is None:
            return await handoff.on_invoke_handoff(context, arguments)
        chosen: list[Any] = [handoff._agent_ref()] if handoff._agent_ref else []

        async def body() -> str:
            chosen.append(await handoff.on_invoke_handoff(context, arguments))
            return handoff.get_transfer_message(chosen[-1])

        args = parse_function_tool_arguments((arguments or "").strip() or "{}")
        calls = _HandoffCalls(handoff, handoff.tool_name, guard)
        completion: Completion = await calls.run(context, args, new_run_id(), body)
        completion.unwrap()
        if not chosen:  # a key replayed it, and the log cannot hold an agent
            raise AlreadyDone("This handoff was made before, so it was not made again.")
        self._adopt(chosen[-1])
        return chosen[-1]

    def tell_model(self, context: Context, error: Exception) -> Any:
        if isinstance(error, GatewayError):
            return for_model(error)
        if self._handoff.failure_error_function is None:
            raise error
        return self._handoff.failure_error_function(context, error)
