import contextlib
import json
import uuid

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode, ToolThreadPoolConfig
from google.adk.apps import App
from google.adk.features import FeatureName, override_feature_enabled
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool, ToolContext
from google.genai import types
from integrations.loops import Heard, Loop

from wal_gateway.integrations.adk import GatewayPlugin, tools

# An agent asks by the first, and a workflow by the second.
QUESTIONS = ("adk_request_confirmation", "adk_request_input")


def said(text):
    return types.Content(role="user", parts=[types.Part(text=text)])


def heard(contents):
    found = []
    for content in filter(None, contents):
        for part in content.parts or ():
            if part.text and content.role == "user":
                found = []
            elif (given := part.function_response) and given.name not in QUESTIONS:
                text = given.response.get("error", given.response.get("result", given.response))
                text = text if isinstance(text, str) else json.dumps(text)
                found.append(Heard(text, "error" in given.response))
    return found


class Scripted(BaseLlm):
    model: str = "gemini-2.5-scripted"
    script: object
    # What it had heard when it was last asked.
    last: list = []  # noqa: RUF012 - pydantic copies it

    async def generate_content_async(self, llm_request, stream=False):
        self.last = heard(llm_request.contents)
        calls = self.script.calls(len(self.last))
        parts = [types.Part(function_call={"id": i, "name": n, "args": a}) for i, n, a in calls]
        if stream:
            yield LlmResponse(content=types.ModelContent("One moment."), partial=True)
        yield LlmResponse(content=types.ModelContent(parts or "Done."))


def runner_of(agent, plugins, sessions=None, **app):
    return Runner(
        app=App(name="shop", root_agent=agent, plugins=plugins, **app),
        session_service=sessions or InMemorySessionService(),
        auto_create_session=True,
    )


async def converse(runner, text, thread="t1", person=None, user="u", **options):
    """The events of a turn, and of those that a person's answers start."""
    message, events, thread = said(text), [], thread or uuid.uuid4().hex
    while message.parts:
        turn = runner.run_async(user_id=user, session_id=thread, new_message=message, **options)
        async with contextlib.aclosing(turn):
            new = [event async for event in turn]
        events += new
        asked = [c for e in new for c in e.get_function_calls() if c.name in QUESTIONS]
        answers = [
            {"id": call.id, "name": call.name, "response": {"confirmed": person()}}
            for call in (asked if person else ())
        ]
        parts = [types.Part(function_response=answer) for answer in answers]
        message = types.Content(role="user", parts=parts)
    return events


class TellTheModel(Exception):
    pass


def tell_the_model(tool, args, tool_context, error):
    return {"error": str(error)} if isinstance(error, TellTheModel) else None


class SyncTools(Loop):
    context = ToolContext
    heard_error = TellTheModel
    config = None

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.sessions = InMemorySessionService()

    @staticmethod
    def run_id(thread):
        return f"shop/u/{thread}"

    @staticmethod
    def schema(function):
        return tools.schema_of(FunctionTool(function))

    def run(self, model, thread="t1", person=None):
        llm = Scripted(script=model)
        agent = LlmAgent(
            name="clerk",
            model=llm,
            tools=self.functions,
            after_tool_callback=lambda **_: self.after_tool(),
            on_tool_error_callback=tell_the_model,
        )
        runner = runner_of(agent, [GatewayPlugin(self.gateway, **self.options)], self.sessions)
        # The other frameworks check the types of arguments unasked.
        override_feature_enabled(FeatureName.FUNCTION_TOOL_ARG_VALIDATION, True)
        try:
            self.drive(converse(runner, self.prompt, thread, person, run_config=self.config))
        finally:
            override_feature_enabled(FeatureName.FUNCTION_TOOL_ARG_VALIDATION, False)
        return llm.last


class AsyncTools(SyncTools):
    is_async = True


class Threaded(SyncTools):
    config = RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())


class Streamed(AsyncTools):
    config = RunConfig(streaming_mode=StreamingMode.SSE)
