from typing import Any

from integrations.loops import Heard, Loop
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from wal_gateway.integrations.langchain import GatewayMiddleware


def heard(messages):
    start = max(i for i, each in enumerate(messages) if isinstance(each, HumanMessage))
    results = [each for each in messages[start:] if isinstance(each, ToolMessage)]
    return [Heard(each.text, each.status == "error") for each in results]


class Chat(BaseChatModel):
    script: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = self.script.calls(len(heard(messages)))
        calls = [{"id": id, "name": name, "args": args} for id, name, args in calls]
        message = AIMessage("" if calls else "Done.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


class After(AgentMiddleware):
    def __init__(self, then):
        self._then = then

    def wrap_tool_call(self, request, handler):
        result = handler(request)
        self._then()
        return result

    async def awrap_tool_call(self, request, handler):
        result = await handler(request)
        self._then()
        return result


class Agent(Loop):
    durability = "async"
    context = ToolRuntime
    heard_error = ToolException

    @staticmethod
    def schema(function):
        return tool(function).tool_call_schema.model_json_schema()

    @property
    def functions(self):
        tools = [tool(each) for each in super().functions]
        return [each.model_copy(update={"handle_tool_error": True}) for each in tools]

    def graph(self, model, saver):
        middleware = [After(self.after_tool), GatewayMiddleware(self.gateway, **self.options)]
        chat = Chat(script=model)
        return create_agent(chat, self.functions, middleware=middleware, checkpointer=saver)

    def run(self, model, thread="t1", person=None):
        config = {"configurable": {"thread_id": thread}}
        if thread is None:
            state = self.graph(model, None).invoke({"messages": [HumanMessage(self.prompt)]})
            return heard(state["messages"])
        with SqliteSaver.from_conn_string(str(self.folder / "checkpoints")) as saver:
            graph = self.graph(model, saver)
            given = self._start(graph.get_state(config))
            while given := self._answer(
                state := graph.invoke(given, config, durability=self.durability), person
            ):
                pass
        return heard(state["messages"])

    def _start(self, saved):
        return None if saved.tasks else {"messages": [HumanMessage(self.prompt)]}

    def _answer(self, state, person):
        pauses = state.get("__interrupt__")
        return pauses and person and Command(resume={pause.id: person() for pause in pauses})


class AsyncAgent(Agent):
    is_async = True

    def run(self, model, thread="t1", person=None):
        return self.drive(self._run(model, thread, person))

    async def _invoke(self, graph, given, config):
        return await graph.ainvoke(given, config, durability=config and self.durability)

    async def _run(self, model, thread, person):
        if thread is None:
            given = {"messages": [HumanMessage(self.prompt)]}
            return heard((await self._invoke(self.graph(model, None), given, None))["messages"])
        config = {"configurable": {"thread_id": thread}}
        async with AsyncSqliteSaver.from_conn_string(str(self.folder / "checkpoints")) as saver:
            graph = self.graph(model, saver)
            given = self._start(await graph.aget_state(config))
            while given := self._answer(state := await self._invoke(graph, given, config), person):
                pass
        return heard(state["messages"])


class Streamed(AsyncAgent):
    async def _invoke(self, graph, given, config):
        return [state async for state in graph.astream(given, config, stream_mode="values")][-1]


class Node(Agent):
    """A graph of one's own, whose node turns every exception into a message."""

    def graph(self, model, saver):
        guard, after = GatewayMiddleware(self.gateway, **self.options), After(self.after_tool)

        def wrap(request, handler):
            return after.wrap_tool_call(request, lambda _: guard.wrap_tool_call(request, handler))

        chat, graph = Chat(script=model), StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
        graph.add_node(ToolNode(self.functions, wrap_tool_call=wrap, handle_tool_errors=True))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(saver)
