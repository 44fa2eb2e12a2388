"""Which successes each tree of runs has, for `run.succeeded`, `run.results` and trusted fields.

A success counts in the tree that made the call, and once in each other tree that was given its
result in place of a call. It counts only while the action's phase is `succeeded`.
"""

import hashlib
from collections.abc import Iterator

from wal_gateway.records import kinds, states
from wal_gateway.records.record import Record
from wal_gateway.store.index.lookups import Index
from wal_gateway.store.index.rows import ActionRow

LAST_ERASURE = "last_erasure"


def change_phase(index: Index, record: Record, action: ActionRow, before: states.Phase) -> None:
    """The action has come into the phase `succeeded`, or has left it."""
    stands = action.phase == "succeeded"
    if stands and action.remembered:
        _note_result(index, record, action)
    roots = [root] if (root := _own_root(index, action)) else []
    if before != "running":  # else it has never had a result to give
        roots += [index.entry(each).root for each in index.marks_with(_given(action)).values()]
    for root in roots:
        _count(index, record, action, root, 1 if stands else -1)


def give(index: Index, record: Record, action: ActionRow, entry: int) -> None:
    """A caller has been given the action's result."""
    root = index.entry(entry).root
    if action.phase != "succeeded" or root == index.entry(action.entry).root:
        return
    if index.mark(name := _given(action) + _digest(root)) is None:
        index.set_mark(name, entry)
        _count(index, record, action, root, 1)


def changes(index: Index, root: str, after: int) -> Iterator[int]:
    """Newest first, the remembered actions that began or ceased to count after a record."""
    return index.marks_after(_changes(root), f"{after:016x}")


def _own_root(index: Index, action: ActionRow) -> str | None:
    """An action and its successor had one effect between them."""
    root = index.entry(action.entry).root
    if action.superseded_by is None:
        return root
    return None if root == index.entry(index.action(action.superseded_by).entry).root else root


def _note_result(index: Index, record: Record, action: ActionRow) -> None:
    match record.body:
        case kinds.Ended() | kinds.HookEnded() as report:
            seq = record.seq if report.result_hash else 0
            action.believed_result = None if report.untrusted else seq
        case kinds.Resolved() as resolved:
            earlier = action.believed_result or 0
            action.believed_result = record.seq if resolved.result_hash else earlier
        case kinds.Superseded() as superseded:
            action.believed_result = index.action(superseded.successor).believed_result


def _count(index: Index, record: Record, action: ActionRow, root_id: str, step: int) -> None:
    root, tool = index.run(root_id), action.started_as or action.tool
    root.succeeded[tool] = root.succeeded.get(tool, 0) + step
    if not root.succeeded[tool]:
        del root.succeeded[tool]
    if action.remembered:
        index.set_mark(f"{_changes(root_id)}{record.seq:016x}", action.id)
        root.last_remembered = record.seq
    index.save_run(root)


def _given(action: ActionRow) -> str:
    return f"given:{action.id}:"


def _changes(root: str) -> str:
    return f"remembered:{_digest(root)}:"


def _digest(root: str) -> str:
    return hashlib.sha256(root.encode("utf-8", "surrogatepass")).hexdigest()[:32]
