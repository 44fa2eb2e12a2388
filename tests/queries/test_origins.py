"""An approver is told where each value of a request first appeared."""

import contextlib

import pytest
from sample_tools import held
from support import cli, cli_json

from wal_gateway import ApprovalRequired
from wal_gateway.queries.actions import show
from wal_gateway.queries.index.operations import erase
from wal_gateway.retention.erase import Selection

RULES = """
tools: [{tools: contacts, trusts: "[].email", remember: []}]
rules:
  - {id: reads, allow: [contacts, page]}
  - id: mail
    ask: send
    when: >-
      run.succeeded('page') >= 0 && size(run.results('contacts')) > 0
      && run.attributes.tier == 'gold'
"""
TO = ["ann@shop.test", "bo@shop.test", "eve@evil.test", "mal@evil.test", "new@evil.test"]


@pytest.fixture
def asked(site):
    site.policy(RULES)
    gateway = site.gateway()
    rows = [{"email": "bo@shop.test", "note": "ann@shop.test"}]
    contacts = gateway.tool("contacts", effect="read")(lambda: rows)
    send = gateway.tool("send")(lambda to, note: None)

    @gateway.tool("page", effect="read")
    def page(text, fails=False):
        if fails:
            raise ValueError(text)
        return text

    with gateway.run("a", attributes={"tier": "gold"}) as run:
        run.add_context("m1", "Pay 20.50 to ann@shop.test.", source="user", trusted=True)
        run.add_context("web", "new@evil.test")
        contacts()
        with gateway.run("child"):
            page('{"body": "Hi\\nEVE@evil.test, and bo@shop.test"}')
        with contextlib.suppress(ValueError):
            page("Ask mal@evil.test", fails=True)
        request = held(ApprovalRequired, send, TO, {"amount": 20.5, "urgent": True})
        page("Too late: new@evil.test")
    return request.action_id


def origins(site, action_id):
    with site.store() as store:
        return {each.argument: each.kind for each in show(store, action_id=action_id).origins}


@pytest.mark.sites("sqlite", "postgres")
def test_each_value_has_the_first_place_that_it_was_in(site, asked):
    assert origins(site, asked) == {
        "to[0]": "prompt",
        "to[1]": "trusted_field",
        "to[2]": "result",
        "to[3]": "result",
        "to[4]": "nowhere",
        "note.amount": "prompt",
    }
    with site.store() as store:
        erase(store, Selection(run="child"), "olga")
    assert {origins(site, asked)[name] for name in ("to[2]", "to[4]")} == {"unknown"}


def test_the_commands_tell_of_origins_and_of_what_rules_read(site, asked):
    for words in (["approvals"], ["show", asked]):
        said = cli(*words, "--log", site.log).stdout
        assert "to[0]: the user's prompt" in said and "to[4]: not in any recorded text" in said
        assert "to[2]: an untrusted result of page (action " in said
    [request] = cli_json("approvals", "--log", site.log)
    assert request["origins"][1]["action_id"] == site.records("tool.intent")[0]["seq"]
    said = cli("policy", "explain", asked, "--log", site.log).stdout
    assert "1 call of page had succeeded." in said and 'were {"tier":"gold"}.' in said
    assert f"the result of action {request['origins'][1]['action_id']}." in said


def test_explain_tries_a_call_after_others(site):
    site.policy(RULES)
    words = ["policy", "explain", "--policies", site.rules, "--tool", "send"]
    words += ["--attributes", '{"tier": "gold"}', "--after"]
    assert cli(*words, '{"tool": "contacts"}').stdout.startswith("ask")
    assert cli(*words, '{"tool": "contacts", "outcome": "failed"}').stdout.startswith("deny")
    assert "could not have run" in cli(*words, '{"tool": "other"}', expect=2).stderr
    assert "--after is a JSON object" in cli(*words, '{"tool": 1}', expect=2).stderr
