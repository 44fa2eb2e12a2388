"""The catalog's queries as operations, for observers, approvers and operators."""

import inspect
from typing import Any, get_args

import attrs

from wal_gateway.queries import LocalQueries, catalog, events, host_events
from wal_gateway.queries.catalog import Query
from wal_gateway.queries.serialization import to_json
from wal_gateway.service.operations import Operation, Operations, request_class
from wal_gateway.service.request_context import RequestContext
from wal_gateway.service.tokens import Role


def operations() -> Operations:
    return Operations({name: _operation(query) for name, query in catalog.everything().items()})


async def record_command(context: RequestContext, operation: str) -> None:
    store, fields = context.service.store, {"operation": operation, "role": context.grant.role}
    command = {"family": "control_command", "severity": "info", "correlation": {}, "fields": fields}
    await context.io_mode.offload(lambda: host_events.append_host_events(store, events=[command]))


async def answer(context: RequestContext, query: Query, arguments: dict[str, Any]) -> Any:
    await context.read(lambda view: None)
    if query.function is events.metrics:  # the service knows more than its log does
        metrics = await context.io_mode.offload(context.service.metrics)
        return events.MetricsSnapshot(events.VERSION, metrics)
    grant = context.grant
    queries = LocalQueries(context.service.store, grant.sub, is_approver=grant.role == "approver")
    found = await context.io_mode.offload(lambda: queries.run(query, arguments))
    if context.grant.role == "observer" and isinstance(found, events.EventPage):
        return attrs.evolve(found, needs=None)  # it names the place of an archive
    return found


def _operation(query: Query) -> Operation:
    sent = [each for each in query.parameters.values() if each.name not in Query.NOT_SENT]
    request_type = request_class(query.name, sent)

    async def handler(context: RequestContext, request: Any) -> Any:
        found = await answer(context, query, attrs.asdict(request, recurse=False))
        if _is_recorded(query, found):
            await record_command(context, query.name)
        return to_json(found)

    roles = tuple(filter(query.admits, get_args(Role)))
    summary = inspect.getdoc(query.function) or ""
    return Operation(roles, handler, request_type, query.answer_type, summary, is_query=True)


def _is_recorded(query: Query, found: Any) -> bool:
    """Recording a poll that found only such records would give the next poll one to find."""
    if query.function is events.list_observability_events:
        return any(event["family"] != "control_command" for event in found.events)
    return query.function in (events.metrics, events.policy_audit)
