"""What an HTTP route takes and gives, and the proxy's own routes under `/splitvane/`.

The hub declares its routes on their handlers, with `hub.api.web.route`. The proxy's are declared here, because the
hub describes them in its OpenAPI document and may not import the proxy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from pydantic import BaseModel

from splitvane.bus.status import FolderStatus
from splitvane.protocols.feedback import EvidenceBody, FeedbackBody


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    summary: str
    reply: Any
    """The type of its JSON or, for anything else, its media type."""
    body: Any = None
    query: Mapping[str, str] = field(default_factory=dict)
    """Each query parameter, with its meaning."""
    status: int = 200
    refusals: Mapping[int, str] = field(default_factory=dict)
    """The statuses that ask more of the caller than to correct the request, with their meanings."""


class FeedbackAccepted(msgspec.Struct):
    """All of the request is on disk."""

    accepted: int


class Healthy(msgspec.Struct):
    healthy: bool


class Ready(msgspec.Struct):
    ready: bool


class EvaluationBody(BaseModel):
    """`context.targetingKey` is the user. An optional `context.segment` is held to the experiment's `match`."""

    context: dict[str, Any] = {}


class Evaluation(msgspec.Struct):
    """`key` is the experiment, and both `value` and `variant` are the arm."""

    key: str
    value: str
    variant: str
    reason: str


class Evaluations(msgspec.Struct):
    flags: list[Evaluation]


def _intake(path: str, body: Any, summary: str) -> Route:
    later = "Nothing was recorded. Send it again after `Retry-After` seconds."
    refusals = {429: f"Past the rate limit. {later}", 503: f"The journal is full, or there is no plan yet. {later}"}
    return Route("POST", path, summary, FeedbackAccepted, body | list[body], status=202, refusals=refusals)


FLAGS = "/splitvane/ofrep/v1/evaluate/flags"
NOT_READY = {503: "Not ready."}

PROXY_ROUTES = {
    "feedback": _intake(
        "/splitvane/feedback", FeedbackBody, "Record a vote, an outcome or a comment, or a list of them."
    ),
    "evidence": _intake("/splitvane/evidence", EvidenceBody, "Record the tool calls and sources behind an answer."),
    "element": Route("GET", "/splitvane/feedback.js", "The feedback element, for web pages.", "text/javascript"),
    "flag": Route("POST", f"{FLAGS}/{{experiment}}", "A user's arm, for OpenFeature.", Evaluation, EvaluationBody),
    "flags": Route("POST", FLAGS, "A user's arm in every experiment, for OpenFeature.", Evaluations, EvaluationBody),
    "healthy": Route("GET", "/splitvane/healthy", "Answer while this worker runs.", Healthy),
    "ready": Route("GET", "/splitvane/ready", "200 once this worker has a plan.", Ready, refusals=NOT_READY),
    "status": Route("GET", "/splitvane/status", "This replica's plan and journal.", FolderStatus),
}
"""By the name under which a worker lists its handler."""
