"""The real proxy server in this process, before a mock upstream, with its records kept in a list."""

import asyncio
import socket
from collections import Counter
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field

import aiohttp
import msgspec
from aiohttp import web

from splitvane.config.loading import load
from splitvane.plan import Plan
from splitvane.proxy.messages import MessageCache
from splitvane.proxy.relay import GROUP_SECONDS
from splitvane.proxy.server import ProxyServer
from splitvane.records import Exchange
from splitvane.store.message_parts import whole
from splitvane.transcript import HistoryItem, Transcript, read_split, unpack
from tests.support.needs import eventually
from tests.support.upstream import mock_upstream

CHAT_PATH = "/v1/chat/completions"
ADDED = "Answer in one breath."
EXPERIMENT = f"""
[experiments.tone]
pin = {{ tester = "candidate" }}
arms.current = {{}}
arms.candidate.append = "{ADDED}"
"""
TESTER = {"X-Splitvane-User": "tester"}
"""The headers of a user who gets the candidate arm."""


def question(prompt="You are helpful.", **fields):
    turns = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hi"}]
    return {"model": "a-model", "messages": turns} | fields


def plan_of(config):
    """The config's plan, with each run named after its experiment."""
    plan = config.planned(secret=b"secret")
    experiments = tuple(msgspec.structs.replace(each, run=f"{each.name}-1") for each in plan.experiments)
    return msgspec.structs.replace(plan, experiments=experiments)


def transcript_in(record):
    """Of a record that relies on no earlier one."""
    split = read_split(record.transcript)
    parts = {p.key: p.members or msgspec.json.decode(unpack(p.body), type=HistoryItem) for p in split.new_parts}
    own = msgspec.json.decode(unpack(split.body), type=Transcript)
    return whole(own, split.part_keys, parts) if split.part_keys else own


@dataclass
class Records:
    exchanges: dict = field(default_factory=dict)
    counts: Counter = field(default_factory=Counter)
    messages: MessageCache = field(default_factory=MessageCache)

    def exchange(self, record):
        # Through the wire format, so that a record which could not travel fails the test.
        self.exchanges[record.id] = msgspec.json.decode(msgspec.json.encode(record), type=Exchange)

    def save(self, record):
        pass

    def count(self, event, number=1):
        self.counts[event] += number


@dataclass
class LocalProxy:
    url: str
    server: ProxyServer
    plan: Plan
    records: Records
    session: aiohttp.ClientSession

    def open(self, body=None, *, path=CHAT_PATH, headers=TESTER):
        """A POST whose reply is yet to be read. The body is bytes, or anything else as JSON."""
        body = question() if body is None else body
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"} | headers
        return self.session.post(self.url + path, data=data, headers=headers, allow_redirects=False)

    async def post(self, body=None, **options):
        response = await self.open(body, **options)
        await response.read()
        return response

    async def record(self, response=None):
        """The record of this reply, or else the latest."""
        if response is None:
            await asyncio.sleep(2 * GROUP_SECONDS)
            return list((await eventually(lambda: self.records.exchanges)).values())[-1]
        return await eventually(lambda: self.records.exchanges.get(response.headers["X-Splitvane-Id"]))

    async def transcript(self, response=None):
        return transcript_in(await self.record(response))


async def _own(request):
    return web.Response(status=202)


@asynccontextmanager
async def local_proxy(folder, upstream_url, text=EXPERIMENT, *, admit=lambda request: None, planned=True):
    path = folder / "splitvane.toml"
    path.write_text(f'upstream = "{upstream_url}"\n{text}')
    config, records = load(path), Records()
    server, plan = ProxyServer(config, records, _own, admit), plan_of(config)
    if planned:
        server.use(plan)
    listening = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listening.getsockname()[1]}"
    await server.start(listening)
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            max_field_size=2**16,
        ) as session:
            yield LocalProxy(url, server, plan, records, session)
    finally:
        await server.stop()


@asynccontextmanager
async def proxied(folder, text=EXPERIMENT, **options):
    """A mock upstream, and the proxy before it."""
    async with mock_upstream() as upstream, local_proxy(folder, upstream.url, text, **options) as proxy:
        yield upstream, proxy


async def raw_exchange(url, request):
    """Send these very bytes, and read until the connection closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    with closing(writer):
        writer.write(request)
        return await reader.read()


def raw_post(body, headers=b"", *, target=b"/v1/chat/completions", version=b"1.1"):
    head = b"POST %b HTTP/%b\r\nHost: proxy\r\nConnection: close\r\n%b" % (target, version, headers)
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)
