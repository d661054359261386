"""Checks one posted item of feedback or evidence, and makes its record."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from splitvane.config.loading import describe
from splitvane.errors import choices
from splitvane.plan import Plan
from splitvane.protocols.feedback import TARGETS, EvidenceBody, FeedbackBody
from splitvane.proxy import ids
from splitvane.records import Evidence, Observation
from splitvane.transcript import Source, ToolCall

CLOCK_SKEW_SECONDS = 300

B = TypeVar("B", bound=BaseModel)


class FieldError(Exception):
    """A fault in one item. The message begins with the field's name."""

    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(message)
        self.field = field


def _parse(model: type[B], given: object) -> B:
    if not isinstance(given, dict):
        raise FieldError(None, "Send a JSON object, or a list of them.")
    try:
        return model.model_validate(given)
    except ValidationError as error:
        # A misspelt key comes first, as it is often why another is missing.
        faults = error.errors(include_url=False)
        fault = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
        field = ".".join(map(str, fault["loc"])) or getattr(fault.get("ctx", {}).get("error"), "key", None)
        raise FieldError(
            field and field[:100], describe(model, fault).strip().replace("a table", "an object")[:500]
        ) from None


def _verified(exchange_id: str, plan: Plan) -> str:
    if not ids.verify(plan.secret, exchange_id := exchange_id.lower()):
        raise FieldError(
            "id",
            "id was not issued here. Send the X-Splitvane-Id header as id, or name the task and its user.",
        )
    return exchange_id


def _number(body: FeedbackBody, plan: Plan) -> float | None:
    if body.metric not in plan.metrics:
        raise FieldError(
            "metric",
            f'metric is "{body.metric[:64]}", which feedback may not report. {choices(body.metric[:64], plan.metrics)} '
            "Declare a new one in a [metrics.NAME] table.",
        )
    if body.value is None:
        return None
    if bounds := plan.metrics[body.metric]:
        low, high = bounds
        if body.metric == "thumbs" and bounds == (0, 1) and body.value not in bounds:
            raise FieldError("value", f'value is {body.value:g}, but thumbs takes "up" or 1, and "down" or 0.')
        if isinstance(body.value, bool) and bounds != (0, 1):
            raise FieldError("value", f"value is a yes or no, but {body.metric} takes a number, {low:g} to {high:g}.")
        if not low <= body.value <= high:
            raise FieldError("value", f"value is {body.value:g}, but {body.metric} runs from {low:g} to {high:g}.")
    return float(body.value)


def observation(given: object, plan: Plan, now: float) -> Observation:
    body = _parse(FeedbackBody, given)
    kind = body.targets[0]
    if body.at is not None and body.at > now + CLOCK_SKEW_SECONDS:
        raise FieldError("at", "at is in the future. Give its time zone, or seconds and not milliseconds.")
    return Observation(
        id=ids.mint(plan.secret, now),
        metric=body.metric,
        target_kind=kind,
        target=_verified(body.id, plan) if body.id else getattr(body, kind),
        value=_number(body, plan),
        observed_at=now if body.at is None else body.at,
        accepted_at=now,
        user_id=body.user if kind == "task" else None,
        has_value=body.has_value,
        comment=body.comment or None,
    )


def evidence(given: object, plan: Plan, now: float) -> Evidence:
    body = _parse(EvidenceBody, given)
    return Evidence(
        exchange_id=_verified(body.id, plan),
        accepted_at=now,
        tool_calls=tuple(ToolCall(c.name, c.arguments, c.id, c.result, c.failed) for c in body.tool_calls),
        sources=tuple(Source(source.text, source.id) for source in body.sources),
    )


def is_public(given: object) -> bool:
    """Whether anyone may send this: what the feedback element sends on an exchange, whose signed id permits it."""
    if not isinstance(given, dict) or any(given.get(kind) is not None for kind in TARGETS if kind != "id"):
        return False
    metric = given.get("metric", "thumbs")
    return metric == "thumbs" or (metric == "asked_solved" and ids.asks(str(given.get("id")).strip()))
