"""Turns production exchanges into cases: as they were, for a replay, or masked and with expectations, for a file."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.errors import NotFoundError, UserError
from splitvane.probes.cases import PRODUCTION, Case
from splitvane.probes.checks import FLAGS, said
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.chat import CHAT
from splitvane.protocols.repeats import without_reply
from splitvane.scorers.masking import Masker
from splitvane.scorers.signals import refuses
from splitvane.scorers.turns import calls_this_turn
from splitvane.store import exchanges, probes
from splitvane.store.database import Connection
from splitvane.store.exchanges import ExchangeDetail
from splitvane.store.pairs import StoredRequest
from splitvane.store.probes import CaseSource
from splitvane.transcript import Transcript

LOOKED_AT_PER_DRAFT = 5
"""Repeated questions and conversations that cannot be replayed are passed over, up to this many for each case."""


class Drafts(msgspec.Struct, frozen=True):
    cases: list[dict[str, Any]]
    repeated: int
    """Exchanges passed over because another case has the same input."""
    incomplete: int
    """Exchanges passed over because their transcript lacks some of what the model read."""


class Draft(msgspec.Struct, frozen=True):
    case: Case
    masked: dict[str, int]
    """How many values of each kind were masked."""


def _whole(detail: ExchangeDetail | StoredRequest, transcript: Transcript | None) -> Transcript:
    if transcript is None:
        raise UserError(f"Exchange {detail.id} has no transcript: it was not sampled, or its text has expired.")
    if transcript.cut or transcript.continues or transcript.unseen or not transcript.question.strip():
        raise UserError(
            f"Exchange {detail.id} cannot be replayed, as the model read more than its transcript holds: "
            "a file, history kept by the provider, or text too large to keep. Write the case by hand."
        )
    return transcript


def _request_fields(
    db: Connection, detail: ExchangeDetail | StoredRequest, transcript: Transcript, config: Config
) -> dict[str, Any]:
    """The request as the caller sent it."""
    is_model = detail.protocol in MODEL_APIS
    asked = without_reply(transcript, is_agent=not is_model).messages
    messages, model = CHAT.write_messages(asked), detail.model
    arms = (config.experiments[name].arms.get(arm) for name, arm in detail.arms.items() if name in config.experiments)
    if is_model and (model is None or any(arm and arm.model for arm in arms)):
        # The reply names the model that was served, which was an arm's and not the caller's.
        theirs = [arm.model for table in config.experiments.values() for arm in table.arms.values() if arm.model]
        model = probes.usual_model(db, detail.protocol, theirs) or model
    return {
        "id": detail.id,
        "input": messages[0]["content"] if len(messages) == 1 else messages,
        "api": detail.protocol if is_model else None,
        "prompt": transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt,
        "tools": list(map(CHAT.write_tool, transcript.tools)),
        "model": model,
    }


def as_sent(db: Connection, stored: StoredRequest, transcript: Transcript | None, config: Config) -> Case:
    """Unmasked, so it must not be written to a file."""
    return Case.model_validate(_request_fields(db, stored, _whole(stored, transcript), config))


def _troubles(detail: ExchangeDetail, flagged_by: Sequence[str]) -> Iterator[str]:
    latest = {given.metric: given.value for given in detail.feedback if given.value is not None or given.withdrawn}
    yield from (tag for metric, tag in (("thumbs", "down"), ("task_success", "failed")) if latest.get(metric) == 0)
    if flagged_by:
        yield "flagged"


def draft(db: Connection, exchange_id: str, config: Config, key_points: Sequence[str] = ()) -> Draft:
    """`key_points` say what the right answer needs."""
    detail = exchanges.describe(db, exchange_id)
    if detail is None:
        raise NotFoundError(f'There is no exchange "{exchange_id}".')
    flagged_by = [
        name
        for name, score in detail.scores.items()
        if name in config.scorers
        and any(finding["severity"] in FLAGS for finding in (score.detail or {}).get("findings", ()))
    ]
    troubles, masker = list(_troubles(detail, flagged_by)), Masker([detail.user])
    # Roles are left out of the masking, since a user's id may be "user".
    content = msgspec.to_builtins(_whole(detail, detail.transcript))
    roles = [message.pop("role") for message in content["messages"]]
    texts: list[Any] = [content, detail.segment, [given.comment for given in detail.feedback]]
    content, segment, comments = masker(texts)
    content["messages"] = [turn | {"role": role} for turn, role in zip(content["messages"], roles, strict=True)]
    transcript = msgspec.convert(content, Transcript)
    calls = transcript.tool_calls if detail.protocol in MODEL_APIS else calls_this_turn(transcript)
    notes = [f"The user said: {comment}" for comment in comments if comment]
    fields = _request_fields(db, detail, transcript, config) | {
        "category": segment or "general",
        "tags": [PRODUCTION, *troubles],
        "key_points": key_points,
        "scorers": flagged_by,
    }
    if troubles:
        fields["rejected_answer"] = said(transcript, calls)
    elif not key_points:
        # Where nobody complained, the agent should go on doing as it did.
        fields["expected_tools"] = list(dict.fromkeys(call.name for call in calls))
        fields["expected_refusal"] = True if refuses(transcript) and not calls else None
    if transcript.answer and not troubles:
        notes.append(f"The answer was: {transcript.answer}")
    masked = {str(kind): number for kind, number in masker.masked.items()}
    return Draft(Case.model_validate(fields | {"note": "\n".join(notes)}), masked)


def drafts(
    db: Connection, config: Config, sources: Sequence[CaseSource], since: float, seed: int, limit: int
) -> Drafts:
    found, repeated, incomplete = dict[str, dict[str, Any]](), 0, 0
    for exchange_id in probes.candidates(db, sources, since, seed, limit * LOOKED_AT_PER_DRAFT):
        if len(found) == limit:
            break
        try:
            case = draft(db, exchange_id, config).case
        except UserError:
            incomplete += 1
            continue
        key = digest([case.input, case.prompt])
        repeated += key in found
        found.setdefault(key, case.as_record())
    return Drafts(list(found.values()), repeated, incomplete)
