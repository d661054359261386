"""The latency that a shadow adds to served replies, against a mock model on loopback. Run it on a quiet machine.

Run: python -m benchmarks.shadow [--seconds N] [--rate N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.peers.load import Endpoint, Load
from benchmarks.peers.workloads import Workload
from tests.support.needs import eventually, free_port
from tests.support.serving import serving

SHARES = (0.0, 0.2, 1.0)
ROUNDS = 4
"""The shares take turns, so that a slow spell of the machine falls on all alike."""
TABLES = """
prices.mock = {{ input = 0.001, output = 0.001 }}
[experiments.benchmark]
traffic = 0.0
shadow = {share}
shadow_calls_per_day = 1_000_000
arms = {{ current = {{}}, candidate = {{ append = "Be brief." }} }}
"""


async def measure(folder, mock_url, seconds, rate):
    async with AsyncExitStack() as stack:
        proxies = {
            share: await stack.enter_async_context(
                serving(folder / str(share), mock_url, TABLES.format(share=share), "--workers", "1")
            )
            for share in SHARES
        }
        latencies = {share: [] for share in SHARES}
        for turn in range(ROUNDS + 1):
            for share, served in proxies.items():
                load = Load(Endpoint(int(served.listen.rpartition(":")[2])), Workload("small"))
                taken = await load.paced(rate, seconds / ROUNDS if turn else 1)
                latencies[share] += taken if turn else []
                await served.drained()
        print("| `shadow` | Shadows made | p50, ms | p99, ms | Added at p99, ms |\n" + "| --- " * 5 + "|")
        figures = {share: np.percentile(latencies[share], (50, 99)) * 1000 for share in SHARES}
        for share, (median, tail) in figures.items():
            shadows = await made(proxies[share]) / (rate * (seconds + 1))
            print(f"| {share:g} | {shadows:.0%} | {median:.2f} | {tail:.2f} | {tail - figures[0][1]:+.2f} |")


async def made(served):
    """Shadow calls so far. A shadow that yielded would add no latency, so the table shows how many were made."""
    report = await served.api("/api/report?fresh=1")
    result = report["experiments"]["benchmark"]["arms"]["candidate"]["shadow"]
    return result["pairs"] + result["waiting"] if result else 0


async def main(seconds, rate):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.peers.mock", str(port), str(free_port())]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder, env=environment) as mock:
        try:
            await eventually(Path(folder, "ca.pem").exists, 60)
            await measure(Path(folder), f"http://127.0.0.1:{port}", seconds, rate)
        finally:
            mock.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    parser.add_argument("--rate", type=float, default=100, help="requests a second")
    chosen = parser.parse_args()
    uvloop.run(main(chosen.seconds, chosen.rate))
