"""The part of `policy check --app` that looks for what a deploy would leave behind in the log."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wal_gateway.cli import options as o
from wal_gateway.cli.output import count, say
from wal_gateway.client.endpoint import Endpoint
from wal_gateway.errors import GatewayError

if TYPE_CHECKING:
    from wal_gateway.gateway.gateway import Gateway
    from wal_gateway.policy import Policy
    from wal_gateway.queries import QueryClient
    from wal_gateway.queries.tool_usage import Dependents


def check_log(
    app: str, policy: "Policy", common: o.Common, others: Sequence[str]
) -> dict[str, Any]:
    """The program's own log is often out of reach, as in CI. One that `--log` names must not be."""
    from wal_gateway.gateway.adapter import Adapter
    from wal_gateway.policy.globs import Globs
    from wal_gateway.queries.tool_usage import policy_dependents, policy_tool_names

    gateway, is_another = o.load_app(app), Globs(others).match

    registry = Adapter(gateway).registry
    if any(each.takes_any_tool for each in registry.dispatchers) or not registry.known_tools():
        why = "The gateway does not list its tools, as with middleware or an executor for any name."
        return {"not_checked": why, "missing_tools": []}

    def is_gone(name: str) -> bool:
        is_claimed = policy.settings(name).renamed_to is not None
        return not (is_claimed or is_another(name) or registry.find(name))

    try:
        with common.open_queries() if common.log else _queries_of(gateway) as queries:
            gone = list(filter(is_gone, queries.ask(policy_tool_names)))
            missing = queries.ask(policy_dependents, tools=gone) if gone else []
    except GatewayError as error:
        if common.log:
            raise
        return {"not_checked": str(error), "missing_tools": []}
    return {"not_checked": None, "missing_tools": missing}


def _queries_of(gateway: "Gateway") -> contextlib.closing["QueryClient"]:
    from wal_gateway.gateway.adapter import Adapter
    from wal_gateway.queries import LocalQueries, RemoteQueries
    from wal_gateway.store import Store

    setup = Adapter(gateway).setup
    if isinstance(setup.log, Endpoint):
        return contextlib.closing(RemoteQueries(setup.log))
    return contextlib.closing(LocalQueries(Store(setup.log, setup.keys)))


def tell(found: dict[str, Any]) -> None:
    if found["not_checked"]:
        say(f"Open actions and keys were not checked. {found['not_checked']}", colour="yellow")
    missing: list[Dependents] = found["missing_tools"]
    for each in missing:
        name = each.tool
        say(f"log: warning: the program has no tool `{name}`, which the log still needs")
        for tally, noun in ((each.open, "open action"), (each.keys, "key")):
            if number := tally.count:
                ids = ", ".join(map(str, tally.ids))
                more = ", ..." if number > len(tally.ids) else ""
                held_by = "" if tally is each.open else " held by actions"
                say(f"   | {count(number, noun)}{held_by}: {ids}{more}")
        say(f"   = If it was renamed, give the new tool formerly={name!r}.")
        say("     If it is meant to be missing, settle its open actions and add --other-tool NAME.")
        say()
