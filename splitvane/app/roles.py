"""What `serve` checks and runs under each role."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Literal

from splitvane.app import memory, preflight, restart
from splitvane.app.restart import Handover
from splitvane.app.supervision import Supervision
from splitvane.app.supervisor import StartError
from splitvane.config import secrets
from splitvane.config.ports import claim
from splitvane.config.root import Config
from splitvane.errors import UserError

Role = Literal["all", "proxy", "hub", "scorer"]


def serve(path: Path, config: Config, role: Role, workers: int, ready: Callable[[], None]) -> None:
    """Run until SIGTERM or SIGINT. `ready` is called once everything is serving."""
    handover = restart.handed_over()
    os.umask(0o077)
    preflight.allow_more_open_files()
    secrets.redis_password(config)
    if role == "scorer":
        asyncio.run(_run_scorer(path, config, ready))
        return
    if role != "hub":
        preflight.check_proxy(path, config)
    if role != "proxy":
        secrets.admin_token(config)
    if handover and handover.listener is None:
        _check_restart(path, config, role, handover)
        return
    preflight.prepare_folder(config)
    if role == "hub":
        preflight.free_admin_port(path, config)
        asyncio.run(_run_hub_alone(path, config, ready))
        return
    # The supervisor holds the port, so connections wait in its queue while a worker is being replaced.
    with _listener(path, config, handover) as listener:
        if role == "all":
            preflight.free_admin_port(path, config, wait=not (handover or preflight.has_cached_plan(config)))

        async def supervise() -> None:
            supervision = Supervision(path, config, listener, workers, handover, _stop_on_signal(), ready)
            await supervision.run(with_hub=role == "all")

        try:
            asyncio.run(supervise())
        except* (StartError, UserError) as failures:
            raise UserError(str(failures.exceptions[0])) from None


def _check_restart(path: Path, config: Config, role: Role, handover: Handover) -> None:
    if (config.listen, str(config.data)) != (handover.listen, handover.data):
        raise UserError(f"{path}: listen or data changed, which a restart keeps. Stop splitvane and start it again.")
    import_module("splitvane.proxy.worker")
    import_module("splitvane.hub.service" if role == "all" else "splitvane.app.replica")


def _listener(path: Path, config: Config, handover: Handover | None) -> socket.socket:
    if handover is None:
        return claim(path, "listen", config.listen_address)
    listener = socket.socket(fileno=handover.listener)
    listener.set_inheritable(False)
    return listener


def _stop_on_signal() -> asyncio.Event:
    """The first signal sets the event. A second Ctrl-C ends it all at once."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def interrupted() -> None:
        if stop.is_set():
            os._exit(128 + signal.SIGINT)
        stop.set()

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, interrupted)
    for number in (signal.SIGHUP, signal.SIGUSR2):
        loop.add_signal_handler(number, lambda: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, restart.SIGNALS)
    return stop


async def _run_hub_alone(path: Path, config: Config, ready: Callable[[], None]) -> None:
    stop = _stop_on_signal()
    memory.use_one_arena()
    from splitvane.hub.service import run_hub

    memory.collect_less_often()
    await run_hub(path, config, stop, ready=ready)


async def _run_scorer(path: Path, config: Config, ready: Callable[[], None]) -> None:
    stop = _stop_on_signal()
    from splitvane.app.scorer import run_scorer

    await run_scorer(path, config, stop, ready)
