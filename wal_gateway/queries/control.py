"""The control protocol, version 1. Its answers hold events and numbers, and never a payload."""

from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.observe import event_pages, pseudonyms, vocabulary
from wal_gateway.observe.event import Json
from wal_gateway.observe.record_to_event import Translator
from wal_gateway.queries import counters
from wal_gateway.records.host_kinds import HostEvent
from wal_gateway.records.keys import Keys
from wal_gateway.store import Store, Transaction
from wal_gateway.store.derived_index import Progress

VERSION = 1

_AUDITED = ("policy_decision", "approval_decision", "policy_change")


def metrics(store: Store, *, progress: Progress | None = None) -> Json:
    """The metrics snapshot. What only a gateway's own process knows is null."""
    return {"version": VERSION, "metrics": counters.snapshot(store, progress).to_json()}


def newest_event(store: Store) -> Json:
    """The newest event's id, as `head`."""
    return {"version": VERSION, "head": event_pages.head(store)}


def list_observability_events(store: Store, *, after: int = 0, limit: int = 1000) -> Json:
    """A page of events. Ask again with `after` set to `next`, until that reaches `head`."""
    translator = event_pages.keyed_translator(store, show_names=False)
    return {"version": VERSION} | event_pages.page(store, translator, after, limit)


def list_named_events(
    store: Store, *, after: int = 0, limit: int = 1000, ids: bool = False
) -> Json:
    """The same with tool names and rule ids as they are, and with `ids` all other names too."""
    if ids:
        translator = Translator(lambda sort, name: str(name))
    else:
        translator = event_pages.keyed_translator(store, show_names=True)
    return {"version": VERSION} | event_pages.page(store, translator, after, limit)


def policy_audit(store: Store, *, after: int = 0, limit: int = 1000) -> Json:
    """The decisions, approvals and policy changes among the next `limit` events."""
    found = list_observability_events(store, after=after, limit=limit)
    return found | {"events": [each for each in found["events"] if each["family"] in _AUDITED]}


def is_worth_recording(operation: str, answer: Json) -> bool:
    """Recording a poll that found only such records would give the next poll one to find."""
    if operation == "list_observability_events":
        return any(event["family"] != "control_command" for event in answer["events"])
    return operation in ("metrics", "policy_audit")


def record_command(store: Store, *, operation: str, role: str) -> None:
    fields = {"operation": operation, "role": role}
    command = {"family": "control_command", "severity": "info", "correlation": {}, "fields": fields}
    append_host_events(store, events=[command])


def append_host_events(store: Store, *, events: list[Json]) -> None:
    """Raises ValueError, and appends nothing, if any says more than its family allows."""
    bodies = [_host_record(store.keys(), event) for event in events]

    def append(transaction: Transaction) -> None:
        for body in bodies:
            transaction.append(body)

    run_sync(store.transact(append, SYNC))


def _host_record(keys: Keys, event: Json) -> HostEvent:
    vocabulary.check_host_event(event)
    pseudonym = pseudonyms.keyed(keys)
    duration, content = event.get("duration_millis"), event.get("content_sha256")
    return HostEvent(
        event["family"],
        event["severity"],
        {key: pseudonym(key.removesuffix("_id"), id) for key, id in event["correlation"].items()},
        event["fields"],
        event.get("result_code"),
        event.get("reason_code"),
        None if duration is None else round(duration),
        int(event.get("retry_count") or 0),
        None if content is None else keys.digest(b"diagnostic\0" + bytes.fromhex(content)),
    )
