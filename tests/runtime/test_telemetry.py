import subprocess
import sys

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kaji_nb import Agent, KajiError, ToolError
from kaji_nb.runtime.provider import ProviderError
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import as_tool, calling


@pytest.fixture
def tracing(monkeypatch):
    """The API takes a global provider only once, so the tests lend it one."""
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return provider


def private_turn():
    def act(text):
        with trace.get_tracer_provider().get_tracer("test").start_as_current_span("inside"):
            pass
        raise ToolError("PRIVATE error")

    provider = ScriptedProvider(
        call("act", text="PRIVATE argument"), ProviderError("auth", "PRIVATE refusal")
    )
    with pytest.raises(KajiError):
        Agent(provider, tools=[as_tool(act)]).run("PRIVATE prompt", request_id="r1")


def test_spans_nest_and_hold_no_text(tracing):
    tracing.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    with tracing.get_tracer("test").start_as_current_span("caller"):
        private_turn()
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [(span.name, names[span.parent.span_id], span.status.description) for span in spans[:-1]] == [
        ("kaji.provider", "kaji.turn", None),
        ("inside", "kaji.tool", None),
        ("kaji.tool", "kaji.turn", "TOOL_EXECUTION_FAILED"),
        ("kaji.provider", "kaji.turn", "PROVIDER_AUTH_ERROR"),
        ("kaji.turn", "caller", "PROVIDER_AUTH_ERROR"),
    ]
    assert {"session.id": "default", "request.id": "r1", "tool.name": "act"}.items() <= spans[
        2
    ].attributes.items()
    assert not [span for span in spans if "PRIVATE" in span.to_json()]


def test_durations_are_recorded_by_outcome(monkeypatch):
    provider = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    private_turn()
    recorded = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert {m.name: [dict(point.attributes) for point in m.data.data_points] for m in recorded} == {
        "kaji.turn.queue_wait_ms": [{"outcome": "failed"}],
        "kaji.turn.duration_ms": [{"outcome": "failed"}],
        "kaji.provider.duration_ms": [
            {"provider_family": "scripted", "status": s} for s in ("completed", "failed")
        ],
        "kaji.tool.queue_wait_ms": [{"outcome": "failed"}],
        "kaji.tool.duration_ms": [{"outcome": "failed", "error_code": "TOOL_EXECUTION_FAILED"}],
    }
    assert all(point.sum > 0 for metric in recorded for point in metric.data.data_points)


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_failing_sink_fails_no_turn(tracing, hook):
    tracing.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    assert calling(as_tool(dict))[0].run("go").text == "done"


def test_unconfigured_it_is_not_even_imported_and_neither_is_anything_else_heavy():
    code = """
import sys, kaji_nb
assert not {"pydantic", "anyio"} & set(sys.modules)
from kaji_nb.testing import ScriptedProvider, call
kaji_nb.Agent(ScriptedProvider(call("echo_say", message="hi"), "done"), tools=["echo"]).run("go")
print(*{"opentelemetry", "jsonschema", "sqlite3", "openai", "anthropic", "IPython"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
