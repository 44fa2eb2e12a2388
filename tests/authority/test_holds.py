"""Which earlier action holds which call. The ledger judges what ran."""

import threading

import pytest
import tenacity
from sample_tools import ASK_ALL, asked, cut_off, held, raising, refunder
from sites import die
from support import wait_for

import wal_gateway
from wal_gateway import AlreadyDone, Denied, OutcomeUnknown, RecordedFailure, call_id, current_call

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", more=["served-postgres"])

THRICE = tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True)


def test_a_write_that_raised_after_its_effect_is_not_retried(site):
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError("id")))

    error = held(RecordedFailure, THRICE(refund), "A")

    assert site.ledger.entries == ["A"]
    assert (error.hold, error.error_type) == ("failed", "KeyError")


def test_corrected_arguments_run_after_a_failure(site):
    refund = refunder(site, site.gateway(), raising(ValueError()))
    held(ValueError, refund, "eur")

    assert refund("EUR") == "refunded EUR"


def test_a_failure_holds_its_own_named_run_for_good_and_no_other(site):
    gateway = site.gateway()
    search = refunder(site, gateway, raising(RuntimeError("429")))
    with gateway.run("a"):
        held(RuntimeError, search, "shoes")
    with gateway.run("b"):
        search("shoes")
    site.pass_time(7200)

    with gateway.run("a"):
        held(RecordedFailure, search, "shoes")


def test_a_failure_that_cut_its_run_off_holds_the_principal_for_an_hour(site):
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError()))
    with pytest.raises(KeyError), gateway.run("a", "ann"):
        refund("A")

    with gateway.run("b", "ann"):
        held(RecordedFailure, refund, "A")
    with gateway.run(principal="bob"):
        refund("A")
    site.pass_time(3700)
    with gateway.run("c", "ann"):
        refund("A")
    assert site.ledger.entries == ["A"] * 3


def test_a_failure_does_not_hold_a_call_with_another_secret(site):
    @site.gateway().tool(secret="token")
    def sync(folder, token):
        if token == "stale":
            raise PermissionError
        return "synced"

    held(PermissionError, sync, "docs", "stale")
    held(RecordedFailure, sync, "docs", "stale")
    assert sync("docs", "fresh") == "synced"


@pytest.mark.parametrize("key", [None, "{order}"])
def test_a_read_runs_again_after_any_failure(site, key):
    errors = raising(KeyError(), TimeoutError())
    look = refunder(site, site.gateway(), errors, effect="read", key=key)

    def same_call():
        with call_id("c1"):
            return look("A")

    assert THRICE(same_call)() == "refunded A"


@pytest.mark.parametrize("how", ["raised", "cause", "type", "predicate", "policy"])
def test_a_failure_that_was_declared_harmless_holds_nothing_and_frees_its_key(site, how):
    error, options = KeyError("declined"), {}
    if how == "raised":
        error = wal_gateway.NoEffect("declined")
    elif how == "cause":
        error.__cause__ = wal_gateway.NoEffect("declined")
    elif how == "policy":
        site.policy("rules: [{id: all, allow: '*'}]\ntools: [{tools: refund, errors: no_effect}]")
    else:
        options["no_effect_on"] = KeyError if how == "type" else lambda e: "declined" in str(e)
    refund = refunder(site, site.gateway(), raising(error, error), key="{order}", **options)

    held(type(error), refund, "A", 5)
    held(type(error), refund, "A", 5)
    assert refund("A", 7) == "refunded A"


def test_retry_on_takes_a_predicate(site):
    errors = raising(KeyError("busy"), KeyError("other"))
    refund = refunder(site, site.gateway(), errors, retry_on=lambda error: "busy" in str(error))

    assert held(KeyError, refund, "A").args == ("other",)
    assert site.ledger.entries == ["A", "A"]


def test_a_retry_decorator_does_not_repeat_a_tool_that_outlasted_its_timeout(site):
    gave_up = threading.Event()
    refund = refunder(site, site.gateway(), lambda: gave_up.wait(20) and None, timeout=0.2)
    retrying = tenacity.retry(
        retry=tenacity.retry_if_exception_type(),
        stop=tenacity.stop_after_attempt(8),
        after=lambda _: gave_up.set(),
        reraise=True,
    )

    assert held(AlreadyDone, retrying(refund), "A").result == "refunded A"
    assert site.ledger.entries == ["A"]


def test_a_retry_decorator_does_not_repeat_a_success_that_a_crash_followed(site):
    def first_life():
        refunder(site, site.gateway())("A")
        die()

    site.crash(first_life)

    held(AlreadyDone, THRICE(refunder(site, site.gateway())), "A")
    assert site.ledger.entries == ["A"]


def test_a_delivered_success_may_be_repeated(site):
    gateway = site.gateway()
    refund = refunder(site, gateway)
    for _ in range(2):
        with gateway.run("a"):
            refund("A")
            refund("A")

    assert site.ledger.entries == ["A"] * 4


def killed_in(site, run_id, *args, **kwargs):
    def life():
        gateway = site.gateway()
        with gateway.run(run_id, "ann"):
            refunder(site, gateway, die)(*args, **kwargs)

    site.crash(life)
    gateway = site.gateway()
    return gateway, refunder(site, gateway)


def test_a_reworded_call_is_held_for_its_own_caller_only(site):
    gateway, refund = killed_in(site, "ticket", 17, note="Refund for order 17")

    with gateway.run("ticket"):
        for note in ("Refunding #17", "As promised, order 17", None):
            error = held(OutcomeUnknown, refund, 17, note=note)
        refund(18, note="Refund for order 18")
    assert site.ledger.entries == [17, 18]
    assert error.hold == "unknown_reworded"
    with gateway.run("another", "ann"):
        refund(17, note="Another matter")
    assert site.ledger.entries == [17, 18, 17]


def test_an_anonymous_run_is_held_by_a_rewording_for_an_hour_and_by_an_equal_call_for_good(site):
    gateway, refund = killed_in(site, None, 17, note="Refund for order 17")

    with gateway.run(principal="ann"):
        held(OutcomeUnknown, refund, 17, note="Refunding #17")
        site.pass_time(3700)
        held(OutcomeUnknown, refund, 17, note="Refund for order 17")
        refund(17, note="Refunding #17")


def test_a_guess_at_a_success_never_raises_already_done(site):
    gateway = site.gateway()
    refund = refunder(site, gateway)
    with cut_off(gateway.run("ticket")):
        refund(17, note="Refund for order 17")

    with gateway.run("ticket"):
        held(AlreadyDone, refund, 17, note="Refund for order 17")
        assert held(OutcomeUnknown, refund, 17, note="返金です。").hold == "succeeded_reworded"


def test_texts_that_share_no_value_are_not_matched(site):
    @site.gateway().tool
    def execute(sql):
        if "users" in sql:
            raise TimeoutError
        return "done"

    held(TimeoutError, execute, "DELETE FROM users")
    assert execute("DELETE FROM carts") == "done"


def test_a_batch_goes_on_past_a_timeout(site):
    @site.gateway().tool
    def post(channel, text):
        site.ledger.add(text)
        if text == "text 5":
            raise TimeoutError

    for number in range(1, 11):
        if number == 5:
            held(TimeoutError, post, "general", "text 5")
        else:
            post("general", f"text {number}")

    held(OutcomeUnknown, post, "general", "text 5")
    assert len(site.ledger.entries) == 10


@pytest.mark.parametrize("run_id", ["batch", None])
def test_a_batch_that_was_killed_goes_on_from_the_next_text(site, run_id):
    def batch(numbers):
        gateway = site.gateway()

        @gateway.tool
        def post(channel, text):
            site.ledger.add(text)
            if text == "text 5":
                die()

        with gateway.run(run_id):
            for number in numbers:
                post("general", f"text {number}")

    site.crash(lambda: batch(range(1, 11)))
    batch(range(6, 11))

    assert site.ledger.entries == [f"text {number}" for number in range(1, 11)]


@pytest.mark.parametrize("where", ["tool", "policy"])
def test_compare_names_the_only_arguments_that_count(site, where):
    if where == "policy":
        site.policy("rules: [{id: all, allow: '*'}]\ntools: [{tools: run, compare: [host, line]}]")

    @site.gateway().tool(**({"compare": ["host", "line"]} if where == "tool" else {}))
    def run(host, line, request_id):
        site.ledger.add(line)
        if line == "git push":
            raise TimeoutError

    held(TimeoutError, run, "ci", "git push", "r1")
    held(OutcomeUnknown, run, "ci", "git push", "r2")
    run("ci", "git status", "r1")

    assert site.ledger.entries == ["git push", "git status"]


def test_calls_with_different_keys_never_match(site):
    @site.gateway().tool(key="{ticket}", ignore="ticket")
    def credit(amount, ticket):
        site.ledger.add(ticket)
        raise TimeoutError

    held(TimeoutError, credit, 5, "t1")
    held(TimeoutError, credit, 5, "t2")

    assert site.ledger.entries == ["t1", "t2"]


def test_another_principal_is_not_held_where_a_hidden_input_may_say_who_it_is(site):
    gateway = site.gateway()

    @gateway.tool(ignore="session")
    def subscribe(plan, session):
        site.ledger.add(session)
        raise TimeoutError

    for name in ("ann", "bob"):
        with gateway.run(principal=name):
            held(TimeoutError, subscribe, "gold", name)
            held(OutcomeUnknown, subscribe, "gold", name)

    assert site.ledger.entries == ["ann", "bob"]


@pytest.mark.parametrize("options", [{}, {"effect": "read"}, {"key": "{order}"}])
def test_a_rejection_holds_until_the_request_would_have_expired(site, options):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    refund = refunder(site, gateway, **options)
    with gateway.run("ticket"):
        first = asked(refund, "A")
        site.operator().reject(first, by="olga")
        for name in ("c2", "c3"):
            with call_id(name):
                assert held(Denied, refund, "A").action_id == first
        site.pass_time(86_500)
        assert asked(refund, "A") != first


def keyed_service(site, gateway, then, **options):
    """An idempotent tool whose other side acts once for each idempotency key."""

    @gateway.tool("pay", effect="idempotent", **options)
    def pay(order, token=None):
        if (key := current_call().idempotency_key) not in site.ledger.entries:
            site.ledger.add(key)
        return then() or "paid"

    return pay


@pytest.mark.parametrize("error", [TimeoutError, KeyError])
@pytest.mark.parametrize("principal", ["ann", "bob"])
def test_an_idempotent_tool_runs_under_the_earlier_key_once(site, error, principal):
    gateway = site.gateway()
    pay = keyed_service(site, gateway, raising(error()))
    with gateway.run("ticket", "ann"):
        held(error, pay, "A")
        with gateway.run(principal=principal):
            assert pay("A") == "paid"
            assert len(site.ledger.entries) == 1
            assert not gateway.actions(state="started_unknown")
            pay("A")

    assert len(site.ledger.entries) == 2


@pytest.mark.parametrize(("runs", "ignore"), [("ab", ()), ((None, None), "token")])
def test_an_idempotent_tool_is_not_given_a_strangers_key(site, runs, ignore):
    gateway = site.gateway()
    pay = keyed_service(site, gateway, raising(TimeoutError()), ignore=ignore)
    with gateway.run(runs[0]):
        held(TimeoutError, pay, "A")

    with gateway.run(runs[1]):
        held(OutcomeUnknown, pay, "A")


@pytest.mark.parametrize("key", [None, "{order}"])
def test_the_call_after_a_failure_to_connect_keeps_its_idempotency_key(site, key):
    def note_key():
        keys.append(current_call().idempotency_key)
        errors()

    keys, errors = [], raising(ConnectionRefusedError(), ConnectionRefusedError())
    options = {"no_effect_on": ConnectionRefusedError, "key": key}
    refund = refunder(site, site.gateway(), note_key, **options)

    THRICE(refund)("A")
    refund("A" if key is None else "B")

    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_a_long_run_that_was_cut_off_still_holds(monkeypatch, site):
    monkeypatch.setattr("wal_gateway.store.index.holds.MAX_FILED_ACTIONS", 2)
    gateway = site.gateway()
    refund = refunder(site, gateway)
    with cut_off(gateway.run("long", "ann")):
        for order in "ABCD":
            refund(order, note="the first wording")
    with site.store() as store, store.read() as view:
        assert [entry.unfiled for entry in view.index.unreported_entries()] == [1]

    with gateway.run("long"):
        assert held(AlreadyDone, refund, "A", note="the first wording").result == "refunded A"
        held(OutcomeUnknown, refund, "B", note="another wording")
    with gateway.run("other", "ann"):
        assert held(AlreadyDone, refund, "C", note="the first wording").result is None
        site.pass_time(3700)
        refund("C", note="the first wording")


def test_a_thread_that_runs_on_holds_a_colleague(site):
    gateway, finish = site.gateway(), threading.Event()
    refund = refunder(site, gateway, lambda: finish.wait(20) and None, timeout=0.05)
    with gateway.run(principal="ann"):
        first = held(TimeoutError, refund, "A").action_id

    with gateway.run(principal="bob"):
        held(OutcomeUnknown, refund, "A")
        finish.set()
        wait_for(lambda: gateway.action(first).outcome == "succeeded")
        assert held(AlreadyDone, refund, "A").result is None
    assert site.ledger.entries == ["A"]


def test_a_failure_holds_its_retry_though_an_equal_request_is_approved(site):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError()))
    with gateway.run() as own:
        site.operator().approve(asked(refund, "A"), by="olga")
        held(KeyError, refund, "A")
    with gateway.run():
        site.operator().approve(asked(refund, "A"), by="olga")

    with gateway.run(own.id):
        held(RecordedFailure, refund, "A")


def test_a_late_success_holds_its_retry_though_an_equal_request_is_approved(site):
    site.policy(ASK_ALL)
    gateway = site.gateway()
    refund = refunder(site, gateway, raising(KeyError()))
    with gateway.run() as own:
        failed = asked(refund, "A")
        site.operator().approve(failed, by="olga")
        held(KeyError, refund, "A")
    with gateway.run():
        site.operator().approve(asked(refund, "A"), by="olga")
    site.operator().resolve(failed, wal_gateway.Applied("refunded A"))

    with gateway.run(own.id):
        held(AlreadyDone, refund, "A")
    assert site.ledger.entries == ["A"]
