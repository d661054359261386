"""Answers `explain`, and keeps the top finding of each open degradation alert and each `ship`."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from aiohttp import web
from msgspec.structs import replace

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.degradation.alerts import Alert
from splitvane.analysis.explain.findings import ExplainedTask, Explanation, GroupKind, QuestionKind
from splitvane.analysis.metrics import MEASURED, RATE, Metric, parent_of
from splitvane.analysis.report import Report, finding_key, with_findings
from splitvane.clock import DAY
from splitvane.errors import NotFoundError, UserError, choices, require_experiment
from splitvane.hub.alerting.context import fall_scope
from splitvane.hub.alerting.drift import SCORE, DriftMonitor
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.hub.explaining import tasks
from splitvane.hub.reporting.archive import archived
from splitvane.hub.reporting.summaries import metric_of
from splitvane.scorers import registry
from splitvane.scorers.masking import mask
from splitvane.store import rated_tasks
from splitvane.store.database import Connection, literal
from splitvane.store.series import SeriesSource, served_by

MOST_TASKS = 4000
LEAST_TASKS = 20
"""On each side. With fewer there is nothing to test."""
_BEFORE_SECONDS = 7 * DAY
_SMALL_STORE_EXCHANGES = 100_000
_FRESH_SECONDS, _REST_FACTOR = 30, 50
"""A kept finding is sought again after this long, or after this many times as long as it took."""
_OWN_TRAITS: dict[str, GroupKind] = {"answer_chars": "length", "output_tokens": "length", "calls_per_task": "steps"}
"""A metric is not explained by itself."""

QUERY = {
    "metric": "What to explain. The default is the alert's metric, the experiment's goal, or task_success.",
    "experiment": "Why this experiment's challengers differ from control.",
    "arm": "Only this challenger.",
    "alert": "What changed at this degradation alert: its id, or `latest`.",
}


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    """With neither an experiment nor an alert, it asks what the failures share."""

    metric: str | None = None
    experiment: str | None = None
    arm: str | None = None
    alert: str | None = None

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Question":
        return cls(**{name: query[name] for name in QUERY if query.get(name)})


class _Side(NamedTuple):
    condition: str = "true"
    since: float = -math.inf
    until: float = math.inf


@dataclass(frozen=True)
class _Kept:
    sentence: str | None
    stale_at: float
    as_of: object


class Explainer:
    def __init__(self, hub: Hub, drift: DriftMonitor, latest_report: Callable[[], Awaitable[Report]]) -> None:
        self._hub, self.drift, self._latest_report = hub, drift, latest_report
        self._working, self._wanted = asyncio.Lock(), asyncio.Event()
        self._kept: dict[str, _Kept] = {}
        self._erasures = 0

    @route("GET /api/explain", query=QUERY)
    async def _get(self, request: web.Request) -> Explanation:
        """The groups of tasks that stand out: among failures, between arms, or since an alert's onset."""
        if unknown := sorted(request.query.keys() - QUERY.keys()):
            raise UserError(f'There is no parameter "{unknown[0]}". {choices(unknown[0], QUERY)}')
        return await self.explain(Question.of(request.query), await self._latest_report())

    async def explain(self, question: Question, report: Report) -> Explanation:
        if question.alert and question.experiment:
            raise UserError("Explain an experiment or an alert, and not both at once.")
        if question.arm and not question.experiment:
            raise UserError("An arm needs its experiment. Name that too.")
        # One at a time, which bounds the memory.
        async with self._working:
            if question.alert:
                return await self._change(find_alert(report, question.alert), question.metric)
            if question.experiment:
                return await self._experiment(question.experiment, report, question.arm, question.metric)
            goal = next((status.metric for status in report.series if status.primary), "task_success")
            metric = self._metric(question.metric or goal)
            (found,) = await self._read(metric, [_Side(until=self.drift.mature_before(metric.name))])
            return await asyncio.to_thread(_analyse, "failures", metric, found)

    async def _change(self, alert: Alert, name: str | None) -> Explanation:
        metric = self._metric(name or alert.metric or "")
        fall = fall_scope(alert, SeriesSource(metric.name, SCORE))
        served = " OR ".join(map(served_by, fall.versions))
        sides = [_Side(served, fall.since - _BEFORE_SECONDS, fall.since), _Side(served, fall.since, fall.until)]
        before, after = await self._read(metric, sides)
        return await asyncio.to_thread(_analyse, "change", metric, before, after)

    async def _latest_run(self, name: str, report: Report) -> ExperimentResult:
        if name in report.experiments:
            return report.experiments[name]
        past = {each.name: each.runs[0].result for each in await archived(self._hub)}
        require_experiment(name, {*report.experiments, *past})
        return past[name]

    async def _experiment(self, name: str, report: Report, only: str | None, metric_name: str | None) -> Explanation:
        result = await self._latest_run(name, report)
        metric = self._metric(metric_name or result.goal)
        challengers = [arm for arm in result.arms if arm != result.control]
        if only is not None and only not in challengers:
            raise NotFoundError(f'{name} has no challenger "{only}". {choices(only, challengers)}')
        arms, until = [only] if only else challengers, self.drift.mature_before(metric.name)
        sides = [_Side(f"runs[{literal(result.run)}] = {literal(arm)}", until=until) for arm in (result.control, *arms)]
        control, *others = await self._read(metric, sides, fixed_topic=True)
        parts = [
            await asyncio.to_thread(_analyse, "experiment", metric, control, found, (arm, result.control, len(arms)))
            for arm, found in zip(arms, others, strict=True)
        ]
        examined = [task for side in (control, *others) for task in side]
        findings = sorted((each for part in parts for each in part.findings), key=lambda each: each.claim != "harmed")
        summary = " ".join(dict.fromkeys(part.summary for part in parts))
        return replace(Explanation.of("experiment", metric.name, summary, examined), findings=tuple(findings))

    def _metric(self, name: str) -> Metric:
        config = self._hub.config
        known = {*config.feedback_metrics, *config.scorers, *MEASURED, *(each[2] for each in self.drift.stored.scores)}
        if name not in known:
            raise NotFoundError(f'There is no metric "{name}". {choices(name, known)}')
        return metric_of(config, name)

    async def _read(
        self, metric: Metric, sides: Sequence[_Side], *, fixed_topic: bool = False
    ) -> list[list[ExplainedTask]]:
        """The latest tasks of each side. All but the first side are the treated ones."""
        config, versions = self._hub.config, registry.versions(self._hub.config.scorers)
        rows: rated_tasks.RowSource
        if table := config.feedback_metrics.get(metric.name):
            rows = SeriesSource(metric.name, table).rows
        elif metric.name in MEASURED:
            rows = rated_tasks.measured_rows(metric.name, summed=metric.per == "task" and metric.bounds != RATE)
        else:
            rows = SeriesSource(metric.name, SCORE, metric.version).rows
        # A target with no report has the `missing` value only once its window has closed.
        latest = self._hub.now() if table and table.missing is not None else math.inf
        own = [(_OWN_TRAITS.get(metric.name), ""), ("scorer", parent_of(metric.name, versions) or metric.name)]

        def read(db: Connection) -> list[list[ExplainedTask]]:
            found = []
            for place, (condition, since, until) in enumerate(sides):
                rated = rated_tasks.latest(db, rows, condition, since, min(until, latest), MOST_TASKS // len(sides))
                side = tasks.read(db, rated, versions, treated=place > 0, fixed_topic=fixed_topic)
                found.append([task.without(own) for task in side])
            return found

        return await self._hub.store.read(read)

    async def annotate(self, report: Report) -> Report:
        """The report with its known findings. The rest are sought in the background, or at once in a small store."""
        questions = _questions(report)
        erasures = await self._hub.store.read(rated_tasks.erasures) if questions else self._erasures
        self._kept = {key: kept for key, kept in self._kept.items() if key in questions and erasures == self._erasures}
        self._erasures = erasures
        if report.exchanges < _SMALL_STORE_EXCHANGES or self._hub.store.read_only:
            for key in questions.keys() - self._kept.keys():
                await self._seek(key, questions[key], report)
        if questions:
            self._wanted.set()
        return self._with_findings(report)

    async def top_finding(self, alert: Alert) -> str | None:
        """For a message that is about to be sent."""
        report, key = replace(self._hub.report, alerts=(alert,)), finding_key(alert)
        if not (question := _questions(report).get(key)):
            return None
        return (self._kept.get(key) or await self._seek(key, question, report)).sentence

    async def run(self) -> None:
        """Work until cancelled."""
        await self._hub.repeat("explain", self._step, retry_seconds=5)

    async def _step(self) -> float:
        await self._wanted.wait()
        self._wanted.clear()
        hub = self._hub
        for key, question in _questions(hub.report).items():
            kept = self._kept.get(key)
            if not kept or (hub.now() >= kept.stale_at and _as_of(hub.report, hub.now()) != kept.as_of):
                await self._seek(key, question, hub.report)
                hub.report = self._with_findings(hub.report)
        return 0

    async def _seek(self, key: str, question: Question, report: Report) -> _Kept:
        began, erasures, sentence = time.monotonic(), self._erasures, None
        try:
            findings = (await self.explain(question, report)).findings
            sentence = next((each.summary for each in findings if question.alert or each.claim == "harmed"), None)
        except Exception:
            # An alert or a verdict must go out without its finding.
            self._hub.note_failure("explain")
        now = self._hub.now()
        rest_seconds = max(_FRESH_SECONDS, _REST_FACTOR * (time.monotonic() - began))
        kept = _Kept(sentence, now + rest_seconds, _as_of(report, now))
        if erasures == self._erasures:
            self._kept[key] = kept
        return kept

    def _with_findings(self, report: Report) -> Report:
        return with_findings(report, {key: self._kept[key].sentence for key in self._kept.keys() & _questions(report)})


def find_alert(report: Report, wanted: str) -> Alert:
    falls = [alert for alert in report.alerts if alert.drops]
    if found := next((alert for alert in falls if wanted in ("latest", alert.id)), None):
        return found
    if wanted == "latest":
        raise NotFoundError("There has been no degradation alert. Leave it out, to see what the failures share.")
    raise NotFoundError(f'No recent degradation alert has the id "{wanted}". Give `latest`, or one from the report.')


def _questions(report: Report) -> dict[str, Question]:
    """Those whose top finding the report shows, by the alert's id or the experiment's name."""
    falls = {alert.id: Question(alert=alert.id) for alert in report.alerts if alert.drops and not alert.resolved_at}
    return falls | {
        name: Question(experiment=name, arm=result.winner)
        for name, result in report.experiments.items()
        if result.verdict == "ship" and result.winner
    }


def _as_of(report: Report, now: float) -> object:
    """With no new record, a finding is still sought again each hour, as the text that it quotes may have expired."""
    return report.exchanges, report.feedback, now // 3600


def _analyse(
    question: QuestionKind,
    metric: Metric,
    untreated: Sequence[ExplainedTask],
    treated: Sequence[ExplainedTask] = (),
    arms: tuple[str, str, int] = ("", "", 1),
) -> Explanation:
    """`arms` are the challenger, control, and the number of challengers that are being explained."""
    found = [*untreated, *treated]
    if len(untreated) < LEAST_TASKS or (question != "failures" and len(treated) < LEAST_TASKS):
        each = {"failures": "", "experiment": " in each arm", "change": " before the drop and as many since"}[question]
        summary = (
            f"It takes {LEAST_TASKS} tasks with data on {metric.label}{each} to look for a pattern, and so far there "
            f"{'is' if len(found) == 1 else 'are'} {len(found) or 'none'}{' in all' * bool(each and found)}."
        )
        return Explanation.of(question, metric.name, summary, found)
    # Only now, as SciPy and scikit-learn take a second and 100 MB to load.
    from splitvane.analysis.explain.questions import ALPHA, Analysis

    if metric.bounds and not metric.in_range(*(task.value for task in found)):
        metric = metric.with_bounds(None)
    analysis = Analysis(found, metric, mask)
    if question == "experiment":
        return analysis.experiment(arms[0], arms[1], ALPHA / arms[2])
    return analysis.change() if question == "change" else analysis.failures()
