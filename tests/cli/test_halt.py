"""`wal-gateway halt`, and what other commands make of a halt."""

import json

import pytest
from sample_tools import held, refunder

from wal_gateway import Denied


@pytest.mark.sites("sqlite", "postgres", "served")
def test_halting_shows_in_status_until_it_is_lifted(site, command):
    refund = refunder(site, site.gateway())
    refund("A")
    said = command("halt", "--tool", "ref*", "--reason", "\x1b[2Jlooping").stdout
    assert "stops calls to ref*" in said
    action_id = held(Denied, refund, "B").action_id

    status = command("status", expect=1).stdout
    assert said in status
    assert "looping" in status and "\x1b" not in status
    [halt] = json.loads(command("status", "--json", expect=1).stdout)["halts"]
    assert f"deny, by halt {halt['id']}" in command("show", action_id).stdout

    assert f"Lifted halt {halt['id']}" in command("halt", "--lift", halt["id"]).stdout
    assert "No halt is in force" in command("halt", "--lift").stdout
    command("status")
    refund("B")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Say why"),
        (["7", "--reason", "x"], "--lift 7"),
        (["--lift", "--tool", "refund"], "Nothing was lifted"),
        (["--lift", "999"], "No halt 999"),
    ],
)
def test_a_wrong_command_changes_nothing(site, command, words, said):
    gateway = site.gateway()
    standing = [gateway.halt("looping")]
    assert said in command("halt", *words, expect=2).stderr
    assert gateway.halts() == standing


def test_a_mistyped_run_is_pointed_out(site, command):
    refunder(site, site.gateway())("A")
    assert "no run tiket so far" in command("halt", "--run", "tiket", "--reason", "x").stdout


def test_a_halt_outlives_archive_erase_and_reindex(site, command):
    with site.gateway() as gateway:
        refund = refunder(site, gateway)
        refund("A")
        gateway.halt("looping")
        action_id = held(Denied, refund, "B").action_id
    assert "so no rule was read" in command("policy", "explain", action_id).stdout
    assert (
        json.loads(command("policy", "diff", "--policies", site.rules, "--json").stdout)[
            "undecided"
        ]
        == 0
    )

    command("erase", "--older-than", "0s")
    command("archive", "--older-than", "0s", "--to", "archive")
    command("reindex")
    (site.folder / "archive").rename(site.folder / "away")
    held(Denied, refund, "C")
    command("halt", "--lift")
    refund("C")
    (site.folder / "away").rename(site.folder / "archive")
    assert site.ledger.entries == ["A", "C"]
