"""Whose call it is and whether it is a repeat, with several conversations under one principal."""

import asyncio
import contextlib
import io
import os
import signal
import socket
import urllib.error
import uuid

import pytest
from integrations.loops import ASK, CHARGE, KEYED, Model
from services import issue
from sites import die, status_of

from wal_gateway import Gateway, NoEffect

# Every session of ADK has an id.
NAMELESS = ["langchain.Agent", "openai_agents.SyncTools", "pydantic_ai.SyncTools"]
SYNC = [*NAMELESS, "adk.SyncTools"]
ASYNC = [
    "langchain.AsyncAgent",
    "openai_agents.AsyncTools",
    "pydantic_ai.AsyncTools",
    "adk.AsyncTools",
]
STREAMED = ["langchain.Streamed", "openai_agents.Streamed", "pydantic_ai.Streamed", "adk.Streamed"]
EVERY_WAY = [*SYNC, *STREAMED, "langchain.AsyncAgent", "langchain.Node"]

LOGIN = ("guest_login", {"days": 1})
SEARCH = ("search", {"topic": "shoes"})

embedded_and_served = pytest.mark.parametrize("site", ["sqlite", "served"], indirect=True)


def loops(names):
    return pytest.mark.parametrize("kind", names, indirect=True)


class ModelIsDown(Exception):
    pass


def fail():
    raise ModelIsDown


def ending_in(last_step, *turns):
    model = Model(*turns)
    model.before_answering = last_step
    return model


@pytest.fixture
def guest_login(site):
    def guest_login(days: int) -> str:
        """Make a login for a guest."""
        site.ledger.add(password := uuid.uuid4().hex)
        return password

    return guest_login


@embedded_and_served
@loops(SYNC)
def test_an_approval_is_its_own_threads(kind, site):
    site.policy(ASK)

    def close_account(context: kind.context) -> str:
        """Close the user's account."""
        site.ledger.add(user)
        return "Closed"

    loop, close = kind(site.folder, site.gateway(), [close_account]), ("close_account", {})
    operator, user = site.operator(), "A"
    assert loop.run(Model(close), thread="A") == []
    operator.approve(operator.actions()[0].id, by="olga")
    user = "B"
    assert loop.run(Model(close), thread="B") == [] and site.ledger.entries == []
    waiting = [(each.run_id, each.disposition) for each in operator.actions()]
    assert waiting == [(kind.run_id("A"), "approved"), (kind.run_id("B"), "awaiting_approval")]
    user = "A"
    [heard] = loop.run(Model(close), thread="A")
    assert heard.text == "Closed" and site.ledger.entries == ["A"]


@loops(NAMELESS)
@pytest.mark.parametrize("tool", ["plain", "with context", "decorated", "method"])
def test_nameless_conversations_share_an_approval_only_if_arguments_say_all(kind, site, tool):
    site.policy(ASK)
    gateway = site.gateway()

    def plain(order: str) -> str:
        """Cancel an order."""
        site.ledger.add(order)
        return "Cancelled"

    def personal(context: kind.context, order: str) -> str:
        """Cancel an order."""
        return plain(order)

    class Shop:
        def method(self, order: str) -> str:
            """Cancel an order."""
            return plain(order)

    decorated = gateway.tool(ignore=["context"])(personal) if tool == "decorated" else personal
    function = {"plain": plain, "method": Shop().method}.get(tool, decorated)
    loop, call = kind(site.folder, gateway, [function]), (function.__name__, {"order": "1"})
    loop.run(Model(call), thread=None)
    gateway.approve(gateway.actions()[0].id, by="olga")
    loop.run(Model(call), thread=None)
    assert site.ledger.entries == (["1"] if tool == "plain" else [])


@loops(NAMELESS)
def test_a_chosen_id_is_a_name_whatever_it_looks_like(kind, site, charge):
    loop = kind(site.folder, site.gateway(), [charge])
    loop.run(Model(CHARGE), thread="01936f3a-7c1e-7b2a-9d3f-5a6b7c8d9e0f")
    loop.run(Model(CHARGE), thread=None)
    namings = [each.get("naming", "named") for each in site.records("run.entered")]
    assert namings == ["named", "anonymous"]


def stop_after_a_turn(kind, site, guest_login, how):
    def serve():
        kind(site.folder, site.gateway(), [guest_login]).run(Model(LOGIN), thread="A")
        os.kill(os.getpid(), how)

    assert status_of(site.start(serve)) == -how
    [heard] = kind(site.folder, site.gateway(), [guest_login]).run(Model(LOGIN), thread="B")
    assert site.ledger.entries[1:] == [heard.text]


@loops(EVERY_WAY)
def test_a_turn_that_ended_is_finished_though_the_process_is_killed(kind, site, guest_login):
    stop_after_a_turn(kind, site, guest_login, signal.SIGKILL)


@embedded_and_served
@loops(ASYNC)
def test_a_turn_that_ended_is_finished_though_the_server_is_stopped(kind, site, guest_login):
    stop_after_a_turn(kind, site, guest_login, signal.SIGTERM)


def is_told_only_of_a_call_and_goes_on(site, held, made):
    first, second = site.ledger.entries
    assert "may have been this same request" in held.text and "wal-gateway" not in held.text
    assert first not in held.text and made.text == second


@embedded_and_served
@loops(SYNC)
def test_killed_in_mid_turn_a_stranger_gets_no_result(kind, site, guest_login):
    def serve(model, thread):
        return kind(site.folder, site.gateway(), [guest_login]).run(model, thread=thread)

    site.crash(lambda: serve(ending_in(die, LOGIN), "A"))
    is_told_only_of_a_call_and_goes_on(site, *serve(Model(LOGIN, LOGIN), "B"))


@loops(SYNC)
@pytest.mark.parametrize("opens_a_run", [False, True])
def test_nor_does_a_servers_next_nameless_request(kind, site, guest_login, opens_a_run):
    def serve(model):
        gateway = site.gateway()
        run = gateway.run() if opens_a_run else contextlib.nullcontext()
        with socket.create_server(("127.0.0.1", 0)), run:
            return kind(site.folder, gateway, [guest_login]).run(model, thread=None)

    site.crash(lambda: serve(ending_in(die, LOGIN)))
    is_told_only_of_a_call_and_goes_on(site, *serve(Model(LOGIN, LOGIN)))


@loops(EVERY_WAY)
def test_an_exception_cuts_the_turn_off(kind, site, charge):
    loop = kind(site.folder, site.gateway(), [charge])
    with pytest.raises(ModelIsDown):
        loop.run(ending_in(fail, CHARGE), thread="A")
    [held] = loop.run(Model(CHARGE), thread="B")
    assert "already taken effect" in held.text and len(site.ledger.entries) == 1


@loops(ASYNC + STREAMED)
def test_a_cancelled_call_that_reads_its_context_holds_no_other_thread(kind, site, charge):
    async def my_orders(context: kind.context) -> str:
        """List the user's orders."""
        if user == "A":
            loop.cancel()
            await asyncio.sleep(30)
        return f"Orders of {user}"

    loop, call, user = (
        kind(site.folder, site.gateway(), [my_orders, charge]),
        ("my_orders", {}),
        "A",
    )
    with pytest.raises(asyncio.CancelledError):
        loop.run(Model(CHARGE, call), thread="A")
    for user in "BC":
        assert [each.text for each in loop.run(Model(call), thread=user)] == [f"Orders of {user}"]
    [held] = loop.run(Model(CHARGE), thread="D")
    assert "already taken effect" in held.text and len(site.ledger.entries) == 1


@loops(SYNC)
def test_each_turn_with_a_call_is_entered_and_left_once(kind, site, charge):
    gateway = site.gateway()
    loop = kind(site.folder, gateway, [charge])
    for model in (Model(CHARGE, CHARGE), Model(), Model(CHARGE)):
        loop.prompt += " Please."
        loop.run(model)
    records_each_prompt_at_once = kind.__module__.endswith(("openai_agents", "adk"))
    turns = 3 if records_each_prompt_at_once else 2
    assert len(site.ledger.entries) == 3 and len(site.records("run.entered")) == turns
    assert [each["ending"] for each in site.records("run.left")] == ["finished"] * turns


@loops(SYNC + STREAMED)
def test_a_turn_that_pauses_has_ended(kind, site, charge):
    site.policy(ASK)
    kind(site.folder, site.gateway(), [charge]).run(Model(CHARGE))
    assert [each["ending"] for each in site.records("run.left")] == ["finished"]


@loops(SYNC)
def test_a_run_that_the_user_opened_outlasts_the_turn(kind, site, charge):
    def work(last_step):
        gateway = site.gateway()
        with gateway.run("mine"):
            heard = kind(site.folder, gateway, [charge]).run(Model(CHARGE), thread=None)
            last_step()
        return heard

    site.crash(lambda: work(die))
    [heard] = work(lambda: None)
    assert "Receipt for A-17" in heard.text and len(site.ledger.entries) == 1


@loops(SYNC + ASYNC[:1])
@pytest.mark.parametrize("decorated", [False, True])
def test_a_rejection_stands_until_the_user_writes_again(kind, site, charge, decorated):
    site.policy(ASK)
    gateway, answers = site.gateway(), [True, False]
    loop = kind(site.folder, gateway, [gateway.tool(kind.shaped(charge)) if decorated else charge])
    _, again = loop.run(Model(CHARGE, CHARGE), person=answers.pop)
    assert "rejected" in again.text and "wal-gateway" not in again.text
    assert answers == [True] and len(gateway.actions()) == 1
    loop.prompt = "I have changed my mind."
    [heard] = loop.run(Model(CHARGE), person=answers.pop)
    assert heard.text == "Receipt for A-17" and answers == [] and len(site.ledger.entries) == 1


@loops(SYNC)
def test_a_user_who_changes_their_mind_at_once_is_asked_at_once(kind, site, charge):
    site.policy(ASK)
    loop = kind(site.folder, site.gateway(), [charge])
    loop.run(Model(CHARGE), person=lambda: False)
    loop.prompt = "I have changed my mind."
    [heard] = loop.run(Model(CHARGE), person=lambda: True)
    assert heard.text == "Receipt for A-17"


@embedded_and_served
@loops(SYNC)
def test_a_keys_result_in_another_conversation_is_not_new(kind, site, charge):
    site.policy(KEYED)
    loop = kind(site.folder, site.gateway(), [charge])
    loop.run(Model(CHARGE), thread="A")
    [heard] = loop.run(Model(CHARGE), thread="B")
    assert "nothing new was done" in heard.text and "Receipt for A-17" in heard.text
    assert "wal-gateway" not in heard.text and len(site.ledger.entries) == 1


@loops(NAMELESS)
@pytest.mark.parametrize("threads", ["AB", (None, None), ("A", None), (None, "B")], ids=str)
def test_a_key_shows_no_other_conversation_what_a_context_led_to(kind, site, threads):
    def charge(context: kind.context, order: str, amount: int) -> str:
        """Charge the user's card."""
        site.ledger.add(order)
        return "Charged ann's card"

    site.policy(KEYED)
    loop = kind(site.folder, site.gateway(), [charge])
    [own], [other] = (loop.run(Model(CHARGE), thread=each) for each in threads)
    assert own.text == "Charged ann's card" and site.ledger.entries == ["A-17"]
    assert "nothing new was done" in other.text and "ann's" not in other.text


@loops([*SYNC, "langchain.Node"])
def test_one_conversations_429_holds_no_other(kind, site):
    def search(topic: str) -> str:
        """Search the web."""
        site.ledger.add(topic)
        if len(site.ledger.entries) == 1:
            error = urllib.error.HTTPError("http://search.test", 429, "Slow", {}, io.BytesIO())
            raise kind.heard_error("Too many requests") from error
        return "Found"

    loop = kind(site.folder, site.gateway(), [search])
    loop.run(Model(SEARCH), thread="A")
    assert [each.text for each in loop.run(Model(SEARCH), thread="B")] == ["Found"]


@embedded_and_served
@loops(SYNC)
def test_a_model_that_retries_after_an_error_does_not_repeat_the_effect(kind, site):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        site.ledger.add(order)
        raise kind.heard_error("Something went wrong further on. Try again.")

    _, again = kind(site.folder, site.gateway(), [charge]).run(Model(CHARGE, CHARGE))
    assert "may have taken effect" in again.text and "wal-gateway" not in again.text
    assert site.ledger.entries == ["A-17"]


@loops(SYNC + ASYNC)
@pytest.mark.parametrize("decorated", [False, True])
def test_no_effect_frees_the_call_and_its_key(kind, site, decorated):
    site.policy(KEYED)
    gateway, tries = site.gateway(), []

    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        tries.append(amount)
        if len(tries) < 3:
            raise kind.heard_error("The card was declined.") from NoEffect()
        site.ledger.add(amount)
        return "Receipt"

    loop = kind(site.folder, gateway, [gateway.tool(kind.shaped(charge)) if decorated else charge])
    loop.run(Model(CHARGE, CHARGE, ("charge", {"order": "A-17", "amount": 19})))
    assert tries == [20, 20, 19] and site.ledger.entries == [19]


@loops([*SYNC, "langchain.Node"])
def test_no_effect_may_be_raised_itself(kind, site):
    def charge(order: str, amount: int) -> str:
        """Charge a card."""
        raise NoEffect("The card was declined.")

    gateway = site.gateway()
    with contextlib.suppress(NoEffect):
        kind(site.folder, gateway, [charge]).run(Model(CHARGE))
    assert [each.outcome for each in gateway.actions()] == ["not_applied"]


@loops(SYNC)
def test_arguments_that_were_turned_away_hold_nothing(kind, site, charge):
    bad, gateway = ("charge", {"order": "A-17", "amount": "lots"}), site.gateway()
    first, second = kind(site.folder, gateway, [charge]).run(Model(bad, bad))
    assert first.text == second.text and not any(each.outcome for each in gateway.actions())


@embedded_and_served
@loops(SYNC)
def test_a_reworded_retry_after_a_kill_is_held_in_its_own_thread(kind, site):
    def serve(calls, thread, dies=False):
        def refund(order: int, note: str) -> str:
            """Refund an order."""
            site.ledger.add(order)
            return die() if dies else "Refunded"

        model = Model(*[("refund", {"order": order, "note": note}) for order, note in calls])
        loop = kind(site.folder, site.gateway(), [refund])
        # Otherwise a checkpoint would make the call again word for word.
        loop.durability = "exit"
        return loop.run(model, thread=thread)

    site.crash(lambda: serve([(17, "Refund for order 17")], "A", dies=True))
    held, other = serve([(17, "Refunding #17"), (18, "Refunding #18")], "A")
    assert "apart from their free text" in held.text and other.text == "Refunded"
    assert site.ledger.entries == [17, 18]


@loops(["openai_agents.SyncTools", "pydantic_ai.SyncTools"])
def test_a_nameless_conversation_that_is_saved_and_resumed_keeps_its_request(kind, site):
    site.policy(ASK)

    def close_account(context: kind.context) -> str:
        """Close the user's account."""
        return "Closed"

    loop = kind(site.folder, site.gateway(), [close_account])
    [heard] = loop.run(Model(("close_account", {})), thread=None, person=[True].pop)
    assert heard.text == "Closed" and len(loop.gateway.actions()) == 1


@pytest.mark.parametrize("site", ["served"], indirect=True)
@loops(SYNC)
def test_with_an_agents_token_each_turn_enters_the_tokens_run(kind, site, charge):
    site.operator()  # starts the service
    token = issue(site, "agent", principals=["ann"], run="job-1")
    with contextlib.closing(Gateway.connect(site._url, token)) as gateway:
        for thread in ("A", "B", None):
            kind(site.folder, gateway, [charge]).run(Model(CHARGE), thread=thread)
    assert [each.run_id for each in site.operator().actions()] == ["job-1"] * 3
    assert [each["ending"] for each in site.records("run.left")] == ["finished"] * 3


@loops([*SYNC, "claude.InProcess"])
def test_a_model_is_not_told_by_another_call_of_the_same_message(kind, site, guest_login):
    site.policy("rules: [{id: all, allow: '*'}]")
    site.crash(
        lambda: kind(site.folder, site.gateway(), [guest_login]).run(
            ending_in(die, LOGIN), thread="A"
        )
    )
    loop = kind(site.folder, site.gateway(), [guest_login])

    loop.run(Model([LOGIN, LOGIN]), thread="B")
    assert len(site.ledger.entries) == 1
    loop.run(Model([LOGIN, LOGIN], LOGIN), thread="C")
    assert len(site.ledger.entries) == 2
