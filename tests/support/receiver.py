"""A webhook receiver on loopback."""

import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer


@dataclass
class Receiver:
    url: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    reply: str = ""
    attempts: int = 0
    received: list = field(default_factory=list)

    async def handle(self, request):
        self.attempts += 1
        if self.status == 200:
            self.received.append(await request.json())
        return web.Response(status=self.status, headers=self.headers, text=self.reply)


@asynccontextmanager
async def receiver(*, tls=False):
    made, context = Receiver(), None
    if tls:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server = RawTestServer(made.handle)
    await server.start_server(ssl=context)
    async with server:
        made.url = str(server.make_url("/hook/T0PSECRET"))
        yield made


async def fire_and_resolve(local, problem="It is wrong."):
    for local.hub.control.problem in (problem, None):
        await local.look()


async def deliver(local, times):
    """Let so many attempts fall due, and return the wait after each."""
    waits = []
    for _ in range(times):
        waits.append(await local.service.monitor.webhooks.deliver())
        local.clock.time += waits[-1]
    return waits
