"""The live report against a naive reading of the rules for feedback, on random histories."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from splitvane.analysis.abtest import arrival
from splitvane.clock import HOUR
from splitvane.hub.reporting import archive
from splitvane.records import Exchange
from tests.support.hub import local_hub

ARMS = ("current", "candidate")
SEGMENTS = ("billing", "search")
METRICS = {
    "thumbs": ("exchange", None),
    "task_success": ("task", None),
    "rating": ("user", None),
    "copied": ("exchange", 0),
    "refund": ("task", 1),
    "churn": ("user", 0),
}
WINDOW_HOURS = 10


def config(edits, goal="thumbs"):
    metrics = "".join(
        f'[metrics.{name}]\nper = "{per}"\n'
        + f"missing = {missing}\nwindow_hours = {WINDOW_HOURS}\n" * (missing is not None)
        for name, (per, missing) in METRICS.items()
    )
    experiments = "".join(
        f'[experiments.{name}]\ngoal = "{goal}"\nsegments = ["billing", "search"]\n'
        f'[experiments.{name}.arms.current]\n[experiments.{name}.arms.candidate]\nappend = "{name} {edit}"\n'
        for name, edit in edits.items()
    )
    return 'upstream = "http://127.0.0.1:9"\n' + metrics + experiments


def mean(values):
    return sum(values) / len(values)


def unfinished(unnamed):
    """A user's last call in each segment, where it led to no answer."""
    return [each for each in {each.segment: each for each in unnamed}.values() if not each.final]


@dataclass
class Oracle:
    exchanges: list[Exchange]
    observations: list
    now: float

    def target(self, said):
        """What one piece of feedback is about, or why it is not counted."""
        field = {"user": "user_id"}.get(said.target_kind, said.target_kind)
        found = [e for e in self.exchanges if getattr(e, field) == said.target and said.user_id in (None, e.user_id)]
        users = {e.user_id for e in found} - {None}
        if not found:
            return "unmatched"
        if len(found if field == "response_id" else users) > 1:
            return "ambiguous"
        user, per = next(iter(users), None), METRICS[said.metric][0]
        if user and (field == "user_id" or per == "user"):
            return "user", user
        if found[0].task and (field == "task" or per != "exchange"):
            return "task", user, found[0].task
        return "exchange", found[0].id

    def feedback(self):
        found = Counter(each if isinstance(each, str) else "matched" for each in map(self.target, self.observations))
        return found["matched"], found["unmatched"], found["ambiguous"]

    def standing(self, metric, run):
        """The latest word on each target."""
        latest = {}
        for said in sorted(self.observations, key=lambda said: said.observed_at):
            if said.metric == metric and said.has_value:
                target = self.target(said)
                if not (target[0] == "user" and run.closed_at and said.observed_at > run.closed_at):
                    latest[target] = said
        return {target: said for target, said in latest.items() if said.value is not None}

    def by_user(self, run, arm):
        users = defaultdict(list)
        for each in sorted(self.exchanges, key=lambda each: each.started_at):
            if each.runs.get(run.planned.run) == arm:
                users[each.user_id].append(each)
        return users

    def yields(self, step, unnamed, standing):
        """Whether it is a tool-calling step whose final answer has a value of its own."""
        answer = next((each for each in unnamed if each.final and each.started_at >= step.started_at), None)
        is_step = not step.task and step.result == "ok" and not step.final
        return is_step and answer and ("exchange", answer.id) in standing

    def metric(self, metric, run, arm, segment):
        """The count, users, raw mean, mean and coverage."""
        (per, missing), standing = METRICS[metric], self.standing(metric, run)
        window, given, possible = WINDOW_HOURS * HOUR if missing is not None else -1e9, [], 0
        for user, theirs in self.by_user(run, arm).items():
            if not any(segment in (None, each.segment) for each in theirs):
                continue
            due = [e for e in theirs if segment in (None, e.segment) and e.started_at <= self.now - window]
            first_of_task = {each.task: each for each in reversed(theirs) if each.task}
            tasks = [task for task, first in first_of_task.items() if first in due]
            user_due = theirs[0].started_at <= (run.closed_at or self.now) - window
            unnamed = [each for each in theirs if not each.task]
            said = [
                standing.get(("exchange", each.id))
                for each in due
                if per != "task" or not self.yields(each, unnamed, standing)
            ]
            said += [
                s for task in tasks if (s := standing.get(("task", user, task))) and s.accepted_at >= run.started_at
            ]
            if user_due and (s := standing.get(("user", user))) and s.observed_at >= theirs[0].started_at:
                said.append(s)
            values = [each.value for each in said if each]
            targets = {
                "exchange": sum(each.final for each in due),
                "task": len(tasks) + sum(each.final or each in unfinished(unnamed) for each in due if not each.task),
                "user": user_due,
            }[per]
            possible += max(targets, len(values))
            if missing is not None:
                values += [missing] * (targets - len(values))
            if values:
                given.append(values)
        if not given:
            return 0, 0, None, None, 0 if possible else None
        weights = [len(values) / (1 + 0.2 * (len(values) - 1)) for values in given]
        weighted = sum(weight * mean(values) for weight, values in zip(weights, given, strict=True)) / sum(weights)
        every = [value for values in given for value in values]
        return len(every), len(given), mean(every), weighted, len(every) / possible


class History:
    """Traffic, feedback and an operator, all at random. Records reach the store late and out of order."""

    def __init__(self, local, seed, edits, goal="thumbs"):
        self.local, self.chance, self.edits, self.goal = local, random.Random(seed), edits, goal
        self.made, self.on_the_way, self.stored = [], [], []

    def user(self):
        return f"user-{self.chance.randrange(8)}"

    def task(self, user):
        return (
            f"shared-{self.chance.randrange(6)}" if self.chance.random() < 0.3 else f"{user}-{self.chance.randrange(4)}"
        )

    def exchange(self):
        chance, caller, arms, runs = self.chance, self.user(), {}, {}
        user = caller if chance.random() < 0.85 else None
        for planned in self.local.hub.control.plan.experiments:
            theirs = random.Random(f"{planned.salt}{user}")
            compared = user and not planned.held and theirs.random() < planned.traffic
            arms[planned.name] = arm = theirs.choice(ARMS) if compared else planned.held or "current"
            runs |= {planned.run: arm} if compared else {}
        result = chance.choice(["ok"] * 8 + ["upstream_error", "cancelled"])
        made = self.local.exchange(
            user,
            arms=arms,
            runs=runs,
            task=self.task(caller) if chance.random() < 0.6 else None,
            segment=chance.choice([*SEGMENTS, None]),
            response_id=f"reply-{chance.randrange(200)}",
            result=result,
            final=result == "ok" and chance.random() < 0.8,
            output_tokens=chance.choice([None, chance.randrange(100)]),
        )
        self.made.append(made)
        return made

    def feedback(self):
        chance, user, about = self.chance, self.user(), self.chance.choice(self.made[-15:])
        target = chance.choice(
            [{"id": about.id}] * 2
            + [{"response_id": about.response_id}, {"task": self.task(user)}]
            + [{"task": self.task(user), "user": user}, {"user": user}]
        )
        value = chance.choice([0.0, 1.0] * 3 + [None])
        return self.local.feedback(
            chance.choice(list(METRICS)),
            value,
            has_value=value is not None or chance.random() < 0.5,
            observed_at=self.local.clock() // HOUR * HOUR - chance.choice([0, 0, HOUR, 20 * HOUR]),
            **target,
        )

    def reconfigured(self):
        return config(self.edits)

    async def operate(self):
        control, name = self.local.hub.control, self.chance.choice(list(self.edits))
        running = control.run_of(name).state == "running"
        action = self.chance.choice(["edit", "pause", "ramp", "rollback", "promote"] if running else ["resume"])
        if action == "edit":
            self.edits[name] += 1
            await self.local.reconfigure(self.reconfigured())
        else:
            await control.act(name, action, "test", arm="candidate", share=self.chance.choice([0.5, 1.0]))

    async def go_on(self, exchanges=40):
        for _ in range(exchanges):
            self.local.clock.time += self.chance.uniform(1, HOUR)
            self.on_the_way += [self.exchange(), *(self.feedback() for _ in range(4))]
            if self.chance.random() < 0.04:
                await self.operate()
        self.chance.shuffle(self.on_the_way)
        arrived, self.on_the_way = self.on_the_way[15:], self.on_the_way[:15]
        await self.local.add(*arrived)
        self.stored += arrived


@pytest.mark.parametrize("seed", range(3))
async def test_the_report_counts_what_the_rules_say(tmp_path, seed, monkeypatch, request):
    if seed:
        request.getfixturevalue("small_key_index")
    monkeypatch.setattr(arrival, "PROMPT_SECONDS", math.inf)
    monkeypatch.setattr(archive, "final_results", lambda *_: {})  # So that closed runs are counted too.
    edits = {"tone": 0, "one": 0}
    async with local_hub(tmp_path, config(edits)) as local:
        history = History(local, seed, edits)
        for _ in range(3):
            await history.go_on()
            report = await local.look()

            exchanges = [each for each in history.stored if isinstance(each, Exchange)]
            oracle = Oracle(
                exchanges, [each for each in history.stored if not isinstance(each, Exchange)], local.clock()
            )
            assert (report.feedback.matched, report.feedback.unmatched, report.feedback.ambiguous) == oracle.feedback()
            for name, run in local.hub.control.runs.items():
                for arm, result in report.experiments[name].arms.items():
                    for segment, group in {None: result, **result.segments}.items():
                        check(oracle, run, arm, segment, group)


def check(oracle, run, arm, segment, group):
    theirs = [each for user in oracle.by_user(run, arm).values() for each in user if segment in (None, each.segment)]
    assert (group.users, group.exchanges) == (len({each.user_id for each in theirs}), len(theirs))
    for name in METRICS:
        got = group.metrics[name]
        expected = pytest.approx(oracle.metric(name, run, arm, segment))
        assert (got.count, got.users, got.raw_mean, got.mean, got.coverage) == expected, (name, arm, segment)
    measured = {
        "errors": [each.result == "upstream_error" for each in theirs],
        "gave_up_waiting": [each.result == "cancelled" for each in theirs],
    }
    for name, values in measured.items():
        got = group.metrics[name]
        assert (got.count, got.raw_mean) == pytest.approx((len(values), mean(values) if values else None))
