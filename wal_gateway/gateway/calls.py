"""One guarded call: open, admit, run, finish. `attempt.State` names the states between."""

import functools
import hashlib
import logging
import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, cast

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.errors import GatewayError, LogUnavailable, OutcomeUnknown
from wal_gateway.gateway import call_errors, current, failures, read_tools
from wal_gateway.gateway.arguments import defaulted
from wal_gateway.gateway.attempt import Attempt, converted, finish_of
from wal_gateway.gateway.invoke import Completion, deferral_of, is_future
from wal_gateway.gateway.runs import Run
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Hook, Tool
from wal_gateway.io_mode import IOMode
from wal_gateway.policy.model import ToolSettings
from wal_gateway.records import kinds, values
from wal_gateway.records.values.compare import Reduced

MAX_ATTEMPTS = 5
# How long a repeat waits for the action that it repeats, if the tool has no timeout.
REPEAT_WAIT_SECONDS = 30.0
_FIRST_BACKOFF_SECONDS = 0.1
_POLL_SECONDS = (0.002, 0.2)

_log = logging.getLogger("wal_gateway")


class Call(Attempt):
    def __init__(
        self,
        runtime: Runtime,
        session: Session,
        tool: Tool,
        run: Run,
        io_mode: IOMode,
        request: m.Admit,
        settings: ToolSettings,
    ) -> None:
        super().__init__(session, request.request, tool, run, io_mode)
        self._runtime, self.request, self._settings = runtime, request, settings
        self._action_id = request.action_id
        self._attempts = 0
        self._began = 0.0
        # When the caller stops waiting, on the clock of `time.monotonic()`.
        self.until: float | None = None
        # The kind of work that the tool has returned undone, now or in the replayed action.
        self.deferral: kinds.Deferral | None = None

    @classmethod
    async def open(
        cls,
        runtime: Runtime,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        io_mode: IOMode,
        working_directory: str | None = ".",
    ) -> "Call":
        """Build the request. The caller must `release` the call, unless `perform` does."""
        call_id, origin = current.take_origin()
        if tool.options.refusals == "return":
            origin = attrs.evolve(origin, from_model=True)
        shape = tool.shape
        bound = shape.bind(args, kwargs)
        session = await runtime.runs.opener.session(io_mode)
        run, parent_action = runtime.runs.locate(session)
        settings = await session.authority.settings(tool.name, io_mode)
        tree = shape.convert(bound, settings.secret)
        if (hand_over := current.admitted.get()) and (admitted := hand_over(tool, tree, io_mode)):
            return cast("Call", admitted)
        if settings.reconcile and (finder := read_tools.beside_the_call.get()):
            runtime.registry.reads.lend(run.id, finder)
        target, key = tool.target(bound, settings), tool.key(bound, settings)
        entry, defaults = await run._entry(session, io_mode), defaulted(bound, shape.defaults)
        digest = functools.partial(_digest, run, tool.name, tree, defaults)
        again = False
        if (repeated := current.repeated.get()) is not None:
            again = digest() not in repeated
            repeated.add(digest())
        request = m.Admit(
            session.owner,
            session.new_request(),
            entry,
            tool.name,
            tree,
            abilities=tool.capabilities(settings),
            schemas=shape.schemas,
            compare=tool.compared(settings),
            formerly=tool.former_names(settings),
            version=tool.version(settings),
            target=target,
            key=key,
            call_id=call_id,
            defaulted=defaults,
            parent_action=parent_action,
            origin=attrs.evolve(origin, hidden_input=True) if shape.has_hidden_input else origin,
            again=again,
            rerun=run._count_in_rerun(session.owner, digest),
            working_directory=working_directory,
        )
        return cls(runtime, session, tool, run, io_mode, request, settings)

    async def perform(self, body: Callable[[], Any], *, to_end: bool = False) -> Completion:
        """Admit the call, run `body` and record its end, as many times as `retry_on` asks."""
        try:
            while True:
                if replay := await self.admit():
                    return replay
                ended = await self.step(body, self.tool.form == "coroutine", self.until, to_end)
                if deferral := deferral_of(ended.value, self.tool.form):
                    self.state, self.deferral = "deferred", deferral
                    return ended
                if is_future(ended.value):
                    self._finish_with(ended.value)
                    return ended
                if not self._should_retry(ended):
                    return await self.finish(ended)
                ended = await self.finish(ended, retrying=True)
                if self.state == "reporting":  # the log is away
                    return ended
                await self.io_mode.sleep(random.uniform(0, self._longest_backoff))
        finally:
            if self.state != "deferred":
                self.release()

    async def admit(self) -> Completion | None:
        """Ask until there is a permit, or give the recorded result. Refusals are raised."""
        if self.state in ("permitted", "running", "deferred"):
            return None
        session, polling = self.session, _Polling()
        unheard = bool(session.unheard) and self._digest() in session.unheard
        reconciled: list[int] = []
        found: dict[str, m.Found] = {}
        hook_error = None
        try:
            while True:
                if session.outbox.reports:
                    await session.outbox.flush(self.io_mode)
                request = self._next_request(reconciled, unheard)
                if current.look_up.get() is not None:
                    request = attrs.evolve(request, found=found)
                self.state = "asking"
                try:
                    answer = await session.authority.admit(request, self.io_mode)
                except BaseException:
                    if request.key is None and request.abilities.effect != "read":
                        session.unheard.add(self._digest())
                    raise
                if isinstance(answer, m.NeedsFacts):
                    found = found | await self._look_up(answer)
                    continue
                found = {}  # facts that this side has looked up count for one answer
                for watcher in self._runtime.watchers:
                    watcher(answer)
                if isinstance(answer, m.Permit):
                    if answer.hook is None:
                        break
                    hook = hook_for(answer, self._runtime, self, self._settings)
                    hook_error = (await self.run_hook(hook, answer, final=False)).error
                    reconciled.append(answer.action_id)
                    continue
                self.state = "idle"
                if isinstance(answer, m.Replay):
                    break
                if isinstance(answer, m.Refusal):
                    self._warn_of_hold(answer.error.hold)
                    raise answer.error from hook_error or answer.error.__cause__
                await self._wait(answer, polling)
        except LogUnavailable as error:
            raise LogUnavailable(
                f"{self.tool.name} did not run. {error}", action_id=self._action_id
            ) from error.__cause__
        if unheard:
            session.unheard.discard(self._digest())
        if isinstance(answer, m.Replay):
            return self._replay(answer)
        self._take(answer)
        return None

    async def finish(
        self,
        completion: Completion,
        *,
        retrying: bool = False,
        interpret_late: Callable[[Completion], Completion] = lambda late: late,
    ) -> Completion:
        """Record how the tool ended, and give what its caller is to get.

        `interpret_late` says what to record once a thread that was given up on has ended.
        """
        finish = self._finish_of(completion)
        if completion.error is not None and current.running.get() is not None:
            failures.spend(completion.error)
        finish.retrying = retrying and finish.outcome == "not_applied"
        if (straggler := completion.straggler) is not None:
            finish.still_running, is_step = True, self.state == "deferred"
            self.report_later(
                straggler, lambda: self._late_finish(interpret_late(straggler.result()), is_step)
            )
        try:
            await self.report(finish)
        except BaseException as error:
            finish.delivered = False
            if not isinstance(error, LogUnavailable):
                raise
            if finish.error is None and not finish.paused:
                name, result = self.tool.name, completion.value
                raise call_errors.not_recorded(name, finish.action_id, result, error) from error
            finish.retrying = False
        if finish.retrying:
            self.state = "backing_off"
        if completion.timed_out:
            cause = completion.error
            return Completion(error=call_errors.timed_out(self.request, finish.action_id, cause))
        return completion

    async def withdraw(self) -> None:
        """The tool did not run, and never will."""
        await self.report(m.Withdraw(self.session.owner, self.request_id))

    def abandon(self, error: BaseException) -> None:
        """The tool was stopped part-way by something that cannot wait for the log."""
        if self.state == "deferred":
            self.report_on_release(self._finish_of(Completion(error=error)))

    def require_asyncio(self) -> None:
        """For work that the tool has handed back. The tool's own lines have run by then."""
        try:
            self.io_mode.require_asyncio()
        except GatewayError as error:
            raise OutcomeUnknown(
                f"{self.tool.name} returned async work, which was not started. It needs asyncio, "
                "and this task belongs to another event loop, such as trio's.",
                action_id=self._action_id,
            ) from error

    # Admission

    @staticmethod
    async def _look_up(needed: m.NeedsFacts) -> dict[str, m.Found]:
        look_up = current.look_up.get()
        assert look_up is not None
        with current.looking_up_with(None):  # or two read tools could need each other
            return {each.id: await look_up(each) for each in needed.lookups}

    def _next_request(self, reconciled: list[int], unheard: bool) -> m.Admit:
        """The request, with what the answers so far have added to it."""
        request, abilities = self.request, self.request.abilities
        if self._action_id is None and not (reconciled or unheard):
            return request
        if self.until is not None:
            abilities = attrs.evolve(abilities, timeout=max(self.until - time.monotonic(), 0.001))
        request = attrs.evolve(request, abilities=abilities, action_id=self._action_id)
        return attrs.evolve(request, reconciled=[*reconciled], unheard=unheard)

    async def _wait(self, answer: m.Pending | m.Wait, polling: "_Polling") -> None:
        if isinstance(answer, m.Pending) or answer.is_repeat:
            self._action_id = answer.action_id
        if isinstance(answer, m.Pending):
            if answer.is_new:
                polling.made_the_request = True
                await self._announce(answer.action_id)
            if time.monotonic() - polling.began >= self._runtime.approval_wait:
                raise call_errors.approval_required(answer, polling.made_the_request)
        else:
            now = time.monotonic()
            polling.waiting_since = polling.waiting_since or now
            timeout = (
                self.request.abilities.timeout if self.until is None else self.until - polling.began
            )
            patience = (answer.is_repeat and timeout) or REPEAT_WAIT_SECONDS
            if self.request.entry is None or now - polling.waiting_since >= patience:
                raise call_errors.still_running(self.tool.name, answer.action_id)
        await self.io_mode.sleep(polling.pause)
        polling.pause = min(polling.pause * 1.5, _POLL_SECONDS[1])

    async def _announce(self, action_id: int) -> None:
        if (hook := self._runtime.on_approval) is not None:
            from wal_gateway.gateway.approval_hook import announce

            await announce(self.session, hook, await self.action(action_id), self.io_mode)

    def _take(self, permit: m.Permit) -> None:
        self.accept(permit)
        self._action_id, self._began = permit.action_id, time.monotonic()
        self._attempts += 1
        if permit.seconds_left == 0:
            raise LogUnavailable(
                f"{self.tool.name} did not run: its timeout had passed before the log's answer "
                "came. Try again.",
                action_id=permit.action_id,
            )
        if permit.seconds_left is not None:
            self.until = min(self.until or math.inf, self._began + permit.seconds_left)

    def _replay(self, replay: m.Replay) -> Completion:
        result = None
        if replay.result is not None:
            result = values.restore(replay.result.tree, self.tool.shape.result_type)
        if (told := replay.already_done) is not None:
            self._warn_of_hold(told.hold)
            raise call_errors.already_done(replay.action_id, told, result)
        self.state, self.deferral = "replayed", replay.deferral
        return Completion(result)

    def _warn_of_hold(self, hold: str | None) -> None:
        self._runtime.warnings.warn_of_hold(self.tool, self._settings, self.request, hold)

    def _digest(self) -> bytes:
        return _digest(self.run, self.tool.name, self.request.args, self.request.defaulted)

    # Outcomes

    def _finish_of(self, completion: Completion) -> m.Finish:
        assert self._permit is not None
        millis, error = round((time.monotonic() - self._began) * 1000), completion.error
        finish = finish_of(self._permit, "succeeded", millis)
        if isinstance(error, GatewayError):
            error._ended_a_tool = True
        if failures.is_pause(completion.value if error is None else error):
            finish.paused = True
        elif error is None:
            finish.result, finish.deferral = converted(completion.value), self.deferral
            if self.request.key is not None:
                self._runtime.warnings.warn_of_result(self.tool, completion.value, finish.result)
        else:
            finish.outcome = self._outcome(completion, error)
            finish.error = failures.describe(error)
            finish.keeps_key = failures.keeps_idempotency_key(error)
        return finish

    def _finish_with(self, future: Any) -> None:
        """The caller has the future at once, and the log has the outcome when there is one."""

        def finish_of_future() -> m.Finish:
            error = CancelledError() if future.cancelled() else future.exception()
            finish = self._finish_of(Completion(error=error))
            finish.result = None  # a repeat would expect a future
            if future.cancelled():
                finish.outcome = "unknown"
            return finish

        self.state = "idle"
        self.report_later(future, finish_of_future)

    def _late_finish(self, completion: Completion, is_step: bool) -> m.Finish:
        finish = self._finish_of(completion)
        if is_step or deferral_of(completion.value, self.tool.form):
            finish.outcome, finish.result = "unknown", None  # one step ended, not the whole
        finish.delivered = False
        return finish

    def _outcome(self, completion: Completion, error: BaseException) -> kinds.Outcome:
        if completion.timed_out or completion.straggler is not None:
            return "unknown"
        options, errors = self.tool.options, self._settings.errors
        harmless = options.no_effect_on + options.retry_on
        if self.request.abilities.effect == "read" and failures.matches(error, harmless):
            return "not_applied"
        return failures.classify(
            error, unknown_on=options.unknown_on, no_effect_on=harmless, errors=errors
        )

    @property
    def _longest_backoff(self) -> float:
        return _FIRST_BACKOFF_SECONDS * 2.0 ** (self._attempts - 1)

    def _should_retry(self, completion: Completion) -> bool:
        error = completion.error
        if not isinstance(error, Exception) or self._attempts >= MAX_ATTEMPTS:
            return False
        if self.until is not None and time.monotonic() + self._longest_backoff >= self.until:
            return False
        if failures.is_pause(error) or not failures.matches(error, self.tool.options.retry_on):
            return False
        is_write = self.request.abilities.effect == "write"
        return not is_write or self._outcome(completion, error) == "not_applied"


@attrs.define
class _Polling:
    """One admission's wait for a person, or for another caller of the same action."""

    began: float = attrs.field(factory=time.monotonic)
    pause: float = _POLL_SECONDS[0]
    waiting_since: float | None = None
    made_the_request: bool = False


def hook_for(permit: m.Permit, runtime: Runtime, attempt: Attempt, settings: ToolSettings) -> Hook:
    """The policy's word wins over the tool's own."""
    assert permit.hook is not None
    if permit.hook != "reconcile" or settings.reconcile is None:
        return attempt.tool.hooks[permit.hook]
    from wal_gateway.gateway import policy_reconcile

    return policy_reconcile.hook(runtime, attempt, settings.reconcile, Call.open)


def _digest(run: Run, tool: str, args: values.Json, defaults: Sequence[str]) -> bytes:
    """The same for equal calls. It stays in this process, so it needs no key."""
    counted = Reduced(args).values
    for name in defaults:
        counted.pop(name, None)
    caller = f"{run.principal}\0{tool}\0".encode()
    return hashlib.sha256(caller + values.canonical(counted)).digest()
