"""The admin API's routes for the report, exchanges and control."""

from datetime import datetime

import msgspec
from aiohttp import web
from pydantic import Field

from splitvane.analysis.abtest.results import State
from splitvane.analysis.report import Report
from splitvane.clock import utc
from splitvane.errors import NotFoundError
from splitvane.hub.api.web import Body, actor, reply, route
from splitvane.hub.context import Hub
from splitvane.hub.control.controller import Action
from splitvane.hub.control.publisher import PlanPublisher
from splitvane.hub.control.replicas import Rollout
from splitvane.hub.reporting.reporter import Reporter
from splitvane.plan import Plan
from splitvane.store import exchanges, history
from splitvane.store.exchanges import ExchangeDetail


class ActionBody(Body):
    run: str = ""
    """Refuse unless this is still the experiment's current run."""
    state: State | None = None
    """Refuse unless the experiment is still in this state."""
    revision: int | None = Field(None, strict=True)
    """Refuse if the experiment has changed since this revision of the plan, as a report gives it."""
    reason: str = Field("", max_length=500)
    """For the audit trail."""


class PromoteBody(ActionBody):
    arm: str


class RampBody(ActionBody):
    share: float = Field(ge=0, le=1, strict=True)


class Serving(msgspec.Struct, frozen=True, omit_defaults=True):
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
    workers: list[str]
    """Those that serve it, as `REPLICA/PROCESS ID`."""
    behind: dict[str, str]
    """Each worker or replica that is not known to serve it, with the reason."""
    error: str | None = None


class PlanChange(msgspec.Struct):
    at: datetime
    actor: str
    action: str
    detail: str
    experiment: str | None


class Audit(msgspec.Struct):
    audit: list[PlanChange]


_CONTROL_REFUSALS = {
    409: "The experiment has changed since the `run`, `state` or `revision` that was given. Nothing was done.",
    503: "It is recorded, but not every worker has it yet. The reply's `behind` names them.",
}


class ExperimentRoutes:
    def __init__(self, hub: Hub, reporter: Reporter, publisher: PlanPublisher) -> None:
        self._hub, self._reporter, self._publisher = hub, reporter, publisher

    @route("GET /-/healthy", reply="text/plain")
    async def _healthy(self) -> web.Response:
        """Answer while the hub's process runs."""
        return web.Response(text="ok\n")

    @route("GET /api/report", query={"fresh": "Any value: look again first."})
    async def _report(self, request: web.Request) -> Report:
        """The report of the last pass. With `fresh=1`, the store is looked at again first."""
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
        return msgspec.structs.replace(self._hub.control.plan, secret=b"", hub_state="")

    @route("POST /api/experiments/{name}/pause", reply=Serving, refusals=_CONTROL_REFUSALS)
    async def _pause(self, request: web.Request, body: ActionBody) -> web.Response:
        """Serve control to everyone until the experiment is resumed."""
        return await self._act(request, "pause", body)

    @route("POST /api/experiments/{name}/resume", reply=Serving, refusals=_CONTROL_REFUSALS)
    async def _resume(self, request: web.Request, body: ActionBody) -> web.Response:
        """Split traffic again. After a rollback, a promotion or an edit, this starts a new run."""
        return await self._act(request, "resume", body)

    @route("POST /api/experiments/{name}/ramp", reply=Serving, refusals=_CONTROL_REFUSALS)
    async def _ramp(self, request: web.Request, body: RampBody) -> web.Response:
        """Change the share of users enrolled. Nobody moves between arms."""
        return await self._act(request, "ramp", body)

    @route("POST /api/experiments/{name}/rollback", reply=Serving, refusals=_CONTROL_REFUSALS)
    async def _rollback(self, request: web.Request, body: ActionBody) -> web.Response:
        """Close the run and serve control to everyone."""
        return await self._act(request, "rollback", body)

    @route("POST /api/experiments/{name}/promote", reply=Serving, refusals=_CONTROL_REFUSALS)
    async def _promote(self, request: web.Request, body: PromoteBody) -> web.Response:
        """Close the run and serve one arm to everyone."""
        return await self._act(request, "promote", body)

    async def _act(self, request: web.Request, action: Action, body: ActionBody) -> web.Response:
        control, name = self._hub.control, request.match_info["name"]
        before = control.run_of(name).planned.run
        after = await control.act(name, action, actor(request), **body.model_dump())
        planned, revision = after.planned, control.plan.revision
        rollout = await self._publisher.confirm()
        serving = Serving(
            name,
            after.state,
            planned.run,
            planned.traffic,
            planned.held,
            revision,
            new_run=planned.run != before,
            problem=control.problem,
            workers=rollout.workers,
            behind=rollout.behind,
            error=_shortfall(action, rollout) if rollout.behind else None,
        )
        return reply(serving, 503 if rollout.behind else 200)


def _shortfall(action: Action, rollout: Rollout) -> str:
    return "\n".join(
        [
            f"The {action} is recorded, but some users may not have it yet:",
            *(f"- {name} {problem}." for name, problem in rollout.behind.items()),
            f"Workers that have it: {', '.join(rollout.workers) or 'none'}.",
            "The hub keeps trying. Restore the others or take them out of service, and run this again to check.",
        ]
    )
