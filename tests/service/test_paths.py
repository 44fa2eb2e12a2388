"""Path rules for tools that work in another folder than the service, and with another home."""

import os

import pytest
from services import issue
from support import cli, cli_json

from wal_gateway import Denied, Gateway
from wal_gateway.authority.messages import Preview, Previewed
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.policy.matchers import resolve_paths
from wal_gateway.policy.matchers.path_windows import Disk

BANS = """
rules:
  - {id: all, allow: '*'}
  - {id: ban, deny: '*', args: {path: {path: [%s]}}}
"""


@pytest.fixture
def work(site, replica, monkeypatch):
    """The agent's folder. The service has started elsewhere."""
    site.policy(BANS % "'secret/**', '~/.ssh/**'")
    replica.start()
    work = site.folder / "work"
    (work / "secret").mkdir(parents=True)
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", str(site.folder / "home"))
    return work


def denied(gateway, *paths):
    touch = gateway.tool("touch")(lambda path: None)
    found = []
    for path in paths:
        try:
            touch(str(path))
        except Denied:
            found.append(path)
    return found


def test_an_orchestrators_patterns_start_in_its_own_folder_and_home(site, work, connect):
    gateway = connect("orchestrator", principals=["*"])
    key = site.folder / "home/.ssh/id"
    assert denied(gateway, "secret/a", "open/a", key, "~/notes") == ["secret/a", key]


def test_an_agents_start_at_its_tokens_root_wherever_it_goes(site, work, replica, monkeypatch):
    token = cli("token", "--role", "agent", "--root", ".", "--log", site.log).stdout.strip()
    monkeypatch.chdir(work / "secret")
    with Gateway.connect(replica.url, token) as gateway:
        assert denied(gateway, "a", "../open", work / "secret/b") == ["a", work / "secret/b"]
        (work / "secret").rename(work / "moved")
        (work / "secret").symlink_to("moved")
        assert denied(gateway, work / "moved/c") == [work / "moved/c"]
    (work / "secret").unlink()
    monkeypatch.chdir("/")
    for how in (["--recorded"], [site.rules]):
        found = cli_json("policy", "diff", *how, "--log", site.log)
        assert (found["decisions"], found["changed"]) == (4, 0)


def test_without_a_root_a_relative_pattern_cannot_be_evaluated(site, work, connect):
    with pytest.raises(Denied, match=r"no folder is known.*--root"):
        connect().tool("touch")(lambda path: None)(str(work / "secret/a"))
    found = cli_json("policy", "diff", "--recorded", "--log", site.log)
    assert (found["decisions"], found["changed"]) == (1, 0)


def test_an_agents_own_word_does_not_move_a_deny(site, work, replica):
    token = issue(site, "agent", run="r", principals=["ann"], root=str(work))
    entry = replica.ask("enter", token, owner="o", request="e", run_id="r")["entry"]

    def admit(path, resolved):
        paths = {path: {"resolved": resolved, "typed": []}, "~": {"resolved": ["/h"], "typed": []}}
        call = {"tool": "touch", "args": {"path": path}, "paths": paths, "root": "/elsewhere"}
        request = {"owner": "o", "request": os.urandom(4).hex(), "entry": entry}
        return replica.post("admit", token, **request, **call).status

    assert admit("open", [f"{work}/open"]) == 200
    assert admit("secret/a", [f"{work}/secret/a"]) == 409
    assert admit("secret/b", ["/harmless"]) == admit(f"{work}/secret/c", ["/harmless"]) == 409
    assert admit("nowhere", []) == 400


def test_a_preview_starts_patterns_where_a_call_would(site, work, replica):
    token = issue(site, "agent", run="r", principals=["ann"], root=str(work))
    entry = replica.ask("enter", token, owner="o", request="e", run_id="r")["entry"]
    paths = [f"{work}/secret/a", f"{site.folder}/home/.ssh/id", f"{work}/open"]
    calls = [Previewed({"path": path}) for path in paths]
    with Gateway.connect(replica.url, token) as gateway:
        authority = run_sync(gateway._runs.opener.session(SYNC)).authority
        request = Preview(entry, "touch", calls, resolve_paths(paths, None))
        assert run_sync(authority.preview(request, SYNC)) == ["deny", "deny", "allow"]


def test_an_orchestrator_with_a_root_hands_it_down(site, work, replica):
    token = issue(site, "orchestrator", principals=["*"], root=str(work))
    issued = replica.ask("issue_token", token, principals=["ann"])["token"]
    assert replica.ask("whoami", issued)["root"] == str(work)
    assert replica.post("issue_token", token, principals=["ann"], root="/").status == 403


def test_a_windows_agent_is_decided_as_on_windows_and_so_is_its_log(site, work, replica):
    given = ["--role", "agent", "--run", "r", "--root", "c:\\app\\", "--log", site.log]
    token = cli("token", *given).stdout.strip()
    entry = replica.ask("enter", token, owner="o", request="e", run_id="r")["entry"]

    def admit(args, cwd="C:\\app", disk=None):
        call = {"owner": "o", "request": os.urandom(4).hex(), "entry": entry, "tool": "touch"}
        call |= {"args": args, "working_directory": cwd}
        paths = resolve_paths(replica.post("admit", token, **call).json()["paths"], cwd, disk)
        return replica.post("admit", token, **call, paths=paths).status

    windows = Disk("C:/Users/ann")
    paths = ["SECRET.\\a", "\\\\?\\C:\\app\\secret\\a:s", "/c/users/ann/.ssh/id", "D:\\secret\\a"]
    assert [admit({"path": path}, disk=windows) for path in paths] == [409, 409, 409, 200]
    assert admit({"path": "open", "to": "~\\.SSH\\id"}, disk=windows) == 200
    assert admit({"path": "open", "to": "open\\b"}, disk=windows) == 200
    assert admit({"path": "secret/a"}, cwd=str(work)) == 400

    def changed(*how, expect=0):
        found = cli_json("policy", "diff", *how, "--log", site.log, expect=expect)
        return found["decisions"], found["changed"]

    assert changed("--recorded") == changed(site.rules) == (6, 0)
    candidate = site.folder / "candidate.yaml"
    text = BANS.replace("{path: {path", "{path|to: {path") % "'secret/**', '~/.ssh/**'"
    candidate.write_text(f"version: 1\n{text}")
    assert changed(candidate, expect=1) == (6, 1)
