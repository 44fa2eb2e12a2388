"""A Claude agent whose refunds are allowed, approved and denied. Needs access to a Claude model."""

import asyncio
from pathlib import Path

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    PermissionResultAllow,
    ResultMessage,
    tool,
)

from wal_gateway import Gateway
from wal_gateway.integrations.claude import guard


@tool("refund", "Give a customer their money back.", {"order_id": str, "amount": int})
async def refund(args):
    text = f"Refunded {args['amount']} on order {args['order_id']}."
    return {"content": [{"type": "text", "text": text}]}


async def approve(name, args, context):
    """Stands for the person whom a real program would ask."""
    if context.decision_reason:
        print("Approving", name, args, "because:", context.decision_reason)
    return PermissionResultAllow()


gateway = Gateway("wal", Path(__file__).with_name("policy.yaml"))

options = guard(
    ClaudeAgentOptions(tools=[], setting_sources=[], can_use_tool=approve),
    gateway,
    servers={"shop": [refund]},
    principal="support:alice",
    approver="finance:fay",
)


async def main():
    async with ClaudeSDKClient(options) as client:
        await client.query("Refund 20 on order A-1, 500 on A-2 and 5000 on A-3.")
        async for message in client.receive_response():
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main())
