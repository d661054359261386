"""One worker under a real cap of 1 GiB, with floods of large requests and small ones beside them. Linux only.

`python -m benchmarks.memory` prints its peak memory and the small requests' latency for each flood.
"""

import asyncio
import gzip
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from yarl import URL

from splitvane.app.preflight import allow_more_open_files
from splitvane.config.loading import load
from splitvane.config.root import Config
from splitvane.proxy.memory import MemoryBudget
from splitvane.transcript import zstd
from tests.support.needs import free_port
from tests.support.serving import Served, serving
from tests.support.upstream import completion, serve

MB = 2**20
CAP_BYTES = 1024 * MB - MemoryBudget(1024 * MB).offload.helper_bytes
"""For the worker itself. Its helper process sets its own limit, which is the rest of 1 GiB."""
SMALL_EVERY_SECONDS = 0.01
EXPERIMENT = """
[experiments.tone]
arms.first.append = "Be brief."
arms.second.append = "Be kind."
arms.small = { weight = 0, append = "Be quick.", upstream = "http://127.0.0.1:%d", api_key_env = "SMALL_KEY" }
pin.small = "small"
"""


def _request(*texts: str, **fields: object) -> bytes:
    turns = [{"role": "system", "content": "Help."}, *({"role": "user", "content": text} for text in texts)]
    return json.dumps({"model": "m", "messages": turns, **fields}, ensure_ascii=False).encode()


FLOODS: dict[str, tuple[int, str, Callable[[], bytes]]] = {
    "20 requests of 50 MB": (20, "identity", lambda: _request("x" * 50 * MB)),
    "60 zstd bodies that hold 60 MB each": (60, "zstd", lambda: zstd.compress(_request("x" * 60 * MB))),
    "10 of 60 MB, with one emoji": (10, "identity", lambda: _request("x" * 60 * MB + "\N{GRINNING FACE}")),
    "10 of 50 MB in 50,000 messages": (10, "identity", lambda: _request(*(f"{n:1000}" for n in range(50_000)))),
    "10 of 15 million JSON values": (10, "identity", lambda: _request("Hi", extra=[[]] * 15_000_000)),
    "20 of 2 MB in 100,000 gzip members": (20, "gzip", lambda: gzip.compress(_request()) + gzip.compress(b" ") * 10**5),
    "10 system prompts of 60 MB, with one emoji": (
        10,
        "identity",
        lambda: _request("Hi").replace(b"Help.", b"x" * 60 * MB + "\N{GRINNING FACE}".encode()),
    ),
    "1,000 of 1 MB": (1000, "identity", lambda: _request("x" * MB)),
    "60 replies of 15 MB": (60, "identity", lambda: _request("Say a lot.")),
}
"""How many are sent at once, their coding, and their body."""


@dataclass(frozen=True)
class Outcome:
    statuses: Counter[int]
    small_statuses: Counter[int]
    small_p99_ms: float
    peak_bytes: int


@asynccontextmanager
async def capped_worker(folder: Path) -> AsyncIterator[Served]:
    allow_more_open_files()
    replies = [json.dumps(completion(text)).encode() for text in ("Hello.", "x" * 15 * MB)]

    async def answer(request: web.BaseRequest) -> web.Response:
        wants_a_lot = False
        async for piece in request.content.iter_any():
            wants_a_lot |= b"Say a lot." in piece[:200]
        return web.Response(body=replies[wants_a_lot], content_type="application/json")

    async with (
        serve(answer) as upstream,
        serving(folder, upstream, EXPERIMENT % free_port(), env={"SMALL_KEY": "none"}) as served,
    ):
        # This counts memory that is mapped but never touched, so it is stricter than a container's limit.
        resource.prlimit(served.children("worker")[0].pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        yield served


async def flood(served: Served, name: str) -> Outcome:
    count, coding, make_body = FLOODS[name]
    body, worker = memoryview(make_body()), served.children("worker")[0]
    for process in (worker, *worker.children()):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets its peak.

    async def pieces() -> AsyncIterator[memoryview]:
        for start in range(0, len(body), MB // 4):
            yield body[start : start + MB // 4]

    async def large(number: int) -> int:
        headers = {"X-User-Id": f"user-{number}", "Content-Length": str(len(body))}
        headers |= {} if coding == "identity" else {"Content-Encoding": coding}
        async with served.http.post(f"{served.listen}/v1/chat/completions", data=pieces(), headers=headers) as reply:
            async for _ in reply.content.iter_any():
                pass
            return reply.status

    # The small requests and their upstream have a process of their own, or they would wait for this one's work.
    command = (sys.executable, "-m", "benchmarks.memory", str(served.config_path))
    small = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    await small.stdout.readline()
    large_statuses = await asyncio.gather(*map(large, range(count)))
    await asyncio.sleep(1)  # Their records are still being made.
    statuses, latencies = zip(*json.loads((await small.communicate(b"\n"))[0]), strict=True)
    await served.drained()
    # The worker's peak and its helper's are added, though they may not have come together.
    statuses_text = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in (worker, *worker.children()))
    peak_kilobytes = sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses_text)))
    p99_ms = statistics.quantiles(latencies, n=100, method="inclusive")[98] * 1000
    return Outcome(Counter(large_statuses), Counter(statuses), p99_ms, peak_kilobytes * 1024)


async def send_small(config: Config) -> None:
    """Until a line of input. Prints a line when it has begun, and then each request's status and seconds."""
    upstream = URL(config.experiments["tone"].arms["small"].upstream)
    reply, request = json.dumps(completion()).encode(), _request("Hi")

    async def answer(_request: web.BaseRequest) -> web.Response:
        return web.Response(body=reply, content_type="application/json")

    async def call(http: aiohttp.ClientSession) -> tuple[int, float]:
        began = time.perf_counter()
        async with http.post("/v1/chat/completions", data=request, headers={"X-User-Id": "small"}) as response:
            await response.read()
        return response.status, time.perf_counter() - began

    server = await asyncio.get_running_loop().create_server(web.Server(answer), upstream.host, upstream.port)
    async with aiohttp.ClientSession(config.listen_address.url) as http:
        await asyncio.gather(*(call(http) for _ in range(20)))
        print(flush=True)
        over, calls = asyncio.create_task(asyncio.to_thread(input)), []
        while not over.done():
            calls.append(asyncio.create_task(call(http)))
            await asyncio.sleep(SMALL_EVERY_SECONDS)
        print(json.dumps(await asyncio.gather(*calls)))
    server.close()


async def main() -> None:
    print("| Sent at once | Served | 503 | Peak memory, MB | Small requests: failed | p99, ms |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        async with capped_worker(Path(folder)) as served:
            for name in FLOODS:
                seen = await flood(served, name)
                failed = seen.small_statuses.total() - seen.small_statuses[200]
                cells = (
                    seen.statuses[200],
                    seen.statuses[503],
                    seen.peak_bytes // MB,
                    failed,
                    f"{seen.small_p99_ms:.0f}",
                )
                print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
            if "process_replaced" in served.log:
                raise SystemExit(served.log)


if __name__ == "__main__":
    uvloop.run(send_small(load(Path(sys.argv[1]))) if sys.argv[1:] else main())
