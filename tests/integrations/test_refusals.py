"""What a model is told of a refusal, and what the exception keeps for a person."""

import ast
import re
import threading
from pathlib import Path

import pytest

import wal_gateway
from wal_gateway import ApprovalRequired, GatewayError, errors
from wal_gateway.client import wire
from wal_gateway.gateway.adapter import ToolCall
from wal_gateway.integrations.consents import Answer, Approver
from wal_gateway.integrations.conversations import Conversations
from wal_gateway.io_mode import SYNC, run_sync

# Commands, options, keyword arguments and code.
FOR_PEOPLE = re.compile(r"`|wal_gateway|\s--[a-z]|\w=|\w\(\)")
PACKAGE = Path(wal_gateway.__file__).parent
# Where a call's refusals are made. The service's own reach a model as one of the general texts.
SOURCES = [
    *(
        PACKAGE / f"{name}.py"
        for package, names in {
            "authority": "context credentials decisions hold_messages",
            "gateway": "adapter arguments call_errors calls dispatch tools",
            "policy": "templates",
            "proxy": "calls catalog http_server peers",
        }.items()
        for name in (f"{package}/{each}" for each in names.split())
    ),
    *(PACKAGE / "integrations").rglob("*.py"),
]
SHOWN = {
    *(name for name, kind in vars(errors).items() if getattr(kind, "_for_model", "") is None),
    *("NotSent", "Rejected", "TimedOut", "Unanswered"),
}


def test_no_message_for_people_is_made_without_one_for_a_model():
    checked, found = 0, []
    for path in SOURCES:
        for function in ast.walk(ast.parse(path.read_text())):
            if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            nodes = list(ast.walk(function))
            if any(
                getattr(n, "attr", "") == "for_model" and isinstance(n.ctx, ast.Store)
                for n in nodes
            ):
                continue
            told = [node.value for node in nodes if getattr(node, "attr", "") == "telling_model"]
            for node in nodes:
                if isinstance(node, ast.Call) and getattr(node.func, "id", "") in SHOWN:
                    checked += 1
                    parts = [
                        n.value
                        for each in node.args
                        for n in ast.walk(each)
                        if isinstance(n, ast.Constant)
                    ]
                    if node not in told and FOR_PEOPLE.search("".join(map(str, parts))):
                        found.append(f"{path.name}:{node.lineno}")
    assert checked > 20 and found == []


def refusal(call, *args):
    with pytest.raises(GatewayError) as caught:
        call(*args)
    assert not FOR_PEOPLE.search(caught.value.for_model)
    return caught.value


@pytest.mark.parametrize("site", ["sqlite", "served"], indirect=True)
def test_a_person_keeps_what_a_model_is_not_told(site):
    site.policy("""
        rules: [{id: all, allow: '*'}, {id: large, ask: '*', when: args.amount == 500}]
        credentials: [{id: c, tools: bill, identity: i, secret: {env: NO_SUCH_TOKEN}}]
    """)
    gateway, released = site.gateway(), threading.Event()

    def charge(amount):
        raise ConnectionResetError

    pay, bill = gateway.tool("pay", key="one")(charge), gateway.tool("bill")(charge)
    slow = gateway.tool("slow", timeout=0.05)(lambda amount: released.wait(20))
    with pytest.raises(ConnectionResetError):
        pay(1)
    assert "wal-gateway resolve" in str(refusal(pay, 1))
    assert "wal-gateway show" in str(refusal(pay, 2))
    assert "wal-gateway approve" in str(refusal(slow, 500))
    assert "ignore=" in str(refusal(pay, released))
    missing = refusal(bill, 1)
    assert "NO_SUCH_TOKEN" in str(missing) and "NO_SUCH_TOKEN" not in missing.for_model
    assert "timeout" in refusal(slow, 1).for_model
    refusal(slow, 1)
    released.set()


def test_why_an_answer_does_not_count_is_kept_from_the_model(site):
    site.policy("rules: [{id: all, ask: '*', approvers: ['finance:*']}]")
    guard = Conversations(site.gateway(), "ann", None, None)

    async def yes(asked):
        return Answer(True)

    async def ask():
        position = guard.locate(None, "t1")

        def attempt():
            return guard.admit(position, ToolCall("pay", {}), SYNC)

        await Approver(guard, position, None, SYNC).asking(attempt, yes)

    error = refusal(run_sync, ask())
    assert isinstance(error, ApprovalRequired)
    assert "finance:*" in str(error) and "finance:*" not in error.for_model


@pytest.mark.parametrize(
    "kind", [errors.LogUnavailable, errors.PolicyError, wire.Forbidden, wire.ConsentRefused]
)
def test_a_general_text_and_the_errors_type_cross_the_wire(kind):
    error = wire.read_error(wire.write_error(kind("See /etc/rules and run `wal-gateway status`.")))
    assert type(error) is kind and "/etc/rules" in str(error) and "/etc" not in error.for_model
