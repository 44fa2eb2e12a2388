"""What each page says, and what each answer does."""

import hashlib
import html
import re

import pytest
from console.visiting import RULES, Agent, leave_a_crash, words
from support import cli, wait_for

from wal_gateway import ApprovalRequired, Denied


def links(response, prefix):
    return [html.unescape(each) for each in re.findall(f'href="({prefix}[^"]*)"', response.text)]


def pager(response, label):
    found = re.search(f'href="([^"]*)">{label}</a>', response.text)
    return found and html.unescape(found[1])


def test_a_refused_answer_changes_nothing_and_keeps_what_was_typed(site, console):
    crashed = leave_a_crash(site)
    agent = Agent(site)
    waiting, own = agent.ask(), agent.ask(60, principal="olga")
    visitor = console.visitor()
    for action, verb, fields, cause in (
        (waiting, "approve", {"reason": " "}, "Give a reason"),
        (waiting, "approve", {"reason": "x" * 2001}, "2,000 characters"),
        (waiting, "approve", {"version": "old"}, "has changed since you saw it"),
        (waiting, "", {}, "what to do"),
        (waiting, "applied", {}, "cannot be resolved"),
        (own, "approve", {}, "wants a second person"),
        (crashed, "applied", {"result": "R7"}, "double quotes"),
        (crashed, "applied", {"result": "[" * 5000}, "cannot be read as JSON"),
        (crashed, "not_applied", {"result": "1"}, "has no result"),
    ):
        reply = visitor.answer(action, verb, **fields)
        assert re.search(f"Your answer was not recorded.*{cause}", words(reply, 409)), cause
    assert 'value="checked"' in reply.text
    assert "256 KiB" in words(visitor.answer(waiting, "approve", reason="x" * 300_000), 413)
    assert site.records("approval.decided") == site.records("recovery.resolved") == []


def test_each_answer_is_recorded_as_given(site, console):
    crashed = leave_a_crash(site)
    agent = Agent(site)
    action = agent.ask()
    with agent.run(), pytest.raises(ZeroDivisionError):
        agent.broken()
    failed = site.records("tool.intent")[-1]["seq"]
    visitor = console.visitor()

    assert "Take the approval back" in words(visitor.answer(action, "approve"))
    assert "Rejected" in words(visitor.answer(action, "reject"))
    assert "No effect" in words(visitor.answer(crashed, "not_applied"))
    assert "division by zero" in visitor.read(f"/actions/{failed}")
    assert "applied, says olga" in words(visitor.answer(failed, "applied"))
    assert [r["verdict"] for r in site.records("recovery.resolved")] == ["not_applied", "applied"]


def test_a_request_that_expired_under_its_page_is_not_approved(site, console):
    action = Agent(site).ask()
    visitor = console.visitor()
    form = visitor.form_of(action, "approve")
    site.pass_time(400 * 86400)
    assert "has expired" in words(visitor.post(f"/actions/{action}", data=form), 409)
    assert links(visitor.get("/"), "/actions/") == []


def test_a_decision_is_explained_by_the_policy_of_its_day(site, console):
    action = Agent(site).ask()
    site.policy(RULES.replace("> 10  # the wording of the day", "> 999"))
    site.gateway().tool("send")(lambda: None)()
    page = console.visitor().read(f"/actions/{action}")
    assert "The rule check-first asked for approval." in page
    assert "the wording of the day" in page and "> 999" not in page
    assert "stays within this limit" in page


def test_a_comment_at_the_margin_does_not_cut_a_rule_short(site, console):
    agent = Agent(site)
    site.policy(RULES.replace("    when:", "#    when: args.amount > 5\n    when:"))
    action = agent.ask()
    assert "when: args.amount > 10" in console.visitor().read(f"/cards/{action}")


def test_arguments_that_a_card_cannot_show_are_not_approved_from_it(site, console):
    agent = Agent(site)
    large, huge = agent.ask(note="x" * 9000 + "END"), agent.ask(note="x" * 300_000 + "\u202eEND")
    visitor = console.visitor()
    for action in (large, huge):
        assert re.search(r'value="approve"[^>]* disabled', visitor.get(f"/cards/{action}").text)
    assert "xEND" in visitor.read(f"/actions/{large}")
    assert "too large for a page" in visitor.read(f"/actions/{huge}")
    assert "x\\u202eEND" in visitor.get(f"/actions/{huge}/values").text


def test_a_long_inbox_a_long_run_and_many_runs_come_in_pages(site, console):
    agent = Agent(site)
    asked = [agent.ask(20 + number) for number in range(55)]
    with agent.run("long") as run:
        run.add_context("early", "poison")
        for number in range(205):
            agent.send(number)
    sent = [record["seq"] for record in site.records("tool.intent")[55:]]
    visitor = console.visitor()

    def through_pages(path, label, prefix):
        found = []
        while path:
            page = visitor.get(path)
            found, path = found + links(page, prefix), pager(page, label)
        return found

    assert through_pages("/", "Newer", "/actions/") == [f"/actions/{id}" for id in asked]
    assert through_pages("/run?id=long", "Later", "/actions/") == [f"/actions/{id}" for id in sent]
    assert len(set(through_pages("/runs?tool=transfer", "Older", r"/run\?"))) == 55
    assert len(set(through_pages("/events", "Older", "/actions/"))) == 260
    assert "early untrusted" in visitor.read(f"/actions/{sent[-1]}")


def test_runs_are_found_by_principal_tool_state_and_time(site, console):
    leave_a_crash(site)
    agent = Agent(site)
    agent.gateway.recover()
    with agent.run("mailer", principal="Support:Ann"):
        agent.send("x")
        with agent.run("child"), pytest.raises(Denied):
            agent.wipe()
    with agent.run("payer", principal="finance:al"), pytest.raises(ApprovalRequired):
        agent.transfer(50)
    visitor = console.visitor()

    def found(**search):
        return [url[8:] for url in links(visitor.get("/runs", params=search), r"/run\?")]

    assert found() == ["payer", "child", "mailer", "doomed"]
    assert found(principal=" support:* ") == ["child", "mailer"]
    assert found(tool="SEND") == ["mailer"]
    assert found(state="cut_off") == found(state="quarantined") == ["doomed"]
    assert found(state="awaiting_approval") == ["payer"]
    assert found(tool="wipe", state="denied") == ["child"]
    assert found(tool="send", state="denied") == found(principal="' OR 1 --") == []
    assert found(until="2001-01-01T00:00") == found(since="2999-01-01") == []
    assert len(found(since="0001-01-01T00:00", until="9999-01-01")) == 4
    assert "Child run for Support:Ann" in visitor.read("/run", id="mailer")
    site.operator().reject(site.records("tool.intent")[-1]["seq"], by="ann")
    assert found(state="awaiting_approval") == []


def test_find_takes_an_action_a_run_a_context_id_or_a_hash(site, console):
    agent = Agent(site)
    with agent.run("../a b?&#") as run:
        run.add_context("memo", "poison")
        agent.send("eve")
    action = site.records("tool.intent")[0]["seq"]
    visitor = console.visitor()
    digest = hashlib.sha256(b"poison").hexdigest()
    for text in (f" #{action} ", "../a b?&#", "memo", f"{digest.upper()}  memo.txt"):
        assert "mail/eve" in visitor.read("/find", q=text), text
    assert "Nothing in this log" in visitor.read("/find", 404, q="mem")
    assert "Nothing in this log" in visitor.read("/find?q=%00", 404)
    with agent.run(str(action)):
        pass
    assert "2 matches" in visitor.read("/find", q=action)


def test_a_tools_result_is_followed_into_every_run_that_read_it(site, console):
    agent = Agent(site)
    for number in range(12):
        with agent.run(f"reader-{number}"):
            agent.fetch("poisoned" if number else "harmless")
            agent.send(number)
    visitor = console.visitor()
    last = visitor.get(f"/actions/{site.records('tool.intent')[-1]['seq']}")
    first = visitor.get(links(last, "/content/")[0])
    assert re.findall(r"mail/(\d+)", words(first)) == [str(number) for number in range(1, 12)]


def test_health_shows_calls_limits_a_stale_policy_and_the_checkpoint(site, console):
    agent = Agent(site)
    with agent.run("payer"):
        with pytest.raises(ApprovalRequired) as asked:
            agent.transfer(250)
        site.operator().approve(asked.value.action_id, by="ann")
        agent.transfer(250)
    with agent.run(), pytest.raises(Denied):
        agent.wipe()
    visitor = console.visitor()
    for span in ("hour", "day", "month"):
        page = visitor.read("/health", span=span)
        assert all(each in page for each in ("Calls 2 ", "Denials 1 ", "250 of 1,000", "None yet"))
    assert "is stale" not in page

    cli("checkpoint", "--log", site.log)
    site.policy("rules: [{id: oops, alow: x}]")

    def call_and_look():
        with agent.run():
            agent.fetch("x")
        return site.records("policy.stale")

    wait_for(call_and_look)
    page = visitor.read("/health")
    assert "A policy is stale" in page and "alow" in page and "Signed" in page


def test_a_bad_address_gets_a_page_that_says_so(site, console):
    Agent(site).gateway.recover()
    visitor = console.visitor()
    assert "No runs yet" in visitor.read("/runs")
    for path, status in {
        "/nowhere": 404,
        "/static/../app.py": 404,
        "/actions/1": 404,
        "/actions/1/values": 404,
        "/actions/0": 400,
        "/actions/x": 400,
        f"/actions/{'9' * 5000}": 400,
        "/content/1": 404,
        "/run": 404,
        "/run?id=%00%ff": 404,
        "/runs?state=asleep": 400,
        "/actions?state=asleep": 400,
        "/actions.csv?decision=maybe": 400,
        "/content/1?page=99999999999": 400,
        "/runs?since=yesterday": 400,
        f"/runs?tool={'*' * 2000}": 400,
        "/health?span=year": 400,
        "/?after=-1": 400,
    }.items():
        assert "Go to the inbox" in visitor.read(path, status), path


def test_the_inbox_works_while_a_long_log_is_indexed(site, console, monkeypatch):
    from wal_gateway.console import indexer

    action, go_on, open_index = Agent(site).ask(), site.folder / "go-on", indexer.open_index

    def open_slowly(*arguments):
        wait_for(go_on.exists, 120)
        return open_index(*arguments)

    monkeypatch.setattr(indexer, "open_index", open_slowly)
    monkeypatch.setattr(indexer, "_FEW_RECORDS", 0)
    visitor = console.visitor()
    assert "Indexing the log" in visitor.read("/runs", 503)
    assert "still being indexed" in visitor.read("/")
    assert "Approved" in words(visitor.answer(action, "approve"))
    go_on.touch()
    wait_for(lambda: visitor.get("/runs").status_code == 200)


def test_values_keep_their_types():
    import datetime
    import decimal

    markup = pytest.importorskip("wal_gateway.console.markup")
    from wal_gateway.records.values import to_tree

    alike = [1, 1.0, "1", True, "true", None, "null", b"1", "MQ==", [1], (1,), {1}, "[1]", [], {}]
    alike += [{1: 1}, {"1": 1}, {"$": "secret"}, decimal.Decimal(1), datetime.timedelta(1), ""]
    alike += [2**80, str(2**80), 10**5000, "\n", "\\n", "\u200b", "U+200B", "\ud800", " ", "\xa0"]
    shown = [markup.value(to_tree(value)) for value in alike]
    assert len(set(shown)) == len(alike)
    assert all(each.isascii() and each.isprintable() for each in shown)


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("https://\u0430\u0440\u0440\u04cf\u0435.com/", 5),
        ("g\u0585\u0585gle.com", 2),
        ("\u0261oogle.com", 1),
        ("\u043e\u0442\u0447\u0451\u0442.pdf", 0),
        ("to \u0441\u0435\u0440\u0430 and Jos\xe9", 0),
    ],
)
def test_a_forged_address_is_marked_and_a_foreign_word_is_not(text, marked):
    markup = pytest.importorskip("wal_gateway.console.markup")
    assert markup.text(text).count('class="alike"') == marked
