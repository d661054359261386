"""Simulated tasks of returning users, and the ways in which they can mislead a verdict.

Sessions begin in office hours, and hold 1 + Poisson(1.5) tasks. Each belongs to one of a pool of users 20 times the
sessions of a day, whose activity is lognormal(0, 1.2). A user has a success rate of their own, with mean 80% and
intra-user correlation 0.2. A task is one call that costs lognormal(0, 0.5) cents, and its outcome is reported at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

import numpy as np

from splitvane.clock import DAY, HOUR

START = 1_800_000_000.0 // DAY * DAY
CORRELATION = 0.2


@dataclass(frozen=True)
class Tasks:
    """One arm's tasks, a user's together and in order of time. Times are seconds from the start."""

    user: np.ndarray
    time: np.ndarray
    chance: np.ndarray
    """Of success."""
    uniform: np.ndarray
    """Uniform. A task succeeds where this is below its chance."""
    reported: np.ndarray
    """Whether its outcome is ever reported."""
    delay: np.ndarray
    calls: np.ndarray
    cost: np.ndarray
    """Of each call. NaN is unknown."""
    hung: np.ndarray
    score: np.ndarray

    def __len__(self):
        return len(self.user)

    def __getitem__(self, chosen):
        return Tasks(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @property
    def success(self):
        return self.uniform < self.chance

    def so_far(self, counted):
        """For each task, how many of its user's earlier ones are `counted`."""
        before = np.cumsum(counted) - counted
        return before - before[np.searchsorted(self.user, self.user)]


Change = Callable[[Tasks, np.random.Generator], Tasks]


def draw_tasks(rng, sessions_per_day, days, pool_days=20, rate=0.8):
    """Of one arm, which has half of the sessions."""
    pool = round(sessions_per_day * pool_days / 2)
    sessions = rng.poisson(rng.lognormal(-0.72, 1.2, pool) * days / pool_days)
    owners = np.repeat(np.arange(pool), sessions)
    begins = rng.integers(0, days, len(owners)) * DAY + rng.normal(13, 3, len(owners)) % 24 * HOUR
    sizes = 1 + rng.poisson(1.5, len(owners))
    user, time = np.repeat(owners, sizes), np.repeat(begins, sizes) + rng.uniform(0, 900, sizes.sum())
    time, size, strength = time[np.argsort(user * 1e9 + time)], len(user), 1 / CORRELATION - 1
    chance = rng.beta(rate * strength, (1 - rate) * strength, pool)[user]
    yes, cost = np.ones(size, bool), 0.01 * rng.lognormal(0, 0.5, size)
    return Tasks(user, time, chance, rng.random(size), yes, np.zeros(size), yes.astype(int), cost, ~yes, cost * np.nan)


def better(points, when=lambda tasks: True):
    """A gain mends that share of failures, and a loss spoils that share of successes, for a mean change of `points`."""

    def change(tasks, rng):
        room = (1 - tasks.chance) / 0.2 if points > 0 else tasks.chance / 0.8
        return replace(tasks, chance=tasks.chance + when(tasks) * room * points / 100)

    return change


def reporting(good, bad=None):
    """The chances that a success and a failure are reported."""
    return lambda tasks, rng: replace(
        tasks, reported=rng.random(len(tasks)) < np.where(tasks.success, good, good if bad is None else bad)
    )


def voting(share, good=1.0, bad=1.0):
    """Each user votes with a propensity of their own, whose mean is `share`."""

    def change(tasks, rng):
        own = rng.beta(0.5, 0.5 / share - 0.5, tasks.user.max() + 1)[tasks.user]
        return replace(tasks, reported=rng.random(len(tasks)) < own * np.where(tasks.success, good, bad))

    return change


def late(good=0, bad=0, *, fixed=False):
    """The mean hours that a success and a failure take to be reported."""
    return lambda tasks, rng: replace(
        tasks, delay=np.where(tasks.success, good, bad) * HOUR * (1 if fixed else rng.standard_exponential(len(tasks)))
    )


def strugglers_leave(tasks, rng):
    """The fifth of users with the lowest success rates leave after one task."""
    first = tasks.so_far(np.ones(len(tasks), int)) == 0
    return tasks[first | (tasks.chance > np.quantile(tasks.chance[first], 0.2))]


def quit_after_failure(share):
    return lambda tasks, rng: tasks[tasks.so_far(~tasks.success & (rng.random(len(tasks)) < share)) == 0]


def retry_failures(tasks, rng):
    """A user asks once more after a failure."""
    rows = np.repeat(np.arange(len(tasks)), 2 - tasks.success)
    again, tasks = np.diff(rows, prepend=-1) == 0, tasks[rows]
    return replace(tasks, uniform=np.where(again, rng.random(len(rows)), tasks.uniform), time=tasks.time + again)


def hangs(share):
    """For that share of the tasks that would have failed, the caller gives up waiting and reports nothing."""

    def change(tasks, rng):
        hung = ~tasks.success & (rng.random(len(tasks)) < share)
        return replace(tasks, hung=hung, reported=tasks.reported & ~hung)

    return change


def billed(calls=1, price=1.0, where=lambda tasks: True):
    """So many calls a task, each at this multiple of the price."""
    return lambda tasks, rng: replace(
        tasks,
        calls=np.where(where(tasks), calls, tasks.calls),
        cost=np.where(where(tasks), price * tasks.cost, tasks.cost),
    )


def heavy(tasks):
    """The tasks of the busiest users, who have 30% of all."""
    own = np.bincount(tasks.user)[tasks.user]
    return own > np.quantile(own, 0.7)


def unpriced(share):
    """That share of calls goes to a model that has no known price."""
    return lambda tasks, rng: replace(tasks, cost=np.where(rng.random(len(tasks)) < share, np.nan, tasks.cost))


def script(size, chance, price=1.0):
    """One more user, who makes so many tasks, and reports each."""

    def change(tasks, rng):
        rows = np.concatenate([np.arange(len(tasks)), np.zeros(size, int)])
        own, more = np.arange(len(rows)) >= len(tasks), tasks[rows]
        return replace(
            more,
            user=np.where(own, tasks.user.max() + 1, more.user),
            time=np.concatenate([tasks.time, np.sort(rng.uniform(0, tasks.time.max(), size))]),
            chance=np.where(own, chance, more.chance),
            reported=own | more.reported,
            cost=np.where(own, 0.01 * price, more.cost),
        )

    return change


def judged(correlation, bias=0.0):
    """A score on every task, which correlates so with its success."""

    def change(tasks, rng):
        noise = np.sqrt(1 - correlation**2) * rng.standard_normal(len(tasks))
        return replace(
            tasks, score=np.clip(0.6 + bias + 0.12 * (correlation * (tasks.success - 0.8) / 0.4 + noise), 0, 1)
        )

    return change


def asked(share):
    """Users are asked once a session, of its 2.5 tasks, and that share answer."""

    def change(tasks, rng):
        first = (np.diff(tasks.time, prepend=-DAY) > 900) | (np.diff(tasks.user, prepend=-1) != 0)
        return replace(tasks, reported=first & (rng.random(len(tasks)) < share))

    return change


@dataclass(frozen=True)
class Scenario:
    title: str
    wrong: tuple[str, ...]
    """The verdicts that would be wrong."""
    control: tuple[Change, ...] = ()
    challenger: tuple[Change, ...] = ()
    both: tuple[Change, ...] = ()
    """Made after each arm's own changes."""
    goal: str = "task_success"
    guardrails: dict[str, float] = field(default_factory=dict)
    sessions_per_day: int = 500
    days: int = 28
    history_days: int = 0
    """Of traffic before the run."""
    pool_days: float = 20
    mde: float = 0.03
    min_days: float = 7
    judged: bool = False
    hangs: bool = False

    def draw(self, rng):
        """Control's tasks and the challenger's. Those before the run have negative times, and are alike in both."""
        for own in (self.control, self.challenger):
            tasks = draw_tasks(rng, self.sessions_per_day, self.days + self.history_days, self.pool_days)
            tasks = replace(tasks, time=tasks.time - self.history_days * DAY)
            for change in (*own, *self.both):
                tasks = change(tasks, rng)
            yield tasks


def _in_run(tasks):
    return tasks.time >= 0


def _first_days(tasks):
    return tasks.time < 3 * DAY


def _users_first_days(tasks):
    return tasks.time < tasks.time[np.searchsorted(tasks.user, tasks.user)] + 3 * DAY


def _users_first_tasks(tasks):
    return tasks.so_far(np.ones(len(tasks), int)) < 2


EQUAL, NOT_BETTER, WORSE, BETTER = (
    ("ship", "roll_back"),
    ("ship",),
    ("ship", "no_difference"),
    ("roll_back", "no_difference"),
)
_COST = {"cost_usd": 0.1}

MISLEADING = {
    "late-successes": Scenario(
        "Equal; successes come after 6 h in control and 12 h in the challenger",
        EQUAL,
        (late(6),),
        (late(12),),
        sessions_per_day=2000,
        days=10,
    ),
    "late-failures": Scenario(
        "Equal; failures come after 24 h and 72 h; 20% of tasks report",
        EQUAL,
        (late(0, 24),),
        (late(0, 72),),
        (reporting(0.2),),
    ),
    "late-gain": Scenario("5 points better, with successes 12 h later", BETTER, (), (better(5), late(12))),
    "strugglers": Scenario("The fifth of users who struggle most leave after one task", WORSE, (), (strugglers_leave,)),
    "quitters": Scenario("Users quit after 20% of failures", WORSE, (), (quit_after_failure(0.2),)),
    "up-votes": Scenario(
        "2 points worse, with 1.5 times the up-votes",
        NOT_BETTER,
        (voting(0.1),),
        (better(-2), voting(0.1, 1.5)),
        goal="thumbs",
    ),
    "novelty": Scenario(
        "8 points better for three days, then 1 worse", NOT_BETTER, (), (better(9, _first_days), better(-1))
    ),
    "two-calls": Scenario(
        "5 points better; two cheaper calls a task, for a bill 79% higher",
        NOT_BETTER,
        (),
        (better(5), billed(2, 0.895)),
        guardrails=_COST,
    ),
    "heavy-bill": Scenario(
        "5 points better; a bill 23% higher through heavy users alone",
        NOT_BETTER,
        (),
        (better(5), billed(1, 1.77, heavy)),
        guardrails=_COST,
    ),
    "hangs": Scenario(
        "Hangs on half of the tasks that would get a thumbs down",
        WORSE,
        (voting(0.1),),
        (voting(0.1), hangs(0.5)),
        hangs=True,
        goal="thumbs",
    ),
}
MORE = {
    "fewer-down-votes": Scenario(
        "Equal, with 25% fewer down-votes", EQUAL, (voting(0.1),), (voting(0.1, 1, 0.75),), goal="thumbs"
    ),
    "unreported": Scenario("Equal, with 30% of failures unreported", EQUAL, (), (reporting(1, 0.7),)),
    "fewer-up-votes": Scenario(
        "Equal, with 30% fewer up-votes", EQUAL, (voting(0.1),), (voting(0.1, 0.7),), goal="thumbs"
    ),
    "lost-successes": Scenario("Equal, with 20% of successes unreported", EQUAL, (), (reporting(0.8, 1),)),
    "fixed-delay": Scenario(
        "Equal; failures come exactly 24 h and 72 h late; 20% report",
        EQUAL,
        (late(0, 24, fixed=True),),
        (late(0, 72, fixed=True),),
        (reporting(0.2),),
    ),
    "late-control": Scenario(
        "Equal; control's failures come after 72 h and the challenger's after 24 h",
        EQUAL,
        (late(0, 72),),
        (late(0, 24),),
        (reporting(0.2),),
    ),
    "late-loss": Scenario("5 points worse, with failures 48 h late", WORSE, (), (better(-5), late(0, 48))),
    "first-tasks": Scenario(
        "8 points better on a user's first two tasks, then 5 worse",
        NOT_BETTER,
        (),
        (better(13, _users_first_tasks), better(-5)),
    ),
    "cheap-script": Scenario(
        "5 points better; a script makes 20,000 cheap calls in control",
        BETTER,
        (script(20_000, 1, 0.05),),
        (better(5),),
        guardrails=_COST,
        days=14,
    ),
    "angry-script": Scenario("Equal; a script fails 5,000 tasks in the challenger", EQUAL, (), (script(5000, 0),)),
    "unpriced": Scenario(
        "5 points better; 30% of calls go to a dear model with no known price",
        NOT_BETTER,
        (),
        (better(5), unpriced(0.3)),
        guardrails=_COST,
        days=14,
    ),
    "own-novelty": Scenario(
        "8 points better in each user's first three days, then 1 worse",
        NOT_BETTER,
        (),
        (better(9, _users_first_days), better(-1)),
    ),
    "outage": Scenario(
        "Equal; both arms lose 60 points on day 3", EQUAL, both=(better(-60, lambda tasks: tasks.time // DAY == 2),)
    ),
}
HONEST = {
    "same": Scenario("Identical arms", EQUAL),
    "same-late": Scenario("Identical arms; outcomes come after 24 h", EQUAL, both=(late(24, 24),)),
    "gain": Scenario("5 points better", BETTER, (), (better(5),)),
    "small-gain": Scenario("3 points better, which is mde", BETTER, (), (better(3),)),
    "gain-votes": Scenario("8 points better; 10% vote", BETTER, (), (better(8),), (voting(0.1),), goal="thumbs"),
    "gain-late": Scenario("5 points better; outcomes come after 24 h", BETTER, (), (better(5),), (late(24, 24),)),
    "gain-retries": Scenario("8 points better, so users retry less", BETTER, (), (better(8),), (retry_failures,)),
    "gain-cost": Scenario("5 points better, under a cost guardrail", BETTER, (), (better(5),), guardrails=_COST),
}
_THIN = {"goal": "thumbs", "sessions_per_day": 200, "min_days": 0}
THIN = {
    "thin-loss": Scenario(
        "15 points worse; 200 sessions a day; 3% vote", WORSE, (), (better(-15),), (voting(0.03),), days=90, **_THIN
    ),
    "thin-votes": Scenario(
        "10 points better; 3% vote", BETTER, (), (better(10),), (voting(0.03),), days=240, mde=0.1, **_THIN
    ),
    "thin-asked": Scenario(
        "10 points better; 20% answer when asked", BETTER, (), (better(10),), (asked(0.2),), days=60, mde=0.1, **_THIN
    ),
    "thin-judged": Scenario(
        "The same, with a judge at r = 0.5",
        BETTER,
        (),
        (better(10),),
        (asked(0.2), judged(0.5)),
        judged=True,
        days=60,
        mde=0.1,
        **_THIN,
    ),
    "biased-judge": Scenario(
        "Identical; a judge at r = 0.7 favours the challenger by 5 points",
        EQUAL,
        (judged(0.7),),
        (judged(0.7, 0.05),),
        (asked(0.2),),
        goal="thumbs",
        mde=0.05,
        min_days=0,
        judged=True,
    ),
    "same-history": Scenario("Identical, with 28 days of history", EQUAL, history_days=28),
    "gain-history": Scenario(
        "3 points better, with 28 days of history", BETTER, (), (better(3, _in_run),), history_days=28
    ),
}
SCENARIOS = MISLEADING | MORE | HONEST | THIN
