"""Runs a scorer in child processes, where its computing, blocking, hanging or crashing holds up nothing else."""

import asyncio
import os
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

import msgspec

from splitvane.scorers.child import Job
from splitvane.scorers.contract import Attempt, ScoreResult, Unscored
from splitvane.transcript import Transcript

START_SECONDS = 120
RELOAD_SECONDS = 3
"""A file that could not be loaded is not tried again sooner, as each try costs a process."""
MAX_RESULT_BYTES = 64 * 2**20


async def _ask(process: Process, message: object) -> ScoreResult:
    assert process.stdin and process.stdout
    process.stdin.write(msgspec.json.encode(message) + b"\n")
    await process.stdin.drain()
    return msgspec.json.decode(await process.stdout.readline(), type=Attempt).result


async def _end(process: Process) -> None:
    if process.returncode is None:
        # Its own group, which holds whatever the function started.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


class Isolated:
    """Processes start when first needed, and each serves one call at a time."""

    def __init__(self, job: Job, processes: int = 1) -> None:
        self._job = job
        self._slots = asyncio.Semaphore(processes)
        self._idle: list[Process] = []
        self._closed = False
        self._broken: Unscored | None = None
        self._broken_until = 0.0

    async def __call__(self, transcript: Transcript, /) -> ScoreResult:
        async with self._slots:
            if self._broken and time.monotonic() < self._broken_until:
                return self._broken
            started, reusable = bool(self._idle), False
            process = self._idle.pop() if started else await self._spawn()
            try:
                if not started:
                    async with asyncio.timeout(START_SECONDS):
                        greeting = await _ask(process, self._job)
                    if isinstance(greeting, Unscored) and greeting.failed:
                        self._broken, self._broken_until = greeting, time.monotonic() + RELOAD_SECONDS
                        return greeting
                async with asyncio.timeout(self._job.timeout_seconds):
                    result = await _ask(process, transcript)
                reusable = not self._closed
                return result
            except TimeoutError:
                return Unscored("timeout", failed=True, detail=f"It took over {self._job.timeout_seconds:g} s.")
            except (OSError, RuntimeError, ValueError):
                return Unscored("crashed", failed=True, detail="Its process ended without an answer.")
            finally:
                if reusable:
                    self._idle.append(process)
                else:
                    await _end(process)

    async def _spawn(self) -> Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "splitvane.scorers.child"),
            stdin=PIPE,
            stdout=PIPE,
            limit=MAX_RESULT_BYTES,
            start_new_session=True,
        )

    async def close(self) -> None:
        """A call under way finishes first, and then its process ends too."""
        self._closed = True
        while self._idle:
            await _end(self._idle.pop())
