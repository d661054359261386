"""Turns scorers' results into stored rows, and back."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from splitvane.analysis.metrics import part_name
from splitvane.scorers.contract import Score, ScoreResult, Severity, Unscored
from splitvane.store import score_queue, scores, texts
from splitvane.store.database import Connection
from splitvane.store.score_queue import QueueItem
from splitvane.store.scores import ScoreRow
from splitvane.transcript import pack


class Finished(NamedTuple):
    item: QueueItem
    version: str
    result: ScoreResult | None
    """None where there is nothing to record."""


def _rows(item: QueueItem, version: str, result: ScoreResult, now: float) -> Iterator[ScoreRow]:
    row = ScoreRow(item.exchange_id, item.scorer, version, item.scorer, None, None, False, None, now)
    if isinstance(result, Unscored):
        yield row._replace(reason=result.reason, failed=result.failed)
        return
    worst = min((finding.severity for finding in result.findings), key=get_args(Severity).index, default=None)
    yield row._replace(value=result.value, severity=worst)
    for part, value in result.parts.items():
        yield row._replace(metric=part_name(item.scorer, part), value=value)


def settle(db: Connection, finished: Sequence[Finished], now: float) -> None:
    """Store these results. Each commits together with its removal from the queue, so none is lost or doubled."""
    released = score_queue.release(db, [each.item.ticket for each in finished])
    final = [(item, version, result) for item, version, result in finished if result and item.ticket in released]
    scores.add(db, [row for each in final for row in _rows(*each, now)])
    # Details quote the conversation, so they take its time and expire with it.
    texts.add(
        db,
        [
            texts.TextRow("score", item.exchange_id, f"{item.scorer}:{version}", item.started_at, pack(result))
            for item, version, result in final
            if isinstance(result, Score) and result != Score(result.value, parts=result.parts)
        ],
    )


def stored(
    db: Connection, exchange_ids: Sequence[str], versions: Mapping[str, str]
) -> dict[str, dict[str, ScoreResult]]:
    """Each exchange's results by scorer: the numbers, without findings or reasoning."""
    found = scores.of_exchanges(db, exchange_ids, versions)
    parts = defaultdict[tuple[str, str], dict[str, float]](dict)
    results: dict[str, dict[str, ScoreResult]] = {exchange_id: {} for exchange_id in exchange_ids}
    for row in found:
        own = parts[row.exchange_id, row.scorer]
        if row.value is None:
            results[row.exchange_id][row.scorer] = Unscored(row.reason or "", row.failed)
        elif row.metric == row.scorer:
            results[row.exchange_id][row.scorer] = Score(row.value, parts=own)
        else:
            own[row.metric.removeprefix(f"{row.scorer}.")] = row.value
    return results
