import math
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.analysis.abtest.design import ArmData, RunMemory
from splitvane.analysis.abtest.estimates import summarise
from splitvane.analysis.metrics import Metric
from tests.support.arms import DAY, METRICS, arm, around, look, rate


def goal_of(result, name="b"):
    return result.arms[name].metrics[result.goal]


def statuses(result):
    return {gate.segment or gate.metric: gate.status for gate in result.arms["b"].gates}


def test_a_clear_winner_with_no_errors_ships_on_defaults():
    result, _ = look(arm(1000, thumbs=0.7), arm(1000, thumbs=0.85))

    assert (result.verdict, result.winner, statuses(result)) == ("ship", "b", {"errors": "cleared"})
    assert result.reason.startswith("Ship: b beats a on thumbs up (+15.0 points")


def test_a_few_users_without_errors_do_not_clear_the_guardrail():
    result, _ = look(arm(200, thumbs=0.4), arm(200, thumbs=0.9))

    assert (result.verdict, statuses(result)) == ("keep_running", {"errors": "pending"})
    assert goal_of(result).significant
    assert 1.5 * DAY < result.expected_at.timestamp() < 2.5 * DAY


def test_min_days_holds_back_a_win_but_not_harm():
    win, _ = look(arm(1000, thumbs=0.7), arm(1000, thumbs=0.85), min_days=7)
    loss, _ = look(arm(1000, thumbs=0.85), arm(1000, thumbs=0.7), min_days=7)

    assert (win.verdict, win.expected_at.timestamp()) == ("keep_running", 7 * DAY)
    assert "the run is 6 days short of its 7-day minimum" in win.reason
    assert (loss.verdict, loss.harmful) == ("roll_back", ("b",))


def test_the_goals_interval_follows_the_boundary_through_its_three_stages():
    def boundary(users, memory):
        result, memory = look(arm(users, thumbs=0.8), arm(users, thumbs=0.8), memory=memory)
        goal = goal_of(result)
        return goal.interval[1] / goal.std_error, 0.03**2 / goal.std_error**2, memory, result.verdict

    early, information, memory, verdict = boundary(1000, None)
    assert (early, verdict) == (pytest.approx(2.484 * (information / 10.2035) ** -0.25, rel=1e-3), "keep_running")
    closing, _, memory, verdict = boundary(4000, memory)
    assert (closing, verdict) == (pytest.approx(2.484, rel=1e-3), "no_difference")
    late, u, _, verdict = boundary(4000, memory)
    assert late == pytest.approx(math.sqrt((1 + 1 / u) * (math.log(1 + u) - 2 * math.log(0.005))))
    assert verdict == "no_difference"


def test_a_win_at_the_closing_look_outlasts_the_wider_boundary_after_it():
    arms = arm(4000, thumbs=0.78), arm(4000, thumbs=0.806)
    _, memory = look(*arms, mde=0.04)
    stored = msgspec.json.decode(msgspec.json.encode(memory), type=RunMemory)

    result, after = look(*arms, mde=0.04, memory=stored, now=2 * DAY)

    assert (result.verdict, result.arms["b"].crossed_at.timestamp(), after.arms) == ("ship", DAY, memory.arms)
    assert 0 < goal_of(result).interval[0] < goal_of(result).difference


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        (arm(3000, thumbs=0.8), "ship"),
        (arm(3000, thumbs=0.85, errors=0.2), "roll_back"),
        (arm(3000, thumbs=0.5), "roll_back"),
        (arm(2000, thumbs=0.85), "invalid"),
        (arm(3000, thumbs=0.69), "keep_running"),
    ],
)
def test_a_ship_stands_until_harm_a_bad_ratio_or_the_loss_of_its_lead(later, verdict):
    _, memory = look(arm(1000, thumbs=0.7), arm(1000, thumbs=0.85))

    result, _ = look(arm(3000, thumbs=0.7), later, memory=memory)

    assert result.verdict == verdict
    assert any("lead has since gone" in each for each in result.warnings) == (verdict == "keep_running")


def test_what_was_established_lapses_with_its_margin_or_its_metrics_version():
    arms = arm(1000, thumbs=0.7), arm(1000, thumbs=0.85)
    _, memory = look(*arms)
    metrics = {each.name: each for each in METRICS} | {"thumbs": Metric("thumbs", version="new")}

    tightened, _ = look(*arms, memory=memory, guardrails={"errors": 0.005})
    redefined, _ = look(arm(1000, thumbs=0.7), arm(1000, thumbs=0.71), memory=memory, metrics=metrics)

    assert (tightened.verdict, statuses(tightened)) == ("keep_running", {"errors": "pending"})
    assert not goal_of(redefined).significant


def test_a_cleared_gate_does_not_flicker():
    _, memory = look(arm(400, thumbs=0.4), arm(400, thumbs=0.9))
    noisy = arm(420, thumbs=0.4), arm(420, thumbs=0.9, errors=0.005)

    assert look(*noisy)[0].verdict == "keep_running"
    assert look(*noisy, memory=memory)[0].verdict == "ship"


def test_an_arm_that_only_fails_is_rolled_back_though_nobody_votes():
    result, _ = look(arm(100), arm(100, errors=1.0))

    assert (result.verdict, statuses(result)) == ("roll_back", {"errors": "harmed"})


def test_a_tolerated_loss_is_no_harm():
    arms = arm(50_000, thumbs=0.7, task_success=0.8), arm(50_000, thumbs=0.8, task_success=0.78)

    result, _ = look(*arms, guardrails={"task_success": 0.05})

    assert result.arms["b"].metrics["task_success"].significant
    assert result.verdict == "ship"


def test_a_win_on_the_total_does_not_ship_over_a_declared_segment_that_loses():
    control = arm(12_000, thumbs=0.7, segments={"billing": arm(3000, thumbs=0.7)})
    challenger = arm(12_000, thumbs=0.76, segments={"billing": arm(3000, thumbs=0.62)})

    declared, _ = look(control, challenger, segments=("billing",))
    exploratory, _ = look(control, challenger)

    assert declared.verdict == "roll_back"
    assert "thumbs up in segment billing" in declared.reason
    assert exploratory.verdict == "ship"
    assert exploratory.arms["b"].segments["billing"].metrics["thumbs"].significant


@pytest.mark.parametrize("users", [0, 3])
def test_a_segment_with_too_little_data_ever_to_clear_says_so(users):
    tiny = {"billing": arm(users, thumbs=0.7)}

    result, _ = look(arm(1000, thumbs=0.7, segments=tiny), arm(1000, thumbs=0.85, segments=tiny), segments=("billing",))

    assert (result.verdict, statuses(result)["billing"], result.expected_at) == (
        "keep_running",
        "too_little_data",
        None,
    )
    assert "segment billing has too little data" in result.reason


@pytest.mark.parametrize(
    ("votes", "verdict"),
    [
        ({}, "keep_running"),
        ({"thumbs": rate(40, 0.8)}, "keep_running"),
        ({"thumbs": 0.8}, "ship"),
        ({"task_success": 0.8}, "ship"),
    ],
)
def test_a_judge_ships_nothing_until_peoples_feedback_has_cleared(votes, verdict):
    result, _ = look(arm(3000, quality=0.7, **votes), arm(3000, quality=0.85, **votes), goal="quality")

    assert result.verdict == verdict
    assert ("people's feedback" in result.reason) == (verdict != "ship")


def test_a_judge_at_odds_with_people_is_reported_and_ships_nothing():
    control = arm(3000, quality=0.7, thumbs=0.8, task_success=rate(2000, 0.8))
    challenger = arm(3000, quality=0.85, thumbs=0.8, task_success=rate(2000, 0.7))

    result, _ = look(control, challenger, goal="quality")

    assert result.verdict == "keep_running"
    assert result.warnings == ("The judge and users disagree: quality favours b, but task success favours a.",)


@pytest.mark.parametrize("goal", ["task_success", "thumbs"])
def test_an_arm_whose_failures_go_unreported_does_not_win(goal):
    whole, thinned = arm(2000, **{goal: 0.7}), arm(2000, **{goal: rate(1600, 0.875, silent=400)})

    result, _ = look(whole, thinned, goal=goal)

    assert goal_of(result).significant
    assert result.verdict == "keep_running"
    assert "is uneven (80.0% in b, 100.0% in a)" in result.reason


def test_a_lead_that_came_from_late_outcomes_is_not_remembered():
    control = arm(2000, task_success=0.7)
    _, memory = look(control, arm(2000, task_success=rate(1600, 0.88, silent=400)), goal="task_success")

    result, _ = look(control, arm(2000, task_success=0.704), goal="task_success", memory=memory)

    assert (result.verdict, goal_of(result).significant) == ("keep_running", False)


def test_a_control_whose_failures_go_unreported_does_not_win():
    thinned = arm(2000, task_success=rate(1600, 0.875, silent=400))

    assert look(thinned, arm(2000, task_success=0.7), goal="task_success")[0].verdict == "keep_running"
    assert look(thinned, arm(2000, task_success=0.3), goal="task_success")[0].verdict == "roll_back"


def test_a_higher_vote_rate_is_reported_but_does_not_hold_back_a_win():
    result, _ = look(arm(4000, thumbs=rate(1000, 0.7, silent=3000)), arm(4000, thumbs=rate(1500, 0.85, silent=2500)))

    assert result.verdict == "ship"
    assert result.warnings[0].startswith("The vote rate is uneven (37.5% in b, 25.0% in a)")


def test_a_judge_that_fails_on_one_arm_is_flagged():
    result, _ = look(arm(300, quality=0.8), arm(300, quality=rate(210, 0.8, silent=90)))

    assert result.arms["b"].metrics["quality"].mean == pytest.approx(0.8)
    assert result.warnings[0].startswith("The unscored rate of quality is uneven (30.0% in b, 0.0% in a)")


@pytest.mark.parametrize(("challenger", "verdict"), [(1.6, "ship"), (2.4, "roll_back"), (2.0, "no_difference")])
def test_a_goal_with_no_range_and_lower_is_better(challenger, verdict):
    arms = (arm(5000, latency_seconds=around(5000, mean)) for mean in (2.0, challenger))

    assert look(*arms, goal="latency_seconds")[0].verdict == verdict


def test_errors_can_be_the_goal():
    assert look(arm(2000, errors=0.1), arm(2000, errors=0.02), goal="errors", guardrails={})[0].verdict == "ship"


def test_the_margin_of_a_metric_with_no_range_is_relative_to_control():
    control, challenger = (arm(1000, thumbs=0.7, latency_seconds=around(1000, mean)) for mean in (20, 26))

    result, _ = look(control, challenger, guardrails={"latency_seconds": 0.1})

    assert (result.verdict, result.arms["b"].gates[0].margin) == ("roll_back", pytest.approx(2))


def test_one_harmful_arm_does_not_hide_anothers_win():
    arms = arm(2000, thumbs=0.7), arm(2000, thumbs=0.9, errors=0.2), arm(2000, thumbs=0.8)

    done, _ = look(*arms)
    early, _ = look(*arms, min_days=7)

    assert (done.verdict, done.winner, done.harmful) == ("ship", "c", ("b",))
    assert "stop serving b" in done.reason
    assert (early.verdict, early.winner, early.harmful) == ("roll_back", None, ("b",))
    assert "c beats a" in early.reason


def test_challengers_share_alpha():
    arms = [arm(1000, thumbs=0.7)] * 4

    assert goal_of(look(*arms)[0]).interval == goal_of(look(*arms[:2], alpha=0.05 / 3)[0]).interval


def test_the_ratio_is_checked_against_the_plan_and_nothing_is_learnt_while_it_fails():
    arms = arm(9000, thumbs=0.7), arm(1000, thumbs=0.85)

    flagged, memory = look(*arms)

    assert (flagged.verdict, flagged.winner, memory.arms) == ("invalid", None, {})
    assert look(*arms, weights={"a": 9, "b": 1})[0].verdict == "ship"


def test_the_expected_date_follows_the_pace_since_a_ramp():
    _, memory = look(arm(100, thumbs=0.8), arm(100, thumbs=0.8), traffic=0.05, now=10 * DAY)
    _, memory = look(arm(100, thumbs=0.8), arm(100, thumbs=0.8), memory=memory, now=10 * DAY)

    result, _ = look(arm(1100, thumbs=0.8), arm(1100, thumbs=0.8), memory=memory, now=11 * DAY)

    users_needed = 10.2035 * 2 * 0.16 / 0.03**2
    assert result.progress == pytest.approx(1100 / users_needed, rel=0.01)
    assert result.expected_at.timestamp() / DAY == pytest.approx(11 + (users_needed - 1100) / 1000, rel=0.01)


@pytest.mark.parametrize("share", [0.7, 0.85])
def test_one_user_with_ten_thousand_thumbs_down_changes_no_verdict(share):
    counts, sums = np.ones(1001), (np.arange(1001) < 1000 * share).astype(float)
    counts[-1] = 10_000
    control = arm(1000, thumbs=0.7)

    calm, _ = look(control, arm(1000, thumbs=share))
    shouted, _ = look(control, arm(1001, thumbs=summarise(counts, sums)))

    assert (shouted.verdict, shouted.warnings) == (calm.verdict, ())
    assert goal_of(shouted).raw_mean < 0.1
    assert goal_of(shouted).mean == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize(
    ("control", "challenger", "verdict", "words"),
    [
        (ArmData(), ArmData(), "keep_running", "b has none and a has none"),
        (arm(5, thumbs=0.8), ArmData(), "keep_running", "b has none and a has 5"),
        (arm(1, thumbs=1.0), arm(1, thumbs=0.0), "keep_running", "b has 1 and a has 1"),
        (arm(500, thumbs=1.0), arm(500, thumbs=1.0), "keep_running", "is 100.0% for every user"),
        (arm(500, thumbs=0.0), arm(500, thumbs=0.0), "keep_running", "is 0.0% for every user"),
        (arm(500, thumbs=1.0), arm(500, thumbs=0.996), "keep_running", "too few exceptions"),
        (arm(500, thumbs=0.8), ArmData(), "invalid", "b has 0 users"),
        (arm(500, thumbs=1.0), arm(1, thumbs=1.0), "invalid", "b has 1 user,"),
    ],
)
def test_an_empty_or_uniform_arm_gives_a_report_that_says_so(control, challenger, verdict, words):
    result, _ = look(control, challenger)

    assert (result.verdict, goal_of(result).significant) == (verdict, False)
    assert words in result.reason


def test_identical_arms_seldom_differ_in_any_of_many_metrics_over_many_looks():
    rng, metrics = np.random.default_rng(0), {f"m{n}": Metric(f"m{n}") for n in range(12)}
    alarms = 0
    for _ in range(40):
        values = rng.random((2, len(metrics), 1600)) < 0.5
        for users in (50, 100, 200, 400, 800, 1600):
            columns = (
                {name: summarise(np.ones(users), row[:users]) for name, row in zip(metrics, each, strict=True)}
                for each in values
            )
            result, _ = look(
                *(ArmData(users, users, each) for each in columns), metrics=metrics, goal="m0", guardrails={}
            )
            alarms += sum(figures.significant for name, figures in result.arms["b"].metrics.items() if name != "m0")

    assert alarms <= 2


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2, 29, 30, 400]), st.floats(0, 1)), min_size=2, max_size=3),
    st.sampled_from([0.0, 1e-9, 2.0, -3.0, 1e100]),
    st.sampled_from(["thumbs", "quality", "latency_seconds"]),
    st.booleans(),
)
def test_every_figure_is_finite_and_every_interval_holds_its_estimate(sizes, scale, goal, one_look):
    arms = [
        arm(users, thumbs=share, quality=1 - share, latency_seconds=around(users, scale * share))
        for users, share in sizes
    ]

    result, _ = look(*arms, goal=goal, one_look=one_look, guardrails={"errors": 0.02, "latency_seconds": 0.1})

    assert 0 <= (result.progress or 0) <= 1
    for name, figures in result.arms["b"].metrics.items():
        assert all(
            map(math.isfinite, np.hstack([each for each in msgspec.structs.astuple(figures) if each is not None]))
        )
        if figures.interval:
            low, high = figures.interval
            assert low <= figures.difference <= high
            assert figures.significant == (low > 0 or high < 0)
            assert name == "latency_seconds" or -1 <= low <= high <= 1
        if figures.relative_interval:
            assert figures.relative_interval[0] <= figures.relative_difference <= figures.relative_interval[1]
            assert figures.significant == (figures.relative_interval[0] > 0 or figures.relative_interval[1] < 0)


def test_a_gain_that_has_worn_off_is_held_back_and_must_be_proven_again():
    _, memory = look(arm(1000, thumbs=0.7), arm(1000, thumbs=0.8), min_days=7)

    result, memory = look(arm(3000, thumbs=0.7), arm(3000, thumbs=0.727), memory=memory, now=8 * DAY)

    assert result.verdict == "keep_running"
    assert "+10.0 points at first and has been -1.5 points since" in result.reason
    assert memory.arms["b"].crossing.withdrawn


def test_more_up_votes_alone_ship_nothing_and_the_closing_look_is_kept():
    control, praised = (
        arm(40_000, thumbs=rate(4000, 0.8, silent=36_000)),
        arm(40_000, thumbs=rate(5560, 0.842, silent=34_440)),
    )

    result, memory = look(control, praised)

    assert result.verdict == "keep_running"
    assert "a change in who reports looks the same" in result.reason
    assert not memory.arms["b"].closed


@pytest.mark.parametrize(("votes", "verdict"), [((0.8, 0.8), "ship"), ((0.9, 0.4), "roll_back")])
def test_a_judge_can_ship_under_a_guardrail_that_blocks_only_on_proven_harm(votes, verdict):
    arms = [arm(3000, quality=score, thumbs=rate(100, share)) for score, share in zip((0.7, 0.85), votes, strict=True)]

    result, _ = look(*arms, goal="quality", harm_only=("thumbs",))

    assert result.verdict == verdict
    assert ("not ruled out" in result.reason) == (verdict == "ship")


def test_after_a_day_the_plan_names_the_quickest_metric_and_the_best_remedy():
    sparse = arm(2000, thumbs=rate(60, 0.8, silent=1940), quality=0.7)

    result, _ = look(sparse, sparse, now=2 * DAY)

    assert list(result.metric_forecasts) == ["quality", "thumbs"]
    assert result.forecast.earliest < result.expected_at < (result.forecast.latest or datetime.max.replace(tzinfo=UTC))
    assert "get thumbs on every task" in result.advice
    assert "33 times" in result.advice


def test_an_arm_for_pinned_testers_alone_is_not_compared():
    result, _ = look(arm(100, thumbs=0.8), ArmData(), weights={"a": 1, "b": 0})

    assert result.reason == "Keep running: only pinned testers get b, so give it a weight to compare it."
