"""A page of a run's tree as rows of bars and marks, in the order in which things happened."""

import datetime
import itertools
from typing import NamedTuple

import attrs

from wal_gateway.queries.run_tree import ActionNode, Node, RunNode, Tree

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
# The steps that only the run's own process records.
_SIGNS_OF_LIFE = ("allow", "ask", "deny", "start", "succeed", "fail", "not_apply", "time_out")
_ALIVE = ("running", "recovering")
_GOING_ON = (*_ALIVE, "waiting", "approved", "paused", "unknown", "settling", "quarantined")
_FOLD_SECONDS = 30
_MAX_FOLDS = 6
# Of the width, for each fold.
_FOLD_SHARE = 0.08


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
    at: float
    bars: list[Bar]
    marks: list[Mark]
    # An action's standing, a run's state, or else the node's type.
    badge: str


@attrs.frozen
class Fold:
    """A long time with no record, which is drawn short."""

    start: float
    end: float
    # The kind of bar that explains it, or `idle`.
    cause: str


@attrs.frozen
class Timeline:
    rows: list[Row | Fold]
    folds: list[Fold]
    start: float
    end: float
    # The share of the width that is kept after `end`, for what goes on.
    margin: float

    def percent(self, at: float | None) -> float:
        if at is None or at > self.end:
            return 100
        seconds, folds = max(at - self.start, 0), 0.0
        drawn = self.end - self.start
        for fold in self.folds:
            length = fold.end - fold.start
            passed = min(max(at - fold.start, 0), length)
            seconds, drawn, folds = seconds - passed, drawn - length, folds + passed / length
        room = 1 - self.margin - _FOLD_SHARE * len(self.folds)
        return round((seconds / max(drawn, 0.001) * room + folds * _FOLD_SHARE) * 100, 2)

    def shows(self, at: float) -> bool:
        return self.start <= at <= self.end


def draw(tree: Tree, standings: dict[int, str]) -> Timeline:
    """One page of a long run is scaled to its own steps, and not to the runs around them."""
    nodes = sorted(tree.nodes, key=lambda node: node.seq)
    signs = [_seconds(_began(node)) for node in nodes]
    for node in nodes:
        if node.type == "action":
            signs += [_seconds(step.at) for step in node.steps if step.step in _SIGNS_OF_LIFE]
        elif node.type == "run":
            ends = (each.left_at for each in node.entries if each.ending != "owner_gone")
            signs += [_seconds(at) for at in ends if at]
    rows = [_row(node, standings, signs) for node in nodes]
    times = {row.at for row in rows} | {mark.at for row in rows for mark in row.marks}
    times |= {at for row in rows for bar in row.bars for at in (bar.start, bar.end) if at}
    start = rows[-tree.shown].at if tree.skipped and tree.shown else min(times)
    end = max(times) if tree.next is None else max(row.at for row in rows)
    bars = [bar for row in rows for bar in row.bars]
    folds = _folds(sorted(at for at in times if start <= at <= end), bars)
    merged: list[Row | Fold] = [*rows]
    for fold in reversed(folds):
        merged.insert(
            next((i for i, row in enumerate(rows) if row.at >= fold.end), len(rows)), fold
        )
    goes_on = any(bar.end is None or bar.end > end for bar in bars)
    return Timeline(merged, folds, start, end, margin=0.1 if goes_on else 0)


def _folds(times: list[float], bars: list[Bar]) -> list[Fold]:
    """Downtime, and the gaps that would leave the rest no room."""
    gaps = sorted(itertools.pairwise(times), key=lambda gap: gap[1] - gap[0])
    folds, drawn = [], 0.0
    for start, end in gaps:
        over = {bar.kind for bar in bars if bar.start <= start and (bar.end or end) >= end}
        if end - start >= _FOLD_SECONDS and ("down" in over or end - start > 3 * drawn):
            causes = (kind for kind in ("down", "running", "waiting", "unknown") if kind in over)
            folds.append(Fold(start, end, next(causes, "idle")))
        else:
            drawn += end - start
    return sorted(folds[-_MAX_FOLDS:], key=lambda fold: fold.start)


def _row(node: Node, standings: dict[int, str], signs: list[float]) -> Row:
    if node.type == "action":
        return _action_row(node, standings[node.id], signs)
    if node.type == "run":
        return _run_row(node, signs)
    return Row(node, _seconds(node.at), [], [Mark("taken-in", _seconds(node.at))], node.type)


def _run_row(node: RunNode, signs: list[float]) -> Row:
    bars, marks = [], []
    for entry in node.entries:
        bar = Bar("run", _seconds(entry.at), _seconds(entry.left_at) if entry.left_at else None)
        bars += _cut_off(bar, signs) if entry.ending == "owner_gone" else [bar]
        if entry.ending == "owner_gone" and bar.end is not None:
            marks.append(Mark("crash", bar.end))
    return Row(node, _seconds(node.at), bars, marks, node.state)


def _action_row(node: ActionNode, standing: str, signs: list[float]) -> Row:
    bars, marks, has_started = [], [], False
    for step, following in itertools.zip_longest(node.steps, node.steps[1:]):
        mark, stretch = _STEPS.get(step.step, (None, None))
        at, has_started = _seconds(step.at), has_started or step.step == "start"
        if mark:
            marks.append(Mark(mark, at))
        if stretch == "unknown" and not has_started:  # a crash before the start leaves no doubt
            continue
        if stretch and (following or standing in _GOING_ON):
            bar = Bar(stretch, at, _seconds(following.at) if following else None)
            is_lost = following.step == "lose_owner" if following else standing not in _ALIVE
            bars += _cut_off(bar, signs) if is_lost and stretch == "running" else [bar]
    return Row(node, _seconds(node.created_at), bars, marks, standing)


def _cut_off(bar: Bar, signs: list[float]) -> list[Bar]:
    """The log cannot say when a process died, only when it was last heard from."""
    last = max([bar.start, *(at for at in signs if bar.end is None or at < bar.end)])
    return [bar._replace(end=last), Bar("down", last, bar.end)]


def _began(node: Node) -> str:
    return node.created_at if node.type == "action" else node.at


def _seconds(timestamp: str) -> float:
    return datetime.datetime.fromisoformat(timestamp).timestamp()
