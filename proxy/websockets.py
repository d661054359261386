"""Relays a WebSocket message for message. Nothing in it is read, changed or recorded."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from multidict import CIMultiDict

from splitvane.config.http import MEGABYTE, HttpConfig
from splitvane.plan import Upstream
from splitvane.proxy import headers
from splitvane.proxy.bodies import read_refusal
from splitvane.proxy.outgoing import Outgoing
from splitvane.proxy.replies import UPSTREAM_FAILURES, own_error, upstream_error
from splitvane.proxy.upstream import Upstreams

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

# Each of the two connections makes its own handshake.
_HANDSHAKE = (
    hdrs.SEC_WEBSOCKET_ACCEPT,
    hdrs.SEC_WEBSOCKET_EXTENSIONS,
    hdrs.SEC_WEBSOCKET_KEY,
    hdrs.SEC_WEBSOCKET_PROTOCOL,
    hdrs.SEC_WEBSOCKET_VERSION,
)


class _RefusedError(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


def is_websocket(request: web.BaseRequest) -> bool:
    return request.method == "GET" and request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


async def relay_websocket(
    request: web.BaseRequest, target: str, upstream: Upstream, upstreams: Upstreams, config: HttpConfig
) -> web.StreamResponse:
    if not web.WebSocketResponse().can_prepare(request):
        return own_error(None, 400, "bad_handshake", "The WebSocket handshake is not valid.")
    limit = int(config.max_request_mb * MEGABYTE)
    accepted: CIMultiDict[str] = CIMultiDict()

    async def see_handshake(sent: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        # Left to itself, aiohttp would follow a redirect, and throw away the body of a refusal.
        reply = await send(sent)
        if reply.status != 101:
            raise _RefusedError(await _refusal(reply))
        accepted.update(_without_handshake(headers.to_caller(reply.headers)))
        return reply

    outgoing = Outgoing(upstream, "GET", target, headers.to_upstream(request.headers), None)
    async with upstreams.session([see_handshake]) as session:
        try:
            url, proxy = upstreams.address(outgoing)
            offered = _subprotocols(outgoing.headers)
            async with asyncio.timeout(config.idle_timeout_seconds):
                far = await session.ws_connect(
                    url,
                    headers=_without_handshake(outgoing.headers),
                    protocols=offered,
                    proxy=proxy,
                    autoping=False,
                    max_msg_size=limit,
                )
        except _RefusedError as refused:
            return refused.response
        except UPSTREAM_FAILURES as error:
            return upstream_error(None, error)
        chosen = [far.protocol] if far.protocol else []
        near = web.WebSocketResponse(protocols=chosen, autoping=False, compress=False, max_msg_size=limit)
        near.headers.update(accepted)
        await near.prepare(request)
        # A task of its own, as the caller's hanging up cancels this one before its closing frame is passed on.
        inward = asyncio.create_task(_pump(near, far))
        try:
            if not await _pump(far, near) and request.transport:
                request.transport.close()
        finally:
            await asyncio.wait([inward], timeout=1)
            inward.cancel()
        return near


async def _pump(source: Socket, sink: Socket) -> bool:
    """Pass messages on until the source ends. False if it broke, and so has no closing frame to pass on."""
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(bytes(message.data), message.type)
            elif message.type is WSMsgType.CLOSE:
                await sink.close(code=message.data or WSCloseCode.OK, message=(message.extra or "").encode())
                return True
            else:
                return message.type is WSMsgType.CLOSING
    return False


async def _refusal(reply: aiohttp.ClientResponse) -> web.Response:
    async with reply:
        body = await read_refusal(reply)
    onward = headers.to_caller(reply.headers)
    onward.popall(hdrs.CONTENT_LENGTH, None)
    return web.Response(status=reply.status, reason=reply.reason, headers=onward, body=body)


def _subprotocols(offered: CIMultiDict[str]) -> list[str]:
    return ",".join(offered.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())).replace(",", " ").split()


def _without_handshake(given: CIMultiDict[str]) -> CIMultiDict[str]:
    for name in _HANDSHAKE:
        given.popall(name, None)
    return given
