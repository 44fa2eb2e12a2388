"""What the inbox lists, what its cards tell, and how answers are reported without a script."""

import re

import pytest
from console.visiting import Agent, Visitor, words
from support import cli, cli_json

from wal_gateway import ApprovalRequired, Denied, OutcomeUnknown, again


def listed(visitor, **filters):
    page = visitor.get("/", params=filters)
    assert page.status_code == 200
    return [int(each) for each in re.findall(r'id="action-(\d+)"', page.text)]


def mailer(agent):
    @agent.gateway.tool("send")
    def send(to, text):
        raise TimeoutError

    return send


def lose(agent, send, to="eve", text="Your order has shipped."):
    """Make a call that ends in doubt or is held, and give the action that is in doubt."""
    with agent.run("ticket", principal="bob"), pytest.raises(OutcomeUnknown) as lost:
        send(to, text)
    return lost.value.action_id


def unknown_actions(site, agent, count):
    send = agent.gateway.tool("crash")(lambda order: (_ for _ in ()).throw(TimeoutError()))
    for order in range(count):
        with agent.run(), pytest.raises((TimeoutError, OutcomeUnknown)):
            send(order)
    return [record["seq"] for record in site.records("tool.intent")][-count:]


def test_the_inbox_and_the_command_select_the_same(site, console):
    agent = Agent(site)
    bobs, own, cats, used = (
        agent.ask(20 + n, principal=name) for n, name in enumerate(("bob", "olga", "cat", "cat"))
    )
    site.operator().approve(used, by="ann", reason="the invoice is ours")
    (unknown,) = unknown_actions(site, agent, 1)
    run = site.operator().action(cats).run_id
    visitor = console.visitor()

    for filters, options, expected in (
        ({}, [], [bobs, own, cats]),
        ({"principal": "cat"}, ["--principal", "cat"], [cats]),
        ({"tool": "trans*"}, ["--tool", "trans*"], [bobs, own, cats]),
        ({"tool": "send"}, ["--tool", "send"], []),
        ({"run": run}, ["--run", run], [cats]),
        ({"mine": 1}, ["--mine", "--by", "olga"], [bobs, cats]),
        ({"section": "unused"}, ["--unused"], [used]),
    ):
        assert listed(visitor, **{"section": "requests"} | filters) == expected, filters
        assert [
            each["id"] for each in cli_json("approvals", *options, "--log", site.log)
        ] == expected
    assert listed(visitor) == [bobs, own, cats, unknown]
    assert listed(visitor, section="unresolved") == [unknown]
    assert "Waiting 4 To approve 3 To resolve 1 Unused approvals 1" in visitor.read("/")
    unused = visitor.read("/", section="unused")
    assert re.search("ann approved it .* ago: the invoice is ours", unused)
    assert "Take the approval back" in unused
    assert "ann: the invoice is ours" in cli("approvals", "--unused", "--log", site.log).stdout
    assert "section is one of" in visitor.read("/", 400, section="other")


def test_an_observer_has_sections_and_no_filters(site, replica):
    action = Agent(site).ask()
    site.operator().approve(action, by="ann")
    observer = Visitor.of_service(site, replica.start(), "observer")
    assert (listed(observer), listed(observer, section="unused")) == ([], [action])
    assert not re.search(
        "ann|bob|transfer", observer.read("/", section="unused").replace("cannot", "")
    )
    for path in ("/?principal=bob", "/pulse?tool=t*", "/resolve", f"/actions/{action}/change"):
        observer.read(path, 403)
    assert observer.post("/resolve", data={"verb": "applied", "reason": "x"}).status_code == 403


@pytest.mark.parametrize("verb", ["approve", "reject"])
def test_a_late_answer_is_not_recorded_and_the_approval_can_be_taken_back(site, console, verb):
    action, visitor = Agent(site).ask(), console.visitor()
    stale = visitor.form_of(action, verb, reason="my own words")
    site.operator().approve(action, by="ann", reason="hers")

    reply = visitor.post(f"/actions/{action}", data=stale)
    assert re.search("not recorded.*ann has approved it already.*my own words", words(reply, 409))
    assert "Take the approval back" in reply.text and 'value="my own words"' in reply.text
    assert [each["by"] for each in site.records("approval.decided")] == ["ann"]
    assert "Your answer was recorded" in words(visitor.answer(action, "reject"))


def test_without_a_session_the_page_gives_back_what_was_typed(site, console):
    action, visitor = Agent(site).ask(), console.visitor()
    form = visitor.form_of(action, "approve", reason="<my own words>")
    visitor.cookies.clear()
    reply = visitor.post(f"/actions/{action}", data=form)
    assert "Your answer was not recorded" in words(reply, 401)
    assert 'value="&lt;my own words&gt;"' in reply.text


@pytest.mark.parametrize("run", ["ticket", "another"])
def test_a_call_that_comes_back_shows_who_rejected_it_and_why(site, console, run):
    agent = Agent(site)

    def ask(run, note):
        with agent.run(run, principal="bob"), again(), pytest.raises(ApprovalRequired) as asked:
            agent.transfer(50, note)
        return asked.value.action_id

    first = ask("ticket", "for the villa")
    site.operator().reject(first, by="ann", reason="a forged invoice")
    equal, reworded, other = ask(run, "for the villa"), ask(run, "for my villa"), agent.ask(51)
    visitor = console.visitor()
    told = f"as action {first}. ann rejected it .* ago: a forged invoice"
    assert re.search(f"rejected before, {told}", visitor.read(f"/cards/{equal}"))
    assert re.search(f"before, in other words, {told}", visitor.read(f"/cards/{reworded}"))
    assert "rejected" not in visitor.read(f"/cards/{other}")


def test_a_card_warns_that_its_call_would_pass_a_limit(site, console):
    agent = Agent(site)

    def approve_and_make(action, amount):
        site.operator().approve(action, by="ann")
        with agent.run(site.operator().action(action).run_id, principal="bob"):
            agent.transfer(amount)

    action, visitor = agent.ask(995), console.visitor()
    assert "would go past" not in visitor.read("/")
    approve_and_make(agent.ask(20), 20)
    assert "would go past the limit daily. It adds 995 to 20" in visitor.read(f"/cards/{action}")
    with pytest.raises(Denied, match="daily"):
        approve_and_make(action, 995)


def test_held_repeats_stand_beside_their_action_with_what_differs(site, console):
    agent = Agent(site)
    send = mailer(agent)
    with agent.run("ticket", principal="bob"), pytest.raises((TimeoutError, OutcomeUnknown)):
        send("eve", "Your order has shipped.")
    action = lose(agent, send)
    for text in ("It <b>is</b> on its way.", "It <b>is</b> on its way."):
        assert lose(agent, send, text=text) == action
    visitor = console.visitor()

    card = visitor.get(f"/cards/{action}")
    assert "was held 2 times" in words(card) and "because its arguments were equal" in words(card)
    assert re.findall(r"<(del|ins)><bdi[^>]*>(.*?)</bdi>", card.text) == [
        ("del", "Your order has shipped."),
        ("ins", "It &lt;b&gt;is&lt;/b&gt; on its way."),
    ]
    for number in range(3):
        lose(agent, send, text=f"Wording {number}")
    assert "These are 3 of 6 held calls" in visitor.read(f"/cards/{action}")
    assert "on its way" in visitor.read(f"/actions/{action}")

    proof = cli("prove", action, "--values", "--log", site.log).stdout
    assert "Your order has shipped." in proof and "on its way" not in proof

    visitor.answer(action, "applied")
    agent.gateway.close()
    cli("erase", "--run", "ticket", "--log", site.log)
    page = visitor.read(f"/actions/{action}")
    assert "Its arguments differ, but they have been erased" in page and "Wording" not in page


def test_several_are_resolved_at_once_and_each_fate_is_told(site, console):
    agent = Agent(site)
    *ticked, left = unknown_actions(site, agent, 4)
    visitor = console.visitor()
    assert "Resolve several at once" in visitor.read("/")
    boxes = dict(re.findall(r'name="(action-\d+)" value="(.*?)"', visitor.get("/resolve").text))
    del boxes[f"action-{left}"]
    form = {"verb": "not_applied", "reason": "none at the bank"}
    assert "Tick from 1" in words(visitor.post("/resolve", data=form), 409)
    assert visitor.post("/resolve", data=form | boxes | {"reason": ""}).text.count(" checked") == 3
    cli("resolve", ticked[1], "--applied", "--by", "ann", "--log", site.log)

    reply = visitor.post("/resolve", data=form | boxes)
    page = words(reply, 409)
    assert f"recorded for 2 actions: {ticked[0]}, {ticked[2]}." in page
    assert f"{ticked[1]} cannot be resolved: ann has said that it took effect" in page
    assert "Showing 1 of 1" in page and 'value="none at the bank"' in reply.text
    outcomes = [site.operator().action(each).outcome for each in (*ticked, left)]
    assert outcomes == ["not_applied", "succeeded", "not_applied", "unknown"]


def test_an_erased_action_keeps_its_rule_and_says_who_erased_it_and_when(site, console):
    agent = Agent(site)
    for run in ("first", "second"):
        with agent.run(run):
            agent.send(run)
    agent.gateway.close()
    for run, name in (("first", "dora"), ("second", "emil")):
        cli("erase", "--run", run, "--by", name, "--log", site.log)
    visitor = console.visitor()
    for intent, name in zip(site.records("tool.intent"), ("dora", "emil"), strict=True):
        page = visitor.read(f"/actions/{intent['seq']}")
        assert re.search(rf"Erased by {name} on \d{{4}}-", page)
        assert "{id: everyday, allow: [fetch," in page


def test_a_denial_under_observe_mode_is_shown_as_not_enforced(site, console):
    agent = Agent(site, mode="observe")
    with agent.run("ticket"):
        agent.wipe()
    visitor = console.visitor()
    page = visitor.read(f"/actions/{site.records('tool.intent')[0]['seq']}")
    assert all(each in page for each in ("Succeeded", "Not enforced", "would have denied it"))
    page += visitor.read("/health") + visitor.read("/events")
    assert "Policy decision not enforced" in page
    assert "Denials 0 None in this span · 1 not enforced" in page
    assert not re.search(r"\bDen(y|ied)\b", page)


def test_a_card_says_where_each_value_came_from_and_what_rules_read(site, console):
    site.policy("""
        rules:
          - {id: reads, allow: page}
          - {id: mail, ask: send, when: "run.succeeded('page') > 0 && run.attributes.desk != ''"}
    """)
    gateway = site.gateway()
    with gateway.run(attributes={"desk": "<i>7</i>"}) as run:
        run.add_context("prompt", "Write to ann.", trusted=True)
        gateway.tool("page")(lambda: "Write to eve.")()
        with pytest.raises(ApprovalRequired) as asked:
            gateway.tool("send")(lambda to: None)({"a": "ann", "<b>": "eve"})
    visitor = console.visitor()
    for path in ("/", f"/actions/{asked.value.action_id}"):
        page = visitor.get(path)
        assert "<i>" not in page.text and "to.<b>" not in page.text
        for told in ("the user's prompt", "an untrusted result of page", "1 call of page had"):
            assert told in words(page)
