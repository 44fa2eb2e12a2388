"""`resolve` on several actions, judged by what the calls do afterwards."""

import contextlib
import json

import pytest
from sites import Site, die
from support import cli, wait_for

from wal_gateway import OutcomeUnknown, RecordedFailure

pytestmark = pytest.mark.sites("sqlite", "postgres", "served")


class Shop:
    def __init__(self, site):
        self.site, self.gateway, self.fault = site, site.gateway(), None

        def act(order):
            if self.fault is die:
                die()
            if self.fault:
                raise self.fault
            site.ledger.add(order)

        self.tools = {name: self.gateway.tool(name)(act) for name in ("pay.out", "mail.send")}

    def call(self, order, fault=None, tool="pay.out", run="night", principal="ann"):
        """Gives the newest action's id."""
        self.fault = fault
        with self.gateway.run(run, principal=principal), contextlib.suppress(fault or ()):
            self.tools[tool](order)
        return self.site.records("tool.intent")[-1]["seq"]


def fates(done):
    return {action["id"]: action["fate"] for action in json.loads(done.stdout)}


def test_a_selection_takes_what_waits_for_an_operator_and_nothing_else(site, command):
    shop = Shop(site)
    shop.call("paid")
    unknown, holding = shop.call("lost", TimeoutError), shop.call("held", ValueError)
    with pytest.raises(RecordedFailure):
        shop.call("held")
    shop.call("quiet", ValueError)
    shop.call("mail", TimeoutError, tool="mail.send")
    site.crash(lambda: Shop(site).call("killed", die, run="other"))
    killed = site.records("tool.intent")[-1]["seq"]
    selection = ("resolve", "--tool", "pay.*", "--since", "1h", "--not-applied")
    taken = dict.fromkeys((unknown, holding, killed), "resolved")

    wait_for(lambda: fates(command(*selection, "--dry-run", "--json")) == taken)
    before = site.records()
    assert "3 actions resolved. This was a dry run" in command(*selection, "--dry-run").stdout
    assert site.records() == before
    assert fates(command(*selection, "--json")) == taken
    assert "No action that waits" in command(*selection).stdout

    for order in ("lost", "held", "killed"):
        shop.call(order)
    with pytest.raises(RecordedFailure):
        shop.call("quiet")
    with pytest.raises(OutcomeUnknown):
        shop.call("mail", tool="mail.send")
    assert site.ledger.entries == ["paid", "lost", "held", "killed"]


def test_typed_ids_each_get_their_own_fate_and_can_be_given_again(site, command):
    site.policy("rules: [{id: a, allow: pay.out}]")
    shop = Shop(site)
    paid, lost = shop.call("paid"), shop.call("lost", TimeoutError)
    denied = shop.call("no", Exception, tool="mail.send")
    typed = ("resolve", denied, paid, lost, lost, "--not-applied", "--json")
    expected = {denied: "refused", paid: "corrected", lost: "resolved"}

    assert "cannot be resolved" in command("resolve", paid, "--applied", expect=2).stderr
    assert "no action 999" in command("resolve", lost, 999, "--applied", expect=2).stderr
    assert fates(command(*typed, "--dry-run", expect=1)) == expected
    assert site.records("recovery.resolved") == []
    assert fates(command(*typed, expect=1)) == expected
    assert fates(command(*typed, expect=1)) == expected | dict.fromkeys((paid, lost), "unchanged")
    assert [record["action_id"] for record in site.records("recovery.resolved")] == [paid, lost]


def test_one_id_takes_a_result(site, command):
    lost = Shop(site).call("lost", TimeoutError)
    done = command("resolve", lost, "--applied", "--result", '{"n": [1]}', "--json")
    assert json.loads(done.stdout)["outcome"] == "succeeded"
    assert site.operator().action(lost).result == {"n": [1]}


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_each_selector_narrows(site, command):
    shop = Shop(site)
    first = shop.call("a", TimeoutError)
    second = shop.call("b", TimeoutError, run="day", principal="bob")
    for selector, expected in (
        (("--run", "night"), [first]),
        (("--principal", "bob"), [second]),
        (("--until", "2020-01-01"), []),
        (("--since", "2020-01-01", "--tool", "pay.out"), [first, second]),
        (("--run", ""), []),
    ):
        done = command("resolve", *selector, "--applied", "--dry-run", "--json")
        assert list(fates(done)) == expected


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--not-applied", "Give either actions' ids, or a selection"),
        ("5 --tool x --applied", "Give either actions' ids, or a selection"),
        ("5 6 --applied --result 1", "Give one id"),
        ("--tool x --applied --result 1", "Give one id"),
        ("--since yesterday --applied", "--since takes a time"),
    ],
)
def test_an_unclear_command_is_refused(tmp_path, arguments, advice):
    assert advice in cli("resolve", *arguments.split(), cwd=tmp_path, expect=2).stderr


def test_a_killed_command_is_finished_by_running_it_again(tmp_path):
    from wal_gateway.cli import app, resolve

    site = Site(tmp_path)
    shop = Shop(site)
    lost = [shop.call(number, TimeoutError) for number in range(3)]
    arguments = ["resolve", "--tool", "*", "--not-applied", "--log", str(site.log)]

    def killed_after_the_first():
        resolve.say = lambda *_, **__: die()
        app(arguments)

    site.crash(killed_after_the_first)
    assert list(fates(cli(*arguments, "--json"))) == lost[1:]
    assert [record["action_id"] for record in site.records("recovery.resolved")] == lost
    site.close()
