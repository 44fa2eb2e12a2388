"""What neither `erase` nor `archive` takes out of the store."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from wal_gateway.audit.scan import decoded
from wal_gateway.authority.approvals import has_lapsed
from wal_gateway.records import kinds
from wal_gateway.records.record import Record
from wal_gateway.retention.legal_hold import held_runs
from wal_gateway.store import View

Reason = Literal["held", "unsettled"]

_REPLAYED = kinds.Repeated.kind.encode()


class Exemptions:
    """Worked out in a view, away from the log's lock. Under the lock, ask `still_free`."""

    def __init__(self, view: View, records: Sequence[Record]) -> None:
        self._view = view
        self._holds = held_runs(view)
        self._last = view.last_seq()
        self._watched = _watched(view, records)
        ids = _action_ids(records) if self._holds else set()
        stored = [*view.stored_of(ids).items(), *_archived(view, ids)]
        self._given = self._given_to_held(view, stored)
        self._now = view.reading().time

    def of(self, record: Record) -> Reason | None:
        if record.action_id in self._given:
            return "held"
        if self._holds and any(self._is_held(self._view, r) for r in runs_of(self._view, record)):
            return "held"
        # A request that has expired is abandoned, though no record may say so yet.
        if record.action_id in self._watched and not has_lapsed(
            self._view.index.action(record.action_id), self._now
        ):
            return "unsettled"
        return None

    def still_free(self, later: View, records: Sequence[Record]) -> bool:
        """Whether records that had no exemption can have gained none."""
        ids = _action_ids(records) if self._holds else set()
        return (
            held_runs(later).keys() <= self._holds.keys()
            and not self._given_to_held(later, later.stored_of(ids, self._last).items())
            and _watched(later, records).items() <= self._watched.items()
        )

    def _is_held(self, view: View, run_id: str) -> bool:
        return not self._holds.keys().isdisjoint([run_id, *view.index.run(run_id).ancestors])

    def _given_to_held(self, view: View, stored: Iterable[tuple[int, bytes]]) -> set[int | None]:
        """The actions whose outcome a held run was given in place of a call of its own."""
        replays = (decoded(seq, raw) for seq, raw in stored if _REPLAYED in raw)
        return {
            record.action_id
            for record in replays
            if isinstance(record.body, kinds.Repeated)
            and record.body.answer in ("result", "already_done")
            and not record.body.withheld
            and record.run_id is not None
            and self._is_held(view, record.run_id)
        }


def runs_of(view: View, record: Record) -> set[str]:
    """An action that was asked for in one run and started in another belongs to both."""
    runs = set() if record.run_id is None else {record.run_id}
    if record.action_id is not None:
        runs.add(view.index.action(record.action_id).run_id)
    return runs


def _action_ids(records: Iterable[Record]) -> set[int]:
    return {record.action_id for record in records if record.action_id is not None}


def _archived(view: View, ids: set[int]) -> Iterator[tuple[int, bytes]]:
    """The replays in the segments that have records of these actions."""
    found = view.index.retention.segments_from(min(ids)) if ids else []
    for segment in found:
        earlier = map(int, filter(None, segment.earlier.split(",")))
        if any(segment.id <= each <= segment.last_seq for each in ids) or ids & {*earlier}:
            records = enumerate(view.archive.records(segment), segment.id)
            yield from (record for record in records if _REPLAYED in record[1])


def _watched(view: View, records: Iterable[Record]) -> dict[int, object]:
    """Where each of these records' actions stands, if it is open or unsettled."""
    ids = _action_ids(records)
    found = view.index.unsettled_between(min(ids, default=0), max(ids, default=0))
    return {action_id: state for action_id, state in found.items() if action_id in ids}
