"""Reads a file of people's labels, with a column for each rater or a row for each label."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from splitvane.analysis.agreement import Moments
from splitvane.analysis.calibration import Labelled, Sample, Scale
from splitvane.errors import UserError, choices
from splitvane.tables.table import Table, read_table

MAX_LEVELS = 1000
_IDS = ("id", "exchange_id", "item")
_LABELS = ("label", "score", "value")
_LENGTHS = ("answer_chars", "length")
_RATERS = ("human", *(f"{word}{gap}{n}" for word in ("rater", "annotator") for gap in ("", " ") for n in range(1, 21)))


@dataclass
class Row:
    """All that the file says of one answer."""

    user: str
    arm: str
    people: dict[str, float] = field(default_factory=dict)
    judge: float | None = None
    chars: float | None = None

    @property
    def labelled(self) -> Labelled:
        return Labelled(self.people, self.judge, self.chars)


def _first(table: Table, names: Sequence[str]) -> str | None:
    return next((name for name in names if name in table), None)


def _numbers(table: Table, column: str | None) -> list[float | None]:
    if column is None:
        return [None] * len(table)
    return [None if math.isnan(value) else value for value in table.values(column).tolist()]


def _texts(table: Table, column: str | None) -> list[str]:
    return table.labels(column) if column else [""] * len(table)


def read_labels(path: Path, rater_columns: Sequence[str] = ()) -> dict[str, Row]:
    """Each answer by its id. In a file with no ids, each row is an answer."""
    optional = (*_IDS, *_LABELS, *_LENGTHS, "rater", "judge", "arm", "user", *(() if rater_columns else _RATERS))
    table = read_table(path, rater_columns, [name for name in optional if name not in rater_columns])
    id_column, label_column = _first(table, _IDS), _first(table, _LABELS)
    if wide := rater_columns or [name for name in _RATERS if name in table]:
        given = [([name] * len(table), _numbers(table, name)) for name in wide]
    elif label_column and (id_column or "rater" not in table):
        names = [name.casefold() or "rater" for name in _texts(table, _first(table, ["rater"]))]
        given = [(names, _numbers(table, label_column))]
    else:
        raise UserError(
            f"{path} has no columns of labels. Give it `id`, `rater` and `label`, or a column for each rater: "
            "`rater1`, `rater2`, or those that you name with --rater."
        )
    ids = table.labels(id_column) if id_column else [table.where(number) for number in range(len(table))]
    users, arms = (_texts(table, _first(table, [name])) for name in ("user", "arm"))
    scores, lengths = _numbers(table, _first(table, ["judge"])), _numbers(table, _first(table, _LENGTHS))

    rows: dict[str, Row] = {}
    for number, key in enumerate(ids):
        if not key:
            raise UserError(f"{table.where(number)} has no {id_column}. Add it, or remove the row.")
        row = rows.setdefault(key, Row(users[number] or key, arms[number]))
        if row.judge is not None and scores[number] not in (None, row.judge):
            raise UserError(f'{table.where(number)} gives "{key}" a second, different score from the judge. Keep one.')
        row.judge = row.judge if scores[number] is None else scores[number]
        row.chars = row.chars or lengths[number]
        for raters, values in given:
            if (value := values[number]) is not None and row.people.setdefault(raters[number], value) != value:
                raise UserError(f'{table.where(number)} gives "{key}" a second label from {raters[number]}. Keep one.')
    if not any(row.people for row in rows.values()):
        raise UserError(f"{path} holds no labels: those columns are empty.")
    return rows


def scale_of(path: Path, rows: Sequence[Row], given: tuple[float, float] | None) -> Scale:
    """The scale that was given, or else the range of the file's scores."""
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
    return Scale(*given) if given else Scale(min(scores) - (len(scores) == 1), max(scores))


def samples(path: Path, rows: Sequence[Row], control: str | None) -> dict[str, Sample]:
    """Each arm's first labelled answer of each user, and the judge's mean for each other user. Control is first."""
    has_arms = any(row.arm for row in rows)
    users = defaultdict[str, dict[str, list[Row]]](lambda: defaultdict(list))
    arm_of: dict[str, str] = {}
    for row in rows:
        if row.judge is not None and (row.arm or not has_arms):
            if arm_of.setdefault(row.user, row.arm) != row.arm:
                raise UserError(f'{path}: user "{row.user}" is in two arms. Remove their rows.')
            users[row.arm or "all"][row.user].append(row)
    if len(users) > 1 and control not in users:
        raise UserError(f"{path} has several arms. Name one with --control. {choices(control or '', users)}")
    found = {}
    for arm in sorted(users, key=lambda name: (name != control, name)):
        labelled, others = [], []
        for theirs in users[arm].values():
            if first := next((row for row in theirs if row.people), None):
                labelled.append(first.labelled)
            else:
                others.append(fmean(row.judge for row in theirs if row.judge is not None))
        found[arm] = Sample(labelled, Moments.of(others))
    return found
