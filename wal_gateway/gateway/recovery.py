"""Acting on stored actions: recovery, `resume` and `rollback`."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import attrs

from wal_gateway.authority import messages as m
from wal_gateway.authority.actions import Action, Aftermath, StoredAction, Summary
from wal_gateway.errors import Denied, GatewayError, LogUnavailable, OutcomeNotRecorded
from wal_gateway.gateway.arguments import MappingArguments
from wal_gateway.gateway.attempt import Attempt
from wal_gateway.gateway.calls import Call, hook_for
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.recovery_reports import RecoveryReport, RollbackReport, listed
from wal_gateway.gateway.runs import Run
from wal_gateway.gateway.runtime import Runtime
from wal_gateway.gateway.session import Session
from wal_gateway.gateway.tools import Tool, run_elsewhere, typed_action
from wal_gateway.io_mode import IOMode
from wal_gateway.policy.model import ToolSettings
from wal_gateway.records import states, values

_SURVEY_SECONDS = 0.1
_Move = m.Permit | m.RunAgain | m.Refusal | None


@attrs.frozen
class Recovery:
    runtime: Runtime
    session: Session
    io_mode: IOMode
    # With `recover_every=`, a later pass is sure to come, so a hook that fails is asked again.
    every: float | None = None

    async def classify(self) -> Aftermath:
        """Record which owners have died. No tool or hook is run, and nothing is settled."""
        await self._catch_up()
        return await self.io_mode.offload(self.session.authority.aftermath)

    async def recover(self) -> RecoveryReport:
        found = await self.classify()
        for action_id in found.unsettled:
            action = (await self._stored(action_id, with_values=False)).summary
            if not await self._awaits_its_read(action):
                await self.settle(action_id)

        def as_found(state: states.State) -> Sequence[Action]:
            return listed(found.actions[state], lambda i: attrs.evolve(self.load(i), state=state))

        def read_report() -> RecoveryReport:
            groups = as_found("not_started"), as_found("started_unknown"), as_found("completed")
            return RecoveryReport(*groups, self.session.has_new_log)

        report = await self.io_mode.offload(read_report)
        if found.entries:
            # Last, so that if this recovery is killed the next one reports the same runs.
            await self.session.authority.mark_reported(found.entries, self.io_mode)
        return report

    async def resume(self, action_id: int) -> Completion:
        stored = await self._stored(action_id)
        tool = await self._tool_of(stored.summary)
        try:
            if tool is None:
                raise values.Unconvertible("this gateway has no such tool")
            body = _stored_call(tool, stored)
        except values.Unconvertible as error:
            raise GatewayError(
                f"Action {action_id} cannot be resumed from the log: {error}. Call "
                f"{stored.summary.tool} again with the same arguments instead.",
                action_id=action_id,
            ) from None
        async with self._in_run(stored) as run:
            entry = await run._entry(self.session, self.io_mode)
            call = await self._call(tool, stored, run, entry)
            return await call.perform(body, to_end=True)

    async def rollback(self, run_id: str, by: str, reason: str | None) -> RollbackReport:
        authority, io_mode = self.session.authority, self.io_mode
        await self._catch_up()
        compensated: list[int] = []
        remaining: list[int] = []
        halted = False
        for action_id in await io_mode.offload(lambda: authority.standing_writes(run_id)):
            action = (await self._stored(action_id, with_values=False)).summary
            if action.outcome == "succeeded" and not halted:
                await self._undo(action_id, by, reason)
                action = (await self._stored(action_id, with_values=False)).summary
            (compensated if action.outcome == "compensated" else remaining).append(action_id)
            # Undoing an earlier step may not be safe while a later one is half undone.
            halted |= action.half_undone
        return await io_mode.offload(
            lambda: RollbackReport(listed(compensated, self.load), listed(remaining, self.load))
        )

    def load(self, action_id: int) -> Action:
        stored = self.session.authority.action(action_id)
        return typed_action(stored, self.runtime.registry.find(stored.summary.tool))

    async def _tool_of(self, action: Summary) -> Tool | None:
        settings = await self.session.authority.settings(action.tool, self.io_mode)
        successor = settings.renamed_to and self.runtime.registry.find(settings.renamed_to)
        return successor or self.runtime.registry.find(action.tool)

    async def _catch_up(self) -> None:
        await self.session.outbox.flush(self.io_mode)
        survey = m.Survey(self.session.owner)
        # A lease soon shows whether its owner lives: it is either renewed or lapses.
        while (found := await self.session.authority.survey(survey, self.io_mode)).silent:
            survey.since = found.since
            await self.io_mode.sleep(_SURVEY_SECONDS)

    async def _stored(self, action_id: int, *, with_values: bool = True) -> StoredAction:
        read = self.session.authority.action
        return await self.io_mode.offload(lambda: read(action_id, with_values=with_values))

    async def tools_for(self, action: Summary) -> list[Tool]:
        """The action's tool, and any read tool that reconciles it. Empty if it has no tool here."""
        name, settings = await self._present(action.tool)
        own = await self._tool_of(action)
        if settings.reconcile is None:
            return [own] if own else []
        from wal_gateway.gateway.policy_reconcile import read_tool

        read = read_tool(self.runtime, settings.reconcile.read, action.run_id, action.principal)
        if read is None:
            return [own] if own else []
        return [own or Tool(name, run_elsewhere, MappingArguments.of(name, {})), read]

    async def _present(self, tool: str) -> tuple[str, ToolSettings]:
        """The name that the policy gives a tool today, and its settings under that."""
        settings = await self.session.authority.settings(tool, self.io_mode)
        if settings.renamed_to is None:
            return tool, settings
        name = settings.renamed_to
        return name, await self.session.authority.settings(name, self.io_mode)

    async def _awaits_its_read(self, action: Summary) -> bool:
        """A framework or a server shows its tools only after start-up."""
        if self.every is None or await self.tools_for(action):
            return False
        return (await self._present(action.tool))[1].reconcile is not None

    async def settle(self, action_id: int, *, retry_was_denied: bool = False) -> None:
        session, stored = self.session, await self._stored(action_id)
        tools = await self.tools_for(stored.summary)
        request = m.Settle(session.owner, session.new_request(), action_id, None, retry_was_denied)
        request.first_pause = self.every
        if not tools:
            await session.authority.settle(request, self.io_mode)
            return
        tool, body = tools[0], None
        with contextlib.suppress(values.Unconvertible):
            body = _stored_call(tool, stored)
        settings = await session.authority.settings(tool.name, self.io_mode)
        if len(tools) == 1:  # without its read tool, only the tool's own hook can tell
            settings = attrs.evolve(settings, reconcile=None)
        request.abilities = tool.capabilities(settings, run_again=body is not None)
        request.tool = tool.name
        async with self._in_run(stored) as run:
            asking = session.authority.settle(request, self.io_mode)
            final = self.every is None
            move = await self._run_hook(tool, settings, run, request.request, asking, final=final)
            if isinstance(move, m.RunAgain) and body is not None:
                await self._run_again(await self._call(tool, stored, run, None), body, action_id)

    async def _run_again(self, call: Call, body: Callable[[], Any], action_id: int) -> None:
        try:
            completion = await call.perform(body, to_end=True)
        except (LogUnavailable, OutcomeNotRecorded):
            raise
        except Denied:
            await self.settle(action_id, retry_was_denied=True)
        except GatewayError:
            return  # someone else has taken the action up
        else:
            if not isinstance(completion.error, Exception):
                completion.unwrap()

    async def _undo(self, action_id: int, by: str, reason: str | None) -> None:
        session, stored = self.session, await self._stored(action_id)
        tool = await self._tool_of(stored.summary)
        if tool is None or "compensate" not in tool.hooks:
            return
        if stored.args is None:
            raise GatewayError(
                f"Action {action_id} cannot be compensated, as its arguments have been erased. "
                "The run's later writes have been rolled back; undo the rest by hand.",
                action_id=action_id,
            )
        settings = await session.authority.settings(tool.name, self.io_mode)
        timeout = tool.capabilities(settings).timeout
        request = session.new_request()
        undo = m.Undo(session.owner, request, action_id, timeout, by, reason, tool.name)
        async with self._in_run(stored) as run:
            asking = session.authority.undo(undo, self.io_mode)
            await self._run_hook(tool, settings, run, request, asking, final=True)

    async def _call(self, tool: Tool, stored: StoredAction, run: Run, entry: int | None) -> Call:
        assert stored.args is not None
        settings = await self.session.authority.settings(tool.name, self.io_mode)
        request = m.Admit(
            self.session.owner,
            self.session.new_request(),
            entry,
            tool.name,
            stored.args.tree,
            abilities=tool.capabilities(settings),
            schemas=tool.shape.schemas,
            action_id=stored.summary.id,
            from_stored_arguments=True,
            formerly=tool.former_names(settings),
        )
        return Call(self.runtime, self.session, tool, run, self.io_mode, request, settings)

    async def _run_hook(
        self,
        tool: Tool,
        settings: ToolSettings,
        run: Run,
        request: str,
        asking: Awaitable[_Move],
        *,
        final: bool,
    ) -> _Move:
        """Ask for recovery's next move, and run the hook if that is a permit."""
        attempt = Attempt(self.session, request, tool, run, self.io_mode)
        try:
            attempt.state = "asking"
            if isinstance(move := await asking, m.Permit):
                hook = hook_for(move, self.runtime, attempt, settings)
                await attempt.run_hook(hook, move, final=final)
            else:
                attempt.state = "idle"
        finally:
            attempt.release()
        if isinstance(move, m.Refusal):
            raise move.error
        return move

    @contextlib.asynccontextmanager
    async def _in_run(self, stored: StoredAction) -> AsyncIterator[Run]:
        """The action's own run. It is entered only if something is called in it."""
        run = Run(self.runtime.runs, stored.summary.run_id, lasting=True, kind="recovery")
        try:
            yield run
        finally:
            await run._leave(False, self.io_mode)


def _stored_call(tool: Tool, stored: StoredAction) -> Callable[[], Any]:
    if stored.args is None:
        raise values.Unconvertible("its arguments are no longer stored")
    args, kwargs = tool.shape.rebuild(stored.args.tree)
    return functools.partial(tool.function, *args, **kwargs)
