"""One tool call of an ADK agent or workflow, from the gateway's decision to ADK's response."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.agents.context import Context
from google.adk.tools.base_tool import BaseTool

from wal_gateway.authority.messages import Origin
from wal_gateway.errors import ApprovalRequired, GatewayError
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.gateway.admitted import NOT_RUN, PAUSED, ErrorResult, Replayed
from wal_gateway.gateway.failures import is_pause
from wal_gateway.gateway.invoke import Completion
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.adk import prompts, reads, tools
from wal_gateway.integrations.adk.invocations import Invocation
from wal_gateway.integrations.consents import Answer, Approver
from wal_gateway.integrations.conversations import permits_refused, users_prompt
from wal_gateway.integrations.model_messages import for_model, prompt_mark
from wal_gateway.io_mode import ASYNC

# Runs the tool, given `args=`.
Body = Callable[..., Awaitable[Any]]

_PAYLOAD_KEY = "wal_gateway"


class Call:
    def __init__(
        self, invocation: Invocation, tool: BaseTool, args: dict[str, Any], context: Context
    ) -> None:
        self._invocation, self._guard = invocation, invocation.guard
        self._tool, self._context = tool, context
        self._schema, self._parameters = tools.schema_of(tool), tools.plain_parameters(tool)
        if self._parameters is not None:  # or a made-up argument would make a repeat look new
            declared = self._schema.get("properties", {})
            args = {name: value for name, value in args.items() if name in declared}
        self._args = args
        # A workflow's step, which no model has asked for.
        self._is_node = getattr(context.node, "tool", None) is tool
        self._step, self._id, self._responses = self._find()

    async def run(self, body: Body) -> Any:
        guard, position, function = self._guard, None, tools.function_of(self._tool)

        async def attempt() -> Completion | Replayed:
            assert position is not None
            return await guard.call(
                position, request, function, lambda: body(args=self._args), self._interpret, ASYNC
            )

        try:
            position = await self._invocation.locate(self._context)
            request = self._describe(position, guard.guards_itself(function))
            request.reads = await reads.beside(self._context)
            with permits_refused() if self._was_declined() else contextlib.nullcontext():
                approver = Approver(guard, position, self._context, ASYNC)
                outcome = await approver.asking(attempt, self._answer)
        except GatewayError as error:
            if isinstance(error, ApprovalRequired) and self._can_pause(position):
                self._pause(error)
            elif self._is_node:  # or the workflow would go on as if the step were done
                raise
            return {"error": for_model(error)}
        return outcome.recorded if isinstance(outcome, Replayed) else outcome.unwrap()

    def _find(self) -> tuple[str, str, list[Any]]:
        """The model's message, the call's id, and the events that have responded to it so far."""
        context, responses = self._context, list[Any]()
        if self._is_node:  # it gets a new id each time that it is tried
            place = f"{context.invocation_id}/{context.node_path}"
            return place, place, []
        id = context.function_call_id
        for event in reversed(context.session.events):
            if any(call.id == id for call in event.get_function_calls()):
                return event.id, f"{event.id}/{id}", responses  # providers reuse ids
            if any(response.id == id for response in event.get_function_responses()):
                responses.append(event)
        place = f"{context.invocation_id}/{id}"
        return place, place, []

    def _describe(self, position: Position, is_decorated: bool) -> ToolCall:
        mark, call_id = prompt_mark(prompts.history(self._context.session)), self._id
        if is_decorated and (self._responses or self._context.tool_confirmation):
            # The decorator took the tool's own request for a person's input as its result.
            call_id += f"/{len(self._responses)}"
        return ToolCall(
            self._tool.name,
            self._args,
            self._schema,
            call_id,
            origin=Origin(
                step=self._step,
                # A tool that is no plain function is always given the context.
                takes_context=self._parameters is None
                or bool(self._parameters - {*self._schema.get("properties", ())}),
                read_only=tools.is_read_only(self._tool),
                prompt=users_prompt(position, mark),
                hidden_input=inspect.ismethod(tools.function_of(self._tool)),
            ),
        )

    def _interpret(self, ended: Completion) -> Completion:
        if ended.error is not None:
            return PAUSED if is_pause(ended.error) else ended
        actions, id = self._context.actions, self._context.function_call_id
        if id in actions.requested_tool_confirmations or id in actions.requested_auth_configs:
            return PAUSED
        if (error := tools.error_in(ended.value)) is None:
            return ended
        if tools.was_turned_away(self._tool, error):
            return NOT_RUN
        return Completion(error=ErrorResult(error))

    async def _answer(self, asked: ApprovalRequired) -> Answer | None:
        given = self._context.tool_confirmation
        if given is None or (given.confirmed and asked.is_new):
            return None
        return Answer(given.confirmed)

    def _was_declined(self) -> bool:
        """A no to the tool's own question is for the tool to act on."""
        given, id = self._context.tool_confirmation, self._context.function_call_id or ""
        if given is None or given.confirmed:
            return False
        asked = (each.actions.requested_tool_confirmations.get(id) for each in self._responses)
        question = next(filter(None, asked), None)
        if question is None:
            return True
        return isinstance(question.payload, dict) and _PAYLOAD_KEY in question.payload

    def _can_pause(self, position: Position | None) -> bool:
        """ADK sends no second request for a call that it has resumed, and none from a subagent."""
        if position is None or position.action_id is not None:
            return False
        return not (self._responses or tools.is_live(self._context))

    def _pause(self, asked: ApprovalRequired) -> None:
        details = {"action_id": asked.action_id, "rule": asked.rule}
        hint = f"{asked.for_model.rpartition(' It has not run')[0]} Approve it?"
        self._context.request_confirmation(hint=hint, payload={_PAYLOAD_KEY: details})
        self._context.actions.skip_summarization = True
