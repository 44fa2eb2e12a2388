"""Whether a call repeats an earlier action."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import attrs
import pytest
from sites import Ledger, die, status_of
from support import wait_for

from wal_gateway import (
    AlreadyDone,
    Applied,
    KeyConflict,
    NotApplied,
    OutcomeUnknown,
    call_id,
    current_call,
)
from wal_gateway.authority.messages import Wait
from wal_gateway.gateway.adapter import Adapter

pytestmark = pytest.mark.sites("sqlite", "postgres", "served", "served-postgres")


@attrs.frozen
class Receipt:
    order: str
    amount: Decimal


class Waiting:
    """Counts the threads, tasks and processes that were told to wait for a running action."""

    def __init__(self, path):
        self._callers = Ledger(path)
        self._is_counted = contextvars.ContextVar("is_counted", default=False)

    def __reduce__(self):
        return Waiting, (self._callers.path,)

    def watch(self, gateway):
        Adapter(gateway).watch(self._note)
        return gateway

    def _note(self, answer):
        if isinstance(answer, Wait) and not self._is_counted.get():
            self._is_counted.set(True)
            self._callers.add("waits")

    @property
    def count(self):
        return len(self._callers.entries)

    def until(self, count):
        wait_for(lambda: self.count >= count)


@pytest.fixture
def waiting(site):
    return Waiting(site.folder / "waiting")


def charger(site, gateway, then=lambda: None, **options):
    @gateway.tool("charge", **options)
    def charge(order: str, amount: int = 5) -> Receipt:
        site.ledger.add(order)
        then()
        return Receipt(order, Decimal(amount))

    return charge


def test_a_keyed_repeat_returns_the_recorded_result_with_its_type(site):
    first = charger(site, site.gateway(), key="{order}")("A")
    again = charger(site, site.gateway(), key="{order}")("A")

    assert again == first == Receipt("A", Decimal(5))
    assert site.ledger.entries == ["A"]
    assert len(site.records("tool.replayed")) == 1


def test_a_key_with_other_arguments_or_another_principal_is_a_conflict(site):
    gateway = site.gateway()
    charge = charger(site, gateway, key="{order}")
    with gateway.run(principal="alice"):
        charge("A")
        with pytest.raises(KeyConflict):
            charge("A", 6)
    with gateway.run(principal="bob"), pytest.raises(KeyConflict):
        charge("A")
    assert site.ledger.entries == ["A"]


def test_a_killed_charge_is_not_made_again_however_long_ago(site):
    site.crash(lambda: charger(site, site.gateway(), die, key="{order}")("A"))
    gateway = site.gateway()
    charge = charger(site, gateway, key="{order}")

    with pytest.raises(OutcomeUnknown) as unknown:
        charge("A")
    site.pass_time(30 * 86400)
    with pytest.raises(OutcomeUnknown):
        charge("A")

    assert gateway.action(unknown.value.action_id).state == "started_unknown"
    assert site.ledger.entries == ["A"]


def test_a_killed_charge_without_a_key_is_recognised_by_its_arguments(site):
    site.crash(lambda: charger(site, site.gateway(), die)("A"))
    charge = charger(site, site.gateway())

    with pytest.raises(OutcomeUnknown):
        charge("A")
    charge("B")
    assert site.ledger.entries == ["A", "B"]


def test_sixteen_threads_with_one_key_make_one_execution(site, waiting):
    charge = charger(site, waiting.watch(site.gateway()), lambda: waiting.until(15), key="{order}")
    with ThreadPoolExecutor(16) as pool:
        results = set(pool.map(charge, ["A"] * 16))
    assert results == {Receipt("A", Decimal(5))}
    assert (site.ledger.entries, waiting.count) == (["A"], 15)


def test_sixteen_tasks_with_one_key_make_one_execution(site, waiting):
    gateway = waiting.watch(site.gateway())

    @gateway.tool(key="{order}")
    async def charge(order):
        await asyncio.to_thread(waiting.until, 15)
        site.ledger.add(order)
        return "paid"

    async def main():
        return await asyncio.gather(*(charge("A") for _ in range(16)))

    assert asyncio.run(main()) == ["paid"] * 16
    assert (site.ledger.entries, waiting.count) == (["A"], 15)


def test_four_processes_with_one_key_make_one_execution(site, waiting):
    ready = Ledger(site.folder / "ready")

    def work():
        with waiting.watch(site.gateway()) as gateway:
            charge = charger(site, gateway, lambda: waiting.until(3), key="{order}")
            # A repeat waits only so long, and the last process may be slow to start.
            gateway.actions()
            ready.add("ready")
            wait_for(lambda: len(ready.entries) == 4)
            assert charge("A") == Receipt("A", Decimal(5))

    assert [status_of(pid) for pid in [site.start(work) for _ in range(4)]] == [0] * 4
    assert (site.ledger.entries, waiting.count) == (["A"], 3)


def test_the_same_call_id_replays_only_in_its_run_and_with_its_arguments(site):
    gateway = site.gateway()
    charge = charger(site, gateway)
    for run, order in (("one", "A"), ("one", "A"), ("one", "B"), ("two", "A")):
        with gateway.run(run), call_id("call-1"):
            assert charge(order).order == order
    assert site.ledger.entries == ["A", "B", "A"]


def test_agents_may_repeat_themselves_on_purpose(site):
    gateway = site.gateway()
    meeting = threading.Barrier(2)
    charge = charger(site, gateway, lambda: meeting.wait(10))
    with gateway.run() as run, ThreadPoolExecutor(2) as pool:
        list(pool.map(run.bind(charge), ["A"] * 4))
    assert site.ledger.entries == ["A"] * 4


def test_a_live_process_making_the_same_call_is_not_taken_for_a_crash(site):
    charger(site, site.gateway())("A")
    charger(site, site.gateway())("A")
    assert site.ledger.entries == ["A", "A"]


def killed_loop(site, run_id):
    gateway = site.gateway()
    charge = charger(site, gateway)
    with gateway.run(run_id, principal="alice"):
        for number in (1, 2):
            with call_id(f"old-{number}"):
                charge("A")
        die()


@pytest.mark.parametrize("run_id", ["loop", "another"])
def test_a_restarted_loop_is_told_once_that_its_call_is_done(site, run_id):
    site.crash(lambda: killed_loop(site, "loop"))
    gateway = site.gateway()
    charge = charger(site, gateway)

    with gateway.run(run_id, principal="alice"):
        with call_id("new-1"), pytest.raises(AlreadyDone) as done:
            charge("A")
        assert done.value.result == (Receipt("A", Decimal(5)) if run_id == "loop" else None)
        assert site.ledger.entries == ["A"] * 2
        with call_id("new-2"):
            charge("A")
    assert site.ledger.entries == ["A"] * 3


def test_after_an_hour_only_the_same_run_is_told(site):
    site.crash(lambda: killed_loop(site, "loop"))
    gateway = site.gateway()
    charge = charger(site, gateway)
    gateway.recover()
    site.pass_time(3700)

    with gateway.run("another", principal="alice"):
        charge("A")
    with gateway.run("loop"), pytest.raises(AlreadyDone):
        charge("A")


def test_a_rerun_gets_the_nth_recorded_result_for_its_nth_call(site):
    site.crash(lambda: killed_loop(site, "loop"))
    gateway = site.gateway()
    charge = charger(site, gateway)

    with gateway.run("loop", rerun=True):
        assert charge("A") == charge("A") == Receipt("A", Decimal(5))
        assert site.ledger.entries == ["A"] * 2
        charge("A")
    assert site.ledger.entries == ["A"] * 3


def test_an_exception_that_leaves_a_run_cuts_it_off(site):
    gateway = site.gateway()
    charge = charger(site, gateway)
    with pytest.raises(RuntimeError), gateway.run("loop"):
        charge("A")
        raise RuntimeError
    with gateway.run("loop"), pytest.raises(AlreadyDone):
        charge("A")


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_an_unknown_read_or_idempotent_call_gets_a_new_attempt(site, effect):
    def tool(gateway, then):
        @gateway.tool("put", effect=effect, key="{name}")
        def put(name):
            site.ledger.add(current_call().idempotency_key)
            return then()

        return put

    site.crash(lambda: tool(site.gateway(), die)("a"))
    assert tool(site.gateway(), lambda: current_call().attempt)("a") == 2
    first, second = site.ledger.entries
    assert first == second


def test_a_repeat_reconciles_without_recover_being_called(site):
    site.crash(lambda: charger(site, site.gateway(), die, key="{order}")("A"))
    charge = charger(site, site.gateway(), key="{order}")
    charge.reconcile(lambda action: Applied({"order": action.args["order"], "amount": "5"}))

    assert charge("A") == Receipt("A", Decimal(5))
    assert site.ledger.entries == ["A"]


def test_not_applied_counts_only_after_settle_after(site):
    def reset():
        if len(site.ledger.entries) == 1:
            raise ConnectionResetError

    gateway = site.gateway()
    charge = charger(site, gateway, reset, key="{order}")
    charge.reconcile(lambda action: NotApplied())
    with pytest.raises(ConnectionResetError):
        charge("A")

    with pytest.raises(OutcomeUnknown, match="again in 30 seconds"):
        charge("A")
    assert gateway.actions()[0].disposition == "settling"
    site.pass_time(31)
    charge("A")
    assert [action.outcome for action in gateway.actions()] == ["not_applied", "succeeded"]


def test_a_failed_retry_does_not_settle_an_earlier_unknown_attempt(site):
    gateway = site.gateway()
    errors = iter([ConnectionResetError, ValueError])

    @gateway.tool(effect="idempotent", key="{name}", no_effect_on=ValueError)
    def put(name):
        raise next(errors)

    for error in (ConnectionResetError, ValueError):
        with pytest.raises(error):
            put("a")
    assert [action.state for action in gateway.actions()] == ["started_unknown"]
