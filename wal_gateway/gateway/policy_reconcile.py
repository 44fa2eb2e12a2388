"""The hook that the policy's `reconcile:` stands for: call a read tool, and test what it found."""

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

import attrs

from wal_gateway.authority.actions import Action
from wal_gateway.errors import GatewayError
from wal_gateway.gateway.arguments import MappingArguments
from wal_gateway.gateway.attempt import Attempt
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.tools import Applied, Hook, NotApplied, Options, Tool
from wal_gateway.io_mode import IOMode, run_sync
from wal_gateway.policy.conditions.reconcile import RESULT, compiled
from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.model import Reconcile
from wal_gateway.records import values

# For a framework's or a server's read tool to which the policy gives no timeout.
READ_SECONDS = 30.0

# `Call.open`, which is handed in because a call may run this hook.
_OpenCall = Callable[..., Awaitable[Any]]


def hook(runtime: Runtime, attempt: Attempt, rule: Reconcile, open_call: _OpenCall) -> Hook:
    # An integration would take the read's permit for that of the call which it is making.
    unwatched = attrs.evolve(runtime, watchers=[])
    ask = functools.partial(_ask, runtime, functools.partial(open_call, unwatched), attempt, rule)
    return (lambda action: run_sync(ask(action))) if attempt.io_mode.blocking else ask


def read_tool(runtime: Runtime, name: str, run_id: str, principal: str) -> Tool | None:
    """The tool by which this process could reconcile an action of that run, if it has one."""
    registry = runtime.registry
    own = registry.find(name)
    if name in registry.tools or (read := registry.reads.find(name, run_id, principal)) is None:
        return own
    return Tool(name, read, MappingArguments.of(name, {}), Options(timeout=READ_SECONDS))


async def _ask(
    runtime: Runtime, open_call: _OpenCall, attempt: Attempt, rule: Reconcile, action: Action
) -> Applied | NotApplied:
    session, io_mode = attempt.session, attempt.io_mode
    stored = await io_mode.offload(lambda: session.authority.action(action.id))
    tool = read_tool(runtime, rule.read, attempt.run.id, action.principal)
    if tool is None or stored.args is None:
        why = f"this process has no tool {rule.read}" if tool is None else "they were erased"
        raise GatewayError(f"The action's arguments cannot be looked up: {why}.")
    given = {
        "args": values.plain(stored.args.tree),
        "target": action.target,
        "idempotency_key": action.idempotency_key,
        "started_at": stored.summary.started_at,
    }
    arguments = {
        name: _value(f"with: {name}", compiled(source, False).value, given)
        for name, source in rule.inputs
    }
    given[RESULT] = _as_data(await _read(open_call, tool, arguments, io_mode))
    is_applied = _value("applied", compiled(rule.applied, True).value, given)
    if not isinstance(is_applied, bool):
        raise GatewayError("The policy's `applied` gives neither true nor false.")
    return Applied() if is_applied else NotApplied()


def _value(key: str, evaluate: Callable[[Any], Any], given: dict[str, Any]) -> Any:
    try:
        return evaluate(given)
    except Unevaluable as error:
        raise GatewayError(f"The policy's `{key}` cannot be evaluated: {error}.") from None


async def _read(
    open_call: _OpenCall, tool: Tool, arguments: dict[str, Any], io_mode: IOMode
) -> Any:
    args: tuple[Any, ...] = (arguments,)
    kwargs: dict[str, Any] = {}
    if not isinstance(tool.shape, MappingArguments) or tool.shape.pick is not None:
        try:
            args, kwargs = tool.shape.rebuild(values.to_tree(arguments))
        except values.Unconvertible as error:
            raise GatewayError(
                f"{tool.name} cannot be called with the policy's `with` alone: {error}."
            ) from None
    call = await open_call(tool, args, kwargs, io_mode, None)
    ended = await call.perform(functools.partial(tool.function, *args, **kwargs), to_end=True)
    if call.state == "replayed":
        raise GatewayError(f"{tool.name} gave an old result from the log. Take its key away.")
    return ended.unwrap()


def _as_data(result: Any) -> Any:
    """Tools that serve a model often give their JSON as text."""
    found = values.plain(values.to_tree(result))
    if isinstance(found, str) and found.lstrip("\ufeff \t\r\n")[:1] in ("[", "{"):
        with contextlib.suppress(ValueError):
            return json.loads(found.lstrip("\ufeff"), parse_float=Decimal)
    return found
