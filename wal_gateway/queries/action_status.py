"""An action's status: the one word that commands, metrics and the console give for it.

Answers call it `standing`. No payload is read.
"""

import functools

import attrs

from wal_gateway.authority import approvals
from wal_gateway.authority.answers import version
from wal_gateway.errors import GatewayError, NotInLog
from wal_gateway.observe.event_pages import require_count
from wal_gateway.queries.catalog import query
from wal_gateway.records import states
from wal_gateway.store import Store, View
from wal_gateway.store.index import rows
from wal_gateway.store.index.rows import ActionRow

MAX_IDS = 1000
UNSETTLED = ("unknown", "settling", "quarantined")
# Only an operator's `resolve` is sure to end these. `holding` is a failure that has held a call.
TO_RESOLVE = (*UNSETTLED, "holding")
# What `status`, the metrics and the console count, and the statuses that each takes in. A pause
# outlives its process, as a framework may resume the call in another.
GROUPS = {
    "running": ("starting", "running", "recovering"),
    "paused": ("paused",),
    "awaiting_approval": ("waiting",),
    "unknown": UNSETTLED,
    "holding": ("holding",),
}

_WORDS: dict[states.Phase, str] = {
    "awaiting": "waiting",
    "dropped": "abandoned",
    **dict.fromkeys(("proposed", "allowed"), "starting"),
    **dict.fromkeys(("overdue", "backing_off"), "running"),
    **dict.fromkeys(states.IN_A_HOOK, "recovering"),
}


def recorded_status(phase: states.Phase) -> str:
    """The status that a phase gives by itself. Only a watched action may have another."""
    return "unknown" if phase in states.UNSETTLED else _WORDS.get(phase, phase)


STATUSES = tuple(dict.fromkeys([*map(recorded_status, states.STATES), "expired", *TO_RESOLVE]))


class Statuses:
    """One view's actions and processes. The clock is read once, and each process is probed once."""

    def __init__(self, store: Store, view: View) -> None:
        self._view = view
        # The clock by which calls are decided, which never goes back.
        self.now = view.reading().time
        self.is_alive = functools.cache(store.is_alive)

    @functools.cached_property
    def live_owners(self) -> list[rows.OwnerRow]:
        return [owner for owner in self._view.index.owners().values() if self.is_alive(owner.id)]

    @property
    def is_policy_stale(self) -> bool:
        return any(owner.stale_seq is not None for owner in self.live_owners)

    @functools.cached_property
    def watched(self) -> list[tuple[ActionRow, str]]:
        """Every action that is open, unsettled or holding, oldest first, with its status."""
        watches = (rows.OPEN, rows.UNSETTLED, rows.HOLDING)
        found = [action for watch in watches for action in self._view.index.watched(watch)]
        return [(action, self.of(action)) for action in sorted(found, key=lambda each: each.id)]

    def having(self, *statuses: str) -> list[ActionRow]:
        return [action for action, status in self.watched if status in statuses]

    def of(self, action: ActionRow) -> str:
        """Its phase, corrected for what no record says yet: an expiry, or a process's death."""
        if approvals.has_lapsed(action, self.now):
            return "expired"
        if action.phase in states.UNSETTLED:
            return action.disposition if action.disposition in UNSETTLED else "unknown"
        is_orphan = action.phase in states.OWNED and not self.is_alive(action.owner)
        if action.phase == "failed" or (is_orphan and action.phase == "rechecking"):
            return "holding" if action.has_held else "failed"
        if is_orphan:
            return "unknown" if action.state == "started_unknown" else "abandoned"
        return recorded_status(action.phase)


@attrs.frozen
class WaitingAction:
    id: int
    standing: str
    version: str


@query("observer", name="console_inbox")
def waiting(store: Store) -> list[WaitingAction]:
    """The actions that wait for a person, oldest first, as no more than their events tell."""
    with store.read() as view:
        return [
            WaitingAction(action.id, word, version(action))
            for action, word in Statuses(store, view).watched
            if word in ("waiting", *TO_RESOLVE)
        ]


def action_in(view: View, action_id: int) -> ActionRow:
    action = view.index.find_action(action_id) if 0 < action_id < 2**62 else None
    if action is None:
        raise NotInLog.action(action_id)
    return action


@query(name="console_standings")
def standings(store: Store, action_ids: list[int]) -> list[str]:
    """One word for where each action stands now."""
    require_ids(action_ids)
    with store.read() as view:
        statuses = Statuses(store, view)
        return [statuses.of(action_in(view, each)) for each in action_ids]


def require_ids(action_ids: list[int], most: int = MAX_IDS) -> None:
    if len(action_ids) > most:
        raise GatewayError(f"Ask for at most {most:,} actions at a time.")
    for action_id in action_ids:
        require_count("An action's id", action_id, 1, 2**62)
