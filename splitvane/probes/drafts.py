"""Turns a production exchange into a case, with secrets and personal data masked."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.probes.cases import Case
from splitvane.probes.checks import FLAGS
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.chat import CHAT
from splitvane.scorers.sensitive import mask
from splitvane.scorers.signals import refuses
from splitvane.scorers.turns import calls_this_turn, parsed
from splitvane.store.exchanges import ExchangeDetail
from splitvane.transcript import Message, Transcript

SHORTEST_MASKED_USER = 4
"""A shorter user id, such as 12, would also match words and figures that are not it."""


def _masker(user: str | None) -> Callable[[str], str]:
    if not user or len(user) < SHORTEST_MASKED_USER:
        return mask
    pattern = re.compile(rf"(?<!\w){re.escape(user)}(?!\w)", re.ASCII)
    return lambda text: pattern.sub("[user]", mask(text))


def _masked(value: Any, hide: Callable[[str], str], field: str = "") -> Any:
    """Mask every value. JSON inside text is masked decoded, so that escapes hide nothing and it stays valid."""
    if isinstance(value, dict):
        return {hide(key): _masked(item, hide, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, hide, field) for item in value]
    if isinstance(value, str) and isinstance(inner := parsed(value), dict | list):
        hidden = _masked(inner, hide)
        return value if hidden == inner else json.dumps(hidden, ensure_ascii=False)
    if not isinstance(value, str | int) or isinstance(value, bool):
        return value
    # A password is known by the name of its field.
    label = f"{field}: "
    text = hide(label + str(value)).removeprefix(hide(label))
    return value if text == str(value) else text


def _masked_message(message: Message, hide: Callable[[str], str]) -> Message:
    calls = (
        replace(call, arguments=_masked(call.arguments, hide), result=_masked(call.result, hide))
        for call in message.tool_calls
    )
    return Message(message.role, _masked(message.text, hide), tuple(calls))


def _asked(detail: ExchangeDetail, transcript: Transcript) -> Sequence[Message]:
    """The conversation as it was sent, without the calls that an agent then ran inside itself."""
    if detail.protocol in MODEL_APIS:
        return transcript.messages
    return list(dropwhile(lambda message: message.role != "user", reversed(transcript.messages)))[::-1]


def _troubles(detail: ExchangeDetail, flagged_by: Sequence[str]) -> Iterator[str]:
    standing = {given.metric: given.value for given in detail.feedback if given.value is not None or given.withdrawn}
    yield from (tag for metric, tag in (("thumbs", "down"), ("task_success", "failed")) if standing.get(metric) == 0)
    if flagged_by:
        yield "flagged"


def _expected(detail: ExchangeDetail, transcript: Transcript) -> dict[str, object]:
    """Where nobody complained, the agent should go on doing as it did."""
    calls = transcript.tool_calls if detail.protocol in MODEL_APIS else calls_this_turn(transcript)
    return {
        "expected_tools": list(dict.fromkeys(call.name for call in calls)),
        "expected_refusal": True if refuses(transcript) and not calls else None,
    }


def draft(detail: ExchangeDetail, config: Config) -> Case:
    transcript = detail.transcript
    if transcript is None:
        raise UserError(f"Exchange {detail.id} has no transcript: it was not sampled, or its text has expired.")
    if transcript.cut or transcript.continues or transcript.unseen or not transcript.question.strip():
        raise UserError(
            f"Exchange {detail.id} cannot be replayed, as the model read more than its transcript holds: "
            "a file, history kept by the provider, or text too large to keep. Write the case by hand."
        )
    flagged_by = [
        name
        for name, score in detail.scores.items()
        if name in config.scorers
        and any(finding["severity"] in FLAGS for finding in (score.detail or {}).get("findings", ()))
    ]
    troubles = list(_troubles(detail, flagged_by))
    hide = _masker(detail.user)
    messages = CHAT.write_messages([_masked_message(message, hide) for message in _asked(detail, transcript)])
    notes = [f"The user said: {hide(given.comment)}" for given in detail.feedback if given.comment]
    if transcript.answer:
        notes.append(f"The answer was: {_masked(transcript.answer, hide)}")
    # The reply names the model that was served, which may be an arm's and not the caller's.
    arm_models = any(arm.model for table in config.experiments.values() for arm in table.arms.values())
    fields = {
        "id": detail.id,
        "input": messages[0]["content"] if len(messages) == 1 else messages,
        "category": hide(detail.segment or "general"),
        "tags": ["production", *troubles],
        "scorers": flagged_by,
        "prompt": hide(transcript.prompt if transcript.caller_prompt is None else transcript.caller_prompt),
        "tools": [_masked(CHAT.write_tool(tool), mask) for tool in transcript.tools],
        "model": None if arm_models or (config.probes and config.probes.model) else detail.model,
        "note": "\n".join(notes),
    }
    return Case.model_validate(fields | ({} if troubles else _expected(detail, transcript)))
