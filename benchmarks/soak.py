"""A long run under light load, which fails unless memory and descriptors stay flat and every record is counted."""

import asyncio
import statistics
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import click
import psutil

from tests.support.needs import eventually
from tests.support.serving import TONE, Served, redis_server, serving
from tests.support.traffic import Traffic, total
from tests.support.upstream import mock_upstream

CONFIG = TONE + "[scorers.provenance]\nsample = 0.05\n"
SAMPLES = 40
TOLERATED_GROWTH = 0.1
TOLERATED_DESCRIPTORS = 4

History = dict[str, list[tuple[float, int]]]
"""Each process's megabytes of memory, less mapped files, and its open descriptors, over time."""


async def start(stack: AsyncExitStack, folder: Path, upstream: str, replicas: bool) -> dict[str, Served]:
    if not replicas:
        return {"serve": await stack.enter_async_context(serving(folder, upstream, CONFIG, "--workers", "2"))}
    redis = await stack.enter_async_context(redis_server(folder))
    return {
        name: await stack.enter_async_context(serving(folder / name, upstream, CONFIG, "--role", role, redis=redis.url))
        for name, role in (("hub", "hub"), ("replica-1", "proxy"), ("replica-2", "proxy"))
    }


def sample(parts: dict[str, Served], history: History) -> None:
    for name, part in parts.items():
        children = {
            f"{name} {kind} {number}": child
            for kind in ("hub", "worker")
            for number, child in enumerate(part.children(kind), 1)
        }
        for label, process in {name: psutil.Process(part.process.pid), **children}.items():
            # The system may take back the pages of libraries at any time, which would hide growth.
            memory = process.memory_info()
            history[label].append(((memory.rss - memory.shared) / 2**20, process.num_fds()))


def judge(history: History) -> bool:
    """Print each quarter's medians. The first quarter is for warming up, and the last is compared with the second."""
    all_flat = True
    click.echo(f"{'process':<22}{'memory in MB by quarter':<28}descriptors by quarter")
    for label, samples in history.items():
        quarters = [samples[begin : begin + SAMPLES // 4] for begin in range(0, SAMPLES, SAMPLES // 4)]
        memory, descriptors = ([statistics.median(s[column] for s in q) for q in quarters] for column in (0, 1))
        flat = (
            memory[3] <= memory[1] * (1 + TOLERATED_GROWTH) and descriptors[3] <= descriptors[1] + TOLERATED_DESCRIPTORS
        )
        all_flat &= flat
        shown = ("".join(f"{value:<6.0f}" for value in row) for row in (memory, descriptors))
        click.echo(f"{label:<22}{'    '.join(shown)}{'flat' if flat else 'GROWING'}")
    return all_flat


async def soak(minutes: float, rate: float, replicas: bool) -> bool:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = await stack.enter_async_context(mock_upstream())
        parts = await start(stack, folder, upstream.url, replicas)
        hub = next(iter(parts.values()))
        traffic = Traffic([part for name, part in parts.items() if name != "hub"], users=2000)
        history: History = defaultdict(list)
        async with traffic.flowing(rate):
            for _ in range(SAMPLES):
                await asyncio.sleep(minutes * 60 / SAMPLES)
                upstream.seen.clear()
                await hub.metrics()
                sample(parts, history)

        async def counted() -> tuple[float, int]:
            arms = (await hub.api("/api/report"))["experiments"]["tone"]["arms"].values()
            votes = sum(arm["metrics"]["thumbs"]["count"] for arm in arms)
            return total(await hub.metrics(), "splitvane_exchanges_total"), votes

        async def has_all() -> bool:
            return await counted() == (traffic.answered, len(traffic.acknowledged))

        is_flat = judge(history)
        await eventually(has_all, 120)
        failed = traffic.failures.total() + len(traffic.refused) + len(traffic.unanswered)
        click.echo(f"{traffic.answered:,} exchanges and {len(traffic.acknowledged):,} votes counted; {failed} failed.")
        return is_flat and not failed


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(0.1, 1440), default=20.0, show_default=True)
@click.option("--rate", type=click.FloatRange(1, 500), default=20.0, show_default=True, help="Exchanges a second.")
@click.option("--replicas", is_flag=True, help="Two replicas and a hub on Redis, instead of one machine.")
def main(minutes: float, rate: float, replicas: bool) -> None:
    raise SystemExit(0 if asyncio.run(soak(minutes, rate, replicas)) else 1)


if __name__ == "__main__":
    main()
