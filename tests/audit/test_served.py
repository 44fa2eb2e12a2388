"""The commands, given a log service's URL."""

import json
import types

import pytest
from sample_log import Log, check
from services import Replica, issue, require_service
from support import wait_for

from wal_gateway.audit.checkpoint_files import read_verifiers
from wal_gateway.queries import audit


@pytest.fixture
def served(make_shop, monkeypatch, command):
    require_service()
    monkeypatch.setattr(audit, "_PAGE_BYTES", 1000)
    shop = make_shop()
    shop.refund("ticket", "A-1", "A-2")
    replica = Replica(shop).start()
    monkeypatch.chdir(shop.folder)
    monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(shop, "operator", name="olga"))

    def run(*arguments, expect=0, save=None):
        said = command(*arguments, "--log", replica.url, expect=expect)
        if save:
            (shop.folder / save).write_text(said, "utf-8")
        return said

    return types.SimpleNamespace(shop=shop, run=run)


def test_an_auditor_needs_only_the_url(served):
    shop, run = served.shop, served.run
    shop.archive()
    run("keys", "public", save="key")
    assert run("checkpoint", save="note") == run("checkpoint", "--last")
    found = json.loads(run("verify", "--checkpoint", "note", "--public-key", "key", "--json"))
    assert (found["checked"], found["covered"]) == ("service", found["records"] - 1)
    assert list(map(json.loads, run("export").splitlines())) == shop.records()

    bundle = json.loads(run("prove", "--run", "ticket", "--values", "--from", "note"))
    assert check(bundle, keys=read_verifiers("key"))["values"] == 4
    [read] = shop.records("payload.read")
    assert (read["by"], read["actions"]) == ("olga", [5, 10])

    run("hold", "ticket", "--reason", "in court", "--by", "someone else")
    assert [each["by"] for each in json.loads(run("hold", "--json"))] == ["olga"]

    Log(shop.folder).sql("DELETE FROM records WHERE seq = ?", read["seq"])
    assert json.loads(run("verify", "--json", expect=1))["seq"] == read["seq"]
    assert json.loads(run("checkpoint", "--json", expect=1))["ok"] is False


def test_what_needs_the_store_or_an_operator_says_so(served, monkeypatch):
    for command in (
        "erase --run ticket",
        "archive --older-than 0s --to cold",
        "backup copy",
        "reindex",
        "keys rotate",
        "checkpoint --copy-to cold",
    ):
        assert "is a log service" in served.run(*command.split(), expect=2)
    monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(served.shop, "observer"))
    served.run("keys", "public")
    for command in ("export", "verify", "checkpoint", "prove 5", "hold ticket"):
        assert "observer" in served.run(*command.split(), expect=2)


@pytest.mark.slow
def test_the_schedule_erases_and_archives(make_shop):
    require_service()
    shop = make_shop()
    shop.refund("ticket", "A-1")
    sealed = shop.sealed("ticket")
    ages = ["--erase-after", "0.1s", "--archive-after", "0.1s", "--retention-every", "0.2s"]
    Replica(shop, *ages, "--archive-to", shop.place).start()
    wait_for(lambda: 5 not in shop.stored(), 60)
    assert shop.records("retention.erased")[0]["by"] == "schedule"
    assert shop.on_disk(sealed) == set()
