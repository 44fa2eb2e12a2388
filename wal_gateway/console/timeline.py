"""A run's tree as rows of bars and marks. Positions are percentages of the time shown."""

import datetime
import itertools
from typing import NamedTuple

import attrs

from wal_gateway.queries.run_tree import ActionNode, Node

# For a step of an action: the mark that it gets, and the stretch of time that it begins.
_STEPS: dict[str, tuple[str | None, str | None]] = {
    "allow": ("allowed", None),
    "ask": ("asked", "waiting"),
    "approve": ("approved", "waiting"),
    "start": (None, "running"),
    "time_out": (None, "running"),
    "pause": (None, "waiting"),
    "lose_track": (None, "unknown"),
    "lose_owner": ("crash", "unknown"),
    **dict.fromkeys(("deny", "reject"), ("denied", None)),
    **dict.fromkeys(("reconcile", "compensate"), ("recovery", "running")),
    **dict.fromkeys(
        ("defer", "quarantine", "fail_hook", "find_too_early"), ("recovery", "unknown")
    ),
    **dict.fromkeys(("find_applied", "find_not_applied", "find_compensated"), ("recovery", None)),
    **dict.fromkeys(("resolve_applied", "resolve_not_applied", "supersede"), ("recovery", None)),
}
_GOING_ON = ("waiting", "approved", "running", "paused", "unknown", "settling", "quarantined")


class Bar(NamedTuple):
    kind: str
    start: float
    # None while it goes on.
    end: float | None


class Mark(NamedTuple):
    kind: str
    at: float


@attrs.frozen
class Row:
    node: Node
    bars: list[Bar]
    marks: list[Mark]
    # An action's standing, a run's state, or else the node's type.
    badge: str


@attrs.frozen
class Timeline:
    rows: list[Row]
    start: float
    seconds: float

    def percent(self, at: float | None) -> float:
        share = 1 if at is None else (at - self.start) / self.seconds
        return round(min(max(share, 0), 1) * 100, 2)

    def shows(self, at: float) -> bool:
        return 0 <= at - self.start <= self.seconds


def draw(nodes: list[Node], standings: dict[int, str], *, is_whole: bool) -> Timeline:
    """One page of a long run is scaled to its own actions, and not to the runs around them."""
    rows = [_row(node, standings) for node in nodes]
    scaled = [row for row in rows if is_whole or row.node.type != "run"] or rows
    times = [mark.at for row in scaled for mark in row.marks]
    times += [at for row in scaled for bar in row.bars for at in (bar.start, bar.end) if at]
    is_open = any(bar.end is None for row in scaled for bar in row.bars)
    # What goes on gets room to be seen doing so.
    seconds = max(max(times) - min(times), 0.001) * (1.15 if is_open else 1)
    return Timeline(rows, min(times), seconds)


def _row(node: Node, standings: dict[int, str]) -> Row:
    if node.type == "action":
        return _action_row(node, standings[node.id])
    if node.type != "run":
        return Row(node, [], [Mark("taken-in", _seconds(node.at))], node.type)
    bars, marks = [], []
    for entry in node.entries:
        left = _seconds(entry.left_at) if entry.left_at else None
        bars.append(Bar("run", _seconds(entry.at), left))
        if entry.ending == "owner_gone" and left is not None:
            marks.append(Mark("crash", left))
    return Row(node, bars, marks, node.state)


def _action_row(node: ActionNode, standing: str) -> Row:
    bars, marks, has_started = [], [], False
    for step, following in itertools.zip_longest(node.steps, node.steps[1:]):
        mark, stretch = _STEPS.get(step.step, (None, None))
        at, has_started = _seconds(step.at), has_started or step.step == "start"
        if mark:
            marks.append(Mark(mark, at))
        if stretch == "unknown" and not has_started:  # a crash before the start leaves no doubt
            continue
        if stretch and (following or standing in _GOING_ON):
            bars.append(Bar(stretch, at, _seconds(following.at) if following else None))
    return Row(node, bars, marks, standing)


def _seconds(timestamp: str) -> float:
    return datetime.datetime.fromisoformat(timestamp).timestamp()
