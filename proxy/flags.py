"""Tells an app which arm a user gets, through OpenFeature's remote evaluation protocol (OFREP). Nothing is recorded."""

import msgspec
from aiohttp import web

from splitvane.errors import choices
from splitvane.plan import Experiment, Plan
from splitvane.protocols.codings import TooLargeError
from splitvane.protocols.identity import user_named
from splitvane.protocols.values import UNREADABLE, identifier
from splitvane.proxy.access import Access
from splitvane.proxy.assignment import Reason, assign
from splitvane.proxy.bodies import read_body
from splitvane.proxy.memory import RESERVATION
from splitvane.routes import Evaluation, EvaluationBody, Evaluations

MAX_BYTES = 64 * 2**10
IDLE_SECONDS = 30

_REASONS: dict[Reason, str] = {
    "enrolled": "SPLIT",
    "pinned": "TARGETING_MATCH",
    "held": "STATIC",
    "not_enrolled": "DEFAULT",
    "no_user": "DEFAULT",
}


class _EvaluationError(Exception):
    """Its status, OpenFeature's error code, and the message."""


class Flags:
    def __init__(self, access: Access) -> None:
        self._access = access

    async def evaluate(self, request: web.BaseRequest, plan: Plan | None) -> web.Response:
        """One experiment or, where the path names none, all of them."""
        key = request.path.partition("/flags")[2].strip("/")
        try:
            if refusal := self._access.admit(request):
                raise _EvaluationError(refusal.status, "GENERAL", refusal.message)
            if plan is None:
                raise _EvaluationError(503, "GENERAL", "This proxy has no plan from the hub yet. Try again.")
            experiments = {experiment.name: experiment for experiment in plan.experiments}
            if key and key not in experiments:
                problem = f'There is no experiment "{key[:64]}". {choices(key[:64], experiments)}'
                raise _EvaluationError(404, "FLAG_NOT_FOUND", problem)
            user, segment = await _context(request)
        except _EvaluationError as error:
            status, code, problem = error.args
            refused = {"key": key[:64], "errorCode": code, "errorDetails": problem, "error": problem}
            return web.json_response(refused, status=status)
        found = [_evaluation(each, user, segment) for name, each in experiments.items() if name == key or not key]
        body = msgspec.json.encode(found[0] if key else Evaluations(found))
        return web.Response(body=body, content_type="application/json")


async def _context(request: web.BaseRequest) -> tuple[str | None, str | None]:
    """The user, as the proxy reads one from a request, and the segment."""
    try:
        _, body = await read_body(request, request[RESERVATION], MAX_BYTES, IDLE_SECONDS)
        context = EvaluationBody.model_validate_json(body or b"{}").context
    except (TooLargeError, TimeoutError, *UNREADABLE):
        problem = f'Post {{"context": {{"targetingKey": "the user"}}}}, in at most {MAX_BYTES // 1024} KB.'
        raise _EvaluationError(400, "PARSE_ERROR", problem) from None
    if not identifier(given := context.get("targetingKey")):
        raise _EvaluationError(400, "TARGETING_KEY_MISSING", "Give the user's id as context.targetingKey.")
    return user_named(given), identifier(context.get("segment"))


def _evaluation(experiment: Experiment, user: str | None, segment: str | None) -> Evaluation:
    arm, reason = assign(experiment, user)
    if segment and experiment.match.segments and segment not in experiment.match.segments:
        arm, reason = experiment.arm(experiment.control), "not_enrolled"
    return Evaluation(experiment.name, arm.name, arm.name, _REASONS[reason])
