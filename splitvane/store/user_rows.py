"""Reads all the exchanges, feedback and scores of some users as arrays, both as they are and as they were."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitvane.arrays import Floats, Integers, Mask
from splitvane.store.database import Connection, literal, scalar
from splitvane.store.key_index import IndexedTable, rows_with
from splitvane.store.scores import current

PART_ROWS = 200_000
"""About how many exchanges are in memory at once."""
SORTED_AT_ONCE = 8_000_000
"""Revisions of exchanges. To sort or join a hundred million at once takes more than `store_memory_megabytes`."""

_Columns = dict[str, NDArray[Any]]

GAVE_UP_WAITING = "result = 'cancelled' AND (first_token_seconds IS NULL OR coalesce(idle_seconds, 0) >= 1)"
"""The caller left before the first token, or a second or more into a silence. Stopping a flowing stream is not that."""

MEASURED_SQL = {
    "errors": ("(result = 'upstream_error')::INT", "exchanges"),
    "gave_up_waiting": (f"({GAVE_UP_WAITING})::INT", "exchanges"),
    "cancelled": ("(result = 'cancelled')::INT", "exchanges"),
    "latency_seconds": ("latency_seconds", "ok"),
    "first_token_seconds": ("first_token_seconds", "ok"),
    "input_tokens": ("input_tokens", "ok"),
    "output_tokens": ("output_tokens", "ok"),
    "cost_usd": ("cost_usd", "ok"),
    "answer_chars": ("CASE WHEN final THEN answer_chars END", "answers"),
    "calls_per_task": ("1", "exchanges"),
}
"""For each of `metrics.MEASURED`: its value on an exchange, and which exchanges are due one."""


class Wanted(NamedTuple):
    """What to read. Arms, segments and metrics come back as their places in these lists, and others as -1."""

    arms: Mapping[str, Sequence[str]]
    """By run."""
    segments: Sequence[str]
    metrics: Sequence[str]
    """Of feedback."""
    versions: Mapping[str, str]
    """By scorer."""


class Feedback(NamedTuple):
    """One metric's standing values, and every value that was said of a whole user, the least authoritative first."""

    row: Integers
    """Of its anchor exchange."""
    value: Floats
    observed_at: Floats
    accepted_at: Floats
    on_exchange: Mask
    on_task: Mask
    standing: Mask


class Scores(NamedTuple):
    row: Integers
    value: Floats
    """NaN is unscored."""


@dataclass(frozen=True)
class UserRows:
    """Each array has an entry for each exchange, in order of user and then of time."""

    user: Integers
    """Numbered from 0, as are tasks."""
    task: Integers
    """-1 where it names none."""
    started_at: Floats
    ok: Mask
    final: Mask
    segment: Integers
    has_segment: Mask
    arms: Mapping[str, Integers]
    measured: Mapping[str, tuple[Floats | None, Floats]]
    """1 where there is a value, or None if there always is; and the value or 0."""
    feedback: Mapping[str, Feedback]
    scores: Mapping[str, Scores]


def changed_users(since: int) -> str:
    """A query for the users whose rows have changed after a revision."""
    new, gone = f"revision > {since}", f"deletion > {since}"
    scored = f"SELECT exchange_id FROM scores WHERE {new} UNION SELECT exchange_id FROM deleted_scores WHERE {gone}"
    sources = (
        *(f"{table} WHERE {new}" for table in ("exchanges", "feedback")),
        *(f"deleted_{table} WHERE {gone}" for table in ("exchanges", "feedback")),
        f"exchanges WHERE id IN ({scored})",
    )
    return " UNION ALL ".join(f"SELECT user_key FROM {each}" for each in sources)


def users_active(since: float, until: float) -> str:
    return f"SELECT user_key FROM exchanges WHERE started_at >= {since!r} AND started_at <= {until!r}"


def users_spoken_of(since: float) -> str:
    return f"SELECT user_key FROM feedback WHERE level = 'user' AND observed_at >= {since!r}"


def of_runs(db: Connection, wanted: Wanted) -> Iterator[UserRows]:
    """Every user of these runs, a part at a time. There is at least one part."""
    in_any = " OR ".join(f"runs[{literal(run)}] IS NOT NULL" for run in wanted.arms)
    users = f"SELECT user_key FROM exchanges WHERE {in_any}"
    for tables, score_names in _parts(db, wanted, users, None):
        yield _rows(tables, wanted, score_names)


def before_and_after(db: Connection, wanted: Wanted, users: str, since: int) -> Iterator[tuple[UserRows, UserRows]]:
    """The users that a query gives, a part at a time: as they were at a revision, and as they are."""
    for tables, score_names in _parts(db, wanted, users, since):
        then = [_only(table, table["revision"] <= since) for table in tables]
        now = [_only(table, ~table["deleted"]) for table in tables]
        yield _rows(then, wanted, score_names), _rows(now, wanted, score_names)


def _names(names: Sequence[str]) -> str:
    return f"[{', '.join(map(literal, names))}]::VARCHAR[]"


def _place(expression: str, names: Sequence[str]) -> str:
    return f"(coalesce(list_position({_names(names)}, {expression}), 0) - 1)::SMALLINT"


def _parts(db: Connection, wanted: Wanted, users: str, since: int | None) -> Iterator[tuple[list[_Columns], list[str]]]:
    chosen = f"CREATE OR REPLACE TEMP TABLE chosen AS SELECT DISTINCT user_key FROM ({users}) WHERE user_key NOT NULL"
    if not scalar(db, chosen) and since is not None:
        return
    parts = _gather(db, wanted, since) // PART_ROWS + 1
    score_names = [name for (name,) in db.execute("SELECT DISTINCT metric FROM their_scores").fetchall()]
    measured = ", ".join(f"coalesce({name}::DOUBLE, 'nan') AS {name}" for name in MEASURED_SQL)
    for part in range(parts):
        # Keys are hashes, so equal ranges hold about equally many users.
        among = f"user_key BETWEEN {2**64 * part // parts}::UBIGINT AND {2**64 * (part + 1) // parts - 1}::UBIGINT"
        queries = (
            f"""SELECT * EXCLUDE (exchange_id) REPLACE ({measured}) FROM their_exchanges WHERE {among}
            ORDER BY user_key, started_at, final, revision""",
            f"FROM their_feedback WHERE {among} ORDER BY user_key, overruled DESC, observed_at, arrival",
            f"""SELECT * REPLACE ({_place("metric", score_names)} AS metric) FROM their_scores WHERE {among}
            ORDER BY user_key, revision""",
        )
        yield [dict(db.execute(query).fetchnumpy()) for query in queries], score_names


def _gather(db: Connection, wanted: Wanted, since: int | None) -> int:
    """Copy the chosen users' rows into tables where a range of users is quick to find, and count the exchanges."""

    def theirs(table: IndexedTable, columns: str, key: str = "user_key", keys: str = "FROM chosen") -> str:
        if since is None:
            return f"SELECT {columns}, revision, false AS deleted FROM {table} WHERE {key} IN ({keys})"
        present = f"SELECT {columns}, revision, false AS deleted FROM {rows_with(db, table, key, keys)}"
        deleted = f"SELECT {columns}, revision, true FROM deleted_{table} WHERE deletion > {since}"
        return f"{present} UNION ALL {deleted} AND {key} IN ({keys})"

    def fill(name: str, query: str, *, is_first: bool = True) -> int:
        action = f"CREATE OR REPLACE TEMP TABLE {name} AS" if is_first else f"INSERT INTO {name}"
        return int(scalar(db, f"{action} {query} ORDER BY user_key"))

    arms = (
        f"{_place(f'runs[{literal(run)}]', names)} AS arm_{n}" for n, (run, names) in enumerate(wanted.arms.items())
    )
    measured = (f"{value} AS {name}" for name, (value, _) in MEASURED_SQL.items())
    exchange_columns = f"""user_key, {"NULL" if since is None else "id"} AS exchange_id, hash(id) AS exchange,
        if(task IS NULL, 0, task_key) AS task_key, started_at, result = 'ok' AS ok, final,
        {_place("segment", wanted.segments)} AS segment_place, segment IS NOT NULL AS has_segment,
        {", ".join((*arms, *measured))}"""
    feedback_columns = f"""user_key, hash(exchange_id) AS exchange, {_place("metric", wanted.metrics)} AS metric_place,
        coalesce(value, 'nan') AS value, observed_at, accepted_at, level = 'exchange' AS on_exchange,
        level = 'task' AS on_task, standing, overruled, arrival, has_value"""
    score_columns = "hash(exchange_id) AS exchange, scorer, version, metric, coalesce(value, 'nan') AS value"
    counted = "standing OR (has_value AND NOT on_exchange AND NOT on_task)"
    fill("their_feedback", f"FROM ({theirs('feedback', feedback_columns)}) WHERE {counted}")
    count, last = 0, 0 if since is not None else scalar(db, "SELECT coalesce(max(revision), 0) FROM exchanges")
    for start, end in pairwise([*range(0, last + 1, SORTED_AT_ONCE), 2**62]):
        these = f"WHERE revision >= {start} AND revision < {end}"
        count += fill("their_exchanges", f"FROM ({theirs('exchanges', exchange_columns)}) {these}", is_first=not start)
        if since is None:
            # Ids begin with their time, so this range leaves few other scores to join.
            ids = " AND ".join(
                map(literal, db.execute(f"SELECT min(id), max(id) FROM exchanges {these}").fetchall()[0])
            )
            scores = f"SELECT {score_columns}, revision, false AS deleted FROM scores WHERE exchange_id BETWEEN {ids}"
        else:
            scores = theirs("scores", score_columns, "exchange_id", "SELECT exchange_id FROM their_exchanges")
        owners = f"SELECT {'' if since is None else 'DISTINCT'} exchange, user_key FROM their_exchanges {these}"
        joined = f"({scores}) JOIN ({owners}) USING (exchange) WHERE {current(wanted.versions)}"
        fill("their_scores", f"SELECT * EXCLUDE (scorer, version) FROM {joined}", is_first=not start)
    return count


def _only(columns: _Columns, chosen: Mask) -> _Columns:
    return columns if chosen.all() else {name: column[chosen] for name, column in columns.items()}


def _rows(tables: Sequence[_Columns], wanted: Wanted, score_names: Sequence[str]) -> UserRows:
    exchanges, feedback, scores = tables
    by_id = np.argsort(exchanges["exchange"])
    ids = np.append(exchanges["exchange"][by_id], np.uint64(0))

    def linked(table: _Columns, chosen: Mask, names: Sequence[str]) -> list[Any]:
        """Each chosen row's exchange, and these columns of it."""
        theirs = table["exchange"][chosen]
        places = ids[:-1].searchsorted(theirs)
        found = ids[places] == theirs
        return [by_id[places[found]], *(table[name][chosen][found] for name in names)]

    def known(values: Floats) -> tuple[Floats | None, Floats]:
        missing = np.isnan(values)
        return (1.0 - missing, np.where(missing, 0, values)) if missing.any() else (None, values)

    users, tasks = exchanges["user_key"], exchanges["task_key"]
    return UserRows(
        user=np.cumsum(np.append(False, users[1:] != users[:-1]))[: len(users)],
        task=np.where(tasks, np.unique(tasks, return_inverse=True)[1], -1),
        started_at=exchanges["started_at"],
        ok=exchanges["ok"],
        final=exchanges["final"],
        segment=exchanges["segment_place"],
        has_segment=exchanges["has_segment"],
        arms={run: exchanges[f"arm_{place}"] for place, run in enumerate(wanted.arms)},
        measured={name: known(exchanges[name]) for name in MEASURED_SQL},
        feedback={
            name: Feedback(*linked(feedback, feedback["metric_place"] == place, Feedback._fields[1:]))
            for place, name in enumerate(wanted.metrics)
        },
        scores={
            name: Scores(*linked(scores, scores["metric"] == place, ["value"]))
            for place, name in enumerate(score_names)
        },
    )
