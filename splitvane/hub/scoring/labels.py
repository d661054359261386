"""People's labels, the queue in which they give them, and the calibration of judges against them."""

from collections import defaultdict
from typing import Annotated

import msgspec
from aiohttp import web
from pydantic import Field, StrictBool, StrictFloat, StringConstraints

from splitvane.analysis.calibration.agreement import UnlabelledScores
from splitvane.analysis.calibration.judges import Calibration, Labelled, LabelScale, Sample, calibrate
from splitvane.config.root import Config
from splitvane.config.rubrics import Rubric
from splitvane.config.scorers import JudgeConfig
from splitvane.errors import NotFoundError, UserError, choices
from splitvane.hub.api.web import Body, route
from splitvane.hub.context import Hub
from splitvane.plan import Experiment
from splitvane.scorers import registry
from splitvane.store import labels
from splitvane.store.database import Connection
from splitvane.store.labels import Label
from splitvane.store.scoring_history import whole_transcripts
from splitvane.transcript import Transcript

MAX_LABELS = 100_000
MAX_RATER_CHARS = 100


class GivenLabel(Body):
    id: str
    """The exchange."""
    rater: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_RATER_CHARS)]
    score: StrictBool | StrictFloat | None
    """On the rubric's scale, from 1; true is the best and false the worst. Null withdraws a label, or passes over an
    answer that cannot be judged."""


class LabelsRequest(Body):
    scorer: str | None = None
    """The judge whose rubric the raters followed. It may be left out where there is only one."""
    labels: list[GivenLabel] = Field(min_length=1, max_length=MAX_LABELS)


class Stored(msgspec.Struct, frozen=True):
    stored: int
    unknown: list[str]
    """Ids of no stored exchange. Their labels were not kept."""


class LabelItem(msgspec.Struct, frozen=True):
    id: str
    transcript: Transcript
    """Without the system prompt or the tools on offer, which could reveal the arm."""


class Queue(msgspec.Struct, frozen=True):
    scorer: str
    rubric: Rubric
    labelled: int
    """By this rater."""
    item: LabelItem | None


def judges(config: Config) -> list[str]:
    return [name for name, table in config.scorers.items() if isinstance(table, JudgeConfig)]


def _judge(config: Config, name: str | None) -> tuple[str, Rubric]:
    names = judges(config)
    if not names:
        raise NotFoundError('The config has no judge. Add a [scorers.NAME] table with kind = "judge".')
    if not name and len(names) > 1:
        raise UserError(f"There are several judges, so name one as the scorer. {choices('', names)}")
    table = config.scorers.get(name := name or names[0])
    if not isinstance(table, JudgeConfig):
        raise NotFoundError(f'There is no judge "{name}". {choices(name, names)}')
    return name, table.rubric


def _rater(name: str) -> str:
    """One person, however they capitalise or space their name today."""
    if not 0 < len(name.strip()) <= MAX_RATER_CHARS:
        raise UserError(f"rater is required, in up to {MAX_RATER_CHARS} characters. Give your name.")
    return " ".join(name.casefold().split())


def _next_item(db: Connection, scorer: str, version: str, rater: str) -> tuple[int, LabelItem | None]:
    item = None
    if exchange_id := labels.next_to_label(db, scorer, version, rater):
        whole = whole_transcripts(db, [exchange_id])[exchange_id]
        item = LabelItem(
            exchange_id, msgspec.structs.replace(whole, prompt="", caller_prompt=None, tools=(), tool_changes=())
        )
    return labels.count(db, scorer, rater), item


async def queue(hub: Hub, scorer: str | None, rater: str) -> Queue:
    """This rater's next answer: in random order, one a user, and without its arm or the judge's score."""
    name, rubric = _judge(hub.config, scorer)
    version = registry.version(name, hub.config.scorers)
    return Queue(name, rubric, *await hub.store.read(_next_item, name, version, _rater(rater)))


async def store_labels(hub: Hub, given: LabelsRequest) -> Stored:
    name, rubric = _judge(hub.config, given.scorer)
    scale = LabelScale(1, rubric.scale)
    new = []
    for number, label in enumerate(given.labels):
        value = label.score if label.score is None or isinstance(label.score, bool) else scale.unit(label.score)
        if value is not None and not 0 <= value <= 1:
            raise UserError(
                f"labels.{number}.score, for {label.id[:64]}, is {label.score:g}, but the rubric of {name} runs from "
                f"1 to {rubric.scale}. Nothing was stored."
            )
        new.append(Label(label.id, _rater(label.rater), None if value is None else float(value)))
    unknown = await hub.store.write(labels.add, name, new, hub.now())
    lost = set(unknown)
    return Stored(sum(label.exchange_id not in lost for label in new), unknown)


def _calibration(db: Connection, scorer: str, version: str, top: int, experiments: list[Experiment]) -> Calibration:
    def on_scale(value: float) -> float:
        return round(1 + value * (top - 1), 9)

    found = labels.labelled(db, scorer, version)
    items = [
        Labelled(
            dict(zip(each.raters, map(on_scale, each.values), strict=True)),
            None if each.judge is None else on_scale(each.judge),
            each.answer_chars,
        )
        for each in found
    ]
    by_user = defaultdict[tuple[str, str], dict[int, Labelled]](dict)
    units = {experiment.run: list[int]() for experiment in experiments if found}
    for each, item in zip(found, items, strict=True):
        for run in units.keys() & each.runs.keys() if item.judge is not None else ():
            by_user[run, each.runs[run]].setdefault(each.unit, item)
            units[run].append(each.unit)
    others = {
        place: UnlabelledScores(size, on_scale(mean), variance * (top - 1) ** 2)
        for place, (size, mean, variance) in labels.unlabelled(db, scorer, version, units).items()
    }
    samples = {
        each.name: {
            arm: Sample([*by_user[each.run, arm].values()], others.get((each.run, arm), UnlabelledScores()))
            for arm in sorted((arm.name for arm in each.arms), key=lambda name: name != each.control)
        }
        for each in experiments
        if found
    }
    return calibrate(items, LabelScale(1, top), samples)


async def calibration(hub: Hub, scorer: str | None) -> Calibration:
    """The judge's current version against all labels, and each experiment's latest run corrected by them."""
    name, rubric = _judge(hub.config, scorer)
    version = registry.version(name, hub.config.scorers)
    return await hub.store.read(_calibration, name, version, rubric.scale, list(hub.control.plan.experiments))


_JUDGE = {"scorer": "The judge. It may be left out where there is only one."}


@route("GET /api/labels/next", query=_JUDGE | {"rater": "Who is labelling. Required."})
async def get_next(hub: Hub, request: web.Request) -> Queue:
    """The next answer for a rater to label, with the rubric."""
    return await queue(hub, request.query.get("scorer"), request.query.get("rater", ""))


@route("POST /api/labels")
async def post_labels(hub: Hub, body: LabelsRequest) -> Stored:
    """Store people's scores of exchanges, on a judge's rubric."""
    return await store_labels(hub, body)


@route("GET /api/calibration", query=_JUDGE)
async def get_calibration(hub: Hub, request: web.Request) -> Calibration:
    """How far a judge agrees with people, and the difference between arms as corrected by their labels."""
    return await calibration(hub, request.query.get("scorer"))
