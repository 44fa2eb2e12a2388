"""What the guard keeps for one `Runner.run`, and which of the log's runs that is in."""

from typing import Any

import attrs
from agents import RunContextWrapper
from agents.run_context import _ApprovalRecord

from wal_gateway.errors import GatewayError
from wal_gateway.gateway.admitted import Replayed
from wal_gateway.gateway.runs import Position
from wal_gateway.integrations.conversations import Conversations, EarlyCall, PerObject, new_run_id
from wal_gateway.integrations.openai_agents.sessions import conversation, turn

Context = RunContextWrapper[Any]
Admission = EarlyCall | Replayed | GatewayError


@attrs.define
class Loop:
    """The model's loop, through any handoffs. An agent that is used as a tool has its own."""

    guard: Conversations | None = None
    # By the call's id, and the part of the call.
    admissions: dict[tuple[str, str], Admission] = attrs.field(factory=dict)
    # A name for the model's latest message.
    step: str | None = None
    # The tools that the model was last offered.
    tools: list[Any] = attrs.field(factory=list)
    # The texts with the user's role that the loop began with.
    first_texts: set[str] | None = None


@attrs.define
class _Running:
    run_id: str = attrs.field(factory=new_run_id)
    # By the id of the context's approvals, which each loop has to itself.
    loops: dict[int, Loop] = attrs.field(factory=dict)


# By its `Usage`, the one object that all of a run's contexts share.
_running = PerObject(lambda _: _Running())


def loop_of(context: Context) -> Loop:
    return _running[context.usage].loops.setdefault(id(context._approvals), Loop())


def locate(guard: Conversations, context: Context) -> Position:
    named = conversation.get()
    return guard.locate(
        context, named or _made_up_run(context), anonymous=not named, turn=turn.get()
    )


def _made_up_run(context: Context) -> str:
    """A resumed state must be in the same run, or it could not prove that an approval is its own.

    Approvals are the one part of a saved state that takes a name of ours. This one allows nothing.
    """
    running = _running[context.usage]
    kept = _ApprovalRecord(rejected=[running.run_id])
    running.run_id = context._approvals.setdefault("wal_gateway.run", kept).rejected[0]
    return running.run_id


async def release_unused(context: Context) -> None:
    """Before each message of the model. A guardrail may have stopped an admitted call."""
    loop = loop_of(context)
    loop.step = new_run_id()
    while loop.admissions:
        if isinstance(admission := loop.admissions.popitem()[1], EarlyCall):
            await admission.admitted.withdraw()
