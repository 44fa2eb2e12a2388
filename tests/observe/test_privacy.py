"""Nothing that a caller names or passes crosses into what observers get."""

import contextlib
import hashlib
import json
import re
import tempfile
import typing
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sample_agent import SCHEMA, Agent, ask_json, events_in
from sites import Site

from wal_gateway import ApprovalRequired, GatewayError, Journal, NotApplied, call_id
from wal_gateway.observe import prometheus
from wal_gateway.observe.record_to_event import Translator
from wal_gateway.observe.replay import replay
from wal_gateway.queries import events as event_queries
from wal_gateway.records import kinds, record

# It is in no code and no hexadecimal digest, and no encoding of what is around it changes it.
MARK = "zqxj"
PLACES = (
    "argument", "key", "header", "result", "exception", "exception_type", "target", "principal",
    "run", "child", "tool", "rule", "limit", "call", "context", "context_id", "source", "approver",
    "reason", "session", "request", "capture",
)  # fmt: skip
around = st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=6)
markers = st.fixed_dictionaries(
    {place: st.builds(f"{{}}{MARK}{place}{{}}".format, around, around) for place in PLACES}
)


def plant(site, m):
    """Use every marker, and give all that observers can then see, by where they see it."""
    rules = [
        {"id": f"{MARK}rule", "allow": "*"},
        {"id": f"{MARK}rule-ask", "ask": "*", "when": "args.how == 'ask'"},
        {"id": f"{MARK}rule-deny", "deny": "*", "when": "args.how == 'deny'", "message": MARK},
    ]
    limits = [{"id": f"{MARK}limit", "tools": "*", "max": 50, "by": "target"}]
    site.policy(f"rules: {json.dumps(rules)}\nlimits: {json.dumps(limits)}")
    gateway = site.gateway(journal=Journal(site.folder / "events"), max_diagnostic_entries=1)
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    gateway.events.export_spans(provider)
    live = gateway.events.subscribe()

    @gateway.tool(m["tool"], target=lambda **_: m["target"], key="{how}-{value}")
    def tool(how, value, headers):
        if how == "fail":
            raise type(m["exception_type"], (Exception,), {})(m["exception"])
        if how == "lose":
            raise TimeoutError(m["exception"])
        return {m["key"]: m["result"]}

    def call(how):
        with call_id(m["call"] + how):
            return tool(how, m["argument"], {"headers": {m["key"]: [m["header"]]}})

    with gateway.run(m["run"], m["principal"]) as run:
        run.add_context(m["context_id"], m["context"], m["source"], trusted=True)
        with gateway.run(m["child"]):
            assert call("succeed") == call("succeed") == {m["key"]: m["result"]}
        for how in ("fail", "lose", "deny"):
            with pytest.raises(Exception, match=MARK):
                call(how)
        with pytest.raises(ApprovalRequired) as asked:
            call("ask")
        gateway.events.record("inference_request", session_id=m["session"], request_id=m["request"])
        gateway.events.capture(m["capture"])
    operator = site.operator(m["approver"])
    operator.reject(asked.value.action_id, by=m["approver"], reason=m["reason"])
    [lost] = gateway.actions(state="started_unknown")
    operator.resolve(lost.id, NotApplied(), by=m["approver"], reason=m["reason"])
    operator.close()
    gateway.events.flush()
    metrics, ring = gateway.metrics(), gateway.events.recent()
    gateway.close()
    return {
        "events": events_in(site),
        "audit": ask_json(site, event_queries.policy_audit)["events"],
        "ring": ring,
        "subscriber": [(event, event.to_json()) for event in live],
        "metrics": [metrics, metrics.to_json(), prometheus.exposition(metrics)],
        "journal": [file.read_text() for file in (site.folder / "events").iterdir()],
        "replay": replay(site.folder / "events"),
        "spans": [span.to_json() for span in exporter.get_finished_spans()],
    }


def check(site, planted):
    seen = plant(site, planted)
    assert len(seen["spans"]) == 6
    assert f"{MARK}target" in json.dumps(site.records()), "the search can find a marker"
    for where, found in seen.items():
        assert found, where
        assert re.findall(f"{MARK}\\w*", repr(found)) == [], where


@pytest.mark.slow
@settings(max_examples=8)
@given(markers)
def test_no_marker_reaches_an_observer(planted):
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Site(Path(name))) as site:
        check(site, planted)


@pytest.mark.parametrize("any_site", ["postgres"], indirect=True)
def test_nor_on_postgresql(any_site):
    check(any_site, {place: MARK + place for place in PLACES})


def marked(annotation):
    """Values of a record's field, with the marker wherever any text may stand."""
    parts = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return st.sampled_from(parts)
    if typing.get_origin(annotation) is list:
        return st.lists(marked(parts[0]), min_size=1, max_size=2)
    if typing.get_origin(annotation) is dict:
        return st.dictionaries(*map(marked, parts), min_size=1)
    if typing.get_origin(annotation) is tuple:
        return st.tuples(*(marked(part) for part in parts if part is not ...))
    if parts:
        return st.one_of(*map(marked, parts))
    plain = {int: st.integers(0, 9), bool: st.booleans(), type(None): st.none()}
    return plain.get(annotation, st.just(MARK))


@pytest.mark.parametrize("kind", kinds.BODY_TYPES)
@settings(max_examples=5)
@given(st.data())
def test_every_kind_of_record_gives_a_valid_event_without_its_text(kind, data):
    body_type = kinds.BODY_TYPES[kind]
    body = data.draw(st.builds(body_type, *(marked(f.type) for f in attrs.fields(body_type))))
    fields = record.encode(body, 7, record.NO_PREVIOUS, 1000, 1, MARK, 7).fields
    event = Translator(lambda sort, name: "id:" + "0" * 32).event(fields)
    assert MARK not in json.dumps(event)
    SCHEMA.validate(event)
    # A host event with codes that are not in the vocabulary has no family either.
    assert (event["family"] == "other") == (kind == "host.event")


def test_a_kind_from_a_later_version_shows_nothing_of_itself():
    later = {"schema_version": 1, "seq": 3, "unix_millis": 1, "kind": f"{MARK}.{MARK}", MARK: MARK}
    event = Translator(lambda sort, name: "").event(later)
    assert (event["event_id"], event["family"]) == (3, "other")
    assert MARK not in json.dumps(event)


def test_pseudonyms_are_stable_keyed_and_can_be_looked_up(site, tmp_path_factory):
    def sessions(site):
        return {event["correlation"].get("session_id") for event in events_in(site)} - {None}

    for _ in range(2):
        agent = Agent(site)
        with agent.run("ticket-1"):
            agent.fetch("home")
        agent.gateway.close()
    [pseudonym] = sessions(site)
    assert pseudonym[3:] not in hashlib.sha256(b"ticket-1").hexdigest()
    with contextlib.closing(Site(tmp_path_factory.mktemp("other"))) as other:
        Agent(other).do_everything()
        assert len(sessions(other) | {pseudonym}) == 2

    meaning = {"sort": "session", "name": "ticket-1", "pseudonym": pseudonym}
    assert ask_json(site, event_queries.pseudonym, text=pseudonym[:11].upper()) == [meaning]
    assert meaning in ask_json(site, event_queries.pseudonym, text="ticket-1")
    assert ask_json(site, event_queries.pseudonym, text="id:" + "0" * 32) == []
    with pytest.raises(GatewayError, match="32 hexadecimal digits"):
        ask_json(site, event_queries.pseudonym, text="id:12")


def test_showing_names_shows_tools_and_rules_and_nothing_else(site):
    Agent(site).do_everything()
    named = ask_json(site, event_queries.list_named_events)["events"]
    shown = set()
    for event, hidden in zip(named, events_in(site), strict=True):
        shown.update(value for k, value in event["fields"].items() if value != hidden["fields"][k])
        assert event | {"fields": {}} == hidden | {"fields": {}}
    tools = {"fetch", "pay", "wipe", "broken", "transfer"}
    assert shown == tools | {"everyday", "never-wipe", "check-first"}
