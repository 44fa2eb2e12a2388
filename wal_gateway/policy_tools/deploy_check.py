"""What a log still needs of each tool, so that a deploy which drops one can be caught."""

from typing import Any

from wal_gateway.queries import action_status
from wal_gateway.records import states
from wal_gateway.store import Store

MAX_IDS = 20
_PAGE = 5000


def tool_names(store: Store) -> list[str]:
    with store.read() as view:
        return view.index.tool_names()


def dependents(store: Store, tools: list[str]) -> list[dict[str, Any]]:
    """The open actions and the keys of each of these tools that has any."""
    found = {name: {"open": _Tally(), "keys": _Tally()} for name in tools}
    lapsed = set()
    with store.read() as view:
        for action, standing in action_status.watched(store, view):
            if standing in ("expired", "abandoned"):
                lapsed.add(action.id)
            elif action.tool in found and standing != "failed":
                found[action.tool]["open"].add(action.id)
    for name in found:
        after = 0
        while True:
            with store.read() as view:
                page = view.index.actions_of_tool(name, after, _PAGE)
            for action in page:
                holds_key = action.key_hash is not None and action.phase not in states.VOID
                if holds_key and action.id not in lapsed:
                    found[name]["keys"].add(action.id)
            if len(page) < _PAGE:
                break
            after = page[-1].id
    return [
        {"tool": name, **{kind: vars(tally) for kind, tally in tallies.items()}}
        for name, tallies in found.items()
        if any(tally.count for tally in tallies.values())
    ]


class _Tally:
    """A count of actions, and the ids of the first few."""

    def __init__(self) -> None:
        self.count = 0
        self.ids: list[int] = []

    def add(self, action_id: int) -> None:
        self.count += 1
        if len(self.ids) < MAX_IDS:
            self.ids.append(action_id)
