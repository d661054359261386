"""The past of experiments: their runs, the looks at their goals, and the audit trail."""

from collections.abc import Sequence

import msgspec

from splitvane.plan import Experiment
from splitvane.store.database import Connection, columns_of, insert, scalar


class AuditEntry(msgspec.Struct, frozen=True):
    at: float
    actor: str
    action: str
    detail: str
    experiment: str | None = None


class Run(msgspec.Struct, frozen=True):
    planned: Experiment
    started_at: float
    closed_at: float | None
    result: msgspec.Raw | None
    """Its last `ExperimentResult`, as JSON."""


class Look(msgspec.Struct, frozen=True):
    arm: str
    looked_at: float
    users: int
    difference: float
    low: float
    high: float


def add_audit(db: Connection, entries: Sequence[AuditEntry], revision: int) -> None:
    for entry in entries:
        db.execute("INSERT INTO audit VALUES ($2, $1, $3, $4, $5, $6)", [revision, *msgspec.structs.astuple(entry)])


def audit(db: Connection, experiment: str | None = None, limit: int = 500) -> list[AuditEntry]:
    """The latest changes to the plan, newest first."""
    found = db.execute(
        """SELECT changed_at, actor, action, detail, experiment FROM audit
        WHERE $1 IS NULL OR experiment = $1 ORDER BY revision DESC, rowid DESC LIMIT $2""",
        [experiment, limit],
    )
    return [AuditEntry(*row) for row in found.fetchall()]


def note_run(db: Connection, planned: Experiment, started_at: float, closed_at: float | None, now: float) -> None:
    """Record an experiment's current run, which closes any earlier one."""
    # Pins are user ids, and would outlive both their line in the config and `forget`.
    unpinned = msgspec.structs.replace(planned, pins={})
    db.execute(
        "INSERT INTO runs VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO UPDATE SET closed_at = excluded.closed_at",
        [planned.run, planned.name, started_at, closed_at, msgspec.json.encode(unpinned).decode()],
    )
    db.execute(
        "UPDATE runs SET closed_at = ? WHERE experiment = ? AND run <> ? AND closed_at IS NULL",
        [now, planned.name, planned.run],
    )


def save_result(db: Connection, run: str, result: object) -> None:
    db.execute("UPDATE runs SET result = ? WHERE run = ?", [msgspec.json.encode(result).decode(), run])


def result(db: Connection, run: str) -> str | None:
    stored: str | None = scalar(db, "SELECT result FROM runs WHERE run = ?", [run])
    return stored


def runs(db: Connection, experiment: str | None = None) -> list[Run]:
    """Newest first."""
    found = db.execute(
        """SELECT planned, started_at, closed_at, result FROM runs
        WHERE $1 IS NULL OR experiment = $1 ORDER BY started_at DESC, rowid DESC""",
        [experiment],
    )
    return [
        Run(
            msgspec.json.decode(planned, type=Experiment),
            started_at,
            closed_at,
            msgspec.Raw(result) if result else None,
        )
        for planned, started_at, closed_at, result in found.fetchall()
    ]


def add_looks(db: Connection, run: str, new: Sequence[Look]) -> None:
    insert(db, "looks", columns_of(new, Look.__struct_fields__) | {"run": [run] * len(new)})


def looks(db: Connection, run: str) -> list[Look]:
    found = db.execute("SELECT * EXCLUDE (run) FROM looks WHERE run = ? ORDER BY looked_at", [run])
    return [Look(*row) for row in found.fetchall()]
