"""A restart that refuses no connection.

`splitvane restart` leaves a request in the data folder. The supervisor tries the installed code and the config in a
trial process, and then executes that code in its own place. It keeps its process id, its port and its workers, which
serve until the new ones are ready and then finish their open replies.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

import msgspec

from splitvane.bus.folder import locked, replace
from splitvane.config.root import Config
from splitvane.errors import UserError

VARIABLE = "SPLITVANE_HANDOVER"
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2)
"""Held back while a new program has no handlers for them."""
POLL_SECONDS = 0.2
TRIAL_SECONDS = 60


class Handover(msgspec.Struct, frozen=True):
    """What a supervisor tells its successor, which may be a later version."""

    listen: str
    data: str
    listener: int | None = None
    """The port's descriptor. None in a trial."""
    workers: list[tuple[int, int]] = []
    """The process id of each, and the descriptor of its channel."""


def handed_over() -> Handover | None:
    given = os.environ.pop(VARIABLE, None)
    return msgspec.json.decode(given, type=Handover) if given else None


def _command(handover: Handover) -> tuple[list[str], dict[str, str]]:
    arguments = [sys.executable, "-P", "-m", "splitvane", *sys.argv[1:]]
    return arguments, os.environ | {VARIABLE: msgspec.json.encode(handover).decode()}


async def trial_problem(config: Config) -> str | None:
    """Why the installed code could not take over under the config as it now stands, if it could not."""
    arguments, environment = _command(Handover(config.listen, str(config.data)))
    try:
        trial = await asyncio.create_subprocess_exec(*arguments, env=environment, stderr=asyncio.subprocess.PIPE)
        try:
            async with asyncio.timeout(TRIAL_SECONDS):
                _, said = await trial.communicate()
        finally:
            with suppress(ProcessLookupError):
                trial.kill()
    except OSError as error:
        return f"The new version could not be run: {error.strerror or 'it did not start in time'}."
    return (said.decode(errors="replace").strip()[-2000:] or "The trial failed.") if trial.returncode else None


def become_successor(handover: Handover) -> NoReturn:
    assert handover.listener is not None
    for descriptor in (handover.listener, *(channel for _, channel in handover.workers)):
        os.set_inheritable(descriptor, True)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    arguments, environment = _command(handover)
    os.execve(sys.executable, arguments, environment)


class RestartFiles:
    """How the command reaches the supervisor on a config's `listen`. Replicas may share a folder."""

    def __init__(self, config: Config) -> None:
        self._config = config
        name = f"serve-{config.listen_address.host}-{config.listen_address.port}".replace(":", "_")
        self._lock, self._request, self._answer = (config.data / f"{name}.{end}" for end in ("lock", "ask", "answer"))

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Show that a supervisor is there to ask. A folder that cannot be written must not stop it from serving."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(locked(self._lock))
                self._request.unlink(missing_ok=True)
            yield

    def take_request(self) -> bool:
        with suppress(OSError):
            self._request.unlink()
            return True
        return False

    def answer(self, problem: str | None) -> None:
        with suppress(OSError):
            replace(self._answer, (problem or "").encode())

    def _is_served(self) -> bool:
        try:
            with locked(self._lock, wait=False):
                return False
        except BlockingIOError:
            return True

    def ask(self, timeout_seconds: float) -> None:
        """Return once the new workers are serving. Raises UserError."""
        if not self._lock.exists() or not self._is_served():
            raise UserError(
                f"No `splitvane serve` is listening on {self._config.listen} with the data folder {self._config.data}. "
                "Start one. To change `listen` or `data`, or to restart a hub or scorer alone, stop it and start it."
            )
        self._answer.unlink(missing_ok=True)
        self._request.touch(0o600)
        deadline = time.monotonic() + timeout_seconds
        while not self._answer.exists():
            if time.monotonic() > deadline:
                raise UserError(f"The restart has not finished after {timeout_seconds:g} s. Read the log of `serve`.")
            time.sleep(POLL_SECONDS / 2)
        if problem := self._answer.read_text():
            raise UserError(problem)
