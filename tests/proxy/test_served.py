"""A proxy whose log is a log service."""

import subprocess
import sys

import pytest
from proxy.conftest import SCRIPTED, RawClient
from services import Replica, issue, require_service
from support import cli_json

POLICY = """
rules:
  - {id: drafts, allow: bank.charge, args: {path: {path: ["**/drafts/**"]}}}
  - {id: looks, ask: bank.look}
"""


def command(*options):
    return [sys.executable, "-m", "wal_gateway", "proxy", "--name", "bank", *options, *SCRIPTED]


@pytest.fixture
def proxy(site, monkeypatch):
    require_service()
    site.policy(POLICY)
    url = Replica(site).start().url
    monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(site, "agent", run="mine", principals=["ann"]))
    client = RawClient(command("--log", url, "--root", str(site.folder)), site.folder)
    yield client
    assert client.finish() == 0


def test_the_service_decides_in_the_tokens_run(site, proxy):
    assert proxy.refusal("charge", {"path": "drafts/a"}) is None
    assert proxy.refusal("charge", {"path": "drafts/../a"}) == "Denied"

    proxy.request("initialize", {"capabilities": {"elicitation": {}}})
    proxy.read()
    proxy.begin("look")
    proxy.send(id=proxy.read()["id"], result={"action": "accept", "content": {"approve": True}})
    waiting = proxy.read()["result"]["_meta"]
    assert waiting["wal-gateway/error"] == "ApprovalRequired"
    site.operator().approve(waiting["wal-gateway/action-id"])
    assert proxy.refusal("look") is None

    assert {(each.run_id, each.principal) for each in site.operator().actions()} == {
        ("mine", "ann")
    }


def test_rule_files_beside_a_service_are_refused(tmp_path):
    options = ["--log", f"unix:{tmp_path}/service", "--policies", "policy.yaml"]
    ended = subprocess.run(command(*options), cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 2 and "Leave out --policies" in ended.stderr


BANS = """
rules:
  - {id: all, allow: '*'}
  - {id: ban, deny: '*', args: {path: {path: ["secret/**"]}}}
"""


@pytest.mark.parametrize("is_served", [False, True])
def test_relative_patterns_start_at_the_root_and_never_where_the_proxy_runs(
    site, monkeypatch, is_served
):
    site.policy(BANS)
    work, place = site.folder / "work", ["--log", str(site.log), "--policies", str(site.rules)]
    work.mkdir()
    if is_served:
        require_service()
        place = ["--log", Replica(site).start().url]
        monkeypatch.setenv("WAL_GATEWAY_TOKEN", issue(site, "orchestrator", principals=["*"]))
    paths = ("secret/a", f"{work}/secret/b", f"{work}/open")
    for root, last in ((["--root", str(work)], None), ([], "Denied")):
        client = RawClient(command(*place, *root), site.folder)
        refusals = [client.refusal("charge", {"path": path}) for path in paths]
        assert (client.finish(), refusals) == (0, ["Denied", "Denied", last])
    for how in ("--recorded", site.rules):
        found = cli_json("policy", "diff", how, "--log", site.log, cwd=work)
        assert (found["decisions"], found["changed"]) == (6, 0)
