"""The OpenTelemetry SDK and its OTLP exporters. Every call here may block."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from supervisor._telemetry.settings import TelemetrySettings
from supervisor._telemetry.spans import Attributes, Span

_SCOPE = InstrumentationScope("perdure")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_TOKEN_BUCKETS = [4.0**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(20)]
_OF_CALLS = (
    "perdure.actor", "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.response.model",
    "gen_ai.request.model", "gen_ai.tool.name", "error.type",
)  # fmt: skip


class Sink:
    def __init__(self, settings: TelemetrySettings) -> None:
        self._resource = _resource()
        self._exporter = OTLPSpanExporter() if settings.traces else None
        self._sampler = TracerProvider(resource=self._resource, shutdown_on_exit=False).sampler
        readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if settings.metrics else []
        self._provider = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        meter = self._provider.get_meter(_SCOPE.name)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens of a model call",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )  # fmt: skip
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "Length of a model call",
            explicit_bucket_boundaries_advisory=_SECOND_BUCKETS,
        )  # fmt: skip
        self._cost = meter.create_counter("perdure.cost", "{USD}", "Cost of model calls")
        self._tools = meter.create_counter("perdure.tool.calls", "{call}", "Tries of tools")
        self._attempts = meter.create_counter("perdure.attempts", "{attempt}", "Ended attempts")
        self._runs = meter.create_counter("perdure.runs", "{run}", "Finished runs")

    def send(self, spans: Sequence[Span]) -> bool:
        """Whether the collector took them. Only then are they counted, so a retry counts once."""
        if self._exporter:
            kept = {
                trace
                for trace in {span.trace for span in spans}
                if self._sampler.should_sample(None, trace, "").decision
                is Decision.RECORD_AND_SAMPLE
            }
            readable = [self._readable(span) for span in spans if span.trace in kept]
            if readable and self._exporter.export(readable) is not SpanExportResult.SUCCESS:
                return False
        for span in spans:
            self._count(span)
        return True

    def close(self) -> None:
        """Sends the metrics a last time."""
        self._provider.shutdown()

    def _readable(self, span: Span) -> ReadableSpan:
        chat = span.attributes.get("gen_ai.operation.name") == "chat"
        failed = "error.type" in span.attributes
        return ReadableSpan(
            span.name,
            _context(span.trace, span.id),
            _context(span.trace, span.parent) if span.parent else None,
            self._resource,
            span.attributes,
            links=[Link(_context(*span.link))] if span.link else [],
            kind=SpanKind.CLIENT if chat else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
            start_time=int(span.start * 1e9),
            end_time=int(span.end * 1e9),
            instrumentation_scope=_SCOPE,
        )

    def _count(self, span: Span) -> None:
        given = span.attributes

        def only(*names: str) -> Attributes:
            return {name: given[name] for name in names if name in given}

        match given.get("gen_ai.operation.name"):
            case "chat":
                labels = only(*_OF_CALLS)
                self._duration.record(span.end - span.start, labels)
                self._cost.add(given.get("perdure.cost_usd", 0), labels | only("perdure.cut_off"))
                for kind in ("input", "output"):
                    if (tokens := given.get(f"gen_ai.usage.{kind}_tokens")) is not None:
                        self._tokens.record(tokens, labels | {"gen_ai.token.type": kind})
            case "execute_tool":
                self._tools.add(1, only(*_OF_CALLS))
            case None:
                self._attempts.add(
                    1, only("perdure.actor", "perdure.attempt.end", "perdure.reason")
                )
            case _:
                self._runs.add(1, only("perdure.actor", "perdure.run.status"))


def _context(trace: int, span: int) -> SpanContext:
    return SpanContext(trace, span, is_remote=False, trace_flags=_SAMPLED)


def _resource() -> Resource:
    """Each supervisor counts from zero, so each is an instance of its own."""
    given = Resource.create()
    if str(given.attributes["service.name"]).startswith("unknown_service"):
        given = given.merge(Resource({"service.name": "perdure"}))
    return Resource({"service.instance.id": str(uuid.uuid4())}).merge(given)
