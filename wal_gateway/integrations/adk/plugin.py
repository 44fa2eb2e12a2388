"""The plugin that guards an ADK runner: its callbacks on runs, agents, requests and tools."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin, PluginManager
from google.adk.tools.base_tool import BaseTool
from google.genai import types

from wal_gateway.gateway import threads
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.adk import bypasses, calls, prompts, reads, streams, tools
from wal_gateway.integrations.adk.invocations import Invocations
from wal_gateway.integrations.conversations import Attributes, Conversations, Name, with_variable
from wal_gateway.io_mode import ASYNC

# The plugin that guards the tool which this code runs in.
_calling = ContextVar["GatewayPlugin | None"]("wal_gateway.adk.calling", default=None)
threads.carry(_calling)


class GatewayPlugin(BasePlugin):
    """Guards every tool call of the app that has it in `plugins=`. List it first.

    `principal`, `run` and `approver` are text, or functions of ADK's `Context`.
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
        super().__init__("wal_gateway")
        self._guard = Conversations(
            gateway,
            principal,
            run,
            approver,
            attributes=attributes,
            trust_prompts=trust_prompts,
            unguarded=unguarded,
        )
        self._invocations = Invocations(self._guard)
        _notice_other_runners()

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> None:
        if prompts.arrives_unchanged(self, invocation_context):
            self._invocations.begin(invocation_context).words = prompts.texts(user_message)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        invocation = self._invocations.begin(invocation_context)
        await invocation.take_message(Context(invocation_context))

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        turn = self._invocations.of(invocation_context).turn
        await turn.end(ASYNC, cut_off=invocation_context.is_aborted)
        self._invocations.forget_ended()

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, error: Exception
    ) -> None:
        await self._invocations.of(invocation_context).turn.end(ASYNC, cut_off=True)
        self._invocations.forget_ended()

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        self._guard.refuse_unguarded(bypasses.of_agent(agent))
        if not isinstance(agent, LlmAgent):
            return
        reads.share(agent, self._guard.registry.reads)
        if tools.is_live(callback_context):  # it connects without showing a callback its request
            await self._check(callback_context, await bypasses.request_of(agent, callback_context))

    async def before_model_callback(
        self, *, callback_context: Context, llm_request: LlmRequest
    ) -> None:
        """Later plugins and the agent's callbacks may add to the request, so ours goes last."""
        agent = callback_context.get_invocation_context().agent
        assert isinstance(agent, LlmAgent)
        callbacks = agent.canonical_before_model_callbacks
        if callbacks[-1:] != [_check_request]:
            others = [each for each in callbacks if each is not _check_request]
            agent.before_model_callback = [*others, _check_request]

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> None:
        """Later callbacks may change the arguments or answer, so the call is decided after them."""
        if not tools.only_steers(tool):
            tools.intercept(tool, tool_context, self._run)

    async def _run(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
        invocation = self._invocations.of(context)

        async def call(body: calls.Body) -> Any:
            with with_variable(_calling, self):
                return await calls.Call(invocation, tool, args, context).run(body)

        run = functools.partial(tools.unguarded_run(tool), tool_context=context)
        if tools.is_live(context) and inspect.isasyncgenfunction(tools.function_of(tool)):
            return streams.guarded(call, run)
        return await call(run)

    async def _check(self, context: Context, request: LlmRequest) -> None:
        self._guard.refuse_unguarded(bypasses.of_request(request, context))
        await self._invocations.of(context).take_request(context, request)


async def _check_request(callback_context: Context, llm_request: LlmRequest) -> None:
    """It stays on the agent, and does nothing for a runner that is not guarded."""
    manager = callback_context.get_invocation_context().plugin_manager
    if plugin := _plugin_of(manager) or _calling.get():
        await plugin._check(callback_context, llm_request)


def _plugin_of(manager: PluginManager) -> GatewayPlugin | None:
    return next((each for each in manager.plugins if isinstance(each, GatewayPlugin)), None)


@functools.cache
def _notice_other_runners() -> None:
    """No callback tells a plugin of a runner that a tool starts without it."""

    def with_callers_plugin(original: Callable[..., Any], callback: str) -> Callable[..., Any]:
        @functools.wraps(original)
        async def run_callbacks(self: PluginManager, **given: Any) -> Any:
            if (plugin := _calling.get()) and not _plugin_of(self):
                await getattr(plugin, callback)(**given)
            return await original(self, **given)

        return run_callbacks

    for callback in ("before_agent_callback", "before_model_callback", "before_tool_callback"):
        original = getattr(PluginManager, f"run_{callback}")
        setattr(PluginManager, f"run_{callback}", with_callers_plugin(original, callback))
