"""Writes stored records as Parquet, JSON Lines or CSV."""

import json
from pathlib import Path
from typing import Literal

import msgspec

from splitvane.store import texts
from splitvane.store.database import Connection, as_table, column_types, literal, scalar
from splitvane.transcript import unpack

Format = Literal["parquet", "jsonl", "csv"]
Subject = Literal["exchanges", "feedback", "scores", "transcripts"]

_OPTIONS = {"parquet": "FORMAT parquet, COMPRESSION zstd", "jsonl": "FORMAT json", "csv": "FORMAT csv, HEADER"}
_TEXTS_AT_ONCE = 200


def _time(column: str) -> str:
    return f"make_timestamp(({column} * 1e6)::BIGINT)"


def _arm(experiment: str | None) -> str:
    """For one experiment, the run and arm in which an exchange is compared, so that `analyze` can read the file."""
    if experiment is None:
        return ""
    return ", split_part(entry, '=', 1) AS run, split_part(entry, '=', 2) AS arm"


def _exchanges(db: Connection, experiment: str | None, since: float) -> str:
    if experiment is None:
        return f"(FROM exchanges WHERE started_at >= {since})"
    runs = scalar(db, "SELECT string_agg(run, '|') FROM runs WHERE experiment = ?", [experiment])
    entry = f"regexp_extract(runs, {literal(f'({runs})=[^,]*')})"
    return f"(SELECT *, {entry} AS entry FROM exchanges WHERE started_at >= {since} AND {entry} <> '')"


def _query(db: Connection, subject: Subject, experiment: str | None, since: float) -> str:
    exchanges = _exchanges(db, experiment, since)
    context = f'e.user_id AS "user", e.task, e.segment, e.arms {_arm(experiment)}'
    match subject:
        case "exchanges":
            return f"""SELECT id, {_time("started_at")} AS time, {context}, e.* EXCLUDE (
                id, started_at, user_id, task, segment, arms, runs, versions, draw, had_transcript, user_key, task_key
                {", entry" if experiment else ""}) FROM {exchanges} e"""
        case "scores":
            return f"""SELECT exchange_id, {_time("started_at")} AS time, {context},
                metric, value, reason AS unscored, severity, scorer, version
                FROM scores JOIN {exchanges} e ON id = exchange_id"""
        case "feedback":
            _unpack_comments(db)
            return f"""SELECT {_time("o.observed_at")} AS time, o.metric, o.value,
                    o.has_value AND o.value IS NULL AS withdrawn, comment, target_kind, target,
                    f.exchange_id, {context}, coalesce(standing, false) AS standing
                FROM observations o LEFT JOIN memory.feedback f USING (arrival)
                LEFT JOIN comments ON ref = o.id LEFT JOIN {_exchanges(db, experiment, 0)} e ON e.id = f.exchange_id
                WHERE o.observed_at >= {since} {"AND e.id IS NOT NULL" if experiment else ""} ORDER BY o.arrival"""
        case "transcripts":
            _unpack_transcripts(db, exchanges)
            return f"""SELECT id, {_time("started_at")} AS time, {context}, question, answer, transcript
                FROM unpacked JOIN {exchanges} e USING (id)"""


def _append(db: Connection, table: str, columns: dict[str, list[str]]) -> None:
    query, parameters = as_table(columns, dict.fromkeys(columns, "VARCHAR"))
    db.execute(f"INSERT INTO {table} {query}", parameters)


def _unpack_comments(db: Connection) -> None:
    found = db.execute("SELECT ref, body FROM texts WHERE kind = 'comment'").fetchall()
    db.execute("CREATE TEMP TABLE comments (ref VARCHAR, comment VARCHAR)")
    _append(
        db, "comments", {"ref": [ref for ref, _ in found], "comment": [json.loads(unpack(body)) for _, body in found]}
    )


def _unpack_transcripts(db: Connection, exchanges: str) -> None:
    db.execute("CREATE TEMP TABLE unpacked (id VARCHAR, question VARCHAR, answer VARCHAR, transcript JSON)")
    query = (
        f"SELECT exchange_id FROM texts SEMI JOIN {exchanges} ON id = exchange_id WHERE kind = 'transcript' ORDER BY 1"
    )
    ids = [key for (key,) in db.execute(query).fetchall()]
    for start in range(0, len(ids), _TEXTS_AT_ONCE):
        found = texts.transcripts(db, ids[start : start + _TEXTS_AT_ONCE])
        columns = {
            "id": list(found),
            "question": [each.question for each in found.values()],
            "answer": [each.answer for each in found.values()],
            "transcript": [msgspec.json.encode(each).decode() for each in found.values()],
        }
        _append(db, "unpacked", columns)


def _as_text(name: str, kind: str, form: Format) -> str:
    if kind == "TIMESTAMP" and form != "parquet":
        return f"""strftime("{name}", '%Y-%m-%dT%H:%M:%S.%gZ') AS "{name}" """
    if kind == "VARCHAR" and form == "csv":
        # A spreadsheet runs a cell that begins like a formula, and shows one that begins with an apostrophe as text.
        return rf"""regexp_replace("{name}", '^(\s*[=+\-@]|[\t\r])', '''\1') AS "{name}" """
    return f'"{name}"'


def export(db: Connection, path: Path, subject: Subject, form: Format, experiment: str | None, since: float) -> int:
    """Write the file, and return its number of rows."""
    query = f"({_query(db, subject, experiment, since)})"
    columns = ", ".join(_as_text(name, kind, form) for name, kind in column_types(db, query).items())
    written: int = scalar(db, f"COPY (SELECT {columns} FROM {query}) TO {literal(path)} ({_OPTIONS[form]})")
    return written
