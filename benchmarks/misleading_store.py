"""Writes a simulated run to a real store, and takes one look at it as the hub does. Calls name no task."""

import asyncio
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.misleading_traffic import START
from splitvane.analysis.abtest.comparison import decide
from splitvane.analysis.abtest.design import RunMemory
from splitvane.hub.reporting.counting import summarise_run
from splitvane.hub.reporting.summaries import design_of
from splitvane.scorers import registry
from splitvane.store import feedback_join
from splitvane.store.database import Store, literal
from splitvane.store.keys import TASK_KEY, USER_KEY


def _load(db, config, run, tasks, now):
    """What had arrived by `now`."""
    columns = {name: np.concatenate([getattr(each, name) for each in tasks.values()]) for name in _COLUMNS}
    columns["arm"] = np.repeat([0, 1], [len(each) for each in tasks.values()])
    columns["number"] = np.arange(len(columns["arm"]))
    db.register("tasks_drawn", {name: column[START + columns["time"] <= now] for name, column in columns.items()})
    db.execute(
        f"""INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM (
        SELECT number || if(step = calls, '', '-' || step) AS id, {START} + time AS started_at,
            arm || '-' || "user" AS user_id, NULL::VARCHAR AS task, if(hung, 'cancelled', 'ok') AS result,
            step = calls AND NOT hung AS final, map(['e'], [['a', 'b'][arm + 1]]) AS arms,
            map([if(time < 0, 'earlier', {literal(run.planned.run)})], map_values(arms)) AS runs, [] AS versions,
            0 AS draw, 'chat' AS protocol, false AS had_transcript, if(isnan(cost), NULL, cost) AS cost_usd
        FROM (SELECT *, unnest(range(1, calls + 1)) AS step FROM tasks_drawn));
        INSERT INTO observations BY NAME SELECT number AS id, {literal(run.test.goal)} AS metric, 'id' AS target_kind,
            number AS target, success::INT AS value, {START} + time + delay AS accepted_at, accepted_at AS observed_at,
            true AS has_value, false AS has_comment
        FROM tasks_drawn WHERE reported AND {START} + time + delay <= {now}"""
    )
    for name, version in registry.versions(config.scorers).items():
        db.execute(
            f"""INSERT INTO scores BY NAME SELECT number AS exchange_id, '{name}' AS scorer, '{name}' AS metric,
            '{version}' AS version, score AS value, false AS failed, 0 AS scored_at FROM tasks_drawn"""
        )
    feedback_join.follow(db, config.feedback_metrics)


_COLUMNS = ("user", "time", "success", "reported", "delay", "calls", "cost", "hung", "score")


def recount(config, run, tasks, now, memory, store):
    def summarise(db):
        db.execute("SET threads = 1")
        _load(db, config, run, tasks, now)
        data = summarise_run(db, config, run, now)
        # The next run needs an empty store.
        db.rollback().begin()
        return data

    data = asyncio.run(store.write(summarise))
    return decide(design_of(config, run, data, now), data.arms, RunMemory({"b": memory}), now)[0]


def scratch_store(stack):
    """An empty store, which lasts as long as this `ExitStack`."""
    store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.callback(store.close)
    return store
