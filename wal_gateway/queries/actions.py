"""The query that shows an action with its records."""

import json
from typing import Any

import attrs

from wal_gateway.authority.actions import Summary, require_action
from wal_gateway.queries.action_status import Statuses
from wal_gateway.queries.catalog import query
from wal_gateway.queries.origins import Origin, origins_of
from wal_gateway.records import kinds, values
from wal_gateway.records.record import Record
from wal_gateway.store import Store, View
from wal_gateway.store.index.rows import ActionRow

MAX_LISTED = 10_000


@attrs.frozen
class ActionSummary(Summary):
    # Its status. Unlike `state`, it knows of an expiry or a crash that no record tells of yet.
    standing: str
    # It failed, and has held a repeat of its call.
    holding: bool
    superseded_by: int | None


@attrs.frozen
class ActionRecords(ActionSummary):
    records: list[dict[str, Any]]


@attrs.frozen
class ActionValues(ActionRecords):
    args: Any
    result: Any
    # An exception's text or an operator's reason, by its record's seq.
    notes: dict[str, str]
    origins: list[Origin]


@query(reveals=lambda action: [action.id] if isinstance(action, ActionValues) else [])
def show(store: Store, *, action_id: int, with_values: bool = True) -> ActionValues | ActionRecords:
    """One action with its records and, if asked for, its arguments and result."""
    with store.read() as view:
        action, records = require_action(view, action_id), view.records_of(action_id)
        fields = summary_fields(action, Statuses(store, view).of(action))
        fields["records"] = [record.fields for record in records]
        if not with_values:
            return ActionRecords(**fields)
        return ActionValues(
            **fields,
            args=shown_value(view, action.id),
            result=shown_value(view, action.result_seq),
            notes=notes_of(view, records),
            origins=origins_of(view, action),
        )


def summary_fields(action: ActionRow, status: str) -> dict[str, Any]:
    """The arguments of `ActionSummary`, which its subclasses take too."""
    return attrs.asdict(Summary.of(action), recurse=False) | {
        "standing": status,
        "holding": status == "holding",
        "superseded_by": action.superseded_by,
    }


def summary(store: Store, action_id: int) -> ActionSummary:
    with store.read() as view:
        action = view.index.action(action_id)
        return ActionSummary(**summary_fields(action, Statuses(store, view).of(action)))


def shown_value(view: View, seq: int | None) -> Any:
    payload = view.payload(seq)
    return None if payload is None else values.displayable(values.load(payload))


def notes_of(view: View, records: list[Record]) -> dict[str, str]:
    return {
        str(record.seq): str(json.loads(payload)["text"])
        for record in records
        if isinstance(record.body, kinds.Remark | kinds.ApprovalDecided)
        or getattr(record.body, "error_type", None)
        if (payload := view.payload(record.seq)) is not None
    }
