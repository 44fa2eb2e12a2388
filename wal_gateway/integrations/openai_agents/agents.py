"""Installing the guard on an agent, and on the agents that it can reach."""

import collections
import functools
import json
import operator
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from agents import Agent, AgentHooks, FunctionTool, ModelResponse
from agents._public_agent import get_public_agent
from agents.agent import AgentBase
from agents.extensions.handoff_filters import remove_all_tools
from agents.items import ToolApprovalItem
from agents.util._approvals import parse_function_tool_arguments

from wal_gateway.errors import UnguardedTools
from wal_gateway.gateway.exception_chains import member
from wal_gateway.gateway.gateway import Gateway
from wal_gateway.integrations.conversations import Attributes, Conversations, Name
from wal_gateway.integrations.openai_agents import texts
from wal_gateway.integrations.openai_agents import unguarded as unguardable
from wal_gateway.integrations.openai_agents.calls import Calls, calls_of
from wal_gateway.integrations.openai_agents.handoffs import guarded_handoff
from wal_gateway.integrations.openai_agents.local import guarded_local
from wal_gateway.integrations.openai_agents.running import Context, loop_of, release_unused
from wal_gateway.integrations.openai_agents.sessions import Start, notice_conversations, start
from wal_gateway.integrations.openai_agents.sharing import GuardSetup, refit
from wal_gateway.integrations.openai_agents.tools import guarded_function

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])

_MAX_GUARDS_WITH_COPIES = 64


def guard(
    agent: AnyAgent,
    gateway: Gateway,
    *,
    principal: Name = None,
    run: Name = None,
    approver: Name = None,
    attributes: Attributes = None,
    trust_prompts: bool = True,
    unguarded: str | Iterable[str] = (),
) -> AnyAgent:
    """Guard the tools of `agent`, of its clones and of the agents that it reaches, in place.

    `principal`, `run` and `approver` are text, or functions of the `RunContextWrapper`.
    `attributes` is a mapping for `run.attributes`, or such a function.
    `unguarded` names the tools that may run although they cannot be guarded.
    """
    if isinstance(agent, AgentBase) and not isinstance(agent, Agent):
        raise UnguardedTools(
            f"guard() cannot guard a {type(agent).__name__}, which no Runner runs. Put "
            "@gateway.tool beneath @function_tool on each of its tools instead."
        )
    if not isinstance(agent, Agent):
        raise TypeError(f"guard() takes an Agent and then a Gateway, not {type(agent).__name__}.")
    conversations = Conversations(
        gateway,
        principal,
        run,
        approver,
        attributes=attributes,
        trust_prompts=trust_prompts,
        unguarded=unguarded,
    )
    agents = list(_reachable(agent))
    conversations.refuse_unguarded(pair for each in agents for pair in unguardable.in_agent(each))
    notice_conversations(_on_start)
    for each in agents:
        setup = refit(_setup_of(each), each, agent, conversations)
        _fit(each, setup)
        _note_filters(each, conversations)
        # So that they stay guarded in any other agent that is given this list.
        # The SDK wraps an MCP server's tool anew on each turn, so ours must come after that.
        each.tools = [
            guarded_function(tool, setup.guard)
            if isinstance(tool, FunctionTool) and tool._mcp_tool_binding is None
            else tool
            for tool in each.tools
        ]
    return agent


def _reachable(first: Agent[Any]) -> Iterator[Agent[Any]]:
    seen, pending = set(), [first]
    while pending:
        agent = pending.pop()
        if id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            pending += _next_agents(agent)


def _next_agents(agent: Agent[Any]) -> list[Agent[Any]]:
    targets = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
    for handoff in agent.handoffs:
        reference = getattr(handoff, "_agent_ref", None)
        targets.append(handoff if reference is None else reference())
    return [target for target in targets if isinstance(target, Agent)]


def _setup_of(agent: Any) -> GuardSetup | None:
    return agent._guard_setup if isinstance(agent, _Guarded) else None


def _fit(agent: Any, setup: GuardSetup | None) -> None:
    """The guard goes in the agent's class, which is all of ours that every clone keeps."""
    own = agent._own_class if isinstance(agent, _Guarded) else type(agent)
    agent.__class__ = _guarded_class(own, setup) if setup else _adopted_class(own)
    _fit_parts(agent)


def _adopt(agent: Any) -> None:
    """An agent that only a run reveals takes the guard of each run that it is in, if any."""
    if isinstance(agent, Agent) and not isinstance(agent, _Guarded):
        _fit(agent, None)


def _fit_parts(agent: Any) -> None:
    if not isinstance(agent.hooks, _Hooks):
        agent.hooks = _Hooks(agent.hooks or AgentHooks())
    handoffs = [guarded_handoff(handoff, _adopt) for handoff in agent.handoffs]
    if any(map(operator.is_not, handoffs, agent.handoffs)):  # else the program's list stays in use
        agent.handoffs = handoffs


def _guarded_class(own: type, setup: GuardSetup | None) -> type:
    names = {"__module__": own.__module__, "__qualname__": own.__qualname__}
    # No slots of its own, or an object could not change to this class.
    members = {**names, "__slots__": (), "_own_class": own, "_guard_setup": setup}
    return type(own.__name__, (_Guarded, own), members)


_adopted_class = functools.lru_cache(maxsize=256)(functools.partial(_guarded_class, setup=None))


def _on_start(agent: Any, begun: Start) -> None:
    if begun.guard is None and (setup := _setup_of(agent)):
        begun.guard = setup.guard
    if begun.guard is not None:
        _adopt(agent)


def _note_filters(agent: Any, guard: Conversations) -> None:
    filters = (getattr(handoff, "input_filter", None) for handoff in agent.handoffs)
    if any(each not in (None, remove_all_tools) for each in filters):
        texts.rewrite_history.add(guard)


def _guarded(tool: Any, guard: Conversations) -> Any:
    """A copy, as other agents may share the tool."""
    if isinstance(tool, FunctionTool):
        return guarded_function(tool, guard)
    calls = calls_of(tool)
    return guarded_local(tool if calls is None else calls.tool, guard) or tool


class _Guarded(Agent[Any]):
    """Comes before the agent's own class, so it sees what any override or server adds."""

    _own_class: type
    _guard_setup: GuardSetup | None

    async def get_all_tools(self, run_context: Context) -> list[Any]:
        tools = await super().get_all_tools(run_context)
        loop, begun = loop_of(run_context), start.get()
        own = self._guard_setup.guard if self._guard_setup else None
        # The run's guard comes first, as agents with other guards may share this one.
        guard = loop.guard = loop.guard or (begun.guard if begun else None) or own
        if guard is None:
            return tools
        guard.refuse_unguarded([*unguardable.in_agent(self), *unguardable.in_tools(tools)])
        if begun is not None:
            begun.guard = guard
            guard.refuse_unguarded(unguardable.in_settings(member(begun.config, "model_settings")))
        for agent in (self, get_public_agent(self)):
            _fit_parts(agent)
        _note_filters(self, guard)
        for target in _next_agents(self):
            _adopt(target)
        # The SDK resumes a paused shell or patch only with the very same object.
        by_guard = vars(self).setdefault("_copies", collections.OrderedDict())
        before = by_guard.pop(guard, {})
        copies = by_guard[guard] = {
            id(tool): before.get(id(tool)) or (tool, _guarded(tool, guard)) for tool in tools
        }
        if len(by_guard) > _MAX_GUARDS_WITH_COPIES:
            by_guard.popitem(last=False)
        loop.tools = [copies[id(tool)][1] for tool in tools]
        return list(loop.tools)

    async def get_prompt(self, run_context: Context) -> Any:
        prompt = await super().get_prompt(run_context)
        if (guard := loop_of(run_context).guard) is not None:
            guard.refuse_unguarded(unguardable.in_prompt(prompt))
        return prompt


class _Hooks(AgentHooks[Any]):
    """The user's own hooks, and what the guard must do between the model's turns."""

    def __init__(self, own: AgentHooks[Any]) -> None:
        self._own = own
        for name in ("on_start", "on_end", "on_handoff", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(own, name))

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], prompt: Any, items: list[Any]
    ) -> None:
        """A call that a person rejects never reaches its tool. Only the run's state tells."""
        if (guard := loop_of(context).guard) is not None:
            await release_unused(context)
            await texts.before_model(guard, context, items)
            for item in _calls_just_answered(items):
                calls = _calls_for(context, item["type"], item.get("name"), item.get("namespace"))
                if calls is not None:
                    await calls.record_rejection(context, item)
        await self._own.on_llm_start(context, agent, prompt, items)

    async def on_llm_end(
        self, context: Context, agent: Agent[Any], response: ModelResponse
    ) -> None:
        """The SDK would ask a person about arguments that `needs_approval` cannot be given."""
        await self._own.on_llm_end(context, agent, response)
        if (guard := loop_of(context).guard) is None:
            return
        await texts.after_model(guard, context, response.output)
        for call in response.output:
            if call.type == "function_call" and _calls_for(
                context, call.type, call.name, call.namespace
            ):
                call.arguments = call.arguments.strip() or json.dumps({})
                if parse_function_tool_arguments(call.arguments) is None:
                    context.reject_tool(
                        ToolApprovalItem(agent, call),
                        rejection_message=f"{call.name} did not run: its arguments are not a "
                        "JSON object. Correct them and call it again.",
                    )


def _calls_for(
    context: Context, item_type: str, name: str | None, namespace: str | None
) -> Calls | None:
    """The model does not name a shell or a patch tool, of which an agent has one."""
    wanted = f"{namespace}.{name}" if namespace not in (None, name) else name
    for calls in map(calls_of, loop_of(context).tools):
        if calls is not None and calls.item_type == item_type and wanted in (None, calls.name):
            return calls
    return None


def _calls_just_answered(items: list[Any]) -> Iterator[dict[str, Any]]:
    answered, in_outputs = set(), True
    for item in reversed(items):
        kind = item.get("type") or ""
        if kind.endswith("_call_output") and in_outputs:
            answered.add(item.get("call_id"))
        elif item.get("role") == "user" and in_outputs and not answered:
            continue  # it was added to the paused state, or by a filter
        elif not answered:
            return
        else:
            in_outputs = False
            if kind.endswith("_call") and item.get("call_id") in answered:
                answered.remove(item["call_id"])
                yield item
