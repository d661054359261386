"""Compares arms from rows of observations, for `analyze` and for notebooks, through the live report's own decision."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from splitvane.analysis import wording
from splitvane.analysis.abtest.arrival import PROMPT_SECONDS
from splitvane.analysis.abtest.comparison import decide, look
from splitvane.analysis.abtest.covariates import CovariateKind
from splitvane.analysis.abtest.design import ALPHA, MDE, ArmMemory, Design, RunMemory
from splitvane.analysis.abtest.estimates import MIN_USERS, RHO
from splitvane.analysis.abtest.forecast import Growth
from splitvane.analysis.abtest.observations import Observations, as_of
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.metrics import RATE, Interval, Metric, built_in_column, inferred_bounds
from splitvane.arrays import Floats, Integers, Mask
from splitvane.clock import DAY, utc
from splitvane.errors import UserError, choices

MAX_ARMS = 100
MAX_SEGMENTS = 100
ROWS_PER_LOOK = 10
LOOK_GROWTH = 1.03
"""A replay looks whenever the rows have grown by this factor, so that its time grows only as the table does."""
LOPSIDED = 2.5
"""With no weights given, arms this far apart in size were planned so: 3:1 is, and 2:1 is taken for lost users."""


class NoRowsError(UserError):
    """Every row was left out, or lacks the goal."""


@dataclass(frozen=True)
class _Labels:
    """A column of labels, as each row's place in `names`; -1 for a gap."""

    codes: Integers
    names: list[str]

    @classmethod
    def of(cls, column: Iterable[Hashable]) -> "_Labels":
        cells = list(column)
        # None, and the gaps of numpy and pandas.
        texts = {
            cell: "" if str(cell) in ("None", "nan", "<NA>") and not isinstance(cell, str) else str(cell)
            for cell in dict.fromkeys(cells)
        }
        names = [text for text in dict.fromkeys(texts.values()) if text]
        places = {name: place for place, name in enumerate(names)}
        return cls(np.array([places.get(texts[cell], -1) for cell in cells], np.intp), names)

    def among(self, name: str) -> Mask:
        return np.asarray(self.codes == (self.names.index(name) if name in self.names else -2))


def compare(
    user: Iterable[Hashable],
    arm: Iterable[Hashable],
    metrics: Mapping[str, ArrayLike],
    *,
    control: str,
    time: ArrayLike | None = None,
    segment: Iterable[Hashable] | None = None,
    weights: Mapping[str, float] | None = None,
    mde: float = MDE,
    alpha: float = ALPHA,
    rho: float = RHO,
    lower_is_better: Sequence[str] = (),
    ranges: Mapping[str, Interval] | None = None,
    guardrails: Mapping[str, float] | None = None,
    declared_segments: Sequence[str] = (),
    segment_margin: float = MDE,
    min_days: float = 0.0,
    harm_only: Sequence[str] = (),
    definitions: Mapping[str, Metric] | None = None,
    reported: ArrayLike | None = None,
    task: Iterable[Hashable] | None = None,
    final: ArrayLike | None = None,
    history: Mapping[str, ArrayLike] | None = None,
    scores: Mapping[str, ArrayLike] | None = None,
) -> ExperimentResult:
    """Compare arms, given columns with one row for each observation. The first of `metrics` is the goal.

    NaN is a target with no value. Without `time` (seconds since 1970, or datetime64) this is one look, with p-values.
    With it, the looks of continual watching are replayed. Without `weights`, a split must be even or far from it.
    A user who appears in two arms is left out, and reported in `warnings`. The rest are as in an experiment's config.
    A column that is named as a measured metric, or in `definitions`, is read as the live report reads that metric.

    `reported` is when each value of the goal arrived. Each row is a task, unless `task` names the row's, or `final` is
    0 for a step towards a later answer. `history` (a user's level before the run) and `scores` (of each answer, with an
    outcome or not) reduce the goal's variance.
    """
    users, arms = _Labels.of(user), _Labels.of(arm)
    segments = _Labels(np.full(len(users.codes), -1), []) if segment is None else _Labels.of(segment)
    values = {name: np.asarray(column, np.float64) for name, column in metrics.items()}
    times = None if time is None else _seconds(time)
    arrived = None if reported is None else _seconds(reported)
    tasks = _Labels(np.full(len(users.codes), -1), []) if task is None else _Labels.of(task)
    finals = np.ones(len(users.codes)) if final is None else np.asarray(final, np.float64)
    kinds: dict[str, CovariateKind] = dict.fromkeys(history or (), "history")
    kinds |= dict.fromkeys(scores or (), "score")
    adjusters = {name: np.asarray(column, np.float64) for name, column in {**(history or {}), **(scores or {})}.items()}
    columns = [users.codes, arms.codes, segments.codes, tasks.codes, finals, *values.values(), *adjusters.values()]
    columns += [each for each in (times, arrived) if each is not None]
    if not values or len({column.shape for column in columns}) > 1:
        raise UserError("Give at least one metric, and make every column as long as the others.")
    if not (mde > 0 and 0 < alpha <= 0.2 and 0 <= rho <= 1):
        raise UserError("mde must be above 0, alpha above 0 and at most 0.2, and rho from 0 to 1.")
    _require("metric", [*lower_is_better, *(ranges or {}), *(guardrails or {}), *harm_only], values)
    _require("segment", declared_segments, segments.names)
    if len(segments.names) > MAX_SEGMENTS:
        raise UserError(f"There are {len(segments.names):,} segments. Group them into at most {MAX_SEGMENTS}.")

    goal = next(iter(values))
    if goal in adjusters or any(np.isinf(column).any() for column in adjusters.values()):
        raise UserError("A history or a score must be another column than the goal, and hold no infinite value.")
    kept, outside, warnings = _usable(users, arms, times)
    if np.isnan(values[goal][kept]).all():
        raise NoRowsError(" ".join([f"No row with a value of {goal} is left to compare.", *warnings]))
    moments = np.zeros(len(kept)) if times is None else times
    late = {} if arrived is None else {goal: _arrivals(arrived, times, values[goal], kept)}
    began, now = moments[kept].min(), max(np.nanmax(each[kept]) for each in (moments, *late.values()))
    task_rows = _task_rows(users.codes, tasks.codes, finals, moments)

    def observations(chosen: Mask) -> Observations:
        return Observations.of(users.codes, moments, task_rows, values | adjusters, late, chosen)

    def of_arm(chosen: Mask) -> Observations:
        parts = {name: observations(chosen & segments.among(name)) for name in segments.names}
        return dataclasses.replace(observations(chosen), segments=parts)

    planned = _planned(arms.names, str(control), weights)
    groups = {name: of_arm(kept & arms.among(name)) for name in dict.fromkeys([str(control), *planned])}
    sizes = [int(group.users.max(initial=-1)) + 1 for group in groups.values()]
    if not weights and min(sizes) >= MIN_USERS and len(set(_inferred_weights(sizes))) > 1:
        planned = dict(zip(groups, _inferred_weights(sizes), strict=True))
        warnings.append(
            f"The {wording.split(_inferred_weights(sizes))} split was taken to be planned, so nothing has checked "
            "that no users were lost. Give each arm's weight to check it."
        )
    design = Design(
        control=str(control),
        weights=planned,
        metrics={
            name: _metric(
                name,
                values[name][kept],
                (definitions or {}).get(name),
                name in lower_is_better,
                (ranges or {}).get(name),
            )
            for name in values
        },
        goal=goal,
        mde=mde,
        alpha=alpha,
        guardrails=dict(guardrails or {}),
        harm_only=tuple(name for name in harm_only if name != goal),
        segments=tuple(declared_segments),
        segment_margin=segment_margin,
        min_days=0.0 if times is None else min_days,
        started_at=float(began),
        one_look=times is None,
        covariates=kinds,
    )
    if not task_rows.all():
        # With several rows a task, a column of the user's own holds the task's outcome.
        own = (
            each for each in design.metrics.values() if each.source == "people" and each.name not in (definitions or {})
        )
        design = replace(design, metrics=design.metrics | {each.name: replace(each, per="task") for each in own})
    memory = RunMemory() if times is None else _replayed(design, groups, rho, moments[kept], float(now))
    result, _ = decide(*as_of(design, groups, rho, float(now)), memory, float(now))
    if result.ratio_flagged and not weights:
        warnings.append("The split was taken to be even. If it was planned otherwise, give each arm's weight.")
    return replace(
        _as_watched(result),
        warnings=(*warnings, *result.warnings),
        outside=outside,
        started_at=None if times is None else utc(began),
    )


def _inferred_weights(sizes: Sequence[int]) -> list[float]:
    """Arms of like size were planned to be equal, so that a small stray arm cannot hide their loss of users."""
    tiers: list[list[int]] = []
    for size in sorted(sizes):
        if not tiers or size >= LOPSIDED * tiers[-1][-1]:
            tiers.append([])
        tiers[-1].append(size)
    return [next(sum(tier) / len(tier) for tier in tiers if size in tier) for size in sizes]


def _seconds(time: ArrayLike) -> Floats:
    given = np.asarray(time)
    if given.dtype.kind == "O" and isinstance(next(iter(given), None), datetime):
        return np.array([moment.timestamp() if moment and moment == moment else np.nan for moment in given])
    if given.dtype.kind == "M":
        return np.asarray((given - np.datetime64("1970-01-01")) / np.timedelta64(1, "s"))
    return given.astype(np.float64)


def _require(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise UserError(f'There is no {kind} "{name}". {choices(name, known)}')


def _planned(arms: list[str], control: str, weights: Mapping[str, float] | None) -> dict[str, float]:
    if len(arms) > MAX_ARMS:
        raise UserError(f"There are {len(arms):,} arms, and at most {MAX_ARMS} can be compared. Check the arm column.")
    planned = {str(name): float(weight) for name, weight in (weights or dict.fromkeys(sorted(arms), 1)).items()}
    if len(planned) == 1 and control in planned:
        # The other arm has no users, and so no name. That is for the report to say.
        planned["challenger" if control != "challenger" else "other"] = planned[control]
    _require("arm", [control], planned)
    if lacking := [name for name in (*arms, *planned) if not planned.get(name, 0) > 0]:
        raise UserError(f'The arm "{lacking[0]}" needs a weight above 0. Give every arm one, or none.')
    return planned


def _metric(name: str, values: Floats, known: Metric | None, lower_is_better: bool, bounds: Interval | None) -> Metric:
    present = values[~np.isnan(values)]

    def hold(ends: Interval) -> bool:
        return ends[0] < ends[1] and bool(((ends[0] <= present) & (present <= ends[1])).all())

    if not np.isfinite(present).all():
        raise UserError(f"{name} has an infinite value. Correct it, or leave it out.")
    if bounds and not hold(bounds):
        raise UserError(
            f"The range of {name} is given as {bounds[0]:g} to {bounds[1]:g}, which does not hold all its values."
        )
    metric = known or built_in_column(name) or Metric(name)
    # A user's own column may share a name with a metric and not its range, as a count of errors does.
    if not bounds and metric.bounds:
        bounds = metric.bounds if metric.bounds != RATE and hold(metric.bounds) else inferred_bounds(name, hold(RATE))
    return replace(metric.with_bounds(bounds), name=name, better="lower" if lower_is_better else metric.better)


def _usable(users: _Labels, arms: _Labels, times: Floats | None) -> tuple[Mask, dict[str, int], list[str]]:
    """The rows that can be compared; and the others, counted by cause and described."""
    kept = np.ones(len(users.codes), np.bool_)
    outside, warnings = {}, []
    gaps = {"user": users.codes < 0, "arm": arms.codes < 0} | ({} if times is None else {"time": np.isnan(times)})
    for column, lacking in gaps.items():
        if dropped := int((kept & lacking).sum()):
            outside[f"no_{column}"] = dropped
            warnings.append(f"Left out {wording.count(dropped, 'row')} with no {column}.")
        kept &= ~lacking

    some_arm = np.zeros(len(users.names), np.intp)
    some_arm[users.codes[kept]] = arms.codes[kept]
    torn = np.unique(users.codes[kept][arms.codes[kept] != some_arm[users.codes[kept]]])
    if len(torn):
        theirs = kept & np.isin(users.codes, torn)
        outside["user_in_two_arms"] = int(theirs.sum())
        examples = wording.listing(f'"{users.names[user][:60]}"' for user in torn[:3])
        warnings.append(
            f"Left out {wording.count(len(torn), 'user')} seen in two arms or more ({'such as ' * (len(torn) > 3)}"
            f"{examples}), with {wording.count(int(theirs.sum()), 'row')}. Each user should stay in one arm."
        )
        kept &= ~theirs
    return kept, outside, warnings


def _arrivals(arrived: Floats, times: Floats | None, values: Floats, kept: Mask) -> Floats:
    """A value with no time of arrival came with its exchange, and none came before it."""
    if times is None:
        raise UserError("When a value was reported says nothing without the time of its exchange. Give that too.")
    # A date with no time of day stands for the whole day.
    given, slack = kept & ~np.isnan(values), np.where(arrived % DAY == 0, DAY, PROMPT_SECONDS)
    if (given & (arrived < times - slack)).sum() > given.sum() / 2:
        raise UserError("Most values were reported before their exchanges. Check that the two times are not swapped.")
    return np.where(np.isnan(values), np.nan, np.fmax(arrived, times))


def _task_rows(users: Integers, tasks: Integers, finals: Floats, times: Floats) -> Floats:
    """1 on one row of each task: a named task's first, each final answer, and a user's last step towards none."""
    rows = np.where(tasks < 0, finals != 0, False)
    order = np.lexsort((finals != 0, times, tasks, users))
    begins = np.diff(users[order], prepend=-2) != 0
    begins |= np.diff(tasks[order], prepend=-2) != 0
    rows[order[np.where(tasks[order] < 0, np.roll(begins, -1), begins)]] = True
    return rows.astype(np.float64)


def _replayed(design: Design, arms: Mapping[str, Observations], rho: float, times: Floats, now: float) -> RunMemory:
    """What the looks before the last would have established. They need only what can decide."""
    deciding = {design.goal, *design.guardrails, *design.harm_only}
    by_judge = design.metrics[design.goal].source == "judge"
    metrics = {name: each for name, each in design.metrics.items() if name in deciding or by_judge}
    design = replace(design, metrics=metrics)
    arms = {
        name: dataclasses.replace(arm, segments={segment: arm.segments[segment] for segment in design.segments})
        for name, arm in arms.items()
    }
    ordered, looks, rows = np.sort(times), set(), ROWS_PER_LOOK
    while rows < len(ordered):
        looks.add(float(ordered[rows - 1]))
        rows = max(rows + ROWS_PER_LOOK, int(rows * LOOK_GROWTH))
    memory = RunMemory(dict.fromkeys(design.challengers, ArmMemory()))
    for at in sorted(looks - {now}):
        then, groups = as_of(design, arms, rho, at)
        control, growth = groups[design.control], Growth.at(then, groups, memory, at)
        learnt = {name: look(then, name, control, groups[name], each, at).memory for name, each in memory.arms.items()}
        memory = RunMemory(learnt, growth.pace, checkpoints=growth.checkpoints)
    return memory


def _as_watched(result: ExperimentResult) -> ExperimentResult:
    """Someone who had been watching would have stopped at a crossing, even one that later rows undid."""
    goal = result.goal
    crossed = {
        name: replace(arm, metrics=arm.metrics | {goal: replace(arm.metrics[goal], significant=True)})
        for name, arm in result.arms.items()
        if arm.crossed_at
    }
    return replace(result, arms=result.arms | crossed)
