"""A wrong clock does no harm that outlasts it."""

import datetime
import time

import pytest
from sample_tools import ASK_ALL, asked, cut_off, held, raising, refunder
from support import cli_json

from wal_gateway import AlreadyDone, Denied, LimitExceeded, NotApplied, OutcomeUnknown
from wal_gateway.queries.index.operations import erase
from wal_gateway.retention.erase import Selection
from wal_gateway.store.location import log_location
from wal_gateway.store.postgres_url import Address

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
LIMITED = "rules: [{id: all, allow: '*'}]\nlimits: [{id: daily, tools: refund, max: 2, per: 24h}]"
WRONG = pytest.mark.parametrize("error", [YEAR, -YEAR], ids=["fast", "slow"])


@pytest.fixture
def set_clock(monkeypatch, site):
    """Sets the log's clock, in this process and in a service, to the true time plus so much."""
    file, true_time = site.folder / "clock", time.time
    file.write_text("0")

    def wrong_time():
        return true_time() + float(file.read_text())

    # Tokens and tests keep the true time.
    fake = type("time", (), {**vars(time), "time": staticmethod(wrong_time)})
    monkeypatch.setattr("wal_gateway.store.clock.time", fake)

    def set_to(seconds):
        draft = file.with_suffix(".new")
        draft.write_text(str(seconds))
        draft.rename(file)
        if isinstance(address := log_location(site.log), Address):
            import psycopg

            with psycopg.connect(site.log.partition("?")[0]) as db:
                db.execute(
                    f'CREATE OR REPLACE FUNCTION "{address.schema}".now_micros() RETURNS bigint '
                    "LANGUAGE sql AS "
                    f"'SELECT ((extract(epoch FROM clock_timestamp()) + {seconds}) * 1e6)::bigint'"
                )

    return set_to


def commit(gateway):
    with gateway.run():
        pass


@WRONG
def test_an_approval_expires_by_the_true_clock(set_clock, site, error):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    refund = refunder(site, gateway)
    with gateway.run("ticket"):
        requests = {order: asked(refund, order) for order in "AB"}
        set_clock(error)
        requests |= {order: asked(refund, order) for order in "CD"}
        for order in "CD":
            site.operator().approve(requests[order], by="olga")
        set_clock(HOUR)
        for order in "AB":
            site.operator().approve(requests[order], by="olga")

        refund("A"), refund("C")
        set_clock(2 * DAY)
        assert not {asked(refund, "B"), asked(refund, "D")} & {*requests.values()}


@WRONG
def test_a_limit_keeps_what_was_spent_and_refills_on_time(set_clock, site, error):
    site.policy(LIMITED)
    refund = refunder(site, site.gateway())
    refund("A")
    set_clock(error)
    refund("B")

    set_clock(HOUR)
    held(LimitExceeded, refund, "C")
    set_clock(DAY + 2 * HOUR)
    refund("C"), refund("D")
    held(LimitExceeded, refund, "E")


@WRONG
def test_a_rules_now_is_the_true_clock(set_clock, site, error):
    opens = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=30)
    site.policy(f"rules: [{{id: later, allow: '*', when: 'now > timestamp(\"{opens:%FT%TZ}\")'}}]")
    gateway = site.gateway()
    commit(gateway)
    set_clock(error)
    commit(gateway)

    with gateway.run():
        set_clock(0)
        held(Denied, refunder(site, gateway), "A")
        set_clock(31 * DAY)
        refunder(site, gateway)("A")


@WRONG
def test_holds_last_their_true_hour(set_clock, site, error):
    gateway = site.gateway()
    refund = refunder(site, gateway)
    with cut_off(gateway.run()):
        refund("A")
        set_clock(error)
        refund("B")

    with gateway.run():
        set_clock(300)
        held(AlreadyDone, refund, "A"), held(AlreadyDone, refund, "B")
        set_clock(2 * HOUR)
        refund("A"), refund("B")


def test_a_leap_forward_does_not_end_the_wait_for_a_late_request(set_clock, site):
    refund = refunder(site, site.gateway(), raising(TimeoutError()), settle_after=600)
    refund.reconcile(lambda action: NotApplied())
    held(TimeoutError, refund, "A")

    set_clock(YEAR)

    held(OutcomeUnknown, refund, "A")


@WRONG
def test_order_stays_and_status_notes_the_jump(set_clock, site, error):
    gateway = site.gateway()
    commit(gateway)
    where = ["--log", site.log, *(["--keys", site.keys] if site.keys else [])]
    assert cli_json("status", *where)["clock_jump"] is None
    for seconds in (error, 0):
        set_clock(seconds)
        commit(gateway)

    order = [record["ts_monotonic"] for record in site.records()]
    assert order == sorted(order)
    jump = cli_json("status", *where)["clock_jump"]
    assert (jump["was_fast"], jump["seconds_behind"]) == (error > 0, 0)
    assert jump["seconds"] == pytest.approx(-error, abs=600)


@WRONG
def test_erasure_goes_by_true_age(set_clock, site, error):
    gateway = site.gateway()
    refund = refunder(site, gateway)
    refund("A")
    for seconds, order in ((error, "B"), (0, "C"), (10 * DAY, "D")):
        set_clock(seconds)
        refund(order)

    def kept_after_erasing(days):
        with site.store() as store:
            erase(store, Selection(int((time.time() + days * DAY) * 1e6)), "olga")
        return [action.args.get("order") for action in gateway.actions()]

    assert kept_after_erasing(-1) == [*"ABCD"]
    assert kept_after_erasing(5) == [None, None, None, "D"]


def test_a_clock_that_is_wrong_twice_refills_no_limit(set_clock, site):
    site.policy(LIMITED)
    gateway = site.gateway()
    refund = refunder(site, gateway)
    refund("A")
    for seconds in (300, -50 * YEAR):
        set_clock(seconds)
        refunder(site, gateway, name="other")("B")

    set_clock(0)
    refund("C")
    held(LimitExceeded, refund, "D")
    with site.store() as store:
        assert not erase(store, Selection(int((time.time() - DAY) * 1e6)), "olga")["payloads"]
