"""One request's dealings with the log: its state, and the report that each state calls for."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action
from wal_gateway.gateway import current, failures
from wal_gateway.gateway.invoke import Completion, invoke, invoke_to_end
from wal_gateway.gateway.runs import Position, Run
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import (
    Applied,
    Hook,
    NotApplied,
    Tool,
    form_of,
    known_result,
    typed_action,
)
from wal_gateway.io_mode import IOMode
from wal_gateway.records import kinds, values
from wal_gateway.store.high_water_mark import LogRewound

State = Literal[
    "idle",  # the log holds nothing for it
    "asking",  # the log may have granted a permit that has not arrived
    "permitted",  # the start is synced, and the user's code has not been entered
    "running",
    "deferred",  # the tool has returned a coroutine or a generator, whose end is the call's end
    "reporting",  # how it ended is known, and may not be recorded yet
    "backing_off",  # it failed with no effect, and keeps its action for another attempt
    "replayed",  # it got a recorded result, and ran nothing
]


class Attempt:
    """Whatever stops it, `release` posts the report that its state calls for.

    So no interrupt, cancellation or failed commit can leave an action held.
    """

    def __init__(
        self, session: Session, request_id: str, tool: Tool, run: Run, io_mode: IOMode
    ) -> None:
        self.session, self.tool, self.run, self.io_mode = session, tool, run, io_mode
        self.request_id = request_id
        self.state: State = "idle"
        self.current: current.CurrentCall | None = None
        self._permit: m.Permit | None = None
        self._report: m.Report | None = None
        self._position = Position(run)
        session.held.add(self)

    def _pending_report(self) -> m.Report | None:
        match self.state, self._permit:
            case "asking" | "permitted" | "backing_off", _:
                return m.Withdraw(self.session.owner, self.request_id)
            case "running" | "deferred", m.Permit(hook=None) as permit:
                return finish_of(permit, "unknown")
            case "running", m.Permit() as permit:
                return self._verdict(permit, Completion(error=InterruptedError()), final=False)
        return self._report if self.state == "reporting" else None

    def release(self) -> None:
        if (report := self._pending_report()) is not None:
            self.state = "idle"
            self.session.outbox.post(report)
        self.session.release(self)

    def accept(self, permit: m.Permit) -> None:
        self._position = Position(self.run, permit.action_id)
        self.current = current.CurrentCall(
            permit.action_id,
            permit.idempotency_key,
            permit.attempt,
            permit.credential,
            None if permit.seconds_left is None else time.time() + permit.seconds_left,
        )
        self._permit, self.state = permit, "permitted"

    def start(self) -> None:
        """The user's code is about to be entered, here or elsewhere, and so may take effect."""
        if self.state == "permitted":
            self.state = "running"

    async def step(
        self, function: Callable[[], Any], is_async: bool, until: float | None, to_end: bool = False
    ) -> Completion:
        """Run some of the user's code as the permitted action."""
        position = self.run._runs.position
        outer = position.get(), current.running.get(), current.repeated.get()
        position.set(self._position)
        current.running.set(self.current)
        # `again()` speaks for this call, and not for those that it makes.
        current.repeated.set(None)
        self.start()
        try:
            run = invoke_to_end if to_end else invoke
            return await run(function, is_async, self.io_mode, until)
        finally:
            # A generator may yield from inside a child run, and must come back to it.
            self._position = position.get() or self._position
            position.set(outer[0])
            current.running.set(outer[1])
            current.repeated.set(outer[2])

    def report_on_release(self, report: m.Report) -> None:
        self._report, self.state = report, "reporting"

    async def report(self, report: m.Report) -> None:
        self.report_on_release(report)
        await self.session.authority.report(report, self.io_mode)
        self.state = "idle"

    def report_later(self, future: Future[Any], make: Callable[[], m.Report]) -> None:
        """The owner stays alive until the future is done."""

        def post(_: object) -> None:
            self.session.outbox.post(make())
            self.session.release(future)

        self.session.held.add(future)
        future.add_done_callback(post)

    async def action(self, action_id: int) -> Action:
        stored = await self.io_mode.offload(lambda: self.session.authority.action(action_id))
        return typed_action(stored, self.tool)

    async def run_hook(self, hook: Hook, permit: m.Permit, *, final: bool) -> Completion:
        """`final` says that if the hook fails, the action is left to an operator."""
        action = await self.action(permit.action_id)
        if action.idempotency_key != permit.idempotency_key:
            raise LogRewound(f"The log has gone back, and action {action.id} is now another call.")
        until = None if permit.seconds_left is None else time.monotonic() + permit.seconds_left
        self.accept(permit)
        is_async = form_of(hook) == "coroutine"
        completion = await self.step(lambda: hook(action), is_async, until, to_end=True)
        if not isinstance(completion.error, Exception | None):
            self.report_on_release(self._verdict(permit, completion, final=False))
            completion.unwrap()
        await self.report(self._verdict(permit, completion, final=final))
        return completion

    def _verdict(self, permit: m.Permit, completion: Completion, *, final: bool) -> m.Verdict:
        owner, answer = self.session.owner, completion.value
        verdict = m.Verdict(owner, self.request_id, permit.action_id, permit.attempt, "hook_failed")
        verdict.final, verdict.idempotency_key = final, permit.idempotency_key
        if completion.error is None:
            if permit.hook == "compensate":
                verdict.finding = "compensated"
            elif isinstance(answer, Applied):
                verdict.finding = "applied"
                verdict.result = converted(answer.result) if known_result(answer) else None
            elif isinstance(answer, NotApplied):
                verdict.finding = "not_applied" if permit.conclusive else "too_early"
            else:
                completion.error = TypeError(
                    "A reconcile hook returns Applied(result) or NotApplied(), not "
                    f"{type(answer).__name__}."
                )
        if completion.error is not None:
            verdict.error = failures.describe(completion.error)
        return verdict


def finish_of(permit: m.Permit, outcome: kinds.Outcome, millis: int = 0) -> m.Finish:
    key = permit.idempotency_key
    return m.Finish(permit.action_id, permit.attempt, outcome, millis, idempotency_key=key)


def converted(result: Any) -> m.Value | None:
    try:
        return m.Value(values.to_tree(result))
    except Exception:  # the effect has happened, and no property of its result may hide that
        return None
