"""A probe's results, for a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from splitvane.analysis import wording
from splitvane.analysis.probe_results import ArmProbe, Comparison, ExperimentProbe, ProbeReport, Summary
from splitvane.analysis.results import Metric
from splitvane.analysis.wording import count, percent
from splitvane.cli.escapes import printable

SHOWN_FAILURES = 10
SHOWN_PROBLEMS = 3
_RATE = Metric("pass_rate")
_VERDICTS = {"better": "is better than", "worse": "is worse than", "no_difference": "shows no difference from"}


def _brief(text: str, chars: int = 200) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= chars else line[: chars - 3] + "...")


def _cells(summary: Summary) -> list[str]:
    seconds = wording.UNKNOWN if summary.median_seconds is None else f"{summary.median_seconds:.2f} s"
    rates = percent(summary.pass_rate), percent(summary.score)
    return [f"{summary.cases:,}", *rates, seconds, percent(summary.stability), f"{summary.unknown:,}"]


def _table(experiment: ExperimentProbe) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Category", overflow="fold")
    table.add_column("Arm" if experiment.control else "", overflow="fold")
    for title in ("Cases", "Pass rate", "Score", "Time", "Stable", "Unknown"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, arm in experiment.arms.items():
        table.add_row("all" if name == experiment.control else "", name, *_cells(arm), style="bold")
    categories = experiment.arms[experiment.control].categories
    for category in categories if len(categories) > 1 else ():
        for name, arm in experiment.arms.items():
            label = _brief(category, 30) if name == experiment.control else ""
            table.add_row(Text(label), name, *_cells(arm.categories[category]))
    return table


def _troubles(name: str, arm: ArmProbe) -> Iterator[str]:
    where = f" in {name}" if name else ""
    if arm.failures:
        yield f"\n{count(len(arm.failures), 'case')} failed{where}:"
    for case in arm.failures[:SHOWN_FAILURES]:
        yield f"  {_brief(case.id)}, {case.failed} of {case.attempts}: {_brief(' '.join(case.reasons))}"
        yield f"    It said: {_brief(case.answer, 66) or '(nothing)'}"
    if len(arm.failures) > SHOWN_FAILURES:
        yield f"  --json lists the other {len(arm.failures) - SHOWN_FAILURES:,}."
    if arm.problems:
        yield f"\n{count(arm.unknown, 'attempt')}{where} gave no result, and did not count as failed:"
    for problem, attempts in list(arm.problems.items())[:SHOWN_PROBLEMS]:
        yield f"  {attempts:,} times: {_brief(problem, 300)}"


def _compared(name: str, control: str, found: Comparison) -> str:
    noise = ", which is within the noise" if found.verdict == "no_difference" and found.difference else ""
    return (
        f"{name} {_VERDICTS[found.verdict]} {control}: {wording.difference(_RATE, found.difference)} "
        f"({wording.interval(_RATE, found.interval)}){noise}. It did better on {len(found.better_on):,} and worse on "
        f"{len(found.worse_on):,} of {count(found.cases, 'case')}."
    )


def _notes(experiment: ExperimentProbe) -> Iterator[str]:
    for name, arm in experiment.arms.items():
        yield from _troubles(name, arm)
    yield ""
    if experiment.unmatched:
        yield f"Left out {count(experiment.unmatched, 'case')} whose prompt this experiment does not match."
    if bare := experiment.without_expectations:
        yield f"With no expectations, {count(bare, 'case')} would pass on any answer but a refusal."
    for name, arm in experiment.arms.items():
        if arm.comparison:
            yield _compared(name, experiment.control, arm.comparison)


def show(report: ProbeReport) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for name, experiment in report.experiments.items():
        drawn = experiment.cases + experiment.unmatched < report.cases
        cases = f"{experiment.cases:,} of {report.cases:,} cases (seed {report.seed})"
        size = f"{cases if drawn else count(experiment.cases, 'case')}, {count(report.repeats, 'attempt')} each"
        console.print(f"{name}: {size}" if name else size, style="bold")
        console.print()
        console.print(_table(experiment))
        console.print("\n".join(_notes(experiment)) + "\n", soft_wrap=True)
    judge = report.key_points_checked_by.partition(":")[2]
    console.print(f"Key points were checked by the judge {judge}." if judge else "Key points were matched as text.")
    console.print(report.reason, style=("bold green", "bold red", "bold yellow")[report.exit_status], soft_wrap=True)
