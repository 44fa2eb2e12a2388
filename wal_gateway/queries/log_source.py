"""The telemetry source of a gateway whose store is at hand."""

import attrs

from wal_gateway.observe import event_pages
from wal_gateway.observe.event import Json
from wal_gateway.queries import control
from wal_gateway.queries.index import require_in_place
from wal_gateway.store import Store


@attrs.frozen
class StoreSource:
    store: Store

    def head(self) -> int:
        require_in_place(self.store)
        return event_pages.head(self.store)

    def events(self, after: int, limit: int, show_names: bool) -> Json:
        listing = control.list_named_events if show_names else control.list_observability_events
        return listing(self.store, after=after, limit=limit)

    def events_of(self, action_ids: list[int], show_names: bool) -> list[list[Json]]:
        translator = event_pages.keyed_translator(self.store, show_names)
        with self.store.read() as view:
            stories = [view.records_of(action_id) for action_id in action_ids]
        return [event_pages.translated(translator, [(r.seq, r.raw) for r in s]) for s in stories]

    def append(self, events: list[Json]) -> None:
        control.append_host_events(self.store, events=events)

    def metrics(self) -> Json:
        return control.metrics(self.store)

    def trace(self, question: Json) -> Json:
        from wal_gateway.queries import provenance
        from wal_gateway.queries.serialization import to_json

        return dict(to_json(provenance.trace(self.store, **question)))

    def close(self) -> None:
        self.store.close()
