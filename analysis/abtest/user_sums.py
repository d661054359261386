"""From each user's counts and sums to an arm's summaries, alike for the live report and for a table."""

import numpy as np
from msgspec.structs import replace

from splitvane.analysis.abtest.estimates import RHO, Groups, Moments, Summary, summarise, summarise_groups, weights
from splitvane.analysis.metrics import Metric
from splitvane.arrays import Floats

MAX_PER_USER = 20
"""No user adds more tasks or good outcomes than this to a mean per user."""
MAX_BILLED_TASKS = 1000
"""Even in a ratio of sums nobody outweighs this many tasks, or one looping script would decide."""


def summarise_metric(
    metric: Metric, counts: Floats, sums: Floats, targets: Floats, tasks: Floats, rho: float, groups: Groups
) -> list[Summary]:
    """For a metric that is summed over a task's calls, `counts` and `targets` are of calls."""
    if not metric.summed_over_calls:
        return summarise_groups(counts, sums, targets, rho, groups)
    # A call whose value is unknown is not free: the known ones stand for their share of the user's tasks.
    calls = np.maximum(targets, counts)
    tasks = np.maximum(tasks, 1) * (calls > 0)
    known = tasks * counts / np.maximum(calls, 1)
    summaries = summarise_groups(known, sums, tasks, rho, groups)
    values = [each.values for each in summaries]
    if metric.ratio_of_sums:
        scale = MAX_BILLED_TASKS / np.maximum(known, MAX_BILLED_TASKS)
        values = Moments.by_group(known * scale, sums * scale, 0.0, groups)
    found = zip(summaries, values, groups.sums(counts).tolist(), strict=True)
    return [replace(summary, values=moments, calls=int(valued_calls)) for summary, moments, valued_calls in found]


def activity(tasks: Floats) -> Moments:
    """A second task says more about who stays than a twentieth does, so tasks count as they weigh in a mean."""
    return Moments.of(np.ones_like(tasks), weights(tasks, RHO), RHO)


def derived_summaries(
    goal: Metric, counts: Floats, sums: Floats, targets: Floats, tasks: Floats, rho: float
) -> dict[str, Summary]:
    """Those of `metrics.DERIVED` that this goal has."""
    derived = {"tasks_per_user": summarise(np.ones_like(tasks), np.minimum(tasks, MAX_PER_USER))}
    if goal.source != "people" or not goal.bounds:
        return derived
    high = np.clip((sums - goal.bounds[0] * counts) / goal.span, 0, counts)
    good, targets = high if goal.sign > 0 else counts - high, np.maximum(targets, counts)
    return derived | {
        "good_outcomes_per_user": summarise(targets > 0, np.minimum(good, MAX_PER_USER)),
        "good_reports_per_task": summarise(targets, good, rho=rho),
        "bad_reports_per_task": summarise(targets, counts - good, rho=rho),
    }
