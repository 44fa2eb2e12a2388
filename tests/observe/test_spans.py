"""The OpenTelemetry SDK's exporter gets a span for each call, and can hold up none."""

import asyncio
import subprocess
import sys
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from sample_agent import Agent
from support import wait_for

from wal_gateway.observe import work_queue


class Exporter(InMemorySpanExporter):
    def __init__(self, gateway, before_export=lambda: None, **options):
        super().__init__()
        self._gateway, self._before_export = gateway, before_export
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self))
        self.tracer = provider.get_tracer("agent")
        gateway.events.export_spans(provider, **options)

    def export(self, spans):
        self._before_export()
        return super().export(spans)

    def tool_spans(self):
        self._gateway.events.flush()
        spans = [span for span in self.get_finished_spans() if span.name != "turn"]
        return sorted(spans, key=lambda span: span.start_time)


def test_each_call_gets_a_span_in_its_callers_trace(any_site):
    agent = Agent(any_site)
    exporter = Exporter(agent.gateway, show_names=True)
    with exporter.tracer.start_as_current_span("turn") as turn:
        agent.do_everything()
    spans = exporter.tool_spans()
    shown = ("wal_gateway.result", "wal_gateway.rule", "error.type")
    assert [(span.name, *map(span.attributes.get, shown)) for span in spans] == [
        ("execute_tool fetch", "succeeded", "everyday", None),
        ("execute_tool pay", "succeeded", "everyday", None),
        ("execute_tool pay", "replayed", "everyday", None),
        ("execute_tool wipe", "refused", "never-wipe", "Denied"),
        ("execute_tool broken", "failed", "everyday", "failed"),
        ("execute_tool transfer", "approval_required", "check-first", None),
    ]
    for span in spans:
        assert (span.parent, span.kind) == (turn.get_span_context(), SpanKind.INTERNAL)
        assert span.context.trace_id == turn.get_span_context().trace_id
        assert span.attributes["gen_ai.operation.name"] == "execute_tool"
        assert span.name == f"execute_tool {span.attributes['gen_ai.tool.name']}"
        assert (span.status.status_code is StatusCode.ERROR) == ("error.type" in span.attributes)
    assert spans[0].attributes["wal_gateway.event_id"] == any_site.records("tool.intent")[0]["seq"]


def test_concurrent_tasks_keep_their_own_traces_and_durations(site):
    gateway = site.gateway()
    exporter = Exporter(gateway, show_names=True)

    async def turn(millis):
        async def wait():
            await asyncio.sleep(millis / 1000)

        with exporter.tracer.start_as_current_span("turn") as span:
            await gateway.tool(str(millis))(wait)()
        return millis, span.get_span_context()

    async def turns():
        return dict(await asyncio.gather(turn(5), turn(150)))

    parents = asyncio.run(turns())
    wait_for(lambda: len(exporter.get_finished_spans()) == 4)
    for span in exporter.tool_spans():
        millis = int(span.attributes["gen_ai.tool.name"])
        assert span.parent == parents[millis]
        assert span.end_time - span.start_time >= (millis - 1) * 1e6


def test_each_attempt_has_a_span(site):
    gateway, errors = site.gateway(), [KeyError()]
    exporter = Exporter(gateway)

    @gateway.tool(retry_on=KeyError)
    def flaky():
        if errors:
            raise errors.pop()

    flaky()
    found = [span.attributes for span in exporter.tool_spans()]
    assert [(each["wal_gateway.attempt"], each["wal_gateway.result"]) for each in found] == [
        (1, "not_applied"),
        (2, "succeeded"),
    ]


def test_an_exporter_that_hangs_holds_up_no_call_and_reopens_no_gateway(site, monkeypatch):
    monkeypatch.setattr(work_queue, "CAPACITY", 5)
    monkeypatch.setattr(work_queue, "DRAIN_SECONDS", 0.05)
    agent, entered, release = Agent(site), threading.Event(), threading.Event()
    exporter = Exporter(agent.gateway, lambda: (entered.set(), release.wait(60)))
    agent.fetch("first")
    assert entered.wait(20)
    assert [agent.fetch(page) for page in range(20)] == list(range(20))
    assert agent.gateway.metrics().dropped_spans == 15
    agent.gateway.close()
    assert not exporter.get_finished_spans()
    release.set()
    wait_for(lambda: len(exporter.get_finished_spans()) == 6)
    assert agent.gateway._runs.opener.current is None


def test_an_exporter_that_is_down_fails_no_call(site):
    agent, faults = Agent(site), [ConnectionRefusedError()]

    def connect():
        if faults:
            raise faults.pop()

    exporter = Exporter(agent.gateway, connect)
    assert [agent.fetch(page) for page in range(2)] == [0, 1]
    assert len(exporter.tool_spans()) == 1


def test_spans_are_set_up_once(site):
    gateway = site.gateway()
    Exporter(gateway)
    with pytest.raises(ValueError, match="exports spans already"):
        Exporter(gateway)


def test_exporters_are_off_unless_configured_and_name_their_extras(site):
    program = """
import sys
from wal_gateway import Gateway, GatewayError
sys.modules.update(opentelemetry=None, prometheus_client=None)
gateway = Gateway("wal", "policy.yaml")
gateway.tool("ping")(lambda: 1)()
assert gateway.metrics().ready
for export in (gateway.events.export_spans, gateway.events.export_metrics):
    try:
        export()
    except GatewayError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=site.folder, text=True)
    assert "wal-gateway[otel]" in said and "wal-gateway[prometheus]" in said
