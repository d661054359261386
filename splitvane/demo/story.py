"""Runs the demo from start to verdict: a past, the real `serve`, a replay, a shadow, a ramp, and the report."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import aiohttp
import msgspec
from aiohttp import web

from splitvane.analysis.explain.findings import Explanation
from splitvane.analysis.report import Report
from splitvane.config.loading import load
from splitvane.config.root import Config
from splitvane.demo import history, install, model
from splitvane.demo.users import Crowd
from splitvane.errors import UserError
from splitvane.http_client import client_session

USERS_AT_ONCE = 16
REPLAYED_REQUESTS = 120
SHADOWED_USERS = 100
PATIENCE_SECONDS = 150


class Narrator(Protocol):
    def begin(self, step: str, total: int | None = None) -> None: ...

    def advance(self) -> None: ...


@dataclass(frozen=True)
class Outcome:
    config_path: Path
    config: Config
    report: Report
    why_it_won: str | None
    """The top finding of `explain` on the experiment."""
    incident_started_at: float
    serve: asyncio.subprocess.Process


@asynccontextmanager
async def _simulated_models() -> AsyncIterator[str]:
    runner = web.AppRunner(model.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _until(done: Callable[[], Awaitable[bool]], serve: asyncio.subprocess.Process) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not await done():
            if serve.returncode is not None:
                raise ChildProcessError(f"`splitvane serve` ended with status {serve.returncode}")
            await asyncio.sleep(0.1)


async def _send_users(crowd: Crowd, kind: str, users: int, narrator: Narrator) -> None:
    async def arrive(numbers: Iterator[int]) -> None:
        for number in numbers:
            await crowd.visit(f"simulated-{kind}-{number + 1}")
            narrator.advance()

    numbers = iter(range(users))
    async with asyncio.TaskGroup() as group:
        for _ in range(USERS_AT_ONCE):
            group.create_task(arrive(numbers))


async def _play(
    config_path: Path, serve: asyncio.subprocess.Process, past: history.Past, users: int, seed: int, narrator: Narrator
) -> tuple[Report, str | None]:
    config, report = load(config_path), Report()

    async def ready() -> bool:
        with suppress(aiohttp.ClientError):
            async with admin.get("/-/ready"):
                return True
        return False

    async def counted() -> bool:
        nonlocal report
        async with admin.get("/api/report") as response:
            report = msgspec.json.decode(await response.read(), type=Report)
        return (
            report.exchanges >= past.exchanges + crowd.requests
            and report.feedback.matched >= past.observations + crowd.observations
            and not any(scorer.waiting for scorer in report.scorers.values())
            and not any(
                arm.shadow and arm.shadow.waiting for arm in report.experiments[install.EXPERIMENT].arms.values()
            )
            and all(probe.ran_at and probe.ran_at.timestamp() > past.until for probe in report.probes)
        )

    async with (
        client_session(direct=True, base_url=config.admin_address.url, raise_for_status=True) as admin,
        client_session(direct=True, base_url=config.listen_address.url, raise_for_status=True) as proxy,
    ):
        await _until(ready, serve)
        narrator.begin(f"Replay: answering {REPLAYED_REQUESTS} stored requests with both prompts")
        await install.replay(config_path, REPLAYED_REQUESTS)
        narrator.begin(
            f"Shadow: {SHADOWED_USERS} users get the current prompt, and the candidate answers unseen", SHADOWED_USERS
        )
        crowd = Crowd(proxy, seed)
        await _send_users(crowd, "visitor", SHADOWED_USERS, narrator)
        async with admin.post(f"/api/experiments/{install.EXPERIMENT}/ramp", json={"share": 1.0}):
            narrator.begin(f"Ramp: sending {users:,} simulated users through the proxy, half to each prompt", users)
        await _send_users(crowd, "user", users, narrator)
        narrator.begin(f"Verdict: scoring a sample of their {crowd.requests:,} requests, and comparing the arms")
        await _until(counted, serve)
        async with admin.get("/api/explain", params={"experiment": install.EXPERIMENT}) as response:
            findings = msgspec.json.decode(await response.read(), type=Explanation).findings
    return report, findings[0].summary if findings else None


@asynccontextmanager
async def run(folder: Path, users: int, seed: int, narrator: Narrator) -> AsyncIterator[Outcome]:
    """Everything goes on serving until the block ends."""
    async with _simulated_models() as model_url:
        narrator.begin(f"Simulating {history.STEADY_DAYS + history.INCIDENT_DAYS} days of history")
        path = install.write(folder, model_url)
        config = load(path)
        past = await history.write(config, seed, time.time())
        narrator.begin("Starting `splitvane serve`")
        async with install.serving(path) as serve:
            try:
                report, why_it_won = await _play(path, serve, past, users, seed, narrator)
            except* (aiohttp.ClientError, OSError) as errors:
                raise failure(path, repr(errors.exceptions[0])) from None
            yield Outcome(path, config, report, why_it_won, history.incident_start(past.until), serve)


def failure(config_path: Path, cause: str) -> UserError:
    log = config_path.with_name(install.LOG_NAME).read_text(errors="replace").splitlines()[-10:]
    return UserError("\n".join([f"The demo could not go on: {cause}. The log of `splitvane serve` ends:", *log]))
