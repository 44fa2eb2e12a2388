"""One guarded call: admit, run, finish."""

import functools
import hashlib
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, cast

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action
from wal_gateway.errors import (
    AlreadyDone,
    ApprovalRequired,
    GatewayError,
    LogUnavailable,
    OutcomeNotRecorded,
    OutcomeUnknown,
)
from wal_gateway.gateway import current, failures
from wal_gateway.gateway.arguments import defaulted
from wal_gateway.gateway.attempt import Attempt, converted
from wal_gateway.gateway.author_warnings import Advisor
from wal_gateway.gateway.invoke import Completion, deferral_of, invoke_to_end, is_future
from wal_gateway.gateway.runs import Run, Runs
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Tool, form_of
from wal_gateway.io_mode import IOMode
from wal_gateway.policy.model import ToolSettings
from wal_gateway.records import kinds, values
from wal_gateway.records.values.compare import Reduced
from wal_gateway.store.high_water_mark import LogRewound

MAX_ATTEMPTS = 5
# How long a repeat waits for the action that it repeats, if the tool has no timeout.
REPEAT_WAIT_SECONDS = 30.0
_FIRST_BACKOFF_SECONDS = 0.1
_POLL_SECONDS = (0.002, 0.2)

_log = logging.getLogger("wal_gateway")


class TimedOut(OutcomeUnknown, TimeoutError):
    """The tool outlasted its `timeout=`."""


@attrs.frozen
class Caller:
    """A gateway, as its calls need it."""

    runs: Runs
    approval_wait: float
    on_approval: Callable[[Action], Any] | None
    # Told each of the log's answers to a call, in the caller's own context.
    watchers: list[Callable[[m.Admission], None]] = attrs.field(factory=list)
    advisor: Advisor = attrs.field(factory=Advisor)


class Call(Attempt):
    def __init__(
        self,
        caller: Caller,
        session: Session,
        tool: Tool,
        run: Run,
        io_mode: IOMode,
        request: m.Admit,
        settings: ToolSettings,
    ) -> None:
        super().__init__(caller.runs, session, tool, run, io_mode)
        self._caller = caller
        self._admit = request
        request.request = self.request
        self._permit: m.Permit | None = None
        self._attempts = 0
        self._retrying = False
        self._began = 0.0
        self._settings = settings
        self.until: float | None = None
        # Set when the tool returned a coroutine or a generator, whose end is the call's end.
        self.unfinished = False
        # What it returned of that kind, or had returned in the action that is replayed.
        self.deferral: kinds.Deferral | None = None
        # What to record for an ending, where a framework's wrapping hides the tool's own.
        self.interpret: Callable[[Completion], Completion] = lambda completion: completion

    @classmethod
    async def open(
        cls,
        caller: Caller,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        io_mode: IOMode,
        working_directory: str | None = ".",
    ) -> "Call":
        origin = current.take_origin()
        bound = tool.shape.bind(args, kwargs)
        session = await caller.runs.opener.session(io_mode)
        run, parent_action = caller.runs.locate(session)
        settings = await session.authority.settings(tool.name, io_mode)
        tree = tool.shape.convert(bound, settings.secret)
        if (hand_over := current.admitted.get()) and (admitted := hand_over(tool, tree, io_mode)):
            return cast("Call", admitted)
        target, key = tool.target(bound, settings), tool.key(bound, settings)
        request = m.Admit(
            session.owner,
            "",
            await run._entry(session, io_mode),
            tool.name,
            tree,
            tool.capabilities(settings),
            tool.shape.schemas,
            target,
            key,
            origin.call_id,
            parent_action,
            working_directory,
            defaulted=defaulted(bound, tool.shape.defaults),
            compare=tool.compared(settings),
            formerly=tool.former_names(settings),
            hidden_input=tool.shape.has_hidden_input or origin.hidden_input,
            takes_context=origin.takes_context,
            read_only=origin.read_only,
            from_model=origin.from_model,
            prompt=origin.prompt,
            consents=[*origin.consents],
            awaits_person=origin.awaits_person,
            is_shared=origin.is_shared,
            asks_alone=origin.asks_alone,
            step=origin.step,
            version=tool.version(settings),
        )
        digest = functools.partial(_digest, run, request)
        request.rerun = run._count_in_rerun(session.owner, digest)
        if (repeated := current.repeated.get()) is not None:
            request.again = digest() not in repeated
            repeated.add(digest())
        return cls(caller, session, tool, run, io_mode, request, settings)

    @property
    def has_started(self) -> bool:
        return self._permit is not None

    async def perform(self, body: Callable[[], Any], *, to_end: bool = False) -> Completion:
        """Admit the call, run `body` and record its end, as many times as `retry_on` asks."""
        try:
            if not self.tool.options.retry_on:
                return await self._attempt(body, to_end)
            import tenacity

            retrying = tenacity.AsyncRetrying(
                sleep=self.io_mode.sleep,
                retry=tenacity.retry_if_result(lambda _: self._retrying),
                wait=tenacity.wait_random_exponential(_FIRST_BACKOFF_SECONDS),
            )
            return await retrying(self._attempt, body, to_end)
        finally:
            if not self.unfinished:
                self.release()

    async def _attempt(self, body: Callable[[], Any], to_end: bool) -> Completion:
        is_admitted = self.has_started and not self._retrying
        self._retrying = False
        if not is_admitted and (replay := await self.begin()):
            return replay
        completion = await self.step(body, self.tool.form == "coroutine", self.until, to_end)
        if deferral := deferral_of(completion.value, self.tool.form):
            self.unfinished, self.deferral = True, deferral
            return completion
        if is_future(completion.value):
            self._end_with(completion.value)
            return completion
        return await self.end(completion, may_retry=True)

    def _end_with(self, future: Any) -> None:
        """The caller has the future at once, and the log has the outcome when there is one."""

        def post(_: object) -> None:
            error = CancelledError() if future.cancelled() else future.exception()
            finish = self._finish(Completion(error=error))
            finish.result = None  # a repeat would expect a future
            if future.cancelled():
                finish.outcome = "unknown"
            self.session.outbox.post(finish)
            self.session.release(future)

        self.pending_report = None
        self.session.hold(future)
        future.add_done_callback(post)

    async def begin(self) -> Completion | None:
        """Get the permit. If the log has the call's result already, return that instead."""
        request = self._admit
        if self.until is not None:
            request.capabilities.timeout = max(self.until - time.monotonic(), 0.001)
        request.reconciled, unheard = [], self.session.unheard
        request.unheard = bool(unheard) and self._digest() in unheard
        try:
            answer = await self._ask_until_answered()
        except LogUnavailable as error:
            raise LogUnavailable(
                f"{self.tool.name} did not run. {error}", action_id=request.action_id
            ) from error.__cause__
        if request.unheard:
            unheard.discard(self._digest())
        if isinstance(answer, m.Replay):
            return self._replay(answer)
        self._permit, request.action_id = answer, answer.action_id
        self.take_up(answer)
        self._attempts += 1
        self._began = time.monotonic()
        if answer.seconds_left == 0:
            raise LogUnavailable(
                f"{self.tool.name} did not run: its timeout had passed before the log's answer "
                "came. Try again.",
                action_id=answer.action_id,
            )
        if answer.seconds_left is not None:
            self.until = min(self.until or math.inf, self._began + answer.seconds_left)
        self.pending_report = _report_on(answer, "unknown", 0)
        return None

    async def end(self, completion: Completion, *, may_retry: bool = False) -> Completion:
        """Record how the tool ended, and give what its caller is to get."""
        finish = self._finish(completion)
        self._retrying = may_retry and self._should_retry(completion, finish.outcome)
        if completion.error is not None and current.running.get() is not None:
            failures.spend(completion.error)
        finish.retrying = self._retrying and finish.outcome == "not_applied"
        if completion.straggler is not None:
            finish.still_running = True
            self.report_later(completion.straggler, self._late_finish)
        try:
            await self.report(finish)
        except BaseException as error:
            finish.delivered = False
            if not isinstance(error, LogUnavailable):
                raise
            if completion.error is None and finish.error is None and not finish.paused:
                prospect = "will be recorded once the log is back"
                if isinstance(error, LogRewound):
                    prospect = "cannot be recorded"
                raise OutcomeNotRecorded(
                    f"{self.tool.name} ran and succeeded (action {finish.action_id}), so do not "
                    f"call it again. Its outcome {prospect}. {error}",
                    action_id=finish.action_id,
                    result=completion.value,
                ).telling_model(
                    f"{self.tool.name} ran and succeeded, so do not call it again."
                ) from error
            finish.retrying = self._retrying = False
        if finish.retrying:
            self.expect_permit()
        if completion.timed_out:
            return Completion(error=self._timed_out(finish.action_id, completion.error))
        return completion

    def require_asyncio(self) -> None:
        """For work that the tool has handed back. The tool's own lines have run by then."""
        try:
            self.io_mode.require_asyncio()
        except GatewayError as error:
            raise OutcomeUnknown(
                f"{self.tool.name} returned async work, which was not started. It needs asyncio, "
                "and this task belongs to another event loop, such as trio's.",
                action_id=self._admit.action_id,
            ) from error

    def abandon(self, error: BaseException) -> None:
        """The tool was stopped part-way by something that cannot wait for the log."""
        if self.pending_report is not None:
            self.pending_report = self._finish(Completion(error=error))

    async def _ask_until_answered(self) -> m.Permit | m.Replay:
        request, session = self._admit, self.session
        pause, began = _POLL_SECONDS[0], time.monotonic()
        waiting_since, made_the_request, hook_error = None, False, None
        while True:
            if session.outbox.reports:
                await session.outbox.flush(self.io_mode)
            self.expect_permit()
            try:
                answer = await session.authority.admit(request, self.io_mode)
            except BaseException:
                if request.key is None and request.capabilities.effect != "read":
                    session.unheard.add(self._digest())
                raise
            for watcher in self._caller.watchers:
                watcher(answer)
            if isinstance(answer, m.Permit):
                if answer.hook is None:
                    return answer
                hook_error = (await self.run_hook(answer, final=False))[1].error
                request.reconciled.append(answer.action_id)
                continue
            self.pending_report = None
            if isinstance(answer, m.Replay):
                return answer
            if isinstance(answer, m.Refusal):
                self._caller.advisor.warn_of_hold(
                    self.tool, self._settings, request, answer.error.hold
                )
                raise answer.error from hook_error or answer.error.__cause__
            if isinstance(answer, m.Pending) or answer.is_repeat:
                request.action_id = answer.action_id
            if isinstance(answer, m.Pending):
                if answer.is_new:
                    made_the_request = True
                    await self._announce(answer.action_id)
                if time.monotonic() - began >= self._caller.approval_wait:
                    raise self._approval_required(answer, made_the_request)
            else:
                waiting_since = waiting_since or time.monotonic()
                patience = (
                    answer.is_repeat and request.capabilities.timeout
                ) or REPEAT_WAIT_SECONDS
                if request.entry is None or time.monotonic() - waiting_since >= patience:
                    raise self._still_running(answer.action_id)
            await self.io_mode.sleep(pause)
            pause = min(pause * 1.5, _POLL_SECONDS[1])

    def _digest(self) -> bytes:
        return _digest(self.run, self._admit)

    async def _announce(self, action_id: int) -> None:
        notify = self._caller.on_approval
        if notify is None:
            return
        announce = functools.partial(notify, await self.action(action_id))
        completion = await invoke_to_end(announce, form_of(notify) == "coroutine", self.io_mode)
        if not isinstance(completion.error, Exception):
            completion.unwrap()
        else:  # the request stands, and `wal-gateway approvals` lists it
            _log.error("on_approval failed for action %d.", action_id, exc_info=completion.error)

    def _replay(self, replay: m.Replay) -> Completion:
        result = None
        if replay.result is not None:
            result = values.restore(replay.result.tree, self.tool.shape.result_type)
        if (told := replay.already_done) is None:
            self.deferral = replay.deferral
            return Completion(result)
        self._caller.advisor.warn_of_hold(self.tool, self._settings, self._admit, told.hold)
        error = AlreadyDone(told.message, action_id=replay.action_id, result=result)
        error.hold, error.for_model = told.hold, told.for_model
        raise error

    def _finish(self, completion: Completion) -> m.Finish:
        assert self._permit is not None
        millis = round((time.monotonic() - self._began) * 1000)
        finish = _report_on(self._permit, "succeeded", millis)
        completion = (
            completion
            if completion.timed_out or completion.straggler
            else self.interpret(completion)
        )
        if failures.is_pause(completion.value if completion.error is None else completion.error):
            finish.paused = True
        elif completion.error is None:
            finish.result, finish.deferral = converted(completion.value), self.deferral
            if self._admit.key is not None:
                self._caller.advisor.warn_of_result(self.tool, completion.value, finish.result)
        else:
            finish.outcome = self._outcome(completion, completion.error)
            finish.error = failures.describe(completion.error)
            finish.keeps_key = failures.keeps_idempotency_key(completion.error)
        return finish

    def _late_finish(self, completion: Completion) -> m.Finish:
        finish = self._finish(completion)
        if self.unfinished or deferral_of(completion.value, self.tool.form):
            finish.outcome, finish.result = "unknown", None  # one step ended, not the whole
        finish.delivered = False
        return finish

    def _outcome(self, completion: Completion, error: BaseException) -> kinds.Outcome:
        if completion.timed_out or completion.straggler is not None:
            return "unknown"
        options = self.tool.options
        harmless = options.no_effect_on + options.retry_on
        if self._admit.capabilities.effect == "read" and failures.matches(error, harmless):
            return "not_applied"
        return failures.classify(
            error,
            unknown_on=options.unknown_on,
            no_effect_on=harmless,
            errors=self._settings.errors,
        )

    def _should_retry(self, completion: Completion, outcome: kinds.Outcome) -> bool:
        error = completion.error
        if not isinstance(error, Exception) or not failures.matches(
            error, self.tool.options.retry_on
        ):
            return False
        longest_wait = _FIRST_BACKOFF_SECONDS * 2 ** (self._attempts - 1)
        if self.until is not None and time.monotonic() + longest_wait >= self.until:
            return False
        is_safe = outcome == "not_applied" or self._admit.capabilities.effect != "write"
        return is_safe and self._attempts < MAX_ATTEMPTS

    def _timed_out(self, action_id: int, cause: BaseException | None) -> TimedOut:
        safe = (
            "It may still take effect. Making the same call again is safe: it will not be run "
            "twice."
        )
        error = TimedOut(
            f"{self.tool.name} (action {action_id}) did not finish within its timeout. "
            + (safe if self._admit.capabilities.effect == "write" else "You may try again."),
            action_id=action_id,
        )
        error.__cause__ = cause
        return error

    def _approval_required(self, pending: m.Pending, is_new: bool) -> ApprovalRequired:
        error = ApprovalRequired(
            f"{pending.message} It has not run. Once a person has approved it, with "
            f"`wal-gateway approve {pending.action_id}`, make exactly the same call again.",
            action_id=pending.action_id,
            rule=pending.rule,
        )
        error.for_model = (
            f"{pending.message} It has not run (action {pending.action_id}). Once a person has "
            "approved it, make exactly the same call again."
        )
        error._is_new = is_new
        return error

    def _still_running(self, action_id: int) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"An earlier call to {self.tool.name} (action {action_id}) is still under way, so it "
            "was not made again. Make the same call later to learn how it ended.",
            action_id=action_id,
        )


def _report_on(permit: m.Permit, outcome: kinds.Outcome, millis: int) -> m.Finish:
    key = permit.idempotency_key
    return m.Finish(permit.action_id, permit.attempt, outcome, millis, idempotency_key=key)


def _digest(run: Run, request: m.Admit) -> bytes:
    """The same for equal calls. It stays in this process, so it needs no key."""
    counted = Reduced(request.args).values
    for name in request.defaulted:
        counted.pop(name, None)
    caller = f"{run.principal}\0{request.tool}\0".encode()
    return hashlib.sha256(caller + values.canonical(counted)).digest()
