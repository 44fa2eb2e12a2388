"""Halts: an operator's order that no matching call may start, whatever the policy says."""

import functools

from wal_gateway.authority.context import StepContext
from wal_gateway.authority.messages import Admit, Refusal
from wal_gateway.errors import ASK_AN_OPERATOR, Denied
from wal_gateway.policy.globs import Globs
from wal_gateway.records import kinds, states
from wal_gateway.records.halt_kinds import HALT, Halted, HaltPlaced
from wal_gateway.store import View
from wal_gateway.store.index.rows import ActionRow

# The `reason` of a decision that a halt has made.
REASON = "halted"


def standing(view: View) -> list[HaltPlaced]:
    """Oldest first."""
    seqs, known = [*view.index.marks_with(HALT).values()], view.index.halts
    if seqs != [halt.halt_id for halt in known]:
        bodies = (view.record(seq).body for seq in seqs)
        known = view.index.halts = [body for body in bodies if isinstance(body, HaltPlaced)]
    return known


def covering(view: View, action: ActionRow, tool: str | None, run_id: str) -> HaltPlaced | None:
    """The oldest halt on an action that would start under this name, and in this run."""
    if not (halts := standing(view)):
        return None
    runs = [view.index.run(each) for each in (action.run_id, run_id)]
    run_ids = {each for run in runs for each in (run.id, *run.ancestors)}
    principals = {each for run in runs for each in (run.principal, *run.outer_principals)}
    for halt in halts:
        if (
            (halt.halted_run is None or halt.halted_run in run_ids)
            and _matches(halt.principal, principals)
            and _matches(halt.tool, {action.tool, tool or action.tool})
        ):
            return halt
    return None


def refusal(context: StepContext, action: ActionRow, request: Admit, run_id: str) -> Refusal | None:
    """Record that a halt stops the action's next attempt, if one does."""
    transaction = context.transaction
    halt = covering(transaction, action, request.tool, run_id)
    if halt is None or _serves_reconciling(transaction, request):
        return None
    if action.phase in ("proposed", "allowed", "backing_off"):
        digest, terms = context.policy.digest, {"halt_id": halt.halt_id}
        denied = kinds.Decided("deny", None, digest, action.principal, terms, None, REASON)
        transaction.note(action, denied)
    else:  # a denial would take away its request or its approval
        transaction.note(action, Halted(halt.halt_id))
    opening = f"The call to {request.tool} was denied, as an operator has halted such calls"
    error = Denied(
        f"{opening} (halt {halt.halt_id}). `wal-gateway status` says who and why.",
        action_id=action.id,
    )
    return Refusal(error.telling_model(f"{opening}. {ASK_AN_OPERATOR}"))


def _matches(glob: str | None, names: set[str]) -> bool:
    return glob is None or any(map(_compiled(glob).match, names))


@functools.lru_cache(maxsize=256)
def _compiled(glob: str) -> Globs:
    """Letter case is ignored, as in a rule that denies."""
    return Globs([glob], broad=True)


def _serves_reconciling(view: View, request: Admit) -> bool:
    """Whether the call is a read that is made to learn how an earlier action ended."""
    if request.abilities.effect != "read" or request.parent_action is None:
        return False
    parent = view.index.find_action(request.parent_action)
    return bool(parent and parent.phase in states.RECONCILING and parent.owner == request.owner)
