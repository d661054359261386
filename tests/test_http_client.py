import pytest
from aiohttp import web

from splitvane.http_client import client_session
from tests.support.upstream import mock_upstream


@pytest.fixture
async def servers(monkeypatch):
    """A server, and a forward proxy that the environment names."""
    async with mock_upstream() as server, mock_upstream() as forward:
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", forward.url.replace("//", "//ada:secret@"))
        yield server, forward


async def test_a_call_goes_through_http_proxy_with_its_password(servers):
    server, forward = servers
    async with client_session() as session:
        await session.get(f"{server.url}/path")

    assert server.seen == []
    assert forward.seen[0].target == f"{server.url}/path"
    assert forward.seen[0].headers["Proxy-Authorization"] == "Basic YWRhOnNlY3JldA=="


@pytest.mark.parametrize(("no_proxy", "direct"), [("127.0.0.1", False), ("", True)])
async def test_no_proxy_and_direct_calls_pass_it_by(servers, monkeypatch, no_proxy, direct):
    server, forward = servers
    monkeypatch.setenv("NO_PROXY", no_proxy)
    async with client_session(direct=direct) as session:
        await session.get(server.url)

    assert len(server.seen) == 1
    assert forward.seen == []


async def test_neither_cookies_nor_netrc_passwords_are_sent(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine localhost login ada password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "localhost")

    async def set_cookie(_request):
        return web.Response(headers={"Set-Cookie": "session=ada"})

    async with mock_upstream() as server, client_session() as session:
        server.handle(set_cookie)
        for _ in range(2):
            await session.get(server.url.replace("127.0.0.1", "localhost"))

    assert "Cookie" not in server.seen[1].headers
    assert "Authorization" not in server.seen[1].headers
