"""A quick slice of each of the crash harness's campaigns, and proof that they can fail."""

import shutil

import pytest
from postgres_server import require_postgres
from services import require_service

from benchmarks.crashes import builds, campaigns, judge
from benchmarks.crashes.disks import NoLoopMounts
from benchmarks.crashes.everyday.campaigns import everyday, everyday_on_postgres, everyday_served
from benchmarks.crashes.everyday.workloads import needless_holds
from benchmarks.crashes.syscalls import syscalls
from benchmarks.crashes.trial import Trial


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(campaign, count, build=builds.sound):
        if campaign is syscalls and shutil.which("strace") is None:
            pytest.skip("strace is not installed")
        trial = Trial(tmp_path, build=build)
        try:
            campaign(trial, count)
        except NoLoopMounts as error:
            pytest.skip(str(error))
        return trial

    return run


def broken_promises(trial):
    return {promise for promise, _ in trial.violations}


def test_kills_break_no_promise(run):
    trial = run(campaigns.kills, 100)
    assert trial.violations == []
    assert trial.tally["actions cut off"] and trial.tally["effects"]


def test_kills_of_agents_replicas_and_postgresql_break_no_promise(run):
    require_postgres()
    require_service()
    trial = run(campaigns.served, 16)
    assert trial.violations == []
    assert trial.tally["kills of PostgreSQL"] and trial.tally["effects"]


def test_everyday_life_breaks_no_promise(run):
    trial = run(everyday, 150)
    assert trial.violations == []
    for way in ("again()", "approve", "resolve as applied", "resolve as not applied"):
        assert trial.tally[f"ways out: {way}"]


@pytest.mark.parametrize("campaign", [everyday_on_postgres, everyday_served])
def test_everyday_life_breaks_no_promise_on_postgresql(run, campaign):
    require_postgres()
    require_service()
    trial = run(campaign, 15)
    assert trial.violations == []
    assert trial.tally["effects"]


def test_the_right_declaration_ends_needless_holds(run):
    tally = run(needless_holds, 400).tally
    held = {name.removesuffix(": needless holds") for name in +tally if name.endswith("holds")}
    assert held == {
        "batches to one channel, default",
        "tests that raise, default",
        "searches with 429s, default",
        "searches with 429s and 0.5% timeouts, default",
        "searches with 429s and 0.5% timeouts, errors: no_effect",
    }
    # Only the batch whose very first message timed out.
    assert tally["batches to one channel, default: needless holds"] == 19


def test_faults_in_system_calls_break_no_promise(run):
    trial = run(syscalls, 2)
    assert trial.violations == []
    assert trial.tally["answers: LogUnavailable"] and trial.tally["answers: OutcomeNotRecorded"]


def test_a_full_disk_breaks_no_promise(run):
    trial = run(campaigns.full_disk, 4)
    assert trial.violations == []
    assert trial.tally["answers: LogUnavailable"]


def test_power_cuts_break_no_promise(run):
    trial = run(campaigns.power_loss, 5)
    assert trial.violations == []
    assert trial.tally["effects"]


@pytest.mark.parametrize(
    ("build", "campaign", "count"),
    [
        (builds.commits_after_the_tool, campaigns.kills, 40),
        (builds.commits_after_the_tool, syscalls, 0),
        (builds.skips_the_sync, campaigns.power_loss, 5),
        (builds.skips_the_sync, syscalls, 0),
    ],
)
def test_a_broken_build_is_caught(run, build, campaign, count):
    assert judge.UNRECORDED in broken_promises(run(campaign, count, build))


@pytest.mark.parametrize(
    ("build", "promise"),
    [(builds.forgets_failures, judge.REPEATED), (builds.trusts_the_principal, judge.LEAKED)],
)
def test_a_build_that_mistakes_callers_or_failures_is_caught(run, build, promise):
    assert promise in broken_promises(run(everyday, 100, build))
