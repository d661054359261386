"""What the demo says: what is simulated, how far it has got, and what was found."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import click
from msgspec.structs import replace
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn

from splitvane.analysis.report import Report
from splitvane.analysis.wording import duration, moment
from splitvane.cli.render.layout import Grid, GridRow, Line, ReportBlock, blocks
from splitvane.cli.render.printing import for_terminal
from splitvane.clock import utc
from splitvane.demo.install import EXPERIMENT
from splitvane.demo.story import Outcome
from splitvane.demo.world import GROUNDING

SHOWN_METRICS = ("task_success", "thumbs", "provenance", "simulated_judge", "answer_chars")


def introduce() -> None:
    content = [
        Line("splitvane demo", "heading"),
        Line("The operations agent, its users and the judge are simulated.", "item"),
        Line("The proxy, the scorers and the statistics are real.", "item"),
        Line(f'A candidate prompt is replayed, shadowed and then served. It adds: "{GROUNDING}"', "item"),
        Line("The demo sets min_days = 0. A real experiment waits 7 days before it ships.", "item"),
    ]
    click.echo(for_terminal(content) + "\n")


class Steps:
    """Progress on standard error: live on a terminal, and a line a step elsewhere."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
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
            self._progress.console.print(f"{step}...", soft_wrap=True)

    def advance(self) -> None:
        self._progress.advance(self._task)


def _incident(outcome: Outcome) -> Iterator[Line]:
    started = utc(outcome.incident_started_at)
    story = f"In the simulated history, a knowledge-base sync stopped at {moment(started)}, and no request failed."
    yield Line("A silent incident", "heading")
    caught = [alert for alert in outcome.report.alerts if alert.name == "degradation"]
    if not caught:
        yield Line(f"{story} With this random seed, the detector has not caught it yet.")
        return
    delay = (caught[0].fired_at - started).total_seconds()
    yield Line(f"{story} The detector raised this {duration(abs(delay))} {'later' if delay > 0 else 'before'}:")
    yield from (Line(alert.summary, "warning") for alert in caught)
    yield from (Line(f"What changed, found from the traffic alone: {each.finding}") for each in caught if each.finding)
    yield Line("Both arms read the same stale pages, so the comparison below is still fair.")


def _before_users(outcome: Outcome) -> Iterator[Line]:
    candidate = outcome.report.experiments[EXPERIMENT].arms["candidate"]
    yield Line("Before any user saw the candidate", "heading")
    for step, result in (("Replay", candidate.replay), ("Shadow", candidate.shadow)):
        if result:
            score = f"{result.wins} wins, {result.ties} ties and {result.losses} losses"
            yield Line(f"{step}: {score}. {result.summary}", "item")


def _verdict(outcome: Outcome) -> Iterator[ReportBlock]:
    """The report on the experiment, less its segments and the metrics that the story is not about."""
    result = outcome.report.experiments[EXPERIMENT]
    brief = replace(
        result,
        metrics={name: metric for name, metric in result.metrics.items() if name in SHOWN_METRICS},
        arms={name: replace(arm, segments={}, gates=(), replay=None, shadow=None) for name, arm in result.arms.items()},
    )
    for block in blocks(Report(experiments={EXPERIMENT: brief}), by_segment=False, live=True):
        if isinstance(block, Grid):
            yield Grid(
                block.header[:4], [GridRow(row.cells[:4], row.tone) for row in block.rows if row.tone != "detail"]
            )
        else:
            if outcome.why_it_won and isinstance(block, Line) and block.kind == "ship":
                yield Line(f"Why the candidate differs: {outcome.why_it_won}")
            yield block


def _program() -> str:
    """How to run this install from a shell. After `make demo` it is not on the path."""
    script, found = Path(sys.executable).with_name("splitvane"), shutil.which("splitvane")
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m splitvane"
    return "splitvane" if found and script.samefile(found) else shlex.quote(str(script))


def _farewell(outcome: Outcome, *, kept: bool, stay: bool) -> Iterator[str]:
    dashboard, config = outcome.config.admin_address.url, shlex.quote(str(outcome.config_path))
    program = _program()
    if stay:
        yield "It goes on serving until you press Ctrl-C. In another terminal, try:"
        yield from (f"  {program} {command} -c {config}" for command in ("report", "explain", "probe"))
        yield f"\nAnswers that made things up: {dashboard}/answers?finding=hard"
        yield f"Both prompts' answers side by side: {dashboard}/experiments/{EXPERIMENT}/pairs"
        yield click.style(f"Dashboard: {dashboard}", bold=True)
    elif kept:
        yield f"The demo has stopped. `{program} serve -c {config}` brings its dashboard back at {dashboard}"
    else:
        yield f"The demo has stopped. `{program} demo --stay` keeps up the dashboard, which was at {dashboard}"


def conclude(outcome: Outcome, *, kept: bool, stay: bool) -> None:
    click.echo(f"\n{for_terminal([*_incident(outcome), *_before_users(outcome), *_verdict(outcome)])}\n")
    click.echo("\n".join(_farewell(outcome, kept=kept, stay=stay)))
