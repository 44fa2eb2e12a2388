"""One life of the program: a script or a server that follows its plan, and ends as that says."""

import contextlib
import contextvars
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import attrs
import tenacity

import wal_gateway
from wal_gateway import (
    Action,
    Applied,
    Gateway,
    NotApplied,
    OutcomeUnknown,
    current_call,
)

from .events import Call, Events, effect_key, receipt, receipts_in
from .tools import TOOLS, Deploy


class Declined(Exception):
    pass


class Crash(Exception):
    """A fault in the program, which no retry catches."""


# What can befall a tool: whether its request lands, what it then raises, and what that amounts to.
FATES: dict[str, tuple[bool, Callable[[str], Exception] | None, str]] = {
    "succeeds": (True, None, "returned"),
    "outlasts its timeout": (True, None, "returned"),
    "declines": (False, Declined, "declined"),
    "fails at once": (False, ValueError, "failed"),
    "cannot use the reply": (True, KeyError, "failed"),
    "second request refused": (True, ConnectionRefusedError, "failed"),
    "second request gets 429": (True, lambda text: HTTPError("", 429, text, {}, None), "failed"),
    "loses the request": (False, TimeoutError, "doubtful"),
    "loses the reply": (True, ConnectionResetError, "doubtful"),
}
EXITS = {
    "SIGKILL": -signal.SIGKILL,
    "SIGTERM and sys.exit(143)": 143,
    "sys.exit(text)": 1,
    "an uncaught exception": 1,
    "os._exit": 0,
    "a normal end": 0,
}


@attrs.define
class Step:
    call: Call
    fate: str = "succeeds"
    has_retry_decorator: bool = False
    # It is made only if the step before it raised.
    is_a_retry: bool = False
    # Where the life ends: before the request, after the request, or else after the answer.
    exit_at: str | None = None


@attrs.define
class Turn:
    """Calls in one run. If it `fails`, an exception leaves the run and the server goes on."""

    steps: list[Step]
    fails: bool = False


@attrs.define
class Plan:
    ledger: Path
    # The arguments of `Gateway`, or of `Gateway.connect`.
    address: dict[str, Any]
    deploy: Deploy
    shape: str  # script, listening server or threaded server
    turns: list[Turn]
    recovers: bool = False
    exit: str = "a normal end"
    # Seconds after which it gets SIGKILL from outside, wherever it is.
    killed_after: float | None = None


_step: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)


class Program:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.events = Events(plan.ledger)
        self.gateway = (Gateway.connect if "url" in plan.address else Gateway)(**plan.address)
        self._timed_out = threading.Event()
        called = {step.call.tool for turn in plan.turns for step in turn.steps}
        self._tools = {name: self._guard(name) for name in (TOOLS if plan.recovers else called)}

    def live(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._exit())
        if self._plan.recovers:
            self.gateway.recover()
        if self._plan.shape == "threaded server":
            worker = threading.Thread(target=self.take_turns, daemon=True)
            worker.start()
            worker.join()
        elif self._plan.shape == "listening server":
            with socket.create_server(("127.0.0.1", 0)):
                self.take_turns()
        else:
            self.take_turns()
        if self._plan.exit != "a normal end":
            self._exit()

    def take_turns(self) -> None:
        for turn in self._plan.turns:
            call = turn.steps[0].call
            run = self.gateway.run(call.run if call.style == "named" else None, call.principal)
            with (
                contextlib.suppress(InterruptedError),
                contextlib.nullcontext() if call.style == "implicit" else run,
            ):
                has_raised = False
                for step in turn.steps:
                    if has_raised or not step.is_a_retry:
                        has_raised = not self._take(step)
                    if step.exit_at:
                        self._exit_if(step, step.exit_at)
                if turn.fails:
                    raise InterruptedError
                self.events.add("deliver", turn=call.turn)

    def _take(self, step: Step) -> bool:
        tries = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(3 if step.has_retry_decorator else 1),
            retry=tenacity.retry_if_exception(_is_caught),
        )
        _step.set(step)
        self.events.add("ask", step.call.number, call=step.call)
        try:
            tries(self._ask, step.call)
        except tenacity.RetryError:
            return False
        return True

    def _ask(self, call: Call) -> None:
        values = {"order": call.subject, "room": call.subject, "session": call.user}
        values |= {"text": call.text, "token": call.secret, "password": call.secret}
        arguments = {name: values[name] for name in TOOLS[call.tool].parameters}
        tool = self._tools[call.tool]
        try:
            result = _deliberately(tool, arguments) if call.is_deliberate else tool(**arguments)
        except Exception as error:
            seen = receipts_in(f"{error} {error.__cause__} {vars(error)}")
            action = getattr(error, "action_id", None)
            kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else type(error)
            self.events.add("answer", call.number, action, "", kind.__name__, seen)
            if isinstance(error, TimeoutError) and action is not None:
                self._timed_out.set()
            raise
        self.events.add("answer", call.number, None, "", "result", receipts_in(repr(result)))

    def _guard(self, name: str) -> Any:
        deploy = self._plan.deploy

        def tool(**_: object) -> str:
            return self._act(deploy.name(name))

        tool.__signature__ = deploy.signature(name)
        options = deploy.options(name)
        guarded = self.gateway.tool(deploy.name(name), no_effect_on=Declined, **options)(tool)
        if TOOLS[name].has_hook:
            guarded.reconcile(lambda action: look_up(self.events, action))
        return guarded

    def _act(self, name: str) -> str:
        action, sent, step = current_call().id, current_call().idempotency_key, _step.get()
        key = effect_key(name, action, sent)
        if step is None:  # recovery makes a new attempt, for the last caller who asked
            step = Step(self._last_call_for(action))
        number, fate, step.fate = step.call.number, step.fate, "succeeds"
        lands, error, ending = FATES[fate]
        self.events.add("enter", number, action, key, idempotency_key=sent)
        try:
            self._exit_if(step, "before the request")
            if fate == "outlasts its timeout":
                self._timed_out.wait()
            if lands:
                self.events.add("effect", number, action, key)
            self._exit_if(step, "after the request")
        except Crash:
            self.events.add("leave", number, action, key, "failed")
            raise
        self.events.add("leave", number, action, key, ending)
        if error:
            raise error(receipt(number))
        return receipt(number)

    def _last_call_for(self, action: int) -> Call:
        """One that was killed before the tool's first line is known by its order alone."""
        order = self.gateway.action(action).args["order"]
        calls = [call for call in self.events.read().calls.values() if call.subject == order]
        sender = self.events.senders.get(current_call().idempotency_key)
        return calls[-1] if sender is None else self.events.calls[sender]

    def _exit_if(self, step: Step, point: str) -> None:
        if step.exit_at != point:
            return
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and not self._plan.exit.startswith("SIGTERM"):
            self._exit()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        while True:
            time.sleep(0.05)
            # A signal that comes just before the main thread blocks does not wake it.
            if threading.main_thread().is_alive():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    def _exit(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        match self._plan.exit:
            case "SIGKILL":
                os.kill(os.getpid(), signal.SIGKILL)
            case "os._exit":
                os._exit(0)
            case "an uncaught exception":
                raise Crash
            case "sys.exit(text)":
                sys.exit("The model is down.")
        sys.exit(143)


def look_up(events: Events, action: Action) -> Applied | NotApplied:
    """What the other side's records say, for a hook or an operator."""
    key = effect_key(action.tool, action.id, action.idempotency_key)
    number = events.read().landed.get(key)
    if number is None:
        return NotApplied()
    events.add("found", number, action.id, key)
    return Applied(receipt(number))


def _is_caught(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, Crash)


def _deliberately(tool: Callable[..., str], arguments: dict[str, str]) -> str:
    with wal_gateway.again():
        return tool(**arguments)
