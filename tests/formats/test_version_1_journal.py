"""The journal that version 1 wrote of the sample log still replays, and can be continued."""

import json
import shutil
from pathlib import Path

from sample_agent import SCHEMA, events_of_journal

from wal_gateway import Gateway, Journal
from wal_gateway.observe.event import Event
from wal_gateway.observe.replay import replay

SAMPLE = Path(__file__).parent / "v1"


def test_it_replays_as_the_sample_export_does():
    rebuilt, exported = replay(SAMPLE / "journal"), replay(SAMPLE / "export.jsonl")
    assert rebuilt["policy_outcomes"] == {"allowed": 4, "approval_required": 1, "denied": 5}
    assert rebuilt["timelines"][-1]["state"] == "started_unknown"
    assert rebuilt | {"timelines": None} == exported | {"timelines": None}
    for event in events_of_journal(SAMPLE / "journal"):
        SCHEMA.validate(event)
        assert Event.from_json(event).to_json() == event


def test_a_gateway_continues_it_with_the_same_pseudonyms(tmp_path):
    copy = shutil.copytree(SAMPLE, tmp_path / "v1")
    (copy / "log" / "keys.json").chmod(0o600)
    old = events_of_journal(copy / "journal")
    gateway = Gateway(copy / "log", copy / "policy.yaml", journal=Journal(copy / "journal"))
    with gateway, gateway.run("stored", "support:a"):
        pass
    events = events_of_journal(copy / "journal")
    assert events[: len(old)] == old
    assert [event["event_id"] for event in events] == list(range(1, len(events) + 1))
    records = map(json.loads, (copy / "export.jsonl").read_text().splitlines())
    first = next(record["seq"] for record in records if record.get("run_id") == "stored")
    again = next(event for event in events[len(old) :] if event["result_code"] == "entered")
    assert again["correlation"] == old[first - 1]["correlation"]
