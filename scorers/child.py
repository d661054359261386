"""The process in which one rule or one user's function runs.

It reads a `Job`, then a transcript a line, and writes an `Attempt` a line. It ends when its input does.
"""

import asyncio
import gc
import inspect
import math
import os
import pkgutil
import re
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsFloat

import msgspec

from splitvane.scorers.contract import Attempt, Score, ScoreResult, Unscored
from splitvane.transcript import Transcript

MAX_PARTS = 32
# Reasons and parts become metric labels and outlive the text, so they must be names and never quotations.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class Job(msgspec.Struct, frozen=True):
    name: str
    """A rule's maker as `module:name`, or a function in `source`."""
    timeout_seconds: float
    options: dict[str, Any] = {}
    path: str = ""
    source: str | None = None


def _load(job: Job) -> Callable[[Transcript], object]:
    if job.source is None:
        given = {key: tuple(value) if isinstance(value, list) else value for key, value in job.options.items()}
        scorer: Callable[[Transcript], object] = pkgutil.resolve_name(job.name)(**given)
    else:
        module = sys.modules["__scorer__"] = ModuleType("__scorer__")
        module.__file__ = job.path
        sys.path.append(str(Path(job.path).parent))
        exec(compile(job.source, job.path, "exec"), vars(module))
        scorer = getattr(module, job.name)
    return scorer


def _invalid(detail: str) -> Unscored:
    return Unscored("invalid_result", failed=True, detail=detail)


def checked(returned: object) -> ScoreResult:
    """What a function returned, as a result that is safe to store."""
    if returned is None:
        return Unscored("not_applicable")
    if isinstance(returned, SupportsFloat):
        returned = Score(float(returned))
    if not isinstance(returned, Score | Unscored):
        return _invalid(f"It returned a {type(returned).__name__}. Return a Score, an Unscored, a number or None.")
    try:
        if isinstance(returned, Score):
            parts = {name: float(value) for name, value in returned.parts.items()}
            returned = replace(returned, value=float(returned.value), parts=parts)
        result: ScoreResult = msgspec.convert(msgspec.to_builtins(returned), type(returned))
    except (ValueError, TypeError, AttributeError) as error:
        return _invalid(f"{error}.")
    if isinstance(result, Unscored):
        return result if _NAME.fullmatch(result.reason) else Unscored("other", result.failed, result.reason)
    if not all(0 <= value <= 1 for value in (result.value, *result.parts.values())):
        return _invalid("A score and its parts must lie between 0 and 1.")
    if len(result.parts) > MAX_PARTS or not all(map(_NAME.fullmatch, result.parts)):
        return _invalid(f"A score may have {MAX_PARTS} parts, named with letters, digits, dashes and underscores.")
    return result


def _crash(reason: str, error: Exception, job: Job) -> Unscored:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == job.path]
    place = f"{job.path}, line {lines[-1]}: " if lines else ""
    detail = f"{place}{type(error).__name__}: {error}"
    return Unscored(reason, failed=True, detail=detail[:1000].encode(errors="replace").decode())


def main() -> None:
    # The pipes move aside, so that a function's `print` and `input` cannot touch them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.nice(3)
    job = msgspec.json.decode(requests.readline(), type=Job)

    def send(result: ScoreResult) -> None:
        answers.write(msgspec.json.encode(Attempt.of(result)) + b"\n")
        answers.flush()

    try:
        scorer = _load(job)
    except Exception as error:
        send(_crash("cannot_load", error, job))
        return
    # A long context makes many short-lived objects, and searching for cycles among them takes a fifth of the time.
    gc.freeze()
    gc.set_threshold(100_000)
    send(Unscored("ready"))
    with asyncio.Runner() as runner:
        for line in requests:
            # The parent ends a call that hangs. The alarm does so when the parent itself was killed.
            signal.alarm(math.ceil(job.timeout_seconds) + 5)
            try:
                returned = scorer(msgspec.json.decode(line, type=Transcript))
                send(
                    checked(
                        runner.get_loop().run_until_complete(returned) if inspect.iscoroutine(returned) else returned
                    )
                )
            except Exception as error:
                send(_crash("exception", error, job))
            signal.alarm(0)


if __name__ == "__main__":
    main()
