"""The admin API's routes for the report, exchanges and control."""

from datetime import datetime

import msgspec
from aiohttp import web
from pydantic import Field

from splitvane.analysis.abtest.results import State
from splitvane.analysis.report import Report
from splitvane.clock import utc
from splitvane.errors import NotFoundError
from splitvane.hub.api.web import Body, actor, route
from splitvane.hub.context import Hub
from splitvane.hub.control.controller import Action
from splitvane.hub.reporting.reporter import Reporter
from splitvane.plan import Plan
from splitvane.store import exchanges, history
from splitvane.store.exchanges import ExchangeDetail


class ActionBody(Body):
    run: str = ""
    """Refuse unless this is still the experiment's current run."""
    reason: str = Field("", max_length=500)
    """For the audit trail."""


class PromoteBody(ActionBody):
    arm: str


class RampBody(ActionBody):
    share: float = Field(ge=0, le=1, strict=True)


class Serving(msgspec.Struct, frozen=True):
    """What an experiment serves now."""

    experiment: str
    state: State
    run: str
    traffic: float
    serving: str | None
    """The arm that everyone gets, or null while traffic is split."""
    revision: int
    new_run: bool
    """Whether this request started the run."""
    problem: str | None
    """Why the config file, as it now stands, is not wholly in force."""


class PlanChange(msgspec.Struct):
    at: datetime
    actor: str
    action: str
    detail: str
    experiment: str | None


class Audit(msgspec.Struct):
    audit: list[PlanChange]


class ExperimentRoutes:
    def __init__(self, hub: Hub, reporter: Reporter) -> None:
        self._hub, self._reporter = hub, reporter

    @route("GET /-/healthy", reply="text/plain")
    async def _healthy(self) -> web.Response:
        """Answer while the hub's process runs."""
        return web.Response(text="ok\n")

    @route("GET /api/report", query={"fresh": "Any value: look again first, if the store is small."})
    async def _report(self, request: web.Request) -> Report:
        """The report of the last pass. With `fresh=1`, a small store is looked at again first."""
        return await self._reporter.latest(fresh="fresh" in request.query)

    @route("GET /api/exchanges/{id}")
    async def _exchange(self, request: web.Request) -> ExchangeDetail:
        """One exchange, with its transcript, feedback and scores."""
        found = await self._hub.store.read(exchanges.describe, request.match_info["id"])
        if found is None:
            raise NotFoundError("No stored exchange has that id. A new one takes about a second to be stored.")
        return found

    @route("GET /api/audit", query={"experiment": "Only this experiment."})
    async def _audit(self, request: web.Request) -> Audit:
        """The latest changes to the plan, newest first."""
        entries = await self._hub.store.read(history.audit, request.query.get("experiment"))
        return Audit(
            [PlanChange(utc(each.at), each.actor, each.action, each.detail, each.experiment) for each in entries]
        )

    @route("GET /api/plan")
    async def _plan(self) -> Plan:
        """The plan that workers serve, without its secret."""
        return msgspec.structs.replace(self._hub.control.plan, secret=b"")

    @route("POST /api/experiments/{name}/pause")
    async def _pause(self, request: web.Request, body: ActionBody) -> Serving:
        """Serve control to everyone until the experiment is resumed."""
        return await self._act(request, "pause", body)

    @route("POST /api/experiments/{name}/resume")
    async def _resume(self, request: web.Request, body: ActionBody) -> Serving:
        """Split traffic again. After a rollback, a promotion or an edit, this starts a new run."""
        return await self._act(request, "resume", body)

    @route("POST /api/experiments/{name}/ramp")
    async def _ramp(self, request: web.Request, body: RampBody) -> Serving:
        """Change the share of users enrolled. Nobody moves between arms."""
        return await self._act(request, "ramp", body)

    @route("POST /api/experiments/{name}/rollback")
    async def _rollback(self, request: web.Request, body: ActionBody) -> Serving:
        """Close the run and serve control to everyone."""
        return await self._act(request, "rollback", body)

    @route("POST /api/experiments/{name}/promote")
    async def _promote(self, request: web.Request, body: PromoteBody) -> Serving:
        """Close the run and serve one arm to everyone."""
        return await self._act(request, "promote", body)

    async def _act(self, request: web.Request, action: Action, body: ActionBody) -> Serving:
        control, name = self._hub.control, request.match_info["name"]
        before = control.run_of(name).planned.run
        after = await control.act(name, action, actor(request), **body.model_dump())
        planned = after.planned
        return Serving(
            name,
            after.state,
            planned.run,
            planned.traffic,
            planned.held,
            control.plan.revision,
            new_run=planned.run != before,
            problem=control.problem,
        )
