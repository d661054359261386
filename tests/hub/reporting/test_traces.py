"""Trace export, by OpenTelemetry's own exporter, to a receiver that refuses some requests."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from splitvane.hub.reporting import traces
from tests.support.hub import local_hub
from tests.support.needs import eventually


@asynccontextmanager
async def exporting(folder, monkeypatch, status_for):
    """The hub, a function that stores an exchange in each numbered trace, and the traces that the receiver took."""
    taken = []

    async def receive(request):
        resources = ExportTraceServiceRequest.FromString(await request.read()).resource_spans
        numbers = [int(span.trace_id.hex()) for each in resources for span in each.scope_spans[0].spans]
        status = status_for(numbers)
        taken.extend(numbers if status == 200 else ())
        return web.Response(status=status)

    async with RawTestServer(receive) as receiver, local_hub(folder) as local:

        async def add(*numbers):
            await local.add(*(local.exchange("ada", "current", trace_id=f"{n:032}", span_id="1" * 16) for n in numbers))

        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(receiver.make_url("")))
        monkeypatch.setattr(traces, "EXPORT_SECONDS", 0.05)
        monkeypatch.setattr(traces, "RETRY_SECONDS", 0.05)
        task = asyncio.create_task(traces.TraceExport(local.hub).run())
        try:
            yield local.hub, add, taken
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


@pytest.mark.parametrize("status", [400, 403, 413, 500])
async def test_a_batch_that_is_refused_for_good_holds_up_no_later_span(tmp_path, monkeypatch, status):
    async with exporting(tmp_path, monkeypatch, lambda numbers: status if 1 in numbers else 200) as (hub, add, taken):
        await add(1)
        await eventually(lambda: hub.failures.get("traces"))
        await add(2)
        await eventually(lambda: taken)

    assert taken == [2]


async def test_a_batch_that_is_too_large_goes_in_parts(tmp_path, monkeypatch):
    async with exporting(tmp_path, monkeypatch, lambda numbers: 413 if len(numbers) > 2 else 200) as (_, add, taken):
        await add(*range(1, 8))
        await eventually(lambda: len(taken) >= 7)

    assert sorted(taken) == list(range(1, 8))


@pytest.mark.parametrize("status", [401, 404, 500])
async def test_spans_wait_while_the_receiver_refuses_everything(tmp_path, monkeypatch, status):
    statuses = [status]
    async with exporting(tmp_path, monkeypatch, lambda _: statuses[-1]) as (hub, add, taken):
        await add(1)
        await eventually(lambda: hub.failures.get("traces", 0) >= 2)
        statuses.append(200)
        await eventually(lambda: taken)

    assert taken == [1]
