"""Repeats, with the official client, the proxy and a server made with the official SDK."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import mcp
import mcp_types as types
import pytest
from services import Replica, issue, require_service

SERVER = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]
YES = types.ElicitResult(action="accept", content={"approve": True})
NO, DISMISSED = types.ElicitResult(action="decline"), types.ElicitResult(action="cancel")


@contextlib.asynccontextmanager
async def session(place, mode="legacy", person=None, command=None):
    async def elicit(context, question):
        return person(question.message)

    async def call(name, **arguments):
        result = await client.call_tool(name, {"folder": str(place.folder), **arguments})
        return result.content[0].text

    program, *words = command or place.command("--", *SERVER)
    proxy = mcp.StdioServerParameters(
        command=program, args=words, env=dict(os.environ), cwd=place.folder
    )
    async with mcp.Client(proxy, mode=mode, elicitation_callback=person and elicit) as client:
        yield call


def ledger(place):
    return (place.folder / "ledger").read_text().splitlines()


def test_an_error_result_holds_the_retry_of_a_write_and_not_of_a_read(place):
    async def steps():
        async with session(place) as call:
            await call("pay", order=1)
            for _ in range(2):
                held = await call("pay", order=1)
                assert "may have taken effect" in held and "wal-gateway" not in held
            await call("search")
            assert await call("search") == "Found"

    asyncio.run(steps())
    assert ledger(place) == ["paid 1", "searched", "searched"]


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_only_the_persons_yes_releases_a_failure(place, mode):
    answers, shown = [DISMISSED, NO, YES], []

    def person(question):
        shown.append(question)
        return answers.pop(0)

    async def steps():
        async with session(place, mode, person, place.command("--principal=ann", *SERVER)) as call:
            return [await call("pay", order=1) for _ in range(4)]

    _, dismissed, declined, paid = asyncio.run(steps())
    assert "may have taken effect" in dismissed and "declined" in declined and paid == "Paid"
    first, second = place.actions()
    assert ledger(place) == ["paid 1"] * 2
    assert all(f"(action {first.id}) failed" in each and "anyway?" in each for each in shown)
    proposed = place.site.records()[second.id - 1]
    assert proposed["release"] == "person" and "ann" in proposed.values()


def test_a_model_does_not_get_past_its_users_no_by_asking_again(place):
    """Asking again is otherwise a way past a success."""
    stateless = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    with contextlib.suppress(KeyError), place.gateway.run():
        place.gateway.tool("bank.charge")(lambda amount: "Charged")(5)
        raise KeyError
    proxy = place.start()
    for _ in range(2):
        asked = proxy.call("charge", {"amount": 5}, meta=stateless)
        answer = {key: {"action": "decline"} for key in asked["inputRequests"]}
        more = {"requestState": asked["requestState"], "inputResponses": answer}
        assert proxy.refusal("charge", {"amount": 5}, meta=stateless, **more) == "Denied"
    assert place.calls() == []


def test_a_read_only_hint_counts_for_no_rule_and_the_policy_overrules_it(place):
    place.policy("rules: [{id: all, allow: '*'}]\ntools: [{tools: bank.look, effect: write}]")
    proxy, fails = place.start(), {"reply": {"result": {"content": [], "isError": True}}}
    proxy.call("look", script=fails)
    assert proxy.refusal("look") == "RecordedFailure"
    place.policy("rules: [{id: reads, allow: '*', when: effect == 'read'}]")
    assert place.start().refusal("look", {"page": 2}) == "Denied"


@pytest.mark.parametrize("log", ["embedded", "served"])
def test_a_kill_then_a_reworded_retry(place, log, monkeypatch):
    command = place.command("--", *SERVER)
    if log == "served":
        require_service()
        url = Replica(place.site).start().url
        monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(place.site, "agent", principals=["ann"]))
        command = [*command[:6], "--log", url, "--", *SERVER]

    async def steps():
        async with session(place, command=command) as call:
            with pytest.raises(mcp.MCPError):
                await call("refund", order=17, reason="Refund for order 17", guard_is="parent")
        async with session(place, person=person, command=command) as call:
            held = await call("refund", order=17, reason="Refunding #17", guard_is="parent")
            assert "may or may not" in held
            assert await call("refund", order=18, reason="Refunding #18") == "Refunded"
            await call("pay", order=1)
            assert "may have taken effect" in await call("pay", order=1)

    def person(question):
        """The service takes no person's answer from an agent's token."""
        return YES if log == "served" else DISMISSED

    asyncio.run(steps())
    assert ledger(place) == ["refunded 17", "refunded 18", "paid 1"]
