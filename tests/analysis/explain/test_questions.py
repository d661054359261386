"""The statistics and the topics of `explain`, on tasks made up here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from benchmarks.explain_questions import questions
from splitvane.analysis.explain.findings import ExplainedTask
from splitvane.analysis.explain.questions import Analysis
from splitvane.analysis.explain.significance import Association
from splitvane.analysis.metrics import FEEDBACK


def analysis(failed, *, users=None, treated=None, segments=None, texts=None):
    tasks = [
        ExplainedTask(
            str(place),
            place if users is None else users[place],
            1.0 - failed[place],
            treated is not None and treated[place],
            labels={} if segments is None else {("segment", ""): [str(segments[place])]},
            texts={} if texts is None else {("topic", ""): texts[place]},
        )
        for place in range(len(failed))
    ]
    return Analysis(tasks, FEEDBACK["task_success"], str)


@given(st.lists(st.integers(1, 200), min_size=4, max_size=4))
def test_the_association_of_two_rates_is_the_g_test(counts):
    inside, outcome = (np.repeat(pattern, counts).astype(float) for pattern in ([1, 1, 0, 0], [1, 0, 1, 0]))
    (z,) = Association(outcome).z_scores(inside[None], np.ones(len(inside), bool))
    expected = chi2_contingency(np.reshape(counts, (2, 2)), correction=False, lambda_="log-likelihood").statistic
    assert z**2 == pytest.approx(expected, abs=1e-5)


def test_users_who_differ_and_keep_to_one_segment_rarely_make_a_finding():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        users = rng.lognormal(4, 0.8, 600).astype(int)
        failed = rng.random(600) < rng.beta(0.6, 3.4, users.max() + 1)[users]
        found += bool(analysis(failed, users=users, segments=users % 8).failures().findings)
    assert found <= 5


def test_a_gain_that_comes_from_one_segment_is_placed_there():
    rng = np.random.default_rng(0)
    segments, treated = rng.integers(4, size=2000), rng.random(2000) < 0.5
    failed = rng.random(2000) < np.where(treated & (segments == 2), 0.05, 0.4)
    (finding,) = analysis(failed, treated=treated, segments=segments).experiment("new", "old").findings

    assert (finding.claim, finding.title) == ("larger_effect", "Tasks in the segment 2")
    assert finding.share == pytest.approx(1, abs=0.3)


def test_an_arm_that_is_worse_everywhere_harms_no_one_segment():
    rng = np.random.default_rng(0)
    segments, treated = rng.integers(4, size=2000), rng.random(2000) < 0.5
    failed = rng.random(2000) < np.where(treated, 0.5, 0.2)
    assert not analysis(failed, treated=treated, segments=segments).experiment("new", "old").findings


def test_a_fall_that_comes_from_more_of_a_hard_segment_is_called_a_change_of_mix():
    rng, treated = np.random.default_rng(0), np.arange(2000) >= 1000
    hard = rng.random(2000) < np.where(treated, 0.6, 0.1)
    found = analysis(rng.random(2000) < np.where(hard, 0.5, 0.1), treated=treated, segments=hard).change()

    assert found.findings[0].title == "Tasks in the segment True"
    assert "comes from the mix" in found.summary


def test_a_topic_is_named_by_a_stop_word_where_that_is_what_sets_it_apart():
    rng = np.random.default_rng(0)
    subjects, is_after = rng.choice(["checkout", "delivery"], 400), rng.random(400) < 0.5
    texts = [
        f"a question {'after' if after else 'before'} {each}" for each, after in zip(subjects, is_after, strict=True)
    ]
    failed = rng.random(400) < 0.1 + 0.6 * (is_after & (subjects == "delivery"))

    top = analysis(failed, texts=texts).failures().findings[0]

    assert "delivery" in top.title
    assert "after" in top.title


def test_a_topic_is_found_in_a_script_with_no_spaces():
    texts, intents = zip(*questions(30), strict=True)
    failed = np.random.default_rng(0).random(len(texts)) < np.where(np.array(intents) == "invoice", 0.9, 0.1)
    assert "“发票”" in analysis(failed, texts=texts).failures().findings[0].title


@pytest.mark.parametrize("texts", [[""], ["?", "123", "🙂"], ["same"], ["a b", "yes"], ["नमस्ते दुनिया", "مرحبا"]])
def test_texts_with_few_words_or_none_are_no_trouble(texts):
    assert not analysis(np.arange(210) % 7 == 0, texts=np.resize(texts, 210).tolist()).failures().findings
