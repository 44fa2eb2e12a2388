"""What is true of runs, though no record says so yet: their processes have died."""

import collections

from wal_gateway.queries.action_status import Statuses
from wal_gateway.store import Store


def orphaned_entries(store: Store) -> dict[str, set[int]]:
    """By run, the entries that are open in the log and whose owner has gone."""
    found = collections.defaultdict(set)
    with store.read() as view:
        statuses = Statuses(store, view)
        for owner in view.index.owners():
            if not statuses.is_alive(owner):
                for entry in view.index.open_entries(owner):
                    found[entry.run_id].add(entry.id)
    return dict(found)
