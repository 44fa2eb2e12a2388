"""A support agent that runs unattended. docs/support-agent.md says how to start it."""

import hashlib
import os
import sqlite3
from pathlib import Path

import stripe
from fastapi import Body, FastAPI, HTTPException
from filelock import FileLock
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from scripted_model import ScriptedModel

from wal_gateway import Applied, Gateway, NotApplied, current_call
from wal_gateway.integrations.langchain import GatewayMiddleware

# The defaults are those of stand_ins.py.
stripe.api_base = os.environ.get("STRIPE_API_BASE", "http://127.0.0.1:12111")
stripe.api_key = os.environ.get("STRIPE_API_KEY", "sk_test_made_up")
stripe.enable_telemetry = False


def wake(action):
    """A request was answered or a crash was settled, so its conversation can go on."""
    take_turn(action.run_id, None)


policy = Path(__file__).with_name("policy.yaml")
gateway = Gateway("wal", policy, create=False, recover_every=0.5, on_answer=wake)


@gateway.tool(key="{charge}", timeout=30, no_effect_on=stripe.InvalidRequestError)
def refund(charge: str, cents: int) -> str:
    """Give a customer their money back."""
    key = current_call().idempotency_key
    made = stripe.Refund.create(
        charge=charge, amount=cents, metadata={"action": key}, idempotency_key=key
    )
    return f"Refunded as {made.id}."


@refund.reconcile
def find_refund(action):
    for made in stripe.Refund.list(charge=action.args["charge"]).auto_paging_iter():
        if made.metadata.to_dict().get("action") == action.idempotency_key:
            return Applied(f"Refunded as {made.id}.")
    return NotApplied()


guard = GatewayMiddleware(gateway, principal="support")
saver = SqliteSaver(sqlite3.connect("conversations.db", timeout=30, check_same_thread=False))
with FileLock("locks/setup"):
    saver.setup()
agent = create_agent(ScriptedModel(), [refund], middleware=[guard], checkpointer=saver)
app = FastAPI()


def take_turn(ticket: str, message: str | None) -> None:
    """Go on from where the conversation stopped, and then take a message."""
    config = {"configurable": {"thread_id": ticket}}
    # One worker at a time has a conversation. A worker that dies lets go of its lock.
    with FileLock(f"locks/{hashlib.sha256(ticket.encode()).hexdigest()}"):
        if agent.get_state(config).next:
            agent.invoke(None, config, durability="sync")
        if message is None:
            return
        if agent.get_state(config).next:
            raise HTTPException(409, "This ticket is waiting for a colleague.")
        agent.invoke({"messages": [("user", message)]}, config, durability="sync")


@app.post("/tickets/{ticket}")
def say(ticket: str, message: str = Body(embed=True)):
    take_turn(ticket, message)
    return read(ticket)


@app.get("/tickets/{ticket}")
def read(ticket: str):
    state = agent.get_state({"configurable": {"thread_id": ticket}})
    last = state.values["messages"][-1].text if state.values else None
    return {"waiting": bool(state.next), "reply": None if state.next else last}
