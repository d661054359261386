"""`report` and `size`, on a store that a real hub has filled."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from splitvane.analysis.abtest.results import ArmResult, ExperimentResult, MetricResult
from splitvane.analysis.degradation.alerts import Alert, SeriesStatus
from splitvane.analysis.metrics import Metric, parent_of
from splitvane.analysis.report import Report
from splitvane.cli.main import main
from splitvane.cli.render.printing import print_report
from tests.support.hub import TWO_ARMS, Clock, local_hub
from tests.support.needs import free_port


async def fill(local, users=1000):
    records = []
    for number in range(users):
        arm, downs = ("candidate", 1) if number % 2 else ("current", 3)
        exchange = local.exchange(f"u{number}", arm, segment="billing")
        records.append(exchange)
        if number < users * 0.8:
            records.append(local.feedback("thumbs", float(number // 2 % 10 >= downs), id=exchange.id))
    await local.add(*records, local.feedback("thumbs", 1.0, task="nobody's"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")

    async def prepare():
        async with local_hub(folder, f'admin = "127.0.0.1:{free_port()}"' + TWO_ARMS, Clock(1_600_000_000.0)) as local:
            await fill(local)

    asyncio.run(prepare())
    return lambda *words: CliRunner().invoke(main, [*words, "-c", str(folder / "splitvane.toml")])


def test_the_report_shows_votes_segments_and_stray_feedback_and_ends_in_what_to_do(run):
    printed = run("report").stdout
    rows = [line.split() for line in printed.splitlines()]

    assert ["thumbs", "down", "30.0%", "10.0%"] in rows
    assert ["vote", "rate", "80.0%", "80.0%"] in rows
    assert "billing (exploratory)" in printed
    assert "1 unmatched" in printed
    assert printed.splitlines()[-1].startswith("Ship: candidate beats current on thumbs up (+20.0 points")


def test_the_report_comes_as_json_markdown_and_a_page(run, tmp_path):
    assert json.loads(run("report", "tone", "--json").stdout)["experiments"]["tone"]["winner"] == "candidate"
    assert "| thumbs up (goal) | 70.0% | 90.0% | +20.0 points" in run("report", "--markdown", "--by-segment").stdout
    assert run("report", "--html", str(tmp_path / "r.html")).exit_code == 0
    assert "candidate beats current" in (tmp_path / "r.html").read_text()


def test_an_unknown_experiment_gets_the_nearest_name(run):
    assert 'Did you mean "tone"?' in run("report", "tones").stderr


def test_stated_rates_give_users_and_days(run):
    size = json.loads(run("size", "--rate", "0.8", "--mde", "0.05", "--users-per-day", "100", "--json").stdout)

    assert size["users"] == pytest.approx(10.2035 * 4 * 0.225 * 0.775 / 0.05**2, abs=3)
    assert size["days"] == size["users"] / 100


def test_an_uneven_split_a_low_vote_rate_and_a_third_arm_each_cost_users(run):
    def users(*options):
        return json.loads(run("size", "--rate", "0.8", "--json", *options).stdout)["users"]

    assert users("--split", "90/10") == pytest.approx(users() / 0.36, rel=0.01)
    assert users("--vote-rate", "0.1") == pytest.approx(users() * 10, rel=0.01)
    assert users("--split", "1/1/1") > users() * 1.5


@pytest.mark.parametrize(
    "options", [["--rate", "80"], ["--rate", "0.8", "--mde", "3"], ["--coverage", "0.1"], ["--metric", "task_success"]]
)
def test_a_size_that_cannot_be_given_is_refused(run, options):
    assert run("size", *options).exit_code == 2


async def test_stored_traffic_gives_the_size_at_which_progress_would_be_complete(tmp_path):
    async with local_hub(tmp_path) as local:
        await fill(local)
        local.clock.time += 2 * 86_400
        await local.look()

        size = await (await local.client.post("/api/size", json={"mde": 0.05})).json()

    per_voter = (0.7 * 0.3 + 0.9 * 0.1) / 2
    assert size["users"] == pytest.approx(10.2035 * 4 * per_voter / 0.8 / 0.05**2, rel=0.01)
    assert size["days"] == pytest.approx(size["users"] / 500)
    assert 700 < size["guardrails"]["errors"] < 800


def test_alerts_and_watches_are_shown_with_no_experiment(capsys):
    fired = datetime(2027, 1, 2, tzinfo=UTC)
    alerts = (
        Alert(name="degradation", summary="Success fell.", fired_at=fired, examples=("e1",)),
        Alert(name="degradation", summary="Long over.", fired_at=fired, resolved_at=fired),
    )
    report = Report(alerts=alerts, series=(SeriesStatus(metric="thumbs", state="learning", days_learned=3),))

    print_report(report, as_json=False, markdown=False, by_segment=False, live=True)

    assert capsys.readouterr().out.splitlines()[2:5] == [
        "! Alert, fired 2027-01-02 00:00 UTC. Success fell. Worst answers: e1.",
        "- Watched, and still learning what is normal: thumbs up.",
        "",
    ]


def test_a_metric_in_two_states_says_where_it_is_in_each_and_a_scorer_stands_for_its_parts(capsys):
    watches = (
        SeriesStatus(metric="thumbs", state="firing", arms=("tone=candidate",)),
        SeriesStatus(metric="thumbs", state="waiting", segment="billing"),
        *(SeriesStatus(metric=name, state="watching") for name in ("signals", "signals.no_loop", "signals.not_cut")),
    )

    print_report(Report(series=watches), as_json=False, markdown=False, by_segment=False, live=True)

    assert capsys.readouterr().out.splitlines()[2:5] == [
        "- Worse than normal: thumbs up (in the candidate arm of tone).",
        "- Watched for silent drops: signals.",
        "- Too little history to watch yet: thumbs up (in segment billing of unchanged traffic).",
    ]


def test_on_a_narrow_terminal_no_interval_is_split(run, monkeypatch):
    monkeypatch.setattr("splitvane.cli.render.printing._PIPE_WIDTH", 80)

    table = run("report").stdout.partition("──")[2].partition("\n\n")[0].splitlines()

    assert max(map(len, table)) <= 80
    assert all(line.count("(") == line.count(")") for line in table)


def test_the_parts_of_a_score_are_listed_only_where_an_answer_has_failed_them(capsys):
    levels = {"thumbs": 0.8, "safety": 0.9, "safety.secrets": 0.9, "safety.personal_data": 1.0}
    arm = ArmResult(9, 9, {name: MetricResult(count=9, mean=level) for name, level in levels.items()})
    metrics = {name: Metric(name, "rule", parent=parent_of(name, ["safety"])) for name in levels}
    result = ExperimentResult(
        verdict="keep_running",
        reason="",
        goal="thumbs",
        mde=0.1,
        control="a",
        metrics=metrics,
        arms={"a": arm, "b": arm},
    )

    print_report(Report(experiments={"tone": result}), as_json=False, markdown=True, by_segment=False, live=True)

    printed = capsys.readouterr().out
    assert ("safety.secrets" in printed, "personal_data" in printed) == (True, False)
