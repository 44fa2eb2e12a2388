"""One call: what is recorded, and how it ends."""

import asyncio
import threading
import time

import pytest
from support import wait_for

from wal_gateway import (
    AlreadyDone,
    BadArguments,
    Denied,
    GatewayError,
    OutcomeUnknown,
    RecordedFailure,
    call_id,
    current_call,
)

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", "served-postgres")


class Declined(Exception):
    pass


class GatewayTimeout(Exception):
    status_code = 504


def test_intent_decision_credential_and_start_are_in_the_log_before_the_tool_runs(site):
    gateway = site.gateway()

    @gateway.tool("payments.refund", target="order/{order_id}")
    def refund(order_id: str):
        return [r["kind"] for r in site.records() if r.get("action_id") == current_call().id]

    with gateway.run("ticket", principal="support:alice"):
        seen = refund("A-17")

    assert seen == ["tool.intent", "policy.decision", "credential.resolved", "tool.started"]
    (action,) = gateway.actions(run_id="ticket")
    assert (action.principal, action.target) == ("support:alice", "order/A-17")
    assert (action.state, action.args, action.result) == ("completed", {"order_id": "A-17"}, seen)


def test_a_denied_call_names_its_rule_and_does_not_run(site):
    site.policy("""
        rules:
          - {id: all, allow: "*"}
          - {id: large, deny: pay, when: args.amount > 100}
    """)
    gateway = site.gateway()

    @gateway.tool
    def pay(amount: float):
        site.ledger.add(amount)

    for amount in (7777, "7777", None, float("nan")):
        with pytest.raises(Denied) as denied:
            pay(amount)
        assert denied.value.rule == "large"
        assert "7777" not in str(denied.value)
        assert gateway.action(denied.value.action_id).disposition == "denied"
    assert site.ledger.entries == []


def test_positional_keyword_and_default_arguments_are_one_call(site):
    gateway = site.gateway()

    @gateway.tool
    def pay(amount: float = 500):
        pass

    pay(500), pay(amount=500), pay(), pay(500.0), pay(501)

    hashes = [record["args_hash"] for record in site.records("tool.intent")]
    assert len(set(hashes[:4])) == 1
    assert hashes[4] != hashes[0]


def test_odd_values_are_recorded_exactly(site):
    gateway = site.gateway()
    odd = ["a\u2028b\r\0", 1e22, -0.0, 2**70, {1: "one"}, "\ud800", b"\xff", {"$": "bytes"}]

    @gateway.tool(target="{text}")
    def echo(text, value):
        return value

    assert echo("a\u2028b\r\0\ud800", odd) == odd
    (action,) = gateway.actions()
    assert repr(action.args["value"]) == repr(action.result) == repr(odd)


def test_arguments_100_levels_deep_are_accepted_and_far_deeper_ones_refused(site):
    gateway = site.gateway()
    echo = gateway.tool("echo")(lambda value: value)
    nested = 1
    for _ in range(100):
        nested = {1: nested}

    assert echo(nested) == nested == gateway.actions()[0].result
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(BadArguments, match="levels deep"):
        echo(nested)


def test_a_tools_own_exception_reaches_the_caller_and_its_key_stays_taken(site):
    gateway = site.gateway()
    error = Declined()

    @gateway.tool(key="{order}")
    def charge(order):
        site.ledger.add(order)
        raise error

    with pytest.raises(Declined) as raised:
        charge("A")
    with pytest.raises(RecordedFailure, match="Declined"):
        charge("A")

    assert raised.value is error
    assert site.ledger.entries == ["A"]
    assert gateway.actions()[0].outcome == "failed"


def test_no_effect_on_frees_the_key(site):
    gateway = site.gateway()

    @gateway.tool(key="{order}", no_effect_on=Declined)
    def charge(order):
        site.ledger.add(current_call().idempotency_key)
        if len(site.ledger.entries) == 1:
            raise Declined

    with pytest.raises(Declined):
        charge("A")
    charge("A")

    assert [action.outcome for action in gateway.actions()] == ["not_applied", "succeeded"]


@pytest.mark.parametrize("error", [ConnectionResetError, GatewayTimeout, Declined])
def test_an_error_that_may_hide_an_effect_blocks_the_repeat(site, error):
    gateway = site.gateway()

    @gateway.tool(unknown_on=Declined)
    def charge(order):
        site.ledger.add(order)
        raise error

    with pytest.raises(error):
        charge("A")
    with pytest.raises(OutcomeUnknown, match="wal-gateway resolve") as unknown:
        charge("A")

    assert gateway.action(unknown.value.action_id).state == "started_unknown"
    assert site.ledger.entries == ["A"]


def test_retry_on_logs_each_attempt_ahead_under_one_idempotency_key(site):
    gateway = site.gateway()

    @gateway.tool(retry_on=Declined)
    def charge():
        call = current_call()
        site.ledger.add(call.attempt, len(site.records("tool.started")), call.idempotency_key)
        if call.attempt < 3:
            raise Declined
        return "paid"

    assert charge() == "paid"
    (action,) = gateway.actions()
    assert site.ledger.entries == [[n, n, action.idempotency_key] for n in (1, 2, 3)]


def test_retry_on_does_not_retry_a_write_that_may_have_landed(site):
    gateway = site.gateway()

    @gateway.tool(retry_on=ConnectionError)
    def charge():
        site.ledger.add("charged")
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        charge()
    assert site.ledger.entries == ["charged"]


def test_cancelling_an_async_tool_leaves_it_unknown(site):
    gateway = site.gateway()

    async def main():
        started = asyncio.Event()

        @gateway.tool
        async def send():
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task(send())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert wait_for(lambda: site.records("tool.outcome"))[0]["outcome"] == "unknown"
    assert gateway.actions()[0].state == "started_unknown"


def test_a_timed_out_thread_is_not_run_twice_and_its_real_outcome_is_recorded(site):
    gateway = site.gateway()
    may_end = threading.Event()

    @gateway.tool(timeout=0.05)
    def send(text):
        site.ledger.add(current_call().deadline - time.time() < 1)
        may_end.wait(20)
        return "sent"

    with pytest.raises(TimeoutError):
        send("hello")
    with pytest.raises(OutcomeUnknown, match="still under way"):
        send("hello")
    may_end.set()

    wait_for(lambda: gateway.actions()[0].result == "sent")
    with pytest.raises(AlreadyDone):
        send("hello")
    assert site.ledger.entries == [True]


def test_an_async_tool_is_cancelled_at_its_timeout(site):
    gateway = site.gateway()

    @gateway.tool(timeout=0.05)
    async def send():
        await asyncio.sleep(60)

    with pytest.raises(OutcomeUnknown, match="timeout"):
        asyncio.run(send())
    assert gateway.actions()[0].state == "started_unknown"


def test_a_result_that_cannot_be_converted_reaches_its_caller_but_is_not_replayed(site):
    gateway = site.gateway()
    handle = object()
    open_one = gateway.tool("open", key="{name}")(lambda name: handle)

    assert open_one("a") is handle
    with pytest.raises(AlreadyDone) as done:
        open_one("a")
    assert done.value.result is None
    assert site.records("tool.outcome")[0]["replayable"] is False


def test_the_policys_word_on_a_tool_wins_over_its_own(site):
    site.policy("""
        rules: [{id: all, allow: "*"}]
        tools:
          - {tools: charge, effect: write, key: "{invoice}", target: "i/{invoice}", errors: unknown,
             secret: [card]}
    """)
    gateway = site.gateway()

    @gateway.tool(effect="read")
    def charge(invoice, card):
        site.ledger.add(invoice)
        raise Declined

    with pytest.raises(Declined):
        charge(7, "4111")
    with pytest.raises(OutcomeUnknown):
        charge(7, "4111")
    (action,) = gateway.actions()
    assert (action.target, action.args) == ("i/7", {"invoice": 7, "card": "<secret>"})


def test_an_executor_guards_each_tool_behind_a_dispatcher(site):
    site.policy("""
        rules: [{id: small, allow: pay, when: args.amount < 10}]
        tools: [{tools: pay, key: "{order}"}]
    """)
    gateway = site.gateway()
    properties = {"order": {"type": "string"}, "amount": {"type": "number", "default": 5}}

    @gateway.executor(schemas={"pay": {"type": "object", "properties": properties}})
    def execute(name, args):
        site.ledger.add(name, args)
        return "done"

    assert execute("pay", {"order": "A"}) == execute("pay", {"order": "A", "amount": 5}) == "done"
    for name, args in (("pay", {"order": "B", "amount": "5"}), ("wipe", {})):
        with pytest.raises(Denied):
            execute(name, args)
    with pytest.raises(BadArguments, match="parse them first"):
        execute("pay", '{"order": "C"}')
    assert site.ledger.entries == [["pay", {"order": "A"}]]


def test_credentials_come_from_the_environment_a_file_or_a_provider(site, monkeypatch):
    monkeypatch.setenv("PAY_TOKEN", "from-env")
    (site.folder / "token").write_bytes("\ufefffrom-file\r\n".encode())
    site.policy(f"""
        rules: [{{id: all, allow: "*"}}]
        credentials:
          - {{id: a, tools: a, identity: svc-a, scope: [write], secret: {{env: PAY_TOKEN}}}}
          - {{id: b, tools: b, identity: svc-b, secret: {{file: {site.folder / "token"}}}}}
          - {{id: c, tools: c, identity: svc-c, secret: {{provider: mint}}}}
          - {{id: d, tools: d, identity: svc-d, secret: {{env: NO_SUCH_TOKEN}}}}
    """)
    gateway = site.gateway(providers={"mint": lambda wanted: f"for-{wanted.identity}"})
    execute = gateway.executor(lambda name, args: current_call().credential.secret.upper())

    assert [execute(name, {}) for name in "abc"] == ["FROM-ENV", "FROM-FILE", "FOR-SVC-C"]
    with pytest.raises(Denied, match="NO_SUCH_TOKEN is not set"):
        execute("d", {})
    first = site.records("credential.resolved")[0]
    assert (first["credential"], first["scope"]) == ("svc-a", ["write"])
    assert gateway.actions()[-1].state == "not_started"


def test_a_pause_is_no_outcome_and_the_same_call_goes_on_as_the_same_action(site):
    from wal_gateway.gateway.failures import Paused

    gateway = site.gateway()

    @gateway.tool
    def book():
        if current_call().attempt == 1:
            raise Paused
        return "booked"

    with call_id("c1"), pytest.raises(Paused):
        book()
    assert gateway.actions()[0].disposition == "paused"
    assert site.records("tool.outcome") == []
    with call_id("c1"):
        assert book() == "booked"
    assert [action.outcome for action in gateway.actions()] == ["succeeded"]


def test_current_call_outside_a_tool_says_so():
    with pytest.raises(GatewayError, match="only inside a guarded tool"):
        current_call()
