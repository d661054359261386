"""Times the way of records to the store: start-up, idling, the recorder, feedback, and catching up after an outage.

Costs are CPU time, which other work on the machine disturbs less than it does the rates beside them.
"""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path

import click
import psutil

from splitvane.bus.journal import Journal
from splitvane.proxy.recorder import Recorder
from splitvane.records import Exchange
from tests.support.needs import eventually
from tests.support.serving import TONE, Served, redis_server, serving
from tests.support.traffic import processes, resident_megabytes
from tests.support.upstream import mock_upstream

BACKLOG = 200_000
IDLE_SECONDS = 30
TRANSCRIPT_BYTES = 2000


def show(what: str, *figures: str) -> None:
    click.echo(f"{what:<52}{', '.join(figures)}")


def cpu_seconds(of: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in of)


@asynccontextmanager
async def timing(what: str, items: int, **parts: Sequence[psutil.Process]) -> AsyncIterator[None]:
    began, before = time.perf_counter(), {name: cpu_seconds(part) for name, part in parts.items()}
    yield
    rate = items / (time.perf_counter() - began)
    costs = (f"{name} {(cpu_seconds(part) - before[name]) / items * 1e6:.1f} µs" for name, part in parts.items())
    show(what, f"{rate:,.0f} a second", *costs)


async def median_milliseconds(action: Callable[[], Awaitable[object]], times: int) -> str:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await action()
        taken.append(time.perf_counter() - began)
    return f"median {statistics.median(taken) * 1000:,.1f} ms, longest {max(taken) * 1000:,.1f} ms"


async def record(folder: Path, exchanges: int, transcript_bytes: int, what: str = "") -> None:
    """Journal exchanges as a busy worker would."""
    now = time.time()
    records = [
        Exchange(f"{n:032x}", now, user_id=f"user-{n % 20_000}", model="gpt-4o", input_tokens=900, output_tokens=90)
        for n in range(exchanges)
    ]
    for each in records:
        each.transcript = os.urandom(transcript_bytes) or None
    with closing(Journal(folder, 2**30)) as journal:
        timed = timing(what, exchanges, worker=[psutil.Process()]) if what else nullcontext()
        async with timed, Recorder(journal) as recorder:
            for begin in range(0, exchanges, 500):
                for each in records[begin : begin + 500]:
                    recorder.exchange(each)
                await recorder.commit()


async def idle(what: str, *parts: Served) -> None:
    await asyncio.sleep(3)
    before = cpu_seconds(processes(*parts))
    await asyncio.sleep(IDLE_SECONDS)
    share = (cpu_seconds(processes(*parts)) - before) / IDLE_SECONDS
    show(what, f"{share:.2%} of a core", f"{resident_megabytes(*parts):.0f} MB resident")


async def feedback(served: Served) -> None:
    exchange_id = (await served.chat("ada")).headers["X-Splitvane-Id"]
    vote = {"id": exchange_id, "metric": "thumbs", "value": "up"}

    async def send(body: object, times: int) -> None:
        for _ in range(times):
            status, answer = await served.feedback(body)
            assert status == 202, answer

    async def send_and_see_stored() -> None:
        await send(vote, 1)
        await served.drained(settle_seconds=0)

    show("one vote, until acknowledged", await median_milliseconds(lambda: send(vote, 1), 300))
    show("one vote, until stored", await median_milliseconds(send_and_see_stored, 10))
    parts = {"worker": served.children("worker"), "hub": served.children("hub")}
    async with timing("votes singly, 64 callers", 64 * 200, **parts):
        await asyncio.gather(*(send(vote, 200) for _ in range(64)))
    outcomes = [{"task": f"task-{number}", "metric": "task_success", "value": True} for number in range(100)]
    async with timing("outcomes in lists of 100, 8 callers, until stored", 8 * 100 * 100, **parts):
        await asyncio.gather(*(send(outcomes, 100) for _ in range(8)))
        await served.drained(settle_seconds=0)


async def catch_up(what: str, proxy: Served, hub: psutil.Process, **others: Sequence[psutil.Process]) -> None:
    for exchanges, size in ((BACKLOG, 0), (BACKLOG // 5, TRANSCRIPT_BYTES)):
        await proxy.drained()
        hub.suspend()
        await record(proxy.data, exchanges, size)
        async with timing(f"{what}, {'with' if size else 'no'} transcripts", exchanges, hub=[hub], **others):
            hub.resume()
            await proxy.drained(300, settle_seconds=0)


async def one_machine(folder: Path, upstream: str) -> None:
    async with serving(folder, upstream, start=False) as served:
        for start in ("first start", "restart"):
            if served.process:
                await served.stop()
            began = time.perf_counter()
            await served.start()
            seconds, cpu = time.perf_counter() - began, cpu_seconds(processes(served))
            show(f"{start}, until ready", f"{seconds:.2f} s", f"{cpu:.2f} s of CPU")
        await idle("idle, one machine", served)
        await catch_up("catching up", served, served.children("hub")[0])
        await feedback(served)


async def through_redis(folder: Path, upstream: str) -> None:
    async with (
        redis_server(folder) as redis,
        serving(folder / "hub", upstream, TONE, "--role", "hub", redis=redis.url) as hub,
        serving(folder / "proxy", upstream, TONE, "--role", "proxy", redis=redis.url) as proxy,
    ):
        await idle("idle, a hub and one replica", hub, proxy)
        hub_process, shipper, server = (psutil.Process(each.process.pid) for each in (hub, proxy, redis))

        async def change_plan() -> None:
            revision = (await proxy.status())["plan_revision"]
            await hub.api(f"/api/experiments/tone/{'pause' if revision % 2 else 'resume'}", {})

            async def has_arrived() -> bool:
                return bool((await proxy.status())["plan_revision"] > revision)

            await eventually(has_arrived)

        show("a change of plan, until a replica serves it", await median_milliseconds(change_plan, 10))
        await catch_up("catching up through Redis", proxy, hub_process, shipper=[shipper], redis=[server])


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        await record(folder, BACKLOG, 0, "recorder and journal, no transcripts")
        await record(folder, BACKLOG // 5, TRANSCRIPT_BYTES, "recorder and journal, with transcripts")
        async with mock_upstream() as upstream:
            await one_machine(folder / "one", upstream.url)
            await through_redis(folder, upstream.url)


if __name__ == "__main__":
    asyncio.run(main())
