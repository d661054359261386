"""Runs one proxy's processes, and takes its figures."""

import asyncio
import json
import os
import statistics
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from benchmarks.peers.contenders import Contender
from benchmarks.peers.load import Load
from benchmarks.peers.workloads import OPEN_STREAMS, Workload

CONNECTIONS = 32
START_SECONDS = 180
SETTLE_SECONDS = 300


@dataclass(frozen=True)
class Sample:
    replies: int
    seconds: float
    cpu_seconds: float
    worker_cpu_seconds: float


def percentiles_ms(latencies: list[float]) -> tuple[float, float]:
    cuts = statistics.quantiles(latencies, n=100)
    return cuts[49] * 1000, cuts[98] * 1000


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """With the children that they have waited for."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def _ports(process: psutil.Process) -> list[int]:
    return [each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN]


class Running:
    def __init__(self, contender: Contender, root: psutil.Process, session: aiohttp.ClientSession) -> None:
        self.contender, self.endpoint = contender, contender.endpoint
        self.sent = 0
        self._root, self._session = root, session

    @property
    def tree(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)]

    @property
    def workers(self) -> list[psutil.Process]:
        """The processes that relay. For a peer, that is all of them."""
        return [each for each in self.tree if "worker" in each.cmdline()] if self.contender.admin_port else self.tree

    async def await_ready(self) -> None:
        async with asyncio.timeout(START_SECONDS):
            while not (ports := _ports(self._root)) or (self.endpoint.port and self.endpoint.port not in ports):
                if self._root.status() == psutil.STATUS_ZOMBIE:
                    raise RuntimeError("it ended while starting")
                await asyncio.sleep(0.2)
            self.endpoint = replace(self.endpoint, port=self.endpoint.port or ports[0])
            while self.contender.admin_port:
                with suppress(aiohttp.ClientError):
                    await self._get(self.contender.admin_port, "/-/ready")
                    return
                await asyncio.sleep(0.2)

    def unpin_hub(self, cores: set[int]) -> None:
        for process in set(self.tree) - set(self.workers):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    async def throughput(self, workload: Workload, seconds: float) -> Sample:
        tree, workers = self.tree, self.workers
        load, connections = Load(self.endpoint, workload), self.contender.streams if workload.stream else CONNECTIONS
        before, workers_before, began = _cpu_seconds(tree), _cpu_seconds(workers), time.monotonic()
        replies = await load.flat_out(connections, seconds)
        elapsed = time.monotonic() - began
        self.sent += replies
        await self._settle()
        return Sample(replies, elapsed, _cpu_seconds(self.tree) - before, _cpu_seconds(workers) - workers_before)

    async def latencies(self, workload: Workload, per_second: float, seconds: float) -> list[float]:
        reading = asyncio.create_task(self._read_reports())
        try:
            latencies = await Load(self.endpoint, workload).paced(per_second, seconds)
        finally:
            reading.cancel()
        self.sent += len(latencies)
        await self._settle()
        return latencies

    async def memory_mb(self, streams: int) -> tuple[float, float]:
        """The resident memory of all its processes, and of its workers, with this many streams open."""
        async with Load(self.endpoint, OPEN_STREAMS).holding(streams):
            await asyncio.sleep(1)
            tree, workers = (sum(each.memory_info().rss for each in group) for group in (self.tree, self.workers))
        self.sent += streams
        return tree / 2**20, workers / 2**20

    async def dropped(self) -> int:
        """How much splitvane shed, which would make it look cheaper than it is. It checks that all else is stored."""
        if not self.contender.admin_port:
            return 0
        async with asyncio.timeout(SETTLE_SECONDS):
            status = await self._status()
            while await self._stored() < self.sent - status["exchanges_dropped"]:
                await asyncio.sleep(0.5)
        return int(status["transcripts_dropped"] + status["exchanges_dropped"])

    async def _status(self) -> dict[str, Any]:
        return json.loads(await self._get(self.endpoint.port, "/splitvane/status"))

    async def _settle(self) -> None:
        """Wait until splitvane has stored a record of every reply and scored its sample. Peers have nothing to do."""
        if not self.contender.admin_port:
            return
        async with asyncio.timeout(SETTLE_SECONDS):
            await asyncio.sleep(0.5)
            while (await self._status())["waiting_batches"]:
                await asyncio.sleep(0.5)
            tree, busy = self.tree, self.contender.scores
            while busy:
                before = _cpu_seconds(tree)
                await asyncio.sleep(1.5)
                busy = _cpu_seconds(tree) - before > 0.15

    async def _stored(self) -> float:
        lines = (await self._get(self.contender.admin_port, "/metrics")).splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("splitvane_exchanges_total"))

    async def _read_reports(self) -> None:
        while self.contender.admin_port:
            await self._get(self.contender.admin_port, "/api/report")
            await asyncio.sleep(1)

    async def _get(self, port: int | None, path: str) -> str:
        async with self._session.get(f"http://127.0.0.1:{port}{path}", raise_for_status=True) as response:
            return await response.text()


@asynccontextmanager
async def run(contender: Contender, folder: Path, core: int) -> AsyncIterator[Running]:
    """Start it on one core, with no key and no forward proxy in its environment."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *contender.command],
            cwd=folder,
            env=environment | contender.environment | {"PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=log,
            stderr=log,
        )
    try:
        async with aiohttp.ClientSession() as session:
            running = Running(contender, psutil.Process(process.pid), session)
            try:
                await running.await_ready()
            except (RuntimeError, TimeoutError, psutil.Error):
                raise SystemExit(f"{folder.name} did not start:\n{(folder / 'log').read_text()[-2000:]}") from None
            yield running
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
