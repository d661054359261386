"""The Prometheus series. Every label comes from the config or a fixed set, and what is unknown has no series."""

from collections.abc import Iterable, Mapping
from typing import get_args

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from splitvane.analysis.abtest.results import ArmResult, State, Verdict
from splitvane.analysis.degradation.alerts import AlertName
from splitvane.analysis.report import Report
from splitvane.bus.series import families
from splitvane.hub.alerting import webhooks
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.records import EVENTS, Result
from splitvane.store import alerts, state

_ARM = "experiment arm"
_ARM_METRIC = "experiment arm metric"
_WATCH = "metric version arms segment"

# Each series' labels and help. Those that end in _total are counters.
SERIES = {
    "exchanges_total": (f"{_ARM} result", "Exchanges on all workers. Those in no experiment have empty labels."),
    "events_total": ("event", "Requests and records that were left out, refused or dropped."),
    "feedback": ("status", "Pieces of feedback, by whether they found their target."),
    "experiment_state": ("experiment state", "1 for the experiment's state."),
    "experiment_verdict": ("experiment verdict", "1 for the experiment's verdict."),
    "experiment_progress": ("experiment", "The share of the planned information that the run has gathered."),
    "experiment_expected_timestamp_seconds": (
        "experiment bound",
        "When a verdict is due: earliest, likely and latest.",
    ),
    "experiment_wait_seconds": ("experiment metric", "How old a task must be to count, where outcomes come late."),
    "experiment_traffic": ("experiment", "The share of users enrolled."),
    "experiment_ratio_flagged": ("experiment", "1 when users are not split as planned."),
    "arm_users": (_ARM, "Users in the current run."),
    "arm_cost_per_success_usd": (_ARM, "The cost of a successful task."),
    "arm_monthly_cost_usd": (_ARM, "The bill for 30 days, with all matching traffic in this arm."),
    "metric_per_call": (_ARM_METRIC, "The mean over calls, of a metric that is counted per task."),
    "metric_observations": (_ARM_METRIC, "Values in the current run."),
    "metric_coverage": (_ARM_METRIC, "The share of targets that have a value."),
    "metric_mean": (_ARM_METRIC, "The per-user mean in the current run."),
    "metric_difference": (_ARM_METRIC, "This arm's mean less control's."),
    "metric_difference_bound": (f"{_ARM_METRIC} bound", "The ends of the difference's interval."),
    "guardrail_harmed": (f"{_ARM_METRIC} segment", "1 when a guardrail or a declared segment is proven harmed."),
    "quality": (_WATCH, "A watched metric's level over the last 24 hours."),
    "quality_baseline": (_WATCH, "A watched metric's normal level."),
    "quality_evidence": (_WATCH, "The evidence of a drop, which fires at 1."),
    "watches": ("state", "Watched series in each state."),
    "probe_pass_rate": (_ARM, "The pass rate of the last daily probe."),
    "scorer_results": ("scorer result", "Results of the scorer's current version."),
    "scorer_waiting": ("scorer", "Answers that wait for a score."),
    "scorer_lag_seconds": ("scorer", "The age of the oldest answer that waits."),
    "scorer_spent_today_usd": ("scorer", "What a judge has cost today."),
    "alert_firing": ("name metric experiment", "Open alerts."),
    "degradation_level": ("metric level", "An open degradation's baseline and current level."),
    "webhook_attempts_total": ("channel result", "Attempts to deliver an alert."),
    "webhook_waiting": ("channel", "Messages that wait to be delivered."),
    "job_failures_total": ("task", "Failures of the hub's background jobs."),
    "plan_revision": ("", "The revision of the plan."),
    "monitor_last_success_timestamp_seconds": ("", "When the last whole pass began, or 0 before the first."),
}


class _Scrape(Collector):
    def __init__(self, others: Iterable[Metric]) -> None:
        self._others = list(others)
        self._samples: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in SERIES}

    def add(self, name: str, value: float | None, *labels: str) -> None:
        if value is not None:
            self._samples[name][labels] = self._samples[name].get(labels, 0.0) + value

    def one_of(self, name: str, options: Iterable[str], chosen: str, *labels: str) -> None:
        for option in options:
            self.add(name, option == chosen, *labels, option)

    def collect(self) -> Iterable[Metric]:
        for name, (labels, meaning) in SERIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"splitvane_{name}", meaning, labels=labels.split())
            for values, sample in self._samples[name].items():
                family.add_metric(values, sample)
            yield family
        yield from self._others


@route("GET /metrics", reply="text/plain")
async def metrics(hub: Hub, request: web.Request) -> web.StreamResponse:
    """Prometheus metrics."""
    scrape, registry = _Scrape(families(hub.replicas)), CollectorRegistry()
    counters, waiting = await hub.store.read(lambda db: (state.counters(db), alerts.waiting(db)))
    _counters(scrape, hub, counters, waiting)
    _hub(scrape, hub)
    for add in (_experiments, _quality, _scorers, _alerts):
        add(scrape, hub.report)
    registry.register(scrape)
    response: web.StreamResponse = await make_aiohttp_handler(registry)(request)
    return response


def _counters(scrape: _Scrape, hub: Hub, counters: Mapping[str, int], waiting: Mapping[str, int]) -> None:
    """These are read at each scrape. They begin at 0, or `rate` would miss each one's first step."""
    arms = [(experiment.name, arm.name) for experiment in hub.control.plan.experiments for arm in experiment.arms]
    for arm in arms or [("", "")]:
        for result in get_args(Result):
            scrape.add("exchanges_total", 0, *arm, result)
    for key, count in counters.items():
        if key.startswith("exchanges/"):
            scrape.add("exchanges_total", count, *key.split("/")[1:])
    for event in EVENTS:
        scrape.add("events_total", counters.get(event, 0), event)
    for channel in dict.fromkeys(["webhook", "slack", *webhooks.channels(hub.config.alerts)]):
        scrape.add("webhook_waiting", waiting.get(channel, 0), channel)
        for result in webhooks.RESULTS:
            scrape.add("webhook_attempts_total", counters.get(f"webhook/{channel}/{result}", 0), channel, result)


def _hub(scrape: _Scrape, hub: Hub) -> None:
    report = hub.report
    scrape.add("monitor_last_success_timestamp_seconds", report.generated_at.timestamp() if report.generated_at else 0)
    scrape.add("plan_revision", hub.control.plan.revision)
    for job, failures in hub.failures.items():
        scrape.add("job_failures_total", failures, job)
    if report.generated_at:
        for status in report.feedback.__struct_fields__:
            scrape.add("feedback", getattr(report.feedback, status), status)


def _experiments(scrape: _Scrape, report: Report) -> None:
    for name, result in report.experiments.items():
        scrape.one_of("experiment_state", get_args(State), result.state, name)
        scrape.one_of("experiment_verdict", get_args(Verdict), result.verdict, name)
        scrape.add("experiment_progress", result.progress, name)
        if due := result.forecast:
            for bound, moment in {"earliest": due.earliest, "likely": due.expected_at, "latest": due.latest}.items():
                scrape.add("experiment_expected_timestamp_seconds", moment.timestamp() if moment else None, name, bound)
        for metric, seconds in result.waits.items():
            scrape.add("experiment_wait_seconds", seconds, name, metric)
        scrape.add("experiment_traffic", result.traffic, name)
        scrape.add("experiment_ratio_flagged", result.ratio_flagged, name)
        for arm_name, arm in result.arms.items():
            _arm(scrape, arm, name, arm_name)


def _arm(scrape: _Scrape, arm: ArmResult, *labels: str) -> None:
    scrape.add("arm_users", arm.users, *labels)
    scrape.add("arm_cost_per_success_usd", arm.cost_per_success_usd, *labels)
    scrape.add("arm_monthly_cost_usd", arm.monthly_cost_usd, *labels)
    for name, metric in arm.metrics.items():
        scrape.add("metric_observations", metric.count, *labels, name)
        scrape.add("metric_coverage", metric.coverage, *labels, name)
        scrape.add("metric_mean", metric.mean, *labels, name)
        scrape.add("metric_per_call", metric.per_call, *labels, name)
        scrape.add("metric_difference", metric.difference, *labels, name)
        for bound, end in zip(("lower", "upper"), metric.interval or (), strict=False):
            scrape.add("metric_difference_bound", end, *labels, name, bound)
    for guardrail in arm.gates:
        scrape.add("guardrail_harmed", guardrail.status == "harmed", *labels, guardrail.metric, guardrail.segment or "")


def _quality(scrape: _Scrape, report: Report) -> None:
    for status in report.series:
        labels = (status.metric, status.version, ",".join(status.arms), status.segment or "")
        scrape.add("quality", status.current, *labels)
        scrape.add("quality_baseline", status.baseline, *labels)
        scrape.add("quality_evidence", None if status.state == "waiting" else status.evidence, *labels)
        scrape.one_of("watches", ("waiting", "learning", "watching", "firing"), status.state)
    for probe in report.probes:
        scrape.add("probe_pass_rate", probe.pass_rate, probe.experiment, probe.arm)


def _scorers(scrape: _Scrape, report: Report) -> None:
    for name, scorer in report.scorers.items():
        scrape.add("scorer_results", scorer.scored, name, "scored")
        scrape.add("scorer_results", sum(scorer.unscored.values()), name, "unscored")
        scrape.add("scorer_waiting", scorer.waiting, name)
        scrape.add("scorer_lag_seconds", scorer.lag_seconds, name)
        scrape.add("scorer_spent_today_usd", scorer.spent_today_usd, name)


def _alerts(scrape: _Scrape, report: Report) -> None:
    """A resolved alert says 0. A series that is missing means only that the hub has not looked yet."""
    for name in get_args(AlertName) if report.generated_at else ():
        scrape.add("alert_firing", 0, name, "", "")
    for alert in report.alerts:
        scrape.add("alert_firing", not alert.resolved_at, alert.name, alert.metric or "", alert.experiment or "")
    for metric, alert in {each.metric: each for each in report.alerts if each.drops and not each.resolved_at}.items():
        scrape.add("degradation_level", alert.baseline, metric or "", "baseline")
        scrape.add("degradation_level", alert.current, metric or "", "current")
