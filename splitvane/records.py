"""The records that travel from workers to the hub. Times are seconds since the epoch, and None is unknown."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from splitvane.transcript import Source, ToolCall

FORMAT = 2
LAST_TIME = 2.0**32
"""In the year 2106. Later times, like those before 1970, come from a broken clock."""
MAX_MAGNITUDE = 1e15
"""Far above any real value, and low enough that sums of squares stay finite."""

ADOPTED = "adopted"
"""The caller has made a promoted change itself."""

Result = Literal["ok", "upstream_error", "cancelled"]
TargetKind = Literal["id", "response_id", "trace_id", "task", "user"]


class Billing(msgspec.Struct, array_like=True, frozen=True):
    """What decides an exchange's price, beside its model and token counts. It is not stored."""

    upstream: str = ""
    provider: str = ""
    """As genai-prices names it, where the reply shows it."""
    terms: dict[str, str] = {}
    """Settings that change the price, such as `service_tier`."""
    extras: dict[str, int] = {}
    """Counts that have a price of their own, such as `web_searches`, as genai-prices names them."""
    iterations: tuple[tuple[str | None, dict[str, int]], ...] = ()
    """Where the provider made several model calls for the one reply: the model and the token counts of each."""


class ShadowReply(msgspec.Struct, array_like=True, frozen=True):
    exchange_id: str
    """The served exchange whose request was sent again."""
    experiment: str
    comparison: str
    """`Experiment.comparison`"""
    reply: bytes | None
    """A packed `PairTexts`."""


class Exchange(msgspec.Struct, array_like=True, gc=False):
    """One request and its response. Fields travel by position, so new ones go last, with a default."""

    id: str
    started_at: float
    result: Result = "ok"
    user_id: str | None = None
    task: str | None = None
    segment: str | None = None
    arms: dict[str, str] = {}
    """The arm that was served, by experiment."""
    runs: dict[str, str] = {}
    """The arm in which this exchange is compared, by run."""
    versions: tuple[str, ...] = ()
    """The `Arm.version` of each served arm that changed something."""
    draw: float = 1.0
    """In [0, 1). Whatever samples a share of the traffic takes the draws below it."""
    protocol: str = "chat"
    model: str | None = None
    response_id: str | None = None
    status: int | None = None
    latency_seconds: float | None = None
    first_token_seconds: float | None = None
    input_tokens: int | None = None
    """Includes cached and cache-write tokens."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    """Includes reasoning tokens."""
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    """Where the provider stated it. The hub prices the rest."""
    finish_reason: str | None = None
    tool_calls: int | None = None
    answer_chars: int | None = None
    final: bool = False
    """An `ok` reply with no pending tool call."""
    transcript: bytes | None = None
    """A packed `Transcript`."""
    billing: Billing | None = None
    idle_seconds: float | None = None
    """Of a cancelled call: how long the upstream had sent nothing."""
    release: str | None = None
    """The caller's name for its own version, from `X-Splitvane-Release`."""
    trace_id: str | None = None
    span_id: str | None = None
    """The calling span, where its trace is sampled."""
    unapplied: dict[str, str] | None = None
    """Why an experiment changed nothing, by run: `ADOPTED`, or where the prompt differs from its template."""
    is_poll: bool = False
    """It fetched a stored reply. It is no exchange of its own, but completes the one that queued that reply."""
    shadow: ShadowReply | None = None
    """Set on a shadow call, which is stored as one half of a pair and never as an exchange."""


class Observation(msgspec.Struct, array_like=True, gc=False):
    """One piece of feedback, as it was addressed. The store joins it to its target."""

    id: str
    metric: str
    target_kind: TargetKind
    target: str
    value: float | None
    """None withdraws the value, unless `has_value` is false."""
    observed_at: float
    accepted_at: float
    user_id: str | None = None
    """Whose task, where the caller said so."""
    has_value: bool = True
    """False for a bare comment, which leaves an earlier value standing."""
    comment: str | None = None


class Evidence(msgspec.Struct, frozen=True):
    """What an agent ran and recalled inside one exchange."""

    exchange_id: str
    accepted_at: float
    tool_calls: tuple[ToolCall, ...] = ()
    sources: tuple[Source, ...] = ()


class Batch(msgspec.Struct):
    """What a worker commits at once. Within a batch, later observations supersede earlier ones of the same time."""

    exchanges: list[Exchange] = []
    observations: list[Observation] = []
    evidence: list[Evidence] = []
    counts: dict[str, int] = {}
    """Increments to the counters in `EVENTS`."""
    format: int = FORMAT

    @property
    def size(self) -> int:
        """In records."""
        return len(self.exchanges) + len(self.observations) + len(self.evidence)


class _Stamp(msgspec.Struct):
    format: int


def format_of(payload: bytes) -> int:
    """Of an encoded `Batch`."""
    return msgspec.msgpack.decode(payload, type=_Stamp).format


def decode_batch(payload: bytes) -> Batch:
    """Of this format or an earlier one. Raises `msgspec.DecodeError`."""
    if format_of(payload) == FORMAT:
        return msgspec.msgpack.decode(payload, type=Batch)
    fields = msgspec.msgpack.decode(payload)
    exchanges = list(map(exchange_from, fields.pop("exchanges", ())))
    return msgspec.structs.replace(msgspec.convert(fields, Batch), exchanges=exchanges)


def exchange_from(fields: list[Any]) -> Exchange:
    """From its fields by position, in any format. Format 1 had the assignments as comma-joined text."""
    match fields:
        case [_, _, _, _, _, _, str(arms), str(runs), str(versions), *rest]:
            by_name = (dict(pair.partition("=")[::2] for pair in text.split(",") if pair) for text in (arms, runs))
            fields = [*fields[:6], *by_name, versions.split(",") if versions else [], *rest]
    return msgspec.convert(fields, Exchange)


def arms_text(arms: Mapping[str, str]) -> str:
    """As in `X-Splitvane-Arm`: `experiment=arm`, comma-separated."""
    return ",".join(map("=".join, arms.items()))


class Delivery(msgspec.Struct, frozen=True):
    """An encoded `Batch` with its place in its journal. Sequences start at 1 and have no holes."""

    journal: str
    sequence: int
    oldest: int
    """The lowest sequence that the journal still holds. A store whose mark is further back has lost the rest."""
    payload: bytes


EVENTS = {
    "no_user": "requests that an experiment matched but that named no user",
    "unmatched": "model requests that no experiment matched",
    "unparsed": "model requests that could not be read, and were relayed as they came",
    "unsupported": "model requests in an API that splitvane cannot read, which were relayed untouched",
    "unsigned": "calls to Bedrock that could not be signed anew, and kept a signature that no longer fits",
    "too_large": "model requests refused for their size",
    "websocket": "WebSocket connections, which are relayed untouched and are in no experiment",
    "thinking_retry": "requests sent again without thinking blocks that were bound to another prompt",
    "stale_retry": "requests sent again because their reused connection closed unanswered",
    "overloaded": "requests refused because a worker's memory budget was spent",
    "shadow_unsafe": "shadow calls not made, because their request could act",
    "shadow_capped": "shadow calls not made, because a daily cap was reached",
    "shadow_yielded": "shadow calls skipped or dropped, because the worker, the journal or the upstream was busy",
    "feedback_refused": "feedback and evidence requests that were refused",
    "transcripts_dropped": "transcripts dropped because a queue or the journal was full",
    "exchanges_dropped": "exchanges dropped because a queue or the journal was full",
    "records_forgotten": "late records that were not stored, because their user had been erased",
    "records_invalid": "records that were not stored, because a time or number in them is impossible",
    "batches_lost": "batches that the store lacks and no journal holds any longer",
    "journal_damaged": "times that a journal was found damaged, and rebuilt from what could be read",
    "store_damaged": "times that the store was found damaged, and rebuilt from what could be read",
    "store_replaced": "times that the store was lost, and replaced by an empty one",
    "store_behind": "times that the store had gone back to an earlier state, as after a restore",
    "texts_damaged": "transcripts and other texts that were damaged, and have been removed",
    "rows_lost": "stored rows that damage had made unreadable",
}
"""Everything that is counted without being a record."""
