"""The daily probe's runs, and the production exchanges that may become cases."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from splitvane.store import texts
from splitvane.store.database import Connection, scalar
from splitvane.store.texts import TextRow
from splitvane.transcript import pack, unpack

CaseSource = Literal["down", "failed", "flagged", "sample"]

HISTORY_RUNS = 365


class ProbeRun(NamedTuple):
    ran_at: float
    pass_rate: float | None
    baseline: float | None
    firing: bool


def add_run(db: Connection, experiment: str, arm: str, run: ProbeRun, failures: object) -> None:
    """Record a run. Its failing answers replace those of the run before."""
    db.execute("INSERT INTO probe_runs VALUES (?, ?, ?, ?, ?, ?)", [experiment, arm, *run])
    db.execute("DELETE FROM texts WHERE kind = 'probe' AND ref = ?", [f"{experiment}={arm}"])
    texts.add(db, [TextRow("probe", None, f"{experiment}={arm}", run.ran_at, pack(failures))])


def runs(db: Connection, experiment: str, arm: str) -> list[ProbeRun]:
    """The latest runs, oldest first."""
    found = db.execute(
        """SELECT ran_at, pass_rate, baseline, firing FROM probe_runs
        WHERE experiment = ? AND arm = ? ORDER BY ran_at DESC LIMIT ?""",
        [experiment, arm, HISTORY_RUNS],
    )
    return [ProbeRun(*row) for row in reversed(found.fetchall())]


def last_failures(db: Connection, experiment: str, arm: str) -> bytes:
    """As a JSON list, which is empty once they have expired."""
    body = scalar(db, "SELECT body FROM texts WHERE kind = 'probe' AND ref = ?", [f"{experiment}={arm}"])
    return unpack(body) if body else b"[]"


def usual_model(db: Connection, protocol: str, other_than: Sequence[str]) -> str | None:
    """The model that has lately answered most often in this API, preferring one that no arm asked for."""
    model: str | None = scalar(
        db,
        """SELECT first(model ORDER BY unchanged DESC, list_contains(?::VARCHAR[], model), answers DESC) FROM (
            SELECT model, len(versions) = 0 AS unchanged, count(*) AS answers FROM (
                FROM exchanges WHERE protocol = ? AND model IS NOT NULL ORDER BY started_at DESC LIMIT 10000
            ) GROUP BY ALL)""",
        [list(other_than), protocol],
    )
    return model


_TROUBLED = {
    "down": "SELECT exchange_id FROM outcomes WHERE metric = 'thumbs' AND value = 0 AND level <> 'user'",
    "failed": "SELECT exchange_id FROM outcomes WHERE metric = 'task_success' AND value = 0 AND level <> 'user'",
    "flagged": "SELECT exchange_id FROM scores WHERE severity IN ('hard', 'soft')",
}


def candidates(db: Connection, sources: Sequence[CaseSource], since: float, seed: int, limit: int) -> list[str]:
    """Exchanges that still have a transcript: troubled ones newest first, or else a sample.

    Every prefix of the sample holds each segment in proportion to its traffic, after one of each.
    """
    kept = """FROM exchanges WHERE started_at >= $since AND result = 'ok'
        AND id IN (SELECT exchange_id FROM texts WHERE kind = 'transcript')"""
    parameters: dict[str, float] = {"since": since, "limit": limit}
    if "sample" in sources:
        parameters["seed"] = seed
        query = f"""WITH kept AS (SELECT id, segment, md5_number_lower($seed::VARCHAR || id) AS shuffled {kept}),
            drawn AS (SELECT count(*) AS size, arg_min(id, shuffled, $limit) AS ids FROM kept GROUP BY segment),
            placed AS (SELECT size, unnest(ids) AS id, generate_subscripts(ids, 1) - 1 AS place FROM drawn)
            SELECT id FROM placed ORDER BY place / size, size DESC, id LIMIT $limit"""
    else:
        troubled = " UNION ".join(_TROUBLED[source] for source in sources)
        query = f"SELECT id {kept} AND id IN ({troubled}) ORDER BY started_at DESC, id LIMIT $limit"
    return [exchange_id for (exchange_id,) in db.execute(query, parameters).fetchall()]
