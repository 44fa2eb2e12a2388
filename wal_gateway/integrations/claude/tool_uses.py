"""Each tool use, from its admission in PreToolUse to the report of its outcome."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import attrs
import claude_agent_sdk as sdk

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import ApprovalRequired, Denied, GatewayError
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.claude.background import BackgroundCommands
from wal_gateway.integrations.claude.permissions import Prompt
from wal_gateway.integrations.claude_cli import files, tools
from wal_gateway.integrations.claude_cli.sessions import Sessions, agent_of
from wal_gateway.integrations.claude_cli.tools import Input
from wal_gateway.integrations.consents import Approver, Undecided, raising_first
from wal_gateway.integrations.conversations import Conversations, EarlyCall
from wal_gateway.integrations.model_messages import as_text
from wal_gateway.io_mode import ASYNC
from wal_gateway.records import holds

Tools = Sequence[sdk.SdkMcpTool[Any]]

_MODES_THAT_ASK = (None, "default", "acceptEdits", "plan")


@attrs.define
class _Use:
    """A tool use, from PreToolUse until it has ended."""

    input: Input
    position: Position
    # One of these: it waits for a person, for its in-process handler, or for the CLI's report.
    asked: GatewayError | None = None
    call: EarlyCall | None = None


class ToolUses:
    def __init__(
        self, guard: Conversations, options: sdk.ClaudeAgentOptions, sessions: Sessions
    ) -> None:
        self._guard, self._sessions, self.background = guard, sessions, BackgroundCommands()
        self._ask_person = options.can_use_tool
        # Otherwise something else could answer an `ask`, and the tool run with no start mark.
        self._can_ask = (
            options.can_use_tool is not None
            and options.permission_mode in _MODES_THAT_ASK
            and "PermissionRequest" not in (options.hooks or {})
        )
        self._tools: dict[str, sdk.SdkMcpTool[Any]] = {}
        self._uses: dict[str, _Use] = {}
        self._undecided = Undecided()

    def server(self, name: str, given: Tools) -> Any:
        wrapped = []
        for tool in given:
            full_name = f"mcp__{name}__{tool.name}"
            self._tools[full_name] = tool
            handler = functools.partial(self._handle, full_name)
            wrapped.append(dataclasses.replace(tool, handler=handler))
        return sdk.create_sdk_mcp_server(name, tools=wrapped)

    # Admission

    async def before(self, input: Input, *_: object) -> dict[str, Any]:
        try:
            if stopped := self._sessions.of(input).stopped:
                raise Denied(stopped)
            await self._end(input["tool_use_id"], tools.UNREPORTED)
            position = await self._sessions.locate(input)
            await self._admit(input, position, self._request(input))
            changes = await self._confine(input, position)
        except GatewayError as error:
            if asks := self._is_for_a_person(error, input):
                self._uses[input["tool_use_id"]] = _Use(input, position, asked=error)
            changes = {
                "permissionDecision": "ask" if asks else "deny",
                "permissionDecisionReason": tools.refusal_text(error),
            }
        # Never "allow", which would skip the CLI's own permission rules.
        return changes and {"hookSpecificOutput": {"hookEventName": "PreToolUse", **changes}}

    async def _confine(self, input: Input, position: Position) -> dict[str, Any]:
        """Keep an admitted call from what its arguments do not show to rules."""
        try:
            if tools.is_remote_agent(input) and not self._guard.is_unguarded("remote_agents"):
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
                prompt=self._sessions.of(input).prompt,
                step=self._sessions.step(input),
            ),
        )
        self._undecided.mark(session, request)
        return request

    async def _admit(self, input: Input, position: Position, request: ToolCall) -> None:
        own, decorated = self._tools.get(request.name), None
        if own is not None and self._guard.guards_itself(own.handler):
            decorated = Decorated(own.handler, (request.args,), {})
        admitted = await self._guard.admit_early(position, request, decorated)
        if isinstance(admitted, Replayed):
            raise tools.already_made(request.name, admitted)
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
                await self._ask_for_consent(use, prompt)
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
            return sdk.PermissionResultDeny(message=tools.refusal_text(error), interrupt=stops)
        except BaseException:  # the CLI takes a callback that fails for a no
            await self._end(use_id, NOT_RUN)
            raise
        return prompt.result

    async def _ask_for_consent(self, use: _Use, prompt: Prompt) -> None:
        """To rewrite the input is to say no to the call that was asked about."""
        session, request = use.input["session_id"], self._request(use.input)
        admit = functools.partial(self._admit, use.input, use.position, request)
        about_hold = self._undecided.watch(session, request, prompt.ask_about_hold)
        try:
            await Approver(self._guard, use.position, use.input, ASYNC).asking(
                raising_first(use.asked, admit), prompt.ask_for_approval, request, about_hold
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
        handler = self._tools[name].handler
        try:
            completion = await admitted.run(lambda: handler(args), tools.interpret)
        except GatewayError as error:
            return _error(tools.refusal_text(error))
        result: dict[str, Any] = completion.unwrap()
        return result

    # Outcomes

    async def after(self, input: Input, *_: object) -> dict[str, Any]:
        completion, use = tools.completion_of(input), self._uses.get(input["tool_use_id"])
        output: dict[str, Any] = {}
        if (task_id := tools.background_task(input)) is not None:
            completion = self.background.begin(task_id, input)
        elif use is not None and input["tool_name"] == "Glob" and completion.error is None:
            listing = await files.listing(files.Reader(self._guard, use.position), input)
            output = {"hookEventName": "PostToolUse", "updatedToolOutput": listing}
            completion = Completion(listing)
        with contextlib.suppress(GatewayError):  # it is recorded once the log is back
            await self._end(input["tool_use_id"], completion)
        return output and {"hookSpecificOutput": output}

    async def after_batch(self, input: Input, *_: object) -> dict[str, Any]:
        for each in input["tool_calls"]:
            if each["tool_use_id"] in self._uses:
                with contextlib.suppress(GatewayError):
                    await self._end(each["tool_use_id"], tools.completion_without_report(each))
        session = self._sessions.of(input)
        session.steps.pop(input.get("agent_id"), None)
        session.edited += files.compared_by_edits(input)
        reason = await self._sessions.why_stopped(input)
        return {"continue_": False, "stopReason": reason} if reason else {}

    async def _end(self, use_id: str, completion: Completion) -> None:
        use = self._uses.pop(use_id, None)
        if use is not None and use.call is not None:
            await use.call.admitted.finish(completion)

    async def end_turn(self, agent: tuple[str, str | None]) -> None:
        for use_id, use in list(self._uses.items()):
            if agent_of(use.input) == agent:
                await self._end(use_id, tools.UNREPORTED)

    def close(self, session: str) -> None:
        for use_id, use in list(self._uses.items()):
            if use.input["session_id"] == session:
                del self._uses[use_id]
                if use.call is not None:
                    use.call.admitted.release()
        self.background.close(session)


def _error(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "is_error": True}
