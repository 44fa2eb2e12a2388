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

from wal_gateway.errors import AlreadyDone, ApprovalRequired, GatewayError
from wal_gateway.gateway.calls import Call
from wal_gateway.gateway.invoke import Ending
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.admitted import Admitted, Decorated, admit
from wal_gateway.integrations.claude import tools
from wal_gateway.integrations.claude.permissions import Prompt
from wal_gateway.integrations.claude.tools import Input
from wal_gateway.integrations.consents import Undecided, raising_first
from wal_gateway.integrations.conversations import Conversations, PerObject, new_run_id
from wal_gateway.integrations.core import (
    NOT_RUN,
    Replayed,
    ToolCall,
    as_text,
    for_model,
    record_end,
)
from wal_gateway.pace import COOPERATIVE
from wal_gateway.records import holds

Tools = Sequence[sdk.SdkMcpTool[Any]]

# The CLI stops a background command after half an hour.
_OVERDUE_SECONDS = 31 * 60
_MODES_THAT_ASK = (None, "default", "acceptEdits", "plan")
# For each gateway, the hooks that have each session's unfinished turn. An interrupt is not
# reported, and the session may be resumed with other options.
_unfinished: PerObject[dict[str, "Hooks"]] = PerObject(dict)


@attrs.define
class _Use:
    """A tool use, from PreToolUse until it has ended."""

    input: Input
    position: Position
    # One of these: it waits for a person, for its in-process handler, or for the CLI's report.
    asked: GatewayError | None = None
    admitted: Admitted | None = None
    call: Call | None = None


class Hooks:
    def __init__(self, guard: Conversations, options: sdk.ClaudeAgentOptions) -> None:
        self._guard, self._ask_person = guard, options.can_use_tool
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
        # By session, during a turn: a mark of its user's last message.
        self._prompts: dict[str, str] = {}
        # By agent: a name for the model's message whose calls are being made.
        self._steps: dict[object, str] = {}
        # By the CLI's id: the end of a command that outlasted its timeout, and the wait for it.
        self._overdue: dict[str, tuple[Future[Ending], asyncio.Task[None]]] = {}

    def beside(self, others: Mapping[Any, list[sdk.HookMatcher]]) -> dict[Any, Any]:
        own: dict[str, Any] = {
            "UserPromptSubmit": self._on_prompt,
            "PreToolUse": self._before,
            "PostToolUse": self._after,
            "PostToolUseFailure": self._after,
            "PostToolBatch": self._after_batch,
            "Stop": self._on_stop,
            "StopFailure": self._on_stop,
            "SubagentStop": self._on_stop,
        }
        hooks = dict(others)
        for event, hook in own.items():
            on_failure: Any = "block" if event == "PreToolUse" else None
            matcher = sdk.HookMatcher(hooks=[hook], on_failure=on_failure)
            hooks[event] = [*others.get(event, ()), matcher]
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

    async def _locate(self, input: Input) -> Position:
        session = input["session_id"]
        return await self._guard.locate(
            input, session, COOPERATIVE, anonymous=session not in self._named, turn=_agent(input)
        )

    async def _on_prompt(self, input: Input, *_: object) -> dict[str, Any]:
        session, prompt = input["session_id"], input["prompt"]
        for notification in tools.notifications(prompt):
            self._end_overdue(notification.task_id, notification.ending)
        if "agent_id" in input:
            return {}
        unfinished = _unfinished[self._guard.gateway]
        earlier, unfinished[session] = unfinished.get(session, self), self
        await earlier._end_uses(input)
        if earlier is not self:
            await earlier._guard.turns.end(_agent(input), COOPERATIVE, cut_off=True)
        if not tools.is_notification(prompt):  # which quotes what tools and subagents wrote
            self._prompts[session] = input.get("prompt_id") or new_run_id()
            with contextlib.suppress(GatewayError):  # each tool call will report it
                await self._guard.declare_prompts(await self._locate(input), [prompt], COOPERATIVE)
        return {}

    async def _on_stop(self, input: Input, *_: object) -> dict[str, Any]:
        await self._end_uses(input)
        self._steps.pop(_agent(input), None)
        if "agent_id" not in input:
            self._prompts.pop(input["session_id"], None)
            _unfinished[self._guard.gateway].pop(input["session_id"], None)
        has_failed = input["hook_event_name"] == "StopFailure"
        await self._guard.turns.end(_agent(input), COOPERATIVE, cut_off=has_failed)
        return {}

    # Admission

    async def _before(self, input: Input, *_: object) -> dict[str, Any]:
        decision = "deny"
        try:
            await self._end(input["tool_use_id"], tools.UNREPORTED)
            position = await self._locate(input)
            await self._admit(input, position, self._request(input))
        except GatewayError as error:
            reason = _for_model(error)
            if self._is_for_a_person(error, input):
                decision = "ask"
                self._uses[input["tool_use_id"]] = _Use(input, position, asked=error)
        else:
            return {}  # not "allow", which would skip the CLI's own permission rules
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
            }
        }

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
            # The session's folder and machine decide what a built-in tool acts on.
            takes_context=tools.is_built_in(name),
            read_only=name in tools.READS or hints.get("readOnlyHint") is True,
            prompt=self._prompts.get(session),
            step=self._steps.setdefault(_agent(input), new_run_id()),
            compare=tools.COMPARED.get(name),
        )
        self._undecided.mark(session, request)
        return request

    async def _admit(self, input: Input, position: Position, request: ToolCall) -> None:
        own, decorated = self._tools.get(request.name), None
        if own is not None and self._guard.guards_itself(own.handler):
            decorated = Decorated(own.handler, (request.args,), {})
        admitted = await admit(self._guard, position, request, decorated)
        if isinstance(admitted, Replayed):  # a hook has no way to give a result
            said = f"This call to {request.name} has already been made, so it was not made again."
            raise AlreadyDone(said, result=admitted.recorded)
        use = self._uses[input["tool_use_id"]] = _Use(input, position)
        if own is None:
            use.call = admitted.take()
        else:
            use.admitted = admitted

    async def can_use_tool(
        self, name: str, args: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        assert self._ask_person is not None
        if (use := self._uses.get(use_id := context.tool_use_id or "")) is None:
            return await self._ask_person(name, args, context)
        prompt = Prompt(self._ask_person, name, args, context, as_text(use.input["tool_input"]))
        try:
            if use.asked is not None:
                del self._uses[use_id]
                await self._put_to_person(use, prompt)
            elif not (await prompt.ask(context)).approved:
                await self._end(use_id, NOT_RUN)
            if prompt.rewritten is not None:
                input = {**use.input, "tool_input": prompt.rewritten}
                await self._admit(input, use.position, self._request(input))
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
                COOPERATIVE,
                request=request,
                ask_about_hold=self._undecided.watch(session, request, prompt.ask_about_hold),
            )
        except GatewayError:
            if prompt.rewritten is None:
                raise

    async def _handle(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        """A handler is given no id, so it takes the oldest equal call that was admitted."""
        for use_id, use in self._uses.items():
            is_named = use.admitted is not None and use.input["tool_name"] == name
            if is_named and use.input["tool_input"] == args:
                admitted = self._uses.pop(use_id).admitted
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
        ending = tools.ending_of(input)
        if (task_id := tools.overdue_task(input)) is not None:
            end: Future[Ending] = Future()
            wait = asyncio.create_task(asyncio.sleep(_OVERDUE_SECONDS))
            wait.add_done_callback(lambda _: self._end_overdue(task_id, tools.UNREPORTED))
            self._overdue[task_id] = end, wait
            ending = Ending(error=TimeoutError("It goes on in the background."), straggler=end)
        await self._end(input["tool_use_id"], ending)
        return {}

    def _end_overdue(self, task_id: str, ending: Ending) -> None:
        if task_id in self._overdue:
            end, wait = self._overdue.pop(task_id)
            wait.cancel()
            end.set_result(ending)

    async def _after_batch(self, input: Input, *_: object) -> dict[str, Any]:
        for each in input["tool_calls"]:
            ending = tools.ending_without_report(each.get("tool_response"))
            await self._end(each["tool_use_id"], ending)
        self._steps.pop(_agent(input), None)
        return {}

    async def _end_uses(self, input: Input) -> None:
        for use_id, use in list(self._uses.items()):
            if _agent(use.input) == _agent(input):
                await self._end(use_id, tools.UNREPORTED)

    async def _end(self, use_id: str, ending: Ending) -> None:
        use = self._uses.pop(use_id, None)
        if use is not None and use.admitted is not None:
            await use.admitted.withdraw()
        if use is not None and use.call is not None:
            try:
                await record_end(use.call, ending)
            finally:
                use.call.release()


def _agent(input: Input) -> tuple[str, str | None]:
    """A subagent has turns of its own, which may outlast its parent's."""
    return input["session_id"], input.get("agent_id")


def _for_model(error: GatewayError) -> str:
    return for_model(error, tools.text_of(getattr(error, "result", None)))


def _error(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "is_error": True}
