"""What receivers are told, and when."""

import json
import logging
import signal
import subprocess
import sys

import pytest
from receivers import SECRET, MailServer, WebhookReceiver, free_port
from services import Replica, issue, require_service
from sites import die
from support import cli, wait_for

from wal_gateway import ApprovalRequired, Gateway, GatewayError, OutcomeUnknown
from wal_gateway.notify.notices import inert
from wal_gateway.notify.receivers import receivers, urls_in_environment

ASK = "rules: [{id: all, ask: pay}]\n"


def told(receiver, type="approval.requested"):
    return [each["data"]["action_id"] for each in receiver.notices(type)]


@pytest.mark.sites("sqlite", "postgres")
def test_three_workers_announce_each_request_once_and_show_no_value(site, shop, receiver, drained):
    workers = [shop(notify=[receiver.url]) for _ in range(3)]
    asked = [worker.ask(f"private-{n}", f"run-{n}", "ann") for n, worker in enumerate(workers * 2)]
    wait_for(lambda: len(receiver.accepted) >= 6 and drained())
    for worker in workers:
        worker.gateway.close()
    assert sorted(told(receiver)) == asked and not receiver.unverified
    assert "private" not in json.dumps(receiver.accepted)
    first = min((each["data"] for each in receiver.accepted), key=lambda data: data["action_id"])
    assert first.pop("expires_at") > receiver.accepted[0]["timestamp"]
    assert first == {
        "action_id": asked[0],
        "tool": "pay",
        "principal": "ann",
        "run_id": "run-0",
        "rule": "large",
        "approvers": ["olga", "finance:*"],
        "args": {},
        "waiting": True,
    }


def test_a_notice_has_the_arguments_that_the_policy_names_and_never_a_secret(site, shop, receiver):
    site.policy(ASK + "tools: [{tools: pay, show: [order, card], secret: card}]")
    shop(notify=receiver.url).ask("x" * 5000, card="4242424242")
    [message] = wait_for(lambda: receiver.accepted)
    assert message["data"]["args"]["order"] == "x" * 200 + "…"
    assert "amount" not in message["data"]["args"] and "4242424242" not in json.dumps(message)


@pytest.mark.parametrize("answer", [500, 307])
def test_a_failing_receiver_shows_in_status_and_gets_the_same_id_later(
    site, shop, receiver, status, drained, answer, caplog
):
    caplog.set_level(logging.DEBUG)
    receiver.status = answer
    with WebhookReceiver() as healthy:
        asked = shop(notify=[receiver.url, healthy.url]).ask("A-1")
        wait_for(lambda: len(receiver.attempts) >= 3 and healthy.accepted)
        printed = cli("status", "--log", site.log, expect=1).stdout
        assert f"are failing (HTTP {answer})" in printed
        receiver.status = 204
        wait_for(lambda: receiver.accepted and drained())
    assert told(receiver) == told(healthy) == [asked]
    assert len({each["id"] for each in receiver.attempts}) == 1
    assert not any(each.needs_attention for each in status().consumers)
    seen = printed + caplog.text + json.dumps(site.records())
    assert "made-up-path" not in seen and SECRET[6:] not in seen
    waits = [each for each in site.records("delivery.owed") if "owner" not in each]
    pauses = [each["retry_at"] - each["ts_monotonic"] for each in waits]
    assert pauses[1] > pauses[0] > 0


def test_calls_go_on_while_a_receiver_hangs(site, shop, receiver):
    receiver.may_answer.clear()
    worker = shop(notify=[receiver.url])
    first = worker.ask("A-1")
    wait_for(lambda: receiver.attempts)
    second = worker.ask("A-2")
    assert worker.pay("A-3", 5) == "paid" and not receiver.accepted
    receiver.may_answer.set()
    wait_for(lambda: told(receiver) == [first, second])


@pytest.mark.sites("sqlite", "postgres")
def test_a_worker_that_makes_no_call_finishes_a_dead_ones_delivery(site, shop, receiver):
    def ask_and_die():
        from wal_gateway.notify.webhooks import Webhook

        send = Webhook.send
        Webhook.send = lambda self, notice: (send(self, notice), die())
        shop(notify=[receiver.url]).ask("A-1")
        signal.pause()

    site.crash(ask_and_die)
    shop(notify=[receiver.url])
    wait_for(lambda: len(receiver.accepted) == 2, 60)
    assert receiver.accepted[0] == receiver.accepted[1]


def test_a_flood_is_folded_and_nothing_in_it_is_lost(site, shop, receiver):
    worker = shop(notify=[receiver.url])
    asked = [worker.ask(f"A-{n}") for n in range(60)]
    worker.gateway.halt(reason="A flood.")
    site.pass_time(31)
    wait_for(lambda: receiver.notices("halt.placed"))
    assert sorted(told(receiver)) == asked
    assert len(receiver.accepted) <= 20 and "summary" in {e["type"] for e in receiver.accepted}


def test_a_new_receiver_is_told_only_of_what_still_waits(site, shop, receiver, drained):
    plain = shop()
    answered, waiting = plain.ask("A-1"), plain.ask("A-2")
    plain.gateway.reject(answered, by="olga")
    late = shop(notify=[receiver.url]).ask("A-3")
    wait_for(lambda: late in told(receiver) and drained())
    assert told(receiver) == [waiting, late]


def test_a_request_that_is_about_to_expire_is_told_of_once(site, shop, receiver):
    worker = shop(notify=[receiver.url])
    waiting, answered = worker.ask("A-1"), worker.ask("A-2")
    worker.gateway.approve(answered, by="olga")
    site.pass_time(50 * 60)
    wait_for(lambda: told(receiver, "approval.expiring"))
    worker.gateway.close()
    shop(notify=[receiver.url]).gateway.halt(reason="Enough.")
    wait_for(lambda: receiver.notices("halt.placed"))
    assert told(receiver, "approval.expiring") == [waiting]


@pytest.mark.parametrize("reason", ["no_hook", "unknown"])
def test_an_action_that_needs_an_operator_pages_once(site, shop, receiver, reason):
    workers = [shop(notify=[receiver.url]) for _ in range(2)]
    with pytest.raises((OutcomeUnknown, TimeoutError)):
        workers[0].pay("lost", 5)
    if reason == "no_hook":
        workers[1].gateway.recover()
    else:
        site.pass_time(301)
    wait_for(lambda: receiver.notices("action.needs_operator"))
    site.pass_time(301)
    workers[1].gateway.recover()
    for worker in workers:
        worker.gateway.close()
    assert [each["data"]["reason"] for each in receiver.notices()] == [reason]


@pytest.mark.slow
def test_a_stale_policy_is_told_of_once_for_all_workers(site, shop, receiver):
    workers = [shop(notify=[receiver.url]) for _ in range(2)]
    for number, worker in enumerate(workers):
        worker.pay(f"A-{number}", 5)
    site.policy("rules: [")
    wait_for(lambda: len(site.records("policy.stale")) == 2 and receiver.accepted)
    workers[0].gateway.halt(tool="pay", reason="Look first.", by="olga")
    wait_for(lambda: receiver.notices("halt.placed"))
    cli("halt", "--lift", "--log", site.log)
    wait_for(lambda: receiver.notices("halt.lifted"))
    stale, placed, lifted = receiver.notices()
    assert stale["type"] == "policy.stale"
    assert (placed["data"]["reason"], placed["data"]["tool"]) == ("Look first.", "pay")
    assert lifted["data"]["halt_id"] == placed["data"]["halt_id"]


@pytest.mark.sites("sqlite", "postgres")
def test_archive_strands_no_consumer(site, shop, receiver, tmp_path):
    answers = []
    options = {"notify": [receiver.url], "on_answer": lambda action: answers.append(action.id)}
    with shop(**options).gateway as gateway:
        gateway.actions()
    plain = shop()
    asked = plain.ask("A-1")
    plain.gateway.reject(asked, by="olga")
    plain.gateway.close()
    place = ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]
    cli("archive", "--older-than", "0s", "--to", tmp_path / "archive", *place)
    with site.store() as store, store.read() as view:
        assert asked not in dict(view.stored_after(0, 1000))
    shop(**options).gateway.actions()
    wait_for(lambda: told(receiver) == answers == [asked])


def test_a_receiver_without_a_process_shows_until_it_is_forgotten(site, shop, receiver, status):
    with shop(notify=[receiver.url]).gateway as gateway:
        gateway.actions()
    shop().ask("A-1")
    [consumer] = status().consumers
    assert not consumer.stalled
    site.pass_time(121)
    assert f"--forget {consumer.name}" in cli("status", "--log", site.log, expect=1).stdout
    cli("notify", "--forget", consumer.name, "--log", site.log)
    assert status().consumers == []
    assert "no such" in cli("notify", "--forget", "x", "--log", site.log, expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("format", ["text", "html"])
def test_an_agents_text_stays_text_in_mail(site, shop, format, caplog):
    caplog.set_level(logging.DEBUG)
    site.policy(ASK + "tools: [{tools: pay, show: [order]}]")
    attack = "<a href='https://evil.test'>x</a>\r\nRule: none @everyone [y](z) \u202e ann@shop.test"
    with MailServer() as server:
        asked = shop(notify=f"{server.url}&format={format}").ask(attack, "run <b>")
        [mail] = wait_for(lambda: server.mails)
    assert mail["subject"] == f"Action {asked} needs approval"
    text = mail.get_body(("html", "plain")).get_content()
    for markup in ("<a", "<b>", "://", "\nRule: none", "@everyone", "](", "\u202e"):
        assert markup not in text
    assert "ann@shop.test" in text and "evil.test" in text
    assert not [
        each for each in caplog.records if each.name == "apprise" and "127." in each.message
    ]


@pytest.mark.slow
def test_a_mail_server_that_is_down_shows_in_status(site, shop, status):
    shop(notify=f"mailto://127.0.0.1:{free_port()}?from=a@shop.test").ask("A-1")
    [consumer] = wait_for(lambda: [each for each in status().consumers if each.failing])
    assert consumer.name.startswith("mailto-") and consumer.error == "not accepted"


@pytest.mark.parametrize("text", ["<!channel>", "<@U1>", "@here", "x@everyone", "`a`", "a\nb"])
def test_chat_markup_is_escaped(text):
    assert not set(inert(text)) & set("<>@`\n")


@pytest.mark.parametrize(
    "url", ["hunter2", "nosuch://hunter2", "https://", "https://hunter2:x/", "http://a b/hunter2"]
)
def test_a_wrong_url_is_refused_and_not_shown(url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(GatewayError, match="URL 1 to notify is not valid") as refused:
        Gateway(notify=[url])
    assert "hunter2" not in str(refused.value) + caplog.text


@pytest.mark.parametrize("secret", ["", "whsec_aHVudGVyMg==", "whsec_hunter2!"])
def test_a_webhook_needs_a_good_secret(secret, monkeypatch):
    monkeypatch.setenv("WAL_GATEWAY_WEBHOOK_SECRET", secret)
    with pytest.raises(GatewayError, match="openssl rand"):
        Gateway(notify=["http://127.0.0.1:9/"])
    with pytest.raises(GatewayError, match="NO_SUCH_URL is not set"):
        Gateway(notify=["env:NO_SUCH_URL"])


def test_two_secrets_both_sign_and_a_url_comes_from_a_variable(shop, receiver, monkeypatch):
    receiver.secret = "whsec_" + "QUJD" * 10
    monkeypatch.setenv("HOOK", receiver.url)
    shop(notify=["env:HOOK"], webhook_secret=f"{SECRET} {receiver.secret}").ask("A-1")
    wait_for(lambda: receiver.accepted)
    assert not receiver.unverified


@pytest.mark.parametrize("between", [",", ", ", ";"])
def test_urls_with_a_comma_between_them_are_two_receivers(between, monkeypatch):
    urls = ["http://127.0.0.1:9/a,b", "http://127.0.0.1:9/hunter2"]
    monkeypatch.setenv("WAL_GATEWAY_NOTIFY", between.join(urls))
    for given in ("env:WAL_GATEWAY_NOTIFY", between.join(urls), urls_in_environment()):
        assert [*receivers(given)] == urls


def test_a_secret_in_bytes_is_refused_by_its_name():
    with pytest.raises(TypeError, match="webhook_secret="):
        Gateway(notify=["http://127.0.0.1:9/"], webhook_secret=SECRET.encode())


@pytest.mark.slow
def test_the_command_notifies_beside_an_embedded_log(site, shop, receiver, monkeypatch):
    asked = shop().ask("A-1")
    monkeypatch.setenv("WAL_GATEWAY_NOTIFY", receiver.url)
    command = [sys.executable, "-m", "wal_gateway", "notify", "--log", site.log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=site.folder) as child:
        try:
            wait_for(lambda: told(receiver) == [asked], 60)
        finally:
            child.terminate()
        assert child.wait() == 0 and "127.0.0.1" not in child.stdout.read()


@pytest.mark.slow
@pytest.mark.sites("sqlite", "postgres")
def test_two_replicas_announce_a_request_once(site, shop, receiver, drained):
    require_service()
    replicas = [Replica(site, "--notify", receiver.url).start() for _ in range(2)]
    token = issue(site, "orchestrator", principals=["*"])
    with Gateway.connect(replicas[0].url, token) as gateway, pytest.raises(ApprovalRequired) as it:
        gateway.tool("pay")(lambda amount: None)(500)
    wait_for(lambda: receiver.accepted and drained())
    assert [each.kill(signal.SIGTERM) for each in replicas] == [0, 0]
    assert told(receiver) == [it.value.action_id]


@pytest.mark.slow
def test_a_script_that_exits_at_once_still_sends_its_mail(site):
    site.policy(ASK)
    script = """if True:
        import sys, wal_gateway, wal_gateway.notify.consumer as consumer
        consumer.POLL_SECONDS = consumer.CLOSING_SECONDS = 60
        gateway = wal_gateway.Gateway(*sys.argv[1:3], notify=sys.argv[3])
        gateway.tool("pay")(lambda: None)()
    """
    with MailServer() as server:
        command = [sys.executable, "-c", script, site.log, site.rules, server.url]
        assert "ApprovalRequired" in subprocess.run(command, capture_output=True, text=True).stderr
    assert len(server.mails) == 1
