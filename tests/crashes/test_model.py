"""A state machine holds real gateways, which are really killed, to the model of their tables."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from crashes import model
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from postgres_server import shared_server
from sites import Site, die, status_of

from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.shop import Broken, Declined
from wal_gateway import Applied, GatewayError, LogUnavailable, NotApplied, current_call
from wal_gateway.authority import messages
from wal_gateway.store.location import log_location

EXAMPLES = int(os.environ.get("WAL_GATEWAY_TEST_EXAMPLES", "15"))
KINDS = ["reconciled", "idempotent", "compensated", "plain", "read"]
# What befalls the tool, if it runs, and what its caller then gets.
FATES = {
    "succeeds": "result",
    "declines": "Declined",
    "fails": "Broken",
    "hangs up": "ConnectionResetError",
    "killed in the tool": None,
    "killed afterwards": None,
    "lapses": None,
    "loses the first reply": "LogUnavailable",
    "loses the last reply": "OutcomeNotRecorded",
}
# Where the request of a tool that was cut off has got to.
requests = st.sampled_from(["arrived", "in flight", "unsent"])
OUTCOMES = {"unknown": "unknown", "half undone": "unknown", "succeeded": "succeeded"}


class Machine(RuleBasedStateMachine):
    """Each step has a gateway of its own, as a restarted agent would."""

    def __init__(self, server):
        super().__init__()
        self.server = server
        self.site = Site(Path(tempfile.mkdtemp()), server and server.url(lease=3600))
        self.ledger = Ledger(self.site.folder / "world")
        self.in_flight = []
        self.sleeper = None
        self.threads = ThreadPoolExecutor(1)

    @initialize(kind=st.sampled_from(KINDS), options=st.tuples(*[st.booleans()] * 3))
    def set_up(self, kind, options):
        lacks_key, has_timeout, needs_approval = options
        has_key = kind == "read" or not lacks_key
        self.setup = model.Setup(kind, has_key, has_timeout, needs_approval, bool(self.server))
        self.model = model.Model(self.setup)
        verb = "expires: 1h, ask" if needs_approval else "allow"
        self.site.policy(f"""
            rules: [{{id: rule, {verb}: pay}}]
            limits: [{{id: cap, tools: pay, max: {model.LIMIT}}}]
        """)
        self.operator = self.site.gateway()
        self.operator.actions()
        self.site.pass_time(86400)  # from here on the log's clock moves only when told to

    def teardown(self):
        if self.sleeper:
            self.wake("declines")
        self.threads.shutdown()
        self.site.close()
        self.ledger.close()
        shutil.rmtree(self.site.folder)

    @rule(fate=st.sampled_from(list(FATES)), request=requests)
    def call(self, fate, request):
        if fate == "lapses" and (self.sleeper or self.setup.kind == "read"):
            fate = "killed in the tool"
        expected = self.model.call(fate, self.stands())
        runs = expected == "runs"
        if runs and fate == "lapses":
            return self.lapse(request)

        def work():
            with self.agent(fate, request) as (gateway, pay), gateway.run("run"):
                self.ask(pay)
                if runs and fate == "killed afterwards":
                    die()

        seen = self.observe(work, runs and fate.startswith("killed"))
        assert ("enter" in seen) == (runs and fate != "loses the first reply")
        if answer := FATES[fate] if runs else expected:
            assert self.ledger.entries[-1].note == answer
        return None

    @precondition(lambda self: self.model.action.phase in ("succeeded", "failed", "awaiting"))
    @rule()
    def repeat_after_losing_the_answer(self):
        expected = self.model.call("succeeds", self.stands())

        def work():
            with self.agent("loses an answer") as (gateway, pay), gateway.run("run"):
                if self.ask(pay) == "LogUnavailable":
                    self.ask(pay)

        assert ("enter" in self.observe(work)) == (expected == "runs")
        assert self.ledger.entries[-1].note == expected.replace("runs", "result")

    @rule(fate=st.sampled_from(list(FATES)[:5]), request=requests)
    def recover(self, fate, request):
        expected = self.model.recover(fate, self.stands())

        def work():
            with self.agent(fate, request) as (gateway, _):
                gateway.recover()

        seen = self.observe(work, expected and fate.startswith("killed"))
        assert [what for what in seen if what != "request"] == [expected] * bool(expected)

    @precondition(lambda self: self.model.action.phase == "succeeded" and self.setup.kind != "read")
    @rule(is_killed=st.booleans(), request=requests)
    def roll_back(self, is_killed, request):
        self.model.catch_up()
        self.model.compensate(is_killed)

        def work():
            with self.agent("killed" if is_killed else "succeeds", request) as (gateway, _):
                gateway.rollback("run")

        assert "undo" in self.observe(work, is_killed)

    @precondition(lambda self: self.model.action.phase != "free")
    @precondition(lambda self: not self.in_flight and not self.sleeper)
    @rule()
    def resolve(self):
        action = self.newest()
        if self.model.action.phase == "succeeded":  # as by a transaction that was rolled back
            self.ledger.add("undo", key=action.idempotency_key)
        stands = self.stands()
        is_open = self.model.resolve(stands)
        with refused_unless(is_open):
            self.operator.resolve(
                action.id, Applied("paid") if stands and is_open else NotApplied()
            )

    @precondition(lambda self: self.model.action.phase != "free" and self.setup.needs_approval)
    @rule(approved=st.sampled_from([True, True, True, False]))
    def answer(self, approved):
        with refused_unless(self.model.answer(approved)):
            (self.operator.approve if approved else self.operator.reject)(self.newest().id)

    @precondition(lambda self: self.in_flight)
    @rule(arrives=st.booleans())
    def land(self, arrives):
        key = self.in_flight.pop(0)
        if arrives:
            self.ledger.add("request", key=key)

    # The promise assumes that nothing lands after `settle_after`, or runs past its deadline.
    @precondition(lambda self: not self.in_flight and not (self.sleeper and self.setup.has_timeout))
    @rule(seconds=st.sampled_from([20, 700, 4000]))
    def wait(self, seconds):
        self.site.pass_time(seconds)
        self.model.now += seconds

    @precondition(lambda self: self.sleeper)
    @rule(fate=st.sampled_from(["succeeds", "declines", "fails"]))
    def wake(self, fate):
        (action, attempt, key, awake, fates, done), self.sleeper = self.sleeper, None
        fates.append("succeeds" if key in self.ledger.read().applied else fate)
        self.model.late_report(action, attempt, fates[0])
        awake.set()
        done.result()

    @invariant()
    def the_log_agrees_with_the_model(self):
        newest, phase = self.newest(), self.model.action.phase
        if phase in OUTCOMES or phase == "failed":
            assert newest.outcome == OUTCOMES.get(phase, phase)
        elif phase != "free":
            assert newest.disposition == {"awaiting": "awaiting_approval"}.get(phase, phase)
        elif newest is not None and newest.disposition != "abandoned":
            assert newest.outcome in (None, "not_applied", "compensated")

    @invariant()
    def the_log_agrees_with_the_ledger(self):
        ledger, actions = self.ledger.read(), self.operator.actions()
        entered = {entry.key for entry in ledger.entries if entry.what == "enter"}
        started = {each.idempotency_key for each in actions if each.state != "not_started"}
        assert entered <= started
        holders = {each.idempotency_key: each for each in actions if each.state != "not_started"}
        for action in actions:
            # An idempotent tool runs under the key of an action that failed.
            if action.state == "completed" and action is holders[action.idempotency_key]:
                assert ledger.stands(action.idempotency_key) == (action.outcome == "succeeded")
        if self.setup.kind != "read":
            assert len(ledger.applied) <= model.LIMIT
            assert sum(map(ledger.stands, ledger.applied)) <= 1 or not self.setup.has_key

    def newest(self):
        return next(reversed(self.operator.actions()), None)

    def stands(self):
        newest = self.newest()
        return newest is not None and self.ledger.read().stands(newest.idempotency_key)

    def ask(self, pay):
        try:
            answer = {"paid": "result"}[pay()]
        except (GatewayError, Declined, Broken, ConnectionResetError) as error:
            answer = type(error).__name__
        self.ledger.add("answer", note=answer)
        return answer

    def observe(self, work, is_killed=False):
        """What the world saw while `work` ran."""
        before = len(self.ledger.read().entries)
        if is_killed:
            assert status_of(self.site.start(work)) == -signal.SIGKILL
            self.end_leases()
        else:
            work()
        seen = self.ledger.read().entries[before:]
        self.in_flight += [entry.key for entry in seen if entry.what == "sent"]
        return [entry.what for entry in seen if entry.what != "sent"]

    def lapse(self, request):
        asleep, awake, fates = threading.Event(), threading.Event(), []

        def sleep():
            asleep.set()
            awake.wait()
            return fates[0]

        def work():
            with self.agent(sleep, request) as (gateway, pay), gateway.run("run"):
                self.ask(pay)

        done = self.threads.submit(work)
        assert asleep.wait(30)
        action = self.model.action
        self.sleeper = action, action.attempts, self.newest().idempotency_key, awake, fates, done
        self.end_leases()
        for lock_file in self.site.folder.glob("wal/owners/*"):
            lock_file.unlink()

    def end_leases(self):
        if self.server:
            self.server.sql(f'UPDATE "{log_location(self.site.log).schema}".leases SET micros = 0')

    @contextlib.contextmanager
    def agent(self, fate, request="arrived"):
        setup, ledger, gateway = self.setup, self.ledger, self.site.gateway()

        @gateway.tool(
            effect=setup.kind if setup.kind in ("idempotent", "read") else "write",
            key="the one" if setup.has_key else None,
            timeout=model.TIMEOUT if setup.has_timeout else None,
            settle_after=model.SETTLE_AFTER,
            on_unknown="compensate" if setup.kind == "compensated" else "quarantine",
            no_effect_on=Declined,
        )
        def pay():
            key, end = current_call().idempotency_key, fate
            ledger.add("enter", key=key)
            if callable(fate):
                if request == "arrived":
                    ledger.add("request", key=key)
                end = fate()
            if end in ("declines", "fails"):
                raise Declined if end == "declines" else Broken
            if end not in ("hangs up", "killed in the tool"):
                ledger.add("request", key=key)
                return "paid"
            if request != "unsent":
                ledger.add("request" if request == "arrived" else "sent", key=key)
            raise ConnectionResetError if end == "hangs up" else die()

        @pay.compensate
        def undo(action):
            is_cut_short = fate.startswith("killed") and request != "arrived"
            ledger.add("undo", key="" if is_cut_short else action.idempotency_key)
            if fate.startswith("killed"):
                die()

        def look(action):
            ledger.add("look")
            if fate == "killed in the tool" and not gateway._runs.has_opened_one:
                die()
            return Applied("paid") if ledger.read().stands(action.idempotency_key) else NotApplied()

        if setup.kind == "reconciled":
            pay.reconcile(look)
        with gateway:
            if fate in LOST_REPLIES:
                lose_one_reply(gateway, *LOST_REPLIES[fate])
            yield gateway, pay


LOST_REPLIES = {
    "loses the first reply": ("admit", lambda _, a: isinstance(a, messages.Permit) and not a.hook),
    "loses an answer": ("admit", lambda _, answer: not isinstance(answer, messages.Permit)),
    "loses the last reply": ("report", lambda sent, _: isinstance(sent, messages.Finish)),
}


def lose_one_reply(gateway, operation, is_the_one):
    """The commit lands, and its caller is told that it did not."""
    gateway.actions()
    authority = gateway._runs.opener.current.authority
    send = getattr(authority, operation)

    async def lossy(request, io_mode):
        answer = await send(request, io_mode)
        if is_the_one(request, answer):
            setattr(authority, operation, send)
            raise LogUnavailable("The reply was lost.")
        return answer

    setattr(authority, operation, lossy)


def refused_unless(is_allowed):
    return contextlib.nullcontext() if is_allowed else pytest.raises(GatewayError)


@pytest.mark.timeout(12 * EXAMPLES)
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_gateways_do_as_the_tables_say(store, pytestconfig):
    server = shared_server(pytestconfig) if store == "postgres" else None
    examples = EXAMPLES // 3 if server else EXAMPLES
    # Shrinking a failure would take minutes, and one has at most 25 steps.
    chosen = settings(
        max_examples=examples,
        stateful_step_count=25,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: Machine(server), settings=chosen)
