"""Carries a request to its upstream and the reply back. Model and agent requests are changed and recorded."""

import asyncio
import time
from contextlib import suppress

import structlog
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from splitvane.config.http import MEGABYTE
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.plan import Plan, Upstream
from splitvane.protocols.api import Api
from splitvane.protocols.apis import is_unread_call
from splitvane.protocols.codings import TooLargeError, inflate
from splitvane.protocols.request import repaired
from splitvane.protocols.signing import is_signed
from splitvane.proxy import headers
from splitvane.proxy.bodies import read_body
from splitvane.proxy.capture import Capture
from splitvane.proxy.connection import UpstreamReply
from splitvane.proxy.memory import BASE_BYTES, MemoryBudget, Reservation
from splitvane.proxy.offload import LARGE_BYTES, TooCostlyError, is_huge
from splitvane.proxy.recorder import Recorder
from splitvane.proxy.replies import ResponseWriter, own_error, upstream_error
from splitvane.proxy.reply_parser import UpstreamError
from splitvane.proxy.routing import RoutedRequest, Router
from splitvane.proxy.shadow import Shadows
from splitvane.proxy.upstream import Outgoing, Upstreams
from splitvane.proxy.websockets import CallerFrames, is_websocket
from splitvane.records import arms_text

log = structlog.get_logger()

_BODY_FAULTS = (TooLargeError, TimeoutError, web.RequestPayloadError)
_UNCHANGED = b""
"""Stands for a body that the helper process need not send back."""
GROUP_SECONDS = 0.01
"""Transcripts are made in groups, as doing one kind of work many times over suits the processor's caches."""
MAX_REFUSAL_BYTES = 2**16
PASS_THROUGH_BYTES = 4 * BASE_BYTES
"""What the buffers of an upload or a download hold when one side is slower than the other."""


class Relay:
    """Its methods raise OverloadedError where the budget has no room for a request, which has then not been sent."""

    def __init__(self, config: Config, upstreams: Upstreams, budget: MemoryBudget, recorder: Recorder) -> None:
        self._config, self._upstreams, self._budget, self._recorder = config.http, upstreams, budget, recorder
        self._request_limit = config.http.request_limit_bytes
        self._copy_limit = int(config.http.max_copy_mb * MEGABYTE)
        self._loop = asyncio.get_running_loop()
        self._ended: list[Capture] = []
        self._finishing: set[asyncio.Task[None]] = set()
        self.shadows = Shadows(config, self._send, budget, recorder)
        self.stopping = False
        """When set, each reply tells its caller that the connection will close."""

    async def pass_through(
        self, request: web.BaseRequest, target: str, upstream: Upstream, api: Api | None
    ) -> web.StreamResponse:
        """Relay a request of any size, or a WebSocket, neither read nor recorded."""
        body = request.content.iter_any() if request.body_exists else None
        outgoing = Outgoing(upstream, request.method, target, headers.to_upstream(request.headers), body, api)
        if is_websocket(request):
            self._recorder.count("websocket")
            outgoing.headers.update({hdrs.CONNECTION: "Upgrade", hdrs.UPGRADE: "websocket"})
        elif body is None and request.method in ("POST", "PUT", "PATCH"):
            outgoing.headers[hdrs.CONTENT_LENGTH] = "0"
        if request.method == "POST" and not api and is_unread_call(target):
            self._recorder.count("unsupported")
        memory = Reservation(self._budget)
        try:
            await memory.resize(PASS_THROUGH_BYTES)
            if body and is_signed(request.headers):  # A signature covers the body, which must so come first.
                outgoing.body = (await self._read_body(request, memory))[0]
        except _BODY_FAULTS as fault:
            return self._refuse_body(api, fault)
        else:
            return await self._carry(request, outgoing, ResponseWriter(request, {}, self._budget.offload), None)
        finally:
            memory.release()

    async def follow_up(self, request: web.BaseRequest, target: str, api: Api, router: Router) -> web.StreamResponse:
        """Fetch, cancel or delete a stored reply. Its id does not say which upstream has it, so each is tried."""
        outgoing, body = None, b"" if request.method == "POST" else None
        for upstream, added in reversed(router.upstreams(request.headers)):
            onward = headers.to_upstream(request.headers)
            onward.update(added)
            outgoing = Outgoing(upstream, request.method, target, onward, body, api, outgoing)
        assert outgoing
        memory = Reservation(self._budget)
        await memory.resize(PASS_THROUGH_BYTES)
        route = router.poll(api, target, time.time())
        capture = Capture(api, route.record, self._copy_limit, memory, self._recorder.save)
        if router.plan.transcript_share:
            capture.keep(f'{{"{api.history_field}": []}}'.encode(), route, self._recorder.messages)
        try:
            return await self._carry(request, outgoing, ResponseWriter(request, {}, self._budget.offload), capture)
        finally:
            self._loop.call_soon(self._record, capture)

    async def exchange(self, request: web.BaseRequest, target: str, api: Api, router: Router) -> web.StreamResponse:
        memory, capture = Reservation(self._budget), None
        try:
            outgoing, writer, capture = await self._prepare(request, target, api, router, memory)
        except _BODY_FAULTS as fault:
            return self._refuse_body(api, fault)
        else:
            return await self._carry(request, outgoing, writer, capture)
        finally:
            if capture:
                if not self._ended:
                    self._loop.call_later(GROUP_SECONDS, self.record_ended)
                self._ended.append(capture)
            else:
                memory.release()

    async def _read_body(self, request: web.BaseRequest, memory: Reservation) -> tuple[bytes, bytes | None]:
        return await read_body(request, memory, self._request_limit, self._config.caller_timeout_seconds)

    def _refuse_body(self, api: Api | None, fault: Exception) -> web.Response:
        if isinstance(fault, TooLargeError):
            self._recorder.count("too_large")
            return own_error(api, 413, "request_too_large", f"The request is over {self._config.request_limit_text}.")
        return own_error(api, 408, "request_incomplete", "The request's body stopped before its end.")

    async def _prepare(
        self, request: web.BaseRequest, target: str, api: Api, router: Router, memory: Reservation
    ) -> tuple[Outgoing, ResponseWriter, Capture | None]:
        sent, plain = await self._read_body(request, memory)
        if plain is not None and len(plain) > LARGE_BYTES:
            route = await self._route_large(router, api, target, request.headers, plain)
        else:
            route = router.route(api, target, request.headers, plain, time.time())
        if route.event:
            self._recorder.count(route.event)
        record = route.record
        capture = Capture(api, record, self._copy_limit, memory, self._recorder.save) if route.recorded else None
        added: dict[str, str] = {headers.ID: record.id} if capture else {}
        if record.arms:
            added[headers.ARM] = arms_text(record.arms)
        outgoing = Outgoing.of(route, router.plan.upstream, request.headers, sent, plain, api)
        outgoing.headers.update(added)
        if capture and route.body is not None and plain is not None and record.draw < router.plan.transcript_share:
            capture.keep(plain, route, self._recorder.messages, outgoing.headers)
        if self.shadows.mirrors and capture and route.body is not None and plain is not None:
            self.shadows.note(api, target, request.headers, plain, record)
        return outgoing, ResponseWriter(request, added, self._budget.offload), capture

    async def _route_large(
        self, router: Router, api: Api, target: str, given: CIMultiDictProxy[str], body: bytes
    ) -> RoutedRequest:
        offload, now = self._budget.offload, time.time()
        if not is_huge(body):
            return await offload.run(router.route, api, target, given, body, now, huge=False)
        try:
            route = await offload.run(_route_copy, router.plan, api, target, given.copy(), body, now, huge=True)
        except TooCostlyError:
            return router.route(api, target, given, None, now)
        route.body = body if route.body == _UNCHANGED else route.body
        return route

    async def _repair(self, outgoing: Outgoing, refusal: bytes, coding: str | None) -> bool:
        """If the adapter can remove the cause of a 400, change the request and say that it is worth sending again."""
        sent, sent_coding = outgoing.body, outgoing.headers.get(hdrs.CONTENT_ENCODING)
        assert isinstance(sent, bytes)
        asked = (outgoing.api, sent, sent_coding, refusal, coding, self._request_limit)
        with suppress(TooCostlyError, TooLargeError):
            if body := await self._budget.offload.run(_repaired, *asked, huge=bool(sent_coding) or is_huge(sent)):
                outgoing.change_body(body)
                return True
        return False

    async def _send(self, outgoing: Outgoing, *, may_repair: bool = True) -> tuple[UpstreamReply, bytes]:
        """The reply, and what has been read of its body."""
        reply, first = await self._upstreams.send(outgoing), b""
        try:
            while outgoing.fallback and reply.status in (400, 404, 405):
                reply.close()
                outgoing = outgoing.fallback
                reply = await self._upstreams.send(outgoing)
            if may_repair and reply.status == 400 and outgoing.api and outgoing.api.repairs:
                first = await reply.read_up_to(MAX_REFUSAL_BYTES)
                if await self._repair(outgoing, first, reply.coding):
                    self._recorder.count("thinking_retry")
                    reply.close()
                    reply, first = await self._upstreams.send(outgoing), b""
        except BaseException:
            reply.close()
            raise
        outgoing.body = None  # The reply may flow for minutes.
        return reply, first

    async def _carry(
        self, request: web.BaseRequest, outgoing: Outgoing, writer: ResponseWriter, capture: Capture | None
    ) -> web.StreamResponse:
        reply: UpstreamReply | None = None
        try:
            # Requests that came together are all routed and then all sent, which suits the processor's caches.
            await asyncio.sleep(0)
            reply, first = await self._send(outgoing, may_repair=capture is not None)
            if capture:
                capture.begin(reply.status, reply.coding, is_whole=reply.complete)
            elif reply.is_tunnel and reply.connection and request.transport:
                reply.connection.upload(CallerFrames(request.transport, request.protocol).pieces())
            await writer.relay(reply, first, capture.passing if capture else None, is_last=self.stopping)
            if capture:
                capture.stop("ok")
                if capture.has_large_reply:
                    await capture.read_large_facts()
                capture.read_facts()
                self._recorder.save(capture.record)
            return await writer.finish()
        except ConnectionError:
            return writer.fail(web.Response())
        except (UpstreamError, UserError) as error:
            log.warning("upstream_failed", problem=str(error), upstream=outgoing.upstream.url)
            response = upstream_error(outgoing.api, error)
            if capture:
                capture.stop("upstream_error")
                capture.own_error = response.body if isinstance(response.body, bytes) else b""
                capture.record.status = capture.record.status or response.status
                self._recorder.save(capture.record)
            return writer.fail(response)
        finally:
            if reply:
                reply.close()
            if capture:
                capture.stop("cancelled")  # aiohttp cancels this task when the caller leaves.

    def record_ended(self) -> None:
        ended, self._ended = self._ended, []
        for capture in ended:
            try:
                self._record(capture)
            except Exception:
                log.exception("exchange_not_recorded")
                self._recorder.count("exchanges_dropped")

    def _record(self, capture: Capture) -> None:
        if capture.is_large:
            self._finishing.add(task := asyncio.create_task(self._record_large(capture)))
            task.add_done_callback(self._finishing.discard)
        else:
            capture.memory.release()
            record = capture.finish()
            self.shadows.start(record)
            self._recorder.exchange(record)

    async def _record_large(self, capture: Capture) -> None:
        try:
            record = await capture.finish_large()
            if capture.makes_transcript and not record.transcript:
                self._recorder.count("transcripts_dropped")
            self._recorder.exchange(record)
        finally:
            self.shadows.start(capture.record)
            capture.memory.release()

    async def recorded(self) -> None:
        """Wait until the recorder has every exchange that has ended."""
        await asyncio.sleep(0)
        self.record_ended()
        await asyncio.gather(*self._finishing)


def _route_copy(plan: Plan, api: Api, target: str, given: CIMultiDict[str], body: bytes, now: float) -> RoutedRequest:
    route = Router(plan).route(api, target, CIMultiDictProxy(given), body, now)
    route.request, route.body = None, _UNCHANGED if route.body is body else route.body
    return route


def _repaired(
    api: Api, sent: bytes, sent_coding: str | None, refusal: bytes, coding: str | None, limit_bytes: int
) -> bytes | None:
    said = inflate(refusal, coding, MAX_REFUSAL_BYTES) or b""
    return repaired(api, inflate(sent, sent_coding, limit_bytes) or b"", said)
