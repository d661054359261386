"""All that is stored about one exchange."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from splitvane.store import texts
from splitvane.store.database import Connection, literal, rows
from splitvane.transcript import unpack


def describe(db: Connection, exchange_id: str) -> dict[str, Any] | None:
    """Its record, its transcript, its scores, and the feedback on it and its task. What is unknown is None."""
    found = rows(db, "SELECT * EXCLUDE (runs, versions, user_key) FROM exchanges WHERE id = ?", [exchange_id])
    if not found:
        return None
    record = found[0]
    task_key, served = record.pop("task_key"), record["arms"]
    transcript = texts.transcripts(db, [exchange_id]).get(exchange_id)
    return record | {
        "started_at": datetime.fromtimestamp(record["started_at"], UTC),
        "user": record.pop("user_id"),
        "arms": dict(pair.split("=") for pair in served.split(",") if pair),
        "tool_call_count": record["tool_calls"],
        "answer": transcript and transcript.answer,
        "tool_calls": transcript and [msgspec.structs.asdict(call) for call in transcript.tool_calls],
        "cut": transcript and transcript.cut,
        "transcript": transcript,
        "feedback": _feedback(db, exchange_id, task_key),
        "scores": _scores(db, exchange_id),
    }


def _texts(db: Connection, condition: str) -> Mapping[str, Any]:
    found = db.execute(f"SELECT ref, body FROM texts WHERE {condition}").fetchall()
    return {ref: msgspec.json.decode(unpack(body)) for ref, body in found}


def _feedback(db: Connection, exchange_id: str, task_key: int) -> list[dict[str, Any]]:
    """Oldest first. Feedback by this id shows at once, and the rest after the next pass."""
    found = rows(
        db,
        """SELECT id, metric, value, has_value, observed_at, arrival FROM observations
            WHERE target_kind = 'id' AND target = $id
        UNION SELECT observation_id, metric, value, has_value, observed_at, arrival FROM memory.feedback
            WHERE task_key = $task AND (exchange_id = $id OR level = 'task')
        ORDER BY observed_at, arrival""",
        {"id": exchange_id, "task": task_key},
    )
    comments = _texts(db, f"kind = 'comment' AND {texts.one_of('ref', [each['id'] for each in found])}")
    return [
        {
            "metric": each["metric"],
            "value": each["value"],
            "withdrawn": each["has_value"] and each["value"] is None,
            "comment": comments.get(each["id"]),
            "at": datetime.fromtimestamp(each["observed_at"], UTC),
        }
        for each in found
    ]


def _scores(db: Connection, exchange_id: str) -> dict[str, dict[str, Any]]:
    """Each scorer's latest result."""
    mine = f"exchange_id = {literal(exchange_id)}"
    details = _texts(db, f"{mine} AND kind = 'score'")
    query = f"SELECT scorer, version, value, reason FROM scores WHERE {mine} AND metric = scorer ORDER BY scored_at"
    return {
        scorer: {"version": version, "value": value, "unscored": reason, "detail": details.get(f"{scorer}:{version}")}
        for scorer, version, value, reason in db.execute(query).fetchall()
    }
