import contextlib

from agents import (
    Agent,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from integrations.loops import Heard, Loop

from wal_gateway.integrations.openai_agents import guard

OFFLINE = RunConfig(tracing_disabled=True)


def heard(items):
    start = max(i for i, item in enumerate(items) if item.get("role") == "user")
    outputs = [item for item in items[start:] if item.get("type") == "function_call_output"]
    return [Heard(item["output"]) for item in outputs]


def scripted(model):
    def respond(request):
        calls = model.calls(len(heard(request.input)))
        made = [function_call(name, args, call_id=id) for id, name, args in calls]
        return made or [assistant_message("Done.")]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(20)])


class After(RunHooks):
    def __init__(self, then):
        self._then = then

    async def on_tool_end(self, *_):
        self._then()


class SyncTools(Loop):
    context = RunContextWrapper
    heard_error = RuntimeError

    @staticmethod
    def schema(function):
        return function_tool(function).params_json_schema

    def run(self, model, thread="t1", person=None):
        tools = [function_tool(each) for each in self.functions]
        agent = Agent("clerk", model=scripted(model), tools=tools)
        guard(agent, self.gateway, **self.options)
        with contextlib.closing(
            SQLiteSession(thread or "unused", self.folder / "session")
        ) as session:
            return self.drive(self._run(agent, session if thread else None, person))

    async def _invoke(self, agent, given, options):
        return await Runner.run(agent, given, **options)

    async def _run(self, agent, session, person):
        options = {"session": session, "hooks": After(self.after_tool), "run_config": OFFLINE}
        result = await self._invoke(agent, self.prompt, options)
        while result.interruptions and person:
            state = await RunState.from_string(agent, result.to_state().to_string())
            for item in state.get_interruptions():
                (state.approve if person() else state.reject)(item)
            result = await self._invoke(agent, state, options)
        return heard(agent.model.last_call.input)


class AsyncTools(SyncTools):
    is_async = True


class Streamed(AsyncTools):
    async def _invoke(self, agent, given, options):
        result = Runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
        return result
