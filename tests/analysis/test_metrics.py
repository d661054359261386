import msgspec
import numpy as np
import pytest

from splitvane.analysis import compare
from splitvane.analysis.metrics import MEASURED, Metric, parent_of


@pytest.mark.parametrize("name", MEASURED)
def test_a_table_reads_a_measured_metric_as_the_live_report_does(name):
    users = np.arange(4000)
    values = np.random.default_rng(0).random(4000) * np.where(users % 2, 1, 0.5)
    result = compare(users, ["a", "b"] * 2000, {name: values}, control="a")
    assert result.metrics[name] == MEASURED[name]
    assert result.verdict == "roll_back"


def test_no_difference_reads_as_better_under_invalid():
    arms = ["a"] * 5500 + ["b"] * 4500
    result = compare(
        range(10_000), arms, {"won": [n % 10 < (5 if n < 5500 else 8) for n in range(10_000)]}, control="a"
    )
    assert result.verdict == "invalid"
    assert result.movement("won", result.arms["b"].metrics["won"]) is None


def test_a_definition_stored_without_its_unit_is_the_same_test():
    stored = msgspec.json.decode(b'{"name":"wait_seconds","better":"lower","bounds":null,"version":""}', type=Metric)
    assert stored.unit == "seconds"
    assert Metric("wait_seconds", better="lower", bounds=None, per="task").same_test(stored)


@pytest.mark.parametrize(
    ("name", "parent"), [("safety.secrets", "safety"), ("v1.2.tone", "v1.2"), ("safety", None), ("safety2.x", None)]
)
def test_a_part_knows_its_scorer(name, parent):
    assert parent_of(name, ["safety", "v1.2"]) == parent
