"""What the demo says: what is simulated, how far it has got, and what was found."""

import shlex
from collections.abc import Iterator
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn

from splitvane.analysis.alerts import utc
from splitvane.analysis.wording import duration, moment
from splitvane.demo.install import EXPERIMENT
from splitvane.demo.story import Outcome
from splitvane.demo.world import GROUNDING

WIDTH = 100


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def introduce() -> None:
    console = _console()
    console.print("splitvane demo\n", style="bold")
    console.print(
        "A simulated operations agent answers simulated users, and a simulated judge grades it. "
        "The proxy, the scorers and the statistics are real.\n"
    )
    console.print("Half of the users get the current prompt. For the other half, the candidate adds:")
    console.print(f'  "{GROUNDING}"', style="cyan")
    console.print("The demo sets min_days = 0. A real experiment waits 7 days before it says to ship.\n")


class Steps:
    """Progress on standard error: live on a terminal, and a line a step elsewhere."""

    def __init__(self) -> None:
        console = _console(stderr=True)
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task, self._step = TaskID(0), ""

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._tick()
        if not self._progress.disable:
            self._progress.stop()

    def _tick(self) -> None:
        if self._step and not self._progress.disable:
            self._progress.remove_task(self._task)
            self._progress.console.print(f"✓ {self._step}", style="dim")

    def begin(self, step: str, total: int | None = None) -> None:
        self._tick()
        self._task, self._step = self._progress.add_task(step, total=total), step
        if self._progress.disable:
            self._progress.console.print(f"{step}...")

    def advance(self) -> None:
        self._progress.advance(self._task)


def _incident(outcome: Outcome) -> Iterator[str]:
    started = utc(outcome.incident_started_at)
    yield f"In the simulated history, the knowledge-base sync stopped at {moment(started)}. No request failed."
    caught = [alert for alert in outcome.report.alerts if alert.name == "degradation"]
    for alert in caught:
        yield f"The detector raised this after {duration((alert.fired_at - started).total_seconds())}:"
        yield f"  {alert.summary}"
    if not caught:
        yield "With this seed's luck, the detector has not caught it yet."
    yield "Both arms read the same stale pages, so the comparison below is still fair."


def _farewell(outcome: Outcome, *, kept: bool, stay: bool) -> Iterator[str]:
    dashboard, config = outcome.config.admin_address.url, shlex.quote(str(outcome.config_path))
    if stay:
        yield "Until you press Ctrl-C, you can read the flagged answers in the dashboard, or try:"
        yield from (f"  splitvane {command} -c {config}" for command in ("report", "probe"))
        yield f"\nDashboard: {dashboard}"
    elif kept:
        yield f"The demo has stopped. `splitvane serve -c {config}` brings its dashboard back at {dashboard}"
    else:
        yield f"The demo has stopped. `splitvane demo --stay` keeps up the dashboard, which was at {dashboard}"


def conclude(outcome: Outcome, *, kept: bool, stay: bool) -> None:
    console = _console()
    console.print("\nA silent incident", style="bold")
    for line in _incident(outcome):
        console.print(line, style="yellow" if line.startswith(" ") else None)
    console.print()
    console.print(outcome.report.experiments[EXPERIMENT].reason)
    console.print()
    console.print("\n".join(_farewell(outcome, kept=kept, stay=stay)), soft_wrap=True)
