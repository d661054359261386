"""Where an experiment stands, why, and what to do next, in words for someone who has never seen its config.

Every sentence follows from the result as it is now. Commands and config keys appear only in `how`, the small print.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult, Verdict
from splitvane.analysis.probes.pairs import PairedResult
from splitvane.hub.dashboard.comparing import comparisons

Stage = Literal["replay", "shadow", "live", "decided", "archived"]
STAGES: tuple[Stage, ...] = get_args(Stage)

_LOOKS: dict[Verdict, tuple[str, str]] = {
    "ship": ("good", "check"),
    "roll_back": ("bad", "back"),
    "keep_running": ("busy", "clock"),
    "no_difference": ("plain", "equal"),
    "invalid": ("warn", "warning"),
}


@dataclass(frozen=True)
class Status:
    stage: Stage
    tone: str
    symbol: str
    headline: str
    """A few words, a colon, and the rest of the sentence."""
    why: str = ""
    """The evidence, where the headline does not give it."""
    next_step: str = ""
    how: str = ""
    urged: str | None = None
    """The control that the next step needs."""
    losing: tuple[tuple[str, Stage], ...] = ()
    """The challengers whose pairs the next step is to read, each with the source of those."""
    is_waiting: bool = False
    """More users are arriving, and a verdict needs them."""


def status_of(name: str, result: ExperimentResult, *, is_archived: bool = False) -> Status:
    if result.closed_at:
        return _closed(name, result, is_archived)
    if result.state == "paused":
        return _paused(name, result)
    return _live(result) if _stage(result) == "live" else _before_live(name, result)


def stages_passed(result: ExperimentResult) -> set[Stage]:
    """Any may have been left out."""
    passed: dict[Stage, object] = {
        "replay": any(each.pairs for each in _paired(result, "replay").values()),
        "shadow": any(each.pairs for each in _paired(result, "shadow").values()),
        "live": _has_users(result),
        "decided": result.state in ("promoted", "rolled_back"),
    }
    return {stage for stage, done in passed.items() if done}


def _has_users(result: ExperimentResult) -> bool:
    return any(arm.users for arm in result.arms.values())


def _challengers(result: ExperimentResult) -> list[str]:
    return [name for name in result.arms if name != result.control]


def _paired(result: ExperimentResult, stage: Stage) -> dict[str, PairedResult]:
    found = {name: arm.shadow if stage == "shadow" else arm.replay for name, arm in result.arms.items()}
    return {name: paired for name, paired in found.items() if paired}


def _stage(result: ExperimentResult) -> Stage:
    """Of a run that is open."""
    if result.traffic or _has_users(result):
        return "live"
    return "shadow" if _paired(result, "shadow") else "replay"


def _before_live(name: str, result: ExperimentResult) -> Status:
    stage, challengers = _stage(result), wording.listing(_challengers(result)) or "a change"
    unseen = f"no user gets {wording.listing(_challengers(result), 'or') or challengers} yet"
    headline = f"In shadow: {unseen}, and answers are compared unseen." if stage == "shadow" else f"Not live: {unseen}."
    # A shadow that has only just begun does not outweigh what the replay found.
    replays = {arm: paired for arm, paired in _paired(result, "replay").items() if paired.pairs}
    found = dict(replays)
    for arm, paired in _paired(result, "shadow").items():
        if paired.pairs and (arm not in found or paired.finding != "too_little_data"):
            found[arm] = paired
    status = Status(stage, "busy", "clock", headline, " ".join(paired.summary for paired in found.values()))
    if worse := [arm for arm, paired in found.items() if paired.finding == "worse"]:
        step = f"Read the answers on which {wording.listing(worse)} lost, and improve it before any user gets it."
        losing = tuple((arm, "replay" if found[arm] is replays.get(arm) else stage) for arm in worse)
        return replace(status, tone="bad", symbol="down", next_step=step, losing=losing)
    if any(paired.finding != "too_little_data" for paired in found.values()):
        step = "Ramp up to a share of users. Only their feedback can show that it is worth shipping."
        return replace(status, tone="good", symbol="up", next_step=step, urged="ramp")
    if stage == "shadow":
        return replace(status, next_step="Wait for more requests to be answered both ways.")
    return replace(
        status,
        next_step=f"Try {challengers} on {'more ' * bool(found)}past requests, or ramp up to a share of users.",
        how=f"For past requests, run `splitvane replay {name}`. For live ones, set `shadow = 0.2` in the config.",
    )


def _live(result: ExperimentResult) -> Status:
    status, control = Status("live", *_LOOKS[result.verdict], result.reason), result.control
    match result.verdict:
        case "ship" if result.harmed_group or comparisons(result)[0].harms:
            step = f"Read where {result.winner} does worse, below. If that loss is acceptable, promote it."
            return replace(status, next_step=step)
        case "ship":
            return replace(status, next_step=f"Promote {result.winner}, so that everyone gets it.", urged="promote")
        case "roll_back":
            is_served = result.traffic and result.harmful and not result.serving
            why = f"as users still get {wording.listing(result.harmful)}" if is_served else "to end the run"
            return replace(status, next_step=f"Roll back, {why}.", urged="rollback")
        case "no_difference":
            step = f"End the run: roll back to keep {control}, or promote a change that you prefer on cost or speed."
            return replace(status, next_step=step)
        case "invalid":
            step = "Have an engineer find where users are lost or added. Then roll back, and start a new run."
            return replace(status, next_step=step)
    if not result.traffic:
        headline = f"On hold: the share of users is 0%, so everyone gets {control} and no evidence arrives."
        step = "Ramp up again to go on."
        return Status("live", "warn", "pause", headline, _so_far(result), step, urged="ramp")
    if not _has_users(result):
        how = "Requests must pass through the proxy, and name their user in the header `X-Splitvane-User`."
        return replace(status, next_step="Wait for the first users.", how=how, is_waiting=True)
    step = "Let it run, and check the warnings." if result.warnings else "Let it run."
    if not any(arm.metrics[result.goal].count for arm in result.arms.values()):
        step = f"Let it run, and check that data on {wording.label(result.goal)} starts to arrive. There is none yet."
    return replace(status, next_step=step, is_waiting=True)


def _so_far(result: ExperimentResult) -> str:
    """The evidence of a run that is held, without the advice to keep running."""
    if result.verdict != "keep_running":
        return result.reason
    clauses = (result.arms[arm].reason.partition(": ")[2] for arm in _challengers(result))
    return f"No verdict yet: {' Also, '.join(clauses)}"


def _paused(name: str, result: ExperimentResult) -> Status:
    headline = f"Paused: everyone gets {result.control}, and the results so far are kept."
    why = _so_far(result) if _has_users(result) else _before_live(name, result).why
    status = Status(_stage(result), "warn", "pause", headline, why)
    if result.verdict != "keep_running":
        decided = _live(result)
        return replace(status, next_step=decided.next_step, urged=decided.urged)
    share = f" with {wording.share(result.traffic)} of users" if result.traffic else ""
    action = "Ramp up and resume" if _has_users(result) and not result.traffic else "Resume"
    step = f"{action} to go on{share}, or roll back to end the run."
    return replace(status, next_step=step, urged="resume")


def _closed(name: str, result: ExperimentResult, is_archived: bool) -> Status:
    stage: Stage = "archived" if is_archived else "decided"
    arm, lead = result.serving, result.state.replace("_", " ").capitalize()
    if arm is None:
        is_neutral = result.verdict == "keep_running" or (result.verdict == "ship" and result.chosen != result.winner)
        tone, symbol = ("plain", "info") if is_neutral else _LOOKS[result.verdict]
        endings = {
            "promoted": f"{result.chosen} was promoted",
            "rolled_back": f"it was rolled back to {result.control}",
        }
        ending = endings.get(result.state, "it ended with no arm chosen")
        headline = f"{'Archived' if is_archived else 'Closed'}: {ending}."
        tone, symbol = ("bad", "warning") if result.chosen in result.harmful else (tone, symbol)
        return Status(stage, tone, symbol, headline, result.reason)
    status = Status(stage, "plain", "back", f"{lead}: everyone gets {arm}.", result.reason)
    remove = f"Take `[experiments.{name}]` out of the config. This page stays, as its record."
    if arm in result.harmful:
        headline = f"{lead}: everyone gets {arm}, which is proven to do harm."
        step = f"Roll back, so that everyone gets {result.control} again."
        return replace(status, tone="bad", symbol="warning", headline=headline, next_step=step, urged="rollback")
    if arm == result.control:
        return replace(
            status, next_step="Improve the change and start a new run, or archive the experiment.", how=remove
        )
    step = f"Make the change of {arm} in your app, and then archive the experiment."
    tone, symbol = ("good", "check") if arm == result.winner else ("busy", "check")
    return replace(status, tone=tone, symbol=symbol, next_step=step, how=remove)
