import re

from hypothesis import given
from hypothesis import strategies as st

from splitvane.clock import DAY
from splitvane.hub.dashboard.charts import MOST_POINTS, ChartPoint, Event, interval_bar, time_chart


def places(path):
    return [(float(x), float(y)) for x, y in re.findall(r"([-+\de.]+),([-+\de.]+)", path)]


def test_a_gain_lies_right_of_zero_and_the_tolerated_loss_left_whichever_way_is_better():
    rise = interval_bar(0.2, (0.1, 0.3), reach=0, flip=False, margin=0.05, mde=None)
    fall = interval_bar(-0.2, (-0.3, -0.1), reach=0, flip=True, margin=0.05, mde=None)
    assert rise == fall
    assert 0 < rise.margin < 50 < rise.left < rise.point < rise.right < 100


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=30), st.integers(1, 400 * DAY), st.booleans())
def test_every_point_falls_inside_the_plot_between_a_few_ticks(values, step, around_zero):
    chart = time_chart([ChartPoint(n * step, value) for n, value in enumerate(values)], str, around_zero=around_zero)
    assert len(places(chart.line)) == len(values)
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in places(chart.line))
    assert 2 <= len(chart.levels) <= 7
    assert 2 <= len(chart.times) <= 6


def test_an_unknown_value_is_a_gap_and_not_a_zero():
    chart = time_chart(
        [ChartPoint(n * DAY, value) for n, value in enumerate([0.9, 0.8, None, 0.9])], str, bounds=(0, 1)
    )
    assert chart.line.count("M") == 2
    assert float(chart.levels[0].label) > 0.7
    assert time_chart([ChartPoint(0, None)], str) is None


def test_a_long_history_is_thinned_but_ends_at_its_latest_value():
    chart = time_chart([ChartPoint(n, float(n == 9_999)) for n in range(10_000)], str)
    assert len(places(chart.line)) <= MOST_POINTS
    assert places(chart.line)[-1] == (100, 0)


def test_events_are_placed_in_time_and_those_before_the_chart_are_left_out():
    events = [Event("change", "old", -DAY), Event("change", "ramp", 2 * DAY), Event("incident", "fall", -DAY, 5 * DAY)]
    chart = time_chart([ChartPoint(0, 1), ChartPoint(10 * DAY, 1)], str, events=events)
    assert chart.changes == [("ramp", 20, 20)]
    assert chart.incidents == [("fall", 0, 50)]
