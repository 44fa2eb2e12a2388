"""Holds, which exempt a run and the runs inside it from erasure and archiving."""

import json
from collections.abc import Iterable

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import BadArguments, NotInLog
from wal_gateway.records.record import Record
from wal_gateway.records.retention_kinds import HOLD, Held
from wal_gateway.retention.batches import commit
from wal_gateway.store import Store, Transaction, View
from wal_gateway.store.index.rows import RunRow

MAX_REASON_LENGTH = 16384
MAX_NAME_LENGTH = 256


@attrs.frozen
class HoldChange:
    run_id: str
    name: str
    held: bool
    changed: bool
    other_holds: list[str]
    # The runs around it that are held.
    held_through: list[str]
    dry_run: bool


@attrs.frozen
class PlacedHold:
    run_id: str
    name: str
    by: str
    since: str
    reason: str | None


def hold(
    store: Store,
    *,
    run_id: str,
    by: str,
    name: str | None = None,
    release: bool = False,
    reason: str | None = None,
    dry_run: bool = False,
) -> HoldChange:
    """Place or release one of a run's holds. Its name is the operator's, unless one is given."""
    if reason and len(reason) > MAX_REASON_LENGTH:
        raise BadArguments(f"A reason has at most {MAX_REASON_LENGTH:,} characters. Shorten it.")
    if name is not None and not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise BadArguments(f"A hold's name has 1 to {MAX_NAME_LENGTH} printable characters.")
    own = name or by

    def standing(view: View) -> tuple[Held | None, HoldChange]:
        outer, held = require_run(view, run_id).ancestors, held_runs(view)
        placed = {_name_of(each): each for _, each in _placed(view, held.get(run_id, []))}
        same = placed.pop(own, None)
        return same, HoldChange(
            run_id=run_id,
            name=own,
            held=bool(placed) or not release,
            changed=(same is not None) == release,
            other_holds=[*placed],
            held_through=[each for each in outer if each in held],
            dry_run=dry_run,
        )

    def change(transaction: Transaction) -> HoldChange:
        same, answer = standing(transaction)
        if answer.changed:
            text = json.dumps({"text": reason}).encode() if reason else None
            body = Held(run_id, by, release, same.name if same else own)
            transaction.append(body, run_id, payload=text)
        return answer

    if not dry_run:
        return commit(store, change)
    with store.read() as view:
        return standing(view)[1]


def list_holds(store: Store) -> list[PlacedHold]:
    """The holds that stand, in the order in which they were placed."""
    with store.read() as view:
        return [
            PlacedHold(
                run_id=held.held_run,
                name=_name_of(held),
                by=held.by,
                since=timestamp(record.wall),
                reason=json.loads(view.payload(record.seq) or "{}").get("text"),
            )
            for record, held in _placed(view, view.index.marks_with(HOLD).values())
        ]


def held_runs(view: View) -> dict[str, list[int]]:
    """Each run that is held, with the records that placed its holds."""
    found: dict[str, list[int]] = {}
    for name, seq in view.index.marks_with(HOLD).items():
        found.setdefault(name.partition("\n")[0], []).append(seq)
    return found


def _placed(view: View, seqs: Iterable[int]) -> list[tuple[Record, Held]]:
    return [(each, each.body) for each in map(view.record, seqs) if isinstance(each.body, Held)]


def _name_of(held: Held) -> str:
    return held.name or held.by


def require_run(view: View, run_id: str) -> RunRow:
    run = view.index.find_run(run_id) if run_id.isprintable() else None
    if run is None:
        raise NotInLog.run(run_id)
    return run
