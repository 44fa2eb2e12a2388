"""What the tools for rule authors read from a log."""

from collections.abc import Callable
from typing import Any

from wal_gateway.queries.catalog import Query
from wal_gateway.store import Store

Progress = Callable[[int, int], None]


def policy_explain(store: Store, *, action_id: int) -> dict[str, Any]:
    """An action's last decision, made again from the policy and the facts of its day."""
    from wal_gateway.queries.decision_detail import explain_action

    with store.read() as view:
        return explain_action(view, action_id)


def policy_diff(
    store: Store,
    *,
    sources: dict[str, str] | None = None,
    base_dir: str = "/",
    progress: Progress | None = None,
) -> dict[str, Any]:
    """What these rule files (name to text) would decide otherwise. Without any, a self-check."""
    from wal_gateway.policy_tools.diff import diff

    return diff(store, sources, base_dir, progress)


def policy_suggest(
    store: Store, *, base_dir: str = "/", progress: Progress | None = None
) -> dict[str, Any]:
    """A least-privilege policy, whose tests hold the arguments of the actions in `examples`."""
    from wal_gateway.policy_tools.suggest import suggest

    return suggest(store, base_dir, progress)


def policy_tools(store: Store, *, progress: Progress | None = None) -> dict[str, Any]:
    """Each tool that was called, with the name and the schema of each argument."""
    from wal_gateway.policy_tools.history import tools_in

    return tools_in(store, progress)


def policy_tool_names(store: Store) -> list[str]:
    """The name of each tool that was called. No value is read."""
    from wal_gateway.policy_tools.deploy_check import tool_names

    return tool_names(store)


def policy_dependents(store: Store, *, tools: list[str]) -> list[dict[str, Any]]:
    """How many open actions and keys each of these tools has, with the first ids of each."""
    from wal_gateway.policy_tools.deploy_check import dependents

    return dependents(store, tools)


QUERIES = {
    "policy_explain": Query(policy_explain, reveals=lambda found: [found["action_id"]]),
    "policy_diff": Query(policy_diff),
    "policy_suggest": Query(policy_suggest, reveals=lambda found: found["examples"]),
    "policy_tools": Query(policy_tools),
    "policy_tool_names": Query(policy_tool_names),
    "policy_dependents": Query(policy_dependents),
}
