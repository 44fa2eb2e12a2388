"""Queries of events and metrics. Their answers never hold a payload."""

import re
from typing import Annotated

import attrs

from wal_gateway.errors import GatewayError
from wal_gateway.observe import event_pages, pseudonyms
from wal_gateway.observe.event import Event, Json, MissingEvents
from wal_gateway.observe.metrics import Metrics
from wal_gateway.observe.record_to_event import Translator
from wal_gateway.queries import action_status, counters
from wal_gateway.queries.catalog import query
from wal_gateway.records.retention_kinds import LAST_CHECKPOINT
from wal_gateway.store import Store
from wal_gateway.store.derived_index import Progress

# Of the control protocol, which is these queries.
VERSION = 1

_AUDITED = ("policy_decision", "approval_decision", "policy_change")

# Events are many and mostly passed on, so they stay in their JSON form.
EventJson = Annotated[Json, Event]


@attrs.frozen
class MetricsSnapshot:
    version: int
    metrics: Metrics


@attrs.frozen
class NewestEvent:
    version: int
    head: int


@attrs.frozen
class CheckpointEvent:
    event_id: int
    unix_millis: int


@attrs.frozen
class LatestEvents:
    head: int
    checkpoint: CheckpointEvent | None


@attrs.frozen
class EventPage:
    version: int
    # What retention removed just before these events, and the archive that has it.
    missing: MissingEvents | None
    needs: str | None
    events: list[EventJson]
    next: int
    head: int


@attrs.frozen
class Pseudonym:
    sort: str
    name: str
    pseudonym: str


@query("observer")
def metrics(store: Store, *, progress: Progress | None = None) -> MetricsSnapshot:
    """The metrics snapshot. What only a gateway's own process knows is null."""
    return MetricsSnapshot(VERSION, counters.snapshot(store, progress))


@query("observer")
def newest_event(store: Store) -> NewestEvent:
    """The newest event's id, as `head`."""
    return NewestEvent(VERSION, event_pages.head(store))


@query("observer", name="console_health")
def latest_events(store: Store) -> LatestEvents:
    """The newest event, and the event of the last checkpoint."""
    with store.read() as view:
        seq = view.index.mark(LAST_CHECKPOINT)
        checkpoint = CheckpointEvent(seq, view.record(seq).unix_millis) if seq else None
        return LatestEvents(view.last_seq(), checkpoint)


@query("observer")
def list_observability_events(store: Store, *, after: int = 0, limit: int = 1000) -> EventPage:
    """A page of events. Ask again with `after` set to `next`, until that reaches `head`."""
    return _page(store, event_pages.keyed_translator(store, show_names=False), after, limit)


@query()
def list_named_events(
    store: Store, *, after: int = 0, limit: int = 1000, ids: bool = False
) -> EventPage:
    """The same with tool names and rule ids as they are, and with `ids` all other names too."""
    if ids:
        return _page(store, Translator(lambda sort, name: str(name)), after, limit)
    return _page(store, event_pages.keyed_translator(store, show_names=True), after, limit)


@query("observer")
def policy_audit(store: Store, *, after: int = 0, limit: int = 1000) -> EventPage:
    """The decisions, approvals and policy changes among the next `limit` events."""
    page = list_observability_events(store, after=after, limit=limit)
    return attrs.evolve(page, events=[each for each in page.events if each["family"] in _AUDITED])


@query("observer", name="console_events")
def events_of_actions(store: Store, *, action_ids: list[int]) -> list[list[EventJson]]:
    """Each action's events, oldest first."""
    action_status.require_ids(action_ids)
    return event_pages.of_actions(store, action_ids, show_names=False)


@query()
def pseudonym(store: Store, *, text: str, progress: Progress | None = None) -> list[Pseudonym]:
    """What a pseudonym stands for, or else the pseudonyms that a name would have."""
    keyed = pseudonyms.keyed(store.keys())
    if not text.lower().startswith("id:"):
        return [Pseudonym(sort, text, keyed(sort, text)) for sort in pseudonyms.SORTS]
    wanted, found = text.lower().strip(), []
    if not re.fullmatch("id:[0-9a-f]{8,32}", wanted):
        raise GatewayError("A pseudonym is id: and 32 hexadecimal digits. The first 8 will do.")

    def noting_matches(sort: str, name: object) -> str:
        if (made := keyed(sort, name)).startswith(wanted):
            found.append(Pseudonym(sort, str(name), made))
        return made

    for page in event_pages.pages(store, Translator(noting_matches)):
        if any(found for _ in page["events"]):
            break
        if progress is not None:
            progress(page["next"], page["head"])
    return found[:1]


def _page(store: Store, translator: Translator, after: int, limit: int) -> EventPage:
    page = event_pages.page(store, translator, after, limit)
    missing = page.pop("missing")
    return EventPage(VERSION, missing and MissingEvents(**missing), **page)
