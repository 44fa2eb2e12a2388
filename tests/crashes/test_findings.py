"""Faults that the harness found, each in the fewest steps."""

import contextlib
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from crashes.test_model import LOST_REPLIES, lose_one_reply
from sites import die

from wal_gateway import (
    AlreadyDone,
    Applied,
    ApprovalRequired,
    LogUnavailable,
    NoEffect,
    OutcomeUnknown,
    PolicyError,
    again,
    current_call,
)
from wal_gateway.observe.replay import replay
from wal_gateway.policy import load_policy
from wal_gateway.store.derived_index import derived_index
from wal_gateway.store.keyfile import read_keys


def test_a_caller_who_never_heard_already_done_is_told_again(site):
    def mailer(gateway):
        return gateway.tool("mail")(lambda to: site.ledger.add(to))

    site.crash(lambda: (mailer(site.gateway())("ann"), die()))
    gateway = site.gateway()
    mail = mailer(gateway)
    lose_one_reply(gateway, *LOST_REPLIES["loses an answer"])

    with pytest.raises(LogUnavailable):
        mail("ann")
    with pytest.raises(AlreadyDone):
        mail("ann")
    assert site.ledger.entries == ["ann"]
    with again():
        mail("ann")
    assert site.ledger.entries == ["ann", "ann"]


def test_a_late_report_does_not_revive_what_was_found_applied_and_rolled_back(site):
    acted, may_end = threading.Event(), threading.Event()

    def payer(gateway):
        pay = gateway.tool("pay", key="one")(lambda: (acted.set(), may_end.wait()))
        pay.reconcile(lambda action: Applied())
        pay.compensate(lambda action: None)
        return pay

    with ThreadPoolExecutor(1) as pool:
        pool.submit(payer(site.gateway()))
        try:
            assert acted.wait(30)
            next((site.log / "owners").iterdir()).unlink()
            payer(gateway := site.gateway())
            [action] = gateway.recover().started_unknown
            assert gateway.rollback(action.run_id).compensated
        finally:
            may_end.set()

    assert site.records("tool.outcome")
    assert gateway.action(action.id).outcome == "compensated"


def test_a_deeply_nested_key_file_is_called_damaged(tmp_path):
    (tmp_path / "keys.json").write_text("[" * 100_000)
    with pytest.raises(LogUnavailable, match="is damaged"):
        read_keys(tmp_path / "keys.json", "log")


def test_a_stored_record_with_an_infinite_time_is_called_damaged(site):
    with site.gateway() as gateway:
        gateway.tool("pay")(lambda: None)()
    with contextlib.closing(sqlite3.connect(site.log / "log.db")) as db:
        [(sound,)] = db.execute("SELECT body FROM records WHERE seq = 2")
        raw = re.sub(rb'"unix_millis":\d+', b'"unix_millis":1e999', sound)
        with db:
            db.execute("UPDATE records SET body = ? WHERE seq = 2", (raw,))
        with pytest.raises(LogUnavailable, match=r"Record 2 .* damaged.*OverflowError"):
            replay(site.log)
        with db:
            db.execute("UPDATE records SET body = ? WHERE seq = 2", (sound,))


def test_a_rule_file_with_very_many_problems_gets_a_message_of_bounded_length(site):
    site.policy(f"rules: {[0] * 1000}")
    with pytest.raises(PolicyError, match="has 1000 errors") as refusal:
        load_policy(site.rules)
    assert str(refusal.value).count(": error: ") == 200


def test_a_call_that_is_given_up_on_while_its_secret_comes_gets_a_new_idempotency_key(site):
    site.policy("""
        rules: [{id: all, allow: pay}]
        credentials: [{id: slow, tools: pay, identity: clerk, secret: {provider: safe}}]
    """)

    def safe():
        next((site.log / "owners").iterdir()).unlink()
        site.gateway().recover()
        return "made-up"

    gateway = site.gateway(providers={"safe": safe})
    gateway.tool("pay")(lambda: None)()

    lost, made = gateway.actions()
    assert (lost.state, made.state) == ("not_started", "completed")
    assert lost.idempotency_key != made.idempotency_key


def test_a_full_disk_under_a_derived_index_names_its_cause(site):
    def absorb(db, batch):
        db.execute("PRAGMA max_page_count = 1")
        db.execute("INSERT INTO rows VALUES (zeroblob(100000))")

    site.gateway().actions()
    with site.store() as store, pytest.raises(LogUnavailable, match="disk is full"):
        derived_index(store, "test", "CREATE TABLE rows (data BLOB)", absorb).__enter__()


@pytest.mark.posix
def test_a_full_disk_under_the_logs_first_claim_names_its_cause(site):
    site.gateway().actions()
    (site.log / ".instance").symlink_to("/dev/full")
    with site.store() as store, pytest.raises(LogUnavailable, match="No space left"):
        store.instance()


def test_an_idempotent_tools_result_that_was_never_heard_is_given_again(site):
    def stocker(gateway):
        return gateway.tool("stock", effect="idempotent")(lambda item: site.ledger.add(item) or 1)

    def first_life():
        gateway = site.gateway()
        with gateway.run("night"):
            stocker(gateway)("nails")
            die()

    site.crash(first_life)
    gateway = site.gateway()
    stock = stocker(gateway)
    lose_one_reply(gateway, *LOST_REPLIES["loses an answer"])

    with gateway.run("night"):
        with pytest.raises(LogUnavailable):
            stock("nails")
        stock("nails")
    assert site.ledger.entries == ["nails"]


def test_going_past_a_reworded_match_does_not_release_the_equal_call(site):
    gateway = site.gateway()

    @gateway.tool
    def mail(to, text):
        site.ledger.add(text)
        raise TimeoutError if text == "the first text" else NoEffect("refused")

    with gateway.run("chat"):
        with pytest.raises(TimeoutError):
            mail("ann", "the first text")
        with again(), pytest.raises(NoEffect):
            mail("ann", "another text")
        with pytest.raises(OutcomeUnknown):
            mail("ann", "the first text")
    assert site.ledger.entries == ["the first text", "another text"]


def test_an_old_rejection_does_not_hide_that_the_call_has_run_since(site):
    site.policy("rules: [{id: wires, ask: wire}]")
    gateway, operator = site.gateway(), site.operator()
    wire = gateway.tool("wire")(lambda to: site.ledger.add(to))

    def ask():
        with pytest.raises(ApprovalRequired) as asked:
            wire("ann")
        return asked.value.action_id

    with contextlib.suppress(KeyError), gateway.run():
        operator.reject(ask())
        raise KeyError
    with contextlib.suppress(KeyError), gateway.run():
        with again():
            operator.approve(ask())
        wire("ann")
        raise KeyError
    with gateway.run(), pytest.raises(AlreadyDone):
        wire("ann")


def test_a_stranger_is_not_sent_under_the_idempotency_key_of_a_refused_call(site):
    """The other side would answer with the first user's result."""
    gateway = site.gateway()

    @gateway.tool(ignore="user", no_effect_on=ConnectionRefusedError)
    def new_password(user):
        site.ledger.add(current_call().idempotency_key)
        raise ConnectionRefusedError

    for user in ("ann", "bob"):
        with pytest.raises(ConnectionRefusedError), gateway.run():
            new_password(user)
    assert len(set(site.ledger.entries)) == 2


def test_a_keyed_action_that_ran_under_a_second_name_holds_a_third(site):
    site.policy('rules: [{id: payments, ask: "pay*"}]')

    def pay(name, **options):
        with site.gateway() as gateway, gateway.run("order"):

            @gateway.tool(name, key="{order}", **options)
            def tool(order):
                raise TimeoutError

            tool("A-17")

    with pytest.raises(ApprovalRequired) as asked:
        pay("pay")
    site.operator().approve(asked.value.action_id)
    with pytest.raises(TimeoutError):
        pay("pay_2", formerly="pay")
    with pytest.raises(OutcomeUnknown):
        pay("pay_3")
