"""Reaching upstreams: TLS, forward proxies, and connections that fail."""

import asyncio
import json
import random
import socket
import ssl
from contextlib import asynccontextmanager, closing, suppress
from hashlib import sha256

import pytest
import trustme
from aiohttp import web

from tests.support.needs import eventually
from tests.support.proxy import local_proxy, proxied, raw_exchange, raw_post
from tests.support.upstream import completion, mock_upstream, serve

AGENT = '[agents.desk]\npath = "/ask"\nquestion = "q"\nanswer = "a"'


@pytest.fixture(autouse=True)
def no_forward_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@asynccontextmanager
async def tcp_server(handle, tls=None):
    async def guarded(reader, writer):
        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
            await handle(reader, writer)

    server = await asyncio.start_server(guarded, "127.0.0.1", 0, ssl=tls)
    with closing(server):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(("settings", "status"), [('http.ca_file = "ca.pem"', 200), ("", 502)])
async def test_a_private_authority_is_trusted_only_when_named(tmp_path, tls, settings, status):
    async with mock_upstream(ssl=tls) as upstream, local_proxy(tmp_path, upstream.url, settings) as proxy:
        response = await proxy.post()

    assert (response.status, len(upstream.seen)) == (status, int(status == 200))
    assert ("ca_file" in await response.text()) == (status == 502)


@pytest.mark.parametrize("bypassed", [False, True])
async def test_https_proxy_is_used_unless_no_proxy_says_otherwise(tmp_path, tls, monkeypatch, bypassed):
    asked = []

    async def copy(source, sink):
        while data := await source.read(2**16):
            sink.write(data)
        sink.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(upstream.url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with mock_upstream(ssl=tls) as upstream, tcp_server(tunnel) as forward:
        monkeypatch.setenv("HTTPS_PROXY", forward.replace("//", "//ada:secret@"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "other.test")
        async with local_proxy(tmp_path, upstream.url, 'http.ca_file = "ca.pem"') as proxy:
            assert (await proxy.post()).status == 200

    assert [head.startswith(b"CONNECT") and b"Basic YWRhOnNlY3JldA==" in head for head in asked] == [True] * (
        not bypassed
    )
    assert "Proxy-Authorization" not in upstream.seen[0].headers


async def test_an_upstream_that_accepts_no_connection_times_out(tmp_path):
    # It never starts its side of the TLS handshake.
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        async with local_proxy(tmp_path, url, "http.connect_timeout_seconds = 0.2") as proxy:
            response = await proxy.post()

    assert (response.status, (await response.json())["error"]["code"]) == (504, "upstream_timeout")


async def hang_up(request):
    request.transport.abort()
    await asyncio.Event().wait()


async def test_an_idle_connection_that_the_upstream_closed_fails_nothing(tmp_path):
    async with mock_upstream(keepalive_timeout=0.05) as upstream, local_proxy(tmp_path, upstream.url, AGENT) as proxy:
        for path in ("/v1/chat/completions", "/ask", "/v1/chat/completions"):
            assert (await proxy.post(path=path)).status == 200
            await asyncio.sleep(0.15)
    assert len(upstream.seen) == 3


async def test_a_connection_whose_request_was_refused_unread_is_dropped_and_holds_up_no_other(tmp_path):
    over, left = asyncio.Event(), []

    async def refuse_and_read_no_more(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await over.wait()
        left.append(len(await reader.read()))

    settings = "http.idle_timeout_seconds = 5"
    async with tcp_server(refuse_and_read_no_more) as url, local_proxy(tmp_path, url, settings) as proxy:
        statuses = [(await proxy.post(body)).status for body in (b"x" * 2**25, None)]
        over.set()
        await eventually(lambda: len(left) == 2)

    assert statuses == [413, 413]
    assert max(left) < 2**25


MCP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test", "require_approval": "never"}


@pytest.mark.parametrize(
    ("path", "body", "reused", "calls"),
    [
        ("/v1/chat/completions", None, True, 2),
        ("/v1/chat/completions", None, False, 1),
        ("/v1/responses", {"input": "Hi"}, True, 2),
        ("/v1/responses", {"input": "Hi", "tools": [MCP]}, True, 1),
        ("/v1/responses", {"input": "Hi", "conversation": "conv_1"}, True, 1),
        ("/ask", None, True, 1),
        ("/v1/batches", {}, True, 1),
    ],
)
async def test_a_call_on_a_stale_connection_is_sent_again_and_counted_unless_it_can_act(
    tmp_path, monkeypatch, path, body, reused, calls
):
    monkeypatch.setattr("splitvane.proxy.upstream.STALE_WITHIN_SECONDS", 60)
    async with proxied(tmp_path, AGENT) as (upstream, proxy):
        if reused:
            await proxy.post()
        upstream.handle(hang_up)
        response = await proxy.post(body, path=path)

    assert response.status == (200 if calls == 2 else 502)
    assert len(upstream.seen) - reused == calls
    assert proxy.records.counts["stale_retry"] == calls - 1


async def test_requests_in_turn_share_one_connection_which_is_closed_once_it_has_idled(tmp_path, monkeypatch):
    transports = []

    async def note(request):
        transports.append(request.transport)
        return web.json_response(completion())

    async with serve(note) as url, local_proxy(tmp_path, url, "http.idle_timeout_seconds = 5") as proxy:
        await proxy.post()
        monkeypatch.setattr("splitvane.proxy.pool.KEEPALIVE_SECONDS", 0)
        await proxy.post()

        assert transports[0] is transports[1]
        await eventually(transports[0].is_closing)


async def test_what_an_upstream_sends_unasked_is_never_the_next_callers_reply(tmp_path):
    writers = []

    async def answer(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"}]}")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright")
        await reader.read()

    async with tcp_server(answer) as url, local_proxy(tmp_path, url) as proxy:
        await proxy.post()
        writers[0].write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong")
        await eventually(writers[0].is_closing)

        assert await (await proxy.post()).read() == b"right"


async def test_http_proxy_is_sent_the_whole_url_and_its_password(tmp_path, monkeypatch):
    async with mock_upstream() as upstream, mock_upstream() as forward:
        monkeypatch.setenv("HTTP_PROXY", forward.url.replace("http://", "ada:secret@"))
        async with local_proxy(tmp_path, upstream.url) as proxy:
            await proxy.post()

    assert forward.seen[0].target == f"{upstream.url}/v1/chat/completions"
    assert forward.seen[0].headers["Proxy-Authorization"] == "Basic YWRhOnNlY3JldA=="


async def test_a_forward_proxy_that_refuses_the_tunnel_is_a_502(tmp_path, tls, monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Sign In\r\nContent-Length: 2\r\n\r\nno")

    async with mock_upstream(ssl=tls) as upstream, tcp_server(refuse) as forward:
        monkeypatch.setenv("HTTPS_PROXY", forward)
        async with local_proxy(tmp_path, upstream.url, 'http.ca_file = "ca.pem"') as proxy:
            response = await proxy.post()

    assert (await response.json())["error"]["code"] == "upstream_unreachable"


async def test_a_certificate_for_another_name_is_refused(tmp_path, tls):
    async with mock_upstream(ssl=tls) as upstream:
        misnamed = upstream.url.replace("127.0.0.1", "localhost")
        async with local_proxy(tmp_path, misnamed, 'http.ca_file = "ca.pem"') as proxy:
            response = await proxy.post()

    assert (await response.json())["error"]["code"] == "upstream_tls"


@pytest.mark.parametrize("head", [b"HTTP/1.0 200 OK", b"HTTP/1.1 200 OK\r\nContent-Length: 16777216"])
async def test_large_bodies_cross_tls_whole_though_the_upstream_closes_before_a_slow_caller_has_read(
    tmp_path, tls, head
):
    body = random.Random(1).randbytes(2**24)

    async def echo(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(head + b"\r\n\r\n" + await reader.readexactly(len(body)))

    async with (
        tcp_server(echo, tls) as url,
        local_proxy(tmp_path, url, 'http.ca_file = "ca.pem"') as proxy,
        proxy.open(body) as response,
    ):
        await asyncio.sleep(0.2)
        assert sha256(await response.read()).digest() == sha256(body).digest()


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"HTTP/1.1 200 D\xe9j\xe0\r\nX-Name: caf\xe9\r\n", b"200"),
        (b"HTTP/1.1 200 OK\r\nX-Odd: a\x01b\r\n", b"200"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n", b"200"),
        (b"SSH-2.0-OpenSSH\r\n", b"502"),
    ],
)
async def test_odd_http_from_an_upstream_is_relayed_and_what_is_not_http_is_a_502(tmp_path, head, status):
    body = json.dumps(completion()).encode()

    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(head + b"Connection: close\r\n\r\n" + body)

    async with tcp_server(answer) as url, local_proxy(tmp_path, url, "") as proxy:
        reply = await raw_exchange(proxy.url, raw_post(b'{"messages":[]}'))

        assert (reply.split()[1], body in reply) == (status, status == b"200")
        assert (await proxy.record()).final == (status == b"200")
