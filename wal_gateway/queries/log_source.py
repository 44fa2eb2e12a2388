"""The telemetry source of a gateway whose store is at hand."""

import attrs

from wal_gateway.observe import event_pages
from wal_gateway.observe.event import Json
from wal_gateway.queries import counters, host_events
from wal_gateway.queries.index import require_in_place
from wal_gateway.store import Store


@attrs.frozen
class StoreSource:
    store: Store

    def head(self) -> int:
        require_in_place(self.store)
        return event_pages.head(self.store)

    def events(self, after: int, limit: int, show_names: bool) -> Json:
        translator = event_pages.keyed_translator(self.store, show_names)
        return event_pages.page(self.store, translator, after, limit)

    def events_of(self, action_ids: list[int], show_names: bool) -> list[list[Json]]:
        return event_pages.of_actions(self.store, action_ids, show_names)

    def append(self, events: list[Json]) -> None:
        host_events.append_host_events(self.store, events=events)

    def metrics(self) -> Json:
        return {"metrics": counters.snapshot(self.store).to_json()}

    def trace(self, question: Json) -> Json:
        from wal_gateway.queries import provenance
        from wal_gateway.queries.serialization import to_json

        return dict(to_json(provenance.trace(self.store, **question)))

    def close(self) -> None:
        self.store.close()
