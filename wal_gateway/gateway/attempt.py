"""One request's stay with the log: what it has been permitted, and what it owes in return."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action
from wal_gateway.gateway import current, failures
from wal_gateway.gateway.invoke import Completion, invoke, invoke_to_end
from wal_gateway.gateway.runs import Position, Run, Runs
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Applied, NotApplied, Tool, form_of, known_result, typed_action
from wal_gateway.io_mode import IOMode
from wal_gateway.records import kinds, values
from wal_gateway.store.high_water_mark import LogRewound


class Attempt:
    """`owed` is always what the log should be told if nothing more happened here.

    `release` posts it, so no interrupt, cancellation or failed commit can leave an action held.
    """

    def __init__(self, runs: Runs, session: Session, tool: Tool, run: Run, io_mode: IOMode) -> None:
        self.session, self.tool, self.run, self.io_mode = session, tool, run, io_mode
        self.request = session.new_request()
        self.pending_report: m.Report | None = None
        self._runs = runs
        self._position = Position(run)
        self._current: current.CurrentCall | None = None
        session.hold(self)

    def release(self) -> None:
        pending_report, self.pending_report = self.pending_report, None
        if pending_report is not None:
            self.session.outbox.post(pending_report)
        self.session.release(self)

    def expect_permit(self) -> None:
        self.pending_report = m.Withdraw(self.session.owner, self.request)

    def take_up(self, permit: m.Permit) -> None:
        self._position = Position(self.run, permit.action_id)
        self._current = current.CurrentCall(
            permit.action_id,
            permit.idempotency_key,
            permit.attempt,
            permit.credential,
            None if permit.seconds_left is None else time.time() + permit.seconds_left,
        )

    async def step(
        self, function: Callable[[], Any], is_async: bool, until: float | None, to_end: bool = False
    ) -> Completion:
        """Run some of the user's code as the permitted action."""
        position = self._runs.position
        outer_position, outer_call = position.get(), current.running.get()
        position.set(self._position)
        current.running.set(self._current)
        repeated = current.repeated.get()
        current.repeated.set(
            None
        )  # `again()` speaks for this call, and not for those that it makes
        try:
            return await (invoke_to_end if to_end else invoke)(
                function, is_async, self.io_mode, until
            )
        finally:
            # A generator may yield from inside a child run, and must come back to it.
            self._position = position.get() or self._position
            position.set(outer_position)
            current.running.set(outer_call)
            current.repeated.set(repeated)

    async def report(self, report: m.Report) -> None:
        self.pending_report = report
        await self.session.authority.report(report, self.io_mode)
        self.pending_report = None

    def report_later(
        self, straggler: Future[Completion], make: Callable[[Completion], m.Report]
    ) -> None:
        """The owner stays alive for as long as the thread does."""

        def post(_: object) -> None:
            self.session.outbox.post(make(straggler.result()))
            self.session.release(straggler)

        self.session.hold(straggler)
        straggler.add_done_callback(post)

    async def action(self, action_id: int) -> Action:
        stored = await self.io_mode.offload(lambda: self.session.authority.action(action_id))
        return typed_action(stored, self.tool)

    async def run_hook(self, permit: m.Permit, *, final: bool) -> tuple[kinds.Finding, Completion]:
        """`final` says that if the hook fails, the action is left to an operator."""
        assert permit.hook is not None
        hook, action = self.tool.hooks[permit.hook], await self.action(permit.action_id)
        if action.idempotency_key != permit.idempotency_key:
            raise LogRewound(f"The log has gone back, and action {action.id} is now another call.")
        until = None if permit.seconds_left is None else time.monotonic() + permit.seconds_left
        self.take_up(permit)
        self.pending_report = self._verdict(
            permit, Completion(error=InterruptedError()), final=False
        )
        is_async = form_of(hook) == "coroutine"
        completion = await self.step(lambda: hook(action), is_async, until, to_end=True)
        interrupted = not isinstance(completion.error, Exception | None)
        verdict = self._verdict(permit, completion, final=final and not interrupted)
        if interrupted:
            self.pending_report = verdict
            completion.unwrap()
        await self.report(verdict)
        return verdict.finding, completion

    def _verdict(self, permit: m.Permit, completion: Completion, *, final: bool) -> m.Verdict:
        verdict = m.Verdict(
            self.session.owner, self.request, permit.action_id, permit.attempt, "hook_failed"
        )
        verdict.final, answer = final, completion.value
        verdict.idempotency_key = permit.idempotency_key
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


def converted(result: Any) -> m.Value | None:
    try:
        return m.Value(values.to_tree(result))
    except Exception:  # the effect has happened, and no property of its result may hide that
        return None
