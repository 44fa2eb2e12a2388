"""The manual's holds and grants, for one tool whose callers, wording and version vary.

It does no I/O, and shares no code with the gateway's own table.
"""

import attrs

from benchmarks.crashes.everyday.events import Call
from benchmarks.crashes.everyday.tools import Tool

_MAY_HAVE_APPLIED = ("unknown", "succeeded")


@attrs.define(eq=False)
class Action:
    call: Call
    is_script: bool
    hour: int
    phase: str = "awaiting"  # or approved, rejected, unknown, failed, succeeded, free
    id: int | None = None
    is_cut_off: bool = False
    is_late: bool = False
    # The calls that have gone past it deliberately.
    released: list[Call] = attrs.field(factory=list)


@attrs.frozen
class Answer:
    note: str  # the name of an error, `result` or `runs`
    # The actions that it may be about.
    actions: list[Action]
    # Those of them whose result the caller is given.
    granted: list[Action] = attrs.field(factory=list)


@attrs.define
class Model:
    tool: Tool
    actions: list[Action] = attrs.field(factory=list)
    hour: int = 0

    def call(self, call: Call, is_script: bool) -> Answer:
        live = [action for action in self.actions if action.phase != "free"]
        for action in live:
            if action.call.has_key and action.phase != "rejected" and _is_same_tool(action, call):
                return self._by_key(action, call, is_script)
        passed = []
        for note, holds, yields_to_again in (
            ("OutcomeUnknown", self._is_unknown, False),
            ("RecordedFailure", self._has_failed, True),
            ("AlreadyDone", self._is_done, True),
            ("OutcomeUnknown", self._is_done_under_another_name, True),
            ("waiting", lambda action, call: self._may_join(action, call, is_script), False),
            ("Denied", self._is_rejected, True),
            ("OutcomeUnknown", self._is_reworded, True),
        ):
            found = [action for action in live if holds(action, call)]
            if yields_to_again:
                found = [action for action in found if not _has_passed(action, call)]
                if call.is_deliberate:
                    passed, found = passed + found, []
            if found and note == "waiting":
                approved = [action for action in found if action.phase == "approved"]
                return Answer("runs" if approved else "ApprovalRequired", approved or found)
            if found:
                granted = [each for each in found if _is_granted(each, call, is_script)]
                return Answer(note, found, granted if note == "AlreadyDone" else [])
        for action in passed:
            action.released.append(call)
        self.actions.append(Action(call, is_script, self.hour))
        return Answer("ApprovalRequired" if self.tool.needs_approval else "runs", self.actions[-1:])

    def run(self, action: Action, call: Call, is_script: bool, phase: str) -> None:
        action.call, action.is_script, action.is_cut_off = call, is_script, False
        action.phase, action.hour = phase, self.hour
        action.released = []

    def cut_off(self, turn: int) -> None:
        for action in self.actions:
            action.is_cut_off |= action.call.turn == turn

    def resolve(self, action: Action, is_applied: bool) -> None:
        action.phase = "succeeded" if is_applied else "free"
        action.hour, action.is_late, action.released = self.hour, True, []

    def _by_key(self, action: Action, call: Call, is_script: bool) -> Answer:
        if not _is_identical(action, call):
            return Answer("KeyConflict", [action])
        note = {
            "awaiting": "ApprovalRequired",
            "approved": "runs",
            "unknown": "OutcomeUnknown",
            "failed": "RecordedFailure",
            "succeeded": "result",
        }[action.phase]
        return Answer(note, [action], [action] if note == "result" else [])

    def _is_unknown(self, action: Action, call: Call) -> bool:
        return action.phase == "unknown" and self._is_held_widely(action, call)

    def _may_join(self, action: Action, call: Call, is_script: bool) -> bool:
        return action.phase in ("awaiting", "approved") and (
            _is_granted(action, call, is_script)
            or (
                _is_identical(action, call) and self._is_impersonal and _are_anonymous(action, call)
            )
        )

    def _is_rejected(self, action: Action, call: Call) -> bool:
        is_same = _is_identical(action, call) and _is_same_caller(action, call)
        return action.phase == "rejected" and is_same

    def _has_failed(self, action: Action, call: Call) -> bool:
        return (
            action.phase == "failed"
            and _is_identical(action, call)
            and (action.is_cut_off or _is_same_caller(action, call))
            and self._lasts(action, call)
        )

    def _is_done(self, action: Action, call: Call) -> bool:
        if not (_is_unseen(action) and _is_same_tool(action, call)):
            return False
        if action.is_late and action.hour == self.hour and self._is_held_widely(action, call):
            return True
        is_equal = (action.call.principal, action.call.text) == (call.principal, call.text)
        return is_equal and self._lasts(action, call)

    def _is_done_under_another_name(self, action: Action, call: Call) -> bool:
        return (
            not _is_same_tool(action, call)
            and action.phase == "succeeded"
            and action.is_late
            and self._lasts(action, call)
            and self._is_held_widely(action, call)
        )

    def _is_reworded(self, action: Action, call: Call) -> bool:
        is_recent = action.hour == self.hour
        is_in_a_batch = any(
            other.phase in _MAY_HAVE_APPLIED
            and other.call.text != action.call.text
            and other.call.run in (call.run, action.call.run)
            and _is_same_tool(other, call)
            for other in self.actions
        )
        return (
            _is_same_tool(action, call)
            and action.call.text != call.text
            and _is_same_caller(action, call)
            and not is_in_a_batch
            and (
                self._lasts(action, call)
                if action.phase == "unknown"
                else _is_unseen(action) and is_recent
            )
        )

    def _is_held_widely(self, action: Action, call: Call) -> bool:
        return (
            action.call.text == call.text
            and (self.tool.has_arguments or _is_same_tool(action, call))
            and (self._is_impersonal or action.call.principal == call.principal)
        )

    def _lasts(self, action: Action, call: Call) -> bool:
        return action.hour == self.hour or action.call.run == call.run

    @property
    def _is_impersonal(self) -> bool:
        return self.tool.has_arguments and not self.tool.has_hidden_input


def _has_passed(action: Action, call: Call) -> bool:
    is_guess = action.call.text != call.text or not _is_same_tool(action, call)
    return any(
        each.run == call.run
        and (is_guess or (each.text == call.text and each.name in (call.name, *call.formerly)))
        for each in action.released
    )


def _is_unseen(action: Action) -> bool:
    return action.phase == "succeeded" and (action.is_cut_off or action.is_late)


def _is_same_tool(action: Action, call: Call) -> bool:
    return action.call.name in (call.name, *call.formerly)


def _is_identical(action: Action, call: Call) -> bool:
    sent = [(each.principal, each.text, each.secret) for each in (action.call, call)]
    return _is_same_tool(action, call) and sent[0] == sent[1]


def _are_anonymous(action: Action, call: Call) -> bool:
    return "named" not in (action.call.style, call.style)


def _is_same_caller(action: Action, call: Call) -> bool:
    return action.call.principal == call.principal and (
        action.call.run == call.run
        or action.call.style == call.style == "implicit"
        or (_are_anonymous(action, call) and action.is_cut_off)
    )


def _is_granted(action: Action, call: Call, is_script: bool) -> bool:
    is_restart = action.is_script and is_script and _are_anonymous(action, call)
    return _is_identical(action, call) and (action.call.run == call.run or is_restart)
