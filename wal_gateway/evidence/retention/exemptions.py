"""What neither `erase` nor `archive` takes out of the store."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from wal_gateway.authority.approvals import has_lapsed
from wal_gateway.records.record import Record
from wal_gateway.store import View, retained, rows

Reason = Literal["held", "unsettled"]


class Exemptions:
    """Worked out in a view, away from the log's lock. Under the lock, ask `still_free`."""

    def __init__(self, view: View, records: Sequence[Record]) -> None:
        self._view = view
        self._holds = retained.holds(view.db)
        self._watched = _watched(view, records)
        self._now = view.reading().time

    def of(self, record: Record) -> Reason | None:
        if self._holds and any(map(self._is_held, runs_of(self._view, record))):
            return "held"
        # A request that has expired is abandoned, though no record may say so yet.
        if record.action_id in self._watched and not has_lapsed(
            self._view.index.action(record.action_id), self._now
        ):
            return "unsettled"
        return None

    def still_free(self, later: View, records: Sequence[Record]) -> bool:
        """Whether records that had no exemption can have gained none."""
        return (
            retained.holds(later.db).keys() <= self._holds.keys()
            and _watched(later, records).items() <= self._watched.items()
        )

    def _is_held(self, run_id: str) -> bool:
        return not self._holds.keys().isdisjoint([run_id, *self._view.index.run(run_id).ancestors])


def runs_of(view: View, record: Record) -> set[str]:
    """An action that was asked for in one run and started in another belongs to both."""
    runs = set() if record.run_id is None else {record.run_id}
    if record.action_id is not None:
        runs.add(view.index.action(record.action_id).run_id)
    return runs


def _watched(view: View, records: Iterable[Record]) -> dict[int, Any]:
    """Where each of these records' actions stands, if it is open or unsettled."""
    ids = {record.action_id for record in records if record.action_id is not None}
    # `id + 0` has the query use the index of watched actions, which are few.
    found = view.db.execute(
        "SELECT id, phase, detail FROM actions "
        f"WHERE watch > 0 AND watch IN ({rows.OPEN}, {rows.UNSETTLED}) AND id + 0 BETWEEN ? AND ?",
        (min(ids, default=0), max(ids, default=0)),
    )
    return {action_id: state for action_id, *state in found.fetchall() if action_id in ids}
