"""What a retention hold covers, and whose it is."""

import json

import pytest
from support import cli

from wal_gateway import AlreadyDone
from wal_gateway.retention import batches


@pytest.mark.parametrize("archiving", ["never", "before the replay", "before the hold", "last"])
def test_a_result_that_a_held_run_was_given_is_kept(shop, small_steps, archiving):
    shop.refund("first", "A-1", "A-2")
    gateway, refund = shop.open()
    if archiving == "before the replay":
        shop.archive()
    with gateway, gateway.run("held", "support"), gateway.run("child"):
        assert refund("A-1") == "receipt for A-1"
    if archiving == "before the hold":
        shop.archive()
    shop.hold("held")
    if archiving == "last":
        shop.archive()
    done = shop.erase()
    kept, erased = shop.refund("again", "A-1", "A-2")
    assert (kept, type(erased)) == ("receipt for A-1", AlreadyDone)
    assert done["kept"]["held"]
    shop.hold("held", release=True)
    shop.erase()
    assert isinstance(shop.refund("again", "A-1")[0], AlreadyDone)


def test_a_replay_counts_against_an_erasure_that_is_under_way(shop, monkeypatch):
    shop.refund("first", "A-1")
    shop.refund("held", "B-1")
    shop.hold("held")
    commit = batches.commit

    def after_a_replay(*arguments):
        monkeypatch.setattr(batches, "commit", commit)
        shop.refund("held", "A-1")
        return commit(*arguments)

    monkeypatch.setattr(batches, "commit", after_a_replay)
    shop.erase()
    assert shop.refund("again", "A-1") == ["receipt for A-1"]


def test_a_release_ends_only_ones_own_hold(shop):
    def hold(*words):
        return json.loads(cli("hold", *words, "--json", *shop.options).stdout)

    shop.refund("run", "A-1")
    hold("run", "--by", "olga", "--reason", "dispute")
    hold("run", "--by", "pia", "--reason", "audit")
    released = hold("run", "--by", "pia", "--release")
    assert shop.erase()["payloads"] == 0
    assert (released["held"], released["other_holds"]) == (True, ["olga"])
    assert not hold("run", "--by", "pia", "--release")["changed"]
    hold("run", "--by", "olga", "--name", "case 17")
    assert [(it["name"], it["reason"]) for it in hold()] == [("olga", "dispute"), ("case 17", None)]
    for name in ("olga", "case 17"):
        assert hold("run", "--by", "pia", "--release", "--name", name)["changed"]
    assert shop.erase()["payloads"] and hold() == []
