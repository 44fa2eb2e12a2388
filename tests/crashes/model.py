"""The tables of docs/holds.md, for one call that is made again and again. It does no I/O."""

import math

import attrs

SETTLE_AFTER, TIMEOUT, APPROVAL_LASTS, LIMIT, MAX_CRASHES = 30, 600, 3600, 3, 3
PENDING = ("awaiting", "approved", "rejected")


@attrs.frozen
class Setup:
    kind: str  # plain, reconciled, compensated, idempotent or read
    has_key: bool
    has_timeout: bool
    needs_approval: bool
    # Only a lock file proves that a dead process has stopped.
    has_leases: bool


@attrs.define
class Action:
    phase: str = "free"  # or awaiting, approved, rejected, unknown, half undone, succeeded, failed
    attempts: int = 0
    crashes: int = 0
    expires: float = math.inf
    deadline: float = math.inf
    changed: float = 0
    may_be_running: bool = False
    caller_may_not_know: bool = False


@attrs.define
class Model:
    setup: Setup
    action: Action = attrs.field(factory=Action)
    now: float = 0
    spent: int = 0
    # How the action's owner was lost, until the log finds out: killed, lapsed or looking.
    unnoticed: str | None = None

    def call(self, fate: str, stands: bool) -> str:
        """What the caller gets, or `runs`. `stands` is what a reconcile hook would find."""
        self.catch_up()
        action, setup = self.action, self.setup
        if action.phase == "unknown" and action.crashes < MAX_CRASHES:
            if setup.kind in ("idempotent", "read"):
                return self._attempt(fate)
            if setup.kind == "reconciled":
                self._reconcile(stands)
        elif action.phase == "failed" and setup.kind == "reconciled":
            self._reconcile(stands)
        if action.phase in ("unknown", "half undone"):
            return "OutcomeUnknown"
        if action.phase == "succeeded" and setup.has_key:
            return "result"
        if action.phase == "succeeded" and action.caller_may_not_know:
            # An idempotent tool would only fetch that result again, so its caller now knows.
            action.caller_may_not_know = setup.kind != "idempotent"
            return "AlreadyDone" if action.caller_may_not_know else "result"
        if action.phase == "failed" and setup.kind not in ("idempotent", "read"):
            return "RecordedFailure"
        if action.phase == "rejected":
            return "Denied"
        if action.phase not in ("awaiting", "approved"):
            action = self.action = Action(expires=self.now + APPROVAL_LASTS)
        if self.spent >= LIMIT:
            return "LimitExceeded"
        if setup.needs_approval and action.phase != "approved":
            action.phase = "awaiting"
            return "ApprovalRequired"
        self.spent += 1
        return self._attempt(fate)

    def recover(self, fate: str, stands: bool) -> str | None:
        """What it runs: the tool, a hook or nothing."""
        self.catch_up()
        action, kind, is_killed = self.action, self.setup.kind, fate.startswith("killed")
        if action.phase == "unknown" and kind == "read":
            action.phase = "free"
        elif action.crashes >= MAX_CRASHES:
            return None
        elif action.phase == "unknown" and kind == "idempotent":
            self._attempt(fate)
            action.caller_may_not_know = True
            return "enter"
        elif action.phase == "unknown" and kind == "reconciled":
            if is_killed:
                self.unnoticed = "looking"
            else:
                self._reconcile(stands)
            return "look"
        elif kind == "compensated" and (
            action.phase == "half undone" or (action.phase == "unknown" and self._is_quiet())
        ):
            self.compensate(is_killed)
            return "undo"
        return None

    def compensate(self, is_killed: bool) -> None:
        self.action.phase, self.unnoticed = (
            ("half undone", "killed") if is_killed else ("free", None)
        )

    def resolve(self, stands: bool) -> bool:
        self.catch_up()
        if self.action.phase not in ("unknown", "half undone", "failed", "succeeded"):
            return False
        self._settle(stands)
        return True

    def answer(self, approved: bool) -> bool:
        action = self.action
        if action.phase not in PENDING or self.now >= action.expires:
            return False
        if not approved:
            action.phase = "rejected"
        elif action.phase != "approved":
            action.phase, action.expires = "approved", self.now + APPROVAL_LASTS
        return True

    def late_report(self, action: Action, attempt: int, fate: str) -> None:
        """From an attempt whose owner's lease had lapsed."""
        if self.unnoticed == "lapsed":
            self.unnoticed = None
            self._end(fate)
        elif action.phase == "unknown" and (fate == "succeeds" or attempt == action.attempts == 1):
            self.unnoticed = None
            self._end(fate)
            action.caller_may_not_know = True

    def catch_up(self) -> None:
        action, loss, self.unnoticed = self.action, self.unnoticed, None
        if loss is not None:
            action.crashes += 1
        if loss in ("killed", "lapsed"):
            action.changed = self.now
            action.may_be_running |= loss == "lapsed" or self.setup.has_leases
        if action.phase in PENDING and self.now >= action.expires:
            action.phase = "free"

    def _attempt(self, fate: str) -> str:
        action = self.action
        action.phase, action.attempts = "unknown", action.attempts + 1
        action.deadline = self.now + TIMEOUT if self.setup.has_timeout else math.inf
        if fate in ("killed in the tool", "lapses"):
            self.unnoticed = "lapsed" if fate == "lapses" else "killed"
        else:
            self._end(fate)
        return "runs"

    def _end(self, fate: str) -> None:
        action = self.action
        action.crashes, action.changed = 0, self.now
        if fate in ("succeeds", "killed afterwards", "loses the last reply"):
            action.phase, action.caller_may_not_know = "succeeded", fate != "succeeds"
        elif action.attempts > 1:  # a failed retry never settles an earlier attempt
            return
        elif fate in ("declines", "loses the first reply"):
            self._settle(False)
        elif fate == "fails":
            action.phase = "failed"

    def _reconcile(self, stands: bool) -> None:
        self.action.crashes = 0
        if stands or self._is_quiet():
            self._settle(stands)

    def _settle(self, stands: bool) -> None:
        action = self.action
        self.spent -= not stands and action.phase != "half undone"
        action.phase = "succeeded" if stands else "free"
        action.crashes, action.caller_may_not_know = 0, True

    def _is_quiet(self) -> bool:
        action = self.action
        since = max(action.changed, action.deadline) if action.may_be_running else action.changed
        return self.now >= since + SETTLE_AFTER
