"""A log's calls, for the tools that learn from them."""

from collections.abc import Callable, Iterator
from typing import Any

from wal_gateway.authority.decision_inputs import recall
from wal_gateway.policy import PolicyInput
from wal_gateway.records import kinds
from wal_gateway.records.record import Record, decode
from wal_gateway.store import Store, View

Progress = Callable[[int, int], None]


def records_of(
    store: Store, progress: Progress | None, only: str = ""
) -> Iterator[tuple[View, Record]]:
    """Each record, or each of one kind, with a view in which to read its payloads."""
    with store.read() as view:
        last = view.last_seq()
    wanted = f'"kind":"{only}'.encode()
    for batch in store.batches_after(0, last):
        with store.read() as view:
            yield from ((view, decode(raw)) for _, raw in batch if wanted in raw)
        if progress is not None:
            progress(batch[-1][0], last)


def calls_in(store: Store, progress: Progress | None = None) -> Iterator[tuple[int, PolicyInput]]:
    """The action and the call behind each decision whose payloads are still there."""
    for view, record in records_of(store, progress, kinds.Decided.kind):
        if isinstance(record.body, kinds.Decided) and (recalled := recall(view, record)):
            yield record.action_id or 0, recalled.call


def tools_in(store: Store, progress: Progress | None = None) -> dict[str, dict[str, Any] | None]:
    """Each tool that was called, with its arguments' schemas, or None if those are all erased."""
    tools: dict[str, dict[str, Any] | None] = {}
    for view, record in records_of(store, progress, kinds.Decided.kind):
        if not isinstance(record.body, kinds.Decided):
            continue
        if (recalled := recall(view, record)) is None:
            tools.setdefault(view.index.action(record.action_id or 0).tool, None)
            continue
        call = recalled.call
        known = tools[call.tool] = tools.get(call.tool) or {}
        known.update({name: {} for name in call.args if name not in known})
        known.update(call.schemas)
    return tools
