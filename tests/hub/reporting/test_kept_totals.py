"""Totals that are kept up to date pass by pass equal a count from nothing, whatever has happened in between."""

import dataclasses
import random

import msgspec
import numpy as np
import pytest

from splitvane.clock import DAY, HOUR
from splitvane.hub.reporting import counting
from splitvane.records import Exchange
from splitvane.scorers import registry
from splitvane.store import changes, erasure, scores, user_rows
from splitvane.store.database import literal, scalar
from tests.hub.reporting.test_counting import History, config
from tests.support.hub import TWO_ARMS, local_hub

SCORERS = "[scorers.provenance]\n[scorers.signals]\n[metrics.spend]\n"
GOALS = ("task_success", "provenance", "cost_usd", "spend")


def flattened(value, path=""):
    """Every number and name in it, by its path."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif isinstance(value, np.ndarray | tuple):
        value = dict(enumerate(np.ravel(value).tolist()))
    if not isinstance(value, dict):
        return {path: value}
    return {key: leaf for name, each in value.items() for key, leaf in flattened(each, f"{path}/{name}").items()}


def assert_alike(kept, recounted):
    kept, recounted = flattened(kept), flattened(recounted)
    assert kept.keys() == recounted.keys()
    assert {path: value for path, value in kept.items() if value != recounted[path]} == pytest.approx(
        {path: value for path, value in recounted.items() if value != kept[path]}, rel=1e-9, abs=1e-9
    )


class EventfulHistory(History):
    """With costs, many segments, scores that are given and taken back, and erasures."""

    def exchange(self):
        made, chance = super().exchange(), self.chance
        made.cost_usd = chance.choice([None, chance.random() / 100])
        made.segment = chance.choice([made.segment, f"other-{chance.randrange(4)}"])
        return made

    def feedback(self):
        given = super().feedback()
        if self.chance.random() < 0.1:
            given.metric, given.value = "spend", self.chance.choice([0.0, 1.0, 1.0, 1.0, 250.0, None])
        return given

    def reconfigured(self):
        return config(self.edits, self.goal) + SCORERS

    async def score(self):
        store, chance = self.local.hub.store, self.chance
        stored = [each.id for each in self.stored if isinstance(each, Exchange)]
        chosen = chance.sample(stored, min(len(stored), 12))
        await store.write(changes.delete, "scores", f"exchange_id IN ({', '.join(map(literal, ['', *chosen]))})")
        rows = [
            scores.ScoreRow(key, scorer, version, metric, chance.choice([0.0, 1.0, None]), None, False, None, 0)
            for key in chosen[2:]
            for scorer, version in registry.versions(self.local.hub.config.scorers).items()
            for metric in (scorer, f"{scorer}.part")[: chance.choice([1, 1, 2])]
        ]
        await store.write(scores.add, rows)

    async def step(self):
        await self.go_on(self.chance.choice([1, 3, 25]))
        await self.score()
        if self.chance.random() < 0.3:
            await self.local.hub.store.write(erasure.forget, self.user(), self.local.clock())
        self.local.clock.time += self.chance.choice([0, HOUR, DAY])


@pytest.fixture
def recounts(monkeypatch):
    """The runs of each count from nothing."""
    runs, of_runs = [], user_rows.of_runs
    monkeypatch.setattr(user_rows, "of_runs", lambda db, wanted: runs.append([*wanted.arms]) or of_runs(db, wanted))
    return runs


@pytest.mark.parametrize("seed", range(4))
async def test_kept_totals_equal_a_recount(tmp_path, seed, monkeypatch, recounts, request):
    if seed < 2:
        request.getfixturevalue("small_key_index")
    monkeypatch.setattr(counting, "MAX_EXPLORATORY_SEGMENTS", 3 if seed % 2 else 12)
    monkeypatch.setattr(user_rows, "PART_ROWS", 60)
    monkeypatch.setattr(user_rows, "SORTED_AT_ONCE", 150)
    # It only centres a covariate, and stays as it was when the run was last counted.
    monkeypatch.setattr(counting.traffic, "mean_value", lambda *_: 0.5)
    edits, goal = {"tone": 0, "one": 0}, GOALS[seed % len(GOALS)]
    async with local_hub(tmp_path, config(edits, goal) + SCORERS) as local:
        history, hub, kept_passes = EventfulHistory(local, seed, edits, goal), local.hub, 0
        counter, results = counting.RunCounter(hub.store), scores.ResultCounts()
        for number in range(7):
            await history.step()
            if number == 4:
                counter = counting.RunCounter(hub.store)
            recounts.clear()
            kept = await counter.run_data(hub.config, hub.control.runs, local.clock())
            kept_passes += len(kept) - sum(map(len, recounts))

            states = list(hub.control.runs.values())
            fresh = await hub.store.read(counting.update, counting.Counts(), hub.config, states, local.clock())
            assert_alike(kept, {each.planned.name: counting.data_of(fresh, hub.config, each) for each in states})

            results = await hub.store.read(scores.count_results, results)
            query = "SELECT count(*) FROM scores WHERE metric = scorer"
            assert sum(results.by_reason.values()) == await hub.store.read(scalar, query)
        assert kept_passes >= 3


SAFETY = '[scorers.safety]\nallow = "{}"\n'


@pytest.mark.parametrize(
    ("goal", "before", "after", "recounted"),
    [
        ("task_success", SAFETY.format("a") + "[scorers.signals]", SAFETY.format("b") + "[scorers.signals]", 0),
        ("task_success", SAFETY.format("a") + "[scorers.signals]", "[scorers.signals]\n[scorers.provenance]", 0),
        ("task_success", SAFETY.format("a"), "", 0),
        ("task_success", "", SAFETY.format("a"), 1),
        ("safety", SAFETY.format("a"), SAFETY.format("b"), 1),
    ],
)
async def test_editing_a_scorer_needs_no_recount_unless_the_goal_depends_on_it(
    tmp_path, recounts, goal, before, after, recounted
):
    chance, experiment = random.Random(1), f'{TWO_ARMS}[experiments.tone]\ngoal = "{goal}"'
    async with local_hub(tmp_path, f"{experiment}\n{before}") as local:
        hub, counter = local.hub, counting.RunCounter(local.hub.store)

        async def recounts_under(scorers):
            await local.reconfigure(f"{experiment}\n{scorers}")
            new = [local.exchange(f"user-{chance.randrange(20)}", arm) for arm in ["candidate"] * 30]
            await local.add(*new, *(local.feedback("task_success", chance.randrange(2), id=e.id) for e in new[::2]))
            rows = [
                scores.ScoreRow(e.id, scorer, version, name, chance.random(), None, False, None, 0)
                for e in new
                for scorer, version in registry.versions(hub.config.scorers).items()
                for name in (scorer, f"{scorer}.part")
            ]
            await hub.store.write(scores.add, rows)
            recounts.clear()
            kept = await counter.run_data(hub.config, hub.control.runs, local.clock())
            count, state = len(recounts), hub.control.runs["tone"]
            assert_alike(kept["tone"], await hub.store.read(counting.summarise_run, hub.config, state, local.clock()))
            return count

        await recounts_under(before)
        assert await recounts_under(after) == recounted
        # The first version comes back, with its results.
        assert await recounts_under(before) == bool(before)


async def metric(local, name):
    return (await local.look()).experiments["tone"].arms["candidate"].metrics[name]


async def test_a_pass_reads_only_the_users_that_were_touched_even_after_a_restart(tmp_path, monkeypatch):
    async with local_hub(tmp_path) as local:
        await local.add(*(exchanges := [local.exchange(f"user-{n % 50}", "candidate") for n in range(200)]))
        await local.look()
    read, gather = [], user_rows._gather
    monkeypatch.setattr(user_rows, "_gather", lambda *given: read.append(gather(*given)) or read[-1])

    async with local_hub(tmp_path) as local:
        await local.add(local.feedback("thumbs", 1, id=exchanges[0].id))
        assert (await metric(local, "thumbs")).count == 1
        await local.client.post("/api/forget", json={"user": "user-1"})
        assert (await metric(local, "errors")).users == 49

    assert read == [4, 4]


async def test_rows_that_damage_took_leave_the_totals(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.add(*(local.exchange(f"user-{n}", "candidate") for n in range(3)))
        await local.look()
        await local.hub.store.write(scalar, "DELETE FROM exchanges WHERE user_id = 'user-0'")
        await local.add(counts={"rows_lost": 1})

        assert (await metric(local, "errors")).users == 2


async def test_history_that_arrives_late_becomes_a_covariate(tmp_path):
    async with local_hub(tmp_path) as local:
        counter, hub = counting.RunCounter(local.hub.store), local.hub
        await local.add(local.exchange("ada", "candidate"))
        assert not (await counter.run_data(hub.config, hub.control.runs, local.clock()))["tone"].covariates

        earlier, then = local.exchange("ada", started_at=local.clock() - DAY), local.clock() - DAY
        await local.add(earlier, local.feedback("thumbs", 1, id=earlier.id, observed_at=then, accepted_at=then))

        data = await counter.run_data(hub.config, hub.control.runs, local.clock())
        assert data["tone"].covariates == {"thumbs before the run": "history"}


@pytest.mark.parametrize("outlier", [1e15, 3.0])
async def test_a_withdrawn_outlier_leaves_no_trace(tmp_path, outlier):
    async with local_hub(tmp_path, TWO_ARMS + "[metrics.spend]") as local:
        exchanges = [local.exchange(f"user-{n}", "candidate") for n in range(40)]
        await local.add(*exchanges, *(local.feedback("spend", n / 1000, id=e.id) for n, e in enumerate(exchanges[1:])))
        before = await metric(local, "spend")
        for value in (outlier, None):
            await local.add(local.feedback("spend", value, id=exchanges[0].id))
            after = await metric(local, "spend")

        assert after.mean == pytest.approx(before.mean, rel=1e-9)
        assert after.mean_interval == pytest.approx(before.mean_interval, rel=1e-6)


async def test_users_who_all_agree_again_have_no_variance(tmp_path):
    async with local_hub(tmp_path) as local:
        exchanges = [local.exchange(f"user-{n % 7}", "candidate") for n in range(30)]
        await local.add(
            *exchanges, *(local.feedback("thumbs", min(n % 3, 1), id=e.id) for n, e in enumerate(exchanges))
        )
        counter, hub = counting.RunCounter(local.hub.store), local.hub
        for exchange in exchanges[::3]:
            await counter.run_data(hub.config, hub.control.runs, local.clock())
            await local.add(local.feedback("thumbs", 1, id=exchange.id))

        data = await counter.run_data(hub.config, hub.control.runs, local.clock())
        values = data["tone"].arms["candidate"].metrics["thumbs"].values
        assert values.mean == 1
        assert values.variance == 0
