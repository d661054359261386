import pytest

from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, GuardrailResult, MetricResult
from splitvane.analysis.metrics import Metric
from splitvane.hub.dashboard.comparing import comparisons

RISE = MetricResult(count=9, mean=12, difference=2, interval=(1, 3), significant=True)
UNCLEAR = MetricResult(count=9, mean=12, difference=2, interval=(-1, 5))


def compared(figure, better, status=None):
    gates = (GuardrailResult("m", None, 4, status),) if status else ()
    arms = {
        "a": ArmResult(9, 9, {"m": MetricResult(count=9, mean=10)}),
        "b": ArmResult(9, 9, {"m": figure}, gates=gates),
    }
    metrics = {"m": Metric("m", better=better, bounds=None)}
    result = ExperimentResult(
        verdict="keep_running", reason="", goal="m", mde=0.05, control="a", metrics=metrics, arms=arms
    )
    return comparisons(result)[0].goal


@pytest.mark.parametrize(
    ("figure", "better", "status", "word"),
    [
        (RISE, "higher", None, "better"),
        (RISE, "lower", None, "worse"),
        (RISE, "neither", None, "higher"),
        (RISE, "lower", "cleared", "tolerable loss"),
        (RISE, "lower", "harmed", "harmed"),
        (UNCLEAR, "higher", None, "no clear change"),
        (UNCLEAR, "higher", "pending", "not yet cleared"),
        (MetricResult(), "higher", None, "too little data"),
    ],
)
def test_a_row_says_in_words_only_what_was_shown(figure, better, status, word):
    assert compared(figure, better, status).reading.word == word


def test_the_smallest_difference_worth_finding_is_relative_where_the_goal_has_no_range():
    assert compared(RISE, "lower").mde == 0.5


def test_only_a_part_of_a_score_is_folded_away():
    metrics = {name: Metric(name) for name in ("thumbs", "csat.v2", "safety")}
    metrics["safety.secrets"] = Metric("safety.secrets", "rule", parent="safety")
    arms = dict.fromkeys("ab", ArmResult(9, 9, dict.fromkeys(metrics, MetricResult(count=9, mean=1))))
    result = ExperimentResult(
        verdict="keep_running", reason="", goal="thumbs", mde=0.05, control="a", metrics=metrics, arms=arms
    )
    assert [row.metric.name for row in comparisons(result)[0].parts] == ["safety.secrets"]
