"""In Chromium, a person learns whether their answer counted, and keeps what they typed."""

import contextlib
import random
import re

import pytest
from console.test_browser import expect, press
from console.test_inbox import unknown_actions
from console.visiting import RULES, Agent, Visitor, leave_a_crash, words
from postgres_server import shared_server
from services import Replica, issue, require_service
from sites import Site
from support import cli

from wal_gateway import Denied


def card_of(page, action):
    return page.locator(f'.case[data-id="{action}"]')


def sign_in(page, site, replica, name="olga"):
    token = issue(site, "operator", name=name)
    page.goto(f"{replica.url}/console/")
    page.get_by_label("token").fill(token)
    press(page, "Sign in")


def stop_polling(page):
    """As for someone who presses a button before their page has heard the news."""
    page.route("**/pulse?*", lambda route: route.abort())


def test_a_late_rejection_names_the_approver_and_offers_to_take_it_back(site, console, page):
    action = Agent(site).ask()
    stop_polling(page)
    page.goto(console.start())
    card = card_of(page, action)
    card.get_by_label("Reason").fill("The invoice is forged")
    site.operator().approve(action, by="ann")
    press(card, "Reject")

    expect(card).to_contain_text(re.compile("not recorded.*ann has approved it already"))
    assert site.operator().action(action).disposition == "approved"
    press(card, "Take the approval back")
    expect(card).to_contain_text("Your answer was recorded.")
    assert re.search(
        "olga gave a reason: The invoice is forged", cli("show", action, "--log", site.log).stdout
    )
    assert site.operator().action(action).disposition == "rejected"


def test_text_and_scroll_position_outlast_another_answer_and_a_reload(site, console, page):
    agent = Agent(site)
    *_, first, second = (agent.ask(20 + number) for number in range(4))
    page.goto(console.start())
    card_of(page, second).get_by_label("Reason").fill("Still thinking")
    card_of(page, first).get_by_label("Reason").fill("Fine")
    card_of(page, first).get_by_role("button", name="Approve").scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    press(card_of(page, first), "Approve")

    expect(card_of(page, first)).to_contain_text("Your answer was recorded.")
    assert page.evaluate("scrollY") == scrolled > 0
    expect(card_of(page, second).get_by_label("Reason")).to_have_value("Still thinking")
    page.reload()
    expect(card_of(page, second).get_by_label("Reason")).to_have_value("Still thinking")


def test_an_ended_session_and_an_unwritable_log_are_said_and_lose_nothing(site, replica, page):
    action = Agent(site).ask()
    sign_in(page, site, replica.start())
    card = card_of(page, action)
    card.get_by_label("Reason").fill("The invoice is ours")
    cookies = page.context.cookies()
    page.context.clear_cookies()
    press(card, "Approve")
    expect(card).to_contain_text("Your answer was not recorded. Your session has ended.")

    page.context.add_cookies(cookies)
    away = site.log.rename(site.folder / "away")
    press(card, "Approve")
    expect(card).to_contain_text("Your answer was not confirmed.")
    away.rename(site.log)
    assert site.records("approval.decided") == []
    expect(card.get_by_label("Reason")).to_have_value("The invoice is ours")
    press(card, "Approve")
    expect(card).to_contain_text("Your answer was recorded.")


def test_an_answer_whose_reply_was_lost_is_sent_again_and_recorded_once(site, console, page):
    action = Agent(site).ask()
    stop_polling(page)
    page.goto(console.start())
    page.route(f"**/actions/{action}", lambda route: (route.fetch(), route.abort()), times=1)
    card = card_of(page, action)
    card.get_by_label("Reason").fill("Fine")
    for told in ("Your answer was not confirmed.", "Your answer was recorded."):
        press(card, "Approve")
        expect(card).to_contain_text(told)
        assert len(site.records("approval.decided")) == 1


def test_the_last_card_stays_usable_when_an_older_action_comes_back(site, console, page):
    agent = Agent(site)

    def fail():
        with agent.run("ticket"), contextlib.suppress(Exception):
            agent.broken()

    fail()
    asked = [agent.ask(20 + number) for number in range(21)]
    page.goto(console.start())
    expect(page.locator(".inbox-count")).to_contain_text("Showing 20 of 21")
    fail()  # the failure has now held a repeat
    expect(page.locator(".inbox-count")).to_contain_text("Showing 21 of 22")
    card = card_of(page, asked[19])
    card.get_by_label("Reason").fill("Fine")
    press(card, "Approve")
    expect(card).to_contain_text("Your answer was recorded.")


def test_a_page_with_text_in_its_form_says_that_the_call_ran(site, console, page):
    agent = Agent(site)
    action = agent.ask()
    site.operator().approve(action, by="ann")
    page.goto(console.start())
    page.goto(f"{console.url}/actions/{action}")
    page.get_by_label("Reason").fill("Wait")
    with agent.run(site.operator().action(action).run_id, principal="bob"):
        agent.transfer(50)

    expect(page.locator(".answer")).to_contain_text("The call ran, and succeeded.")
    assert "has not been made" not in page.locator("main").inner_text()
    expect(page.get_by_label("Reason")).to_have_value("Wait")
    expect(page.get_by_role("button", name="Take the approval back")).to_be_disabled()


def test_all_are_ticked_and_resolved(site, console, page):
    unknown_actions(site, Agent(site), 3)
    page.goto(console.start())
    page.get_by_role("link", name="Resolve several at once").click()
    page.get_by_label("Tick all").check()
    page.get_by_label("Reason").fill("The bank has them")
    press(page, "They took effect")
    expect(page.locator("main")).to_contain_text("recorded for 3 actions")
    assert [each["verdict"] for each in site.records("recovery.resolved")] == ["applied"] * 3


@pytest.fixture
def postgres_site(request, tmp_path):
    require_service()
    site = Site(tmp_path, shared_server(request.config).url())
    yield site
    site.close()


# Each browser works through its own page, with its own handlers, while the other does the same.
CLEAR_INBOX = """async ([name, verbs]) => {
  const told = {}, pause = () => new Promise((go) => setTimeout(go, 10));
  while (document.getElementById("nothing").hidden || document.title.startsWith("(")) {
    const form = document.querySelector(".case:not(.gone) .answer:not([data-fate])");
    if (form) {
      const verb = verbs[form.dataset.id];
      form.elements.reason.value = `${name} would ${verb}`;
      form.querySelector(`button[value=${verb}]`).click();
      while (form.ariaBusy) await pause();
      told[form.dataset.id] = form.querySelector(".fate").textContent;
    }
    await pause();
  }
  return told;
}"""


@pytest.mark.extended
def test_two_browsers_on_two_replicas_clear_one_inbox(postgres_site, browser):
    site, chance = postgres_site, random.Random(60)
    agent = Agent(site)
    asked = [agent.ask(20 + number) for number in range(60)]
    verbs, pages = {}, {}
    with contextlib.ExitStack() as stack:
        for name in ("olga", "ann"):
            verbs[name] = {str(action): chance.choice(["approve", "reject"]) for action in asked}
            pages[name] = stack.enter_context(browser.new_context()).new_page()
            sign_in(pages[name], site, Replica(site, "--lease", "10m").start(), name)
            expect(pages[name].get_by_role("article")).to_have_count(20)
            # Neither hears of the other's answer to the first request before giving their own.
            stop_polling(pages[name])
        for name, page in pages.items():
            start = f"given => {{ ({CLEAR_INBOX})(given).then((all) => (window.told = all)); }}"
            page.evaluate(start, [name, verbs[name]])
        for page in pages.values():
            page.unroute("**/pulse?*")
        told = {}
        for name, page in pages.items():
            expect(page).to_have_title(re.compile("^Inbox"), timeout=300_000)
            told[name] = page.evaluate(
                "async () => { while (!window.told) await new Promise((go) => setTimeout(go, 20));"
                " return window.told; }"
            )

    records = site.records("approval.decided")
    assert sorted(each["action_id"] for each in records) == asked
    refusals = 0
    for record in records:
        action, by = str(record["action_id"]), record["by"]
        assert record["answer"].startswith(verbs[by][action])
        assert told[by][action].strip() == "Your answer was recorded."
        (other,) = told.keys() - {by}
        if action in told[other]:
            refusals += 1
            assert re.search(f"not recorded.*{by} has {record['answer']} it", told[other][action])
    assert refusals > 0


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["site", "postgres_site"])
def test_both_roles_use_the_pages_with_an_archive_on_s3(request, bucket, kind):
    require_service()
    site = request.getfixturevalue(kind)
    agent = Agent(site)
    with agent.run("ticket", principal="bob"):
        agent.fetch("the villa")
    done = site.records("tool.intent")[0]["seq"]
    site.operator().reject(agent.ask(), by="ann", reason="a forged invoice")
    first, second = unknown_actions(site, agent, 2)
    agent.gateway.close()
    log = ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]
    # An S3 client that this process had opened would not work in a forked service.
    cli("archive", "--older-than", "0s", "--to", f"{bucket}/{site.folder.name}", *log, process=True)
    waiting, replica = Agent(site).ask(), Replica(site, "--lease", "10m").start()
    operator = Visitor.of_service(site, replica, "operator")
    observer = Visitor.of_service(site, replica, "observer")

    for path, for_operator, for_observer in (
        ("/", "a forged invoice", "Needs approval"),
        ("/?section=unresolved", "What is in doubt", "Showing 2 of 2"),
        (f"/actions/{done}", "text of the villa", "Tool result"),
        ("/events", "Showing events 1 to", "Showing events 1 to"),
        ("/health", "0 of 1,000", "Outcome unknown 2"),
    ):
        assert for_operator in operator.read(path), path
        page = observer.read(path)
        assert for_observer in page and not re.search("villa|forged|bob|daily", page), path
    assert "Showing 2 of 2" in operator.read("/resolve")
    for action, verb in ((waiting, "approve"), (first, "applied"), (second, "not_applied")):
        assert "Your answer was recorded" in words(operator.answer(action, verb))


def ask_two_people(site):
    agent = Agent(site)
    site.policy(RULES.replace("self_approval: false", "approvals: 2"))
    gateway = site.gateway()
    agent.run, agent.transfer = gateway.run, gateway.tool("transfer")(lambda amount: None)
    return agent.ask()


def test_a_card_rejects_with_a_message_that_the_model_gets(site, console, page):
    agent = Agent(site)
    action = agent.ask()
    page.goto(console.start())
    card = card_of(page, action)
    card.get_by_label("Reason").fill("Third claim")
    card.get_by_label("Message for the agent").fill("Offer a voucher")
    press(card, "Approve")
    expect(card).to_contain_text(re.compile("not recorded.*only a rejection carries a message"))
    press(card, "Reject")

    expect(card).to_contain_text("Your answer was recorded.")
    run = agent.run(site.operator().action(action).run_id, principal="bob")
    with run, pytest.raises(Denied) as denied:
        agent.transfer(50)
    assert "Offer a voucher" in denied.value.for_model
    assert "Third claim" not in denied.value.for_model


def test_an_unconfirmed_answer_can_be_sent_again_after_the_page_has_heard_of_it(
    site, console, page
):
    action = Agent(site).ask()
    page.goto(console.start())
    page.route(f"**/actions/{action}", lambda route: (route.fetch(), route.abort()), times=1)
    card = card_of(page, action)
    card.get_by_label("Reason").fill("Fine")
    press(card, "Approve")
    expect(card).to_contain_text(re.compile("not confirmed.*olga has approved it", re.S))
    approve = card.get_by_role("button", name="Approve", exact=True)
    assert approve.is_enabled()
    approve.click()

    expect(card).to_contain_text("Your answer was recorded.")
    expect(approve).to_be_disabled()
    assert len(site.records("approval.decided")) == 1


def test_an_open_card_counts_the_approvals_as_they_come(site, console, page):
    action = ask_two_people(site)
    page.goto(console.start())
    card = card_of(page, action)
    assert "needs the approval of 2 people" in card.inner_text()
    expect(card).to_contain_text("has 0 of 2 approvals")
    site.operator().approve(action, by="ann")
    expect(card).to_contain_text("has 1 of 2 approvals")
    card.get_by_label("Reason").fill("Fine")
    press(card, "Approve")
    expect(card).to_contain_text("has 2 of 2 approvals")


@pytest.mark.parametrize("is_seconded", [False, True])
def test_a_first_approval_is_called_recorded_only_if_all_of_it_is(site, console, is_seconded):
    action = ask_two_people(site)
    visitor = console.visitor()
    form = visitor.form_of(action, "approve", reply="json")

    def fate(**changed):
        return visitor.post(f"/actions/{action}", data=form | changed).json()["fate"]

    assert fate() == "recorded"
    if is_seconded:
        site.operator().approve(action, by="ann")
    assert (fate(), fate(reason="On second thoughts")) == ("recorded", "refused")
    assert len(site.records("approval.endorsed")) == 1
    site.operator().reject(action, by="ann")
    assert fate() == "refused"


def test_without_scripts_a_message_that_was_not_recorded_is_shown(site, console):
    action = Agent(site).ask()
    visitor = console.visitor()
    form = visitor.form_of(action, "reject", message="Offer a voucher")
    site.operator().reject(action, by="ann")
    assert "Offer a voucher" in words(visitor.post(f"/actions/{action}", data=form), 409)
    visitor.cookies.clear()
    assert "Offer a voucher" in visitor.post(f"/actions/{action}", data=form).text


def test_the_list_of_runs_marks_an_action_without_an_outcome(site, console):
    leave_a_crash(site)
    assert "1 action 1 without outcome" in console.visitor().read("/runs")
