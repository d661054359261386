"""Reads a file of people's labels, with a column or a row for each rater, or a row for each label."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from splitvane.analysis.calibration.agreement import UnlabelledScores
from splitvane.analysis.calibration.judges import Labelled, LabelScale, Sample
from splitvane.cli import label_matrix
from splitvane.errors import UserError, choices
from splitvane.tables.cells import one_spelling
from splitvane.tables.table import Table, read_table

MAX_LEVELS = 1000
JUDGE = "judge"
"""A column, or a rater, of this name holds the judge's scores."""
_DIGIT = re.compile(r"\d")
_IDS = ("id", "exchange_id", "item", "item_id", "answer_id")
_LABELS = ("label", "score", "value", "rating")
_LENGTHS = ("answer_chars", "length", "answer_length")
_JUDGES = ("judge", "judge_score", "judge_label")
_USERS = ("user", "user_id")
_ARMS = ("arm", "variant")
_PEOPLE = ("rater", "annotator", "coder")
_HUMANS = ("human", "human_score", "human_label")
_NUMBERED = tuple(
    f"{word}{gap}{mark}" for word in (*_PEOPLE, "human") for gap in ("", " ") for mark in (*range(1, 21), *"abcdefgh")
)

Given = tuple[list[str], list[float | None]]
"""One column of labels: the rater and the label in each row."""


@dataclass
class LabelRow:
    """All that the file says of one answer."""

    user: str
    arm: str
    people: dict[str, float] = field(default_factory=dict)
    judge: float | None = None
    chars: float | None = None

    @property
    def labelled(self) -> Labelled:
        people = {rater: float(label) for rater, label in self.people.items()}
        return Labelled(people, self.judge, self.chars)


def _first(table: Table, names: Sequence[str]) -> str | None:
    return next((name for name in names if name in table), None)


def _numbers(table: Table, column: str | None) -> list[float | None]:
    """A word such as pass or fail becomes a bool, which counts as 1 or 0 here and as an end of a rubric's scale."""
    if column is None:
        return [None] * len(table)
    cells = zip(table.values(column).tolist(), table.labels(column), strict=True)
    return [None if math.isnan(value) else value if _DIGIT.search(text) else bool(value) for value, text in cells]


def _texts(table: Table, column: str | None) -> list[str]:
    return table.labels(column) if column else [""] * len(table)


def read_labels(path: Path, rater_columns: Sequence[str] = (), *, rater_rows: bool = False) -> dict[str, LabelRow]:
    """Each answer by its id. In a file with no ids, each row is an answer."""
    if not rater_rows:
        known = (*_IDS, *_LABELS, *_LENGTHS, *_JUDGES, *_USERS, *_ARMS, *_PEOPLE, *_HUMANS, *_NUMBERED)
        table = read_table(path, rater_columns, [name for name in known if name not in rater_columns])
        if given := _labels(table, rater_columns):
            return _rows(table, given)
        if not label_matrix.looks_like_one(path):
            raise UserError(
                f"{path} has no columns of labels. Give it `id`, `rater` and `label`, or a column for each rater: "
                "`rater1`, `rater2`, or those that you name with --rater. If each row is a rater, add --rater-rows."
            )
    table = label_matrix.read_matrix(path)
    return _rows(table, _labels(table, [name for name in table.cells.columns if name not in _JUDGES]))


def _labels(table: Table, rater_columns: Sequence[str]) -> list[Given]:
    wide = rater_columns or [name for name in _NUMBERED if name in table]
    rater, label = _first(table, _PEOPLE), _first(table, (*_HUMANS, *_LABELS))
    if wide or not label or (rater and not _first(table, _IDS)):
        return [([name] * len(table), _numbers(table, name)) for name in wide]
    return [([name.casefold() or "rater" for name in _texts(table, rater)], _numbers(table, label))]


def _rows(table: Table, given: Sequence[Given]) -> dict[str, LabelRow]:
    id_column = _first(table, _IDS)
    ids = table.labels(id_column) if id_column else [table.where(number) for number in range(len(table))]
    users, arms = _texts(table, _first(table, _USERS)), one_spelling(_texts(table, _first(table, _ARMS)))
    lengths = _numbers(table, _first(table, _LENGTHS))
    given = [*given, ([JUDGE] * len(table), _numbers(table, _first(table, _JUDGES)))]

    rows: dict[str, LabelRow] = {}
    for number, key in enumerate(ids):
        if not key:
            raise UserError(f"{table.where(number)} has no {id_column}. Add it, or remove the row.")
        row = rows.setdefault(key, LabelRow(users[number] or key, arms[number]))
        row.chars = row.chars or lengths[number]
        for raters, values in given:
            if (value := values[number]) is not None and row.people.setdefault(raters[number], value) != value:
                raise UserError(f'{table.where(number)} gives "{key}" a second label from {raters[number]}. Keep one.')
    for row in rows.values():
        row.judge = row.people.pop(JUDGE, None)
    if not any(row.people for row in rows.values()):
        raise UserError(f"{table.path} holds no labels: those columns are empty.")
    return rows


def scale_of(path: Path, rows: Sequence[LabelRow], given: tuple[float, float] | None) -> LabelScale:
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


def samples(path: Path, rows: Sequence[LabelRow], control: str | None) -> dict[str, Sample]:
    """Each arm's first labelled answer of each user, and the judge's mean for each other user. Control is first."""
    has_arms = any(row.arm for row in rows)
    users = defaultdict[str, dict[str, list[LabelRow]]](lambda: defaultdict(list))
    arm_of: dict[str, str] = {}
    for row in rows:
        if row.judge is not None and (row.arm or not has_arms):
            if arm_of.setdefault(row.user, row.arm) != row.arm:
                raise UserError(f'{path}: user "{row.user}" is in two arms. Remove their rows.')
            users[row.arm or "all"][row.user].append(row)
    control = one_spelling([control or ""], users)[0]
    if len(users) > 1 and control not in users:
        raise UserError(f"{path} has several arms. Name one with --control. {choices(control, users)}")
    found = {}
    for arm in sorted(users, key=lambda name: (name != control, name)):
        labelled, others = [], []
        for theirs in users[arm].values():
            if first := next((row for row in theirs if row.people), None):
                labelled.append(first.labelled)
            else:
                others.append(fmean(row.judge for row in theirs if row.judge is not None))
        found[arm] = Sample(labelled, UnlabelledScores.of(others))
    return found
