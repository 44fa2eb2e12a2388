"""Whatever befalls a journal, it ends up with exactly the log's events."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from sample_agent import Agent, archived, events_in, events_of_journal
from services import issue
from sites import KILLED, Site, kill, status_of
from support import wait_for

from wal_gateway import Gateway, Journal
from wal_gateway.observe import journal_writer
from wal_gateway.observe.event import MalformedEvent
from wal_gateway.observe.journal import CURRENT, segments
from wal_gateway.observe.replay import replay


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_writer, "RETRY_SECONDS", 0.02)
    return tmp_path / "events"


def work(site, journal, calls=1):
    agent = Agent(site, journal=journal)
    with agent.gateway:
        for page in range(calls):
            agent.fetch(page)


def has_caught_up(site, folder):
    with contextlib.suppress(OSError, ValueError):  # it is being written
        return events_of_journal(folder) == events_in(site)


@pytest.mark.slow
def test_after_kills_at_random_moments_the_journal_and_replay_match_the_log(either_site, folder):
    site, chance, behind = either_site, random.Random(4), 0
    bounds = {"max_segment_bytes": 3000, "max_segments": 10_000}
    work(site, None)
    for life in range(10):
        journal = Journal(folder, sync_each_record=life % 3 == 0, **bounds)

        def live(journal=journal, life=life):
            agent = Agent(site, journal=journal)
            for number in itertools.count():
                with agent.run():
                    agent.gateway.events.record("inference_result", "succeeded")
                    agent.send(f"{life}-{number}")
                    for call in (agent.wipe, agent.broken):
                        with contextlib.suppress(Exception):
                            call()
                site.ledger.add(life)

        pid = site.start(live)
        if life % 4:  # the others may die while they start
            wait_for(lambda life=life: life in site.ledger.entries)
        time.sleep(chance.uniform(0, 0.15))
        kill(pid)
        assert status_of(pid) == KILLED
        behind += not has_caught_up(site, folder)
    assert behind, "no kill left the journal anything to catch up on"
    with site.gateway(journal=Journal(folder, **bounds)) as gateway:
        gateway.recover()
        actions = list(gateway.actions())

    records, copied = site.records(), events_of_journal(folder)
    assert [event["event_id"] for event in copied] == list(range(1, len(records) + 1))
    assert copied == events_in(site)

    def count(kind, **wanted):
        return sum(r["kind"] == kind and wanted.items() <= r.items() for r in records)

    rebuilt = replay(folder, timelines=len(actions))
    assert rebuilt["actions"] == count("tool.intent")
    assert rebuilt["policy_outcomes"] == {
        "allowed": count("policy.decision", decision="allow"),
        "approval_required": 0,
        "denied": count("policy.decision", decision="deny"),
    }
    for outcome, times in rebuilt["tool_outcomes"].items():
        assert times == count("tool.outcome", outcome=outcome)
    assert rebuilt["inference_outcomes"]["succeeded"] == count("host.event")
    assert rebuilt["sessions"]["entered"] == count("run.entered")
    assert [(each["state"], each["disposition"]) for each in rebuilt["timelines"]] == [
        (action.state, action.disposition) for action in actions
    ]


def test_a_normal_exit_drains_the_journal_quietly(site, folder):
    program = (
        "from wal_gateway import Gateway, Journal\n"
        "Gateway('wal', 'policy.yaml', journal=Journal('events')).tool('ping')(lambda: 1)()"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=site.folder, capture_output=True)
    [warning] = done.stderr.splitlines()
    assert done.returncode == 0 and b"new log" in warning
    assert events_of_journal(folder) == events_in(site)


@pytest.mark.parametrize("any_site", ["served"], indirect=True)
def test_an_operator_journals_through_the_service(any_site, folder):
    Agent(any_site).do_everything()
    token = issue(any_site, "operator", name="olga")
    with Gateway.connect(any_site._url, token, journal=Journal(folder)) as gateway:
        newest = gateway.events.recent()[-1].event_id
    copied = events_of_journal(folder)
    assert len(copied) >= newest and copied == events_in(any_site)[: len(copied)]


@pytest.mark.parametrize(
    "tear",
    [lambda data: data[:-1], lambda data: data[:-50], lambda data: data + bytes(200_000)],
    ids=["only the line end", "half a line", "zeros"],
)
def test_a_torn_last_line_is_cut_and_written_again(site, folder, tear):
    work(site, Journal(folder))
    (folder / CURRENT).write_bytes(tear((folder / CURRENT).read_bytes()))
    work(site, Journal(folder))
    assert events_of_journal(folder) == events_in(site)


@pytest.mark.parametrize(
    ("line", "why"),
    [(b"{oops", "not JSON"), (b"{}", "missing"), (b" " * 70_000 + b"{}", "longer than the limit")],
    ids=["malformed", "no event", "oversized"],
)
def test_a_bad_whole_line_is_an_error_with_a_remedy(site, folder, line, why):
    work(site, Journal(folder))
    lines = (folder / CURRENT).read_bytes().split(b"\n")
    damaged = b"\n".join([*lines[:2], line, *lines[2:]])
    (folder / CURRENT).write_bytes(damaged)
    with pytest.raises(MalformedEvent, match=f"{CURRENT}, line 3: .*{why}.*Move that file away"):
        work(site, Journal(folder))
    assert (folder / CURRENT).read_bytes() == damaged
    (folder / CURRENT).rename(site.folder / "damaged")
    work(site, Journal(folder))
    assert events_of_journal(folder) == events_in(site)


def test_a_journal_of_another_log_is_refused(site, folder, tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("other"))) as other:
        work(other, Journal(folder))
    work(site, None, calls=3)
    with pytest.raises(MalformedEvent, match="another log"):
        work(site, Journal(folder))


@pytest.mark.parametrize(
    ("bound", "kept"), [({"max_segments": 3}, 3), ({"max_total_bytes": 6000}, 2)]
)
def test_the_oldest_segments_go_first(site, folder, bound, kept):
    for _ in range(2):
        work(site, Journal(folder, max_segment_bytes=2000, **bound), calls=5)
    numbers = list(segments(folder))
    assert numbers == list(range(numbers[0], numbers[0] + kept)) and numbers[0] > 1
    assert all(file.stat().st_size <= 2000 for file in folder.iterdir())
    copied = events_of_journal(folder)
    assert copied == events_in(site)[-len(copied) :]


@pytest.mark.parametrize("each", [False, True])
def test_syncs_follow_each_line_or_else_the_close(site, folder, each, monkeypatch):
    sizes, fsync = [], os.fsync

    def watched(descriptor):
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(found := os.fstat(descriptor), (folder / CURRENT).stat()):
                sizes.append(found.st_size)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    work(site, Journal(folder, sync_each_record=each))
    ends = list(itertools.accumulate(map(len, (folder / CURRENT).read_bytes().splitlines(True))))
    assert sorted(set(sizes)) == (ends if each else ends[-1:])


@pytest.mark.parametrize("either_site", ["postgres"], indirect=True)
def test_a_full_disk_stalls_only_the_journal(either_site, folder):
    """The log is in another process, so a limit on this one's files fills only the journal's."""
    work(either_site, Journal(folder), calls=50)

    def fill_up():
        import resource

        agent = Agent(either_site, journal=Journal(folder))
        assert not agent.gateway.metrics().journal_stalled
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        room = (folder / CURRENT).stat().st_size + 3000
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        assert [agent.fetch(page) for page in range(5)] == list(range(5))
        wait_for(lambda: agent.gateway.metrics().journal_stalled)
        assert agent.fetch("while stalled") == "while stalled"
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for(lambda: not agent.gateway.metrics().journal_stalled)
        agent.gateway.close()

    assert status_of(either_site.start(fill_up)) == 0
    assert events_of_journal(folder) == events_in(either_site)


def test_a_folder_that_cannot_be_made_stalls_only_the_journal(site, folder, caplog):
    folder.touch()
    agent = Agent(site, journal=Journal(folder))
    assert agent.fetch("home") == "home"
    assert agent.gateway.metrics().journal_stalled
    folder.unlink()
    wait_for(lambda: has_caught_up(site, folder))
    assert caplog.text.count("has stalled") == 1


@pytest.mark.parametrize(
    "harm",
    [shutil.rmtree, lambda f: (f / CURRENT).unlink(), lambda f: os.truncate(f / CURRENT, 100)],
    ids=["folder removed", "file removed", "file cut"],
)
def test_what_is_removed_under_it_is_copied_again(site, folder, harm):
    agent = Agent(site, journal=Journal(folder, max_segment_bytes=2000))
    agent.fetch("before")
    wait_for(lambda: has_caught_up(site, folder))
    harm(folder)
    agent.fetch("after")
    wait_for(lambda: has_caught_up(site, folder))


def test_processes_share_a_folder_and_take_over(site, folder):
    first, second = (Agent(site, journal=Journal(folder)) for _ in range(2))
    first.fetch("first")
    second.fetch("second")
    assert status_of(site.start(lambda: (first.fetch("forked"), first.gateway.close()))) == 0
    wait_for(lambda: has_caught_up(site, folder))
    first.gateway.close()
    second.fetch("alone")
    second.gateway.close()
    assert events_of_journal(folder) == events_in(site)


def test_what_retention_took_first_is_counted(site, folder):
    work(site, Journal(folder))
    had = len(events_of_journal(folder))
    work(site, None)
    with archived(site) as through, site.gateway(journal=Journal(folder)) as gateway:
        wait_for(lambda: gateway.metrics().dropped_journal_events == through - had)
    assert replay(folder)["window"]["missing"] == [{"first": had + 1, "last": through}]


def test_shown_names_stay_within_a_line(site, folder):
    site.policy(f"rules: [{{id: {'ü' * 1024}, allow: '*'}}]")
    for _ in range(2):
        with site.gateway(journal=Journal(folder, show_names=True)) as gateway:
            gateway.tool('bücher "\\')(lambda: None)()
    assert (folder / CURRENT).read_bytes().isascii()
    assert [each["tool"] for each in replay(folder)["timelines"]] == ['bücher "\\'] * 2


@pytest.mark.parametrize(
    "bad",
    [{"max_segment_bytes": 10}, {"max_segments": 0}, {"max_total_bytes": 9}, {"max_segments": "3"}],
)
def test_bad_bounds_are_refused(bad):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(bad))}= is"):
        Journal("events", **bad)
