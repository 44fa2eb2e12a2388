"""The hooks that follow a session's turns, and each tool use from its admission to its end."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import attrs
import claude_agent_sdk as sdk

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import AlreadyDone, ApprovalRequired, Denied, GatewayError
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.claude import files, rewrites, tools
from wal_gateway.integrations.claude.connections import Connection, Listener
from wal_gateway.integrations.claude.permissions import Prompt
from wal_gateway.integrations.claude.tools import Input
from wal_gateway.integrations.consents import Undecided, raising_first
from wal_gateway.integrations.conversations import Conversations, EarlyCall, new_run_id
from wal_gateway.integrations.model_messages import as_text, for_model
from wal_gateway.io_mode import ASYNC
from wal_gateway.records import holds

Tools = Sequence[sdk.SdkMcpTool[Any]]

# The CLI stops a background command after half an hour.
_OVERDUE_SECONDS = 31 * 60
_FAIL_CLOSED = ("PreToolUse", "PostToolBatch", "UserPromptSubmit")
_MODES_THAT_ASK = (None, "default", "acceptEdits", "plan")


@attrs.define
class _Use:
    """A tool use, from PreToolUse until it has ended."""

    input: Input
    position: Position
    # One of these: it waits for a person, for its in-process handler, or for the CLI's report.
    asked: GatewayError | None = None
    call: EarlyCall | None = None


@attrs.frozen
class _Background:
    """A command that goes on after its tool use."""

    session: str
    end: Future[Completion]
    wait: asyncio.Task[None]
    if_stopped: Completion


@attrs.define
class _Session:
    """What is known of a session while its CLI is connected."""

    # During a turn: a mark of its user's last message.
    prompt: str | None = None
    is_working: bool = False
    # The files that edits have looked in, until rules have been asked about them.
    edited: list[str] = attrs.field(factory=list)
    # Why the model may not be given this conversation again.
    stopped: str | None = None
    # Text that the model has and the log has not, with its source. No call is made before it is.
    undeclared: list[tuple[str, list[str]]] = attrs.field(factory=list)
    # By subagent: a name for the model's message whose calls are being made.
    steps: dict[str | None, str] = attrs.field(factory=dict)
    agents: set[str | None] = attrs.field(factory=set)


class Hooks(Listener):
    def __init__(self, guard: Conversations, options: sdk.ClaudeAgentOptions) -> None:
        self._guard, self._ask_person = guard, options.can_use_tool
        self._is_fork = options.fork_session
        # Otherwise something else could answer an `ask`, and the tool run with no start mark.
        self._can_ask = (
            options.can_use_tool is not None
            and options.permission_mode in _MODES_THAT_ASK
            and "PermissionRequest" not in (options.hooks or {})
        )
        self._named = (options.session_id, options.resume)
        self._tools: dict[str, sdk.SdkMcpTool[Any]] = {}
        self._uses: dict[str, _Use] = {}
        self._undecided = Undecided()
        self._sessions: dict[str, _Session] = {}
        # By the CLI's id for the task.
        self._background: dict[str, _Background] = {}

    def beside(self, others: Mapping[Any, list[sdk.HookMatcher]]) -> dict[Any, Any]:
        own: dict[str, Any] = {
            "UserPromptSubmit": self.on_prompt,
            "PostCompact": self._on_summary,
            "PreToolUse": self._before,
            "PostToolUse": self._after,
            "PostToolUseFailure": self._after,
            "PostToolBatch": self._after_batch,
            "Stop": self._on_stop,
            "StopFailure": self._on_stop,
            "SubagentStop": self._on_stop,
        }
        hooks = dict(others)
        if not self._guard.is_unguarded(rewrites.NAME):
            hooks = rewrites.refusing(hooks)
        for event, hook in own.items():
            on_failure: Any = "block" if event in _FAIL_CLOSED else None
            matcher = sdk.HookMatcher(hooks=[hook], on_failure=on_failure)
            hooks[event] = [*hooks.get(event, ()), matcher]
        return hooks

    def server(self, name: str, given: Tools) -> Any:
        wrapped = []
        for tool in given:
            full_name = f"mcp__{name}__{tool.name}"
            self._tools[full_name] = tool
            handler = functools.partial(self._handle, full_name)
            wrapped.append(dataclasses.replace(tool, handler=handler))
        return sdk.create_sdk_mcp_server(name, tools=wrapped)

    # Turns

    def _session(self, input: Input) -> _Session:
        id = input["session_id"]
        if id not in self._sessions:
            self._sessions[id] = _Session()
            if self._is_fork:
                # It has another session's history, and none of the labels of that one's run.
                self._sessions[id].undeclared.append(("history", ["A forked session's history."]))
        return self._sessions[id]

    async def _locate(self, input: Input) -> Position:
        id, session = input["session_id"], self._session(input)
        session.agents.add(input.get("agent_id"))
        position = await self._guard.locate(
            input, id, ASYNC, anonymous=id not in self._named, turn=_agent(input)
        )
        while session.undeclared:
            source, texts = first = session.undeclared[0]
            if source == "user":
                await self._guard.declare_prompts(position, texts, ASYNC)
            else:
                await self._guard.declare_untrusted(position, source, texts, ASYNC)
            session.undeclared = [each for each in session.undeclared if each is not first]
        return position

    async def _declare(self, input: Input, source: str, texts: list[str]) -> None:
        self._session(input).undeclared.append((source, texts))
        with contextlib.suppress(GatewayError):  # each tool call will report it
            await self._locate(input)

    async def on_prompt(
        self, input: Input, *_: object, connection: Connection | None = None
    ) -> dict[str, Any]:
        """Notices, scheduled prompts and other agents' messages come here as the user's do."""
        session, is_main = self._session(input), "agent_id" not in input
        if reason := await self._why_stopped(input):
            return {"decision": "block", "reason": reason}
        session.is_working |= is_main
        if is_main and connection and (words := connection.users_words(input["prompt"])):
            session.prompt = new_run_id()
            await self._declare(input, "user", words)
        else:
            await self._declare(input, "notification", [input["prompt"]])
        return {}

    async def _on_summary(self, input: Input, *_: object) -> dict[str, Any]:
        await self._declare(input, "summary", [input["compact_summary"]])
        return {}

    async def _on_stop(self, input: Input, *_: object) -> dict[str, Any]:
        await self._end_turn(_agent(input), cut_off=input["hook_event_name"] == "StopFailure")
        return {}

    async def _end_turn(self, agent: tuple[str, str | None], *, cut_off: bool) -> None:
        for use_id, use in list(self._uses.items()):
            if _agent(use.input) == agent:
                await self._end(use_id, tools.UNREPORTED)
        if session := self._sessions.get(agent[0]):
            session.steps.pop(agent[1], None)
            session.agents.discard(agent[1])
            if agent[1] is None:
                session.prompt, session.is_working = None, False
        await self._guard.turns.end(agent, ASYNC, cut_off=cut_off)

    # What no hook tells

    def may_run(self, name: str) -> bool:
        return self._guard.is_unguarded(name)

    async def on_result(self, session: str) -> None:
        """A turn that is still under way here was interrupted, or stopped at a limit."""
        if session in self._sessions:
            await self._end_turn((session, None), cut_off=self._sessions[session].is_working)

    async def on_task_end(self, notice: Input) -> None:
        self._end_background(notice["task_id"], tools.ending_of_task(notice))
        await self._end_turn((notice["session_id"], notice["task_id"]), cut_off=True)

    def on_close(self, session: str) -> None:
        for use_id, use in list(self._uses.items()):
            if use.input["session_id"] == session:
                del self._uses[use_id]
                if use.call is not None:
                    use.call.admitted.release()
        for task_id, task in list(self._background.items()):
            if task.session == session:
                self._end_background(task_id)
        for agent in self._sessions.pop(session, _Session()).agents:
            self._guard.turns.cut_off((session, agent))

    # Admission

    async def _before(self, input: Input, *_: object) -> dict[str, Any]:
        decision = "deny"
        try:
            if stopped := self._session(input).stopped:
                raise Denied(stopped)
            await self._end(input["tool_use_id"], tools.UNREPORTED)
            position = await self._locate(input)
            await self._admit(input, position, self._request(input))
            changes = await self._confine(input, position)
        except GatewayError as error:
            reason = _for_model(error)
            if self._is_for_a_person(error, input):
                decision = "ask"
                self._uses[input["tool_use_id"]] = _Use(input, position, asked=error)
        else:
            # Not "allow", which would skip the CLI's own permission rules.
            return changes and {"hookSpecificOutput": {"hookEventName": "PreToolUse", **changes}}
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
            }
        }

    async def _confine(self, input: Input, position: Position) -> dict[str, Any]:
        """Keep an admitted call from what its arguments do not show to rules."""
        try:
            if tools.is_remote_agent(input) and not self.may_run("remote_agents"):
                raise Denied("The gateway cannot guard a remote agent. Start a local one.")
            return await files.confine(files.Reader(self._guard, position), input)
        except BaseException:
            await self._end(input["tool_use_id"], NOT_RUN)
            raise

    def _is_for_a_person(self, error: GatewayError, input: Input) -> bool:
        can_ask = self._can_ask and input.get("permission_mode") in _MODES_THAT_ASK
        return can_ask and (
            isinstance(error, ApprovalRequired) or holds.a_person_may_release(error.hold)
        )

    def _request(self, input: Input) -> ToolCall:
        name, session = input["tool_name"], input["session_id"]
        own = self._tools.get(name)
        hints = own.annotations.model_dump(by_alias=True) if own and own.annotations else {}
        request = ToolCall(
            name,
            input["tool_input"],
            call_id=f"{session}/{input['tool_use_id']}",
            working_directory=input.get("cwd"),
            compare=tools.COMPARED.get(name),
            origin=Origin(
                # The session's folder and machine decide what a built-in tool acts on.
                takes_context=tools.is_built_in(name),
                read_only=name in tools.READS or hints.get("readOnlyHint") is True,
                prompt=self._session(input).prompt,
                step=self._session(input).steps.setdefault(input.get("agent_id"), new_run_id()),
            ),
        )
        self._undecided.mark(session, request)
        return request

    async def _admit(self, input: Input, position: Position, request: ToolCall) -> None:
        own, decorated = self._tools.get(request.name), None
        if own is not None and self._guard.guards_itself(own.handler):
            decorated = Decorated(own.handler, (request.args,), {})
        admitted = await self._guard.admit_early(position, request, decorated)
        if isinstance(admitted, Replayed):  # a hook has no way to give a result
            said = f"This call to {request.name} has already been made, so it was not made again."
            raise AlreadyDone(said, result=admitted.recorded)
        self._uses[input["tool_use_id"]] = _Use(input, position, call=admitted)
        if own is None:  # the CLI runs it
            admitted.admitted.start()

    async def can_use_tool(
        self, name: str, args: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        assert self._ask_person is not None
        if (use := self._uses.get(use_id := context.tool_use_id or "")) is None:
            return await self._ask_person(name, args, context)
        if name == "Grep":  # the person is shown the call that was decided
            args = dict(use.input["tool_input"])
        prompt = Prompt(self._ask_person, name, args, context, as_text(use.input["tool_input"]))
        try:
            if use.asked is not None:
                del self._uses[use_id]
                await self._put_to_person(use, prompt)
            elif not (await prompt.ask(context)).approved:
                await self._end(use_id, NOT_RUN)
            input = use.input
            if prompt.rewritten is not None:
                input = {**use.input, "tool_input": prompt.rewritten}
                await self._admit(input, use.position, self._request(input))
            if isinstance(prompt.result, sdk.PermissionResultAllow) and (
                changes := await self._confine(input, use.position)
            ):
                return dataclasses.replace(prompt.result, updated_input=changes["updatedInput"])
        except GatewayError as error:
            stops = getattr(prompt.result, "interrupt", False)
            return sdk.PermissionResultDeny(message=_for_model(error), interrupt=stops)
        except BaseException:  # the CLI takes a callback that fails for a no
            await self._end(use_id, NOT_RUN)
            raise
        return prompt.result

    async def _put_to_person(self, use: _Use, prompt: Prompt) -> None:
        """To rewrite the input is to say no to the call that was asked about."""
        session, request = use.input["session_id"], self._request(use.input)
        attempt = functools.partial(self._admit, use.input, use.position, request)
        try:
            await self._guard.asking(
                use.position,
                raising_first(use.asked, attempt),
                prompt.ask_for_approval,
                use.input,
                ASYNC,
                request=request,
                ask_about_hold=self._undecided.watch(session, request, prompt.ask_about_hold),
            )
        except GatewayError:
            if prompt.rewritten is None:
                raise

    async def _handle(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        """A handler is given no id, so it takes the oldest equal call that was admitted."""
        for use_id, use in self._uses.items():
            is_named = use.call is not None and use.input["tool_name"] == name
            if is_named and use.input["tool_input"] == args:
                admitted = self._uses.pop(use_id).call
                break
        else:
            return _error(f"{name} did not run: the gateway has not admitted it with this input.")
        assert admitted is not None
        try:
            ending = await admitted.run(lambda: self._tools[name].handler(args), tools.interpret)
        except GatewayError as error:
            return _error(_for_model(error))
        result: dict[str, Any] = ending.unwrap()
        return result

    # Outcomes

    async def _after(self, input: Input, *_: object) -> dict[str, Any]:
        ending, use = tools.ending_of(input), self._uses.get(input["tool_use_id"])
        output: dict[str, Any] = {}
        if (task_id := tools.background_task(input)) is not None:
            end: Future[Completion] = Future()
            wait = asyncio.create_task(asyncio.sleep(_OVERDUE_SECONDS))
            wait.add_done_callback(lambda _: self._end_background(task_id))
            task = _Background(input["session_id"], end, wait, tools.ending_if_stopped(input))
            self._background[task_id] = task
            ending = Completion(error=TimeoutError("It goes on in the background."), straggler=end)
        elif use is not None and input["tool_name"] == "Glob" and ending.error is None:
            listing = await files.listing(files.Reader(self._guard, use.position), input)
            output = {"hookEventName": "PostToolUse", "updatedToolOutput": listing}
            ending = Completion(listing)
        with contextlib.suppress(GatewayError):  # it is recorded once the log is back
            await self._end(input["tool_use_id"], ending)
        return output and {"hookSpecificOutput": output}

    def _end_background(self, task_id: str, ending: Completion | None = None) -> None:
        if task := self._background.pop(task_id, None):
            task.wait.cancel()
            task.end.set_result(ending or task.if_stopped)

    async def _after_batch(self, input: Input, *_: object) -> dict[str, Any]:
        for each in input["tool_calls"]:
            if each["tool_use_id"] in self._uses:
                with contextlib.suppress(GatewayError):
                    await self._end(each["tool_use_id"], tools.ending_without_report(each))
        session = self._session(input)
        session.steps.pop(input.get("agent_id"), None)
        session.edited += files.compared_by_edits(input)
        reason = await self._why_stopped(input)
        return {"continue_": False, "stopReason": reason} if reason else {}

    async def _why_stopped(self, input: Input) -> str | None:
        """The CLI looks for an edit's text before any hook, and its answer cannot be changed."""
        session = self._session(input)
        if (edited := [*session.edited]) and not session.stopped:
            try:
                reader = files.Reader(self._guard, await self._locate(input))
                denied = await reader.denied(edited)
            except GatewayError as error:
                return _for_model(error)
            session.edited = [each for each in session.edited if each not in edited]
            if denied:
                session.stopped = (
                    f"An Edit has looked in {denied[0]}, which the policy does not let the model "
                    "read, so this conversation has ended. Start a new session, or send /clear."
                )
        return session.stopped

    async def _end(self, use_id: str, ending: Completion) -> None:
        use = self._uses.pop(use_id, None)
        if use is not None and use.call is not None:
            await use.call.admitted.finish(ending)


def _agent(input: Input) -> tuple[str, str | None]:
    """A subagent has turns of its own, which may outlast its parent's."""
    return input["session_id"], input.get("agent_id")


def _for_model(error: GatewayError) -> str:
    return for_model(error, tools.text_of(getattr(error, "result", None)))


def _error(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "is_error": True}
