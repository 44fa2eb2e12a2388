"""The catalog's queries as operations, for observers and operators."""

import inspect
from typing import Any

import attrs

from wal_gateway.queries import LocalQueries, catalog, control
from wal_gateway.queries.catalog import Query
from wal_gateway.service.operations import WATCHERS, Operation, Operations
from wal_gateway.service.request_context import RequestContext


def operations() -> Operations:
    return Operations({name: _operation(name, q) for name, q in catalog.everything().items()})


async def record_command(visit: RequestContext, operation: str) -> None:
    store, role = visit.service.store, visit.grant.role
    await visit.io_mode.offload(
        lambda: control.record_command(store, operation=operation, role=role)
    )


async def answer(visit: RequestContext, name: str, /, **arguments: Any) -> Any:
    await visit.read(lambda view: None)
    if name == "metrics":  # the service knows more than its log does
        figures = await visit.io_mode.offload(visit.service.metrics)
        return {"version": control.VERSION, "metrics": figures.to_json()}
    queries = LocalQueries(visit.service.store, visit.grant.sub)
    found = await visit.io_mode.offload(lambda: queries.ask(name, **arguments))
    if visit.grant.role == "observer" and isinstance(found, dict) and found.get("needs"):
        found["needs"] = None  # it names the place of an archive
    return found


def _operation(name: str, query: Query) -> Operation:
    fields = {
        each.name: attrs.field(
            type=each.annotation,
            default=attrs.NOTHING if each.default is each.empty else each.default,
        )
        for each in query.parameters.values()
        if each.name not in Query.NOT_SENT
    }
    request_type = attrs.make_class(name.title().replace("_", ""), fields, kw_only=True)

    async def ask(visit: RequestContext, request: Any) -> Any:
        found = await answer(visit, name, **attrs.asdict(request, recurse=False))
        if control.is_worth_recording(name, found):
            await record_command(visit, name)
        return found

    roles = WATCHERS if query.role == "observer" else ("operator",)
    summary = inspect.getdoc(query.function) or ""
    return Operation(roles, ask, request_type, query.answer_type, summary, is_query=True)
