"""`splitvane calibrate`: compare a judge with people."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import click
import msgspec

from splitvane.analysis import wording
from splitvane.analysis.calibration import judges
from splitvane.analysis.calibration.agreement import UnlabelledScores
from splitvane.analysis.calibration.judges import Calibration, Labelled, LabelScale, Sample
from splitvane.cli.connection import ask
from splitvane.cli.options import config_option, json_option, print_json
from splitvane.cli.render.escapes import printable
from splitvane.errors import UserError, choices
from splitvane.tables.cells import one_spelling
from splitvane.tables.labels import LabelRow, read_labels
from splitvane.tables.table import without_gap_marks

MAX_LEVELS = 1000


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--scorer", metavar="NAME", help="The judge. With FILE, store its labels for this judge first.")
@click.option("--rater", "raters", metavar="COL", multiple=True, help="A column that holds one rater's labels.")
@click.option("--ignore", "ignored", metavar="COL", multiple=True, help="A column of FILE to leave out.")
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
    ignored: tuple[str, ...],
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
    by_id, unused = read_labels(file, raters, ignored, rater_rows=rater_rows) if file else ({}, [])
    if unused:
        click.echo(printable(f"These columns were not used: {wording.listing(unused)}."), err=True)
    if file and not scorer:
        rows = list(by_id.values())
        ends = _scale_of(file, rows, scale)
        arms = _samples(file, rows, control)
        result = judges.calibrate(
            [_labelled(row) for row in rows if row.people],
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
            _store(config_path, file, scorer, by_id)
        result = msgspec.convert(
            ask(config_path, "/api/calibration", query={"scorer": scorer}, reads=True), Calibration
        )
    if as_json:
        print_json(result)
    else:
        for sentence in result.sentences:
            click.echo(click.wrap_text(printable(sentence), 100, subsequent_indent="  "))


def _store(config_path: Path, file: Path, scorer: str | None, rows: Mapping[str, LabelRow]) -> None:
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


def _scale_of(path: Path, rows: Sequence[LabelRow], given: tuple[float, float] | None) -> LabelScale:
    """The scale that was given, or else from 1, or a lower score, to the file's highest."""
    people = {value for row in rows for value in row.people.values()}
    scores = people | {row.judge for row in rows if row.judge is not None}
    if len(people) > MAX_LEVELS:
        raise UserError(f"{path} has over {MAX_LEVELS:,} different labels. Round them to the steps of a scale.")
    if given and not (given[0] < given[1] and given[0] <= min(scores) and max(scores) <= given[1]):
        raise UserError(f"{path} has scores from {min(scores):g} to {max(scores):g}. Give a --scale that holds them.")
    judged = {row.judge for row in rows if row.judge is not None}
    if not given and len(people) > 1 and len(judged) > 1 and (max(people) <= 1) != (max(judged) <= 1):
        raise UserError(
            f"{path}: people's labels go up to {max(people):g} and the judge's to {max(judged):g}. Put both on one "
            "scale, or give --scale if they are on one already."
        )
    low, high = given or (min(*scores, 1 if max(scores) > 1 else 0), max(*scores, 1))
    return LabelScale(float(low), float(high))


def _samples(path: Path, rows: Sequence[LabelRow], control: str | None) -> dict[str, Sample]:
    """Each arm's first labelled answer of each user, and the judge's mean for each other user. Control is first."""
    arms = without_gap_marks([row.arm for row in rows], [control or ""])
    has_arms = any(arms)
    users = defaultdict[str, dict[str, list[LabelRow]]](lambda: defaultdict(list))
    arm_of: dict[str, str] = {}
    for row, arm in zip(rows, arms, strict=True):
        if row.judge is not None and (arm or not has_arms):
            if arm_of.setdefault(row.user, arm) != arm:
                raise UserError(f'{path}: user "{row.user}" is in two arms. Remove their rows.')
            users[arm or "all"][row.user].append(row)
    control = one_spelling([control or ""], users)[0]
    if len(users) > 1 and control not in users:
        raise UserError(f"{path} has several arms. Name one with --control. {choices(control, users)}")
    found = {}
    for arm in sorted(users, key=lambda name: (name != control, name)):
        labelled, others = [], []
        for theirs in users[arm].values():
            if first := next((row for row in theirs if row.people), None):
                labelled.append(_labelled(first))
            else:
                others.append(fmean(row.judge for row in theirs if row.judge is not None))
        found[arm] = Sample(labelled, UnlabelledScores.of(others))
    return found


def _labelled(row: LabelRow) -> Labelled:
    return Labelled({rater: float(label) for rater, label in row.people.items()}, row.judge, row.chars)
