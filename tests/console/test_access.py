"""Who gets in, and from where."""

import socket

import pytest
from console.visiting import Agent, Visitor, words
from services import Replica, issue
from support import cli

from wal_gateway import GatewayError


def test_the_link_works_once_and_nothing_works_without_it(site, console):
    action = Agent(site).ask()
    console.start()
    owner, other = Visitor(site, console.url), Visitor(site, console.url)
    assert "all of it was copied" in other.read("/sign-in", 401, code="é")
    arrived = owner.get(console.link)
    assert "Needs approval" in words(arrived)
    assert "HttpOnly" in arrived.history[0].headers["set-cookie"]
    assert "default-src 'none'" in arrived.headers["content-security-policy"]

    assert "works only once" in other.read(console.link, 401)
    assert "Needs approval" in owner.read(console.link)
    other.cookies.set(next(iter(owner.cookies)), "a guess")
    for path in ("/", "/pulse", f"/cards/{action}", f"/actions/{action}/values", "/health"):
        assert "Open the link" in other.read(path, 401)
    assert (
        other.post(f"/actions/{action}", data=owner.form_of(action, "approve")).status_code == 401
    )
    assert site.records("approval.decided") == []


def test_a_change_needs_a_post_from_the_consoles_own_origin(site, console):
    action = Agent(site).ask()
    visitor = console.visitor()
    form, path = visitor.form_of(action, "approve"), f"/actions/{action}"
    del visitor.headers["Origin"]
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "https://elsewhere.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": console.url, "Sec-Fetch-Site": "same-site"},
    ):
        assert "nothing was changed" in words(visitor.post(path, data=form, headers=headers), 403)
    visitor.read(path, **form)
    assert site.records("approval.decided") == []
    assert "Approved" in words(visitor.post(path, data=form, headers={"Origin": console.url}))


def test_the_host_header_must_be_loopback_or_a_given_name(site, replica):
    replica.options += ["--console-host", "https://Gateway.Example.test:8443/"]
    replica.start()
    for host, status in {
        "localhost:1": 401,
        "[::1]": 401,
        "gateway.example.test": 401,
        "GATEWAY.example.test.:443": 401,
        "rebound.test": 421,
        "localhost.rebound.test": 421,
        "rebound.test@localhost": 421,
    }.items():
        assert replica.request("GET", "/console/", headers={"Host": host}).status == status, host


def test_a_host_pattern_is_refused(site):
    from wal_gateway.console.app import Console

    Agent(site).ask()
    with site.store() as store, pytest.raises(GatewayError, match="takes one name"):
        Console(store, hosts=["*.example.test"])


def test_only_a_persons_token_signs_in_and_only_by_post(site, replica):
    visitor = Visitor(site, f"{replica.start().url}/console")
    good = issue(site, "operator", name="olga")
    for token, cause in (
        (good[:-3], "altered"),
        ("é", "altered"),
        (issue(site, "agent", principals=["bob"]), "an agent's token"),
    ):
        assert cause in words(visitor.post("/sign-in", data={"token": token}), 401)
    visitor.read("/sign-in", 401, token=good)

    arrived = visitor.post("/sign-in", data={"token": f" {good}\r\n", "next": "//elsewhere.test"})
    assert (arrived.status_code, arrived.url.path) == (200, "/console/")
    (cookie,) = visitor.cookies.values()
    assert replica.post("status", cookie.strip('"')).status == 401


def test_a_session_holds_on_every_replica_until_its_token_is_revoked(site, replica):
    visitor = Visitor.of_service(site, replica.start(), "operator")
    other = Replica(site).start()
    assert "olga operator" in visitor.read(f"{other.url}/console/")
    cli("revoke", visitor.token, "--log", site.log)
    assert "revoked" in visitor.read("/", 401)


def test_an_observer_is_refused_every_page_that_holds_names(site, replica):
    agent = Agent(site)
    with agent.run("ticket") as run:
        run.add_context("memo", "text")
    action, seq = agent.ask(note="villa"), site.records("context.added")[0]["seq"]
    observer = Visitor.of_service(site, replica.start(), "observer")
    operator = Visitor.of_service(site, replica, "operator")
    named = ("/runs", "/run?id=ticket", f"/content/{seq}", "/find?q=memo", f"/pulse?watch={action}")
    for path in (*named, f"/actions/{action}/values"):
        assert "operator's token" in observer.read(path, 403)
        operator.read(path)
    assert "villa" in operator.read(f"/cards/{action}")
    assert "villa" not in observer.read(f"/cards/{action}")
    assert "no action 999" in observer.read("/actions/999", 404)


def test_showing_values_is_recorded_and_polling_is_not(site, replica):
    action = Agent(site).ask()
    visitor = Visitor.of_service(site, replica.start(), "operator", "ann")
    assert visitor.get("/pulse").json()["count"] == 1
    assert [(r["actions"], r["by"]) for r in site.records("payload.read")] == [([action], "ann")]


def test_the_command_says_why_it_cannot_start(site):
    def failure(*options):
        return cli("console", "--no-browser", *options, expect=2).stderr

    assert "no log" in failure("--log", site.log).lower()
    Agent(site).ask()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in failure("--log", site.log, "--port", port)
        assert "/console/" in failure("--log", f"http://127.0.0.1:{port}")
