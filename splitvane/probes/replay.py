"""Answers a sample of stored requests with every arm, and compares the answers pair by pair."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from splitvane.analysis.probes.pairs import Pair, PairedResult, UserPair, compare_pairs
from splitvane.analysis.probes.results import Unknown
from splitvane.analysis.wording import count, listing
from splitvane.clock import DAY
from splitvane.config.experiments import digest
from splitvane.config.probes import ProbesConfig
from splitvane.config.root import Config
from splitvane.config.scorers import JudgeConfig
from splitvane.errors import UserError
from splitvane.http_client import client_session
from splitvane.plan import Arm, Experiment
from splitvane.pricing import Prices
from splitvane.probes.calls import Caller
from splitvane.probes.cases import Case
from splitvane.probes.pairs import ArmAttempt, PairScorer, active_scorers, choosing_judge, measured
from splitvane.probes.requests import RequestWriter
from splitvane.probes.samples import ReplayRequest
from splitvane.protocols.agent import AgentApi
from splitvane.protocols.repeats import can_repeat, reply_only
from splitvane.records import Billing, Exchange
from splitvane.scorers.runner import ScorerRunner
from splitvane.store.pairs import PairTexts

RESUME_SECONDS = DAY
MOST_FAILED = 0.2
"""With a greater share of requests unfinished, a replay that shows no harm is incomplete."""
_CHARS_PER_TOKEN = 4
_JUDGE_TOKENS = (500, 200)
"""A guess at a judge's instructions, and at its reply."""


class ReplayedPair(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    """The stored exchange."""
    comparison: str
    figures: Pair
    texts: PairTexts | None = None


class ReplayCost(msgspec.Struct, frozen=True):
    requests: int
    resumed: int
    """Of those, the ones that an earlier run has answered."""
    calls: int
    judge_calls: int
    usd: float
    """An estimate for the calls that can be priced."""
    unpriced: tuple[str, ...]
    """Models with no known price."""


class ReplayReport(msgspec.Struct, frozen=True):
    experiment: str
    control: str
    exit_status: int
    reason: str
    cost: ReplayCost
    arms: dict[str, PairedResult]
    problems: dict[str, int]
    """Why calls failed, and how many."""


class _Answered(NamedTuple):
    pairs: list[ReplayedPair]
    whole: bool


class Replay:
    """Finished requests are noted in a file, so that a run can resume. It holds figures, and no text and no user."""

    def __init__(self, config: Config, settings: ProbesConfig, experiment: Experiment, *, fresh: bool = False) -> None:
        self._config, self._settings, self.experiment = config, settings, experiment
        self._control = experiment.arm(experiment.control)
        self.challengers = experiment.mirrored
        if not self.challengers:
            raise UserError(
                f"{experiment.name} has no challenger that splitvane can answer as: each is made in the app."
            )
        self._writer, self._prices = RequestWriter(config, settings), Prices(config.prices)
        self._scorers, self._judge = active_scorers(config.scorers), choosing_judge(config)
        asked = settings.model_dump(mode="json", include={"api", "path", "model", "body", "headers", "seed"})
        setup = digest([experiment.salt, experiment.control, config.upstream, asked, self._scorers, self._judge])
        self._file = config.data / "replays" / f"{experiment.name}-{setup}.jsonl"
        self.done: dict[str, list[ReplayedPair]] = {}
        self._problems = Counter[str]()
        with suppress(OSError):
            for path in self._file.parent.iterdir():
                if (fresh and path == self._file) or path.stat().st_mtime < time.time() - RESUME_SECONDS:
                    path.unlink()
            self.done = {pairs[0].id: pairs for pairs in _read(self._file)}

    def _case(self, request: ReplayRequest) -> Case:
        return Case.model_validate(request.case).without(["model"] if self._settings.model else [])

    def can_repeat(self, request: ReplayRequest) -> bool:
        """Whether no arm's form of it could do more than answer."""
        forms = ((self._writer.request(self._case(request)), arm) for arm in (self._control, *self.challengers))
        return all(can_repeat(form.api, form.apply([arm.change])) for form, arm in forms)

    def cost(self, requests: Sequence[ReplayRequest]) -> ReplayCost:
        """From the tokens that each request took when it was served, with nothing cached."""
        left = [request for request in requests if request.id not in self.done]
        arms, calls = (self._control, *self.challengers), list[Exchange]()
        for request in left:
            case, read, written = self._case(request), request.input_tokens, request.output_tokens
            for arm in arms:
                form = self._writer.request(case)
                added = (len(form.encode()) - len(form.apply([arm.change]))) // -_CHARS_PER_TOKEN
                url = arm.change.upstream.url if arm.change.upstream else self._config.upstream
                calls.append(_call(form.model, url, read and max(read + added, 0), written))
            for name in self._scorers:
                if isinstance(table := self._config.scorers[name], JudgeConfig):
                    shown = min((read or 0) + (written or 0), table.max_context_chars // _CHARS_PER_TOKEN)
                    each = [
                        _call(m.model, m.base_url, shown + _JUDGE_TOKENS[0], _JUDGE_TOKENS[1]) for m in table.polled
                    ]
                    calls += each * (len(arms) + 2 * len(self.challengers) * (name == self._judge))
        prices = [(call.model or "the upstream's own", self._prices(call)) for call in calls]
        return ReplayCost(
            requests=len(requests),
            resumed=len(requests) - len(left),
            calls=len(left) * len(arms),
            judge_calls=len(calls) - len(left) * len(arms),
            usd=sum(usd or 0.0 for _, usd in prices),
            unpriced=tuple(sorted({model for model, usd in prices if usd is None})),
        )

    async def run(
        self,
        requests: Sequence[ReplayRequest],
        advance: Callable[[], None],
        publish: Callable[[list[ReplayedPair]], Awaitable[None]],
    ) -> ReplayReport:
        """`publish` is given each request's pairs as they are made, and those of an earlier run without their text."""
        config, cost, upstream = self._config, self.cost(requests), self._config.planned().upstream
        answered = {each.id: _Answered(self.done[each.id], True) for each in requests if each.id in self.done}
        await publish([pair for each in answered.values() for pair in each.pairs])

        async def work(queue: Iterator[ReplayRequest]) -> None:
            for request in queue:
                answered[request.id] = found = await self._answer(request, callers, runner)
                if found.whole:
                    _append(self._file, [replace(pair, texts=None) for pair in found.pairs])
                await publish(found.pairs)
                advance()

        async with (
            client_session(config.http, self._settings.timeout_seconds) as session,
            ScorerRunner(config.scorers, self._prices, retry=True) as runner,
        ):
            arms = (self._control, *self.challengers)
            callers = {arm.name: Caller(session, self._writer, upstream, self.experiment.name, arm) for arm in arms}
            queue = iter([request for request in requests if request.id not in answered])
            workers = [asyncio.create_task(work(queue)) for _ in range(self._settings.concurrency)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
        return self._report(requests, answered, cost)

    async def _answer(self, request: ReplayRequest, callers: dict[str, Caller], runner: ScorerRunner) -> _Answered:
        case, scorer = self._case(request), PairScorer(runner, self._scorers, self._judge)
        is_agent, attempts = isinstance(self._writer.api(case), AgentApi), dict[str, ArmAttempt]()
        # The order varies, since the later call may find the provider's cache warm.
        for name in sorted(callers, key=lambda name: digest([request.id, name])):
            reply = await callers[name].ask(case)
            if isinstance(reply, Unknown):
                self._problems[f"{name}: {reply.problem}"] += 1
                attempts[name] = ArmAttempt({"errors": 1.0})
            elif record := reply.record:
                record.cost_usd = self._prices(record) if record.cost_usd is None else record.cost_usd
                attempts[name] = await scorer.scored(ArmAttempt(measured(asdict(record)), reply.transcript))
        pairs, baseline = [], attempts[self._control.name]
        for arm in self.challengers:
            figures = await scorer.pair(baseline, attempts[arm.name], is_agent=is_agent)
            sides = (attempts[arm.name].transcript, baseline.transcript)
            texts = PairTexts(*(side and reply_only(side, is_agent=is_agent) for side in sides))
            pairs.append(ReplayedPair(request.id, self.experiment.comparison("replay", arm), figures, texts))
        if scorer.failures:
            self._problems["A scorer or judge gave no result. Run `splitvane score` on an answer to see why."] += 1
        return _Answered(pairs, not scorer.failures and all(attempt.transcript for attempt in attempts.values()))

    def _compare(self, arm: Arm, rows: Sequence[UserPair]) -> PairedResult:
        table, names = self._config.experiments[self.experiment.name], (self._control.name, arm.name)
        return compare_pairs(rows, self._scorers, names, alpha=table.alpha / len(self.challengers), rho=table.rho)

    def _report(self, requests: Sequence[ReplayRequest], found: dict[str, _Answered], cost: ReplayCost) -> ReplayReport:
        arms = {
            arm.name: self._compare(
                arm, [UserPair(each.user, found[each.id].pairs[place].figures) for each in requests]
            )
            for place, arm in enumerate(self.challengers)
        }
        unfinished = sum(not each.whole for each in found.values())
        if worse := [name for name, result in arms.items() if result.finding == "worse"]:
            status, reason = 1, f"Failed: {listing(worse)} did worse than {self._control.name}."
        elif unfinished > MOST_FAILED * len(requests):
            status = 2
            reason = (
                f"Incomplete: {unfinished:,} of {count(len(requests), 'request')} met a failure. Fix it, and resume."
            )
        elif any(result.finding == "too_little_data" for result in arms.values()):
            status, reason = 2, "Incomplete: there is too little to compare."
        else:
            status = 0
            reason = (
                f"Passed: no arm is shown to be worse than {self._control.name}. Next, set `shadow`, or ramp it up."
            )
        problems = dict(self._problems.most_common())
        return ReplayReport(self.experiment.name, self._control.name, status, reason, cost, arms, problems)


def _call(model: str | None, url: str | None, read: int | None, written: int | None) -> Exchange:
    return Exchange("", time.time(), model=model, input_tokens=read, output_tokens=written, billing=Billing(url or ""))


def _read(path: Path) -> Iterator[list[ReplayedPair]]:
    for line in path.read_bytes().splitlines():
        # A run that was killed may have left half a line.
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(line, type=list[ReplayedPair])


def _append(path: Path, pairs: list[ReplayedPair]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(pairs))
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error.strerror}), and a replay keeps its progress there."
        ) from None
