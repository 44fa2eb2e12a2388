"""`ask` rules. test_sdk.py has the official client answer them."""

import pytest

ASK = """
rules:
  - {id: large, ask: bank.charge}
  - {id: second, ask: bank.look, self_approval: false}
tools: [{tools: bank.charge, secret: [card]}]
"""
YES = {"action": "accept", "content": {"approve": True}}
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}


@pytest.fixture(scope="module")
def proxy(shared_place):
    shared_place.policy(ASK)
    client = shared_place.start("--principal", "ann")
    client.request("initialize", {"capabilities": {"elicitation": {}}})
    client.read()
    return client


def answering(proxy, name, arguments, **reply):
    proxy.begin(name, arguments)
    question = proxy.read()
    proxy.send(id=question["id"], **reply)
    return question["params"]["message"], proxy.read()["result"]


def continuing(question):
    [key] = question["inputRequests"]
    return {"requestState": question["requestState"], "inputResponses": {key: YES}}


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_a_client_without_forms_gets_the_action_id(shared_place, proxy, capabilities):
    meta = {**STATELESS, "io.modelcontextprotocol/clientCapabilities": capabilities}
    result = proxy.call("charge", {"amount": 1}, meta=meta)
    id = result["_meta"]["wal-gateway/action-id"]
    assert result["isError"] and f"(action {id})" in result["content"][0]["text"]
    shared_place.gateway.approve(id)
    assert proxy.refusal("charge", {"amount": 1}, meta=meta) is None


@pytest.mark.parametrize(
    ("reply", "error", "disposition"),
    [
        ({"result": {"action": "decline"}}, "Denied", "rejected"),
        ({"result": {"action": "accept", "content": {"approve": False}}}, "Denied", "rejected"),
        ({"result": {"action": "accept", "content": {}}}, "ApprovalRequired", "awaiting_approval"),
        ({"result": {**YES, "action": "cancel"}}, "ApprovalRequired", "awaiting_approval"),
        ({"error": {"code": -1, "message": "no"}}, "ApprovalRequired", "awaiting_approval"),
    ],
)
def test_only_a_clear_yes_runs_the_call(shared_place, proxy, reply, error, disposition):
    calls = shared_place.calls()
    _, result = answering(proxy, "charge", {"case": str(reply)}, **reply)
    assert result["_meta"]["wal-gateway/error"] == error
    assert shared_place.actions()[-1].disposition == disposition
    assert shared_place.calls() == calls


def test_the_question_shows_each_argument_as_text_and_no_secret(shared_place, proxy):
    arguments = {"note": "x" * 5000, "a\nb": "\u202e", "card": "4111-1111", "amount": 900}
    message, result = answering(proxy, "charge", arguments, result=YES)
    lines = message.split("\n")
    assert len(lines) == 5 and "amount = 900" in lines and 'a\\nb = "\\u202e"' in lines
    assert "more characters" in message and "4111" not in message
    assert "isError" not in result
    assert not any(b"approve" in line for line in shared_place.received()[-1:])


def test_the_person_at_the_client_is_not_a_second_person(shared_place, proxy):
    _, result = answering(proxy, "look", {}, result=YES)
    assert "does not count" in result["content"][0]["text"]
    assert shared_place.actions()[-1].disposition == "awaiting_approval"


def test_an_answer_counts_once_and_only_for_the_call_that_was_shown(shared_place, proxy):
    def call(amount, **more):
        return proxy.call("charge", {"amount": amount}, meta=STATELESS, **more)

    calls = len(shared_place.calls())
    assert call(5000, **continuing(call(5)))["resultType"] == "input_required"
    answer = continuing(call(5))
    assert "content" in call(5, **answer)
    assert call(5, **answer)["resultType"] == "input_required"
    [forwarded] = shared_place.calls()[calls:]
    assert set(forwarded["params"]) == {"name", "arguments", "_meta"}
