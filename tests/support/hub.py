"""A real hub in this process, on a real store, with a clock that the test moves. Nothing runs in the background."""

import asyncio
import itertools
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp.test_utils import TestClient, TestServer

from splitvane.config.loading import load
from splitvane.hub.service import Service, open_service
from splitvane.pricing import Prices
from splitvane.records import Batch, Evidence, Exchange, Observation
from splitvane.store.ingest import store_batch
from splitvane.transcript import pack

TWO_ARMS = """
upstream = "http://127.0.0.1:9"
[experiments.tone.arms.current]
[experiments.tone.arms.candidate]
append = "Be brief."
"""

_numbers = itertools.count()


@dataclass
class Clock:
    time: float = 1_800_000_000.0

    def __call__(self):
        return self.time


@dataclass
class LocalHub:
    service: Service
    client: TestClient
    clock: Clock
    config_path: object

    @property
    def hub(self):
        return self.service.hub

    def exchange(self, user, arm=None, *, experiment=None, transcript=None, **fields):
        """An exchange as a worker would record it now, in `arm` of the named or the first experiment."""
        defaults = {"started_at": self.clock(), "final": fields.get("result", "ok") == "ok", "draw": 0.0, "status": 200}
        if arm:
            runs = self.hub.control.runs
            planned = runs[experiment or next(iter(runs))].planned
            defaults |= {"arms": {planned.name: arm}, "versions": tuple(filter(None, [planned.arm(arm).version]))}
            defaults |= {"runs": {planned.run: arm} if user and not planned.held else {}}
        packed = pack(transcript) if transcript else None
        return Exchange(**{"id": f"{next(_numbers):032x}", "user_id": user, "transcript": packed} | defaults | fields)

    def feedback(self, metric, value, *, id=None, response_id=None, task=None, user=None, **fields):
        given = {"id": id, "response_id": response_id, "task": task, "user": user}
        kind, target = next(pair for pair in given.items() if pair[1])
        fields = {"observed_at": self.clock(), "accepted_at": self.clock(), "user_id": task and user} | fields
        return Observation(f"{next(_numbers):032x}", metric, kind, target, value, **fields)

    async def add(self, *records, counts=None):
        kinds = [[each for each in records if isinstance(each, kind)] for kind in (Exchange, Observation, Evidence)]
        await self.hub.store.write(store_batch, Batch(*kinds, counts or {}), Prices(self.hub.config.prices))

    async def look(self):
        await self.service.look()
        return self.hub.report

    @asynccontextmanager
    async def busy_store(self):
        """Every write waits meanwhile, as it does while the file is rewritten."""
        finished = threading.Event()
        long_write = asyncio.create_task(self.hub.store.write(lambda _: finished.wait()))
        await asyncio.sleep(0)
        try:
            yield
        finally:
            finished.set()
            await long_write

    async def reconfigure(self, text):
        self.config_path.write_text(text)
        await self.hub.control.reconfigure(load(self.config_path))


@asynccontextmanager
async def local_hub(folder, text=TWO_ARMS, clock=None):
    """Opening the same folder again is a restart."""
    path, clock = folder / "splitvane.toml", clock or Clock()
    path.write_text(text)
    async with open_service(load(path), now=clock) as service, TestClient(TestServer(service.application())) as client:
        yield LocalHub(service, client, clock, path)
