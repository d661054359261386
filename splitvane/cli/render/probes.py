"""What a probe's printed results say."""

from collections.abc import Iterable, Iterator

from splitvane.analysis import wording
from splitvane.analysis.metrics import Metric
from splitvane.analysis.probes.results import ArmProbe, ExperimentProbe, PairedComparison, ProbeReport, ProbeSummary
from splitvane.analysis.wording import count, percent
from splitvane.cli.render.layout import Grid, GridRow, Line, ReportBlock

SHOWN_FAILURES = 10
SHOWN_PROBLEMS = 3
_RATE = Metric("pass_rate")
_VERDICTS = {"better": "is better than", "worse": "is worse than", "no_difference": "shows no difference from"}


def _brief(text: str, chars: int = 200) -> str:
    line = " ".join(text.split())
    return line if len(line) <= chars else line[: chars - 3] + "..."


def _cells(summary: ProbeSummary) -> list[str]:
    seconds = wording.UNKNOWN if summary.median_seconds is None else f"{summary.median_seconds:.2f} s"
    rates = percent(summary.pass_rate), percent(summary.score)
    return [f"{summary.cases:,}", *rates, seconds, percent(summary.stability), f"{summary.unknown:,}"]


def _grid(experiment: ExperimentProbe) -> Grid:
    def rows(title: str, summaries: Iterable[ProbeSummary]) -> Iterator[GridRow]:
        for name, summary in zip(experiment.arms, summaries, strict=True):
            yield GridRow((title if name == experiment.control else "", name, *_cells(summary)))

    arms, categories = experiment.arms.values(), experiment.arms[experiment.control].categories
    table = list(rows("all cases", arms))
    for category in categories if len(categories) > 1 else ():
        table += rows(_brief(category, 30), (arm.categories[category] for arm in arms))
    return Grid(("", "", "cases", "pass rate", "score", "time", "stable", "unknown"), table)


def _troubles(name: str, arm: ArmProbe) -> Iterator[Line]:
    where = f" in {name}" if name else ""
    if arm.failures:
        yield Line(f"{count(len(arm.failures), 'case')} failed{where}:")
    for case in arm.failures[:SHOWN_FAILURES]:
        said = f' It said: "{_brief(case.answer, 80)}"' if case.answer else ""
        yield Line(
            f"{_brief(case.id)}, {case.failed} of {case.attempts}: {_brief(' '.join(case.reasons))}{said}", "item"
        )
    if len(arm.failures) > SHOWN_FAILURES:
        yield Line(f"--json lists the other {len(arm.failures) - SHOWN_FAILURES:,}.", "item")
    if arm.problems:
        yield Line(f"{count(arm.unknown, 'attempt')}{where} gave no result, and did not count as failed:")
    for problem, attempts in list(arm.problems.items())[:SHOWN_PROBLEMS]:
        yield Line(f"{count(attempts, 'attempt')}: {_brief(problem, 300)}", "warning")


def _compared(name: str, control: str, found: PairedComparison) -> str:
    noise = ", which is within the noise" if found.verdict == "no_difference" and found.difference else ""
    return (
        f"{name} {_VERDICTS[found.verdict]} {control}: {wording.difference(_RATE, found.difference)} "
        f"({wording.interval(_RATE, found.interval)}){noise}. It did better on {len(found.better_on):,} and worse on "
        f"{len(found.worse_on):,} of {count(found.cases, 'case')}."
    )


def _experiment(name: str, experiment: ExperimentProbe, report: ProbeReport) -> Iterator[ReportBlock]:
    if name:
        yield Line(name, "heading")
    drawn = experiment.cases + experiment.unmatched < report.cases
    cases = f"{experiment.cases:,} of {report.cases:,} cases (seed {report.seed})"
    judge = report.key_points_checked_by.partition(":")[2]
    yield Line(
        f"{cases if drawn else count(experiment.cases, 'case')}, {count(report.repeats, 'attempt')} each. "
        + (f"Key points were checked by the judge {judge}." if judge else "Key points were matched as text.")
    )
    yield _grid(experiment)
    if experiment.unmatched:
        yield Line(f"Left out {count(experiment.unmatched, 'case')} whose prompt {name} does not match.", "warning")
    if experiment.without_prompt:
        yield Line(
            f"{count(experiment.without_prompt, 'case')} ran without your agent's own prompt, so an arm that keeps it "
            "was not as it is live. Give it with --prompt-file, or under [probes].",
            "warning",
        )
    if bare := experiment.without_expectations:
        yield Line(f"With no expectations, {count(bare, 'case')} would pass on any answer but a refusal.", "warning")
    if weak := experiment.only_rejected_answer:
        yield Line(f"{count(weak, 'case')} would pass on a reworded bad answer. Add key_points, or a judge.", "warning")
    for arm_name, arm in experiment.arms.items():
        yield from _troubles(arm_name, arm)
    for arm_name, arm in experiment.arms.items():
        if arm.comparison:
            yield Line(_compared(arm_name, experiment.control, arm.comparison))


def blocks(report: ProbeReport) -> Iterator[ReportBlock]:
    if report.overridden:
        yield Line(f"In {count(report.overridden, 'case')}, the prompt, model or tools given replace the case's own.")
    for name, experiment in report.experiments.items():
        yield from _experiment(name, experiment, report)
    yield Line(report.reason, "invalid" if report.exit_status else "ship")
