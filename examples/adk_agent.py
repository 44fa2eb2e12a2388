"""A Google ADK agent whose refunds are allowed, approved and denied. The model is scripted."""

import asyncio
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from wal_gateway import Gateway
from wal_gateway.integrations.adk import GatewayPlugin


def refund(order_id: str, amount: int) -> str:
    """Give a customer their money back."""
    return f"Refunded {amount} on order {order_id}."


def turn(order_id, amount):
    args = {"order_id": order_id, "amount": amount}
    return types.Part.from_function_call(name="refund", args=args)


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        for part in llm_request.contents[-1].parts:
            if part.function_response:
                print(*part.function_response.response.values())
        yield LlmResponse(content=types.ModelContent(next(turns)))


turns = iter([turn("A-1", 20), turn("A-2", 500), turn("A-3", 5000), "Done."])
model = Scripted(model="scripted")
gateway = Gateway("wal", Path(__file__).with_name("policy.yaml"))

app = App(
    name="shop",
    root_agent=LlmAgent(name="clerk", model=model, tools=[refund]),
    plugins=[GatewayPlugin(gateway, principal="support:alice", approver="finance:fay")],
)


async def main():
    runner = InMemoryRunner(app=app)
    await runner.session_service.create_session(app_name="shop", user_id="ann", session_id="42")
    message = types.UserContent("Refund my orders.")
    while message.parts:
        answers = []
        async for event in runner.run_async(user_id="ann", session_id="42", new_message=message):
            for call in event.get_function_calls():
                if call.name == "adk_request_confirmation":
                    print("Approving", call.args["originalFunctionCall"]["args"])
                    answer = {"id": call.id, "name": call.name, "response": {"confirmed": True}}
                    answers.append(types.Part(function_response=answer))

        message = types.Content(role="user", parts=answers)


asyncio.run(main())
