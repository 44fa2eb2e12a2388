"""Queries of what a log still needs of each tool, so that a deploy which drops one is caught."""

import attrs

from wal_gateway.queries import action_status
from wal_gateway.queries.catalog import query
from wal_gateway.records import states
from wal_gateway.store import Store

MAX_IDS = 20
_PAGE = 5000


@attrs.define
class Tally:
    """A count of actions, and the ids of the first few."""

    count: int
    ids: list[int]

    def add(self, action_id: int) -> None:
        self.count += 1
        if len(self.ids) < MAX_IDS:
            self.ids.append(action_id)


@attrs.frozen
class Dependents:
    tool: str
    open: Tally
    keys: Tally


@query()
def policy_tool_names(store: Store) -> list[str]:
    """The name of each tool that was called. No value is read."""
    with store.read() as view:
        return view.index.tool_names()


@query()
def policy_dependents(store: Store, *, tools: list[str]) -> list[Dependents]:
    """How many open actions and keys each of these tools has, with the first ids of each."""
    found = {name: Dependents(name, Tally(0, []), Tally(0, [])) for name in tools}
    lapsed = set()
    with store.read() as view:
        for action, standing in action_status.Statuses(store, view).watched:
            if standing in ("expired", "abandoned"):
                lapsed.add(action.id)
            elif action.tool in found and standing != "failed":
                found[action.tool].open.add(action.id)
    for name, dependents in found.items():
        after = 0
        while True:
            with store.read() as view:
                page = view.index.actions_of_tool(name, after, _PAGE)
            for action in page:
                has_key = action.key_hash is not None and action.phase not in states.VOID
                if has_key and action.id not in lapsed:
                    dependents.keys.add(action.id)
            if len(page) < _PAGE:
                break
            after = page[-1].id
    return [each for each in found.values() if each.open.count or each.keys.count]
