"""The other calls that bear on an action: repeats that it held, and twins that were rejected."""

from typing import Any

import attrs

from wal_gateway.authority import answers
from wal_gateway.queries import describe
from wal_gateway.records import kinds, values
from wal_gateway.records.record import Record
from wal_gateway.records.values.compare import by_name
from wal_gateway.store import ArchiveNeeded, View
from wal_gateway.store.index.rows import ActionRow

_MAX_REJECTIONS = 3


@attrs.frozen
class Difference:
    """One argument. Each side is a list of its one value, or empty if that call lacks it."""

    name: str
    first_value: list[Any]
    repeat_value: list[Any]


@attrs.frozen
class HeldCall:
    unix_millis: int
    run_id: str
    principal: str
    # How often this run has been held with these arguments.
    times: int
    why: str
    is_identical: bool
    # None if the arguments of either call have been erased, or are too large to show.
    differences: list[Difference] | None


@attrs.frozen
class HeldCalls:
    total: int
    # The newest first.
    shown: list[HeldCall]


@attrs.frozen
class Rejection:
    action_id: int
    principal: str
    # Otherwise only its free text differed.
    is_equal: bool
    # None if only an archive that is out of reach could tell.
    answer: answers.GivenAnswer | None


def held_calls(
    view: View, action: ActionRow, records: list[Record], most: int, max_bytes: int
) -> HeldCalls:
    groups: dict[tuple[str | None, str | None], list[Record]] = {}
    for record in reversed(records):
        if isinstance(record.body, kinds.Repeated) and describe.is_hold(record.fields):
            groups.setdefault((record.run_id, record.body.args_hash), []).append(record)
    shown = []
    for (run_id, args_hash), (newest, *earlier) in list(groups.items())[:most]:
        assert run_id is not None
        call = HeldCall(
            newest.unix_millis,
            run_id,
            view.index.run(run_id).principal,
            times=1 + len(earlier),
            why=describe.HOLD_REASONS[newest.fields["hold"]],
            is_identical=args_hash is None,
            differences=_differences(view, action.id, newest.seq, max_bytes) if args_hash else [],
        )
        shown.append(call)
    return HeldCalls(sum(map(len, groups.values())), shown)


def _differences(view: View, first: int, repeat: int, max_bytes: int) -> list[Difference] | None:
    sides = []
    for payload in map(view.payload, (first, repeat)):
        if payload is None or len(payload) > max_bytes:
            return None
        sides.append(by_name(values.load(payload)))
    found = []
    for name in sides[0] | sides[1]:
        before, after = ([side[name]] if name in side else [] for side in sides)
        if values.canonical(before) != values.canonical(after):
            found.append(Difference(name.removeprefix("\0"), before, after))
    return found


def rejections(view: View, action: ActionRow) -> list[Rejection]:
    """The last few times that a person refused this call, or the same in other words."""
    found = []
    for twin in view.index.rejected_twins(action)[:_MAX_REJECTIONS]:
        try:
            answer = answers.standing_answer(view, twin)
        except ArchiveNeeded:  # a request can be answered without it
            answer = None
        is_equal = twin.fingerprint == action.fingerprint
        found.append(Rejection(twin.id, twin.principal, is_equal, answer))
    return found
