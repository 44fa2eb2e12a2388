"""Recovery in the background."""

import asyncio
import os
import threading

import pytest
from sample_tools import held, raising, refunder, run_script
from sites import die, in_child, status_of
from support import cli, wait_for

from wal_gateway import Applied, Gateway, NotApplied
from wal_gateway.gateway import background_recovery

everywhere = pytest.mark.sites("sqlite", "postgres", "served")
EVERY = 0.02


def crash(site, order="A", **options):
    site.crash(lambda: refunder(site, site.gateway(), die, **options)(order))


def worker(site, hook=None, then=lambda: None, **options):
    gateway = site.gateway(recover_every=EVERY)
    refund = refunder(site, gateway, then, **options)
    if hook is not None:
        refund.reconcile(hook)
    return gateway, refund


def reached(site, disposition):
    """Asked of another gateway, so that the one under test gets no use."""
    return wait_for(lambda: site.operator().actions(disposition=disposition))


def lose_connection():
    raise ConnectionResetError


@everywhere
def test_a_dead_workers_action_is_settled_and_its_run_is_still_reported(site):
    crash(site)
    gateway, _ = worker(site, lambda action: Applied("found"))
    [action] = reached(site, "reconciled")
    assert [each.id for each in gateway.recover().completed] == [action.id]
    assert not gateway.recover().completed


@everywhere
def test_a_lost_connection_is_settled_once_settle_after_has_passed(site):
    _, refund = worker(
        site, lambda action: NotApplied(), raising(ConnectionResetError), settle_after=3600
    )
    held(ConnectionResetError, refund, "A")
    wait_for(lambda: site.records("recovery.verdict"))
    assert not site.operator().actions(disposition="reconciled")
    site.pass_time(3600)
    assert reached(site, "reconciled")[0].outcome == "not_applied"


@pytest.mark.slow
@everywhere
def test_workers_share_one_back_off_and_then_quarantine_once(site):
    crash(site)
    for _ in range(3):
        worker(site, lambda action: lose_connection())
    reached(site, "quarantined")

    starts, ends = site.records("recovery.started"), site.records("recovery.verdict")
    assert len(starts) == 5
    for number, (end, start) in enumerate(zip(ends, starts[1:], strict=False)):
        assert start["ts_monotonic"] - end["ts_monotonic"] >= EVERY * 2**number * 1e6
    assert [each["reason"] for each in site.records("recovery.quarantined")] == ["hook_failed"]


def test_a_hook_that_fails_at_start_up_is_asked_again(site):
    crash(site)
    fail = raising(OSError())
    gateway, _ = worker(site, lambda action: fail() or Applied())
    gateway.recover()
    reached(site, "reconciled")
    assert not site.records("recovery.quarantined")


def test_an_idempotent_tool_is_not_run_again_without_end(site):
    _, refund = worker(site, then=lose_connection, effect="idempotent")
    held(ConnectionResetError, refund, "A")
    reached(site, "quarantined")
    assert site.ledger.entries == ["A"] * 6


def test_a_hook_that_hangs_holds_up_no_other(site):
    crash(site, "A")
    crash(site, "B")
    release = threading.Event()
    worker(site, lambda action: Applied(action.args["order"] == "B" or release.wait(60)))
    assert [each.args["order"] for each in reached(site, "reconciled")] == ["B"]
    release.set()


def test_a_missing_tool_is_quarantined_in_the_end_and_taken_up_when_it_comes(site, monkeypatch):
    monkeypatch.setattr(background_recovery, "GRACE_SECONDS", (0, 0))
    monkeypatch.setattr(background_recovery, "_QUARANTINED_EVERY", 0)
    crash(site)
    gateway = site.gateway(recover_every=EVERY)
    reached(site, "quarantined")
    refunder(site, gateway).reconcile(lambda action: Applied())
    reached(site, "reconciled")
    assert len(site.records("recovery.quarantined")) == 1


def test_an_async_hook_runs_on_the_loop_of_a_worker_that_has_had_no_call(site):
    async def serve(crashed):
        loops.append(asyncio.get_running_loop())
        await asyncio.to_thread(crashed)
        await asyncio.to_thread(reached, site, "reconciled")

    async def look_up(action):
        loops.append(asyncio.get_running_loop())
        return Applied()

    def main():
        worker(site, look_up)
        other = refunder(site, site.gateway(), lose_connection)
        asyncio.run(serve(lambda: held(ConnectionResetError, other, "A")))
        assert loops == [loops[0]] * 2

    loops = []
    assert site.run(main) == 0  # where no other test's loop is running


@pytest.mark.slow
@pytest.mark.sites("sqlite", "postgres")
def test_forked_workers_that_get_no_call_settle_each_action_once(site):
    go, stop = site.folder / "go", site.folder / "stop"

    def look_up(action):
        site.ledger.add("asked", action.args["order"], os.getpid())
        return Applied()

    def server():
        gateway, _ = worker(site, look_up)
        gateway.recover()
        workers = [in_child(lambda: wait_for(stop.exists, 120)) for _ in range(3)]
        gateway.close()
        go.touch()
        assert [*map(status_of, workers)] == [0] * 3

    master = site.start(server)
    try:
        wait_for(go.exists)
        for order in "ABCDEF":
            crash(site, order)
        wait_for(lambda: len(site.operator().actions(disposition="reconciled")) == 6)
    finally:
        stop.touch()
    assert status_of(master) == 0
    asked = [each for each in site.ledger.entries if each[0] == "asked"]
    assert sorted(order for _, order, _ in asked) == [*"ABCDEF"]
    assert master not in {pid for *_, pid in asked}


@pytest.mark.slow
def test_a_parent_without_a_loop_leaves_async_hooks_to_its_workers(site, monkeypatch):
    monkeypatch.setattr(background_recovery, "GRACE_SECONDS", (600, 600))
    go, seen = site.folder / "go", site.folder / "seen"
    others_have_had_time = background_recovery.BackgroundRecovery._others_have_had_time
    monkeypatch.setattr(
        background_recovery.BackgroundRecovery,
        "_others_have_had_time",
        lambda *given: seen.touch() or others_have_had_time(*given),
    )

    async def look_up(action):
        return Applied(os.getpid())

    async def serve():
        await asyncio.to_thread(reached, site, "reconciled")

    def server():
        worker(site, look_up)
        status_of(in_child(lambda: None))
        go.touch()
        wait_for(seen.exists)
        child = in_child(lambda: asyncio.run(serve()))
        assert status_of(child) == 0
        assert reached(site, "reconciled")[0].result == child

    master = site.start(server)
    wait_for(go.exists)
    crash(site)
    assert status_of(master) == 0


def test_closing_stops_it_and_using_the_gateway_starts_it_again(site):
    def threads():
        return [each for each in threading.enumerate() if each.name == "wal-gateway-recovery"]

    gateway, refund = worker(site)
    assert threads()
    gateway.close()
    wait_for(lambda: not threads())
    refund("A")
    assert len(threads()) == 1


@pytest.mark.slow
def test_a_hook_that_hangs_does_not_keep_the_process_from_exiting(site):
    crash(site)
    script = f"""
        import threading
        gateway, entered = Gateway({str(site.log)!r}, {str(site.rules)!r}, recover_every=0.02), threading.Event()
        refund = gateway.tool("refund")(lambda order: None)
        refund.reconcile(lambda action: entered.set() or threading.Event().wait())
        print(entered.wait(60))
    """  # noqa: E501
    assert run_script(site, script) == (0, "True")


@pytest.mark.slow
def test_a_command_that_imports_the_program_settles_nothing(site):
    crash(site)
    (site.folder / "app.py").write_text(
        "import threading\nfrom wal_gateway import Gateway\n"
        "gateway = Gateway('wal', 'policy.yaml', recover_every=0.01)\n"
        "gateway.tool('refund')(lambda order: None)\n"
        "assert threading.active_count() == 1\n"
    )
    cli("policy", "check", "--policies", site.rules, "--app", "app:gateway", cwd=site.folder)


@pytest.mark.parametrize("wrong", [0, -1, "30s", True, float("nan")])
def test_recover_every_is_a_number_of_seconds(wrong):
    with pytest.raises(ValueError, match="recover_every= is a number of seconds"):
        Gateway(recover_every=wrong)
