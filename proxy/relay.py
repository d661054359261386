"""Carries a request to its upstream and the reply back. Model and agent requests are changed and recorded."""

import asyncio
import time
from collections.abc import AsyncIterator

import aiohttp
import structlog
from aiohttp import web

from splitvane.config.http import MEGABYTE, HttpConfig
from splitvane.plan import Upstream
from splitvane.protocols.api import Api
from splitvane.protocols.codings import TooLargeError, inflate
from splitvane.protocols.request import repaired
from splitvane.proxy import headers
from splitvane.proxy.bodies import read_body, read_refusal
from splitvane.proxy.capture import Capture
from splitvane.proxy.outgoing import Outgoing
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.replies import UPSTREAM_FAILURES, CallerLeftError, ResponseWriter, own_error, upstream_error
from splitvane.proxy.routing import Router
from splitvane.proxy.upstream import IdleTimeout, IdleTimeouts, Upstreams
from splitvane.records import Result, arms_text

log = structlog.get_logger()

LARGE_BYTES = 2 * MEGABYTE
"""Decoding more than this on the event loop would be felt in other callers' streams."""
MAX_FINISHING = 4
"""Each holds a large body. Past this many the loop does the work itself, which holds back further requests."""


class Relay:
    def __init__(self, config: HttpConfig, upstreams: Upstreams, silence: IdleTimeouts, recorder: Recorder) -> None:
        self._config = config
        self._request_limit = int(config.max_request_mb * MEGABYTE)
        self._copy_limit = int(config.max_copy_mb * MEGABYTE)
        self._upstreams = upstreams
        self._silence = silence
        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._finishing: set[asyncio.Task[None]] = set()
        self.stopping = False
        """When set, each reply tells its caller that the connection will close."""

    async def pass_through(
        self, request: web.BaseRequest, target: str, upstream: Upstream, api: Api | None
    ) -> web.StreamResponse:
        """Relay a request of any size, neither read nor recorded."""
        watch = IdleTimeout(request.transport)
        body = _upload(request, watch) if request.body_exists else None
        outgoing = Outgoing(upstream, request.method, target, headers.to_upstream(request.headers), body, api)
        return await self._carry(outgoing, ResponseWriter(request, {}), watch, None)

    async def exchange(self, request: web.BaseRequest, target: str, api: Api, router: Router) -> web.StreamResponse:
        try:
            outgoing, back, capture = await self._prepare(request, target, api, router)
        except TooLargeError:
            self._recorder.count("too_large")
            limit = f"{self._config.max_request_mb:g} MB"
            return own_error(api, 413, "request_too_large", f"The request is over {limit} (http.max_request_mb).")
        except (TimeoutError, web.RequestPayloadError):
            return own_error(api, 408, "request_incomplete", "The request's body stopped before its end.")
        # Requests that came together are all routed and then all sent, which suits the processor's caches.
        await asyncio.sleep(0)
        return await self._carry(outgoing, back, IdleTimeout(request.transport), capture)

    async def _prepare(
        self, request: web.BaseRequest, target: str, api: Api, router: Router
    ) -> tuple[Outgoing, ResponseWriter, Capture | None]:
        sent, plain = await read_body(request, self._request_limit, self._config.idle_timeout_seconds)
        asked = (api, target, request.headers, plain, time.time())
        is_large = plain is not None and len(plain) > LARGE_BYTES
        route = await asyncio.to_thread(router.route, *asked) if is_large else router.route(*asked)
        if route.event:
            self._recorder.count(route.event)
        record = route.record
        capture = Capture(api, record, self._copy_limit)
        added: dict[str, str] = {headers.ID: record.id}
        if record.arms:
            added[headers.ARM] = arms_text(record.arms)
        outgoing = Outgoing(router.plan.upstream, "POST", route.target, headers.to_upstream(request.headers), sent, api)
        outgoing.headers.update(added)
        if route.body is not None and plain is not None:
            if route.body is not plain:
                outgoing.change_body(route.body)
            if record.draw < router.plan.transcript_share:
                capture.keep(plain, route.changes)
        for change in route.changes:
            outgoing.upstream = change.upstream or outgoing.upstream
            if change.headers:
                outgoing.headers.update(change.headers)
        if not route.recorded:
            outgoing.headers.pop(headers.ID)
            del added[headers.ID]
        return outgoing, ResponseWriter(request, added), capture if route.recorded else None

    async def _carry(
        self, outgoing: Outgoing, back: ResponseWriter, watch: IdleTimeout, capture: Capture | None
    ) -> web.StreamResponse:
        reply: aiohttp.ClientResponse | None = None
        ending: Result = "cancelled"  # aiohttp cancels this task when the caller leaves.
        self._silence.watched.add(watch)
        try:
            reply, first = await self._upstreams.send(outgoing), b""
            if capture and reply.status == 400 and outgoing.api and outgoing.api.repairs:
                first = await read_refusal(reply)
                if _repair(outgoing, reply, first, self._request_limit):
                    self._recorder.count("thinking_retry")
                    reply.release()
                    reply, first = await self._upstreams.send(outgoing), b""
            outgoing.body = None  # The reply may flow for minutes.
            watch.quiet_sweeps = 0
            if capture:
                capture.begin(reply)
            back.is_last = self.stopping
            response = await back.relay(reply, first, watch, capture.passed if capture else None)
            ending = "ok"
            return response
        except CallerLeftError:
            return back.fail(web.Response())
        except (asyncio.CancelledError, *UPSTREAM_FAILURES) as error:
            silent = isinstance(error, asyncio.CancelledError)
            if silent and not watch.timed_out():
                raise
            ending, failure = "upstream_error", TimeoutError() if silent else error
            log.warning("upstream_failed", problem=type(failure).__name__, upstream=outgoing.upstream.url)
            response = back.fail(upstream_error(outgoing.api, failure))
            if capture:
                capture.record.status = response.status
            return response
        finally:
            self._silence.watched.discard(watch)
            if reply is not None and ending != "ok":
                reply.close()
            if capture:
                capture.stop(ending)
                # Replies that are ready go out first, and their records are then made in one run, which is faster.
                self._loop.call_soon(self._record, capture)

    def _record(self, capture: Capture) -> None:
        if capture.unparsed_bytes > LARGE_BYTES and len(self._finishing) < MAX_FINISHING:
            self._finishing.add(task := asyncio.create_task(self._record_large(capture)))
            task.add_done_callback(self._finishing.discard)
        else:
            self._recorder.exchange(capture.finish())

    async def _record_large(self, capture: Capture) -> None:
        self._recorder.exchange(await asyncio.to_thread(capture.finish))

    async def recorded(self) -> None:
        """Wait until the recorder has every exchange that has ended."""
        await asyncio.sleep(0)
        await asyncio.gather(*self._finishing)


def _repair(outgoing: Outgoing, reply: aiohttp.ClientResponse, refusal: bytes, limit: int) -> bool:
    assert outgoing.api and isinstance(outgoing.body, bytes)
    try:
        said = inflate(refusal, reply.headers.get("Content-Encoding"), limit) or b""
    except TooLargeError:
        return False
    sent = inflate(outgoing.body, outgoing.headers.get("Content-Encoding"), limit) or b""
    if body := repaired(outgoing.api, sent, said):
        outgoing.change_body(body)
    return bool(body)


async def _upload(request: web.BaseRequest, watch: IdleTimeout) -> AsyncIterator[bytes]:
    async for piece in request.content.iter_any():
        watch.quiet_sweeps = 0
        yield piece
