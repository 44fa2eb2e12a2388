"""A state machine varies who calls, how, in which version and how the process ends.

Each answer must be the model's, so a call that is held needlessly fails it too.
"""

import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from crashes.holds_model import Model
from crashes.test_model import EXAMPLES
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from benchmarks.crashes.everyday.events import Events
from benchmarks.crashes.everyday.launcher import Launcher
from benchmarks.crashes.everyday.people import Caller
from benchmarks.crashes.everyday.program import EXITS, FATES, Plan, Step, Turn, look_up
from benchmarks.crashes.everyday.tools import CHANGES, POLICY, TOOLS, Deploy
from benchmarks.crashes.places import Place
from wal_gateway import Applied

CALLERS = [
    Caller("ann", "named", "ann's"),
    Caller("bob", "named", "bob's"),
    Caller("cy", "anonymous"),
    Caller("sam", "implicit", is_script=True),
    Caller("sam", "anonymous", is_script=True),
    Caller("colleague", "anonymous"),
]
# The other machine has hooks, timeouts, reads and idempotent tools.
NAMES = ["notify", "notify", "refund", "charge", "pay", "new_password"]
NAMES += ["wire", "payout", "close_account", "set_password"]
SHOWN = ("enter", "answer", "problem")
PHASES = {"returned": "succeeded", "failed": "failed", "declined": "free", "doubtful": "unknown"}


class Machine(RuleBasedStateMachine):
    """Each call has a process of its own."""

    def __init__(self, launcher):
        super().__init__()
        self.launcher, self.folder = launcher, Path(tempfile.mkdtemp())
        self.place = Place(self.folder / "place", "", policy=POLICY)
        self.events = Events(self.folder / "events")
        self.deploy, self.numbers = Deploy(), itertools.count()
        self.operator = self.place.operator()

    @initialize(name=st.sampled_from(NAMES), caller=st.sampled_from(CALLERS))
    def set_up(self, name, caller):
        self.name, self.model, self.caller = name, Model(TOOLS[name]), caller

    def teardown(self):
        self.place.close()
        self.events.close()
        shutil.rmtree(self.folder)

    @rule(
        other=st.none() | st.sampled_from(CALLERS),
        change=st.sampled_from([None] * 15 + list(CHANGES)),
        wording=st.sampled_from([0, 0, 1, 2]),
        manner=st.sampled_from(["once", "once", "with retries", "deliberately"]),
        fate=st.sampled_from([fate for fate in FATES if "timeout" not in fate] + ["succeeds"] * 4),
        ending=st.sampled_from([*EXITS, "a normal end", "a normal end"]),
        point=st.sampled_from(["before the request", "after the request", "after the answer"]),
        server=st.sampled_from(["listening server", "threaded server"]),
    )
    def live(self, other, change, wording, manner, fate, ending, point, server):
        self.caller = caller = other or self.caller
        if change:
            self.deploy.make(change)
        number, is_cut_off = next(self.numbers), ending != "a normal end"
        call = caller.call(
            number, number, self.deploy, self.deploy.rotations, self.name, "A-17", wording
        )
        call = call._replace(is_deliberate=manner == "deliberately")
        step = Step(call, fate, manner == "with retries", exit_at=point if is_cut_off else None)
        shape = "script" if caller.is_script else server
        turns = [Turn([step])]
        plan = Plan(self.folder / "events", self.place.address(), self.deploy, shape, turns)
        plan.exit = ending
        before = len(self.events.entries)
        assert self.launcher.live(plan) == EXITS[ending]
        seen = [each for each in self.events.read().entries[before:] if each.what in SHOWN]
        for _ in range(3 if step.has_retry_decorator else 1):
            if self.check_one_try(step, plan, seen):
                break
            step.fate = "succeeds" if self.has_run else step.fate
        assert not seen
        if is_cut_off:
            self.model.cut_off(number)

    def check_one_try(self, step, plan, seen):
        """Whether it is the last."""
        call, is_script = step.call, self.caller.is_script
        expected, event = self.model.call(call, is_script), seen.pop(0)
        self.has_run = event.what == "enter"
        assert ("runs" if self.has_run else event.note) == expected.note
        [action] = [
            each
            for each in expected.actions
            if each.id == event.action or None in (each.id, event.action)
        ]
        action.id = action.id or event.action
        if not self.has_run:
            assert bool(event.receipts) == (action in expected.granted)
            return event.note == "result"
        if step.exit_at in ("before the request", "after the request"):
            is_raised = plan.exit == "an uncaught exception" and plan.shape != "threaded server"
            self.model.run(action, call, is_script, "failed" if is_raised else "unknown")
            seen.clear()
            return True
        self.model.run(action, call, is_script, PHASES[FATES[step.fate][2]])
        assert (seen.pop(0).note == "result") == (action.phase == "succeeded")
        return action.phase == "succeeded"

    @precondition(lambda self: self.those("unknown", "failed"))
    @rule(data=st.data())
    def resolve(self, data):
        action = self.pick(data, "unknown", "failed")
        verdict = look_up(self.events, self.operator.action(action.id))
        self.operator.resolve(action.id, verdict)
        self.model.resolve(action, isinstance(verdict, Applied))

    @precondition(lambda self: self.those("awaiting", "rejected"))
    @rule(data=st.data(), approves=st.sampled_from([True, True, False]))
    def answer(self, data, approves):
        action = self.pick(data, "awaiting", "rejected")
        (self.operator.approve if approves else self.operator.reject)(action.id)
        action.phase = "approved" if approves else "rejected"

    @precondition(lambda self: len(self.model.actions) > 2 * self.model.hour + 1)
    @rule()
    def wait_an_hour(self):
        self.operator.recover()  # the hour of an action whose process died runs from this notice
        self.place.pass_time(4000)
        self.model.hour += 1

    def those(self, *phases):
        return [action for action in self.model.actions if action.phase in phases]

    def pick(self, data, *phases):
        found = self.those(*phases)
        return found[data.draw(st.integers(0, len(found) - 1))]


@pytest.mark.timeout(24 * EXAMPLES)
def test_every_caller_is_held_or_let_by_as_the_manual_says():
    chosen = settings(
        max_examples=EXAMPLES,
        stateful_step_count=20,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    with Launcher() as launcher:
        run_state_machine_as_test(lambda: Machine(launcher), settings=chosen)
