"""The commands, against a service."""

import json

import pytest
from services import issue
from support import cli, cli_json

from wal_gateway import ApprovalRequired

RULES = """
rules:
  - {id: small, allow: pay, when: args.amount <= 10}
  - {id: big, ask: pay, when: args.amount > 10}
"""


@pytest.fixture
def history(site, connect):
    """The ids of a finished call, an unknown one and one that waits."""
    site.policy(RULES)
    gateway = connect()

    @gateway.tool
    def pay(amount):
        if amount == 2:
            raise TimeoutError
        return "paid"

    pay(1)
    for amount, error in ((2, TimeoutError), (50, ApprovalRequired)):
        with pytest.raises(error):
            pay(amount)
    return [action.id for action in gateway.actions()]


def test_reading_commands_print_the_same_as_on_the_folder(site, replica, history):
    env = {"WAL_GATEWAY_TOKEN": issue(site, "operator", name="olga")}
    for command, status in (
        (["log"], 0),
        (["show", history[0]], 0),
        (["approvals"], 0),
        (["tree", "mine"], 0),
        (["trace", "--action", history[1]], 0),
        (["policy", "explain", history[2]], 0),
        (["policy", "diff", "--policies", site.rules], 0),
    ):
        direct = cli(*command, "--log", site.log, expect=status).stdout
        assert direct
        assert cli(*command, "--log", replica.url, env=env, expect=status).stdout == direct
    readings = site.records("payload.read")
    assert {record["by"] for record in readings} == {"olga"}
    assert [record["actions"] for record in readings[:2]] == [history[:1], history[2:]]


def test_an_operator_acts_under_the_tokens_name(site, replica, history):
    token = cli("token", "--role=operator", "--name=olga", "--log", site.log).stdout
    env = {"WAL_GATEWAY_LOG": replica.url, "WAL_GATEWAY_TOKEN": token}
    cli("recover", env=env, expect=1)
    cli("resolve", history[1], "--applied", "--result", '"paid"', env=env)
    cli("approve", history[2], env=env)
    assert "Approved, and not used" in cli("status", env=env, expect=1).stdout
    cli("verify", env=env)
    exported = [json.loads(line) for line in cli("export", env=env).stdout.splitlines()]
    assert exported == site.records()[: len(exported)]
    assert [r["by"] for r in exported if r.get("action_id") and "by" in r] == ["olga", "olga"]


def test_an_observer_gets_events_and_metrics_and_is_told_what_else_takes(site, replica, history):
    env = {"WAL_GATEWAY_LOG": replica.url, "WAL_GATEWAY_TOKEN": issue(site, "observer")}
    direct = cli("events", "--log", site.log).stdout
    assert direct and cli("events", env=env).stdout.startswith(direct)
    assert cli_json("metrics", env=env)
    assert "token of an operator" in cli("show", history[0], env=env, expect=2).stderr
    assert "WAL_GATEWAY_TOKEN" in cli("log", "--log", replica.url, expect=2).stderr
