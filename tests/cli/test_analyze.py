import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from splitvane.analysis import compare
from splitvane.cli.main import main
from splitvane.errors import UserError

START = 1_800_000_000


def votes(control=0.6, challenger=0.8, users=1000, **columns):
    """One row a user, arms alternating, with the ups spread evenly through time."""
    turn = np.arange(users) // 2
    share = np.where(np.arange(users) % 2, challenger, control)
    up = np.floor((turn + 1) * share + 1e-9) > np.floor(turn * share + 1e-9)
    frame = {"user": [f"u{n}" for n in range(users)], "arm": ["old", "new"] * (users // 2), "vote": up}
    return pd.DataFrame(frame | {"at": START + 600 * np.arange(users)} | columns)


@pytest.fixture
def run(tmp_path):
    def invoke(frame, *options, control="old"):
        frame.to_csv(tmp_path / "votes.csv", index=False)
        required = ["--user", "user", "--arm", "arm", "--metric", "vote", "--control", control]
        return CliRunner().invoke(main, ["analyze", str(tmp_path / "votes.csv"), *required, *options])

    return invoke


@pytest.fixture
def analyze(run):
    return lambda frame, *options: json.loads(run(frame, "--json", *options).stdout)["experiments"]["votes"]


def goal(result):
    return result["arms"]["new"]["metrics"]["vote"]


def test_the_report_is_a_table_that_ends_in_what_to_do(run):
    lines = run(votes()).stdout.splitlines()

    assert lines[-1] == "Ship: new beats old on vote (+20.0 points, interval +14.3 to +25.7)."
    assert any(line.split()[:4] == ["vote", "(goal)", "60.0%", "80.0%"] and "better" in line for line in lines)


def test_one_look_has_a_p_value_and_replayed_looks_ask_for_more(analyze):
    frame = votes(0.6, 0.67)

    once, watched = goal(analyze(frame)), goal(analyze(frame, "--time", "at"))

    assert (once["significant"], once["p_value"] < 0.05) == (True, True)
    assert (watched["significant"], watched["p_value"], watched["difference"]) == (False, None, once["difference"])


def test_a_replay_follows_time_and_remembers_a_crossing_that_later_rows_undid(analyze):
    early, late = votes(0.4, 0.8), votes(0.8, 0.4).assign(user=lambda rows: "late-" + rows.user)
    frame = pd.concat([early, late.assign(at=late["at"] + 10**6)]).sample(frac=1, random_state=0)

    watched = analyze(frame, "--time", "at")

    assert not goal(analyze(frame))["significant"]
    assert goal(watched)["significant"]
    assert watched["verdict"] != "ship"
    assert "lead has since gone" in watched["warnings"][0]


def test_users_in_two_arms_and_rows_with_no_user_are_left_out_and_reported(analyze):
    strays = pd.DataFrame({"user": ["u0", None], "arm": ["NEW", "new"], "vote": [True, True]})

    result = analyze(pd.concat([votes(), strays]))

    assert {name: arm["users"] for name, arm in result["arms"].items()} == {"old": 499, "new": 500}
    assert result["outside"] == {"no_user": 1, "user_in_two_arms": 2}
    assert '1 user seen in two arms or more ("u0")' in result["warnings"][1]


def test_an_empty_cell_lowers_coverage_and_not_the_mean(analyze):
    frame = votes().astype({"vote": object})
    frame.loc[900:, "vote"] = None

    assert (goal(analyze(frame))["coverage"], goal(analyze(frame))["mean"]) == pytest.approx((0.9, 0.8))


def test_a_split_that_is_nearly_even_is_invalid_unless_its_weights_are_given(analyze):
    frame = votes(users=4000).query("arm == 'old' or index < 3000")

    assert analyze(frame)["verdict"] == "invalid"
    assert analyze(frame, "--weight", "old=4", "--weight", "new=3")["verdict"] == "ship"


def test_a_split_far_from_even_stands_unchecked_and_says_so_until_its_weights_are_given(analyze):
    frame = votes(users=4000).query("arm == 'old' or index < 1000")

    unstated = analyze(frame)

    assert unstated["verdict"] == "ship"
    assert "80/20 split was taken to be planned" in unstated["warnings"][0]
    assert not analyze(frame, "--weight", "old=4", "--weight", "new=1")["warnings"]
    assert analyze(frame, "--weight", "old=1", "--weight", "new=1")["verdict"] == "invalid"


def test_an_arm_with_next_to_nobody_in_it_is_no_planned_split(analyze):
    assert analyze(votes().query("arm == 'old' or index < 10"))["verdict"] == "invalid"


def test_ratings_work_with_or_without_their_range_and_either_way_up(analyze):
    frame = votes().assign(vote=lambda rows: 1 + 4 * rows.vote)

    ranged = analyze(frame, "--range", "vote=1..5", "--mde", "0.2", "--time", "at")

    assert (ranged["verdict"], goal(ranged)["difference"]) == ("ship", pytest.approx(0.8))
    assert analyze(frame, "--time", "at")["verdict"] == "ship"
    assert analyze(frame, "--lower-is-better", "vote")["verdict"] == "roll_back"


@pytest.mark.parametrize("looks", [(), ("--time", "at")])
def test_guardrails_and_declared_segments_apply(analyze, looks):
    frame = votes(users=2000, solved=votes(0.9, 0.6, 2000).vote, kind="chat")
    billing = votes(0.8, 0.5, kind="billing").assign(user=lambda rows: "b" + rows.user)
    mixed = pd.concat([votes(0.4, 0.8, 4000, kind="chat"), billing])

    assert analyze(frame, "--guardrail", "solved=0.05", *looks)["verdict"] == "roll_back"
    assert analyze(mixed, "--segment", "kind", *looks)["verdict"] == "ship"
    assert analyze(mixed, "--segment", "kind", "--declare", "billing", *looks)["verdict"] == "roll_back"


def test_experiments_are_judged_apart_though_they_share_users(run):
    frame = pd.concat([votes(test="tone"), votes(0.8, 0.6, test="tools"), votes(test="new")[1:2]])

    results = json.loads(run(frame, "--experiment", "test", "--json").stdout)["experiments"]

    assert {name: each["verdict"] for name, each in results.items()} == {
        "tone": "ship",
        "tools": "roll_back",
        "new": "keep_running",
    }


def test_a_table_with_control_alone_gets_a_report_that_says_so(analyze):
    result = analyze(votes(users=10).query("arm == 'old'"), "--time", "at")

    assert "challenger has none" in result["reason"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--control", "olde"], 'Did you mean "old"?'),
        (["--arm", "user"], "1,000 arms"),
        (["--mde", "nan"], "--mde"),
        (["--weight", "old=1"], '"new" needs a weight'),
        (["--range", "vote=1..5"], "does not hold all its values"),
        (["--metric", "user"], 'line 2: user is "u0"'),
    ],
)
def test_a_mistake_is_named(run, options, words):
    ran = run(votes(), *options)

    assert (ran.exit_code, words in ran.stderr) == (2, True)


def test_names_stay_text_on_a_terminal_and_in_markdown(run):
    frame = votes().replace({"new": "[red]a|b\x1b[2J<i>*@all"})

    terminal, markdown = run(frame).stdout, run(frame, "--markdown").stdout

    assert r"[red]a|b\x1b[2J<i>*@all" in terminal
    assert r"| old | \[red\]a\|b\\x1b\[2J\<i\>\*@<!-- -->all |" in markdown
    assert markdown.splitlines()[-1].startswith("**Ship: ")


def test_a_notebook_passes_a_data_frames_columns():
    frame = votes().assign(at=lambda rows: pd.to_datetime(rows["at"], unit="s", utc=True))

    aware, naive = (
        compare(frame.user, frame.arm, {"vote": frame.vote}, control="old", time=time)
        for time in (frame["at"], frame["at"].dt.tz_localize(None))
    )

    assert aware == naive
    assert (aware.winner, aware.started_at.timestamp()) == ("new", START)
    with pytest.raises(UserError, match="as long as"):
        compare(frame.user[:5], frame.arm, {"vote": frame.vote}, control="old")


def test_the_documented_notebook_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/how-to/analyze.md").read_text(encoding="utf-8")

    exec(page.partition("```python")[2].partition("```")[0], {})

    assert capsys.readouterr().out.startswith("Ship: new beats old on solved (+20.0 points")


def test_a_clear_gain_in_a_metric_whose_mean_is_near_zero_ships_under_continual_looks(analyze):
    noise = np.repeat(np.random.default_rng(0).normal(0, 1, 1000), 2)
    frame = votes(users=2000, vote=noise - noise.mean() + 0.001 + [0, 0.5] * 1000)

    assert analyze(frame, "--time", "at")["verdict"] == "ship"


@pytest.mark.parametrize("stray", ["null", "None", "undefined", "(not set)", "holdout", "olde"])
def test_a_few_users_in_a_stray_arm_do_not_hide_an_uneven_split(analyze, stray):
    frame = votes(users=4000).query("arm == 'old' or index < 3000")

    result = analyze(pd.concat([frame, votes(users=100).assign(arm=stray, user=range(100))]))

    assert result["verdict"] == "invalid"


def test_null_is_no_arm_and_no_user_unless_it_is_named_as_an_arm(run, analyze):
    frame = pd.concat([votes(), votes(users=40).assign(arm="NULL", user=range(40)), votes(users=6).assign(user="nil")])

    result = analyze(frame)

    assert list(result["arms"]) == ["old", "new"]
    assert result["outside"] == {"no_user": 6, "no_arm": 40}
    assert "Ship: new beats none" in run(votes().replace("old", "none"), control="none").stdout


@pytest.mark.parametrize(
    ("column", "cause"), [({"user": "ada"}, "two arms"), ({"user": "null"}, "no user"), ({"at": ""}, "no time")]
)
def test_a_table_with_no_usable_row_is_an_error_that_names_the_cause(run, column, cause):
    result = run(votes(**column), "--time", "at")

    assert result.exit_code == 2
    assert cause in result.stderr


def test_without_a_user_column_each_row_is_a_user_and_the_report_says_so(tmp_path):
    votes().drop(columns="user").to_csv(path := tmp_path / "votes.csv", index=False)

    result = CliRunner().invoke(main, ["analyze", str(path), "--arm", "arm", "--metric", "vote", "--control", "old"])

    assert "Each row was taken to be a different user" in result.stdout
    assert "Ship" in result.stdout


def late_successes(days=6):
    """Equal arms. The successes of `new` are reported a day later, and those still on their way are empty."""
    frame = votes(0.8, 0.8, users=days * 144).astype({"vote": float})
    frame["when"] = frame["at"] + 86_400 * ((frame.arm == "new") & (frame.vote == 1))
    frame.loc[frame.when > frame["at"].max(), ["vote", "when"]] = None
    return frame


@pytest.mark.parametrize("rows", ["all", "reported"])
def test_with_the_time_of_each_report_only_rows_old_enough_are_compared(analyze, rows):
    frame = late_successes() if rows == "all" else late_successes().dropna()

    result = analyze(frame, "--time", "at", "--reported", "when", "--weight", "old=1", "--weight", "new=1")

    assert result["waits"] == {"vote": pytest.approx(86_400, rel=0.09)}
    assert goal(result)["difference"] == pytest.approx(0, abs=0.005)


def test_swapped_times_are_refused(run):
    frame = votes().assign(when=lambda rows: rows["at"] + 3600)

    assert "swapped" in run(frame, "--time", "when", "--reported", "at").stderr


def test_a_history_column_narrows_the_interval(analyze):
    frame = votes(0.6, 0.65, users=2000)
    frame["before"] = (
        frame.vote + np.random.default_rng(0).normal(0, 0.5, 2000) - frame.groupby("arm").vote.transform("mean")
    )

    adjusted = goal(analyze(frame, "--history", "before"))

    assert adjusted["plain_difference"] == pytest.approx(0.05)
    assert adjusted["std_error"] < 0.8 * adjusted["plain_std_error"]


def test_an_export_of_feedback_is_read_as_the_config_defines_its_metric(tmp_path):
    (tmp_path / "a.toml").write_text('upstream = "http://127.0.0.1:9"\n[metrics.refunded]\nbetter = "lower"')
    given = votes().rename(columns={"vote": "value"}).assign(exchange_id="x", standing=True)
    replaced = given.assign(metric="refunded", value=lambda rows: rows.arm == "old", standing=False)
    pd.concat([given.assign(metric="refunded"), replaced, given.assign(metric="thumbs")]).to_csv(tmp_path / "f.csv")
    command = ["analyze", str(tmp_path / "f.csv"), "-c", str(tmp_path / "a.toml"), "--user", "user", "--arm", "arm"]
    command += ["--metric", "value", "--control", "old", "--json"]

    results = json.loads(CliRunner().invoke(main, [*command, "--experiment", "metric"]).stdout)["experiments"]

    assert {name: each["verdict"] for name, each in results.items()} == {"refunded": "roll_back", "thumbs": "ship"}
    assert "--experiment metric" in CliRunner().invoke(main, command).stderr


def test_outcomes_that_are_equally_late_in_both_arms_all_count(analyze):
    frame = votes().astype({"vote": float}).assign(when=lambda rows: rows["at"] + 86_400)
    frame.loc[frame.when > frame["at"].max(), ["vote", "when"]] = None

    result = analyze(frame, "--time", "at", "--reported", "when")

    assert result["verdict"] == "ship"
    assert goal(result)["count"] == frame.query("arm == 'new'").vote.count()


def test_an_experiment_with_no_usable_row_is_named_and_the_others_are_reported(run):
    result = run(pd.concat([votes(test="first"), votes(users=4, test="second", vote=None)]), "--experiment", "test")

    assert "Ship" in result.stdout
    assert "experiment 'second': No row" in result.stderr
