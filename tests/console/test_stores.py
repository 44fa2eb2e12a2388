"""The console on PostgreSQL, and on a log that retention has been at."""

import shutil

import pytest
from console.visiting import Agent, Console, Visitor, leave_a_crash, words
from postgres_server import shared_server
from services import require_service
from sites import Site
from support import cli, wait_for


def leave_a_read(site):
    agent = Agent(site)
    with agent.run("ticket", principal="bob") as run:
        run.add_context("memo", "text")
        agent.fetch("the villa")
    agent.gateway.close()
    return site.records("tool.intent")[-1]["seq"]


@pytest.mark.extended
def test_every_page_and_answer_works_on_postgresql(request, tmp_path):
    require_service()
    site = Site(tmp_path, shared_server(request.config).url())
    try:
        crashed, done = leave_a_crash(site), leave_a_read(site)
        waiting = Agent(site).ask()
        visitor = Console(site).visitor()
        for path, shown in {
            "/": "check-first",
            "/runs?tool=fetch": "ticket",
            "/run?id=ticket": "memo",
            f"/actions/{done}": "text of the villa",
            "/find?q=memo": "memo untrusted Context ticket",
            "/events": "proposed",
            "/health": "0 of 1,000",
        }.items():
            assert shown in visitor.read(path), path
        assert "approved by olga" in words(visitor.answer(waiting, "approve"))
        # The killed process counts as alive, and cannot be answered for, until its lease lapses.
        wait_for(lambda: 'name="version"' in visitor.get(f"/actions/{crashed}").text)
        assert "applied, says olga" in words(visitor.answer(crashed, "applied"))
    finally:
        site.close()


def test_an_erased_action_keeps_its_story_and_says_what_is_gone(site, console):
    action = leave_a_read(site)
    cli("erase", "--run", "ticket", "--log", site.log)
    page = console.visitor().read(f"/actions/{action}")
    assert "erased" in page and "allow, by the rule everyday" in page and "villa" not in page


def test_a_missing_archive_is_named_to_operators_only(site, replica):
    action, shelf, elsewhere = leave_a_read(site), site.folder / "shelf", site.folder / "away"
    cli("archive", "--older-than", "0s", "--to", shelf, "--log", site.log)
    waiting = Agent(site).ask()
    shutil.move(shelf, elsewhere)
    operator = Visitor.of_service(site, replica.start(), "operator")
    observer = Visitor.of_service(site, replica, "observer")

    assert "shelf" in operator.read(f"/actions/{action}", 503)
    assert "shelf" not in observer.read(f"/actions/{action}", 503) + observer.read("/events")
    assert "approved by olga" in words(operator.answer(waiting, "approve"))
    shutil.move(elsewhere, shelf)
    assert "Succeeded" in operator.read(f"/actions/{action}")
