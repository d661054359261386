"""A failed call's transcript says why, and holds no credential."""

import gzip
import json

import pytest
from aiohttp import web

from tests.support.needs import free_port
from tests.support.proxy import CHAT_PATH, EXPERIMENT, TESTER, local_proxy, proxied, question
from tests.support.upstream import chunk, sse

PAGE = b"<html><h1>502 Bad Gateway</h1></html>"


async def test_the_message_is_found_in_each_form_that_errors_take(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):

        async def error(**options):
            return (await proxy.transcript(await proxy.post(**options))).error

        for status, body in (
            (404, {"error": {"message": "没有 model.", "code": "model_not_found"}}),
            (400, b'[{"error": {"code": 400, "message": "\\u6ca1\\u6709 model."}}]'),
            (422, {"detail": [{"loc": ["body"], "msg": "没有 model."}]}),
            (403, {"Message": "没有 model."}),
            (200, {"error": "没有 model."}),
            (503, "没有 model.\n".encode()),
        ):
            upstream.reply(body, status=status)
            assert await error() == "没有 model."
        upstream.reply(gzip.compress(PAGE), status=502, headers={"Content-Encoding": "gzip"})
        assert await error() == PAGE.decode()
        upstream.stream(sse(chunk(content="Hi"), {"error": {"message": "Overloaded."}}))
        assert await error() == "Overloaded."
        upstream.reply(b"x" * 300_000, status=500)
        assert await error(body=question("Long. " * 100_000)) == "x" * 1000
        assert await error() == ""


@pytest.mark.parametrize("settings", ["", 'api_key_env = "PROVIDER_KEY"\n'])
async def test_no_credential_that_the_provider_repeats_is_kept(tmp_path, monkeypatch, settings):
    monkeypatch.setenv("PROVIDER_KEY", "hunter-of-the-config")
    text = f'{settings}{EXPERIMENT}arms.candidate.headers.X-Tenant = "hunter-of-the-arm"\n'
    async with proxied(tmp_path, text) as (upstream, proxy):

        async def repeat(request):
            said = [request.headers["Authorization"], request.headers["X-Tenant"], request.query.get("key", "")]
            return web.Response(status=401, text=json.dumps({"error": {"message": " ".join(said)}}))

        upstream.handle(repeat)
        headers = TESTER | {"Authorization": "Bearer hunter-of-the-caller"}
        response = await proxy.post(path=f"{CHAT_PATH}?key=hunter%2Bin-the-query", headers=headers)
        error = (await proxy.transcript(response)).error

    assert error.startswith("Bearer [secret] [secret]")
    assert "hunter" not in error


async def test_an_upstream_that_cannot_be_reached_gets_the_proxys_own_words(tmp_path):
    async with local_proxy(tmp_path, f"http://127.0.0.1:{free_port()}") as proxy:
        transcript = await proxy.transcript(await proxy.post())

    assert transcript.error == "splitvane: The upstream could not be reached."
