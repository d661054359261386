"""A webhook receiver on loopback."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import RawTestServer


@dataclass
class Receiver:
    url: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    attempts: int = 0
    received: list = field(default_factory=list)

    async def handle(self, request):
        self.attempts += 1
        if self.status == 200:
            self.received.append(await request.json())
        return web.Response(status=self.status, headers=self.headers)


@asynccontextmanager
async def receiver():
    made = Receiver()
    async with RawTestServer(made.handle) as server:
        made.url = str(server.make_url("/hook/T0PSECRET"))
        yield made
