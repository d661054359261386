"""Keeps work on large bodies away from the event loop, one piece of work at a time in each of two places.

A thread will do for a few megabytes. Beyond that, one call into a JSON library would hold the interpreter's lock for
long enough to stall every caller, and could take many times the body's size in memory. So such work goes to a helper
process, which is started when first needed and cannot grow past its own limit.
"""

import asyncio
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import structlog

from splitvane import logs

log = structlog.get_logger()

T = TypeVar("T")

LARGE_BYTES = 2**19
"""Parsing more than this on the event loop would be felt in other callers' streams."""
HUGE_BYTES = 2**22
BULK_PER_TURN = 4
MAX_VALUES = 100_000
"""Parsed, a JSON value can take a hundred times its own length, so a body with more counts as huge."""


class TooCostlyError(Exception):
    """The helper process could not do the work, which most likely needs more memory than it has."""


def has_too_many_values(body: bytes) -> bool:
    """Commas and brackets in strings count too, so it errs toward yes."""
    return len(body) - len(body.translate(None, b",[{")) > MAX_VALUES


def is_huge(body: bytes) -> bool:
    return len(body) > HUGE_BYTES or (len(body) > LARGE_BYTES and has_too_many_values(body))


class Offload:
    def __init__(self, helper_bytes: int) -> None:
        self.helper_bytes = helper_bytes
        self._thread, self._messenger = ThreadPoolExecutor(1, "large"), ThreadPoolExecutor(1, "huge")
        self._helper: subprocess.Popen[bytes] | None = None
        self._bulk = asyncio.Semaphore(BULK_PER_TURN)

    def run(self, work: Callable[..., T], *arguments: object, huge: bool) -> asyncio.Future[T]:
        """`huge` work is done on copies, so it must pickle and return what it makes. It may raise TooCostlyError."""
        loop = asyncio.get_running_loop()
        if huge:
            return loop.run_in_executor(self._messenger, self._ask_helper, work, arguments)
        return loop.run_in_executor(self._thread, work, *arguments)

    async def bulk_turn(self) -> None:
        """Await this before moving a piece of a large body. Few pass in a turn of the loop, to keep turns short."""
        async with self._bulk:
            await asyncio.sleep(0)

    def _ask_helper(self, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
        result: T
        try:
            if not self._helper or self._helper.poll() is not None:
                command = [sys.executable, "-P", "-m", __name__, str(self.helper_bytes)]
                self._helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self._helper.stdin and self._helper.stdout
            # Large bytes go between these calls and the pipe with no copy, and so without the interpreter's lock.
            pickle.dump((work, arguments), self._helper.stdin, protocol=5)
            self._helper.stdin.flush()
            error, result = pickle.load(self._helper.stdout)
        except Exception as failure:
            log.warning("body_too_costly", problem=type(failure).__name__, hint="If it recurs, raise http.memory_mb.")
            self._end_helper()
            raise TooCostlyError from None
        if error:
            raise error
        return result

    def _end_helper(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            with suppress(OSError), helper:
                helper.kill()

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        with suppress(RuntimeError):  # It has been closed before.
            self._messenger.submit(self._end_helper)
        self._messenger.shutdown(wait=False)


def _answer() -> tuple[Exception | None, Any]:
    work, arguments = pickle.load(sys.stdin.buffer)
    try:
        return None, work(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        return error.with_traceback(None), None


def _help(limit_bytes: int) -> None:
    """Until the worker closes the pipe, or memory runs out."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
    os.nice(5)
    logs.configure()
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError, MemoryError):
        while True:
            pickle.dump(_answer(), sys.stdout.buffer, protocol=5)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _help(int(sys.argv[1]))
