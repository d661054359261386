"""The routes that feed the case set from production."""

import asyncio
from contextlib import suppress
from typing import Any, Self

import msgspec
from pydantic import Field, model_validator

from splitvane.clock import DAY
from splitvane.errors import UserError
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.probes import cases
from splitvane.probes.cases import case_file as case_file
from splitvane.probes.drafts import Drafts, draft, drafts
from splitvane.store.probes import CaseSource

MAX_DRAFTS = 2000


class CaseBody(Body):
    id: str
    """The exchange."""
    key_points: list[str] | str = []
    """What the right answer must say: a list, or one on each line. They replace those of a case that is there."""


class AddedCase(msgspec.Struct, frozen=True):
    case: dict[str, Any]
    file: str
    added: bool
    """False where the file already had it."""


class CasesBody(Body):
    ids: list[str] = Field(min_length=1, max_length=100)
    """The exchanges."""


class AddedCases(msgspec.Struct, frozen=True):
    file: str
    added: int
    """Those that the file already had are left out."""


class DraftsBody(Body):
    sources: tuple[CaseSource, ...] = Field(("down", "failed", "flagged"), min_length=1)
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


class CaseRoutes:
    def __init__(self) -> None:
        self._writing = asyncio.Lock()

    @route("POST /api/cases")
    async def _add_case(self, hub: Hub, body: CaseBody) -> AddedCase:
        """Add one exchange to the case set, masked."""
        lines = [body.key_points] if isinstance(body.key_points, str) else body.key_points
        points = [point.strip() for text in lines for point in text.splitlines() if point.strip()]
        case, path = (await hub.store.read(draft, body.id, hub.config, points)).case, case_file(hub.config)
        async with self._writing:
            added = await asyncio.to_thread(cases.append, path, [case])
            if points and not added:
                await asyncio.to_thread(cases.set_key_points, path, case.id, points)
        return AddedCase(case.as_record(), str(path), bool(added))

    @route("POST /api/cases/several")
    async def _add_cases(self, hub: Hub, body: CasesBody) -> AddedCases:
        """Add several exchanges to the case set, masked. Any that cannot be made into a case are passed over."""
        made, path = [], case_file(hub.config)
        for exchange_id in body.ids:
            with suppress(UserError):
                made.append((await hub.store.read(draft, exchange_id, hub.config)).case)
        if not made:
            raise UserError("None of these exchanges has a whole transcript. Open one of them to see why.")
        async with self._writing:
            return AddedCases(str(path), len(await asyncio.to_thread(cases.append, path, made)))

    @route("POST /api/cases/drafts")
    async def _draft_cases(self, hub: Hub, body: DraftsBody) -> Drafts:
        """Make masked cases of troubled exchanges, or of a sample. Nothing is written."""
        since = hub.now() - body.days * DAY if body.days else 0.0
        return await hub.store.read(drafts, hub.config, body.sources, since, body.seed, body.limit)
