"""One session of a host: each call from its before-hook to its end, and the turns around them."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

import attrs

from wal_gateway.authority.credentials import os_user
from wal_gateway.authority.messages import Answer, Consent
from wal_gateway.errors import ApprovalRequired, Denied, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, Admitted, Replayed
from wal_gateway.gateway.current import again
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.hooks import messages, outcomes, tool_names
from wal_gateway.hooks.installation import Installation
from wal_gateway.hooks.outcomes import Ending
from wal_gateway.hooks.projects import Project
from wal_gateway.hooks.state import OpenCall, SessionState, States, digest
from wal_gateway.integrations.claude_cli import files, tools
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.integrations.conversations import new_run_id
from wal_gateway.io_mode import ASYNC
from wal_gateway.records import holds

Output = dict[str, Any]

# In these, Claude Code puts a hook's `ask` to a person, whatever else it lets through.
_MODES_THAT_ASK = ("default", "acceptEdits", "plan", "auto", "bypassPermissions")
_MAX_SCHEDULED = 100
# A host writes its transcript in the background.
_TRANSCRIPT_LAG_SECONDS = 1.0


@attrs.frozen
class _Own:
    """What only the process that admitted a call has of it."""

    admitted: Admitted
    request: ToolCall


class Session:
    def __init__(
        self, installation: Installation, project: Project, states: States, state: SessionState
    ) -> None:
        self._installation, self._states = installation, states
        self.project, self.state = project, state
        self._guard, self._sessions, self._host = project.guard, project.sessions, installation.host
        self._own: dict[str, _Own] = {}
        # Calls that the host turned away for want of a person, until their batch ends.
        self._unasked: set[str] = set()
        self._closing = asyncio.Lock()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # only a later resident process would miss it
            self._states.save(self.state)

    async def on_prompt(self, event: Input) -> Output:
        """Subagents' tasks, the host's notices and scheduled prompts come as the user's do."""
        prompt = event.get("prompt")
        if not isinstance(prompt, str):
            return {}
        if reason := await self._why_stopped(event):
            return {"decision": "block", "reason": outcomes.PREFIX + reason}
        is_notice = (
            prompt.lstrip().startswith("<") or digest(prompt.strip()) in self.state.scheduled
        )
        source = "notification" if is_notice else "user"
        if source == "user" and not event.get("agent_id"):
            self._sessions.of(event).prompt = new_run_id()
            await self._end_all(lambda call: call.agent is None and not _has_transcript(call))
        if not event.get("agent_id"):  # the model wrote a subagent's, from what the run has
            await self._sessions.declare(event, source, [prompt])
        await self.project.require_policy()
        return {}

    # Admission

    async def before(self, event: Input) -> Output:
        request = self._request(event)
        await self.project.require_policy()
        if self.state.stopped:
            raise Denied(self.state.stopped)
        id = event["tool_use_id"]
        if await self._goes_on_with_a_patch(event, request):
            return {}
        await self.end(id, Ending(tools.UNREPORTED))
        position = await self._sessions.locate(event)
        admitted, questions = await self._admit(position, request, self._can_ask(event))
        transcript = outcomes.transcript_of(self._host, event)
        call = OpenCall(admitted.receipt, event["tool_name"], event.get("agent_id"), *transcript)
        call.put_to = os_user() if questions else None
        admitted.start()
        self.state.calls[id], self._own[id] = call, _Own(admitted, request)
        if event["tool_name"] in ("CronCreate", "ScheduleWakeup"):
            scheduled = digest(str(request.args.get("prompt")).strip())
            self.state.scheduled = [*self.state.scheduled, scheduled][-_MAX_SCHEDULED:]
        self.save()
        try:
            fields = await files.confine(self._reader(position, call), event)
        except BaseException:
            await self.end(id, Ending(NOT_RUN))
            raise
        if questions:
            asked = " ".join(messages.question(each, self._installation) for each in questions)
            fields["permissionDecision"] = "ask"
            fields["permissionDecisionReason"] = outcomes.PREFIX + asked
        elif self._host == "claude-code" and self._skips_prompt(request):
            fields["permissionDecision"] = "allow"
        return fields and messages.for_event("PreToolUse", **fields)

    def _request(self, event: Input) -> ToolCall:
        request = tool_names.call_of(self._host, event)
        request.origin = attrs.evolve(
            request.origin,
            prompt=self._sessions.of(event).prompt,
            # Codex does not say where a message's calls end.
            step=self._sessions.step(event) if self._host == "claude-code" else None,
            awaits_person=self._can_ask(event),
        )
        return request

    def _can_ask(self, event: Input) -> bool:
        is_attended = self._host == "claude-code" and not self.state.is_unattended
        return is_attended and event.get("permission_mode") in _MODES_THAT_ASK

    def _skips_prompt(self, request: ToolCall) -> bool:
        """The prompt of a tool such as AskUserQuestion is the tool itself."""
        return self._installation.skips_prompt and not request.name.startswith("agent.")

    def _reader(self, position: Position, call: OpenCall | None = None) -> files.Reader:
        is_approved = call is not None and call.put_to is not None
        return files.Reader(self._guard, position, "files.read", "path", is_approved)

    async def _why_stopped(self, event: Input) -> str | None:
        reason = self.state.stopped or await self._sessions.why_stopped(event, self._reader)
        if not self.state.stopped and (stopped := self._sessions.of(event).stopped):
            self.state.stopped = stopped
            self.save()
        return reason

    async def _admit(
        self, position: Position, request: ToolCall, can_ask: bool
    ) -> tuple[Admitted, list[GatewayError]]:
        """With what the host is to ask first. No hook follows a yes, so this records the start."""
        questions: dict[int, GatewayError] = {}
        is_deliberate = False
        while True:
            try:
                with again() if is_deliberate else contextlib.nullcontext():
                    admitted = await self._guard.admit(position, request, ASYNC)
            except GatewayError as error:
                if (action_id := error.action_id) is None or action_id in questions:
                    raise
                if error.hold and not is_deliberate and self._was_delivered(action_id):
                    is_deliberate = True
                    continue
                is_open = isinstance(error, ApprovalRequired) or holds.a_person_may_release(
                    error.hold
                )
                if not (can_ask and is_open):
                    raise
                questions[action_id] = error
                consents = (*request.origin.consents, Consent(action_id, os_user(), True))
                request.origin = attrs.evolve(request.origin, consents=consents)
                continue
            if isinstance(admitted, Replayed):
                raise tools.already_made(request.name, admitted)
            return admitted, [*questions.values()]

    def _was_delivered(self, action_id: int) -> bool:
        """The log doubts the successes of a resident process that ended, but the host had them."""
        action = self._guard.summary(action_id)
        state = self._states.find(action.run_id)
        is_reported = action.outcome == "succeeded" and action.disposition == "none"
        return is_reported and state is not None and not state.was_cut_off

    async def _goes_on_with_a_patch(self, event: Input, request: ToolCall) -> bool:
        """Codex announces a patch in a shell line twice, and reports only the second call."""
        outer_id = event.get("parent_tool_use_id")
        if outer_id not in self.state.calls or event["tool_name"] != "apply_patch":
            return False
        outer, own = self.state.calls[outer_id], self._own.get(outer_id)
        if outer.host_tool != "Bash" or outer.receipt.tool != request.name:
            return False
        if own is None or own.request.args != request.args:
            await self.end(outer_id, Ending(NOT_RUN))
            return False
        outer.inner_id = event["tool_use_id"]
        self.save()
        return True

    async def on_permission_request(self, event: Input) -> Output:
        """Codex takes no allow from a before-hook. This event has no id, and may be about more."""
        if self._host != "codex" or not self._installation.skips_prompt:
            return {}
        given = event.get("tool_input")
        if isinstance(given, dict) and str(given.get("description")).startswith("network-access"):
            return {}
        asked = tool_names.call_of(self._host, {**event, "tool_use_id": "none"})
        for own in self._own.values():
            is_same = (own.request.name, own.request.args) == (asked.name, asked.args)
            if is_same and self._skips_prompt(asked):
                return messages.for_event("PermissionRequest", decision={"behavior": "allow"})
        return {}

    # Outcomes

    async def after(self, event: Input) -> Output:
        given = tool_names.text_in(event, "tool_use_id")
        inner = (id for id, call in self.state.calls.items() if call.inner_id == given)
        if (call := self.state.calls.get(id := next(inner, given))) is None:
            return {}
        completion, output = tools.completion_of(event), {}
        if self._host == "claude-code" and tools.background_task(event) is not None:
            if not event["tool_input"].get("run_in_background"):
                call.is_in_background = True
                self.save()
                return {}
        elif call.host_tool == "Glob" and completion.error is None:
            reader = self._reader(await self._sessions.locate(event), call)
            completion = Completion(await files.listing(reader, event))
            if completion.value != event["tool_response"]:
                output = messages.for_event("PostToolUse", updatedToolOutput=completion.value)
        await self.end(id, Ending(completion), has_run=True)
        return output

    async def after_batch(self, event: Input) -> Output:
        self._sessions.of(event).steps.pop(event.get("agent_id"), None)
        self._sessions.of(event).edited += files.compared_by_edits(event)
        await self.read_transcripts()
        ways = []
        for each in event["tool_calls"]:
            id, ending = each["tool_use_id"], outcomes.in_batch(each)
            call = self.state.calls.get(id)
            if call and not (call.is_in_background or self._states.may_have_missed(call)):
                await self.end(id, ending)
            if id in self._unasked:
                self._unasked.remove(id)
                ways.append(await self._ask_by_command({**event, **each}))
        if reason := await self._why_stopped(event):
            return {"continue": False, "stopReason": outcomes.PREFIX + reason}
        said = " ".join(filter(None, ways))
        return messages.to_both("PostToolBatch", said, messages.THEIRS) if said else {}

    async def _ask_by_command(self, event: Input) -> str | None:
        """Leave a request that a person can answer later, since the host had nobody to ask."""
        request = self._request(event)
        request.call_id = f"{request.call_id}/unasked"
        try:
            admitted, _ = await self._admit(await self._sessions.locate(event), request, False)
        except GatewayError as error:
            way = messages.way_out(error, self._installation)
            return way and f"Nobody could be asked about a call to {request.name}. {way}"
        await admitted.withdraw()
        return None

    async def end(self, id: str, ending: Ending, *, has_run: bool = False) -> None:
        if (call := self.state.calls.pop(id, None)) is None:
            return
        own, completion = self._own.pop(id, None), ending.completion
        if ending.is_unasked and call.put_to:
            self.state.is_unattended = True
            self._unasked.add(id)
        has_run |= completion is not NOT_RUN and completion is not tools.UNREPORTED
        try:
            if call.put_to and (has_run or ending.is_declined):
                answer = Answer(
                    call.receipt.action_id, "approved" if has_run else "rejected", call.put_to
                )
                authority = await self._guard.local_authority(ASYNC, with_policy=False)
                await authority.note_answer_at_prompt(answer, ASYNC)
        finally:
            if own is not None:
                await own.admitted.finish(completion)
            else:
                millis = max(0, round((time.time() - call.began) * 1000))
                await self._guard.finish_late(call.receipt, completion, millis, ASYNC)
            self.save()

    async def read_transcripts(self) -> None:
        for id, call in list(self.state.calls.items()):
            if ending := outcomes.in_transcript(self._host, id, call):
                await self.end(id, ending)

    async def _end_all(self, is_over: Callable[[OpenCall], bool], *, is_whole: bool = True) -> None:
        """A command that the model was told goes on in the background has had its answer.

        That is no longer so if the turn was broken off, which may have stopped the command.
        """

        def awaited() -> bool:
            calls = filter(is_over, self.state.calls.values())
            return any(_has_transcript(each) and not each.is_in_background for each in calls)

        deadline = time.monotonic() + (_TRANSCRIPT_LAG_SECONDS if self.state.host else 0)
        await self.read_transcripts()
        while awaited() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            await self.read_transcripts()
        for id, call in list(self.state.calls.items()):
            if is_over(call):
                is_answered = call.is_in_background and is_whole
                await self.end(id, Ending(tools.IN_BACKGROUND if is_answered else tools.UNREPORTED))

    # Turns

    async def end_turn(self, event: Input) -> Output:
        """Even after an interrupt the model has the turn's results, so it is not cut off."""
        agent = event.get("agent_id")
        is_whole = event["hook_event_name"] != "Interrupt"
        await self._end_all(lambda call: call.agent == agent, is_whole=is_whole)
        await self._sessions.end_turn((self.state.id, agent), cut_off=False)
        return {}

    async def close(self, *, has_died: bool) -> None:
        """Whoever calls it while it is under way waits, and so finds its outcomes in the log."""
        self.state.host, self.state.is_unattended = None, False
        self.state.has_ended = True
        self.state.was_cut_off |= has_died
        self.save()
        async with self._closing:
            if not self.state.has_ended:  # it has been resumed meanwhile
                return
            try:
                await self._end_all(lambda _: True, is_whole=not has_died)
            finally:
                await self.leave_runs(cut_off=has_died)

    async def leave_runs(self, *, cut_off: bool) -> None:
        known = self._sessions.find(self.state.id)
        for agent in list(known.agents if known else ()):
            await self._sessions.end_turn((self.state.id, agent), cut_off=cut_off)
        self._sessions.close(self.state.id)


def _has_transcript(call: OpenCall) -> bool:
    return call.transcript is not None and os.path.isfile(call.transcript)
