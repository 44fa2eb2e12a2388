"""How a gateway's telemetry reaches its log. Every argument and answer is JSON."""

from typing import Protocol

from wal_gateway.observe.event import Json


class Source(Protocol):
    """Each method blocks, may be called from any thread, and raises LogUnavailable."""

    def head(self) -> int:
        """The newest event's id."""

    def events(self, after: int, limit: int, show_names: bool) -> Json:
        """As the query `list_observability_events` answers."""

    def events_of(self, action_ids: list[int], show_names: bool) -> list[list[Json]]:
        """Each action's events, oldest first."""

    def append(self, events: list[Json]) -> None:
        """As `host_events.append_host_events` does."""

    def metrics(self) -> Json:
        """As the query `metrics` answers."""

    def trace(self, question: Json) -> Json:
        """As `provenance.trace` answers these arguments."""

    def close(self) -> None:
        """Let go of files or connections. A source that is used again opens them again."""
