"""Replay rebuilds the same from a log, an export and a journal, and stops at what it cannot."""

import contextlib
import gzip
import json
import shutil
import subprocess
import sys
import tomllib
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_agent import Agent, archived
from sites import Site, die
from support import ROOT, wait_for

from wal_gateway import Applied, GatewayError, Journal, NotApplied
from wal_gateway.cli import render
from wal_gateway.observe.event import MalformedEvent
from wal_gateway.observe.journal import CURRENT, segments
from wal_gateway.observe.replay import replay


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A log, its export and its journal, which tests only read."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("past"))) as site:
        agent = Agent(site, journal=Journal(site.folder / "events", max_segment_bytes=4000))
        record = agent.gateway.events.record
        for state in ("starting", "ready"):
            record("lifecycle_transition", state)
        agent.do_everything()
        with contextlib.suppress(KeyError), agent.run("ticket-2"):
            record("conversation_created")
            agent.delegate("model", lambda: record("inference_result", "timed_out"))
            record("behaviour_transition", "waiting")
            raise KeyError
        agent.gateway.close()
        site.export = site.folder / "export.jsonl"
        site.export.write_text("".join(json.dumps(each) + "\n" for each in site.records()))
        site.journal = site.folder / "events"
        files = [*segments(site.journal).values(), site.journal / CURRENT]
        site.lines = b"".join(file.read_bytes() for file in files).splitlines(True)
        yield site


def saved(tmp_path, *parts):
    (tmp_path / "saved.jsonl").write_bytes(b"".join(parts))
    return tmp_path / "saved.jsonl"


def without_names(rebuilt):
    names = dict.fromkeys(("action_id", "session_id", "tool"))
    return rebuilt | {"timelines": [timeline | names for timeline in rebuilt["timelines"]]}


def test_it_rebuilds_states_counts_and_timelines(past):
    rebuilt, records = replay(past.journal), past.records()
    assert rebuilt["window"] == {
        "first_event_id": 1,
        "last_event_id": len(records),
        "first_unix_millis": records[0]["unix_millis"],
        "last_unix_millis": records[-1]["unix_millis"],
        "missing": [],
        "missing_events": 0,
    }
    assert (rebuilt["lifecycle"], rebuilt["behaviour"]) == ("ready", "waiting")
    assert list(rebuilt["sessions"].values()) == [2, 2, 1, 1, 1, 0]
    assert rebuilt["policy_outcomes"] == {"allowed": 4, "approval_required": 1, "denied": 1}
    assert rebuilt["tool_outcomes"] == {"succeeded": 3, "failed": 1, "not_applied": 0, "unknown": 0}
    assert rebuilt["inference_outcomes"]["timed_out"] == 1
    assert rebuilt["unavailable_private_content"]
    denied = rebuilt["timelines"][2]
    assert (denied["state"], denied["disposition"]) == ("not_started", "denied")
    assert [step["result_code"] for step in denied["steps"]] == ["proposed", "denied"]


def test_a_log_an_export_and_a_journal_give_the_same(past, tmp_path):
    rebuilt = replay(past.journal)
    assert replay(past.log) == replay(past.log / "log.db") == rebuilt
    assert without_names(replay(past.export)) == without_names(rebuilt)
    shutil.copytree(past.log, tmp_path / "wal", ignore=shutil.ignore_patterns("keys.json"))
    assert replay(tmp_path / "wal") == replay(past.export)


def test_states_are_the_logs_through_approval_timeout_crash_and_recovery(site):
    def tools():
        agent = Agent(site)
        agent.crash = agent.gateway.tool("send")(lambda fate: die())
        agent.crash.reconcile(lambda action: Applied(1) if action.args["fate"] == 0 else 1 / 0)
        return agent

    for fate in range(3):
        site.crash(lambda fate=fate: tools().crash(fate))
    agent = tools()
    gateway = agent.gateway
    gateway.recover()
    gateway.resolve(gateway.actions(disposition="quarantined")[0].id, NotApplied())
    for amount, answer in enumerate([gateway.approve, gateway.approve, gateway.reject]):
        with pytest.raises(GatewayError) as asked:
            agent.transfer(amount)
        answer(asked.value.action_id, by="olga")
    agent.transfer(0)
    with pytest.raises(TimeoutError):
        gateway.tool("pay", timeout=0.01)(lambda: wait_for(lambda: site.ledger.entries))()
    site.ledger.add("go on")
    wait_for(lambda: gateway.actions()[-1].state == "completed")
    undone = gateway.tool("fetch")(lambda: None)
    undone.compensate(lambda action: None)
    with gateway.run("undone"):
        undone()
    gateway.rollback("undone")

    expected = [(action.state, action.disposition) for action in gateway.actions()]
    assert len(set(expected)) >= 6
    assert [(t["state"], t["disposition"]) for t in replay(site.log)["timelines"]] == expected


def test_it_says_which_window_it_covers(past, tmp_path):
    proposal = next(n for n, line in enumerate(past.lines) if b"tool_proposal" in line)
    rebuilt = replay(saved(tmp_path, *past.lines[proposal + 1 : 20], *past.lines[25:]))
    gaps = [{"first": 1, "last": proposal + 1}, {"first": 21, "last": 25}]
    assert rebuilt["window"]["missing"] == gaps
    assert rebuilt["window"]["missing_events"] + rebuilt["events"] == len(past.lines)
    assert rebuilt["timelines"][0]["state"] is None
    assert not replay(saved(tmp_path, past.lines[0]))["unavailable_private_content"]
    assert replay(saved(tmp_path))["window"]["last_event_id"] is None


def test_an_archive_is_read_or_else_named(site):
    agent = Agent(site)
    with agent.gateway:
        agent.fetch("home")
    with archived(site) as through:
        rebuilt = replay(site.log)
    assert rebuilt["window"]["missing"] == [{"first": 1, "last": through}]
    assert str(site.folder / "archive") in rebuilt["needs"][0]
    assert replay(site.log)["actions"] == 1


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b'"fields":{', b'"later":[1],"fields":{'),
    ],
    ids=["BOM", "CRLF", "blank lines", "no last line end", "unknown keys"],
)
def test_a_file_gives_the_same_however_it_was_saved(past, tmp_path, resave):
    assert replay(saved(tmp_path, resave(b"".join(past.lines)))) == replay(past.journal)


@pytest.mark.parametrize(
    ("resave", "cause"),
    [
        (gzip.compress, "compressed with gzip"),
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
        (lambda data: b"a note", "not JSON"),
    ],
)
def test_another_format_is_named(past, tmp_path, resave, cause):
    with pytest.raises(MalformedEvent, match=f"line 1: it is {cause}"):
        replay(saved(tmp_path, resave(b"".join(past.lines))))


def test_only_the_last_line_of_a_journal_may_be_torn(past, tmp_path):
    folder = shutil.copytree(past.journal, tmp_path / "events")
    with (folder / CURRENT).open("ab") as file:
        file.write(past.lines[-1][:40])
    assert replay(folder) == replay(past.journal) | {"torn_bytes": 40}
    first = folder / "events-001.jsonl"
    lines = first.read_bytes().count(b"\n")
    first.write_bytes(first.read_bytes()[:-40])
    with pytest.raises(MalformedEvent, match=f"001.jsonl, line {lines}: it is cut short"):
        replay(folder)


@pytest.mark.parametrize(
    ("spoil", "limits", "why"),
    [
        (lambda line: line[:50] + b"\n", {}, "not JSON"),
        (lambda line: b"\xf0\x28\n", {}, "not JSON"),
        (lambda line: b"[" * 100_000 + b"\n", {}, "not JSON"),
        (lambda line: b"[1]\n", {}, "not a JSON object"),
        (lambda line: line.replace(b'"family"', b'"kin"'), {}, "family is missing"),
        (lambda line: line.replace(b'version":1', b'version":2'), {}, "schema_version 2"),
        (lambda line: line.replace(b'"event_id":3', b'"event_id":2'), {}, "ids only rise"),
        (lambda line: b" " * 2000 + line, {"max_event_bytes": 2000}, "limit of 2,000 bytes"),
        (lambda line: line, {"max_events": 2}, "limit of 2 events"),
    ],
)
def test_a_bad_line_or_a_limit_stops_with_file_and_line(past, tmp_path, spoil, limits, why):
    file = saved(tmp_path, *past.lines[:2], spoil(past.lines[2]), *past.lines[3:])
    with pytest.raises(MalformedEvent, match=f"^{file}, line 3: .*{why}"):
        replay(file, **limits)


def test_a_log_past_the_limit_stops_with_its_record(past):
    with pytest.raises(MalformedEvent, match="record 6: it is past the limit of 5 events"):
        replay(past.log, max_events=5)


def test_a_wrong_path_is_explained(tmp_path):
    with pytest.raises(GatewayError, match="neither a log"):
        replay(tmp_path)
    with pytest.raises(GatewayError, match="No such file"):
        replay(tmp_path / "absent")


ODD = [None, True, -1, 10**30, 1.5, float("nan"), float("inf"), "", "\x1b[2J", [], [[]], {"a": {}}]


@settings(max_examples=150)
@given(st.data())
def test_any_odd_value_gives_an_answer_or_a_line(past, tmp_path, data):
    lines = data.draw(st.sampled_from([past.lines, past.export.read_bytes().splitlines(True)]))
    number = data.draw(st.integers(0, len(lines) - 1))
    value = json.loads(lines[number])
    holder = value.get(data.draw(st.sampled_from(["", "", "correlation", "fields"]))) or value
    holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(st.sampled_from(ODD))
    file = saved(tmp_path, *lines[:number], json.dumps(value).encode(), b"\n", *lines[number + 1 :])
    try:
        rebuilt = replay(file)
    except MalformedEvent as error:
        assert str(error).startswith((f"{file}, line {number + 1}:", f"{file}, line {number + 2}:"))
    else:
        assert json.loads(json.dumps(rebuilt, allow_nan=False))["events"] == len(lines)
        render.replay(rebuilt)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_input(past, tmp_path):
    proposal = json.loads(next(line for line in past.lines if b"tool_proposal" in line))

    def peak(count):
        events = (
            proposal | {"event_id": n + 1, "correlation": {"action_id": str(n)}}
            for n in range(count)
        )
        file = saved(tmp_path, *(json.dumps(event).encode() + b"\n" for event in events))
        tracemalloc.start()
        try:
            assert replay(file, timelines=10)["timelines_omitted"] == count - 10
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python keeps up to 2,000 freed tuples, so either peak may include 300 kB of them.
    assert peak(15_000) < peak(2500) + 400_000


def test_replay_cannot_reach_the_gateway(past):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [contract] = [c for c in contracts["contracts"] if c["name"].startswith("Replay cannot")]
    assert contract["source_modules"] == ["wal_gateway.observe.replay"]
    assert "wal_gateway.gateway" in contract["forbidden_modules"]
    # Import-linter holds that for the source. This is what a process really loads.
    program = (
        "import sys; from wal_gateway.observe.replay import replay\n"
        "for path in sys.argv[1:]: replay(path)\n"
        "print(*sys.modules)"
    )
    paths = [past.log, past.export, past.journal]
    loaded = subprocess.check_output([sys.executable, "-c", program, *paths], text=True).split()
    assert "wal_gateway.store" in loaded
    assert set(loaded).isdisjoint(contract["forbidden_modules"])
