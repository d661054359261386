"""The stored pairs of replay and shadow: scoring those that wait, their results, and reading and rating them."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from splitvane.analysis.probes.pairs import Pair, PairedResult, UserPair, as_shadow, compare_pairs
from splitvane.clock import DAY
from splitvane.config.experiments import digest
from splitvane.config.root import Config
from splitvane.config.scorers import JudgeConfig
from splitvane.plan import Arm, Experiment, PairSource
from splitvane.probes.pairs import ArmAttempt, PairScorer, active_scorers, choosing_judge, measured
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.repeats import with_reply, without_reply
from splitvane.scorers.runner import ScorerRunner
from splitvane.store import pairs, texts
from splitvane.store.database import Connection, Store
from splitvane.transcript import Transcript

SCORED_AT_ONCE = 16
JUDGE_BUDGET_SHARE = 0.5
"""Shadows use a judge only until this much of its day's budget is gone, which keeps the rest for live answers."""

Choice = Literal["a", "b", "tie"]


class Comparison(NamedTuple):
    """One challenger's pairs from one source."""

    experiment: Experiment
    arm: Arm
    source: PairSource

    @property
    def key(self) -> str:
        return self.experiment.comparison(self.source, self.arm)


class PairReplies(NamedTuple):
    baseline: Transcript
    challenger: Transcript
    is_agent: bool


class ShownPair(msgspec.Struct, frozen=True):
    id: str
    """The exchange whose request both arms answered."""
    figures: Pair
    rating: float | None
    """People's mean choice, from -1 for control to 1 for the challenger."""
    baseline: Transcript | None
    challenger: Transcript | None


class BlindPair(msgspec.Struct, frozen=True):
    """Two answers in an order that says nothing of their arms, with no prompt and no score."""

    id: str
    comparison: str
    conversation: Transcript
    a: Transcript
    b: Transcript


def _replies(db: Connection, exchange_id: str, comparison: str) -> PairReplies | None:
    own, served = pairs.replies(db, exchange_id, comparison), texts.transcripts(db, [exchange_id]).get(exchange_id)
    if not (own and own.challenger and served):
        return None
    is_agent = pairs.protocol(db, exchange_id) not in MODEL_APIS
    served = pairs.without_evidence(db, exchange_id, served) if is_agent else served
    baseline = with_reply(served, own.baseline, is_agent=is_agent) if own.baseline else served
    return PairReplies(baseline, with_reply(served, own.challenger, is_agent=is_agent), is_agent)


async def score_waiting(store: Store, config: Config, runner: ScorerRunner, now: float) -> int:
    """Score some of the shadows that wait, and say how many."""
    scorers = {
        name: version
        for name, version in active_scorers(config.scorers).items()
        if not isinstance(table := config.scorers[name], JudgeConfig)
        or runner.spends[name].today(now).used(table) < JUDGE_BUDGET_SHARE
    }
    judge = choosing_judge(config)
    scorer = PairScorer(runner, scorers, judge if judge in scorers else None)

    async def score(row: Mapping[str, Any]) -> str | None:
        if row["served"] is None:
            return None
        figures = measured(row["served"]), measured(msgspec.json.decode(row["figures"]))
        failed = any(side["errors"] for side in figures)
        replies = None if failed else await store.read(_replies, row["exchange_id"], row["comparison"])
        attempts = map(ArmAttempt, figures, replies[:2] if replies else (None, None))
        baseline, challenger = await asyncio.gather(*map(scorer.scored, attempts))
        pair = await scorer.pair(baseline, challenger, is_agent=bool(replies and replies.is_agent))
        return msgspec.json.encode(pair).decode()

    if waiting := await store.read(pairs.pending, SCORED_AT_ONCE):
        keys = [(row["exchange_id"], row["comparison"]) for row in waiting]
        await store.write(pairs.finish, dict(zip(keys, await asyncio.gather(*map(score, waiting)), strict=True)))
    return len(waiting)


def capped_days(db: Connection, experiments: Mapping[str, Experiment], now: float) -> dict[str, int]:
    """The experiments whose shadows have reached a daily cap, each with the day."""
    spends = {name: pairs.spend(db, name, now) for name in experiments}
    return {
        name: int(now // DAY)
        for name, each in experiments.items()
        if each.shadow and each.shadow.is_spent(spends[name].calls, spends[name].usd)
    }


def _rows(db: Connection, comparison: Comparison) -> dict[str, UserPair]:
    decode = msgspec.json.Decoder(Pair).decode
    return {key: UserPair(user, decode(each), rating) for key, user, each, rating in pairs.scored(db, comparison.key)}


def result(db: Connection, config: Config, comparison: Comparison) -> PairedResult:
    experiment, arm, source = comparison
    table, rows = config.experiments[experiment.name], list(_rows(db, comparison).values())
    alpha, names = table.alpha / len(experiment.mirrored), (experiment.control, arm.name)
    compared = compare_pairs(rows, active_scorers(config.scorers), names, alpha=alpha, rho=table.rho)
    return as_shadow(compared) if source == "shadow" else compared


def listed(
    db: Connection, comparison: Comparison, offset: int, limit: int, outcome: int | None = None
) -> list[ShownPair]:
    """The largest losses first, or only those with this `Pair.outcome`. Pairs whose text is gone come last."""
    rows, readable = _rows(db, comparison), pairs.readable(db, comparison.key)
    shown, wanted = [], (key for key, row in rows.items() if outcome in (None, row.pair.outcome))
    for key in sorted(wanted, key=lambda key: (key not in readable, rows[key].pair.gain))[offset : offset + limit]:
        replies = _replies(db, key, comparison.key)
        shown.append(ShownPair(key, rows[key].pair, rows[key].rating, *(replies[:2] if replies else (None, None))))
    return shown


def challenger_side(secret: bytes, exchange_id: str, comparison: str) -> Choice:
    return "a" if digest([secret, exchange_id, comparison]) < "8" else "b"


def next_to_rate(db: Connection, secret: bytes, comparison: Comparison, rater: str) -> BlindPair | None:
    """A random pair of a user who has none rated, as the correction needs. Identical answers need no rating."""
    key, rows = comparison.key, _rows(db, comparison)
    rated_users = {row.user for row in rows.values() if row.rating is not None}
    offered = (pairs.readable(db, key) & rows.keys()) - pairs.ratings(db, key, rater)
    for exchange_id in sorted(offered, key=lambda each: (digest([rater, rows[each].user]), digest([secret, each]))):
        user, pair, _ = rows[exchange_id]
        if user in rated_users or pair.identical or pair.failed or not (found := _replies(db, exchange_id, key)):
            continue
        sides = (found.challenger, found.baseline)[:: 1 if challenger_side(secret, exchange_id, key) == "a" else -1]
        conversation = without_reply(found.baseline, is_agent=found.is_agent)
        blind = (
            msgspec.structs.replace(each, prompt="", caller_prompt=None, tools=(), tool_changes=())
            for each in (conversation, *sides)
        )
        return BlindPair(exchange_id, key, *blind)
    return None
