"""Real processes of the first release, beside this one. They need the repository's history."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from formats.shop import POLICY
from services import Replica, issue, require_service
from sites import Site
from support import cli, cli_json

from wal_gateway import Gateway, LogUnavailable, OutcomeUnknown

pytestmark = pytest.mark.extended

SHOP = Path(__file__).parent / "shop.py"


@pytest.fixture
def site(server, tmp_path):
    with contextlib.closing(Site(tmp_path, server and server.url())) as site:
        site.rules.write_text(POLICY)
        site.options = ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]
        yield site


@pytest.fixture
def start(release, site):
    def start(*arguments, **env):
        places = {"LOG": site.log, "KEYS": site.keys or "", "POLICIES": site.rules}
        env |= {f"WAL_GATEWAY_{name}": str(value) for name, value in places.items()}
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=site.folder,
            env={**os.environ, **env, "PYTHONPATH": str(release)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        site.cleanup.enter_context(process)
        site.cleanup.callback(process.kill)
        return process

    return start


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def posted(site):
    return site.ledger.path.read_text().split()


def poster(site, gateway):
    return gateway.tool("post")(lambda text: site.ledger.add(text))


def test_a_running_process_outlasts_commands_and_stops_at_the_migration(site, start):
    old = start(SHOP, "live")
    assert tell(old, "one") == "posted"
    for reading in ("log", "status", "verify"):
        cli(reading, *site.options)
    refusal = cli("hold", "live one", "--reason", "audit", *site.options, expect=2).stderr
    assert f"process {old.pid} on" in refusal
    assert tell(old, "slow") == "running"

    gateway = site.gateway()
    gateway.tool("search")(lambda: None)()
    in_flight = tell(old, "go on")
    assert in_flight.startswith("OutcomeNotRecorded: ")
    assert "Upgrade wal-gateway" in in_flight
    refusal = tell(old, "two")
    assert refusal.startswith("LogUnavailable: ")
    assert "Upgrade wal-gateway" in refusal

    # Its work is tried again at once, while it still lives.
    with ThreadPoolExecutor(1) as pool:
        repeat = pool.submit(poster(site, gateway), "slow")
        wait([repeat], timeout=0.5)
        old.stdin.close()
        assert isinstance(repeat.exception(), OutcomeUnknown)
    assert posted(site) == ["one", "slow"]
    records = site.records()
    versions = [record["schema_version"] for record in records]
    assert versions == sorted(versions)


def serve_old(start):
    require_service()
    token = start(
        "-m", "wal_gateway", "token", "--role=orchestrator", "--principal=*"
    ).stdout.read()
    service = start("-m", "wal_gateway", "serve", "--listen", "127.0.0.1:0")
    return service, service.stdout.readline().split()[2], token.strip()


def test_an_old_service_refuses_a_new_client_and_stops_at_the_migration(site, start):
    _, url, token = serve_old(start)
    old = start(SHOP, "live", SHOP_SERVICE=url, WAL_GATEWAY_TOKEN=token)
    assert tell(old, "one") == "posted"
    gateway = site.cleanup.enter_context(Gateway.connect(url, token=token))
    with pytest.raises(LogUnavailable, match="Upgrade the service"):
        poster(site, gateway)("new")
    assert "has format 1" in cli("token", "--role", "observer", *site.options, expect=2).stderr

    assert cli_json("migrate", *site.options)["from_version"] == 1
    refusal = tell(old, "two")
    assert refusal.startswith("LogUnavailable: ")
    assert "Upgrade wal-gateway" in refusal
    assert posted(site) == ["one"]


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_a_new_service_takes_an_old_clients_last_report_and_no_new_call(site, start):
    service, url, token = serve_old(start)
    old = start(SHOP, "live", SHOP_SERVICE=url, WAL_GATEWAY_TOKEN=token)
    assert tell(old, "slow") == "running"
    service.kill()
    service.wait()
    cli("migrate", *site.options)
    replica = Replica(site, "--listen", url.partition("//")[2], "--lease", "30s").start()

    assert tell(old, "go on") == "posted"
    assert "is of an earlier release than the log service" in tell(old, "two")
    assert posted(site) == ["slow"]
    assert [record["outcome"] for record in site.records("tool.outcome")] == ["succeeded"]
    # A token of the first release still serves, and so does a client that is not ours.
    for bearer in (token, issue(site, "orchestrator", principals=["*"])):
        run = {"owner": "sh", "request": bearer[-8:], "run_id": "r", "principal": "ann"}
        assert replica.ask("enter", bearer, **run)["entry"]
