"""What recovery and rollback hand back."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from wal_gateway.authority.actions import Action

_MAX_EAGER_ACTIONS = 1000
_MAX_PRINTED_ACTIONS = 20


@attrs.frozen
class RecoveryReport:
    """The actions of the runs that were cut off, each by the state in which it was found."""

    not_started: Sequence[Action]
    started_unknown: Sequence[Action]
    completed: Sequence[Action]
    # This gateway found no log, or an unused one. If it has run before, its log was lost.
    new_log: bool = False

    @property
    def settling(self) -> Sequence[Action]:
        """The actions that are still unknown, and that a later recovery may settle."""
        return [
            action
            for action in self.started_unknown
            if action.outcome == "unknown"
            and action.disposition not in ("quarantined", "abandoned", "paused")
        ]

    def __str__(self) -> str:
        if not (self.not_started or self.started_unknown or self.completed):
            if self.new_log:
                return "Recovery: the log is new, so it knows no earlier call."
            return "Recovery: nothing was cut off."
        counts = (
            f"Recovery: {len(self.not_started)} not started, "
            f"{len(self.started_unknown)} started with an unknown outcome, "
            f"{len(self.completed)} completed."
        )
        lines = [counts, *_lines(self.started_unknown)]
        if left := len(self.settling):
            lines.append(
                f"Another pass is needed for {left} of them. Call recover() again later, or leave "
                "that to Gateway(recover_every=seconds)."
            )
        return "\n".join(lines)


@attrs.frozen
class RollbackReport:
    """`remaining` are the run's writes whose effect still stands, or may."""

    compensated: Sequence[Action]
    remaining: Sequence[Action]

    def __str__(self) -> str:
        counts = f"Rollback: {len(self.compensated)} compensated, {len(self.remaining)} remaining."
        return "\n".join([counts, *_lines(self.remaining)])


def _lines(actions: Sequence[Action]) -> list[str]:
    lines = []
    for action in actions[:_MAX_PRINTED_ACTIONS]:
        target = "" if action.target is None else f" {action.target!r}"
        line = f"  action {action.id}, {action.tool}{target}: {action.outcome}"
        if action.disposition != "none":
            line += f" ({action.disposition})"
        if action.disposition == "quarantined":
            line += f"; see `wal-gateway show {action.id}`"
        lines.append(line)
    if len(actions) > len(lines):
        lines.append(f"  and {len(actions) - len(lines)} more")
    return lines


def listed(ids: list[int], load: Callable[[int], Action]) -> Sequence[Action]:
    """A long list is read as it is used, since a run may have made millions of calls."""
    return [*map(load, ids)] if len(ids) <= _MAX_EAGER_ACTIONS else _LazyActions(ids, load)


@attrs.frozen(repr=False)
class _LazyActions(Sequence[Action]):
    _ids: list[int]
    _load: Callable[[int], Action]

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<{len(self)} actions>"

    def __getitem__(self, position: int | slice) -> Any:
        if isinstance(position, slice):
            return listed(self._ids[position], self._load)
        return self._load(self._ids[position])
