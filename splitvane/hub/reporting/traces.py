"""Adds arms, scores and feedback to the callers' traces, over OTLP. It sends names and numbers, and no text or user.

Each is a span under the caller's own, with an event in OpenTelemetry's feature-flag or GenAI conventions. A span's id
follows from its content, so one that is sent again after a failure is the same span.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import structlog

from splitvane.errors import UserError
from splitvane.hub.context import Hub
from splitvane.store import state, traces
from splitvane.store.traces import TraceEvent

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

log = structlog.get_logger()

BATCH_REVISIONS = 2_000
EXPORT_SECONDS = 2.0
RETRY_SECONDS = 30.0
_BAD_BATCH_STATUSES = (400, 413, 422)
_BUSY_STATUSES = (408, 429, 502, 503, 504)
_MARK = "traces_sent"


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _is_wanted() -> bool:
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    return bool(_setting("ENDPOINT")) and not disabled and "otlp" in os.environ.get("OTEL_TRACES_EXPORTER", "otlp")


class _Receiver:
    """Tells a batch that is refused for good from a receiver that is down. OpenTelemetry's exporters only fail."""

    def __init__(self, exporter: Callable[..., "SpanExporter"], *, is_http: bool) -> None:
        self._status: int | None = None
        options = {}
        if is_http:
            from requests import Session

            options["session"] = session = Session()
            session.hooks["response"].append(lambda response, **_: setattr(self, "_status", response.status_code))
        self._exporter = exporter(**options)

    def send(self, spans: list["ReadableSpan"]) -> int:
        """Returns how many were refused for good. Raises `UserError` where they should be sent again later."""
        if self._takes(spans):
            return 0
        if self._status == 413 and len(spans) > 1:
            return self.send(spans[: len(spans) // 2]) + self.send(spans[len(spans) // 2 :])
        if self._status in _BAD_BATCH_STATUSES:
            return len(spans)
        # A receiver that is down, or has the wrong key or address, refuses an empty batch too.
        if self._status not in _BUSY_STATUSES and self._takes([]):
            return 0 if self._takes(spans) else len(spans)
        raise UserError("The OTLP receiver did not take the spans. Check it, and the OTEL_* variables.")

    def _takes(self, spans: list["ReadableSpan"]) -> bool:
        from opentelemetry.sdk.trace.export import SpanExportResult

        self._status = None
        return self._exporter.export(spans) == SpanExportResult.SUCCESS


class TraceExport:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def run(self) -> None:
        if not _is_wanted():
            return
        transport = "grpc" if _setting("PROTOCOL") == "grpc" else "http"
        found = next(iter(entry_points(group="opentelemetry_traces_exporter", name=f"otlp_proto_{transport}")), None)
        if found is None:
            needed = "opentelemetry-exporter-otlp-proto-grpc" if transport == "grpc" else "the [otel] extra"
            log.warning("traces_not_sent", problem=f"An OTLP endpoint is set. To send to it, install {needed}.")
            return
        receiver = _Receiver(await asyncio.to_thread(found.load), is_http=transport == "http")
        await self._hub.repeat("traces", lambda: self._export(receiver), RETRY_SECONDS)

    async def _export(self, receiver: _Receiver) -> float:
        store = self._hub.store
        sent = await store.read(state.load, _MARK, int, 0)
        events, until = await store.read(traces.after, sent, BATCH_REVISIONS)
        if events and (refused := await asyncio.to_thread(lambda: receiver.send(_spans(events)))):
            self._hub.failures["traces"] += 1
            log.error("spans_dropped", spans=refused, hint="The OTLP receiver refused them. Its log should say why.")
        if until != sent:
            await store.write(state.save, _MARK, until)
        return 0 if until - sent == BATCH_REVISIONS else EXPORT_SECONDS


def _spans(events: list[TraceEvent]) -> list["ReadableSpan"]:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, TraceFlags

    def context(event: TraceEvent, span_id: str) -> SpanContext:
        return SpanContext(int(event.trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "splitvane")})
    spans = []
    for event in events:
        at_ns, described = int(event.at * 1e9), _described(event)
        spans.append(
            ReadableSpan(
                f"splitvane {event.kind} {event.metric or ''}".strip(),
                context(event, hashlib.sha256(f"{event.kind}{event.key}".encode()).hexdigest()[:16]),
                context(event, event.span_id),
                resource,
                # Viewers filter on a span's attributes, and few on an event's.
                {"splitvane.exchange.id": event.exchange_id, **described[0][1]},
                [Event(name, attributes, at_ns) for name, attributes in described],
                start_time=at_ns,
                end_time=at_ns,
                instrumentation_scope=InstrumentationScope("splitvane"),
            )
        )
    return spans


def _described(event: TraceEvent) -> list[tuple[str, dict[str, Any]]]:
    """The name and attributes of each of its span's events."""
    if event.kind == "arms":
        flag = {"feature_flag.provider.name": "splitvane"}
        return [
            ("feature_flag.evaluation", flag | {"feature_flag.key": experiment, "feature_flag.result.variant": arm})
            for experiment, arm in event.arms.items()
        ]
    result = {
        "gen_ai.evaluation.name": event.metric,
        "gen_ai.evaluation.score.value": event.value,
        "gen_ai.evaluation.score.label": "withdrawn" if event.value is None else None,
        "gen_ai.response.id": event.response_id,
    }
    return [("gen_ai.evaluation.result", {key: value for key, value in result.items() if value is not None})]
