"""How values, differences and names are written, so that every interface reads alike. All of it is plain text."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from splitvane.analysis.metrics import BUILT_IN, Interval, Metric
from splitvane.clock import DAY, HOUR

if TYPE_CHECKING:  # Results word themselves with this module.
    from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, Forecast

UNKNOWN = "–"
VERDICTS = {
    "keep_running": "Keep running",
    "ship": "Ship",
    "roll_back": "Roll back",
    "no_difference": "No difference",
    "invalid": "Invalid",
}


def label(name: str) -> str:
    """A metric's name in a sentence. Names that the user chose stay as they were written."""
    return BUILT_IN[name].label if name in BUILT_IN else name


def number(amount: float) -> str:
    """Three significant digits, or all the whole ones."""
    if amount == 0 or not 1e-10 < abs(amount) < 1e15:
        return f"{amount + 0.0:.3g}"
    return f"{amount:,.{max(0, 2 - math.floor(math.log10(abs(amount))))}f}"


def _hundredths(share: float) -> str:
    # A rare event must not be rounded to never, nor its opposite to always.
    nearest = min(abs(share), abs(1 - share)) * 100
    places = min(6, -math.floor(math.log10(nearest))) if 1e-7 < nearest < 0.1 else 1
    return f"{share * 100:,.{places}f}"


def percent(share: float | None) -> str:
    """`84.0%`"""
    return UNKNOWN if share is None else f"{_hundredths(share)}%"


def share(part: float) -> str:
    """A configured share, as it was typed: `12.5%`."""
    return f"{part * 100:g}%"


def _is_rate(metric: Metric) -> bool:
    return metric.unit == "rate"


def _sign(amount: float) -> str:
    return "+" if amount > 0 else "-" if amount < 0 else ""


def _digits(metric: Metric, size: float) -> str:
    return _hundredths(size) if _is_rate(metric) else ("$" if metric.unit == "usd" else "") + number(size)


def _unit(metric: Metric) -> str:
    return " points" if _is_rate(metric) else " s" if metric.unit == "seconds" else ""


def value(metric: Metric, level: float | None) -> str:
    """A level of the metric: `84.0%`, `1.25 s`, `$0.00310`, `1,204`."""
    if level is None or _is_rate(metric):
        return percent(level)
    return ("-" if level < 0 else "") + magnitude(metric, level)


def magnitude(metric: Metric, change: float) -> str:
    """The size of a difference or a margin, with no sign: `3.0 points`, `0.120 s`."""
    return _digits(metric, abs(change)) + _unit(metric)


def difference(metric: Metric, change: float | None) -> str:
    """`+3.0 points`, `-0.120 s`"""
    return UNKNOWN if change is None else _sign(change) + magnitude(metric, change)


def interval(metric: Metric, ends: Interval | None) -> str:
    """The interval of a difference, with no unit: `-1.1 to +7.2`."""
    return UNKNOWN if ends is None else " to ".join(_sign(end) + _digits(metric, abs(end)) for end in ends)


def relative(change: float | None) -> str:
    """`+3.8%`"""
    return UNKNOWN if change is None else _sign(change) + percent(abs(change))


def relative_interval(ends: Interval | None) -> str:
    return UNKNOWN if ends is None else " to ".join(map(relative, ends))


def split(weights: Collection[float]) -> str:
    """`90/10`"""
    return "/".join(f"{100 * weight / sum(weights):.3g}" for weight in weights)


def count(amount: int, noun: str) -> str:
    """`1 user`, `1,204 users`"""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(items: Iterable[str], last_word: str = "and") -> str:
    """`a, b and c`"""
    *others, last = list(items) or [""]
    return f"{', '.join(others)} {last_word} {last}" if others else last


def arms(names: Iterable[str]) -> str:
    """`the current and candidate arms of tone`, from arms that are written as `experiment=arm`."""
    grouped: dict[str, list[str]] = {}
    for experiment, _, arm in (name.rpartition("=") for name in names):
        grouped.setdefault(experiment, []).append(arm)
    return listing(
        f"the {listing(own)} arm{'s' * (len(own) > 1)}" + f" of {experiment}" * bool(experiment)
        for experiment, own in grouped.items()
    )


def moment(time: datetime | None) -> str:
    """`2027-01-02 06:00 UTC`"""
    return UNKNOWN if time is None else f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def duration(seconds: float) -> str:
    """`40 seconds`, `3 hours`, `12 days`"""
    for unit, length in (("day", DAY), ("hour", HOUR), ("minute", 60)):
        if seconds >= 2 * length:
            return count(round(seconds / length), unit)
    return count(round(seconds), "second")


def dates(forecast: Forecast) -> str:
    """`about 20 January 2027 (14 January 2027 to 3 March 2027)`, with the times of day where the range is short."""
    if forecast.earliest == forecast.latest:
        return f"on {moment(forecast.expected_at)}"
    is_short = forecast.latest and (forecast.latest - forecast.earliest).total_seconds() < 2 * DAY
    expected, earliest, latest = (
        each and (moment(each) if is_short else f"{each.day} {each:%B %Y}")
        for each in (forecast.expected_at, forecast.earliest, forecast.latest)
    )
    return f"about {expected} ({earliest} to {latest or 'years from now'})"


def plan(result: ExperimentResult) -> Iterator[str]:
    """Which metric can decide by when, and what would shorten that most, a sentence each."""
    for name, forecast in result.metric_forecasts.items():
        if name != result.goal or not result.forecast:
            subject = "The goal" if name == result.goal else f"With {label(name)} as the goal, a run like this"
            is_past = forecast and forecast.earliest == forecast.latest
            when = "has enough data by now" if is_past else f"has enough data {dates(forecast)}" if forecast else None
            yield f"{subject} {when or 'would need years of this traffic'}."
    if result.advice:
        yield result.advice


def counting_notes(result: ExperimentResult) -> Iterator[str]:
    """What was waited for or adjusted, a sentence each."""
    for name, seconds in result.waits.items():
        if seconds:
            yield f"Reports of {label(name)} take up to {duration(seconds)} to arrive, so only older tasks count."
        elif name != result.goal:
            yield f"Reports of {label(name)} are still arriving for the oldest tasks, so they decide nothing yet."
    goal = result.metrics[result.goal]
    for name, arm in result.arms.items():
        if (figure := arm.metrics.get(goal.name)) and figure.users_saved is not None:
            yield (
                f"The difference of {name} is adjusted by {listing(result.covariates)}, which saves "
                f"{count(figure.users_saved, 'user')}. The plain one is {difference(goal, figure.plain_difference)}."
            )


def not_compared(result: ExperimentResult) -> Iterator[str]:
    """The requests that matched but are in no arm's figures, a sentence for each cause."""
    for cause, amount in result.outside.items():
        which = "that named no user" if cause == "no_user" else "from testers or users not enrolled, or in a pause"
        if amount:
            yield f"Not compared: {count(amount, 'request')} {which}."


def costs(arms: Sequence[ArmResult]) -> dict[str, list[str]]:
    """Each figure that is known of some arm, with its value in each."""
    figures = {
        "cost per successful task": [arm.cost_per_success_usd for arm in arms],
        "monthly bill at full traffic": [arm.monthly_cost_usd for arm in arms],
    }
    return {
        title: [value(BUILT_IN["cost_usd"], each) for each in amounts]
        for title, amounts in figures.items()
        if any(amounts)
    }
