import aiohttp
import pytest
from aiohttp import WSMsgType, web

from tests.support.needs import eventually
from tests.support.proxy import TESTER, local_proxy, proxied
from tests.support.upstream import serve


class Echo:
    def __init__(self):
        self.request, self.closed_with = None, None

    async def __call__(self, request):
        self.request, socket = request, web.WebSocketResponse(protocols=["realtime"], max_msg_size=0)
        socket.headers["X-Request-Id"] = "r1"
        await socket.prepare(request)
        async for message in socket:
            if message.data == "close":
                await socket.close(code=4001, message=b"Goodbye")
            elif message.data == "break":
                request.transport.abort()
            else:
                await (socket.send_str if message.type is WSMsgType.TEXT else socket.send_bytes)(message.data)
        self.closed_with = socket.close_code
        return socket


async def test_messages_cross_untouched_and_the_connection_is_counted(tmp_path):
    echo, turn, large = Echo(), '{"type": "response.create",  "instructions": "磁盘"}', bytes(5 * 2**20)
    async with serve(echo, handler_cancellation=False) as url, local_proxy(tmp_path, url) as proxy:
        options = {"protocols": ["other", "realtime"], "max_msg_size": 0, "autoping": False}
        socket = await proxy.session.ws_connect(
            proxy.url + "/v1/responses?model=m", headers=TESTER | {"Authorization": "Bearer k"}, **options
        )
        await socket.send_str(turn)
        await socket.send_bytes(large)
        await socket.ping(b"there?")

        assert [(await socket.receive())[:2] for _ in range(3)] == [
            (WSMsgType.TEXT, turn),
            (WSMsgType.BINARY, large),
            (WSMsgType.PONG, b"there?"),
        ]
        await socket.close(code=4000)
        assert await eventually(lambda: echo.closed_with) == 4000

    assert (socket.protocol, echo.request.raw_path) == ("realtime", "/v1/responses?model=m")
    assert echo.request.headers["Authorization"] == "Bearer k"
    assert "X-Splitvane-User" not in echo.request.headers
    assert (proxy.records.counts, proxy.records.exchanges) == ({"websocket": 1}, {})


@pytest.mark.parametrize(("ending", "code"), [("close", 4001), ("break", 1006)])
async def test_the_caller_sees_how_the_upstream_ended(tmp_path, ending, code):
    async with serve(Echo()) as url, local_proxy(tmp_path, url) as proxy:
        socket = await proxy.session.ws_connect(proxy.url + "/v1/realtime")
        await socket.send_str(ending)
        await socket.receive()

    assert socket.close_code == code


async def test_a_caller_who_vanishes_closes_the_upstream(tmp_path):
    echo = Echo()
    async with serve(echo, handler_cancellation=False) as url, local_proxy(tmp_path, url) as proxy:
        async with aiohttp.ClientSession() as session:
            await session.ws_connect(proxy.url + "/v1/realtime")

        await eventually(lambda: echo.closed_with)


@pytest.mark.parametrize("status", [401, 302])
async def test_a_refused_handshake_reaches_the_caller_with_its_body(tmp_path, status):
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    handshake["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply({"error": "no"}, status=status, headers={"Location": "/elsewhere"})
        response = await proxy.session.get(proxy.url + "/v1/responses", headers=handshake, allow_redirects=False)

        assert (response.status, await response.json(), len(upstream.seen)) == (status, {"error": "no"}, 1)
