"""Arms with exactly known data, and a design to look at them with."""

import numpy as np

from splitvane.analysis.abtest.comparison import decide
from splitvane.analysis.abtest.design import ArmData, Design, RunMemory
from splitvane.analysis.abtest.estimates import summarise
from splitvane.analysis.metrics import Metric

DAY = 86_400
METRICS = (
    Metric("thumbs"),
    Metric("task_success"),
    Metric("quality", "judge"),
    Metric("errors", "traffic", "lower"),
    Metric("latency_seconds", "traffic", "lower", None),
)


def rate(users, share, *, silent=0):
    """One value each, of which exactly `share` are 1; and `silent` more users with a target but no value."""
    values = np.arange(users + silent) < round(users * share)
    return summarise(np.arange(users + silent) < users, values, np.ones(users + silent))


def around(users, mean):
    """One value each, spread evenly within half of `mean` either way."""
    return summarise(np.ones(users), np.linspace(0.5, 1.5, users) * mean)


def arm(users, *, segments=None, **metrics):
    """A number stands for that rate among all the users. There are no errors unless some are given."""
    given = {"errors": 0.0} | metrics
    summaries = {name: rate(users, each) if isinstance(each, float) else each for name, each in given.items()}
    return ArmData(users, users, summaries, segments or {})


def design(arms="ab", **settings):
    defaults = {"control": "a", "goal": "thumbs", "weights": dict.fromkeys(arms, 1), "guardrails": {"errors": 0.02}}
    return Design(**defaults | {"metrics": {metric.name: metric for metric in METRICS}} | settings)


def look(*groups, memory=None, now=DAY, **settings):
    """The result and the memory of one look at arms named a, b, c..."""
    arms = dict(zip("abcd", groups, strict=False))
    return decide(design(arms, **settings), arms, memory or RunMemory(), now)
