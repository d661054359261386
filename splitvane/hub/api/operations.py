"""What each route takes and gives. Tests hold this to the routes that exist and to what they really answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from splitvane.analysis.abtest.sizing import Size
from splitvane.analysis.calibration.judges import Calibration
from splitvane.analysis.probes.status import ProbeHistory
from splitvane.analysis.report import Report
from splitvane.bus.status import Status
from splitvane.hub.alerting.acceptance import Accepted, AcceptRequest
from splitvane.hub.api.experiments import ActionBody, PromoteBody, RampBody, Serving
from splitvane.hub.api.probe_cases import AddedCase, CaseBody, Drafts, DraftsBody
from splitvane.hub.reporting.sizing import SizeBody
from splitvane.hub.retention.service import ExportBody, ForgetBody
from splitvane.hub.scoring.labels import LabelsRequest, Queue, Stored
from splitvane.hub.scoring.service import RescoreRequest, Rescoring, ScoreRequest
from splitvane.hub.scoring.submissions import ScoredSubmission
from splitvane.plan import Plan
from splitvane.protocols.feedback import EvidenceBody, FeedbackBody
from splitvane.store.exchanges import ExchangeDetail


@dataclass(frozen=True)
class Operation:
    reply: Any
    """The type of its JSON or, for anything else, its media type."""
    body: Any = None
    query: Mapping[str, str] = field(default_factory=dict)
    summary: str = ""
    status: int = 200
    refusals: Mapping[int, str] = field(default_factory=dict)
    """Those that call for more than mending the request."""


class Problem(msgspec.Struct):
    """For feedback, `field` is the one at fault and `index` its item's place in the list."""

    error: str
    field: str | None = None
    index: int | None = None


class FeedbackAccepted(msgspec.Struct):
    """All of the request is on disk."""

    accepted: int


class Healthy(msgspec.Struct):
    healthy: bool


class Ready(msgspec.Struct):
    ready: bool


class Erased(msgspec.Struct):
    """How many rows went from each table."""

    erased: dict[str, int]


class PlanChange(msgspec.Struct):
    at: datetime
    actor: str
    action: str
    detail: str
    experiment: str | None


class Audit(msgspec.Struct):
    audit: list[PlanChange]


def _intake(body: Any, summary: str) -> Operation:
    later = "Nothing was recorded. Send it again after `Retry-After` seconds."
    refusals = {429: f"Past the rate limit. {later}", 503: f"The journal is full, or there is no plan yet. {later}"}
    return Operation(FeedbackAccepted, body | list[body], summary=summary, status=202, refusals=refusals)


_NOT_READY = {503: "Not ready."}
_FILE = "application/octet-stream"
_JUDGE = {"scorer": "The judge. It may be left out where there is only one."}
_EXPERIMENT = {"experiment": "Only this experiment."}

LISTEN = {
    "POST /splitvane/feedback": _intake(FeedbackBody, "Record a vote, an outcome or a comment, or a list of them."),
    "POST /splitvane/evidence": _intake(EvidenceBody, "Record the tool calls and sources behind an agent's answer."),
    "GET /splitvane/healthy": Operation(Healthy, summary="Answer while this worker runs."),
    "GET /splitvane/ready": Operation(Ready, summary="200 once this worker has a plan.", refusals=_NOT_READY),
    "GET /splitvane/status": Operation(Status, summary="This replica's plan and journal."),
}

ADMIN = {
    "GET /api/report": Operation(Report, query={"fresh": "Any value: look again first, if the store is small."}),
    "GET /report.html": Operation("text/html", query=_EXPERIMENT),
    "GET /api/exchanges/{id}": Operation(ExchangeDetail),
    "POST /api/experiments/{name}/pause": Operation(Serving, ActionBody),
    "POST /api/experiments/{name}/resume": Operation(Serving, ActionBody),
    "POST /api/experiments/{name}/ramp": Operation(Serving, RampBody),
    "POST /api/experiments/{name}/rollback": Operation(Serving, ActionBody),
    "POST /api/experiments/{name}/promote": Operation(Serving, PromoteBody),
    "GET /api/plan": Operation(Plan),
    "GET /api/audit": Operation(Audit, query=_EXPERIMENT),
    "POST /api/size": Operation(Size, SizeBody),
    "POST /api/score": Operation(ScoredSubmission, ScoreRequest),
    "POST /api/rescore": Operation(Rescoring, RescoreRequest),
    "GET /api/labels/next": Operation(Queue, query=_JUDGE | {"rater": "Who is labelling. Required."}),
    "POST /api/labels": Operation(Stored, LabelsRequest),
    "GET /api/calibration": Operation(Calibration, query=_JUDGE),
    "POST /api/accept": Operation(Accepted, AcceptRequest),
    "GET /api/probes": Operation(list[ProbeHistory]),
    "POST /api/cases": Operation(AddedCase, CaseBody),
    "POST /api/cases/drafts": Operation(Drafts, DraftsBody),
    "POST /api/forget": Operation(Erased, ForgetBody),
    "POST /api/export": Operation(_FILE, ExportBody),
    "POST /api/backup": Operation(_FILE),
    "GET /api/replicas": Operation(dict[str, Status]),
    "GET /api/openapi.json": Operation(dict[str, Any]),
    "GET /metrics": Operation("text/plain", summary="Prometheus metrics."),
    "GET /-/healthy": Operation("text/plain"),
    "GET /-/ready": Operation(Ready, refusals=_NOT_READY),
}
