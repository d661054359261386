"""How one data folder is doing. It is read from the folder itself, so it is known while the hub is down."""

import time
from typing import Literal

import msgspec

from splitvane.bus.journal import EXCHANGE_SHARE, TEXT_SHARE, Journal
from splitvane.bus.journal_file import PAGE_BYTES
from splitvane.bus.workers import plan_versions
from splitvane.plan import Plan

Shedding = Literal["nothing", "transcripts", "exchanges", "feedback"]


class FolderStatus(msgspec.Struct, frozen=True):
    plan_revision: int | None
    journal_bytes: int
    journal_limit_bytes: int
    waiting_batches: int
    oldest_waiting_seconds: float
    shedding: Shedding
    """The most valuable kind of record that has no room."""
    transcripts_dropped: int
    """Over the journal's life, as are the next two."""
    exchanges_dropped: int
    feedback_refused: int
    workers: dict[str, str] = {}
    """The version of the plan that each worker serves, by its process id."""


async def read_status(journal: Journal, plan: Plan | None) -> FolderStatus:
    backlog = await journal.run(journal.backlog)
    share = (backlog.used_bytes + PAGE_BYTES) / journal.limit_bytes
    levels: dict[Shedding, float] = {"feedback": 1, "exchanges": EXCHANGE_SHARE, "transcripts": TEXT_SHARE}
    now = time.time()
    return FolderStatus(
        plan_revision=plan.revision if plan else None,
        journal_bytes=backlog.used_bytes,
        journal_limit_bytes=journal.limit_bytes,
        waiting_batches=backlog.batches,
        oldest_waiting_seconds=round(max(0.0, now - (backlog.oldest_written_at or now)), 1),
        shedding=next((kind for kind, level in levels.items() if share >= level), "nothing"),
        transcripts_dropped=backlog.counts.get("transcripts_dropped", 0),
        exchanges_dropped=backlog.counts.get("exchanges_dropped", 0),
        feedback_refused=backlog.counts.get("feedback_refused", 0),
        workers=plan_versions(journal.folder),
    )
