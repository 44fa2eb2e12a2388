"""The calls of one tool, of any kind. The SDK can pause only before it invokes, so that admits."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import attrs

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import ApprovalRequired, BadArguments, GatewayError
from wal_gateway.gateway.adapter import Decorated, ToolCall
from wal_gateway.gateway.admitted import Interpret, Replayed
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.read_tools import Read
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.consents import Answer, Approver
from wal_gateway.integrations.conversations import Conversations, EarlyCall, users_prompt
from wal_gateway.integrations.model_messages import fingerprint, prompt_mark
from wal_gateway.integrations.openai_agents import texts
from wal_gateway.integrations.openai_agents.running import Admission, Context, locate, loop_of
from wal_gateway.integrations.openai_agents.sessions import conversation, start
from wal_gateway.io_mode import ASYNC

# The attribute in which a guarded copy of a tool keeps its `Calls`.
CALLS = "_wal_gateway_calls"


class Calls:
    """`tool` is the user's own, and `name` is the SDK's name for it in approvals."""

    # The type of the model's item that calls such a tool.
    item_type: str | None = None
    # Whether the parts of one call are decided one by one.
    has_parts = False

    def __init__(self, tool: Any, name: str, guard: Conversations) -> None:
        self.tool, self.name, self.guard = tool, name, guard

    def request(self, args: Any) -> ToolCall:
        """Nothing says in which folder such a tool works, nor for whom."""
        return ToolCall(self.name, args, working_directory=None, origin=Origin(takes_context=True))

    def decorated(self, context: Context, args: Any) -> Decorated | None:
        return None

    def as_read(self, context: Context | None) -> Read | None:
        """The tool without its guard, for the policy's `reconcile:`."""
        return None

    def arguments_in(self, item: dict[str, Any], context: Context) -> Iterator[Any]:
        """Those of each part of the model's call."""
        return iter(())

    async def must_pause(self, context: Context, args: Any, call_id: str, is_wanted: bool) -> bool:
        """`is_wanted` is what the tool's own `needs_approval` says."""
        admissions, key = loop_of(context).admissions, (call_id, self._part(args))
        admission = admissions.pop(key, None) or await self._admit(context, args, call_id)
        if isinstance(admission, ApprovalRequired):
            return True
        if isinstance(admission, EarlyCall):
            if is_wanted:
                await admission.admitted.withdraw()
                return True
            task, held = asyncio.current_task(), admission.admitted
            assert task is not None
            task.add_done_callback(lambda _: held.release())
        admissions[key] = admission
        return False

    async def run(
        self,
        context: Context,
        args: Any,
        call_id: str,
        body: Callable[[], Awaitable[Any]],
        interpret: Interpret = lambda completion: completion,
    ) -> Completion:
        """The gateway's refusals are raised."""
        admission = loop_of(context).admissions.pop((call_id, self._part(args)), None)
        admission = admission or await self._admit(context, args, call_id)
        if isinstance(admission, Replayed):
            return Completion(admission.recorded)
        if isinstance(admission, GatewayError):
            raise admission
        return await admission.run(body, interpret)

    async def record_rejection(self, context: Context, item: dict[str, Any]) -> None:
        call_id = item["call_id"]
        if context.is_tool_approved(self.name, call_id) is not False:
            return
        if not self._is_answered_alone(context):
            return
        answer = Answer(False, reason=context.get_rejection_message(self.name, call_id))
        for args in self.arguments_in(item, context):
            with contextlib.suppress(GatewayError):
                position, request, decorated = await self._prepare(context, args, call_id)
                approver = Approver(self.guard, position, context, ASYNC)
                await approver.refuse(request, decorated, answer)

    async def _admit(self, context: Context, args: Any, call_id: str) -> Admission:
        async def ask(asked: ApprovalRequired) -> Answer | None:
            is_approved = context.is_tool_approved(self.name, call_id)
            is_clear = is_approved and not asked.is_new and self._is_answered_alone(context)
            return Answer(True) if is_clear else None

        try:
            position, request, decorated = await self._prepare(context, args, call_id)
            attempt = functools.partial(self.guard.admit_early, position, request, decorated)
            return await Approver(self.guard, position, context, ASYNC).asking(attempt, ask)
        except GatewayError as error:
            return error

    def _is_answered_alone(self, context: Context) -> bool:
        """After `always_approve`, nobody looks at a call, so that is no answer to its request."""
        return context.is_tool_approved(self.name, "no such call") is None

    def _part(self, args: Any) -> str:
        return f"/{_digest(args)}" if self.has_parts else ""

    async def _prepare(
        self, context: Context, args: Any, call_id: str
    ) -> tuple[Position, ToolCall, Decorated | None]:
        if args is None:
            raise BadArguments(f"{self.name} did not run: its arguments are not a JSON object.")
        position, begun = locate(self.guard, context), start.get()
        await texts.declare_prompts(self.guard, position, context)
        prompts = list(texts.with_users_role(context.turn_input))
        # Some providers reuse call ids from one turn of a conversation to the next.
        step = f"{conversation.get()}/{position.action_id}/{len(context.turn_input)}"
        step += f"/{_digest(prompts[-1:])}"
        request = self.request(args)
        request.reads = functools.partial(_find_read, context)
        request.call_id = f"{step}/{call_id}{self._part(args)}"
        is_subagent = bool(begun and begun.is_nested)
        request.origin = attrs.evolve(
            request.origin,
            step=request.origin.step or loop_of(context).step or step,
            prompt=users_prompt(position, prompt_mark(prompts), is_subagent=is_subagent),
        )
        return position, request, self.decorated(context, args)


def calls_of(tool: object) -> Calls | None:
    found: Calls | None = getattr(tool, CALLS, None)
    return found


def _find_read(context: Context, name: str) -> Read | None:
    found = (calls for calls in map(calls_of, loop_of(context).tools) if calls)
    return next((calls.as_read(context) for calls in found if calls.name == name), None)


def _digest(value: object) -> str:
    return fingerprint(value).hex()[:16]
