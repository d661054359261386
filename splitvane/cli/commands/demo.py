"""`splitvane demo`: the whole product at work on a simulated agent."""

import asyncio
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import msgspec
import uvloop

from splitvane.cli.options import json_option, print_json
from splitvane.cli.render.demo import Steps, conclude, introduce
from splitvane.clock import utc
from splitvane.demo import story
from splitvane.errors import UserError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
@click.option("--users", type=click.IntRange(1, 100_000), default=1200, show_default=True, help="Simulated users.")
@click.option("--seed", type=int, default=6, show_default=True, help="The random seed.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path, file_okay=False),
    help="Keep the config and data in this new or empty folder. By default they are temporary.",
)
@click.option("--stay/--no-stay", default=None, help="Serve the dashboard until Ctrl-C. The default on a terminal.")
@json_option
def demo(users: int, seed: int, folder: Path | None, stay: bool | None, as_json: bool) -> None:
    """Send simulated users of a simulated agent through the real proxy, and see which prompt wins.

    It needs no key and no network.
    """
    if stay is None:
        stay = sys.stdout.isatty() and not as_json
    with _workplace(folder) as place:
        sys.exit(uvloop.run(_run(place, users, seed, kept=folder is not None, stay=stay, as_json=as_json)))


@contextmanager
def _workplace(folder: Path | None) -> Iterator[Path]:
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="splitvane-demo-") as temporary:
            yield Path(temporary)
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UserError(f"{folder} is not empty, and the demo overwrites nothing. Name a new folder.")
    except OSError as error:
        raise UserError(f"{folder} cannot be used: {error.strerror}. Name another folder.") from None
    yield folder


async def _run(folder: Path, users: int, seed: int, *, kept: bool, stay: bool, as_json: bool) -> int:
    """The exit status. A signal is the normal end once the verdict is out, and an interruption before."""
    loop, task, status = asyncio.get_running_loop(), asyncio.current_task(), 128 + signal.SIGINT

    def stop() -> None:
        # A second signal must not cut short the wait for `serve`.
        if task and not task.cancelling():
            task.cancel()

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    if not as_json:
        introduce()
    try:
        with ExitStack() as showing:
            async with story.run(folder, users, seed, showing.enter_context(Steps())) as outcome:
                showing.close()
                status = 0
                if as_json:
                    print_json(_as_json(outcome, kept=kept, stay=stay))
                else:
                    conclude(outcome, kept=kept, stay=stay)
                if stay:
                    await outcome.serve.wait()
                    raise story.failure(outcome.config_path, "`splitvane serve` ended")
    except asyncio.CancelledError:
        click.echo("\nThe demo has stopped.", err=True)
    return status


def _as_json(outcome: story.Outcome, *, kept: bool, stay: bool) -> dict[str, object]:
    """The report, and where to find what is still there."""
    return {
        "simulated": True,
        "dashboard": outcome.config.admin_address.url if stay else None,
        "proxy": outcome.config.listen_address.url if stay else None,
        "config": str(outcome.config_path) if stay or kept else None,
        "incident_started_at": utc(outcome.incident_started_at),
        **msgspec.to_builtins(outcome.report),
    }
