import json
import types

from integrations.loops import Heard, Loop
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    messages,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from wal_gateway.integrations.pydantic_ai import GatewayCapability


def heard(history):
    found = []
    for part in (part for message in history for part in message.parts):
        if isinstance(part, messages.UserPromptPart):
            found = []
        elif isinstance(part, messages.ToolReturnPart):
            text = part.model_response_str(wrap_if_error=False)
            found.append(Heard(text, part.outcome != "success"))
        elif isinstance(part, messages.RetryPromptPart):
            found.append(Heard(part.model_response(), True))
    return found


def scripted(model):
    async def respond(history, _):
        calls = model.calls(len(heard(history)))
        parts = [messages.ToolCallPart(name, args, id) for id, name, args in calls]
        return messages.ModelResponse(parts or [messages.TextPart("Done.")])

    async def stream(history, _):
        calls = model.calls(len(heard(history)))
        made = (DeltaToolCall(name, json.dumps(args), tool_call_id=id) for id, name, args in calls)
        yield dict(enumerate(made)) or "Done."

    return FunctionModel(respond, stream_function=stream)


class After(AbstractCapability):
    def __init__(self, then):
        self._then = then

    async def after_tool_execute(self, ctx, *, result, **_):
        self._then()
        return result


class SyncTools(Loop):
    context = RunContext
    heard_error = ModelRetry

    @staticmethod
    def schema(function):
        return Tool(function).tool_def.parameters_json_schema

    def run(self, model, thread="t1", person=None):
        agent = Agent(
            scripted(model),
            tools=self.functions,
            retries=3,
            output_type=[str, DeferredToolRequests],
            capabilities=[GatewayCapability(self.gateway, **self.options), After(self.after_tool)],
        )
        return self.drive(self._run(agent, thread, person))

    async def _start(self, agent, thread):
        return await agent.run(self.prompt, conversation_id=thread)

    async def _run(self, agent, thread, person):
        result = await self._start(agent, thread)
        while isinstance(result.output, DeferredToolRequests) and person:
            answers = {call.tool_call_id: person() for call in result.output.approvals}
            result = await agent.run(
                message_history=messages.ModelMessagesTypeAdapter.validate_json(
                    result.all_messages_json()
                ),
                deferred_tool_results=DeferredToolResults(approvals=answers),
            )
        return heard(result.all_messages())


class AsyncTools(SyncTools):
    is_async = True


class Streamed(AsyncTools):
    async def _start(self, agent, thread):
        async with agent.run_stream(self.prompt, conversation_id=thread) as result:
            output = await result.get_output()
        return types.SimpleNamespace(
            output=output,
            all_messages=result.all_messages,
            all_messages_json=result.all_messages_json,
        )
