"""What events say, how the host adds its own, and the control protocol."""

import json
import subprocess
import sys
import threading

import pytest
from sample_agent import SCHEMA, Agent, ask_json, events_in
from sites import in_child, status_of

from wal_gateway import Gateway, GatewayError
from wal_gateway.io_mode import SYNC, run_sync
from wal_gateway.observe import vocabulary, work_queue
from wal_gateway.observe.event import Event, MalformedEvent
from wal_gateway.queries import events as event_queries


def of_family(site, family):
    return [event for event in events_in(site) if event["family"] == family]


def test_each_record_gives_one_event(any_site):
    Agent(any_site).do_everything()
    events, records = events_in(any_site, limit=7), any_site.records()
    assert [(e["event_id"], e["unix_millis"]) for e in events] == [
        (r["seq"], r["unix_millis"]) for r in records
    ]
    for event in events:
        SCHEMA.validate(event)
    stories = {}
    for event in events:
        if action := event["correlation"].get("action_id"):
            stories.setdefault(action, []).append(f"{event['family']}:{event['result_code']}")
    proposed = "tool_proposal:proposed"
    ran = [proposed, "policy_decision:allowed", "credential:resolved", "tool_execution:started"]
    assert list(stories.values()) == [
        [*ran, "tool_result:succeeded"],
        [*ran, "tool_result:succeeded", "tool_execution:replayed"],
        [proposed, "policy_decision:denied"],
        [*ran, "tool_result:failed"],
        [proposed, "policy_decision:approval_required"],
    ]
    assert [e["result_code"] for e in events if e["severity"] != "info"] == ["denied", "failed"]


def test_retries_are_counted(site):
    errors = [KeyError(), KeyError()]

    @site.gateway().tool(retry_on=KeyError)
    def flaky():
        if errors:
            raise errors.pop()

    flaky()
    results = of_family(site, "tool_result")
    assert [(e["retry_count"], e["result_code"], e["reason_code"]) for e in results] == [
        (0, "not_applied", "retrying"),
        (1, "not_applied", "retrying"),
        (2, "succeeded", None),
    ]


def test_unknown_keys_survive_and_repr_hides_their_values(site):
    Agent(site).fetch("home")
    later = events_in(site)[0] | {"colour": {"a": "teal"}, "fields": {"shade": "mauve"}}
    SCHEMA.validate(later)
    event = Event.from_json(json.loads(json.dumps(later)))
    assert event.to_json() == later
    assert "shade" in repr(event) and "mauve" not in repr(event) and "teal" not in repr(event)
    for change, message in [
        ({"schema_version": 2}, "schema_version 2"),
        ({"event_id": True}, "event_id"),
        ({"fields": []}, "fields"),
    ]:
        with pytest.raises(MalformedEvent, match=message):
            Event.from_json(later | change)


def test_every_host_family_is_recorded_with_its_fields(any_site):
    gateway, sent = any_site.gateway(), {}
    for name, family in vocabulary.HOST_FAMILIES.items():
        values = {float: 2.5, bool: True}
        fields = {key: values.get(sort) or sort[0] for key, sort in family.fields.items()}
        sent[name] = (next(iter(family.results), None), fields)
        assert gateway.events.record(name, sent[name][0], duration_millis=7.6, **fields)
    gateway.close()
    events = [event for event in events_in(any_site) if event["family"] in sent]
    assert {e["family"]: (e["result_code"], e["fields"]) for e in events} == sent
    assert {(e["origin"], e["duration_millis"]) for e in events} == {("host", 8)}
    for event in events:
        SCHEMA.validate(event)


def test_a_host_event_inside_a_tool_has_its_run_and_action(any_site):
    agent = Agent(any_site)
    with agent.run("ticket-1"):
        agent.delegate("mailer", lambda: agent.gateway.events.record("outbound_message", "failed"))
    agent.gateway.events.flush()
    [sent], [proposal] = (of_family(any_site, f) for f in ("outbound_message", "tool_proposal"))
    assert (sent["correlation"], sent["severity"]) == (proposal["correlation"], "warning")


@pytest.mark.parametrize(
    ("family", "given"),
    [
        ("private", {}),
        ("inference_request", {"prompt": "private"}),
        ("inference_request", {"private": 1}),
        ("inference_request", {"messages": "private"}),
        ("inference_request", {"messages": ["private"]}),
        ("inference_request", {"messages": float("nan")}),
        ("inference_request", {"messages": 2**53}),
        ("inference_request", {"streaming": "private"}),
        ("inference_request", {"result_code": "private"}),
        ("inference_request", {"reason_code": "private"}),
        ("inference_request", {"severity": "private"}),
        ("inference_request", {"duration_millis": -1}),
        ("inference_request", {"retry_count": "private"}),
        ("inference_request", {"session_id": "private" * 1000}),
        ("inference_result", {}),
        ("control_command", {"role": "private"}),
    ],
)
def test_the_builder_takes_no_text_and_repeats_none(site, family, given):
    with pytest.raises(ValueError, match=" is ") as refused:
        site.gateway().events.record(family, **given)
    assert "private" not in str(refused.value)
    assert not site.log.exists()


def test_recording_never_waits_and_a_full_queue_drops_and_counts(site, monkeypatch):
    monkeypatch.setattr(work_queue, "CAPACITY", 20)
    agent = Agent(site)
    agent.fetch("home")
    held, release = threading.Event(), threading.Event()

    def hold_the_log():
        with site.store() as store:
            run_sync(store.transact(lambda _: (held.set(), release.wait(20)), SYNC))

    holder = threading.Thread(target=hold_the_log)
    holder.start()
    held.wait(20)
    taken = [agent.gateway.events.record("inbound_message", bytes=n) for n in range(100)]
    assert holder.is_alive()
    release.set()
    holder.join()
    agent.gateway.events.flush()
    kept = [event["fields"]["bytes"] for event in of_family(site, "inbound_message")]
    assert kept == [n for n in range(100) if taken[n]]
    assert agent.gateway.metrics().dropped_host_events == 100 - len(kept) >= 60


def test_events_that_cannot_be_written_are_counted(site, caplog):
    (site.folder / "file").touch()
    gateway = Gateway(site.folder / "file" / "wal", site.rules)
    gateway.events.record("shutdown")
    gateway.events.flush()
    assert gateway.metrics().dropped_host_events == 1
    assert "were dropped" in caplog.text


def test_an_event_just_before_exit_is_kept_though_nothing_opened_the_log(site):
    program = "import sys, wal_gateway; wal_gateway.Gateway(sys.argv[1]).events.record('shutdown')"
    subprocess.run([sys.executable, "-c", program, site.log], check=True)
    assert len(of_family(site, "shutdown")) == 1


def test_a_forked_child_records_its_own_events_and_not_its_parents(site):
    gateway = site.gateway()
    gateway.events.record("inbound_message", bytes=1)

    def child():
        gateway.events.record("inbound_message", bytes=2)
        gateway.close()

    assert status_of(in_child(child)) == 0
    gateway.close()
    assert sorted(e["fields"]["bytes"] for e in of_family(site, "inbound_message")) == [1, 2]


def test_capture_is_off_unless_allowed_and_keeps_only_size_and_digest(site):
    assert not site.gateway().events.capture("private")
    gateway = site.gateway(max_diagnostic_entries=3)
    with pytest.raises(TypeError, match="str or bytes"):
        gateway.events.capture({"private": 1})
    captures = [("pri", b"vate"), ("pri", "vate"), ("priv", "até"), ("one too many",)]
    assert [gateway.events.capture(*parts) for parts in captures] == [True, True, True, False]
    gateway.events.flush()
    first, same, other = of_family(site, "diagnostic_envelope")
    SCHEMA.validate(first)
    assert first["severity"] == "warning"
    assert first["redaction_flags"] == ["diagnostic_capture", "content_omitted"]
    assert (other["fields"]["parts"], other["fields"]["total_bytes"]) == (2, 8)
    assert first["fields"]["digest"] == same["fields"]["digest"] != other["fields"]["digest"]
    assert "priv" not in json.dumps(site.records())
    assert gateway.metrics().dropped_diagnostic_entries == 1


def test_the_audit_pages_through_decisions_approvals_and_policies(site):
    agent = Agent(site)
    agent.do_everything()
    [waiting] = agent.gateway.actions(disposition="awaiting_approval")
    agent.gateway.approve(waiting.id, by="olga")
    results, page = [], {"next": 0, "head": 1}
    while page["next"] < page["head"]:
        page = ask_json(site, event_queries.policy_audit, after=page["next"], limit=4)
        results += [event["result_code"] for event in page["events"]]
    assert " ".join(results) == "loaded allowed allowed denied allowed approval_required approved"


@pytest.mark.parametrize("bounds", [{"after": -1}, {"after": "3"}, {"limit": 0}, {"limit": 5001}])
def test_a_bad_page_is_refused(site, bounds):
    Agent(site).fetch("home")
    with pytest.raises(GatewayError, match=f"{next(iter(bounds))} is a whole number from"):
        ask_json(site, event_queries.list_observability_events, **bounds)


@pytest.mark.parametrize("any_site", ["served"], indirect=True)
def test_control_commands_are_recorded_with_operation_and_role_only(any_site):
    any_site.operator().metrics()
    [command] = of_family(any_site, "control_command")
    assert command["fields"] == {"operation": "metrics", "role": "operator"}
    assert command["correlation"] == {}
