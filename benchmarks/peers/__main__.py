"""The command: start everything, measure in interleaved rounds, print the tables."""

import argparse
import gc
import os
import platform
import resource
import sys
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.peers.contenders import CONTENDERS, TLS, Contender
from benchmarks.peers.load import Endpoint
from benchmarks.peers.measures import Running, percentiles_ms, run
from benchmarks.peers.tables import NAMES, Figures
from benchmarks.peers.workloads import OTHER_APIS, WORKLOADS
from tests.support.needs import free_port

PARTS = ("apis", "latency", "memory")
SMALL = WORKLOADS[0]
PASS_SECONDS = 10


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description="splitvane beside other proxies.")
    parser.add_argument("--peers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="default: all")
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES, help="default: all")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=3, metavar="N", help="default: 3")
    parser.add_argument("--seconds", type=float, default=3, help="of load in each measurement; default: 3")
    parser.add_argument("--open-streams", type=int, default=1000, help="while memory is measured; default: 1000")
    parser.add_argument("--skip", nargs="+", choices=PARTS, default=[], help="figures to leave out")
    return parser.parse_args()


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def measure_throughput(proxies: dict[str, Running], chosen: argparse.Namespace, figures: Figures) -> None:
    workloads = [workload for workload in WORKLOADS if workload.name in chosen.workloads]
    for proxy in proxies.values():
        await proxy.throughput(SMALL, 0.5)  # To warm up.
    for number in range(chosen.rounds):
        for workload in workloads:
            turns = [(name, workload) for name in proxies]
            if "splitvane" in proxies and "apis" not in chosen.skip:
                turns[:0] = [("splitvane", replace(workload, api=api)) for api in OTHER_APIS]
            # Every other round runs backwards, so that a drifting machine favours nobody.
            for name, work in reversed(turns) if number % 2 else turns:
                # Streams use so little CPU that a short run would turn on whether one of the hub's passes fell in it.
                seconds = max(chosen.seconds, PASS_SECONDS) if work.stream else chosen.seconds
                figures.samples[name, work.label].append(await proxies[name].throughput(work, seconds))
                progress(f"round {number + 1}: {name}, {work.label}: {figures.rates(name, work.label)[-1]:,.0f}")


async def measure_latency(proxies: dict[str, Running], mock: Running, seconds: float, figures: Figures) -> None:
    for name, proxy in proxies.items():
        progress(f"latency: {name}")
        rate = median(sample.replies / sample.seconds for sample in figures.samples[name, SMALL.name]) / 2
        direct = percentiles_ms(await mock.latencies(SMALL, rate, seconds / 2))
        through = percentiles_ms(
            await proxy.latencies(SMALL, rate, PASS_SECONDS if proxy.contender.scores else seconds)
        )
        figures.added_ms[name] = (rate, through[0] - direct[0], through[1] - direct[1])


async def main(chosen: argparse.Namespace) -> None:
    cores = os.sched_getaffinity(0)
    own_core, proxy_core = min(cores), max(cores)
    figures = Figures(chosen.peers)
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, tls_port = free_port(), free_port()
        command = [sys.executable, "-m", "benchmarks.peers.mock", str(port), str(tls_port)]
        mock = await stack.enter_async_context(run(Contender(command, Endpoint(port)), scratch, own_core))
        proxies = {}
        for name in chosen.peers:
            progress(f"starting {name}")
            (folder := scratch / name).mkdir()
            upstream = f"https://127.0.0.1:{tls_port}" if name.endswith(TLS) else f"http://127.0.0.1:{port}"
            contender = CONTENDERS[name](folder, upstream)
            proxies[name] = await stack.enter_async_context(run(contender, folder, proxy_core))
            proxies[name].unpin_hub(cores)
        os.sched_setaffinity(0, cores - {proxy_core} or cores)
        gc.freeze()
        await measure_throughput(proxies, chosen, figures)
        for name, proxy in proxies.items():
            figures.dropped[name] = await proxy.dropped()
        if "latency" not in chosen.skip and SMALL.name in chosen.workloads:
            await measure_latency(proxies, mock, chosen.seconds, figures)
        for name, proxy in proxies.items():
            if "memory" not in chosen.skip and proxy.contender.holds_streams:
                progress(f"memory: {name}")
                figures.memory_mb[name] = await proxy.memory_mb(chosen.open_streams)
    print(f"{len(cores)} cores of {_processor()}, Python {platform.python_version()}. {chosen.rounds} rounds.\n")
    print(figures.markdown(), end="")


def _processor() -> str:
    names = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return next(names, f": {platform.machine()}").partition(": ")[2]


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(main(options()))
