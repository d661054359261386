"""Agreement and correction, against published values, other implementations and simulation."""

import csv
from collections import Counter
from statistics import mode

import krippendorff
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import assume, given
from hypothesis import strategies as st
from statsmodels.stats.inter_rater import cohens_kappa

from splitvane.analysis.calibration import agreement
from splitvane.analysis.calibration.agreement import UnlabelledScores
from splitvane.analysis.calibration.judges import Labelled, LabelScale, Sample, calibrate
from tests.support.needs import data_file


def test_alpha_matches_krippendorffs_worked_example():
    raters = np.loadtxt(data_file("labels/krippendorff_2011.csv"), delimiter=",")
    found = agreement.alphas(item[~np.isnan(item)] for item in raters.T)
    expected = {"nominal": 0.743421, "ordinal": 0.815388, "interval": 0.849107, "ratio": 0.797403}
    assert found == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.lists(st.sampled_from([1, 2, 3, 5, None]), min_size=3, max_size=3), min_size=2, max_size=20))
def test_alpha_matches_another_implementation(items):
    found = agreement.alphas([label for label in item if label] for item in items)
    assume(found)
    for level, alpha in found.items():
        assert alpha == pytest.approx(
            krippendorff.alpha(np.array(items, float).T, level_of_measurement=level), abs=1e-9
        )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=40))
def test_kappa_matches_another_implementation(pairs):
    counts = Counter(pairs)
    assume(len({verdict for pair in pairs for verdict in pair}) > 1)
    with np.errstate(all="ignore"):
        expected = cohens_kappa([[counts[a, b] for b in range(3)] for a in range(3)], return_results=False)
    assert agreement.kappa(counts) == pytest.approx(expected, abs=1e-9)


def test_the_corrected_interval_matches_the_reference_on_real_labels():
    with data_file("labels/pandalm.csv").open() as file:
        rows = list(csv.DictReader(file))
    people = [float(mode(row[f"rater{n}"] for n in (1, 2, 3)) == "1") for row in rows]
    judge = [float(row["judge"] == "1") for row in rows]
    others = UnlabelledScores.of([score for number, score in enumerate(judge) if number % 5])

    ends = agreement.interval(agreement.corrected_mean(people[::5], judge[::5], others))

    assert ends == pytest.approx((0.3361, 0.4585), abs=1e-4)


def test_length_bias_matches_robust_least_squares():
    random = np.random.default_rng(1)
    people, chars = random.integers(0, 2, 200), random.lognormal(6, 1, 200)
    judge = random.random(200) < 0.1 + 0.3 * people + 0.04 * np.log2(chars)
    fit = sm.OLS(judge * 1.0, sm.add_constant(np.column_stack([people, np.log2(chars)]))).fit(cov_type="HC1")
    assert agreement.length_bias(people, judge * 1.0, chars) == pytest.approx((fit.params[2], fit.bse[2] ** 2))


def test_a_judge_that_always_passes_has_high_agreement_and_no_kappa_or_specificity():
    items = [Labelled({"ada": float(n < 84)}, 1.0) for n in range(100)]
    judge = calibrate(items, LabelScale(0, 1), {}).judge
    assert (judge.agreement, judge.kappa, judge.sensitivity, judge.specificity) == pytest.approx((0.84, 0, 1, 0))


def test_labels_that_are_all_alike_prove_neither_agreement_nor_a_perfect_arm():
    arm = Sample([Labelled({"ada": 3, "bob": 3}, 3)] * 40, UnlabelledScores(500, 3, 0))
    result = calibrate(arm.labelled, LabelScale(1, 3), {"tone": {"current": arm, "candidate": arm}})

    assert (result.alpha, result.judge.kappa, result.judge.specificity) == ({}, None, None)
    assert result.experiments["tone"]["current"].mean_interval == pytest.approx((1 - 3 / 40, 1), abs=1e-3)


def test_labels_remove_the_lead_that_a_judge_gives_to_long_answers():
    random, runs = np.random.default_rng(7), []

    def arm(quality, liking):
        good = random.random(5000) < quality
        judge = (random.random(5000) < np.where(good, 0.85, 0.4) + liking) * 1.0
        return Sample(
            [Labelled({"ada": y * 1.0}, f) for y, f in zip(good[:150], judge, strict=False)],
            UnlabelledScores.of([*judge[150:]]),
        )

    for _ in range(300):
        arms = {"current": arm(0.8, 0), "wordy": arm(0.79, 0.07)}
        runs.append(calibrate([], LabelScale(0, 1), {"tone": arms}).experiments["tone"]["wordy"])

    assert min(run.judge_difference for run in runs) > 0.03
    assert np.mean([run.difference for run in runs]) == pytest.approx(-0.01, abs=0.007)
    assert 0.92 < np.mean([run.interval[0] < -0.01 < run.interval[1] for run in runs]) < 0.98


def test_answers_of_like_length_say_nothing_of_what_twice_the_length_is_worth():
    chars = [100 + n % 5 for n in range(60)]

    assert agreement.length_bias([0.5] * 60, [(size - 100) / 4 for size in chars], chars) is None
