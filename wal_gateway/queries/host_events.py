"""Appends the events that a host reports, or the service does."""

from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.observe import pseudonyms, vocabulary
from wal_gateway.observe.event import Json
from wal_gateway.records.keys import Keys
from wal_gateway.records.kinds import HostEvent
from wal_gateway.store import Store, Transaction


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
