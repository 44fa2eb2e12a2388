"""Listening, bounds, draining and the schedule."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

import pytest
from services import Replica, issue
from support import cli, wait_for

from wal_gateway import BadArguments, Gateway, LogUnavailable


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--listen 0.0.0.0:0", "--tls-cert"),
        ("--listen 8470", "HOST:PORT"),
        ("--tls-cert cert.pem", "--tls-key"),
        ("--erase-after 6m", "minutes"),
        ("--archive-after 1d", "--archive-to"),
        ("--policies nowhere --listen 127.0.0.1:0", "nowhere"),
    ],
)
def test_a_wrong_start_is_explained_and_leaves_no_log(site, options, says):
    places = ("--log", site.log, "--policies", site.rules)
    assert says in cli("serve", *places, *options.split(), expect=2).stderr
    assert not site.log.exists()


def test_a_port_or_socket_in_use_is_left_alone(site, replica, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    on_socket = Replica(site, "--socket", path).start()
    for option in (f"--listen={replica.start().url[7:]}", f"--socket={path}"):
        refused = cli("serve", option, "--log", site.log, "--policies", site.rules, expect=2)
        assert "in use" in refused.stderr
    on_socket.kill()
    with Gateway.connect(on_socket.start().url, issue(site, "operator")) as gateway:
        assert list(gateway.actions()) == []


@pytest.mark.needs("openssl")
def test_tls_is_served_and_checked(site, replica, monkeypatch):
    certificate, key = site.folder / "cert.pem", site.folder / "key.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=wal -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    replica.options += ["--tls-cert", certificate, "--tls-key", key]
    token = issue(site, "agent", principals=["alice"])
    assert replica.start().url.startswith("https://")
    with Gateway.connect(replica.url, token) as gateway:
        pay = gateway.tool("pay")(site.ledger.add)
        with pytest.raises(LogUnavailable, match="SSL_CERT_FILE"):
            pay(1)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        pay(2)
    assert site.ledger.entries == [2]


def test_a_service_whose_log_is_gone_is_alive_but_not_ready(site, replica, monkeypatch, connect):
    monkeypatch.setattr("wal_gateway.client.connection.RETRY_SECONDS", 0.2)
    gateway = connect()
    pay = gateway.tool("pay")(site.ledger.add)
    pay(1)
    assert replica.request("GET", "/readyz").status == 200
    shutil.rmtree(site.log)
    assert replica.request("GET", "/healthz").status == 200
    assert replica.request("GET", "/readyz").status == 503
    with pytest.raises(LogUnavailable):
        pay(2)
    gateway.close()
    assert site.ledger.entries == [1]


def test_sigterm_lets_a_running_tool_report_and_starts_no_other(site, replica, connect):
    gateway, other = connect(), issue(site, "agent", run="other", principals=["bob"])

    @gateway.tool
    def pay():
        os.kill(replica.pid, signal.SIGTERM)
        wait_for(lambda: replica.request("GET", "/readyz").status == 503)
        return replica.post("enter", other, owner="o", request="e", run_id="other").status

    assert pay() == 503
    assert replica.kill(0) == 0
    assert [record["outcome"] for record in site.records("tool.outcome")] == ["succeeded"]


def test_a_large_call_passes_and_one_past_the_limit_is_refused(site, replica, connect):
    replica.options += ["--max-body", "20"]
    size = connect().tool("size")(lambda text: len(text))
    assert size("x" * 2**24) == 2**24
    with pytest.raises(BadArguments, match="--max-body"):
        size("x" * 21 * 2**20)
    assert size("x") == 1


def test_a_body_of_no_stated_length_is_bounded_too(site, replica):
    replica.options += ["--max-body", "1"]
    token, chunks = issue(site, "observer"), (b" " * 2**16 for _ in range(20))
    assert replica.start().request("POST", "/v1/metrics", token, chunks).status == 413


def test_headers_without_end_are_refused(replica):
    port = int(replica.start().url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), 20) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.sendall(b"x" * 2**16)
    assert replica.request("GET", "/healthz").status == 200


def test_a_token_past_its_rate_waits_and_another_does_not(site, replica):
    replica.options += ["--rate", "1"]
    hasty, other = issue(site, "observer"), issue(site, "observer")
    replica.start()
    refused = next(r for _ in range(50) if (r := replica.post("whoami", hasty)).status != 200)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert "--rate" in refused.json()["error"]["message"]
    assert replica.post("whoami", other).status == 200


def test_a_lost_agent_is_noticed_without_its_restart(site, replica):
    replica.options += ["--lease", "0.2s"]
    token = issue(site, "agent", run="mine", principals=["alice"])
    entry = replica.start().ask("enter", token, owner="o", request="e", run_id="mine")["entry"]
    replica.ask("admit", token, owner="o", request="1", entry=entry, tool="pay", args={})
    wait_for(lambda: site.records("recovery.lost"))


def test_the_schedule_signs_erases_and_archives(site, replica, connect):
    copies, shelf = site.folder / "copies", site.folder / "shelf"
    replica.options += ["--checkpoint-every=0.5s", "--checkpoint-to", copies]
    replica.options += ["--retention-every=0.5s", "--erase-after=0s", "--archive-after=0s"]
    replica.options += ["--archive-to", shelf]
    with connect() as gateway:
        gateway.tool("pay")(lambda to: None)("bob")

    def kinds_by_schedule():
        return {record["kind"] for record in site.records() if record.get("by") == "schedule"}

    wait_for(lambda: len(kinds_by_schedule()) >= 2 and any(copies.glob("*")), 120)
    assert replica.kill(signal.SIGTERM) == 0
    assert any(shelf.rglob("*"))
    assert "failed" not in replica.output


@contextlib.contextmanager
def stream(replica, token, **headers):
    reply = replica.request(
        "GET", "/v1/events/stream", token, headers=headers, preload_content=False
    )
    assert reply.status == 200, reply.data

    def messages():
        fields = {}
        for line in (line for part in reply.read_chunked() for line in part.decode().splitlines()):
            if line:
                fields.update([line.split(": ", 1)])
            elif "data" in fields:
                yield fields | {"data": json.loads(fields.pop("data"))}

    try:
        yield messages()
    finally:
        reply.close()


def test_the_event_stream_resumes_across_a_restart_with_nothing_lost_or_repeated(
    site, replica, connect
):
    pay, token = connect().tool("pay")(lambda n: n), issue(site, "observer")
    start = replica.ask("newest_event", token)["head"]
    with stream(replica, token, **{"Last-Event-ID": str(start)}) as messages:
        threading.Thread(target=pay, args=[1]).start()
        seen = [next(messages) for _ in range(3)]
    wait_for(lambda: site.records("tool.outcome"))
    replica.kill()
    replica.start()
    pay(2)
    listed = replica.ask("list_observability_events", token, after=start)["events"]
    with stream(replica, token, **{"Last-Event-ID": seen[-1]["id"]}) as messages:
        seen += [next(messages) for _ in listed[3:]]
    assert [message["data"] for message in seen] == listed


def test_a_stream_ends_when_its_token_is_revoked(site, replica):
    token = issue(site, "operator")
    with stream(replica.start(), token) as messages:
        replica.ask("revoke_token", token, token=token)
        last = list(messages)[-1]
    assert (last["event"], "revoked" in last["data"]["message"]) == ("error", True)


def test_prometheus_reads_the_metrics(site, replica, connect):
    from prometheus_client.parser import text_string_to_metric_families

    def scrape():
        text = replica.request("GET", "/metrics", token).data.decode()
        families = text_string_to_metric_families(text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    pay, token = connect().tool("pay")(lambda n: n), issue(site, "observer")
    pay(0)
    before = scrape()
    for n in range(1, 8):
        pay(n)
    assert [key for key, value in scrape().items() if value - before.get(key, 0) == 7]


def test_a_result_past_the_limit_reaches_its_caller_and_its_outcome_is_kept(replica, connect):
    replica.options += ["--max-body", "1"]
    gateway = connect()
    assert len(gateway.tool("fetch")(lambda: "x" * 2**21)()) == 2**21
    assert [(a.outcome, a.result) for a in gateway.actions()] == [("succeeded", None)]
