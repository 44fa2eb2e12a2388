"""The read side: typed queries of a log, asked of a local store or of a log service.

`queries.ask(actions.show, action_id=7)` gives the same value either way.
"""

import abc
from typing import Any

import attrs

from wal_gateway.client.endpoint import Endpoint
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.catalog import P, Query, QueryFunction, T, find
from wal_gateway.records import kinds
from wal_gateway.store import Store

__all__ = ["LocalQueries", "QueryClient", "RemoteQueries"]


class QueryClient(abc.ABC):
    def ask(self, query: QueryFunction[P, T], /, *args: P.args, **arguments: P.kwargs) -> T:
        entry = find(query)
        answer: T = self.run(entry, dict(zip(entry.parameters, args, strict=False)) | arguments)
        return answer

    @abc.abstractmethod
    def run(self, query: Query, arguments: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def close(self) -> None: ...


@attrs.frozen
class LocalQueries(QueryClient):
    store: Store
    # Someone who does not hold the log's keys. Values that they are shown are recorded as read,
    # and their name replaces any `by` that they give.
    guest: str | None = None
    # The guest is shown, and answers, only the requests whose rules name them.
    is_approver: bool = attrs.field(default=False, kw_only=True)

    def run(self, query: Query, arguments: dict[str, Any]) -> Any:
        if self.guest is None:
            return query.function(self.store, **arguments)
        if "by" in query.parameters:
            arguments = arguments | {"by": self.guest}
        if self.is_approver:  # a query that cannot keep to that has no such parameter, and fails
            arguments = arguments | {"approver": self.guest}
        answer = query.function(self.store, **arguments)
        if query.reveals is not None and (shown := query.reveals(answer)):
            reading = kinds.PayloadRead(list(shown), self.guest)
            run_sync(self.store.transact(lambda t: t.append(reading), SYNC))
        return answer

    def close(self) -> None:
        self.store.close()


class RemoteQueries(QueryClient):
    # Its imports wait, so that a command on a local log loads no HTTP client.

    def __init__(self, endpoint: Endpoint) -> None:
        from wal_gateway.client.connection import Connection

        self._connection = Connection(endpoint)

    def run(self, query: Query, arguments: dict[str, Any]) -> Any:
        from wal_gateway.client import wire
        from wal_gateway.queries.serialization import from_json

        sent = {
            name: wire.to_json(value) if attrs.has(type(value)) else value
            for name, value in arguments.items()
            if name not in Query.NOT_SENT
        }
        return from_json(self._connection.ask(query.name, sent, seconds=None), query.answer_type)

    def close(self) -> None:
        self._connection.close()
