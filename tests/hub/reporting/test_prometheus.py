"""The Prometheus series."""

import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.history import History
from tests.support.hub import local_hub
from tests.support.needs import program

ARMS = ("current", "candidate")


async def scrape(local):
    return await (await local.client.get("/metrics")).text()


def values(text, series, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [
        each.value for each in samples if each.name == f"splitvane_{series}" and labels.items() <= each.labels.items()
    ]


async def test_exchanges_are_counted_without_waiting_for_a_pass_and_across_a_restart(tmp_path):
    async with local_hub(tmp_path) as local:
        assert values(await scrape(local), "exchanges_total", experiment="tone") == [0] * 6
        await local.add(
            local.exchange("a", "candidate"),
            local.exchange("b", "candidate"),
            local.exchange("c", "current", result="upstream_error"),
            local.exchange("d"),
        )
        before = await scrape(local)
    async with local_hub(tmp_path) as local:
        after = await scrape(local)

    for text in (before, after):
        assert values(text, "exchanges_total", experiment="tone", arm="candidate", result="ok") == [2]
        assert values(text, "exchanges_total", arm="current", result="upstream_error") == [1]
        assert sum(values(text, "exchanges_total")) == 4


async def test_the_series_say_what_the_report_says(tmp_path):
    async with local_hub(tmp_path) as local:
        history = History(local)
        await history.live(3, 400, ARMS, thumbs=0.8)
        await history.live(1, 400, ARMS, thumbs=0.4)
        report, text = await local.look(), await scrape(local)

    thumbs, mine = (
        report.experiments["tone"].arms["candidate"].metrics["thumbs"],
        {"arm": "candidate", "metric": "thumbs"},
    )
    assert values(text, "metric_mean", **mine) == [thumbs.mean]
    assert values(text, "metric_difference_bound", **mine) == list(thumbs.interval)
    assert values(text, "experiment_verdict", verdict=report.experiments["tone"].verdict) == [1]
    assert values(text, "quality") == [watch.current for watch in report.series]
    assert values(text, "alert_firing", name="degradation", metric="thumbs") == [1]
    assert values(text, "monitor_last_success_timestamp_seconds") == [report.generated_at.timestamp()]
    assert not values(text, "metric_mean", metric="cost_usd"), "unknown is not zero"
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


async def test_no_label_comes_from_a_request(tmp_path):
    async with local_hub(tmp_path) as local:
        await History(local).live(1, 400, ARMS, "from-a-header", thumbs=0.8)
        assert "from-a-header" in (await local.look()).experiments["tone"].arms["current"].segments
        text = await scrape(local)
    assert "from-a-header" not in text and "user-" not in text.replace("per-user", "")
