import numpy as np
import pytest

from splitvane.analysis import compare


@pytest.mark.parametrize("users", [100, 500, 730, 760, 3000])
def test_a_guardrail_s_interval_passes_its_margin_for_as_long_as_it_is_open(users):
    every = np.arange(users)
    metrics = {"thumbs": every % 3 > 0, "errors": np.zeros(users)}
    result = compare(every, every % 2, metrics, control="0", time=every, guardrails={"errors": 0.02})

    arm = result.arms["1"]
    assert (arm.metrics["errors"].interval[1] > 0.02) == (arm.gates[0].status != "cleared")


def test_latencies_under_a_second_are_no_rate():
    every = np.arange(400)
    latency = np.random.default_rng(1).uniform(0.002, 0.004, 400) * (1 + every % 2)

    result = compare(every, every % 2, {"latency_seconds": latency}, control="0")

    assert (result.metrics["latency_seconds"].bounds, result.verdict) == (None, "roll_back")
