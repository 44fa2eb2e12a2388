"""The coding starter in a real gateway, embedded and served."""

import shutil
from pathlib import Path

import pytest
from support import cli_json

from wal_gateway import ApprovalRequired, Denied

STARTER = Path(__file__).parents[3] / "starters" / "coding-agent.yaml"

pytestmark = [pytest.mark.sites("sqlite", "served"), pytest.mark.slow]


@pytest.fixture
def gateway(site, monkeypatch):
    site.policy(STARTER.read_text(encoding="utf-8").replace("version: 1\n", ""))
    monkeypatch.chdir(site.folder)
    for name in ("src/a.py", "config/prod.env"):
        (site.folder / name).parent.mkdir()
        (site.folder / name).touch()
    return site.gateway()


def verdict(tool, *args):
    try:
        tool(*args)
    except ApprovalRequired:
        return "ask"
    except Denied:
        return "deny"
    return "allow"


def test_decisions_are_made_again_from_the_log_once_the_files_have_gone(site, gateway):
    run = gateway.tool("shell.run")(lambda command: None)
    search = gateway.tool("files.search")(lambda path: None)
    lines = ("cat src/*", "cat config/*", "grep -r x src", "cd config; grep -r x", "cat ../x")
    assert [verdict(run, line) for line in lines] == ["allow", "deny", "allow", "deny", "ask"]
    assert [verdict(search, path) for path in ("src", "config")] == ["allow", "deny"]
    (site.folder / ".gitmodules").write_text("url = https://a:made-up@example.test/r")
    with pytest.raises(Denied, match=r"It names `\.gitmodules`"):
        run("ls && cat .gitmodules")
    (site.folder / ".gitmodules").unlink()
    shutil.rmtree(site.folder / "config")
    (site.folder / "src/.env").touch()
    for how in (["--recorded"], [site.rules]):
        found = cli_json("policy", "diff", *how, "--log", site.log)
        assert (found["decisions"], found["changed"], found["paths_resolved_here"]) == (8, 0, 0)


def test_the_guard_protects_its_own_files_wherever_they_are(site, gateway):
    run = gateway.tool("shell.run")(lambda command: None)
    write = gateway.tool("files.write")(lambda path: None)
    (site.folder / "link").symlink_to(site.log)
    assert [verdict(write, path) for path in ("link/new", site.rules.name, "a")] == [
        "deny",
        "deny",
        "allow",
    ]
    lines = ("ls link", "mv policy.yaml old", "grep -r x . --exclude-dir=config", "cat policy.yaml")
    assert [verdict(run, line) for line in lines] == ["deny", "deny", "deny", "allow"]
    found = cli_json("policy", "diff", "--recorded", "--log", site.log)
    assert (found["decisions"], found["changed"]) == (7, 0)


def test_a_test_command_runs_each_time_whatever_its_exit_status(gateway):
    statuses = [1, 1, 0, 0]
    run = gateway.tool("shell.run")(lambda command, cwd: {"exit": statuses.pop(0)})
    assert [run("pytest -q", ".")["exit"] for _ in range(4)] == [1, 1, 0, 0]
