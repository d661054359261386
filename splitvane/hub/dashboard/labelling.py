"""Gathers the Labelling page: a rater's next answer, how long they have been at it, and the judge's calibration."""

from dataclasses import dataclass

from aiohttp import web

from splitvane.analysis.calibration.judges import Calibration
from splitvane.hub.context import Hub
from splitvane.hub.scoring import labels

LABELS_BEFORE_A_BREAK = 60
SLOW_CALIBRATION_EXCHANGES = 1_000_000
"""From here on a calibration takes too long to follow each label."""


@dataclass(frozen=True)
class LabellingView:
    judges: list[str]
    scorer: str
    calibration: Calibration
    rater: str
    queue: labels.Queue | None
    """None until the rater has given a name."""
    sitting: int
    """Labels given since the last break."""

    @property
    def break_due(self) -> bool:
        return self.sitting >= LABELS_BEFORE_A_BREAK


class Labelling:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._last: tuple[object, Calibration] | None = None

    async def view(self, request: web.Request) -> LabellingView | None:
        """None where there is no judge."""
        judges, rater = labels.judges(self._hub.config), request.query.get("rater", "").strip()
        if not (scorer := request.query.get("scorer") or next(iter(judges), None)):
            return None
        queue, sitting = None, 0
        if rater:
            queue = await labels.queue(self._hub, scorer, rater)
            # A sitting is counted from the rater's total when it began, which the address keeps.
            if not (start := request.query.get("start", "")[:12]).isdecimal():
                raise web.HTTPSeeOther(request.rel_url.update_query(start=queue.labelled))
            sitting = max(0, queue.labelled - int(start))
        return LabellingView(judges, scorer, await self._calibration(scorer), rater, queue, sitting)

    async def _calibration(self, scorer: str) -> Calibration:
        """It reads every score, so in a large store it follows the hub's passes and not each key press."""
        report = self._hub.report
        as_of = (scorer, report.generated_at)
        if self._last is None or self._last[0] != as_of or report.exchanges < SLOW_CALIBRATION_EXCHANGES:
            self._last = as_of, await labels.calibration(self._hub, scorer)
        return self._last[1]
