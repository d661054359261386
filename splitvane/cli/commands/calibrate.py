"""`splitvane calibrate`: compare a judge with people."""

from collections.abc import Mapping
from pathlib import Path

import click
import msgspec

from splitvane.analysis import wording
from splitvane.analysis.calibration import judges
from splitvane.analysis.calibration.judges import Calibration
from splitvane.cli import label_files
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.cli.render.escapes import printable
from splitvane.errors import UserError


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--scorer", metavar="NAME", help="The judge. With FILE, store its labels for this judge first.")
@click.option("--rater", "raters", metavar="COL", multiple=True, help="A column that holds one rater's labels.")
@click.option("--rater-rows", is_flag=True, help="FILE has a row for each rater, and a column for each answer.")
@click.option("--control", metavar="NAME", help="The control, where FILE has an `arm` column.")
@click.option("--scale", nargs=2, type=float, metavar="LOW HIGH", help="FILE's scale. [default: 1 to its top]")
@click.option(
    "--pass", "passing", type=float, multiple=True, help="A score in FILE that is a pass. [default: top half]"
)
@config_option
@json_option
def calibrate(
    file: Path | None,
    scorer: str | None,
    raters: tuple[str, ...],
    rater_rows: bool,
    control: str | None,
    scale: tuple[float, float] | None,
    passing: tuple[float, ...],
    config_path: Path,
    as_json: bool,
) -> None:
    """Compare a judge with people.

    With no FILE, this uses the labels that the hub has stored. FILE has the columns `id`, `rater` and `label`, or a
    column for each rater: `rater1`, `rater2`. With --scorer its ids are exchange ids, and its labels are stored.
    Without, it is read by itself, with the judge's scores in `judge`, and perhaps `arm`, `user` and `length`.
    Bare labels with no header, in more columns than rows, are read as a row for each rater.
    """
    if file and not scorer:
        rows = list(label_files.read_labels(file, raters, rater_rows=rater_rows).values())
        ends = label_files.scale_of(file, rows, scale)
        arms = label_files.samples(file, rows, control)
        result = judges.calibrate(
            [row.labelled for row in rows if row.people],
            ends,
            {file.name: arms} if len(arms) > 1 or any(sample.others.size for sample in arms.values()) else {},
            passing,
        )
        if not result.judge:
            click.echo("To compare a judge, add a `judge` column, or give --scorer if the ids are exchanges.", err=True)
        elif not scale:
            click.echo(f"The scale is taken to run from {ends.low:g} to {ends.high:g}. --scale sets another.", err=True)
    else:
        if control or scale or passing or rater_rows:
            raise UserError("--control, --scale, --pass and --rater-rows are for a FILE by itself, without --scorer.")
        if file:
            _store(config_path, file, scorer, label_files.read_labels(file, raters))
        result = msgspec.convert(
            ask(config_path, "/api/calibration", query={"scorer": scorer}, reads=True), Calibration
        )
    if as_json:
        print_json(result)
    else:
        for sentence in result.sentences:
            click.echo(click.wrap_text(printable(sentence), 100, subsequent_indent="  "))


def _store(config_path: Path, file: Path, scorer: str | None, rows: Mapping[str, label_files.LabelRow]) -> None:
    labels = [
        {"id": key, "rater": rater, "score": score} for key, row in rows.items() for rater, score in row.people.items()
    ]
    stored = ask(config_path, "/api/labels", body={"scorer": scorer, "labels": labels})
    if not stored["stored"]:
        raise UserError(f"{file}: none of its ids is a stored exchange. Its `id` column must hold `X-Splitvane-Id`s.")
    click.echo(f"Stored {wording.count(stored['stored'], 'label')}.", err=True)
    if unknown := stored["unknown"]:
        click.echo(
            f"Left out {wording.count(len(unknown), 'id')} of no stored exchange, such as {unknown[0]!r}.", err=True
        )
