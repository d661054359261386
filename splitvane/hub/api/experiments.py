"""The admin API's routes for the report, exchanges and control."""

import msgspec
from aiohttp import web
from pydantic import Field

from splitvane.analysis.abtest.results import State
from splitvane.clock import utc
from splitvane.errors import NotFoundError
from splitvane.hub.api.web import Body, actor, read_body, reply
from splitvane.hub.context import Hub
from splitvane.hub.control.controller import Action
from splitvane.hub.reporting.reporter import Reporter
from splitvane.plan import Plan
from splitvane.store import exchanges, history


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


class ExperimentRoutes:
    def __init__(self, hub: Hub, reporter: Reporter) -> None:
        self._hub, self._reporter = hub, reporter

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/-/healthy", self._healthy),
            web.get("/api/report", self._report),
            web.get("/api/exchanges/{id}", self._exchange),
            web.get("/api/audit", self._audit),
            web.get("/api/plan", self._plan),
            web.post("/api/experiments/{name}/pause", self._pause),
            web.post("/api/experiments/{name}/resume", self._resume),
            web.post("/api/experiments/{name}/rollback", self._rollback),
            web.post("/api/experiments/{name}/promote", self._promote),
            web.post("/api/experiments/{name}/ramp", self._ramp),
        ]

    async def _healthy(self, _request: web.Request) -> web.Response:
        """Answer while the hub's process runs."""
        return web.Response(text="ok\n")

    async def _report(self, request: web.Request) -> web.Response:
        """The report of the last pass. With `fresh=1`, a small store is looked at again first."""
        return reply(await self._reporter.latest(fresh="fresh" in request.query))

    async def _exchange(self, request: web.Request) -> web.Response:
        """One exchange, with its transcript, feedback and scores."""
        found = await self._hub.store.read(exchanges.describe, request.match_info["id"])
        if found is None:
            raise NotFoundError("No stored exchange has that id. A new one takes about a second to be stored.")
        return reply(found)

    async def _audit(self, request: web.Request) -> web.Response:
        """The latest changes to the plan, newest first."""
        entries = await self._hub.store.read(history.audit, request.query.get("experiment"))
        return reply({"audit": [msgspec.structs.asdict(entry) | {"at": utc(entry.at)} for entry in entries]})

    async def _plan(self, _request: web.Request) -> web.Response:
        """The plan that workers serve, without its secret."""
        plan: Plan = msgspec.structs.replace(self._hub.control.plan, secret=b"")
        return reply(plan)

    async def _pause(self, request: web.Request) -> web.Response:
        """Serve control to everyone until the experiment is resumed."""
        return await self._act(request, "pause", await read_body(request, ActionBody))

    async def _resume(self, request: web.Request) -> web.Response:
        """Split traffic again. After a rollback, a promotion or an edit, this starts a new run."""
        return await self._act(request, "resume", await read_body(request, ActionBody))

    async def _rollback(self, request: web.Request) -> web.Response:
        """Close the run and serve control to everyone."""
        return await self._act(request, "rollback", await read_body(request, ActionBody))

    async def _promote(self, request: web.Request) -> web.Response:
        """Close the run and serve one arm to everyone."""
        return await self._act(request, "promote", await read_body(request, PromoteBody))

    async def _ramp(self, request: web.Request) -> web.Response:
        """Change the share of users enrolled. Nobody moves between arms."""
        return await self._act(request, "ramp", await read_body(request, RampBody))

    async def _act(self, request: web.Request, action: Action, body: ActionBody) -> web.Response:
        control, name = self._hub.control, request.match_info["name"]
        before = control.standing(name).planned.run
        standing = await control.act(name, action, actor(request), **body.model_dump())
        planned = standing.planned
        return reply(
            Serving(
                name,
                standing.state,
                planned.run,
                planned.traffic,
                planned.held,
                control.plan.revision,
                new_run=planned.run != before,
                problem=control.problem,
            )
        )
