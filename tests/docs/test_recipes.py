"""The files of docs/recipes.md, as they are printed, against servers that fail on cue."""

import contextlib
import email
import re
import runpy
import smtplib
import socket

import httpx
import pytest
import sqlalchemy as sa
import stripe
from aiosmtpd.controller import Controller
from postgres_server import shared_server
from sdks import clients, workers
from sites import die
from support import ROOT

from wal_gateway import Applied, OutcomeUnknown

pytestmark = pytest.mark.usefixtures("private_home")

PAGE = (ROOT / "docs/recipes.md").read_text()
FILE = re.compile(r"^```\w+\n# (\S+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def load(site, monkeypatch):
    """Saves the page's files, and gives a function that runs one with some variables set."""
    for name, text in FILE.findall(PAGE):
        (site.folder / name).parent.mkdir(exist_ok=True)
        (site.folder / name).write_text(text)
    monkeypatch.chdir(site.folder)

    def load(name, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        recipe = runpy.run_path(name)
        site.cleanup.callback(recipe["gateway"].close)
        return recipe

    return load


@pytest.fixture
def stripe_server(server, monkeypatch):
    def list_refunds(path):
        refunds = [
            {"id": "e1", "metadata": {"action": effect.form["metadata[action]"]}}
            for effect in server.effects
        ]
        others = [{"id": "by-hand", "metadata": {}}]
        data = [{"object": "refund", **refund} for refund in others + refunds]
        return {"object": "list", "url": "/v1/refunds", "has_more": False, "data": data}

    clients.skip_pauses(monkeypatch)
    monkeypatch.setattr(stripe, "api_base", server.url)
    monkeypatch.setattr(stripe, "api_key", None)
    monkeypatch.setenv("STRIPE_API_KEY", clients.KEY)
    server.look_up = list_refunds
    return server


@pytest.mark.parametrize("faults", ["die", "reset 409", "reset 429", "took-500", "unparsable"])
def test_stripes_hook_finds_a_refund_whose_answer_was_lost(load, stripe_server, faults):
    refund = load("refunds.py")["refund"]
    stripe_server.fail_with(faults)
    with pytest.raises(stripe.StripeError):
        refund("ch_1", 500)
    stripe_server.heal()
    sent = len(stripe_server.requests)
    assert refund("ch_1", 500) == "e1"
    assert (len(stripe_server.effects), len(stripe_server.requests)) == (1, sent)


def test_stripes_hook_lets_a_refund_that_never_arrived_be_made(load, site, stripe_server):
    refund = load("refunds.py")["refund"]
    stripe_server.fail_with("503")
    with pytest.raises(stripe.APIError):
        refund("ch_1", 500)
    stripe_server.heal()
    with pytest.raises(OutcomeUnknown):
        refund("ch_1", 500)
    site.pass_time(31)
    assert refund("ch_1", 500) == "e1"
    assert len(stripe_server.effects) == 1


def test_an_invalid_refund_can_be_corrected(load, stripe_server):
    refund = load("refunds.py")["refund"]
    stripe_server.fail_with("400 ok")
    with pytest.raises(stripe.InvalidRequestError):
        refund("ch_1", 50_000)
    refund("ch_1", 500)
    assert [effect.form["amount"] for effect in stripe_server.effects] == ["500"]


@pytest.mark.parametrize("fault", ["reset", "cut", "took-502", "refuse", "429"])
def test_a_shipment_is_sent_again_under_its_first_key(load, site, server, fault):
    recipe = load("shipping.py", CARRIER_URL=server.url)
    site.cleanup.callback(recipe["carrier"].close)
    server.fail_with(fault)
    with pytest.raises(httpx.HTTPError):
        recipe["ship"]("A-17", "1 High Street")
    server.heal()
    assert recipe["ship"]("A-17", "1 High Street") == "e1"
    assert len(server.effects) == len({request.key for request in server.requests}) == 1


@pytest.mark.parametrize(
    ("client", "option", "value"),
    [
        *((client, "max_retries", 0) for client in ("openai", "anthropic", "elasticsearch")),
        ("pygithub", "retry", None),
        ("azure", "retry_total", 0),
        ("botocore", "retries", {"total_max_attempts": 1}),
    ],
)
def test_the_pages_options_turn_a_clients_own_retries_off(server, client, option, value):
    assert f"{option}={value}".replace("'", '"') in PAGE
    server.fail_with("reset ok")
    with contextlib.suppress(Exception):
        clients.CLIENTS[client](server.url, 20, **{option: value})
    assert len(server.requests) == 1


class Mailbox:
    def __init__(self):
        self.messages = []
        self.fault = None
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]

    @contextlib.contextmanager
    def serving(self):
        controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.test")
        controller.start()
        try:
            yield
        finally:
            controller.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.fault == "busy":
            return "451 Try again later"
        self.messages.append(email.message_from_bytes(envelope.content))
        if self.fault == "hang up":
            server.transport.abort()
        return "250 Queued"


@pytest.fixture
def mailbox(monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", lambda: "shop.test")  # smtplib would ask a name server
    return Mailbox()


MAIL = ("ann@shop.test", "Your order", "It is on its way.")


def test_mail_that_may_have_been_taken_waits_for_an_operator(load, mailbox):
    recipe = load("mail.py", SMTP_HOST="127.0.0.1", SMTP_PORT=mailbox.port)
    with mailbox.serving():
        mailbox.fault = "hang up"
        with pytest.raises(smtplib.SMTPServerDisconnected):
            recipe["send_mail"](*MAIL)
        mailbox.fault = None
        with pytest.raises(OutcomeUnknown) as held:
            recipe["send_mail"](*MAIL)
    action = recipe["gateway"].resolve(held.value.action_id, Applied(), by="olga", reason="Found")
    assert [each["Message-ID"] for each in mailbox.messages] == [
        f"<{action.idempotency_key}@shop.test>"
    ]


def test_mail_that_was_refused_is_sent_again(load, mailbox):
    send_mail = load("mail.py", SMTP_HOST="127.0.0.1", SMTP_PORT=mailbox.port)["send_mail"]
    with pytest.raises(ConnectionRefusedError):
        send_mail(*MAIL)
    with mailbox.serving():
        mailbox.fault = "busy"
        with pytest.raises(smtplib.SMTPDataError):
            send_mail(*MAIL)
        mailbox.fault = None
        assert send_mail(*MAIL) == "Sent."
    assert len(mailbox.messages) == 1


@pytest.fixture
def load_ledger(load, site, request):
    postgres = shared_server(request.config)
    url = postgres.url().partition("?")[0].replace("postgresql:", "postgresql+psycopg:")

    def load_ledger():
        recipe = load("ledger.py", DATABASE_URL=url)
        site.cleanup.callback(recipe["engine"].dispose)
        return recipe

    yield load_ledger
    postgres.sql("DROP TABLE credits")


def amounts(recipe):
    with recipe["engine"].connect() as connection:
        return connection.scalars(sa.select(recipe["credits"].c.cents)).all()


@pytest.mark.parametrize(("moment", "committed"), [("commit", []), ("checkin", [500])])
def test_a_credit_is_granted_once_when_killed_on_either_side_of_its_commit(
    load_ledger, site, moment, committed
):
    def first_life():
        recipe = load_ledger()
        sa.event.listen(recipe["engine"], moment, lambda *_: die())
        recipe["grant_credit"]("T-1", "ann", 500)

    site.crash(first_life)
    recipe = load_ledger()
    assert amounts(recipe) == committed
    recipe["gateway"].recover()
    site.pass_time(31)
    assert isinstance(recipe["grant_credit"]("T-1", "ann", 500), int)
    assert amounts(recipe) == [500]


def test_a_credit_that_broke_a_constraint_can_be_corrected(load_ledger):
    recipe = load_ledger()
    with pytest.raises(sa.exc.IntegrityError):
        recipe["grant_credit"]("T-1", "ann", -500)
    recipe["grant_credit"]("T-1", "ann", 500)
    assert amounts(recipe) == [500]


def test_a_task_that_met_its_time_limit_finds_its_refund_on_the_next_try(
    load, site, stripe_server, monkeypatch
):
    monkeypatch.setenv("BROKER_URL", "filesystem://")
    source = f"""
import stripe
from tasks import app, refund_charge

stripe.api_base, stripe.enable_telemetry = "{stripe_server.url}", False
refund_charge.soft_time_limit, refund_charge.default_retry_delay = 3, 0
"""
    stripe_server.fail_with("hang ok")
    assert workers.run_task(site.folder, source, "refund_charge.delay('ch_1', 500)") == "'e1'"
    assert len(stripe_server.requests) == 1
