"""Compares a challenger with control pair by pair, for replay and shadow. It advises, and never ships an arm."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from splitvane.analysis import wording
from splitvane.analysis.abtest.boundaries import mixture
from splitvane.analysis.calibration.agreement import UnlabelledScores, corrected_mean
from splitvane.analysis.metrics import MEASURED, Interval, Metric, Movement
from splitvane.analysis.probes.differences import TUNING, paired_difference

MIN_USERS = 10
MIN_USERS_WITHOUT_RANGE = 30
"""Cost, time and length have long tails, so their intervals need more users."""
MIN_RATED_USERS = 30
ERRORS_ALPHA_SHARE = 0.1
ONE_SIDED_SHARE = 0.05
PREFERENCE = Metric("preference", "judge", label="preference")
_COSTS = ("cost_usd", "latency_seconds", "output_tokens", "answer_chars")
_AFFECTED_BY_CACHE = ("cost_usd", "latency_seconds")
MEASURES = ("errors", *_COSTS)
"""What is measured of each answer, beside its scores."""


class Pair(msgspec.Struct, frozen=True, omit_defaults=True):
    """The figures of two answers to one request, by metric. What is unknown is left out."""

    baseline: dict[str, float]
    challenger: dict[str, float]
    preference: int | None = None
    """The judge's choice: 1 for the challenger, -1 for control, and 0 for a tie or a choice that follows the order."""
    tools_differ: bool | None = None
    identical: bool = False
    versions: dict[str, str] = {}
    """Of the scorers that were asked."""

    def gap(self, metric: str) -> float | None:
        both = metric in self.baseline and metric in self.challenger
        return self.challenger[metric] - self.baseline[metric] if both else None

    @property
    def failed(self) -> bool:
        return bool(self.baseline.get("errors") or self.challenger.get("errors"))

    @property
    def score_gap(self) -> float | None:
        """The mean of the scorers' differences."""
        gaps = [gap for name in self.versions if (gap := self.gap(name)) is not None]
        return fmean(gaps) if gaps else None

    @property
    def outcome(self) -> int | None:
        """A win, tie or loss for the challenger: by a failed call, or else by the judge's choice, or else by scores."""
        gap = -(self.gap("errors") or 0) or (self.score_gap if self.preference is None else self.preference)
        if gap is None:
            return 0 if self.identical else None
        return (gap > 1e-9) - (gap < -1e-9)

    @property
    def gain(self) -> float:
        """Orders pairs from the largest loss to the largest win."""
        return (self.outcome or 0) + (self.score_gap or 0)


class UserPair(NamedTuple):
    user: int
    pair: Pair
    rating: float | None = None
    """The mean of people's blind choices, on the scale of `Pair.preference`."""


class PairedMetric(msgspec.Struct, frozen=True):
    """The difference is the challenger less control, on the pairs that have both values."""

    pairs: int
    difference: float
    interval: Interval | None = None
    significant: bool = False
    movement: Movement | None = None
    baseline: float | None = None
    challenger: float | None = None


class PairedResult(msgspec.Struct, frozen=True, kw_only=True):
    pairs: int = 0
    users: int = 0
    wins: int = 0
    ties: int = 0
    losses: int = 0
    unjudged: int = 0
    """Pairs that neither a judge nor a scorer could compare."""
    waiting: int = 0
    """Shadow calls that have yet to be scored, and so are not among the pairs."""
    metrics: dict[str, PairedMetric] = {}
    preference: PairedMetric | None = None
    """The judge's share of wins less its share of losses."""
    corrected_preference: PairedMetric | None = None
    """The same as people would find it, once enough pairs are rated."""
    rated_users: int = 0
    longer_wins: float | None = None
    """The share of the judge's choices that went to the longer answer."""
    follows_length: bool = False
    tools_differ: float | None = None
    """The share of pairs in which the arms called different tools."""
    finding: Literal["worse", "better", "no_difference", "too_little_data"] = "too_little_data"
    summary: str = ""
    notes: tuple[str, ...] = ()

    def figures(self) -> list[tuple[str, Metric, PairedMetric]]:
        """Every difference with its title, in the order in which they are shown."""
        preferences = {"the judge's preference": self.preference, "people's preference": self.corrected_preference}
        chosen = [(title, PREFERENCE, figure) for title, figure in preferences.items() if figure]
        return chosen + [(_title(name), metric_named(name), figure) for name, figure in self.metrics.items()]


def _title(name: str) -> str:
    return wording.label(name).replace("per task", "per call") if name in _COSTS else wording.label(name)


def metric_named(name: str) -> Metric:
    return MEASURED.get(name) or Metric(name, "rule")


def _figure(metric: Metric, rows: Sequence[tuple[int, float, float]], alpha: float, rho: float) -> PairedMetric:
    users, baseline, challenger = zip(*rows, strict=True)
    # A bill is a sum over requests, so a heavy user counts in full there.
    scale, rho, least = (1.0, rho, MIN_USERS) if metric.bounds else (None, 0.0, MIN_USERS_WITHOUT_RANGE)
    found = paired_difference(users, baseline, challenger, rho=rho, scale=scale)
    interval = found.interval(alpha) if found.users >= least else None
    levels = (found.baseline, found.challenger) if metric is not PREFERENCE else (None, None)
    return _shown(metric, len(rows), found.challenger - found.baseline, interval, *levels)


def _shown(metric: Metric, pairs: int, gap: float, interval: Interval | None, *levels: float | None) -> PairedMetric:
    if interval and metric.bounds:
        interval = max(interval[0], -1.0), min(interval[1], 1.0)
    movement = metric.movement(interval) if interval else None
    return PairedMetric(pairs, gap, interval, movement is not None, movement, *levels)


def _corrected(rows: Sequence[UserPair], alpha: float) -> tuple[int, PairedMetric | None]:
    """How many users have a rated pair, and the preference by PPI++. Identical answers are a known tie, and unrated."""
    differing = defaultdict[int, list[UserPair]](list)
    for row in rows:
        if not (row.pair.identical or row.pair.failed):
            differing[row.user].append(row)
    people, judge, others = list[float](), list[float](), list[float]()
    for theirs in differing.values():
        rated = [row for row in theirs if row.rating is not None]
        choice = (fmean(row.pair.preference or 0 for row in rated or theirs) + 1) / 2
        if rated:
            people.append((fmean(row.rating or 0 for row in rated) + 1) / 2)
        (judge if rated else others).append(choice)
    if len(people) < MIN_RATED_USERS:
        return len(people), None
    mean, variance = corrected_mean(people, judge, UnlabelledScores.of(others))
    margin = 2 * math.sqrt(variance) * mixture(TUNING**2 / variance, alpha)
    size = sum(map(len, differing.values()))
    share, gap = size / (size + sum(row.pair.identical for row in rows)), min(max(2 * mean - 1, -1), 1)
    return len(people), _shown(PREFERENCE, len(people), share * gap, (share * (gap - margin), share * (gap + margin)))


def _length_bias(rows: Sequence[UserPair], alpha: float, rho: float) -> tuple[float | None, bool]:
    chose_longer = [
        (user, 0.0, math.copysign(1, pair.preference * longer))
        for user, pair, _ in rows
        if pair.preference and (longer := pair.gap("answer_chars"))
    ]
    if not chose_longer:
        return None, False
    leaning = _figure(PREFERENCE, chose_longer, alpha, rho)
    return (leaning.difference + 1) / 2, leaning.significant


def compare_pairs(
    rows: Sequence[UserPair], versions: Mapping[str, str], arms: tuple[str, str], *, alpha: float, rho: float
) -> PairedResult:
    """`versions` are the scorers' present ones, and `arms` names control and the challenger.

    Any scorer, the preference or the errors can call the challenger worse, so they share `alpha`.
    """
    columns = {name: list[tuple[int, float, float]]() for name in (*versions, *MEASURES)}
    for user, pair, _ in rows:
        for name in columns.keys() & pair.baseline.keys() & pair.challenger.keys():
            if pair.versions.get(name) == versions.get(name):
                columns[name].append((user, pair.baseline[name], pair.challenger[name]))
    has_choices = any(pair.preference is not None or rating is not None for _, pair, rating in rows)
    share = alpha * (1 - ERRORS_ALPHA_SHARE) / max(1, has_choices + sum(bool(columns[name]) for name in versions))
    alphas = {"errors": alpha * ERRORS_ALPHA_SHARE} | dict.fromkeys(_COSTS, alpha / len(_COSTS))
    metrics = {
        name: _figure(metric_named(name), column, alphas.get(name, share), rho)
        for name, column in columns.items()
        if column
    }
    chosen = [(user, 0.0, float(pair.preference)) for user, pair, _ in rows if pair.preference is not None]
    rated_users, corrected = _corrected(rows, share)
    longer_wins, follows_length = _length_bias(rows, alpha, rho)
    outcomes = Counter(row.pair.outcome for row in rows)
    tools = [row.pair.tools_differ for row in rows if row.pair.tools_differ is not None]
    result = PairedResult(
        pairs=len(rows),
        users=len({row.user for row in rows}),
        wins=outcomes[1],
        ties=outcomes[0],
        losses=outcomes[-1],
        unjudged=outcomes[None],
        metrics=metrics,
        preference=_figure(PREFERENCE, chosen, share, rho) if chosen else None,
        corrected_preference=corrected,
        rated_users=rated_users,
        longer_wins=longer_wins,
        follows_length=follows_length,
        tools_differ=fmean(tools) if tools else None,
    )
    return _concluded(result, *arms, notes=[*_notes(result), *_one_sided(rows, versions, arms)])


def as_shadow(result: PairedResult) -> PairedResult:
    """The challenger's call always came second, so its cost and time are only higher or lower, not better or worse."""
    moved = {
        name: replace(figure, movement="higher" if figure.difference > 0 else "lower")
        for name in _AFFECTED_BY_CACHE
        if (figure := result.metrics.get(name)) and figure.significant
    }
    note = (
        "A shadow call follows the served one, so the provider's prompt cache and load can change its cost and time. "
        "Only the live test shows what the challenger's would be."
    )
    return replace(result, metrics=result.metrics | moved, notes=(*result.notes, note)) if moved else result


def _concluded(result: PairedResult, control: str, arm: str, notes: Sequence[str]) -> PairedResult:
    overruled = result.preference if result.corrected_preference else None
    quality = {
        title: figure
        for title, metric, figure in result.figures()
        if metric.name not in _COSTS and figure is not overruled
    }

    def moved(way: Movement) -> str:
        return wording.listing(
            f"{name} ({wording.difference(PREFERENCE, figure.difference)})"
            for name, figure in quality.items()
            if figure.movement == way
        )

    finding: Literal["worse", "better", "no_difference", "too_little_data"]
    size = f"{wording.count(result.pairs, 'pair')} from {wording.count(result.users, 'user')}"
    if worse := moved("worse"):
        finding, summary = "worse", f"{arm} is worse than {control} on {worse}."
    elif result.users < MIN_USERS:
        finding, summary = "too_little_data", f"{arm} has {size}, and a comparison needs {MIN_USERS} users."
    elif better := moved("better"):
        finding, summary = "better", f"{arm} is ahead of {control} on {better}."
    elif not any(figure.interval for name, figure in quality.items() if name != "errors"):
        finding, summary = "too_little_data", f"{arm} has too few scored answers to compare their quality."
    else:
        finding, summary = "no_difference", f"{arm} is not shown to be better or worse than {control}, in {size}."
    return replace(result, finding=finding, summary=summary, notes=tuple(notes))


def _one_sided(rows: Sequence[UserPair], scorers: Iterable[str], arms: tuple[str, str]) -> Iterator[str]:
    """A pair with one score is in no difference, which misleads if the answers that lack one are an arm's worst."""
    for name in scorers:
        sides = Counter((name in row.pair.baseline, name in row.pair.challenger) for row in rows if not row.pair.failed)
        lacking = {arms[0]: sides[False, True], arms[1]: sides[True, False]}
        (_, fewer), (arm, more) = sorted(lacking.items(), key=lambda item: item[1])
        if more - fewer > max(ONE_SIDED_SHARE * len(rows), 3 * math.sqrt(more + fewer)):
            yield (
                f"In {wording.count(more, 'pair')}, {name} could not score the answer of {arm}, so its difference "
                "leaves them out. Read those pairs."
            )


def _notes(result: PairedResult) -> Iterator[str]:
    if result.follows_length and result.longer_wins is not None:
        side, share = max(("longer", result.longer_wins), ("shorter", 1 - result.longer_wins), key=lambda way: way[1])
        advice = "" if result.corrected_preference else " Rate some pairs, to see whether people agree."
        chosen = f"it chose the {side} answer {wording.percent(share)} of the time"
        yield f"The judge's preference follows length: {chosen}.{advice}"
    if result.rated_users and not result.corrected_preference:
        yield f"People's ratings count once they cover {MIN_RATED_USERS} users, and cover {result.rated_users} so far."
    if result.unjudged:
        yield (
            f"No judge or scorer could compare {wording.count(result.unjudged, 'pair')}. Check that [scorers] has one "
            "that applies and works, and that [transcripts] keeps the text."
        )
