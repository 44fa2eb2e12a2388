"""Approval links, from the mail to the answer, under `notify` and under `serve`."""

import contextlib
import logging
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from console.visiting import words
from mailboxes import Mailboxes
from receivers import SECRET, WebhookReceiver, free_port
from services import Replica, require_service
from sites import in_child, status_of
from support import cli, wait_for

from wal_gateway import ApprovalRequired, Denied
from wal_gateway.cli import main
from wal_gateway.queries import log_status
from wal_gateway.queries.links import DeadLink, links_of, open_link

RULES = """
rules:
  - {id: refunds, ask: [refund, both], approvers: ["finance:*"], self_approval: false, links: true,
     expires: 1h}
  - {id: wires, ask: wire, approvers: ["finance:*"], approvals: 2, links: true}
  - {id: careful, ask: [wipe, both], approvers: ["finance:*"]}
people:
  - {name: "finance:fay", address: fay+money@shop.test}
  - {name: "finance:gus", address: gus@shop.test}
  - {name: "support:sam", address: sam@shop.test}
"""
FAY, GUS = "fay+money@shop.test", "gus@shop.test"


class Office:
    """An agent, a mail server, and the command that mails links and serves them."""

    def __init__(self, site):
        require_service()
        site.policy(RULES)
        self.site, self.mail, self.gateway = site, Mailboxes(site), site.gateway()
        self.gateway.recover()
        address = f"127.0.0.1:{free_port()}"
        self.base, self._output = f"http://{address}/approve", site.folder / "notify.out"
        self.options = ["--link-url", self.base, "--link-listen", address]
        self.options += ["--link-mail", self.mail.url]
        self.http = site.cleanup.enter_context(httpx.Client(trust_env=False, timeout=60))

    @property
    def output(self):
        return self._output.read_text()

    def notify(self, *more):
        def run():
            sys.stdout = sys.stderr = self._output.open("w", buffering=1)
            logging.basicConfig(level=logging.DEBUG, force=True)
            keys = ["--keys", str(self.site.keys)] if self.site.keys else []
            sys.argv = ["wal-gateway", "notify", "--log", str(self.site.log), *keys]
            sys.argv += [*self.options, *more]
            main()

        self._output.write_text("")
        self.pid = pid = in_child(run)
        self.site.cleanup.callback(status_of, pid)
        self.site.cleanup.callback(os.kill, pid, signal.SIGKILL)
        wait_for(lambda: "Notifying" in self.output, 60)
        return self

    def call(self, tool="refund", note="n", principal="bob"):
        with self.gateway.run(f"run-{principal}", principal=principal):
            self.gateway.tool(tool)(self._work)(note)

    def _work(self, note):
        self.site.ledger.add(note)

    def ask(self, *args, **more):
        with pytest.raises(ApprovalRequired) as asked:
            self.call(*args, **more)
        return asked.value.action_id

    def link(self, action_id, address=FAY):
        return self.mail.first(address, f"Action {action_id} ").link

    def post(self, path, link, **form):
        return self.http.post(self.base + path, data={"link": link.partition("#")[2]} | form)

    def answers(self):
        records = self.site.records()
        return [(r["action_id"], r["by"]) for r in records if r["kind"].startswith("approval.")]


@pytest.fixture
def office(site):
    return Office(site)


@pytest.mark.sites("sqlite", "postgres")
def test_a_link_answers_its_own_request_once_and_opening_it_answers_nothing(site, office):
    office.notify()
    first, second = office.ask(note="first-note"), office.ask(note="second-note")
    link = office.link(first)
    assert "first-note" not in office.mail.first(FAY).text + office.http.get(link).text
    shown = words(office.post("/request", link, verb="approve", id=second))
    assert "first-note" in shown and "You answer as finance:fay" in shown
    assert office.answers() == []

    def press(_):
        return office.post("/answer", link, verb="approve", id=second, action_id=second, by="x")

    with ThreadPoolExecutor(4) as threads:
        assert 200 in [reply.status_code for reply in threads.map(press, range(4))]
    assert office.answers() == [(first, "finance:fay")]
    assert site.records("approval.decided")[0]["by_link"]
    assert "not recorded" in words(office.post("/answer", link, verb="reject"), 410)
    office.call(note="first-note")
    assert (site.ledger.entries, office.ask(note="second-note")) == (["first-note"], second)


def test_no_route_takes_a_used_expired_altered_or_other_requests_link(site, office):
    from wal_gateway.console.links import LinkPages

    office.notify()
    expired, used = office.ask(note="private-1"), office.ask("wire", "private-2")
    other = office.ask("wire", "private-3")
    links = {each: office.link(each) for each in (expired, used, other)}
    office.post("/answer", links[used], verb="approve")
    site.pass_time(3601)
    own, theirs = (links[each].partition("#")[2].split("-") for each in (used, other))
    secret = "-".join(theirs)
    spliced = ["-".join(theirs[:at] + own[at:]) for at in (1, 2, 3)]
    spliced += ["-".join(own[:at] + theirs[at:]) for at in (1, 2, 3)]
    flipped = [secret[:at] + "01"[c == "0"] + secret[at + 1 :] for at, c in enumerate(secret)]
    malformed = ["", secret[:-1], secret + "0", secret.upper(), f"0{secret}", "é\0", "9" * 9999]
    cases = [(links[expired], 410), (links[used], 410)]
    cases += [(f"#{each}", 403) for each in spliced + flipped + malformed]

    with site.store() as store:
        routes = LinkPages(store).router.routes
    before, asked = office.answers(), set()
    for route in routes:
        for method in route.methods - {"HEAD"}:
            takes_links = method == "POST" and "{" not in route.path
            for link, status in cases if takes_links else [*cases[:3], (links[other], 0)]:
                form = {"link": link.partition("#")[2], "verb": "approve"}
                given = {"data": form} if method == "POST" else {"params": form}
                reply = office.http.request(method, office.base + route.path, **given)
                assert "private-" not in reply.text, (route.path, link)
                assert not takes_links or reply.status_code == status, (route.path, link)
                asked.add(route.path if takes_links else None)
    assert (asked, office.answers()) == ({"/request", "/answer", None}, before)
    assert "expired" in words(office.post("/request", links[expired]), 410)
    assert "private-3" in words(office.post("/request", links[other]))


def test_serve_has_a_listener_for_links_that_has_none_of_its_other_routes(site, office):
    from wal_gateway.console.app import _PAGES
    from wal_gateway.service.app import all_operations

    replica = Replica(site, *office.options).start()
    link = office.link(office.ask())
    secret, root = link.partition("#")[2], office.base.removesuffix("/approve")
    paths = [f"/v1/{name}" for name in all_operations()] + ["/metrics", "/openapi.json"]
    paths += [prefix + path for path in _PAGES for prefix in ("", "/console") if path != "/"]
    for path in paths:
        for method in ("GET", "POST"):
            assert office.http.request(method, root + path).status_code == 404, path
    assert replica.post("approvals", secret).status == 401
    assert replica.request("POST", "/answer", body=f"link={secret}&verb=approve").status == 404

    words(office.post("/answer", link, verb="reject", reason="Fraud?", message="Offer a voucher"))
    with pytest.raises(Denied, match="Offer a voucher"):
        office.call()
    assert replica.kill(signal.SIGTERM) == 0
    assert secret not in replica.output and "Traceback" not in replica.output


def test_a_link_goes_to_its_approver_alone_and_into_no_log_webhook_or_channel(
    site, office, monkeypatch
):
    server = site.cleanup.enter_context(WebhookReceiver())
    hooks = server.accepted
    monkeypatch.setenv("WAL_GATEWAY_WEBHOOK_SECRET", SECRET)
    office.mail.refused.add(GUS)
    office.notify(
        server.url,
        f"{office.mail.url}&to=team@shop.test",
        "--console-url=https://gateway.shop.test/console/",
    )
    office.ask("wipe"), office.ask("both")
    own = office.ask(principal="finance:fay")
    last = office.ask()
    link = office.link(last)
    wait_for(lambda: "will be tried again" in office.output, 60)
    office.mail.refused.clear()
    links = [link, office.link(own, GUS), office.link(last, GUS)]
    wait_for(lambda: len(hooks) == len(office.mail.of("team@shop.test")) == 4, 60)
    for path in ("/request", "/answer"):
        words(office.post(path, link, verb="approve"))

    personal = [mail.recipients for mail in office.mail.mails if "/#" in mail.text]
    assert sorted(personal) == [[FAY], [GUS], [GUS]]
    shared = office.mail.first("team@shop.test", f"Action {last} ").text
    assert f"https://gateway.shop.test/console/actions/{last}" in shared
    stored = b"".join(file.read_bytes() for file in site.log.glob("log.db*")).decode("latin-1")
    elsewhere = f"{hooks} {office.mail.of('team@shop.test')} {office.output} {stored}"
    assert len(set(links)) == 3
    assert [each for each in links if each.rpartition("-")[2] in elsewhere] == []


def test_two_people_approve_by_their_own_links(site, office):
    action_id = office.notify().ask("wire")
    fay, gus = office.link(action_id), office.link(action_id, GUS)
    assert "only if another person" in words(office.post("/answer", fay, verb="approve"))
    assert "works only once" in words(office.post("/answer", fay, verb="reject"), 410)
    assert office.ask("wire") == action_id
    assert "1 of 2 Approved by finance:fay" in words(office.post("/request", gus))
    assert "may now run" in words(office.post("/answer", gus, verb="approve"))
    office.call("wire")
    assert site.ledger.entries == ["n"]


def test_changing_a_persons_address_withdraws_their_links(site, office):
    action_id = office.notify().ask()
    fay, gus = office.link(action_id), office.link(action_id, GUS)
    site.policy(RULES.replace(FAY, "fay@shop.test"))
    wait_for(lambda: office.post("/request", fay).status_code != 200, 60)
    assert "withdrawn" in words(office.post("/answer", fay, verb="approve"), 410)
    assert "Approved" in words(office.post("/answer", gus, verb="approve"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--link-url=http://shop.test --link-mail=mailto://127.0.0.1?from=a@b.test", "https://"),
        ("--link-url=https://shop.test/?a=b --link-mail=mailto://127.0.0.1", "no login, query"),
        ("--link-url=https://shop.test", "need a mail server"),
        ("--link-mail=mailto://127.0.0.1", "--link-url too"),
        ("--link-url=https://shop.test --link-mail=json://u:hush@127.0.0.1", "go by mail"),
        ("--link-url=https://shop.test --link-mail=mailto://u:hush@127.0.0.1/a@b.test", "names a"),
        ("--link-url=https://shop.test --link-mail=mailto://127.0.0.1?BCC=a@b.test", "names a"),
    ],
)
def test_options_that_would_give_links_away_are_refused(options, complaint, tmp_path):
    said = cli("notify", *options.split(), cwd=tmp_path, expect=2).stderr
    assert complaint in " ".join(said.split()) and "hush" not in said


def test_a_link_is_read_and_answered_on_a_phone(site, office, page):
    attack = "<img src=x onerror=alert(1)> " + "long" * 40
    link = office.link(office.notify().ask(note=attack))
    sent = []
    page.on("request", lambda request: sent.append(request.url.partition("#")[0]))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(link)
    page.get_by_text(attack).wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Reason").fill("Checked")
    page.keyboard.press("Enter")  # in a field, it answers nothing
    approve = page.get_by_role("button", name="Approve")
    assert approve.bounding_box()["height"] >= 44
    assert office.answers() == []

    approve.click()
    page.get_by_role("heading", name="Approved").wait_for()
    assert [by for _, by in office.answers()] == ["finance:fay"]
    assert not re.search(link.rpartition("-")[2], " ".join([*sent, page.url]))
    page.goto(link)
    page.get_by_role("heading", name="This link does not work").wait_for()


@pytest.mark.sites("sqlite", "postgres")
@pytest.mark.parametrize("afterwards", [[], ["rules: [{id: other, allow: look}]"]])
def test_going_back_to_a_policy_without_a_person_withdraws_their_link(site, afterwards):
    def load(rules):
        site.policy(rules)
        gateway = site.gateway()
        with gateway.run():
            pass
        return contextlib.closing(gateway)

    without_fay = RULES.replace("finance:fay", "support:fay")
    with load(without_fay):
        pass
    with load(RULES) as gateway, gateway.run(), pytest.raises(ApprovalRequired) as asked:
        gateway.tool("refund")(lambda: None)()
    with site.store() as store, store.read() as view:
        fay, gus = links_of(store, view, view.index.action(asked.value.action_id))
    for rules in (without_fay, *afterwards):
        with load(rules):
            pass
    with site.store() as store:
        assert open_link(store, gus.secret) == gus
        with pytest.raises(DeadLink, match="withdrawn"):
            open_link(store, fay.secret)


@pytest.mark.parametrize("is_edited_first", [True, False])
def test_a_worker_that_gets_no_call_withdraws_links_too(site, office, is_edited_first):
    fay = office.link(office.notify().ask())
    office.gateway.close()
    if not is_edited_first:
        office.gateway.recover()
    site.policy(RULES.replace("finance:fay", "support:fay"))
    office.gateway.recover()
    wait_for(lambda: office.post("/request", fay).status_code != 200, 20)
    assert "withdrawn" in words(office.post("/answer", fay, verb="approve"), 410)


def test_status_tells_of_links_that_no_process_sends(site, office):
    def unsent():
        with site.store() as store:
            found = log_status.status(store)
        assert found.needs_attention == bool(found.unsent_links)
        return found.unsent_links

    with office.gateway.run():
        pass
    said = " ".join(cli("status", "--log", site.log, expect=1).stdout.split())
    assert "`links: true` is set on `refunds` and `wires`" in said
    for ending in (signal.SIGTERM, signal.SIGKILL):
        office.notify()
        wait_for(lambda: not unsent(), 60)
        os.kill(office.pid, ending)
        assert wait_for(unsent, 60) == ["refunds", "wires"]
        os.waitid(os.P_PID, office.pid, os.WEXITED | os.WNOWAIT)


@pytest.mark.parametrize("again", ["finance:Jose\u0301", "finance: josé", "finance:\uff4aosé"])
def test_one_name_typed_in_two_ways_is_one_approval(office, again):
    action_id = office.ask("wire")
    for name in ("finance:josé", again):
        office.gateway.approve(action_id, by=name)
    assert office.ask("wire") == action_id
