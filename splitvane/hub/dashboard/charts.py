"""The geometry of the charts, which `templates/charts.html` draws.

Positions are percentages of the plot, from its left and its top. A chart therefore fills any width while its lines
and letters keep their size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from splitvane.analysis.metrics import Interval
from splitvane.clock import DAY, HOUR, utc

MOST_POINTS = 160
MOST_TICKS = 5
LEAST_SECONDS = 5
_TIME_STEPS = (
    *(unit * count for unit in (1, 60) for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR * count for count in (1, 2, 3, 6, 12)),
    *(DAY * count for count in (1, 2, 4, 7, 14)),
)


class Axis(NamedTuple):
    """Maps `start` to 0 and `end` to 100."""

    start: float
    end: float

    def __call__(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)


@dataclass(frozen=True)
class Bar:
    """A difference and its interval. Zero is in the middle, and better is always to the right."""

    left: float
    point: float
    right: float
    margin: float | None
    """The tolerated loss."""
    negligible: Interval | None
    """Differences too small to matter."""


def interval_bar(
    difference: float,
    interval: Interval,
    *,
    reach: float,
    flip: bool,
    margin: float | None = None,
    mde: float | None = None,
) -> Bar:
    """The scale covers at least `reach` each way. `flip` is for a metric that is better lower."""
    reach = 1.15 * max(*map(abs, interval), abs(difference), reach, margin or 0, mde or 0) or 1
    gain = Axis(-reach, reach)
    place = Axis(reach, -reach) if flip else gain
    left, right = sorted(place(end) for end in interval)
    return Bar(
        left, place(difference), right, gain(-margin) if margin else None, (gain(-mde), gain(mde)) if mde else None
    )


class ChartPoint(NamedTuple):
    at: float
    value: float | None
    """None leaves a gap."""
    band: Interval | None = None
    baseline: float | None = None
    note: str = ""
    """Shown under the pointer, after the time."""


class Event(NamedTuple):
    kind: Literal["incident", "change"]
    label: str
    at: float
    until: float | None = None


class Placed(NamedTuple):
    label: str
    start: float
    end: float = 0.0


@dataclass(frozen=True)
class Chart:
    line: str
    band: str
    baseline: str
    dots: list[tuple[float, float]]
    """Points that no line would show, and the latest."""
    zero: float | None
    levels: list[Placed]
    times: list[Placed]
    incidents: list[Placed]
    changes: list[Placed]
    notes: list[Placed]


def time_chart(
    points: Sequence[ChartPoint],
    write: Callable[[float], str],
    *,
    events: Sequence[Event] = (),
    around_zero: bool = False,
    bounds: Interval | None = None,
) -> Chart | None:
    """A line through `points`, which are in order of time. None when no point has a value."""
    if all(point.value is None for point in points):
        return None
    points = points[:: -math.ceil(len(points) / MOST_POINTS)][::-1]
    last = max([points[-1].at, *(event.until or event.at for event in events)])
    x = Axis(min(points[0].at, last - LEAST_SECONDS), last)
    levels = _levels(_shown_values(points) + [0.0] * around_zero, bounds)
    y = Axis(levels[-1], levels[0])

    lines = _stretches([None if p.value is None else (x(p.at), y(p.value)) for p in points])
    baselines = _stretches([None if p.baseline is None else (x(p.at), y(p.baseline)) for p in points])
    edges = [_stretches([p.band and (x(p.at), y(p.band[side])) for p in points]) for side in (0, 1)]
    placed = {
        kind: [
            Placed(event.label, max(0, x(event.at)), min(100, x(event.until or event.at)))
            for event in events
            if event.kind == kind and (event.until or event.at) >= x.start
        ]
        for kind in ("incident", "change")
    }
    return Chart(
        line=_path(lines),
        band=_path([lower + upper[::-1] for lower, upper in zip(*edges, strict=True)]),
        baseline=_path(baselines),
        dots=[line[-1] for line in lines if len(line) == 1 or line is lines[-1]],
        zero=y(0) if around_zero else None,
        levels=[Placed(write(level), y(level)) for level in levels],
        times=_times(x),
        incidents=placed["incident"],
        changes=placed["change"],
        notes=_notes(points, x),
    )


def _shown_values(points: Sequence[ChartPoint]) -> list[float]:
    # The first bands are far wider than the rest, and would flatten everything after them.
    edges = [edge for point in points[len(points) // 6 :] for edge in point.band or ()]
    return edges + [value for point in points for value in (point.value, point.baseline) if value is not None]


def _levels(values: Sequence[float], bounds: Interval | None) -> list[float]:
    """Round, evenly spaced values that enclose these. A range is never so narrow that noise looks like a fall."""
    low, high = min(values), max(values)
    least = 0.1 * (bounds[1] - bounds[0] if bounds else max(abs(low), abs(high)) or 1)
    spare = max(0, least - (high - low)) / 2
    floor, ceiling = bounds or (-math.inf, math.inf)
    low, high = min(low, max(floor, low - spare)), max(high, min(ceiling, high + spare))
    rough = (high - low) / MOST_TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _times(x: Axis) -> list[Placed]:
    rough = (x.end - x.start) / MOST_TICKS
    step = next((step for step in _TIME_STEPS if step >= rough), math.ceil(rough / DAY) * DAY)
    clock = "%H:%M" if step >= 60 else "%H:%M:%S"
    return [
        Placed(utc(at).strftime(clock if at % DAY else "%-d %b"), x(at))
        for at in range(math.ceil(x.start / step) * step, math.floor(x.end) + 1, step)
    ]


def _notes(points: Sequence[ChartPoint], x: Axis) -> list[Placed]:
    """A strip around each point, which together cover the plot."""
    places = [x(point.at) for point in points]
    cuts = [0.0, *(round((left + right) / 2, 2) for left, right in pairwise(places)), 100.0]
    return [
        Placed(f"{utc(point.at):%-d %b %H:%M} UTC: {point.note}", start, end)
        for point, (start, end) in zip(points, pairwise(cuts), strict=True)
        if point.note
    ]


def _stretches(places: Sequence[tuple[float, float] | None]) -> list[list[tuple[float, float]]]:
    return [list(filter(None, group)) for present, group in groupby(places, bool) if present]


def _path(stretches: Sequence[Sequence[tuple[float, float]]]) -> str:
    return "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in stretch) for stretch in stretches)
