"""The action state table. Live calls, recovery, `verify` and replay all advance actions here.

A *phase* is where an action stands. Users see the coarser *state*, which says only whether the
tool may have run, and the *disposition*, which says what was done about it. A *step* is what one
record means for its action.
"""

from typing import Literal, NamedTuple

from wal_gateway.errors import GatewayError
from wal_gateway.records import kinds

State = Literal["not_started", "started_unknown", "completed"]
Disposition = Literal[
    "none", "denied", "awaiting_approval", "approved", "rejected", "abandoned",
    "retried", "settling", "reconciled", "compensated", "quarantined", "resolved", "paused",
]  # fmt: skip
Phase = Literal[
    "proposed", "allowed", "denied", "awaiting", "approved", "rejected", "abandoned",
    "running", "overdue", "unknown", "reconciling", "compensating", "undo_unknown", "dropped",
    "compensating_again", "backing_off", "succeeded", "failed", "not_applied", "compensated",
    "paused", "rechecking",
]  # fmt: skip
Step = Literal[
    "allow", "ask", "deny", "approve", "reject", "abandon", "start",
    "succeed", "fail", "not_apply", "back_off", "time_out", "lose_track", "pause",
    "lose_owner", "reconcile", "compensate", "defer", "quarantine",
    "find_applied", "find_not_applied", "find_too_early", "find_compensated", "fail_hook",
    "resolve_applied", "resolve_not_applied", "supersede",
]  # fmt: skip

STATES: dict[Phase, State] = {
    "proposed": "not_started",
    "allowed": "not_started",  # waiting for its credential
    "denied": "not_started",
    "awaiting": "not_started",
    "approved": "not_started",
    "rejected": "not_started",
    "abandoned": "not_started",
    "running": "started_unknown",
    "overdue": "started_unknown",  # its caller gave up, and its thread goes on
    "unknown": "started_unknown",
    "reconciling": "started_unknown",
    "compensating": "started_unknown",
    "undo_unknown": "started_unknown",  # a compensation started and did not finish
    "compensating_again": "started_unknown",
    "dropped": "started_unknown",  # a read, which nobody needs to settle
    "paused": "started_unknown",  # its framework will make the same call again
    "backing_off": "completed",  # an attempt had no effect, and its caller will make another
    "succeeded": "completed",
    "failed": "completed",
    "rechecking": "completed",  # it failed, and its reconcile hook is being asked
    "not_applied": "completed",
    "compensated": "completed",
}

COMPENSATING: tuple[Phase, ...] = ("compensating", "compensating_again")
RECONCILING: tuple[Phase, ...] = ("reconciling", "rechecking")
IN_A_HOOK: tuple[Phase, ...] = (*RECONCILING, *COMPENSATING)
FAILED: tuple[Phase, ...] = ("failed", "rechecking")
# An owner is at work on the action, so nobody else may touch it while that owner lives.
OWNED: frozenset[Phase] = frozenset({"allowed", "running", "overdue", "backing_off", *IN_A_HOOK})
PENDING: frozenset[Phase] = frozenset({"awaiting", "approved"})
OPEN: frozenset[Phase] = frozenset({*OWNED, *PENDING, "paused"})
UNSETTLED: frozenset[Phase] = frozenset({"unknown", "undo_unknown"})
MAY_HAVE_APPLIED: tuple[Phase, ...] = (
    "succeeded", "running", "overdue", "unknown", "reconciling", *COMPENSATING, "undo_unknown",
    "paused",
)  # fmt: skip
# Nothing of the action remains, so it holds no key and the same call is decided afresh.
VOID: frozenset[Phase] = frozenset(
    {"denied", "rejected", "abandoned", "dropped", "not_applied", "compensated"}
)


class Progress(NamedTuple):
    phase: Phase = "proposed"
    disposition: Disposition = "none"
    attempt: int = 0
    # An attempt before the one under way may have taken effect.
    in_doubt: bool = False


class IllegalStep(GatewayError):
    """A record that no correct writer could have appended."""


# (step, phases) -> next phase and disposition. None leaves either as it is.
_Move = tuple[Phase | None, Disposition | None]
_UNSTARTED: tuple[Phase, ...] = ("proposed", "allowed", "awaiting", "approved", "abandoned")
_STARTED: tuple[Phase, ...] = tuple(p for p in STATES if STATES[p] != "not_started")
_UNREPORTED: tuple[Phase, ...] = ("running", "overdue", "unknown", "reconciling")
_ROWS: list[tuple[Step, tuple[Phase, ...], Phase | None, Disposition | None]] = [
    ("allow", _UNSTARTED, "allowed", "none"),
    ("ask", _UNSTARTED, "awaiting", "awaiting_approval"),
    ("deny", _UNSTARTED, "denied", "denied"),
    # A further attempt is decided too. If it is refused, the earlier ones stand as they were.
    ("allow", ("unknown", "backing_off", "paused"), None, None),
    ("ask", ("unknown", "paused"), None, None),
    ("deny", ("unknown", "paused"), None, None),
    ("ask", ("backing_off",), "not_applied", None),
    ("deny", ("backing_off",), "not_applied", None),
    ("approve", ("awaiting", "rejected"), "approved", "approved"),
    ("reject", ("awaiting", "approved"), "rejected", "rejected"),
    ("start", ("allowed", "backing_off"), "running", None),
    ("start", ("unknown",), "running", "retried"),
    ("start", ("paused",), "running", "none"),
    # The attempt's own report.
    ("pause", ("running", "overdue"), "paused", "paused"),
    ("succeed", ("running",), "succeeded", None),
    ("fail", ("running",), "failed", None),
    ("not_apply", ("running",), "not_applied", None),
    ("back_off", ("running",), "backing_off", None),
    ("time_out", ("running",), "overdue", None),
    ("lose_track", ("running", "overdue"), "unknown", None),
    # The same, after its caller or its owner was given up on. A late success always counts.
    ("succeed", _UNREPORTED[1:], "succeeded", "none"),
    ("succeed", ("backing_off", "dropped", *FAILED, "not_applied"), "succeeded", "none"),
    ("succeed", ("compensated",), "succeeded", "none"),
    ("fail", _UNREPORTED[1:], "failed", "none"),
    ("not_apply", _UNREPORTED[1:], "not_applied", "none"),
    ("back_off", _UNREPORTED[1:], "not_applied", "none"),
    # Whoever held the action did not go on with it.
    ("abandon", ("allowed", "awaiting", "approved", "running"), "abandoned", "abandoned"),
    ("abandon", ("backing_off",), "not_applied", None),
    ("abandon", ("unknown",), "dropped", "abandoned"),
    ("abandon", ("reconciling",), "unknown", None),
    ("abandon", ("rechecking",), "failed", None),
    ("abandon", ("compensating",), "succeeded", None),
    ("abandon", ("compensating_again",), "undo_unknown", None),
    ("lose_owner", ("allowed",), "abandoned", "abandoned"),
    ("lose_owner", ("backing_off",), "not_applied", None),
    ("lose_owner", ("running", "overdue", "reconciling"), "unknown", "none"),
    ("lose_owner", ("rechecking",), "failed", None),
    ("lose_owner", COMPENSATING, "undo_unknown", "none"),
    # Recovery and rollback.
    ("reconcile", ("unknown",), "reconciling", None),
    ("reconcile", ("failed",), "rechecking", None),
    ("find_applied", (*RECONCILING, "unknown", "failed"), "succeeded", "reconciled"),
    ("find_not_applied", RECONCILING, "not_applied", "reconciled"),
    ("find_too_early", ("rechecking",), "failed", None),
    ("fail_hook", ("rechecking",), "failed", None),
    ("supersede", ("unknown", "failed"), "succeeded", "retried"),
    ("find_too_early", ("reconciling",), "unknown", "settling"),
    ("fail_hook", ("reconciling",), "unknown", None),
    ("compensate", ("succeeded", "unknown"), "compensating", None),
    ("compensate", ("undo_unknown",), "compensating_again", None),
    ("find_compensated", (*COMPENSATING, "undo_unknown"), "compensated", "compensated"),
    ("fail_hook", COMPENSATING, "undo_unknown", None),
    ("defer", ("unknown", "undo_unknown"), None, "settling"),
    ("quarantine", ("unknown", "undo_unknown"), None, "quarantined"),
    # An operator's word.
    ("resolve_applied", ("unknown", "undo_unknown", "dropped", "failed"), "succeeded", "resolved"),
    ("resolve_not_applied", ("unknown", "dropped", "failed"), "not_applied", "resolved"),
    ("resolve_not_applied", ("succeeded",), "not_applied", "resolved"),
    ("resolve_applied", ("paused",), "succeeded", "resolved"),
    ("resolve_not_applied", ("paused",), "not_applied", "resolved"),
    ("resolve_not_applied", ("undo_unknown",), "compensated", "resolved"),
]
# Reports can arrive after the action has moved on. They are recorded and change nothing.
_REPORTS: tuple[Step, ...] = (
    "succeed", "fail", "not_apply", "back_off", "time_out", "lose_track", "pause",
    "find_applied", "find_not_applied", "find_too_early", "find_compensated", "fail_hook",
)  # fmt: skip
_MOVES: dict[tuple[Step, Phase], _Move] = {
    **{(step, phase): (None, None) for step in _REPORTS for phase in _STARTED},
    **{(step, phase): (to, how) for step, phases, to, how in _ROWS for phase in phases},
}
_SPEAKS_FOR_ONE_ATTEMPT: frozenset[Step] = frozenset(
    {"fail", "not_apply", "back_off", "pause", "abandon", "lose_owner", "ask", "deny"}
)


def can_take(phase: Phase, step: Step) -> bool:
    return (step, phase) in _MOVES


def advance(progress: Progress, step: Step, attempt: int | None = None) -> Progress:
    """Where `step` takes an action. `attempt` is the one that the step's record names."""
    phase, disposition, current, in_doubt = progress
    move = _MOVES.get((step, phase))
    if move is None:
        raise IllegalStep(f"an action that is {phase} cannot take the step {step}")
    if step == "start":
        if attempt != current + 1:
            raise IllegalStep(f"attempt {attempt} cannot follow attempt {current}")
        current += 1
    elif attempt is not None and attempt != current and step != "succeed":
        return progress
    elif (step, phase) == ("succeed", "compensated") and not in_doubt:
        return progress  # the success was known, and is what has been undone
    to, how = move
    if to is None:
        return Progress(phase, how or disposition, current, in_doubt)
    if phase == "unknown" and to in ("running", "compensating"):
        in_doubt = True
    elif in_doubt and step in _SPEAKS_FOR_ONE_ATTEMPT:
        # That this attempt had no effect says nothing about the earlier one.
        if to in ("failed", "not_applied", "abandoned", "paused"):
            to, how = "unknown", None
        elif to == "succeeded":
            to = "undo_unknown"
    elif to == "succeeded":
        in_doubt = False
    return Progress(to, how or disposition, current, in_doubt)


_OUTCOME_STEPS: dict[kinds.Outcome, Step] = {
    "succeeded": "succeed",
    "failed": "fail",
    "not_applied": "not_apply",
    "unknown": "lose_track",
}
_FINDING_STEPS: dict[kinds.Finding, Step] = {
    "applied": "find_applied",
    "not_applied": "find_not_applied",
    "too_early": "find_too_early",
    "compensated": "find_compensated",
    "hook_failed": "fail_hook",
}


def step_of(body: kinds.Body | None) -> tuple[Step, int | None] | None:
    """The step that a record stands for and the attempt that it names; None if it moves nothing."""
    match body:
        case kinds.Decided():
            passes = not body.enforced or body.approved_by is not None or body.put_to is not None
            return "allow" if passes else body.decision, None
        case kinds.Started():
            return "start", body.attempt
        case kinds.Ended(still_running=True):
            return "time_out", body.attempt
        case kinds.Ended():
            return "back_off" if body.retrying else _OUTCOME_STEPS[body.outcome], body.attempt
        case kinds.Paused():
            return "pause", body.attempt
        case kinds.ApprovalDecided(at_prompt=False):
            return "approve" if body.answer == "approved" else "reject", None
        case kinds.Abandoned():
            return "abandon", None
        case kinds.Lost():
            return "lose_owner", body.attempt
        case kinds.HookStarted():
            return body.hook, body.attempt
        case kinds.HookEnded():
            return _FINDING_STEPS[body.verdict], body.attempt
        case kinds.Superseded():
            return "supersede", body.attempt
        case kinds.Deferred():
            return "defer", None
        case kinds.Quarantined():
            return "quarantine", None
        case kinds.Resolved():
            applied = body.verdict == "applied"
            return "resolve_applied" if applied else "resolve_not_applied", body.attempt
    return None
