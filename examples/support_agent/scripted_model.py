"""It stands in for a chat model, so that the example runs offline."""

import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    """It understands "Refund 2500 cents of ch_1", and passes on what the tool says."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(last.text)
        elif wish := re.search(r"(\d+) cents of (\w+)", last.text):
            args = {"charge": wish[2], "cents": int(wish[1])}
            call = {"id": f"call-{len(messages)}", "name": "refund", "args": args}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage("How many cents of which charge should I refund?")
        return ChatResult(generations=[ChatGeneration(message=reply)])
