"""Draws the stored requests that a replay answers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.errors import UserError
from splitvane.plan import Experiment
from splitvane.probes.drafts import as_sent
from splitvane.probes.requests import RequestWriter
from splitvane.store import pairs, texts
from splitvane.store.database import Connection
from splitvane.store.pairs import StoredRequest

MAX_REQUESTS = 5000
LOOKED_AT_PER_REQUEST = 25
_READ_AT_ONCE = 50


class ReplayRequest(msgspec.Struct, frozen=True):
    id: str
    user: int
    """The same number for all of one user's requests."""
    case: dict[str, Any]
    """The request as a probe case, unmasked."""
    input_tokens: int | None
    output_tokens: int | None


class ReplaySample(msgspec.Struct):
    requests: list[ReplayRequest] = []
    unmatched: int = 0
    """Requests passed over because the experiment does not apply to them."""
    incomplete: int = 0
    """Requests passed over because their transcript lacks some of what the model read."""


def _asks_for_model(stored: StoredRequest, experiment: Experiment) -> bool:
    """The stored model is the reply's, whose name often adds a date to the one that was asked for."""
    patterns = [form for pattern in experiment.match.models for form in (pattern, f"{pattern}-20*")]
    return not patterns or experiment.name in stored.arms or any(fnmatchcase(stored.model or "", p) for p in patterns)


def draw(
    db: Connection, config: Config, experiment: Experiment, size: int, since: float, seed: int, first: Sequence[str]
) -> ReplaySample:
    """Up to `size` requests that the experiment matches, from as many users as there are. `first` are taken first."""
    match, sample, writer = experiment.match, ReplaySample(), RequestWriter(config, ProbesConfig(path="/"))
    # Paths and headers are not stored, so only the proxy can have checked those conditions.
    served_by = experiment.name if match.paths or match.headers else None
    limit = size * LOOKED_AT_PER_REQUEST
    found = pairs.stored_requests(db, since, seed, limit, first=first, segments=match.segments, served_by=served_by)
    by_id = {stored.id: stored for stored in found}
    for start in range(0, len(found), _READ_AT_ONCE):
        ids = [stored.id for stored in found[start : start + _READ_AT_ONCE]]
        for transcripts in texts.a_few_at_a_time(db, ids):
            for stored in (by_id[key] for key in ids if key in transcripts):
                try:
                    case = as_sent(db, stored, transcripts[stored.id], config)
                    fits = _asks_for_model(stored, experiment) and writer.fits(case, experiment)
                except UserError:
                    sample.incomplete += 1
                    continue
                sample.unmatched += not fits
                if fits:
                    sample.requests.append(ReplayRequest(stored.id, stored.user, case.as_record(), *stored[-2:]))
                if len(sample.requests) == size:
                    return sample
    return sample
