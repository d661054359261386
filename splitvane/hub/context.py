"""What the hub's parts share."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import structlog

from splitvane.analysis.report import Report
from splitvane.bus.status import FolderStatus
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.hub.control.controller import Control
from splitvane.store.database import Store

log = structlog.get_logger()

LARGE_STORE_EXCHANGES = 1_000_000


def is_large(report: Report) -> bool:
    """Whether a recount takes too long for a reader to wait. The hub then spaces out its work, to bound its CPU."""
    return report.exchanges * max(1, len(report.experiments)) >= LARGE_STORE_EXCHANGES


@dataclass
class Hub:
    store: Store
    control: Control
    now: Callable[[], float]
    report: Report = field(default_factory=Report)
    """From the last pass."""
    replicas: dict[str, FolderStatus] = field(default_factory=dict)
    """What each replica last said of its journal."""
    outdated: dict[str, str] = field(default_factory=dict)
    """The workers and replicas that have lacked the plan for a while, each with the reason."""
    next_home: str | None = None
    """`Config.home` by the file as it now stands, which differs once `data` has been edited."""
    failures: dict[str, int] = field(default_factory=dict)
    """How often each background job has failed."""

    @property
    def config(self) -> Config:
        """Replaced on a reload, so read it afresh for each piece of work."""
        return self.control.config

    def note_failure(self, job: str) -> None:
        """Log and count the exception that is being handled."""
        self.failures[job] = self.failures.get(job, 0) + 1
        error = sys.exception()
        log.exception("job_failed", job=job, **({"problem": str(error)} if isinstance(error, UserError) else {}))

    async def repeat(self, job: str, step: Callable[[], Awaitable[float]], retry_seconds: float = 1.0) -> None:
        """Run `step` for ever, waiting as many seconds as it returns. A failure is logged, counted and survived."""
        self.failures.setdefault(job, 0)
        while True:
            try:
                wait_seconds = await step()
            except Exception:
                self.note_failure(job)
                wait_seconds = retry_seconds
            await asyncio.sleep(wait_seconds)
