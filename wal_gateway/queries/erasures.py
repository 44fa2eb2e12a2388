"""The query that says when an action's values were erased, and by whom."""

import attrs

from wal_gateway.queries.action_status import require_ids
from wal_gateway.queries.catalog import query
from wal_gateway.queries.index import lookups, open_index
from wal_gateway.store import Store


@attrs.frozen
class Erasure:
    unix_millis: int
    by: str


@attrs.frozen
class ErasedArguments:
    # None if they have not been erased.
    erasure: Erasure | None


@query(name="console_erasure")
def erased_arguments(store: Store, *, action_id: int) -> ErasedArguments:
    """When an action's arguments were erased, and by whom."""
    require_ids([action_id])
    with open_index(store) as db:
        found = lookups.erasure_of(db, action_id)
    return ErasedArguments(Erasure(*found) if found else None)
