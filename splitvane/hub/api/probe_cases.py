"""The routes that feed the case set from production."""

import asyncio
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic import Field, model_validator

from splitvane.clock import DAY
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.errors import NotFoundError, UserError
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.probes import cases
from splitvane.probes.drafts import draft
from splitvane.store import exchanges, probes
from splitvane.store.database import Connection
from splitvane.store.probes import Source

MAX_DRAFTS = 2000
LOOKED_AT_PER_DRAFT = 5
"""Repeated questions and conversations that cannot be replayed are passed over, up to this many for each case."""


class CaseBody(Body):
    id: str
    """The exchange."""


class AddedCase(msgspec.Struct, frozen=True):
    case: dict[str, Any]
    file: str
    added: bool
    """False where the file already had it."""


class DraftsBody(Body):
    sources: tuple[Source, ...] = Field(("down", "failed", "flagged"), min_length=1)
    """Thumbs-down, failed tasks and scorers' findings, or else `sample`: all traffic, stratified by segment."""
    limit: int = Field(80, ge=1, le=MAX_DRAFTS)
    days: float | None = Field(None, gt=0)
    """How far back to look. By default, as far as text is kept."""
    seed: int = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "sample" in self.sources and len(set(self.sources)) > 1:
            raise ValueError("`sample` is drawn from all traffic, so ask for it alone.")
        return self


class Drafts(msgspec.Struct, frozen=True):
    cases: list[dict[str, Any]]
    repeated: int
    """Exchanges passed over because another case has the same input."""
    incomplete: int
    """Exchanges passed over because their transcript lacks some of what the model read."""


def case_file(config: Config) -> Path:
    return config.probes.cases if config.probes else config.data / "cases.jsonl"


def _drafts(db: Connection, asked: DraftsBody, config: Config, now: float) -> Drafts:
    since = now - asked.days * DAY if asked.days else 0.0
    found, repeated, incomplete = dict[str, dict[str, Any]](), 0, 0
    for exchange_id in probes.candidates(db, asked.sources, since, asked.seed, asked.limit * LOOKED_AT_PER_DRAFT):
        if len(found) == asked.limit:
            break
        try:
            case = _draft_one(db, exchange_id, config)
        except UserError:
            incomplete += 1
            continue
        key = digest([case.input, case.prompt])
        repeated += key in found
        found.setdefault(key, case.as_record())
    return Drafts(list(found.values()), repeated, incomplete)


def _draft_one(db: Connection, exchange_id: str, config: Config) -> cases.Case:
    detail = exchanges.describe(db, exchange_id)
    if detail is None:
        raise NotFoundError(f'There is no exchange "{exchange_id}".')
    return draft(detail, config)


class CaseRoutes:
    def __init__(self) -> None:
        self._writing = asyncio.Lock()

    @route("POST /api/cases")
    async def _add_case(self, hub: Hub, body: CaseBody) -> AddedCase:
        """Add one exchange to the case set, masked."""
        case, path = await hub.store.read(_draft_one, body.id, hub.config), case_file(hub.config)
        async with self._writing:
            added = await asyncio.to_thread(cases.append, path, [case])
        return AddedCase(case.as_record(), str(path), bool(added))

    @route("POST /api/cases/drafts")
    async def _draft_cases(self, hub: Hub, body: DraftsBody) -> Drafts:
        """Make masked cases of troubled exchanges, or of a sample. Nothing is written."""
        return await hub.store.read(_drafts, body, hub.config, hub.now())
