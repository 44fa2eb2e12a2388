"""`policy check --app`, for a program whose tools have changed."""

import contextlib
import json
import shutil
import sqlite3

import pytest
from support import ROOT, cli

from wal_gateway import GatewayError, NoEffect

pytestmark = pytest.mark.sites("sqlite", "postgres", "served")

RULES = """
rules:
  - {id: all, allow: "*"}
  - {id: big, ask: "*", when: args.amount > 100}
"""
APP = """
import os
from wal_gateway import Gateway

is_served = os.environ.get("WAL_GATEWAY_TOKEN")
gateway = Gateway.connect() if is_served else Gateway(policies="policy.yaml")
gateway.tool("pay.back"{more})(lambda amount: None)
"""


def write_app(folder, name, more=""):
    (folder / f"{name}.py").write_text(APP.format(more=more))
    return "policy", "check", folder / "policy.yaml", "--app", f"{name}:gateway", "--strict"


@pytest.mark.slow
def test_what_a_missing_tool_leaves_behind_is_named(site, command):
    site.policy(RULES)
    gateway = site.gateway()

    def act(amount):
        if fault := {2: TimeoutError, 3: NoEffect, 4: ValueError, 5: ValueError}.get(amount):
            raise fault("no")

    refund, note = gateway.tool("refund", key="{amount}")(act), gateway.tool("note")(act)
    calls = [(refund, 1), (refund, 2), (refund, 3), (refund, 500), (note, 1), (note, 4), (note, 5)]
    with gateway.run("r"):
        for tool, amount in [*calls, (note, 5), (gateway.tool("done")(act), 1)]:
            with contextlib.suppress(GatewayError, TimeoutError, ValueError, NoEffect):
                tool(amount)
    paid, lost, _, waiting, _, _, holding, _ = (r["seq"] for r in site.records("tool.intent"))

    check = write_app(site.folder, "renamed")
    assert json.loads(command(*check, "--json", expect=1).stdout)["log"]["missing_tools"] == [
        {"tool": "note", "open": {"count": 1, "ids": [holding]}, "keys": {"count": 0, "ids": []}},
        {
            "tool": "refund",
            "open": {"count": 2, "ids": [lost, waiting]},
            "keys": {"count": 3, "ids": [paid, lost, waiting]},
        },
    ]
    shown = command(*check, "--other-tool", "n*", expect=1).stdout
    assert f"2 open actions: {lost}, {waiting}" in shown
    assert "formerly='refund'" in shown and "0 errors, 1 warning." in shown

    site.policy(RULES + "tools: [{tools: pay.back, formerly: note}]")
    assert command(*write_app(site.folder, "claimed", ", formerly='refund'")).stdout.startswith(
        "OK"
    )


@pytest.mark.slow
@pytest.mark.parametrize("named", [False, True])
def test_a_missing_log_is_mentioned_and_not_made(tmp_path, named):
    (tmp_path / "policy.yaml").write_text(RULES)
    check = write_app(tmp_path, f"fresh{named}")
    done = cli(*check, *["--log", "wal"] * named, cwd=tmp_path, expect=2 * named)
    assert "There is no log" in (done.stderr if named else done.stdout)
    assert not (tmp_path / "wal").exists()


def test_a_log_of_format_1_is_checked_without_being_migrated(tmp_path):
    shutil.copytree(ROOT / "tests/formats/v1/log", tmp_path / "wal")
    (tmp_path / "policy.yaml").write_text(RULES)
    done = cli(*write_app(tmp_path, "upgraded"), "--json", cwd=tmp_path, expect=1)
    missing = json.loads(done.stdout)["log"]["missing_tools"]
    assert any(each["keys"]["count"] for each in missing)
    with contextlib.closing(sqlite3.connect(tmp_path / "wal/log.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
