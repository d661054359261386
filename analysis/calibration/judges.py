"""How far to trust a judge, from people's labels: the figures, and the same in sentences."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, product
from statistics import fmean, multimode
from typing import NamedTuple

import msgspec

from splitvane.analysis import wording
from splitvane.analysis.calibration import agreement
from splitvane.analysis.calibration.agreement import Estimate, UnlabelledScores
from splitvane.analysis.metrics import Interval, Metric

MIN_LABELS = 30
"""With fewer, a normal interval is not to be trusted."""
_SCORE = Metric("score")


class Labelled(NamedTuple):
    """One answer, with scores on the rubric's own scale."""

    people: Mapping[str, float]
    judge: float | None = None
    chars: float | None = None


class Sample(NamedTuple):
    """One arm: a labelled answer from each of some users, and the judge's scores of the other users."""

    labelled: Sequence[Labelled]
    others: UnlabelledScores


class RaterPair(msgspec.Struct, frozen=True):
    raters: tuple[str, str]
    items: int
    kappa: float | None


class JudgeAgreement(msgspec.Struct, frozen=True):
    """The judge against the raters' majority. Where they tie, each tied score counts in part."""

    items: int
    unscored: int
    agreement: float
    kappa: float | None
    passing: tuple[float, ...]
    """The scores that count as a pass."""
    sensitivity: float | None
    """The share of people's passes that the judge passes."""
    specificity: float | None
    """The share of people's fails that the judge fails."""
    length_bias: float | None
    """What twice the length adds to the judge's score, on 0..1, at the same score from people."""
    length_bias_interval: Interval | None


class CorrectedArm(msgspec.Struct, frozen=True):
    """Means are per user, on 0..1. Differences are this arm less control."""

    labels: int
    users: int
    judge_mean: float | None = None
    mean: float | None = None
    mean_interval: Interval | None = None
    judge_difference: float | None = None
    difference: float | None = None
    interval: Interval | None = None


class Calibration(msgspec.Struct, frozen=True):
    items: int
    raters: int
    shared_items: int
    alpha: dict[str, float]
    """Krippendorff's, among the raters, by level of measurement."""
    rater_pairs: tuple[RaterPair, ...]
    judge: JudgeAgreement | None
    experiments: dict[str, dict[str, CorrectedArm]]
    """By arm, control first."""
    sentences: tuple[str, ...] = ()


class LabelScale(NamedTuple):
    low: float
    high: float

    def unit(self, score: float) -> float:
        return (score - self.low) / (self.high - self.low)


def _rater_pairs(items: Sequence[Labelled]) -> tuple[RaterPair, ...]:
    verdicts = defaultdict[tuple[str, str], Counter[tuple[float, float]]](Counter)
    for item in items:
        for first, second in combinations(sorted(item.people), 2):
            verdicts[first, second][item.people[first], item.people[second]] += 1
    return tuple(RaterPair(pair, both.total(), agreement.kappa(both)) for pair, both in sorted(verdicts.items()))


def _judge(items: Sequence[Labelled], scale: LabelScale, passing: Collection[float]) -> JudgeAgreement | None:
    judged = [(item, item.judge) for item in items if item.judge is not None]
    if not judged:
        return None
    levels = {score for item in items for score in item.people.values()}
    whole_steps = all(level == round(level) for level in levels)
    pairs = defaultdict[tuple[float, float], float](float)
    for item, score in judged:
        majority = multimode(item.people.values())
        # A panel's mean falls between the steps that people can choose, and midway it counts in part for each.
        steps = {float(math.floor(score)), float(math.ceil(score))} if whole_steps else levels
        gap = min(abs(step - score) for step in steps)
        verdicts = [step for step in steps if math.isclose(abs(step - score), gap)]
        for pair in product(majority, verdicts):
            pairs[pair] += 1 / (len(majority) * len(verdicts))
    used = {score for pair in pairs for score in pair}
    passes = set(passing) or {score for score in used | {scale.high} if scale.unit(score) > 0.5}

    def recall(passed: bool) -> float | None:
        cases = {pair: count for pair, count in pairs.items() if (pair[0] in passes) == passed}
        caught = sum(count for (_, verdict), count in cases.items() if (verdict in passes) == passed)
        return caught / sum(cases.values()) if cases else None

    sized = [
        (scale.unit(fmean(item.people.values())), scale.unit(score), item.chars)
        for item, score in judged
        if item.chars is not None
    ]
    bias = agreement.length_bias(*zip(*sized, strict=True)) if len(sized) >= MIN_LABELS else None
    return JudgeAgreement(
        items=len(judged),
        unscored=len(items) - len(judged),
        agreement=sum(count for (label, verdict), count in pairs.items() if label == verdict) / len(judged),
        kappa=agreement.kappa(pairs),
        passing=tuple(sorted(passes)),
        sensitivity=recall(True),
        specificity=recall(False),
        length_bias=min(max(bias.value, -1.0), 1.0) if bias else None,
        length_bias_interval=_within_scale(agreement.interval(bias)) if bias else None,
    )


def _within_scale(ends: Interval) -> Interval:
    return min(max(ends[0], -1.0), 1.0), min(max(ends[1], -1.0), 1.0)


def _means(sample: Sample, scale: LabelScale) -> tuple[CorrectedArm, Estimate | None]:
    both = [(fmean(item.people.values()), item.judge) for item in sample.labelled if item.judge is not None]
    people, judge = [scale.unit(label) for label, _ in both], [scale.unit(score) for _, score in both]
    size, mean, variance = sample.others
    others = UnlabelledScores(size, scale.unit(mean), variance / (scale.high - scale.low) ** 2)
    users = len(both) + size
    judge_mean = (sum(judge) + size * others.mean) / users if users else None
    if len(both) < MIN_LABELS:
        return CorrectedArm(len(both), users, judge_mean), None
    estimate = agreement.corrected_mean(people, judge, others)
    shown = Estimate(min(1.0, max(0.0, estimate.value)), estimate.variance)
    return CorrectedArm(len(both), users, judge_mean, shown.value, agreement.interval(shown, 0, 1)), estimate


def _corrected(arms: Mapping[str, Sample], scale: LabelScale) -> dict[str, CorrectedArm]:
    (control, (base, base_estimate)), *challengers = ((name, _means(arms[name], scale)) for name in arms)
    corrected = {control: base}
    for name, (arm, estimate) in challengers:
        if arm.judge_mean is not None and base.judge_mean is not None:
            arm = msgspec.structs.replace(arm, judge_difference=arm.judge_mean - base.judge_mean)
        if estimate and base_estimate:
            gap = Estimate(estimate.value - base_estimate.value, estimate.variance + base_estimate.variance)
            arm = msgspec.structs.replace(arm, difference=gap.value, interval=agreement.interval(gap, -1, 1))
        corrected[name] = arm
    return corrected


def calibrate(
    items: Sequence[Labelled],
    scale: LabelScale,
    experiments: Mapping[str, Mapping[str, Sample]],
    passing: Collection[float] = (),
) -> Calibration:
    """Each experiment lists control first. By default the scores above the middle of the scale are passes."""
    figures = Calibration(
        items=len(items),
        raters=len({rater for item in items for rater in item.people}),
        shared_items=sum(len(item.people) > 1 for item in items),
        alpha=agreement.alphas(item.people.values() for item in items),
        rater_pairs=_rater_pairs(items),
        judge=_judge(items, scale, passing),
        experiments={name: _corrected(arms, scale) for name, arms in experiments.items()},
    )
    return msgspec.structs.replace(figures, sentences=tuple(_sentences(figures)))


def _sentences(figures: Calibration) -> Iterator[str]:
    if not figures.items:
        yield "No answers are labelled yet."
        return
    yield f"{wording.count(figures.raters, 'rater')} labelled {wording.count(figures.items, 'answer')}."
    if figures.alpha:
        shared = wording.count(figures.shared_items, "answer")
        levels = ", ".join(f"{level} {alpha:.3f}" for level, alpha in figures.alpha.items())
        yield f"On the {shared} that they share, Krippendorff's alpha is: {levels}."
        if figures.alpha["ordinal"] < 0.667:
            yield "That is too little agreement to rely on. Sharpen the rubric before you judge the judge."
    elif figures.shared_items:
        yield "The answers that they share all got the same label, so their agreement cannot be measured."
    else:
        yield "No answer has two raters, so their agreement is unknown."
    if figures.judge:
        yield from _judge_sentences(figures.judge)
    else:
        yield "None of these answers has a score from the judge, so there is nothing to compare."
    for name, arms in figures.experiments.items():
        yield from _arm_sentences(name, arms)


def _judge_sentences(judge: JudgeAgreement) -> Iterator[str]:
    kappa = "undefined" if judge.kappa is None else f"{judge.kappa:.2f}, where 0 is chance and 1 is perfect"
    left_out = f" It left {judge.unscored:,} more unscored." if judge.unscored else ""
    compared = wording.count(judge.items, "answer")
    yield f"The judge agrees with them on {wording.percent(judge.agreement)} of {compared}; kappa is {kappa}.{left_out}"
    passes = " or ".join(f"{score:g}" for score in judge.passing)
    rates = {
        f"passes {wording.percent(judge.sensitivity)} of what people pass (sensitivity)": judge.sensitivity,
        f"fails {wording.percent(judge.specificity)} of what people fail (specificity)": judge.specificity,
    }
    if known := [words for words, rate in rates.items() if rate is not None]:
        yield f"With {passes} as a pass, it {' and '.join(known)}."
    if judge.items < MIN_LABELS:
        yield f"These figures are rough until at least {MIN_LABELS} answers are labelled."
    if ends := judge.length_bias_interval:
        leaning = "favours long answers" if ends[0] > 0 else "favours short answers" if ends[1] < 0 else None
        yield (
            f"{f'It {leaning}' if leaning else 'No bias by length shows'}: at the same score from people, twice the "
            f"length is worth {wording.difference(_SCORE, judge.length_bias)} ({wording.interval(_SCORE, ends)})."
        )


def _arm_sentences(experiment: str, arms: Mapping[str, CorrectedArm]) -> Iterator[str]:
    (control, base), *challengers = arms.items()
    if not challengers and base.mean_interval:
        ends = " to ".join(map(wording.percent, base.mean_interval))
        judged = wording.percent(base.judge_mean)
        yield f"The judge's mean is {judged}. Corrected by the labels, it is {wording.percent(base.mean)} ({ends})."
    for name, arm in challengers:
        opening = f"{experiment}, {name} against {control}:"
        if arm.interval is None:
            have = f"{arm.labels} and {base.labels}"
            yield f"{opening} a correction needs {MIN_LABELS} labelled users an arm, and has {have}."
            continue
        finding = "better" if arm.interval[0] > 0 else "worse" if arm.interval[1] < 0 else "not clearly different"
        yield (
            f"{opening} the judge says {wording.difference(_SCORE, arm.judge_difference)}. Corrected by the labels, it "
            f"is {wording.difference(_SCORE, arm.difference)} ({wording.interval(_SCORE, arm.interval)}): {finding}."
        )
