"""The observing commands. Those that only print run in this process, which saves its start-up."""

import json
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sample_agent import Agent, archived, events_in, last_action
from services import ServedSite, issue

from wal_gateway.cli import main


@pytest.fixture
def command(capfd, monkeypatch):
    def run(site, *arguments, expect=0):
        monkeypatch.setenv("WAL_GATEWAY_LOG", str(site.log))
        if isinstance(site, ServedSite):
            monkeypatch.setenv("WAL_GATEWAY_LOG", site._url)
            monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(site, "operator", name="olga"))
        elif site.keys:
            monkeypatch.setenv("WAL_GATEWAY_KEYS", str(site.keys))
        monkeypatch.setattr(sys, "argv", ["wal-gateway", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capfd.readouterr()
        assert ending.value.code == expect, printed
        assert "Traceback" not in printed.err, printed.err
        return printed

    return run


def test_every_command_answers_wherever_the_log_is(any_site, command):
    Agent(any_site).do_everything()

    def answer(*arguments):
        return json.loads(command(any_site, *arguments, "--json").out)

    lines = command(any_site, "events", "--after", 3).out.splitlines()
    assert len(lines) > 20
    assert list(map(json.loads, lines)) == events_in(any_site)[3 : 3 + len(lines)]
    assert '"tool":"wipe"' in command(any_site, "events", "--show-names").out
    assert len(command(any_site, "tail", "--no-follow", "-n", 4).out.splitlines()) == 4
    outcomes = {"allowed": 3, "approval_required": 1, "denied": 1}
    assert answer("metrics")["policy_outcomes"] == answer("replay")["policy_outcomes"] == outcomes
    families = text_string_to_metric_families(command(any_site, "metrics", "--prometheus").out)
    assert {f.name: f.samples[0].value for f in families}["wal_gateway_open_approvals"] == 1
    assert [node["type"] for node in answer("tree", "ticket-1")["nodes"]].count("action") == 5
    assert answer("trace", "--id", "mail-1")["totals"]["actions"] == 5
    assert answer("trace", "--action", last_action(any_site))["action"]["tool"] == "transfer"
    session = answer("replay")["timelines"][0]["session_id"]
    assert "ticket-1" in command(any_site, "pseudonym", session).out


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["events", "--follow"], ["tail", "--show-names"]])
def test_following_shows_new_events_until_ctrl_c(site, arguments):
    agent = Agent(site)
    agent.fetch("before")
    with subprocess.Popen(
        [sys.executable, "-m", "wal_gateway", *arguments, "--log", site.log],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background would otherwise hand on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as following:
        try:
            before = [following.stdout.readline() for _ in site.records()]
            agent.send("bob")
            after = [following.stdout.readline() for _ in site.records()[len(before) :]]
            following.send_signal(signal.SIGINT)
            assert (following.stdout.read(), following.wait()) == ("", 0)
        finally:
            following.kill()
    assert "tool_proposal" in after[0] and "succeeded" in after[-1]


def test_missing_events_are_mentioned_apart_from_the_stream(site, command):
    agent = Agent(site)
    with agent.gateway:
        agent.fetch("home")
    with archived(site) as through:
        printed = command(site, "events")
        assert f"Events 1 to {through} are not here" in command(site, "replay").out
    assert f"Events 1 to {through} are missing" in printed.err
    assert list(map(json.loads, printed.out.splitlines())) == events_in(site)[through:]


def test_an_agents_text_stays_text(site, command):
    agent, trick = Agent(site), "a\x1b[2J\nforged\u202e"
    with agent.run("ticket-1") as run:
        run.add_context("mail", "Hello")
        agent.send(trick)
        agent.fetch("home")
    questions = [("tree", "ticket-1"), ("trace", "--id", "mail")]
    for arguments in [*questions, ("trace", "--action", last_action(site))]:
        printed = command(site, *arguments).out
        assert "forged" in printed
        assert "\x1b" not in printed and "\nforged" not in printed and "\u202e" not in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trace"], "Give one of --id"),
        (["trace", "--id", "a", "--action", 3], "Give one of --id"),
        (["trace", "--hash", "abc"], "64 hexadecimal digits"),
        (["trace", "--file", "absent.txt"], "absent.txt cannot be read"),
        (["trace", "--action", 1], "no action 1"),
        (["trace", "--action", 10**30], "whole number"),
        (["tree", "absent"], "no run 'absent'"),
        (["tree", "\udcff"], "no run"),
        (["events", "--after", -1], "--after"),
        (["events", "--after", 10**30], "whole number"),
        (["events", "--log", "absent"], "There is no log"),
        (["metrics", "--json", "--prometheus"], "not both"),
        (["replay", "wal", "--log", "wal"], "not both"),
        (["replay", "policy.yaml"], "policy.yaml, line 1: it is not JSON"),
        (["replay", "--max-events", 3], "--max-events raises"),
    ],
)
def test_a_bad_command_says_why(site, command, monkeypatch, arguments, message):
    Agent(site).fetch("home")
    monkeypatch.chdir(site.folder)
    assert message in command(site, *arguments, expect=2).err
    assert not (site.folder / "absent").exists()
