import hashlib
from collections import Counter

import pytest
from msgspec.structs import replace
from scipy.stats import chi2_contingency, chisquare

from splitvane.config.experiments import ExperimentConfig
from splitvane.proxy.assignment import assign, draw, position

USERS = [f"user-{number}" for number in range(6000)]


def experiment(name="tone", weights=(1, 1), **settings):
    arms = {f"arm{number}": {"weight": weight, "append": f"Text {number}."} for number, weight in enumerate(weights)}
    return ExperimentConfig.model_validate({"arms": arms} | settings).planned(name)


def independent(first, second):
    counts = Counter(zip(first, second, strict=True))
    return chi2_contingency([[counts[a, b] for b in set(second)] for a in set(first)]).pvalue > 0.001


@pytest.mark.parametrize(
    ("user", "arm", "reason", "task_draw"),
    [
        ("ada", "arm2", "enrolled", 0.855987396),
        ("bob", "arm2", "enrolled", 0.376080501),
        ("42", "arm2", "enrolled", 0.037686122),
        ("user-1000", "arm0", "enrolled", 0.719058486),
        ("José", "arm2", "not_enrolled", 0.397389588),
        ("磁盘用户", "arm2", "enrolled", 0.27153969),
        ("Ελένη", "arm2", "not_enrolled", 0.340466579),
        ("🙂@example.com", "arm2", "not_enrolled", 0.605673548),
    ],
)
def test_nobody_changes_arm_or_sample_in_an_upgrade(user, arm, reason, task_draw):
    assert assign(experiment(weights=(1, 1, 2)), user)[0].name == arm
    assert assign(experiment(weights=(1, 1, 2), traffic=0.5), user)[1] == reason
    assert round(draw(user, "task-1"), 9) == task_draw


def test_a_position_is_the_start_of_a_sha_256():
    assert (
        position("arm", "salt", "磁盘") == int(hashlib.sha256("arm\0salt\0磁盘".encode()).hexdigest()[:12], 16) / 16**12
    )


def test_users_are_split_by_weight():
    planned = experiment(weights=(1, 2, 7))
    counts = Counter(assign(planned, user)[0].name for user in USERS)

    assert chisquare([counts["arm0"], counts["arm1"], counts["arm2"]], [600, 1200, 4200]).pvalue > 0.001


def test_a_ramp_only_adds_users_and_moves_nobody():
    full = experiment()
    few, more = (
        {user: found[0] for user in USERS if (found := assign(replace(full, traffic=share), user))[1] == "enrolled"}
        for share in (0.1, 0.5)
    )

    assert (len(few), len(more)) == (pytest.approx(600, abs=80), pytest.approx(3000, abs=130))
    assert few.keys() <= more.keys()
    assert all(assign(full, user)[0] == arm for user, arm in (*few.items(), *more.items()))


def test_arms_are_independent_of_other_experiments_of_enrolment_and_of_sampling():
    tone, other, half = experiment(), experiment("other"), experiment(traffic=0.5)
    arms = [assign(tone, user)[0].name for user in USERS]

    assert independent(arms, [assign(other, user)[0].name for user in USERS])
    assert independent(arms, [assign(half, user)[1] for user in USERS])
    assert independent(arms, [draw(user, "task") < 0.3 for user in USERS])


def test_a_task_has_one_draw_and_an_exchange_without_a_task_has_its_own():
    assert draw("ada", "t-1") == draw("ada", "t-1") != draw("bob", "t-1")
    assert draw("ada", None) != draw("ada", None)
