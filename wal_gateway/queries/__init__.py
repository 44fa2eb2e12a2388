"""What people and their tools ask of a log, the same whether it is at hand or behind a service."""

from typing import Any, Protocol

import attrs

from wal_gateway.client.endpoint import Endpoint
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.catalog import Query, find
from wal_gateway.records import kinds
from wal_gateway.store import Store

__all__ = ["Desk", "LocalDesk", "Query", "RemoteDesk"]


class Desk(Protocol):
    def ask(self, query: str, /, **arguments: Any) -> Any:
        """Answer one of the catalog's queries, in JSON."""

    def close(self) -> None: ...


@attrs.frozen
class LocalDesk:
    store: Store
    # Someone who does not hold the log's keys. Values that they are shown are recorded as read,
    # and their name replaces any `by` that they give.
    guest: str | None = None

    def ask(self, query: str, /, **arguments: Any) -> Any:
        entry = find(query)
        if self.guest is None:
            return entry.function(self.store, **arguments)
        if "by" in entry.parameters:
            arguments["by"] = self.guest
        answer = entry.function(self.store, **arguments)
        if entry.reveals is not None and (shown := entry.reveals(answer)):
            reading = kinds.PayloadRead(list(shown), self.guest)
            run_sync(self.store.transact(lambda t: t.append(reading), SYNC))
        return answer

    def close(self) -> None:
        self.store.close()


class RemoteDesk:
    def __init__(self, endpoint: Endpoint) -> None:
        from wal_gateway.client.connection import Connection

        self._connection = Connection(endpoint)

    def ask(self, query: str, /, **arguments: Any) -> Any:
        from wal_gateway.client import wire

        sent = {
            name: wire.to_json(value) if attrs.has(type(value)) else value
            for name, value in arguments.items()
            if name not in Query.NOT_SENT
        }
        return self._connection.ask(query, sent, seconds=None)

    def close(self) -> None:
        self._connection.close()
