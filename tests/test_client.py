import asyncio
import subprocess
import sys
import urllib.request
from datetime import date, datetime
from decimal import Decimal
from uuid import uuid4

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
import requests

from splitvane.client import AsyncClient, Client, FeedbackError, Served, observation, served
from tests.support.needs import eventually, free_port
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream, sse

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "extra_headers": {"X-Splitvane-User": "ada"}}
MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn", "usage": {}}


async def test_sdk_replies_are_read_and_feedback_on_them_reaches_the_store(tmp_path):
    text = TONE + "[monitor]\ninterval_seconds = 0.2\n"
    async with (
        mock_upstream() as upstream,
        serving(tmp_path, upstream.url, text) as proxy,
        openai.AsyncOpenAI(base_url=f"{proxy.listen}/v1", api_key="k", max_retries=0) as gpt,
        anthropic.AsyncAnthropic(base_url=proxy.listen, api_key="k") as claude,
    ):
        replies = [await gpt.chat.completions.with_raw_response.create(**ASK)]
        async with await gpt.chat.completions.create(**ASK, stream=True) as stream:
            replies.append(stream)
        upstream.reply({}, status=429)
        with pytest.raises(openai.RateLimitError) as error:
            await gpt.chat.completions.create(**ASK)
        upstream.reply(MESSAGE)
        replies += [error.value, await claude.messages.with_raw_response.create(**ASK, max_tokens=9)]
        upstream.stream(sse({"type": "message_start", "message": MESSAGE}, {"type": "message_stop"}))
        async with claude.messages.stream(**ASK, max_tokens=9) as stream:
            replies.append(stream)

        found = [served(reply) for reply in replies]
        assert [each.id for each in found] == [seen.headers["X-Splitvane-Id"] for seen in upstream.seen]
        assert {f"tone={each.arm}" for each in found} == {upstream.seen[0].headers["X-Splitvane-Arm"]}
        parsed = await gpt.chat.completions.create(**ASK)
        with pytest.raises(ValueError, match="with_raw_response"):
            served(parsed)

        client, first = AsyncClient(gpt.base_url), found[0].id
        await asyncio.to_thread(Client(proxy.listen).feedback, "thumbs", "down", id=first, comment="太长")
        then = datetime.fromisoformat("2020-01-01T12:00")
        await client.send([observation("task_success", True, id=first, at=then)])
        await client.feedback("thumbs", "up", response_id=parsed.id)
        await client.evidence(first, sources="The manual.", tool_calls=[{"name": "df", "result": "91%"}])
        with pytest.raises(FeedbackError, match="thumbs") as refused:
            await client.feedback("thumb", "up", id=first)
        assert 400 <= refused.value.status < 500

        async def all_matched():
            return (await proxy.api("/api/report"))["feedback"]["matched"] == 3

        await proxy.drained()
        await eventually(all_matched)
        stored = await proxy.api(f"/api/exchanges/{first}")
    assert [(each["value"], each["comment"]) for each in stored["feedback"]] == [(1, None), (0, "太长")]
    assert stored["transcript"]["sources"] == [{"text": "The manual."}]


def test_several_experiments_are_read_by_name():
    found = served({"x-splitvane-id": "1", "X-Splitvane-Arm": "tone=a, model=b"})

    assert (found.arms, Served("1", {}).arm) == ({"tone": "a", "model": "b"}, None)
    with pytest.raises(ValueError, match="Several"):
        _ = found.arm
    with pytest.raises(ValueError, match="base URL"):
        served({})


async def test_only_the_proxys_acknowledgement_counts_as_sent(monkeypatch):
    monkeypatch.setenv("SPLITVANE_API_KEY", "key")
    async with mock_upstream() as other:
        other.reply({}, status=302, headers={"Location": other.url})
        for url, status in ((other.url, 302), (other.url, 200), (f"http://127.0.0.1:{free_port()}", None)):
            with pytest.raises(FeedbackError) as error:
                await AsyncClient(url).feedback("thumbs", "up", user="ada")
            assert error.value.status == status

    assert [seen.headers["X-Splitvane-Key"] for seen in other.seen] == ["key", "key"]


def test_importing_it_loads_nothing_heavy():
    code = "import sys; before = set(sys.modules); import splitvane.client; print(*set(sys.modules) - before)"
    loaded = {name.split(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()}

    assert loaded - sys.stdlib_module_names == {"splitvane"}
    assert not loaded & {"asyncio", "ssl", "http"}


async def test_ids_and_tool_results_that_json_lacks_are_sent_as_text():
    task = uuid4()
    async with mock_upstream() as proxy:
        client = AsyncClient(proxy.url)
        proxy.reply({}, status=202)
        await client.feedback("task_success", True, task=task)
        proxy.reply({}, status=202)
        await client.evidence("an-id", tool_calls=[{"name": "refund", "result": [Decimal("12.50"), date(2027, 1, 2)]}])
    assert proxy.seen[0].json["task"] == str(task)
    assert proxy.seen[1].json["tool_calls"][0]["result"] == ["12.50", "2027-01-02"]


def _by_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


async def _by_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url):
        pass


async def _by_httpx(url):
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True) as client:
        await client.get(url)


with_each_library = pytest.mark.parametrize(
    "get",
    [
        _by_aiohttp,
        _by_httpx,
        lambda url: asyncio.to_thread(_by_urllib, url),
        lambda url: asyncio.to_thread(httpx2.get, url, trust_env=False, follow_redirects=True),
        lambda url: asyncio.to_thread(httpx.get, url, trust_env=False, follow_redirects=True),
        lambda url: asyncio.to_thread(requests.get, url, proxies={"http": ""}),
    ],
    ids=["aiohttp", "async httpx2", "urllib", "httpx2", "httpx", "requests"],
)


@with_each_library
async def test_a_task_s_headers_follow_a_redirect_only_within_the_proxy(get):
    async with mock_upstream() as proxy, mock_upstream() as other:
        proxy.reply({}, status=307, headers={"Location": f"{proxy.url}/moved"})
        proxy.reply({}, status=307, headers={"Location": other.url})
        with Client(proxy.url, api_key="secret").task("ada"):
            await get(proxy.url)

    assert [seen.headers["X-Splitvane-Key"] for seen in proxy.seen] == ["secret", "secret"]
    assert [name for name in other.seen[0].headers if "splitvane" in name.lower()] == []


async def test_a_request_that_is_sent_twice_belongs_to_the_task_of_each_time():
    async with mock_upstream() as proxy, httpx2.AsyncClient(trust_env=False) as http:
        request = http.build_request("POST", proxy.url, json={"a": 1})
        for user in ("ada", "bo"):
            with Client(proxy.url).task(user):
                await http.send(request)

    assert [(seen.headers["X-Splitvane-User"], seen.json) for seen in proxy.seen] == [
        ("ada", {"a": 1}),
        ("bo", {"a": 1}),
    ]


@with_each_library
async def test_a_task_marks_only_its_own_requests_to_the_proxy(get):
    async with mock_upstream() as proxy, mock_upstream() as other:
        client = Client(proxy.url, api_key="secret")

        async def work(user):
            with client.task(user) as task, client.task(user, segment="billing"):
                await asyncio.create_task(get(f"{proxy.url}/{task.id}"))
                await get(other.url)
            return task

        tasks = await asyncio.gather(work("ada"), work("José"))
        await get(proxy.url)

    *marked, unmarked = proxy.seen
    assert {(seen.headers["X-Splitvane-Task"], seen.headers["X-Splitvane-User"]) for seen in marked} == set(tasks)
    assert all(seen.target == f"/{seen.headers['X-Splitvane-Task']}" for seen in marked)
    assert all(seen.headers["X-Splitvane-Segment"] == "billing" for seen in marked)
    assert not any("splitvane" in name.lower() for seen in (unmarked, *other.seen) for name in seen.headers)


@pytest.mark.parametrize("user", [None, " ", "ada\r\nX-Splitvane-Key: x"])
def test_a_task_refuses_a_user_that_no_header_can_hold(user):
    with pytest.raises(ValueError, match="user"), Client().task(user):
        pass
