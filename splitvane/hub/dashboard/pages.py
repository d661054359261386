"""The dashboard's routes."""

from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from splitvane.analysis.degradation.alerts import Alert, experiment_of
from splitvane.analysis.probes.pairs import MIN_RATED_USERS
from splitvane.analysis.report import Report, with_findings
from splitvane.errors import NotFoundError, UserError
from splitvane.hub.api.search import Search
from splitvane.hub.api.web import route
from splitvane.hub.context import Hub
from splitvane.hub.control.runs import resume
from splitvane.hub.dashboard.answers import answer_view, search_view, timeline_view
from splitvane.hub.dashboard.experiments import PAGE_PAIRS, PairsView, finished, pairs_view, run_view
from splitvane.hub.dashboard.explaining import explain_view
from splitvane.hub.dashboard.first_request import feedback_command, first_failure, request_command
from splitvane.hub.dashboard.health import health_view
from splitvane.hub.dashboard.labelling import Labelling
from splitvane.hub.dashboard.rendering import Renderer
from splitvane.hub.explaining.service import Explainer
from splitvane.hub.reporting.archive import archived
from splitvane.hub.reporting.reporter import Reporter
from splitvane.hub.reporting.summaries import metric_of
from splitvane.hub.scoring.pairs import WHICH_PAIRS, Pairing
from splitvane.probes.comparisons import ShownPair
from splitvane.probes.drafts import draft
from splitvane.store import exchanges

LATE_SECONDS = 900
_LISTED_PAIRS = WHICH_PAIRS | {
    "run": "By default, the latest.",
    "outcome": "Only the challenger's `losses`, `ties` or `wins`.",
    "offset": "How many pairs to pass over.",
}
_UNNAMED_GROUP = "The dashboard names it. This file does not, as the name may quote users."


class Dashboard:
    def __init__(self, hub: Hub, reporter: Reporter, pairing: Pairing, explainer: Explainer, search: Search) -> None:
        self._search = search
        self._hub, self._reporter, self._renderer = hub, reporter, Renderer()
        self._labelling, self._explainer, self._pairing = Labelling(hub), explainer, pairing

    def browser_routes(self) -> list[web.AbstractRouteDef]:
        """The pages and their files, which are no part of the API."""
        pages = {
            "/": self._overview,
            "/experiments/{name}": self._experiment,
            "/experiments/{name}/pairs": self._pairs,
            "/health": self._health,
            "/explain": self._explain,
            "/answers": self._answers,
            "/answers/{id}": self._answer,
            "/{kind:user|task}": self._timeline,
            "/labelling": self._label,
        }
        return [
            *(web.get(path, self._as_page(handler)) for path, handler in pages.items()),
            web.get("/favicon.ico", _constant(self._renderer.icon, "image/svg+xml")),
            web.get("/static/dashboard.css", _constant(self._renderer.style, "text/css")),
            web.get("/static/dashboard.js", _constant(self._renderer.script, "text/javascript")),
        ]

    def _as_page(self, handler: Handler) -> Handler:
        """A page waits for the first pass, and tells of a mistake in HTML."""

        async def page(request: web.Request) -> web.StreamResponse:
            await self._reporter.latest()
            try:
                return await handler(request)
            except UserError as error:
                status, title = (404, "Not found") if isinstance(error, NotFoundError) else (400, "That did not work")
                return self._renderer.page("problem.html", status, **self._context(), title=title, message=str(error))

        return page

    def _with_coming_shares(self, report: Report) -> Report:
        """A run that is held shows the share that resuming gives, which an edit to the config may have changed."""
        hub, results = self._hub, dict(report.experiments)
        for name, table in hub.config.experiments.items():
            if name in results and (run := hub.control.runs.get(name)) and run.state != "running":
                results[name] = replace(results[name], traffic=resume(run, table, hub.now()).planned.traffic)
        return replace(report, experiments=results)

    def _context(self) -> dict[str, object]:
        hub, report = self._hub, self._with_coming_shares(self._hub.report)
        age_seconds = hub.now() - report.generated_at.timestamp() if report.generated_at else 0
        return {
            "overdue_seconds": age_seconds if age_seconds > hub.config.monitor.interval_seconds + LATE_SECONDS else 0,
            "report": report,
            "firing": _firing(report),
            "metric_of": partial(metric_of, hub.config),
        }

    def _page(self, template: str, **context: object) -> web.Response:
        return self._renderer.page(template, **self._context(), **context)

    async def _overview(self, _request: web.Request) -> web.Response:
        config, plan = self._hub.config, self._hub.control.plan
        return self._page(
            "overview.html",
            finished=finished(self._hub.report.experiments, await archived(self._hub)),
            failure=await self._hub.store.read(first_failure),
            request_command=request_command(config, plan),
            feedback_command=feedback_command(config),
        )

    async def _experiment(self, request: web.Request) -> web.Response:
        hub, name = self._hub, request.match_info["name"]
        revision, live = hub.control.plan.revision, self._with_coming_shares(hub.report).experiments.get(name)
        if live and request.query.get("run") == live.run:
            # The page with the controls must follow a new run that one of them starts.
            raise web.HTTPSeeOther(request.path)
        run = await hub.store.read(run_view, name, live, request.query.get("run"), masked=False)
        return self._page("experiment.html", run=run, revision=revision, config_problem=hub.control.problem)

    async def _health(self, _request: web.Request) -> web.Response:
        return self._page("health.html", health=await health_view(self._hub))

    async def _explain(self, request: web.Request) -> web.Response:
        return self._page("explain.html", view=await explain_view(self._hub, self._explainer, request.query))

    async def _answers(self, request: web.Request) -> web.Response:
        return self._page("answers.html", **await search_view(self._hub, self._search, request.query))

    async def _timeline(self, request: web.Request) -> web.Response:
        view = await timeline_view(self._hub, self._search, request.match_info["kind"], request.query)
        return self._page("timeline.html", **view)

    async def _answer(self, request: web.Request) -> web.Response:
        exchange = await self._hub.store.read(exchanges.describe, request.match_info["id"])
        if exchange is None:
            raise NotFoundError("No stored exchange has that id. It may be too new, or its user may have been erased.")
        case = None
        with suppress(UserError):
            case = await self._hub.store.read(draft, exchange.id, self._hub.config)
        return self._page("answer.html", view=answer_view(exchange), draft=case, trace_url=self._hub.config.trace_url)

    async def _pairs_view(self, request: web.Request) -> PairsView:
        await self._pairing.refresh()  # A replay that has just ended is in no report yet.
        name = request.match_info["name"]
        live = (await self._reporter.latest()).experiments.get(name)
        return await self._hub.store.read(pairs_view, name, live and self._pairing.attach(name, live), request.query)

    async def _pairs(self, request: web.Request) -> web.Response:
        return self._page("pairs.html", view=await self._pairs_view(request), page_size=PAGE_PAIRS)

    @route("GET /api/experiments/{name}/pairs", query=_LISTED_PAIRS)
    async def _listed_pairs(self, request: web.Request) -> list[ShownPair]:
        """Twenty pairs of answers from replay or shadow, the challenger's largest losses first."""
        return (await self._pairs_view(request)).pairs

    async def _label(self, request: web.Request) -> web.Response:
        if name := request.query.get("experiment"):
            rater = request.query.get("rater", "").strip()
            comparison, result = await self._pairing.chosen(name, request.query)
            pair = await self._pairing.next_to_rate(name, request) if rater else None
            shown = {"comparison": comparison, "result": result, "least_rated": MIN_RATED_USERS}
            return self._page("labelling_pairs.html", **shown, rater=rater, pair=pair)
        return self._page("labelling.html", view=await self._labelling.view(request))

    @route("GET /report.html", reply="text/html", query={"experiment": "Only this experiment."})
    async def _saved_report(self, request: web.Request) -> web.Response:
        """The report as one self-contained page, with no conversations in it."""
        report, only = await self._reporter.latest(fresh=True), request.query.get("experiment")
        harming = (name for name, result in report.experiments.items() if result.harmed_group)
        report = with_findings(self._with_coming_shares(report), dict.fromkeys(harming, _UNNAMED_GROUP))
        runs = [
            await self._hub.store.read(run_view, name, report.experiments.get(name), None, masked=True)
            for name in ([only] if only else report.experiments)
        ]
        health = None if only else await health_view(self._hub)
        # A fault of the config may quote any of its values.
        notices = [each for each in report.notices if each.name != "config"]
        firing = [each for each in _firing(report) if each.name != "config_rejected"]
        if only:
            notices = [each for each in notices if runs[0].current and each.experiment in (None, only)]
            firing = [each for each in firing if runs[0].current and _concerns(each, only)]
        context = self._context() | {
            "report": replace(report, notices=tuple(notices)),
            "firing": firing,
        }
        return self._renderer.document("report.html", **context, runs=runs, health=health)


def _firing(report: Report) -> list[Alert]:
    """A verdict's alert would only repeat the verdict, but no page may say "No alerts" while an arm does harm."""
    harming = {name for name, result in report.experiments.items() if result.harmful}
    return [
        each
        for each in report.alerts
        if not each.resolved_at and (each.name != "verdict" or each.experiment in harming)
    ]


def _concerns(alert: Alert, experiment: str) -> bool:
    """Whether it is about this experiment, or about all traffic."""
    named = {alert.experiment, *map(experiment_of, alert.arms)} - {None}
    return experiment in named or not named


def _constant(text: str, content_type: str) -> Handler:
    async def send(_request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers={"Cache-Control": "no-cache"})

    return send
