"""A connected gateway over a network that fails."""

import asyncio
import os
import signal
import socket
import threading
import time

import pytest
from services import LEASE_SECONDS, LossyLink, Replica, issue
from sites import KILLED
from support import wait_for

from wal_gateway import Gateway, LimitExceeded, LogUnavailable, OutcomeNotRecorded
from wal_gateway.client import connection


@pytest.fixture
def token(site):
    return issue(site, "agent", run="mine", principals=["alice"])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(connection, "REPLY_SECONDS", 0.5)


def test_with_every_first_reply_lost_each_step_still_happens_once(site, replica, token):
    site.policy("limits: [{id: two, tools: pay, max: 2}]\nrules: [{id: all, allow: '*'}]")
    was_dropped = {}

    def every_other(operation):
        was_dropped[operation] = not was_dropped.get(operation)
        return was_dropped[operation]

    link = LossyLink(replica.start(), every_other)
    site.cleanup.callback(link.close)
    with Gateway.connect(link.url, token) as gateway, gateway.run("mine"):
        pay = gateway.tool("pay")(site.ledger.add)
        pay(1)
        pay(2)
        with pytest.raises(LimitExceeded):
            pay(3)
    assert {"enter", "admit", "finish", "leave"} <= set(link.dropped)
    assert site.ledger.entries == [1, 2]
    assert [len(site.records(k)) for k in ("tool.started", "tool.outcome")] == [2, 2]


def test_a_permit_that_never_arrived_is_taken_back(site, replica, token, impatient):
    failing = {"admit"}
    link = LossyLink(replica.start(), failing.__contains__)
    site.cleanup.callback(link.close)
    with Gateway.connect(link.url, token) as gateway:
        pay = gateway.tool("pay", key="{n}")(lambda n: site.ledger.add(n))
        with pytest.raises(LogUnavailable, match="not answering"):
            pay(1)
        assert site.ledger.entries == []
        failing.clear()
        pay(1)
    assert site.ledger.entries == [1]


def test_an_outcome_waits_for_the_service_to_come_back(site, replica, token, impatient):
    with Gateway.connect(replica.start().url, token) as gateway:

        @gateway.tool
        def pay():
            replica.kill()
            return "paid"

        with pytest.raises(OutcomeNotRecorded) as caught:
            pay()
        assert caught.value.result == "paid"
        replica.start()
        wait_for(lambda: gateway.action(caught.value.action_id).result == "paid")


def test_a_service_that_hangs_or_is_absent_gives_log_unavailable(site, replica, token, impatient):
    with Gateway.connect(replica.start().url, token) as gateway:
        pay = gateway.tool("pay")(site.ledger.add)
        pay(1)
        os.kill(replica.pid, signal.SIGSTOP)
        with pytest.raises(LogUnavailable, match="timed out"):
            pay(2)
        replica.kill()
        with pytest.raises(LogUnavailable, match="refused"):
            pay(3)
    assert site.ledger.entries == [1]


def test_a_call_finishes_on_another_replica(site, replica, token):
    urls = [replica.start().url, Replica(site).start().url]
    with Gateway.connect(urls, token) as gateway:
        assert gateway.tool("pay")(lambda: replica.kill())() == KILLED
        assert [action.outcome for action in gateway.actions()] == ["succeeded"]


def test_a_slow_tool_keeps_its_lease_even_if_it_blocks_the_loop(site, connect):
    gateway, recoverer, reports = connect(), connect(), []

    @gateway.tool
    async def pay():
        time.sleep(1.5 * LEASE_SECONDS)
        reports.append(recoverer.recover())

    asyncio.run(pay())
    assert list(reports[0].started_unknown) == []
    assert site.records("recovery.lost") == []


def test_another_kind_of_server_is_told_apart(token):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as client:
                while not client.recv(65536).endswith(b"{}"):
                    pass
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>")

        threading.Thread(target=answer).start()
        gateway = Gateway.connect(f"http://127.0.0.1:{listener.getsockname()[1]}", token)
        with pytest.raises(LogUnavailable, match="not as a log service does"):
            gateway.recover()


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://me:hunter2@127.0.0.1:1", "unix:", ""])
def test_a_wrong_url_is_explained_without_its_secret(url):
    with pytest.raises(LogUnavailable, match="http://HOST:PORT") as caught:
        Gateway.connect(url, "token").recover()
    assert "hunter2" not in str(caught.value)


def test_a_permit_that_comes_after_its_timeout_runs_nothing(site, replica, token):
    def lose_first_permit(operation):
        if operation == "admit" and not link.dropped:
            time.sleep(0.3)
            return True
        return False

    link = LossyLink(replica.start(), lose_first_permit)
    site.cleanup.callback(link.close)
    with Gateway.connect(link.url, token) as gateway:
        pay = gateway.tool("pay", timeout=0.2)(lambda n: site.ledger.add(n))
        with pytest.raises(LogUnavailable, match="timeout had passed"):
            pay(1)
        wait_for(lambda: gateway.actions(disposition="abandoned"))
    assert site.ledger.entries == []


def test_a_gateway_is_told_that_the_services_log_is_new(site, replica, token):
    url = replica.start().url

    def start():
        with Gateway.connect(url, token) as gateway:
            report = gateway.recover()
            gateway.tool("post")(lambda: None)()
        return report.new_log, "log is new" in str(report)

    assert [start(), start()] == [(True, True), (False, False)]
