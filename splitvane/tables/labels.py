"""Reads a file of people's labels, with a column or a row for each rater, or a row for each label."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from splitvane.errors import UserError
from splitvane.tables.cells import CellError, one_spelling
from splitvane.tables.files import open_text
from splitvane.tables.formats import HEADER_LINES, Cells, find_header, folded, split_rows
from splitvane.tables.table import Table, read_table
from splitvane.tables.values import read_values

ROLES = {
    "id": ("id", "exchange id", "item", "item id", "answer id"),
    "rater": ("rater", "annotator", "coder"),
    "label": ("human", "human score", "human label", "label", "score", "value", "rating"),
    "judge": ("judge", "judge score", "judge label"),
    "length": ("answer chars", "length", "answer length"),
    "user": ("user", "user id"),
    "arm": ("arm", "variant"),
}
"""The names under which each column is known. A rater who is called `judge` is the judge."""
_ONE_RATER = re.compile(r"(rater|annotator|coder|human) ?(\d+|[a-h])")
_MATRIX_CORNERS = (*ROLES["rater"], "raters", "observer", "name", "id", "item")


@dataclass
class LabelRow:
    """All that the file says of one answer."""

    user: str
    arm: str
    people: dict[str, float] = field(default_factory=dict)
    judge: float | None = None
    chars: float | None = None


def read_labels(
    path: Path, raters: Sequence[str] = (), ignored: Sequence[str] = (), *, rater_rows: bool = False
) -> tuple[dict[str, LabelRow], list[str]]:
    """Each answer by its id, and the columns that were not used. In a file with no ids, each row is an answer."""
    table = None if rater_rows else _bare_matrix(path)
    if table or rater_rows:
        table = table or _named_matrix(path)
        raters = [name for name in table.cells.columns if folded(name) not in ROLES["judge"]]
    else:
        known = [name for names in ROLES.values() for name in names if name not in map(folded, [*raters, *ignored])]
        table = read_table(path, [*raters, *ignored], known, rest=True)
    unused = {folded(name): name for name in table.cells.columns if name not in (*raters, *ignored)}
    raters = raters or [unused.pop(name) for name in sorted(unused) if _ONE_RATER.fullmatch(name)]
    roles = {
        role: unused.pop(found)
        for role, names in ROLES.items()
        if not (raters and role in ("rater", "label")) and (found := next(filter(unused.__contains__, names), None))
    }
    if not raters and ("label" not in roles or ("rater" in roles and "id" not in roles)):
        raise UserError(
            f"{path} has no columns of labels that are known, among {', '.join(list(table.cells.columns)[:20])}. Give "
            "it `id`, `rater` and `label`, or a column for each rater: `rater1`, `rater2`, or those that you name "
            "with --rater. If each row is a rater, add --rater-rows."
        )
    for name in unused.values():
        if role_hint := next(_possible_roles(table, name, roles, raters), None):
            raise UserError(
                f'{path}: the column "{name}" is not known, and may hold {role_hint}, or add --ignore "{name}".'
            )
    return _rows(table, roles, raters), list(unused.values())


def _possible_roles(table: Table, column: str, roles: dict[str, str], raters: Sequence[str]) -> Iterator[str]:
    """What an unknown column could be, such that leaving it out would change a figure."""
    given = [_numbers(table, name) for name in raters or [roles["label"]]]
    labels = [value for values in given for value in values if value is not None] or [0.0]
    cells = list(filter(None, table.ids(column)))
    with suppress(UserError):
        scores = [value for value in _numbers(table, column) if value is not None]
        if scores and min(*labels, 0) <= min(scores) and max(scores) <= max(*labels, 10) and len(table) > 1:
            yield "scores. Name it `judge`, or list it with the other raters by --rater"
    if 1 < len(set(cells)) < len(cells):
        if "id" not in roles and len(set(cells)) > 2:
            yield "the answers' ids, since its values repeat. Name it `id`"
        if not (raters or "rater" in roles or "id" in roles):
            yield "the raters. Name it `rater`"
        # Arms and users matter only to the corrected means, which need answers that the judge alone has scored.
        judged_alone = "judge" in roles and any(set(row) == {None} for row in zip(*given, strict=True))
        if judged_alone and not {"arm", "user"} <= roles.keys():
            yield "the arms or the users. Name it `arm` or `user`"


def _numbers(table: Table, column: str | None) -> list[float | None]:
    """A word such as pass or fail becomes a bool, which counts as 1 or 0 here and as an end of a rubric's scale."""
    if column is None:
        return [None] * len(table)
    cells = zip(table.values(column).tolist(), table.labels(column), strict=True)
    return [None if math.isnan(value) else value if re.search(r"\d", text) else bool(value) for value, text in cells]


def _rows(table: Table, roles: dict[str, str], raters: Sequence[str]) -> dict[str, LabelRow]:
    def texts(role: str) -> list[str]:
        return table.labels(roles[role]) if role in roles else [""] * len(table)

    given = [([name.casefold()] * len(table), _numbers(table, name)) for name in raters] or [
        ([name.casefold() or "rater" for name in texts("rater")], _numbers(table, roles["label"]))
    ]
    given.append((["judge"] * len(table), _numbers(table, roles.get("judge"))))
    ids = texts("id") if "id" in roles else list(map(table.where, range(len(table))))
    users = table.ids(roles["user"]) if "user" in roles else ids
    arms, lengths = one_spelling(texts("arm")), _numbers(table, roles.get("length"))
    rows: dict[str, LabelRow] = {}
    for number, key in enumerate(ids):
        if not key:
            raise UserError(f"{table.where(number)} has no {roles['id']}. Add it, or remove the row.")
        row = rows.setdefault(key, LabelRow(users[number] or key, arms[number]))
        row.chars = row.chars or lengths[number]
        for names, values in given:
            if (value := values[number]) is not None and row.people.setdefault(names[number], value) != value:
                raise UserError(f'{table.where(number)} gives "{key}" a second label from {names[number]}. Keep one.')
    for row in rows.values():
        row.judge = row.people.pop("judge", None)
    if not any(row.people for row in rows.values()):
        raise UserError(f"{table.path} holds no labels: those columns are empty.")
    return rows


def _is_label(cell: str) -> bool:
    with suppress(CellError):
        return bool(read_values([cell], commas_are_likely=True))
    return False


def _matrix_rows(path: Path) -> tuple[list[list[str]], str]:
    """Labels as papers print them, with a row for each rater; and the separator. Titles are left out."""
    with open_text(path) as file:
        lines = file.readlines() or [""]
    separator = find_header(lines[:HEADER_LINES])[1]
    rows = [
        ["" if cell in ".*" else cell for cell in map(str.strip, row)] for _, row in split_rows(path, lines, separator)
    ]
    return [row for row in rows if any(row[1:]) or _is_label(row[0])], separator


def _counts_up(row: list[str]) -> bool:
    """Whether it numbers the columns, perhaps after an empty corner."""
    cells = row if row[0] else row[1:]
    return any(cells == [str(first + step) for step in range(len(cells))] for first in (0, 1))


def _bare_matrix(path: Path) -> Table | None:
    """The file, if it has no header, and more columns than rows, as there are more answers than raters."""
    rows: list[list[str]] = []
    with suppress(UserError):
        rows, separator = _matrix_rows(path)
    first = [_is_label(cell) for row in rows[:1] for cell in row if cell]
    if not (1 < len(rows) < max(map(len, rows)) and 2 * sum(first) > len(first)):
        return None
    if not _is_label(rows[0][0]) and not any(_is_label(row[0]) for row in rows[1:]):
        raise UserError(f"{path}: its rows seem to begin with the raters' names. If so, add --rater-rows.")
    if _counts_up(rows[0]):
        raise UserError(f"{path}: its first row counts up, so it may be a header. Remove it, or add --rater-rows.")
    return _transposed(path, [[f"rater{number}", *row] for number, row in enumerate(rows, 1)], separator)


def _named_matrix(path: Path) -> Table:
    """Rows may begin with the raters' names, under a row of the answers' ids."""
    rows, separator = _matrix_rows(path)
    if not rows:
        raise UserError(f"{path} is empty. Export it again.")
    corner, named = rows[0][0], not any(_is_label(row[0]) for row in rows[1:])
    if corner.casefold() in _MATRIX_CORNERS if corner else named or _counts_up(rows[0]):
        rows = rows[1:]
    elif not named or _is_label(corner):
        rows = [[f"rater{number}", *row] for number, row in enumerate(rows, 1)]
    if len({row[0] for row in rows}) < len(rows):
        raise UserError(f"{path} has two rows for one rater. Give each rater one row, and a name of their own.")
    return _transposed(path, rows, separator)


def _transposed(path: Path, rows: list[list[str]], separator: str) -> Table:
    width = max(map(len, rows), default=1)
    columns = {row[0]: row[1:] + [""] * (width - len(row)) for row in rows}
    return Table(path, Cells(columns, range(1, width), "answer", separator))
