"""`splitvane backtest`."""

import json
import random
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from tests.support.history import DAY, NO_EXPERIMENT, History
from tests.support.hub import local_hub

START = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


def rows(*stretches, daily=300):
    """Each stretch is a number of days and a chance of success."""
    rng = random.Random(0)
    levels = [level for days, level in stretches for _ in range(days * daily)]
    return [
        (f"u{rng.randrange(900)}", START + n * DAY / daily, int(rng.random() < each)) for n, each in enumerate(levels)
    ]


def run(tmp_path, table, *options, header="user,time,ok"):
    path = tmp_path / "history.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in table)]))
    return CliRunner().invoke(
        main, ["backtest", str(path), "--user", "user", "--time", "time", "--metric", "ok", *options]
    )


def alerts(tmp_path, table, *options, **named):
    result = run(tmp_path, table, "--json", *options, **named)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["alerts"]


def test_an_incident_is_one_alert_with_its_dates(tmp_path):
    table = rows((20, 0.84), (3, 0.6), (10, 0.84))
    (alert,) = alerts(tmp_path, table)

    assert (alert["name"], alert["metric"]) == ("degradation", "ok")
    assert alert["fired_at"].startswith("2027-01-24") and "2027-01-27" < alert["resolved_at"] < "2027-02-02"
    assert "ok fell from 8" in run(tmp_path, table).stdout


def test_a_steady_history_has_no_alerts_and_a_short_one_says_that_it_cannot_tell(tmp_path):
    assert run(tmp_path, rows((40, 0.84))).stdout == "No alerts in 12,000 observations.\n"
    assert "too little history" in run(tmp_path, rows((1, 0.84), daily=50)).stdout


def test_the_order_of_rows_does_not_matter_even_with_dates_alone(tmp_path):
    table = [(user, datetime.fromtimestamp(time, UTC).date(), ok) for user, time, ok in rows((20, 0.84), (3, 0.6))]
    (alert,) = alerts(tmp_path, table)
    assert alerts(tmp_path, sorted(table, key=lambda row: row[2])) == [alert]


def test_a_rating_needs_no_range_and_a_rise_is_bad_only_where_lower_is_better(tmp_path):
    table = [(user, time, 1 + 3 * ok + int(time) % 7 % 2) for user, time, ok in rows((20, 0.6), (3, 0.9))]
    assert not alerts(tmp_path, table)
    (alert,) = alerts(tmp_path, table, "--better", "lower")
    assert alert["current"] - alert["baseline"] == pytest.approx(0.9, abs=0.15)


def test_arms_and_segments_say_where_it_fell(tmp_path):
    steady, falling = rows((23, 0.84)), rows((20, 0.84), (3, 0.5))
    table = [(*row, "a", "sales") for row in steady] + [(*row, "b", "\x1b[2Jbilling") for row in falling]
    options, header = ("--arm", "arm", "--segment", "kind"), "user,time,ok,arm,kind"
    table[-900::2] = [(*row[:3], "B", row[4].upper()) for row in table[-900::2]]
    (alert,) = alerts(tmp_path, table, *options, header=header)

    assert (alert["arms"], alert["segments"]) == (["b"], ["\x1b[2Jbilling"])
    assert r"\x1b[2Jbilling" in run(tmp_path, table, *options, header=header).stdout


def test_rows_with_no_value_are_left_out_and_rows_with_no_user_stand_alone(tmp_path):
    table = [("", time, ok) for _, time, ok in rows((20, 0.84), (3, 0.6))] + [("u1", START, "")]
    assert "1 alert in 6,900 observations. Left out: 1 row with no value." in run(tmp_path, table).stdout


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([("u", START, 1), ("u", "", 1)], (), "line 3: time is empty"),
        ([("u", START, "")], (), "ok has no values"),
        ([("u", START, 7)], ("--range", "1..5"), "line 2: ok is 7, which is outside --range"),
        ([("u", START, 1)], ("--range", "5..1"), "the lowest value and then the highest"),
        ([(f"u{n}", START, 1) for n in range(60)], ("--segment", "user"), "user has 60 different values"),
    ],
)
def test_bad_input_says_where_and_what(tmp_path, table, options, message):
    result = run(tmp_path, table, *options)
    assert result.exit_code == 2 and message in result.stderr


async def test_it_raises_what_the_hub_raised_live(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        history, table = History(local), []
        for level in [0.84] * 5 + [0.6] * 2 + [0.9] * 3:
            records = await history.live(1, task_success=level)
            table += [
                (one.user_id, one.started_at, two.value) for one, two in zip(records[::2], records[1::2], strict=True)
            ]
            await local.look()
        (live,) = (await (await local.client.get("/api/report")).json())["alerts"]
    (replayed,) = alerts(tmp_path, table)

    for field in ("fired_at", "resolved_at", "onset", "baseline", "current"):
        assert replayed[field] == live[field]


def test_a_column_named_errors_should_fall(tmp_path):
    table = rows((20, 0.05), (3, 0.3))
    assert "Errors rose" in run(tmp_path, table, "--metric", "Errors", header="user,time,errors").stdout


def late_failures(*stretches):
    """Office hours, with each failure reported two hours late, and the last few not yet."""
    table = [row for row in rows(*stretches, daily=1200) if 6 <= row[1] % DAY / 3600 < 14]
    reports = [(user, time, ok, time + 7200 * (1 - ok)) for user, time, ok in table]
    return [row if row[3] <= table[-1][1] else (*row[:2], "", "") for row in reports]


def test_failures_that_are_reported_late_raise_no_alert_until_quality_falls(tmp_path):
    options, header = ("--reported", "at"), "user,time,ok,at"
    assert not alerts(tmp_path, late_failures((10, 0.84)), *options, header=header)

    (alert,) = alerts(tmp_path, late_failures((10, 0.84), (2, 0.5)), *options, header=header)
    assert "2027-01-14T08" < alert["fired_at"] < "2027-01-15"
    assert alert["resolved_at"] is None


@pytest.mark.parametrize(
    ("at", "message"), [("", "at is empty, but ok is not"), (START - 2 * DAY, "at is before time")]
)
def test_a_value_needs_a_possible_reporting_time(tmp_path, at, message):
    result = run(tmp_path, [("u", START, 1, START), ("u", START, 1, at)], "--reported", "at", header="user,time,ok,at")
    assert result.exit_code == 2
    assert f"line 3: {message}" in result.stderr
