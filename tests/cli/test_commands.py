"""The commands that an operator uses."""

import contextlib
import hashlib
import json
import sqlite3
import subprocess
import sys

import pytest
from sites import KILLED
from support import cli, cli_json, wait_for

APP = """
import sys
from wal_gateway import Applied, Gateway
from wal_gateway.platforms.processes import kill_self

gateway = Gateway("wal", "policy.yaml")

@gateway.tool(target="{order}", key="{order}")
def pay(order):
    if order == "crash":
        kill_self()
    return {"paid": order}

pay.reconcile(lambda action: Applied("found"))
pay.compensate(lambda action: print("undone", action.target, file=sys.stderr))

if __name__ == "__main__":
    with gateway.run("ticket", principal="alice"):
        pay("\\x1b[2J\\u202e\\n"), pay("crash")
"""


@pytest.fixture
def crashed(site, monkeypatch):
    """The id of the action that was cut off."""
    monkeypatch.chdir(site.folder)
    (site.folder / "app.py").write_text(APP)
    assert subprocess.run([sys.executable, "app.py"]).returncode == KILLED
    return site.records("tool.intent")[-1]["action_id"]


@pytest.mark.slow
def test_an_operator_finds_a_crashed_action_and_resolves_it(crashed):
    assert [action["id"] for action in cli_json("status", expect=1)["unknown"]] == [crashed]
    found = cli_json("recover", expect=1)
    assert [len(found[state]) for state in found] == [0, 1, 1]
    assert f"resolve {crashed} --applied" in cli("show", crashed).stdout
    assert "--applied or --not-applied" in cli("resolve", crashed, expect=2).stderr

    cli("resolve", crashed, "--applied", "--result", '{"n": 1}', "--by", "olga", "--reason", "seen")

    story = cli_json("show", crashed)
    assert (story["result"], list(story["notes"].values())) == ({"n": 1}, ["seen"])
    assert "Nothing needs attention" in cli("status").stdout


@pytest.mark.slow
def test_recover_and_rollback_use_the_apps_hooks(crashed):
    (action,) = cli_json("recover", "--app", "app:gateway")["started_unknown"]
    assert action["disposition"] == "reconciled"
    assert cli("rollback", "ticket", "--app", "app:gateway").stderr.startswith("undone crash")
    assert "Try --app app:gateway" in cli("recover", "--app", "app:gw", expect=2).stderr


def test_log_filters_and_an_agents_text_cannot_steer_the_terminal(crashed):
    def ids(*filters):
        return [action["id"] for action in cli_json("log", *filters)]

    first, _ = ids("--run", "ticket", "--tool", "p*", "--since", "1h")
    assert ids("--state", "started_unknown") == ids("--limit", 1) == [crashed]
    assert ids("--until", "2020-01-01") == []
    for shown in (cli("log").stdout, cli("show", first).stdout):
        assert r"\x1b[2J\u202e\n" in shown
        assert "\x1b" not in shown and "\u202e" not in shown


def test_an_export_is_a_chain_that_a_stranger_can_check(crashed, site):
    previous = "00" * 32
    lines = cli("export").stdout.splitlines()
    for seq, line in enumerate(lines, start=1):
        assert (json.loads(line)["seq"], json.loads(line)["prev"]) == (seq, previous)
        previous = hashlib.sha256(b"\0" + line.encode("ascii")).hexdigest()
    assert len(lines) == len(site.records())
    assert cli_json("verify")["head"] == previous


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        ("UPDATE records SET body = replace(body, 'loaded', 'loadee') WHERE seq = 3", "Record 3 "),
        ("DELETE FROM records WHERE seq = 7", "Record 7 "),
        ("UPDATE payloads SET data = zeroblob(40) WHERE seq = 5", "Record 5 "),
        ("DELETE FROM names", "`names`"),
    ],
)
def test_verify_names_what_was_changed_and_repairs_nothing(crashed, site, tampering, finding):
    with contextlib.closing(sqlite3.connect(site.log / "log.db")) as db, db:
        assert db.execute(tampering).rowcount
    for _ in range(2):
        assert finding in cli("verify", expect=1).stdout


def test_approvals_are_listed_and_answered_from_another_process(site):
    from wal_gateway import ApprovalRequired, Denied, call_id

    site.policy("default: ask")
    pay = site.gateway().tool("pay")(lambda amount: "paid")
    for amount in (5, 500):
        with call_id("c"), pytest.raises(ApprovalRequired):
            pay(amount)
    log = ("--log", site.log)
    small, large = cli_json("approvals", *log)
    assert '{"amount": 500}' in cli("approvals", *log).stdout

    cli("approve", small["id"], *log, "--by", "olga")
    cli("reject", large["id"], *log, "--reason", "too much")

    assert pay(5) == "paid"
    with call_id("c"), pytest.raises(Denied):
        pay(500)


def test_status_says_when_a_running_gateways_policy_is_stale(site):
    site.gateway().tool("pay")(lambda: None)()
    site.rules.write_text("rules: [")
    wait_for(lambda: site.records("policy.stale"))
    assert "stale policy" in cli("status", "--log", site.log, expect=1).stdout


@pytest.mark.parametrize("command", ["status", "log", "verify", "export", "recover", "approve 5"])
def test_no_command_makes_a_log(tmp_path, command):
    assert "There is no log" in cli(*command.split(), cwd=tmp_path, expect=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_init_writes_an_example_that_pays_once_and_overwrites_nothing(tmp_path):
    cli("init", cwd=tmp_path)
    for _ in range(2):
        subprocess.run([sys.executable, "example_agent.py"], cwd=tmp_path, check=True)
    assert len((tmp_path / "ledger.txt").read_text().splitlines()) == 1
    assert "exists" in cli("init", cwd=tmp_path, expect=2).stderr


def test_init_writes_no_password_into_the_example(tmp_path):
    refused = cli("init", "--log", "postgresql://ann:hunter2@localhost/wal", cwd=tmp_path, expect=2)
    assert "PGPASSWORD" in refused.stderr and "hunter2" not in refused.stderr
    assert list(tmp_path.iterdir()) == []
    cli("init", "--log", "postgresql://ann@localhost/wal", cwd=tmp_path)
    assert "postgresql://ann@localhost/wal" in (tmp_path / "example_agent.py").read_text()


@pytest.mark.slow
def test_the_demo_pays_twice_only_without_the_gateway(tmp_path):
    shown = cli("demo", "--log", tmp_path / "wal").stdout
    guarded, unguarded = shown.split("without the gateway")
    for words in ("not_started", "started_unknown", "completed", "denied", "each order paid once"):
        assert words in guarded
    assert "B-2, C-3, G-7, H-8 paid twice" in unguarded
    cli("verify", "--log", tmp_path / "wal")
