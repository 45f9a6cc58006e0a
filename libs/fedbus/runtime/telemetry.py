"""Traces, metrics and structured logs. They hold types, ids and times: never rows or tensors."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256

from opentelemetry import metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from fedbus.runtime.signing import Signed

SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)

meter = metrics.get_meter("fedbus")
_tracer = trace.get_tracer("fedbus")
_w3c = TraceContextTextMapPropagator()


def configure(name: str, instance: str) -> None:
    """Logs as JSON, and exports traces and metrics if OTEL_EXPORTER_OTLP_ENDPOINT is set."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(name))
    handler.addFilter(_NoEcho())
    logging.captureWarnings(True)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("fedbus").setLevel(logging.INFO)
    _export(name, instance)


def configure_member(pseudonym: str) -> None:
    """A member's own lines tell of outages, so the client libraries' are left out."""
    logging.basicConfig(level=logging.CRITICAL, format="%(message)s")
    for name in ("fedbus.trainer", "fedbus.networks"):
        logging.getLogger(name).setLevel(logging.WARNING)
    _export("trainer", pseudonym[:12])


def _export(name: str, instance: str) -> None:
    if not os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        return
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": name, "service.instance.id": instance})
    traces = TracerProvider(resource=resource)
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(traces)
    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    metrics.set_meter_provider(MeterProvider([reader], resource))


@contextmanager
def handling(role: str, signed: Signed, headers: Mapping[str, str]) -> Iterator[None]:
    message, parent = signed.message, _w3c.extract(headers)
    attributes = {"fedbus.role": role, "fedbus.event": signed.id, "fedbus.job": signed.event.scope}
    if (round := getattr(signed.event, "round", None)) is not None:
        # A round's trace id follows from its name, so it outlives restarts, timers and strangers.
        name = sha256(f"{message.federation}/{signed.event.scope}/{round}".encode()).hexdigest()
        if trace.get_current_span(parent).get_span_context().trace_id != int(name[:32], 16):
            parent = _w3c.extract({"traceparent": f"00-{name[:32]}-{name[32:48]}-01"})
        attributes["fedbus.round"] = str(round)
    # An exception's text might quote what it choked on.
    with _tracer.start_as_current_span(
        f"{role} {message.type}",
        parent,
        trace.SpanKind.CONSUMER,
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ):
        yield


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _w3c.inject(headers)
    return headers


class _NoEcho(logging.Filter):
    """In an outage, the client libraries say the same thing many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if not record.name.startswith("fedbus") and record.created < self._said.get(place, 0) + 30:
            return False
        self._said[place] = record.created
        return True


class _JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        } | getattr(record, "fields", {})
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line | trace_headers())
