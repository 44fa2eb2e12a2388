"""How the telemetry of a connected gateway reaches its log."""

from typing import Any

import attrs

from wal_gateway.client.connection import Connection
from wal_gateway.client.wire import Forbidden
from wal_gateway.observe.event import Json


@attrs.frozen
class ServiceSource:
    connection: Connection

    def head(self) -> int:
        return int(self._ask("newest_event")["head"])

    def events(self, after: int, limit: int, show_names: bool) -> Json:
        query = "list_named_events" if show_names else "list_observability_events"
        return self._ask(query, after=after, limit=limit)

    def events_of(self, action_ids: list[int], show_names: bool) -> list[list[Json]]:
        return list(self._ask("events_of", ids=action_ids, show_names=show_names)["events"])

    def append(self, events: list[Json]) -> None:
        self._ask("add_events", events=events)

    def metrics(self) -> Json:
        try:
            found = self._ask("metrics")
        except Forbidden:  # an agent still has the figures of its own process
            found = {"metrics": {}}
        figures = found["metrics"]
        figures["reconnects"] = (figures.get("reconnects") or 0) + self.connection.reconnects
        return found

    def trace(self, question: Json) -> Json:
        return dict(self.connection.ask("trace", question, seconds=None))

    def close(self) -> None:
        self.connection.close()

    def _ask(self, operation: str, **body: Any) -> Json:
        return dict(self.connection.ask(operation, body))
