"""What applying a scorer to stored transcripts would take."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import msgspec

from splitvane.config.scorers import JudgeConfig, ScorerConfig
from splitvane.hub.scoring.worker import BYTES_PER_SCORER, PAST_BUDGET_SHARE
from splitvane.records import Billing, Exchange
from splitvane.scorers import registry
from splitvane.scorers.contract import MAX_TRANSCRIPT_BYTES
from splitvane.scorers.judge import prompt
from splitvane.store import score_queue
from splitvane.store.database import Connection
from splitvane.store.scoring_history import load
from splitvane.transcript import Transcript

EXAMPLES = 50
CHARS_PER_TOKEN = 3.5
GRADE_TOKENS = 250


class Cost(msgspec.Struct, frozen=True):
    """One scorer's share of a rescoring."""

    scorer: str
    version: str
    exchanges: int
    judge_calls: int = 0
    usd: float | None = 0.0
    """An estimate from the length of the transcripts. None where a model's price is unknown."""
    days: int = 1
    """The fewest UTC days over which the judge's daily caps spread it."""


def _usd_each(
    db: Connection, table: JudgeConfig, examples: Sequence[str], price: Callable[[Exchange], float | None], now: float
) -> float | None:
    loaded = load(db, examples, BYTES_PER_SCORER, MAX_TRANSCRIPT_BYTES).values()
    transcripts = [each.transcript or Transcript() for each in loaded]
    chars = fmean(len(prompt.record(each, table.rubric, table.max_context_chars)) for each in transcripts)
    tokens = round((chars + len(prompt.instructions(table.rubric))) / CHARS_PER_TOKEN)
    calls = (
        Exchange(
            "",
            now,
            model=each.model,
            input_tokens=tokens,
            output_tokens=GRADE_TOKENS,
            billing=Billing(each.base_url or ""),
        )
        for each in table.polled
    )
    prices = [usd for call in calls if (usd := price(call)) is not None]
    return sum(prices) if len(prices) == len(table.polled) else None


def estimate(
    db: Connection,
    name: str,
    tables: dict[str, ScorerConfig],
    since: float,
    price: Callable[[Exchange], float | None],
    now: float,
) -> Cost:
    table, version = tables[name], registry.version(name, tables)
    lacking = score_queue.lacking(db, name, since, EXAMPLES)
    if not isinstance(table, JudgeConfig) or not lacking.exchanges:
        # A rule leaves no result for a step that passed, so only its answers tell what is left to do.
        return Cost(name, version, lacking.answers if table.kind in registry.RULES else lacking.exchanges)
    calls, each = lacking.exchanges * len(table.polled), _usd_each(db, table, lacking.examples, price, now)
    usd = None if each is None else each * lacking.exchanges
    budgets = max(calls / table.calls_per_day, (usd or 0) / table.usd_per_day)
    return Cost(name, version, lacking.exchanges, calls, usd, math.ceil(budgets / PAST_BUDGET_SHARE))
