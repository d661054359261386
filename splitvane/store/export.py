"""Writes stored records as Parquet, JSON Lines or CSV."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec

from splitvane.analysis.metrics import MEASURED
from splitvane.store import texts
from splitvane.store.database import Connection, as_table, column_types, insert, literal, scalar
from splitvane.store.user_rows import MEASURED_SQL
from splitvane.transcript import UNREADABLE, unpack

Format = Literal["parquet", "jsonl", "csv"]
Subject = Literal["exchanges", "feedback", "scores", "transcripts"]

_OPTIONS = {"parquet": "FORMAT parquet, COMPRESSION zstd", "jsonl": "FORMAT json", "csv": "FORMAT csv, HEADER"}
_PART_ROWS = 1000


def _time(column: str) -> str:
    return f"make_timestamp(({column} * 1e6)::BIGINT)"


def _exchanges(db: Connection, experiment: str | None, since: float) -> str:
    if experiment is None:
        return f"(FROM exchanges WHERE started_at >= {since})"
    runs = db.execute("SELECT run FROM runs WHERE experiment = ?", [experiment]).fetchall()
    run = f"CASE {' '.join(f'WHEN runs[{literal(run)}] IS NOT NULL THEN {literal(run)}' for (run,) in runs)} END"
    return f"(SELECT *, {run} AS run FROM exchanges WHERE started_at >= {since} AND run IS NOT NULL)"


def _context(experiment: str | None) -> str:
    """For one experiment it has the run and arm in which an exchange is compared, so `analyze` can read the file."""
    compared = ", e.run, e.runs[e.run] AS arm" if experiment else ""
    arms = "array_to_string([served.key || '=' || served.value FOR served IN map_entries(e.arms)], ',')"
    return f'e.user_id AS "user", e.task, e.segment, {arms} AS arms {compared}'


def _query(
    db: Connection, subject: Literal["exchanges", "feedback", "scores"], experiment: str | None, since: float
) -> str:
    exchanges = _exchanges(db, experiment, since)
    context = _context(experiment)
    match subject:
        case "exchanges":
            rates = ", ".join(f"{MEASURED_SQL[name][0]} AS {name}" for name, each in MEASURED.items() if each.bounds)
            return f"""SELECT id, {_time("started_at")} AS time, {context}, e.* EXCLUDE (
                id, started_at, user_id, task, segment, arms, runs, versions, draw, had_transcript, user_key, task_key,
                revision {", run" if experiment else ""}), {rates} FROM {exchanges} e"""
        case "scores":
            return f"""SELECT exchange_id, {_time("started_at")} AS time, {context},
                metric, value, reason AS unscored, severity, scorer, version
                FROM scores JOIN {exchanges} e ON id = exchange_id"""
        case "feedback":
            _unpack_comments(db)
            return f"""SELECT {_time("o.observed_at")} AS time, o.metric, o.value,
                    o.has_value AND o.value IS NULL AS withdrawn, comment, target_kind, target,
                    f.exchange_id, {context}, coalesce(standing, false) AS standing
                FROM observations o LEFT JOIN feedback f USING (arrival)
                LEFT JOIN comments ON ref = o.id LEFT JOIN {_exchanges(db, experiment, 0)} e ON e.id = f.exchange_id
                WHERE o.observed_at >= {since} {"AND e.id IS NOT NULL" if experiment else ""} ORDER BY o.arrival"""


def _unpack_comments(db: Connection) -> None:
    db.execute("CREATE TEMP TABLE comments (ref VARCHAR, comment VARCHAR)")
    for found in _in_parts(db, "SELECT ref, body FROM texts WHERE kind = 'comment'"):
        comments = {}
        for ref, body in found:
            with suppress(*UNREADABLE):
                comments[ref] = msgspec.json.decode(unpack(body))
        insert(db, "comments", {"ref": list(comments), "comment": list(comments.values())})


def _in_parts(db: Connection, query: str) -> Iterator[list[tuple[Any, ...]]]:
    """A query's rows, a few at a time. Other queries may run in between."""
    count = scalar(db, f"CREATE TEMP TABLE parts AS SELECT row_number() OVER () AS n, * FROM ({query})")
    for start in range(0, count, _PART_ROWS):
        yield db.execute(f"SELECT * EXCLUDE (n) FROM parts WHERE n > {start} AND n <= {start + _PART_ROWS}").fetchall()


def _transcripts(db: Connection, experiment: str | None, since: float) -> Iterator[str]:
    """Queries for a few transcripts each, and at least one. DuckDB works on 2,048 rows at once, which may not fit."""
    exchanges = _exchanges(db, experiment, since)
    stored = f"SELECT exchange_id FROM texts SEMI JOIN {exchanges} ON id = exchange_id WHERE kind = 'transcript'"
    lists = ([key for (key,) in rows] for rows in _in_parts(db, f"{stored} ORDER BY exchange_id"))
    parts = (found for ids in lists for found in texts.a_few_at_a_time(db, ids))
    for found in chain([next(parts, {})], parts):
        columns = {
            "id": list(found),
            "question": [each.question for each in found.values()],
            "answer": [each.answer for each in found.values()],
            "transcript": [msgspec.json.encode(each).decode() for each in found.values()],
        }
        unpacked, parameters = as_table(columns, dict.fromkeys(columns, "VARCHAR"))
        db.execute(f"CREATE OR REPLACE TEMP TABLE unpacked AS {unpacked}", parameters)
        yield f"""SELECT id, {_time("started_at")} AS time, {_context(experiment)}, question, answer,
                transcript::JSON AS transcript
            FROM unpacked JOIN (FROM {exchanges} WHERE {texts.one_of("id", list(found))}) e USING (id)"""


def _as_text(name: str, kind: str, form: Format) -> str:
    if kind == "TIMESTAMP" and form != "parquet":
        return f"""strftime("{name}", '%Y-%m-%dT%H:%M:%S.%gZ') AS "{name}" """
    if kind == "VARCHAR" and form == "csv":
        # A spreadsheet runs a cell that begins like a formula, and shows one that begins with an apostrophe as text.
        return rf"""regexp_replace("{name}", '^(\s*[=+\-@]|[\t\r])', '''\1') AS "{name}" """
    return f'"{name}"'


def _write(db: Connection, query: str, path: Path, form: Format) -> int:
    columns = ", ".join(_as_text(name, kind, form) for name, kind in column_types(db, f"({query})").items())
    written: int = scalar(db, f"COPY (SELECT {columns} FROM ({query})) TO {literal(path)} ({_OPTIONS[form]})")
    return written


def _join(db: Connection, parts: Sequence[Path], path: Path, form: Format) -> None:
    if form == "parquet":
        options = f"{_OPTIONS[form]}, PRESERVE_ORDER false, ROW_GROUP_SIZE 100"
        db.execute(f"COPY (FROM read_parquet([{', '.join(map(literal, parts))}])) TO {literal(path)} ({options})")
        return
    with path.open("wb") as whole:
        for part in parts:
            with part.open("rb") as lines:
                if form == "csv" and whole.tell():
                    lines.readline()
                shutil.copyfileobj(lines, whole)
            part.unlink()


def export(db: Connection, path: Path, subject: Subject, form: Format, experiment: str | None, since: float) -> int:
    """Write the file, and return its number of rows. Others may be left beside it."""
    if subject != "transcripts":
        return _write(db, _query(db, subject, experiment, since), path, form)
    parts, written = list[Path](), 0
    for query in _transcripts(db, experiment, since):
        parts.append(path.with_name(f"part-{len(parts)}"))
        written += _write(db, query, parts[-1], form)
    _join(db, parts, path, form)
    return written
