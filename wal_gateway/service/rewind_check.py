"""Whether the log still has the commits that a client's earlier answers came from."""

import re

import attrs

from wal_gateway.client.wire import MAX_POSITIONS, POSITION_HEADER, Outlived
from wal_gateway.errors import BadArguments
from wal_gateway.store import Store, Transaction, View
from wal_gateway.store.high_water_mark import Position, lost_among, rewound

_POSITION = re.compile(r"(\d{1,18}):([0-9a-f]{32})", re.ASCII)
_REMEMBERED = 16_384


class Positions:
    """Those that this replica gave out need no look-up, since its store vouches for them."""

    def __init__(self, store: Store) -> None:
        self._high_water_mark = store.high_water_mark
        self._given: set[Position] = set()

    def claim(self, header: str) -> "ClaimedPositions":
        parts = [_POSITION.fullmatch(part.strip()) for part in header.split(",") if header]
        if len(parts) > MAX_POSITIONS or not all(parts):
            raise BadArguments(
                f"{POSITION_HEADER} lists up to {MAX_POSITIONS} values of that header in earlier "
                "answers, with commas between them."
            )
        claimed = (Position(int(part[1]), part[2]) for part in parts if part)
        return ClaimedPositions([each for each in claimed if each not in self._given])

    def give(self) -> str:
        position = self._high_water_mark.last
        if len(self._given) >= _REMEMBERED:
            self._given.clear()
        self._given.add(position)
        return f"{position.seq}:{position.hash}"


@attrs.define
class ClaimedPositions:
    """One request's positions."""

    unknown: list[Position] = attrs.field(factory=list)
    # It was checked under the log's lock, so the position of that commit stands for all of it.
    is_confirmed: bool = False

    def check(self, view: View) -> None:
        if self.unknown and (lost := lost_among(view, self.unknown)):
            raise Outlived(str(rewound("of the service", lost)))
        self.is_confirmed |= isinstance(view, Transaction)
