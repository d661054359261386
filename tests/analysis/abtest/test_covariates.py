import numpy as np
import pytest
import statsmodels.api as sm

from splitvane.analysis import compare

USERS = 4000
ARMS = np.array(["a", "b"] * (USERS // 2))


def goal(outcome, **covariates):
    return compare(range(USERS), ARMS, {"y": outcome}, control="a", **covariates).arms["b"].metrics["y"]


def test_with_one_value_a_user_the_adjustment_is_statsmodels_ancova():
    rng = np.random.default_rng(0)
    before = rng.normal(10, 2, USERS)
    outcome = before + rng.normal(0, 2, USERS) + 0.1 * (ARMS == "b")
    fitted = sm.OLS(outcome, sm.add_constant(np.column_stack([ARMS == "b", before]))).fit()

    adjusted = goal(outcome, history={"before": before})

    assert adjusted.difference == pytest.approx(fitted.params[1], rel=1e-6)
    assert adjusted.std_error == pytest.approx(fitted.bse[1], rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_judges_liking_for_one_arm_changes_no_estimate(seed):
    rng = np.random.default_rng(seed)
    success = rng.random(USERS) < 0.8
    outcome, score = np.where(rng.random(USERS) < 0.2, success, np.nan), success + rng.normal(0, 0.4, USERS)

    fair, biased = (goal(outcome, scores={"judge": score + bias * (ARMS == "b")}) for bias in (0, 0.05))

    assert biased.difference == pytest.approx(fair.difference, abs=1e-9)
    assert biased.std_error < 0.85 * biased.plain_std_error


@pytest.mark.parametrize("kind", ["history", "scores"])
@pytest.mark.parametrize("column", ["noise", "constant", "empty"])
def test_a_covariate_that_says_nothing_costs_nothing(kind, column):
    rng = np.random.default_rng(0)
    outcome = np.where(rng.random(USERS) < 0.2, rng.random(USERS) < 0.8, np.nan)
    useless = {"noise": rng.random(USERS), "constant": np.full(USERS, 0.7), "empty": np.full(USERS, np.nan)}[column]

    assert goal(outcome, **{kind: {"x": useless}}) == goal(outcome)


def test_a_score_adds_nothing_where_every_answer_has_its_outcome():
    outcome = np.random.default_rng(0).random(USERS) < 0.8

    assert goal(outcome, scores={"judge": outcome * 0.9}) == goal(outcome)
