"""`splitvane analyze`: the report for a table of one's own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest.design import ALPHA as DEFAULT_ALPHA
from splitvane.analysis.abtest.design import MDE
from splitvane.analysis.abtest.estimates import RHO
from splitvane.analysis.abtest.rows import NoRowsError, compare
from splitvane.analysis.report import Report
from splitvane.cli import exports
from splitvane.cli.options import ALPHA, POSITIVE, SHARE, NumberParam, dates_option, json_option, read_range
from splitvane.cli.render.escapes import printable
from splitvane.cli.render.printing import markdown_option, print_report, segments_option
from splitvane.errors import UserError
from splitvane.tables.table import read_table, without_gap_marks
from splitvane.tables.times import DateOrder


def _named(read: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Sequence[str]], dict[str, Any]]:
    def callback(_context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
        pairs = [text.rpartition("=") for text in given]
        if not all(name for name, _, _ in pairs):
            raise click.BadParameter(f"write it as {option.metavar}.")
        return {name: read(value) for name, _, value in pairs}

    return callback


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--user", metavar="COL", help="The column that names the user. Without it, each row is a user.")
@click.option("--arm", required=True, metavar="COL", help="The column that names the arm.")
@click.option(
    "--metric", "metrics", required=True, multiple=True, metavar="COL", help="The goal. Repeat it to see others."
)
@click.option("--control", required=True, metavar="NAME", help="The arm that the others are compared with.")
@click.option("--time", metavar="COL", help="Replay continual looks in this order. Without it, there is one look.")
@click.option("--reported", metavar="COL", help="When the goal's value arrived. --time is then that of the exchange.")
@click.option("--task", metavar="COL", help="The column that names the task, where a task has several rows.")
@click.option("--history", multiple=True, metavar="COL", help="A user's level before the run, to reduce variance.")
@click.option("--score", "scores", multiple=True, metavar="COL", help="A score of every answer, to reduce variance.")
@click.option(
    "--mde",
    type=POSITIVE,
    default=MDE,
    show_default=True,
    help="The smallest difference worth finding; relative to control for a metric with no range.",
)
@click.option("--experiment", metavar="COL", help="The column that tells several experiments apart.")
@click.option(
    "--weight",
    "weights",
    multiple=True,
    callback=_named(POSITIVE),
    metavar="ARM=WEIGHT",
    help="Each arm's planned weight, against which the split is checked.",
)
@click.option("--lower-is-better", multiple=True, metavar="COL", help="A metric that should fall.")
@click.option(
    "--range",
    "ranges",
    multiple=True,
    callback=_named(read_range),
    metavar="COL=LOW..HIGH",
    help="A metric's range, where it is not 0..1.",
)
@click.option(
    "--guardrail",
    "guardrails",
    multiple=True,
    callback=_named(POSITIVE),
    metavar="COL=MARGIN",
    help="A metric that must not suffer, and the loss that is tolerated.",
)
@click.option("--harm-only", multiple=True, metavar="COL", help="A guardrail that blocks only on proven harm.")
@click.option("--segment", metavar="COL", help="The column that names the kind of traffic.")
@click.option(
    "--declare",
    "declared_segments",
    multiple=True,
    metavar="SEGMENT",
    help="A segment in which the goal must not suffer.",
)
@click.option("--segment-margin", type=POSITIVE, default=MDE, show_default=True, help="The loss tolerated there.")
@click.option("--alpha", type=ALPHA, default=DEFAULT_ALPHA, show_default=True, help="The chance of a false result.")
@click.option("--rho", type=SHARE, default=RHO, show_default=True, help="0 weighs rows alike, and 1 users.")
@click.option("--min-days", type=NumberParam(0, 3650), default=0, help="With --time, no ship comes sooner.")
@click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Read columns as this config defines the metrics of their names.  [default: splitvane.toml, if it is there]",
)
@dates_option
@segments_option
@markdown_option
@json_option
def analyze(
    file: Path,
    user: str | None,
    arm: str,
    metrics: tuple[str, ...],
    control: str,
    time: str | None,
    reported: str | None,
    task: str | None,
    history: tuple[str, ...],
    scores: tuple[str, ...],
    config_path: Path | None,
    experiment: str | None,
    segment: str | None,
    weights: dict[str, float],
    dates: DateOrder | None,
    by_segment: bool,
    markdown: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Report on FILE: a CSV, TSV, JSON Lines or Parquet table with a row for each observation."""
    names = list(dict.fromkeys([*metrics, *settings["guardrails"], *settings["harm_only"]]))
    if reported and not time:
        raise click.UsageError("--reported needs --time, for the time of each exchange.")
    columns = [arm, *names, *history, *scores, *filter(None, (user, time, reported, task, experiment, segment))]
    table = read_table(file, columns, [name for name in exports.EXPORT_COLUMNS if name not in columns])
    values = {name: exports.values_of(table, name) for name in (*names, *history, *scores)}
    tasks, finals = table.ids(task) if task else None, None
    if exports.holds_exchanges(table):
        tasks, finals = tasks or table.ids("task"), table.values("final")
    is_long = exports.holds_values(table) and "value" in names
    definitions, notes = exports.declared_metrics(config_path, {*names, *(table.labels("metric") if is_long else ())})
    arrivals = table.times(reported, dates) if reported else None
    if np.isnan(values[names[0]]).all():
        raise UserError(f'{file}: the column "{names[0]}" has no values. Name another with --metric.')
    times = table.times(time, dates) if time else None
    users = table.ids(user) if user else [str(row) for row in range(len(table))]
    arms = without_gap_marks(table.names(arm, [control, *weights]), [control, *weights])
    if not user:
        notes.append("Each row was taken to be a different user. If users recur, name their column with --user.")
    if marks := sorted({given for given, kept in zip(table.names(arm), arms, strict=True) if given and not kept}):
        notes.append(f'"{marks[0]}" was taken to mean no arm. If it is the name of one, give each arm a --weight.')
    segments = table.names(segment, settings["declared_segments"]) if segment else None

    rows_of = defaultdict[str, list[int]](list)
    experiments = table.names(experiment) if experiment else [file.stem] * len(table)
    for row in exports.counted_rows(table):
        name = experiments[row]
        if not name and arms[row] and users[row]:
            raise UserError(f"{table.where(row)}: {experiment} is empty. Name the row's experiment, or remove the row.")
        rows_of[name].append(row)
    rows_of.pop("", None)
    if not rows_of:
        cause = (
            f'the column "{experiment}" is empty. Name another with --experiment' if experiment else "no value stands"
        )
        raise UserError(f"{file}: {cause}.")

    results, empty = {}, []
    for name, rows in rows_of.items():
        own_arms = [arms[row] for row in rows]
        # One list of weights serves experiments with different arms, and one of them may have no control yet.
        present = sorted({control, *own_arms} - {""})
        planned = {each: weights[each] for each in weights if not experiment or each in present}
        if not planned and control not in own_arms and control in arms:
            planned = dict.fromkeys(present, 1.0)
        try:
            known = definitions.get(exports.only_metric(table, rows)) if is_long else None
            result = compare(
                [users[row] for row in rows],
                own_arms,
                {each: values[each][rows] for each in names},
                control=control,
                time=None if times is None else times[rows],
                segment=segments and [segments[row] for row in rows],
                weights=planned,
                definitions=definitions | ({"value": known} if known else {}),
                reported=None if arrivals is None else arrivals[rows],
                task=tasks and [tasks[row] for row in rows],
                final=None if finals is None else finals[rows],
                history={each: values[each][rows] for each in history},
                scores={each: values[each][rows] for each in scores},
                **settings,
            )
        except UserError as error:
            problem = f"{file}{f', experiment {name!r}' if experiment else ''}: {error}"
            # An experiment that has only just begun must not hide the others.
            empty.append(problem)
            if not isinstance(error, NoRowsError) or len(empty) == len(rows_of):
                raise UserError(problem) from None
            continue
        results[name] = replace(result, warnings=(*notes, *result.warnings))
    for problem in empty:
        click.echo(printable(problem), err=True)
    print_report(Report(experiments=results), as_json=as_json, markdown=markdown, by_segment=by_segment, live=False)
