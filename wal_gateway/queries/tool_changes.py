"""The queries that show and accept changes to the definitions of MCP servers' tools."""

import difflib
import json

import attrs

from wal_gateway.authority.actions import timestamp
from wal_gateway.errors import GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.queries.catalog import query
from wal_gateway.records.definition_kinds import (
    CHANGED,
    DefinitionAccepted,
    DefinitionChanged,
    DefinitionSettled,
    accepted_prefix,
)
from wal_gateway.store import Store, Transaction, View


@attrs.frozen
class ToolChange:
    """`accepted` is the definition that was last accepted. Each is JSON text, or None if erased."""

    id: int
    tool: str
    since: str
    accepted: str | None
    changed: str | None

    def difference(self) -> list[str]:
        """Lines that begin with `-`, `+` or a space, and `...` for each stretch that is alike."""
        lines = difflib.unified_diff(_lines(self.accepted), _lines(self.changed), lineterm="")
        return ["..." if line.startswith("@@") else line for line in list(lines)[3:]]


@query()
def list_tool_changes(store: Store) -> list[ToolChange]:
    """The changes to tools' definitions that nobody has accepted, oldest first."""
    with store.read() as view:
        return [_describe(view, tool, seq) for tool, seq in view.index.marks_with(CHANGED).items()]


@query()
def accept_tool_changes(store: Store, *, ids: list[int], by: str) -> list[str]:
    """Accept all of these changes or none, and name their tools."""

    def accept(transaction: Transaction) -> list[str] | GatewayError:
        waiting = set(transaction.index.marks_with(CHANGED).values())
        if missing := set(ids) - waiting:
            return GatewayError(
                f"Nothing was accepted: no change {min(missing)} is waiting. It may have been "
                "accepted, or its tool may have changed again. `wal-gateway tool-changes` lists "
                "those that wait."
            )
        tools = []
        for seq in dict.fromkeys(ids):
            change = transaction.record(seq).body
            assert isinstance(change, DefinitionChanged)
            accepted = DefinitionAccepted(change.tool, change.definition_hash, by)
            transaction.append(accepted, payload=transaction.payload(seq))
            transaction.append(DefinitionSettled(change.tool))
            tools.append(change.tool)
        return tools

    if isinstance(answer := run_sync(store.transact(accept, SYNC)), GatewayError):
        raise answer
    return answer


def _describe(view: View, tool: str, seq: int) -> ToolChange:
    last = max(view.index.marks_with(accepted_prefix(tool)).values())
    accepted, changed = (data.decode() if data else None for data in map(view.payload, (last, seq)))
    return ToolChange(seq, tool, timestamp(view.record(seq).wall), accepted, changed)


def _lines(definition: str | None) -> list[str]:
    if definition is None:
        return ["(erased)"]
    try:
        return json.dumps(json.loads(definition), indent=2, ensure_ascii=False).split("\n")
    except (ValueError, RecursionError):
        return [definition]
