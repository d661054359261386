"""Likely mistakes in the set-up, each with what to do about it. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from splitvane.analysis import wording
from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.report import Notice, Report
from splitvane.clock import DAY, HOUR
from splitvane.config.root import Config
from splitvane.records import ADOPTED, EVENTS
from splitvane.store.traffic import Recent

RECENT = 500
"""A mistake that none of the last so many exchanges shows has been mended."""
_FAILING_OF = 20
_ENOUGH_REQUESTS = 3
_ENOUGH_USERS = 60

MONITOR_FAILING = Notice(
    "monitor_failing", "The monitor failed, so alerts are as they were at its last success. Read the hub's log."
)

_ADVICE = {
    "unparsed": "They are in no comparison. Check that they are JSON in the form that their path implies.",
    "unsupported": "They are in no comparison. Use one of the APIs that it reads, or add an [agents] table for them.",
    "unsigned": 'Install "splitvane[aws]" and give the proxy AWS credentials, or use a Bedrock API key.',
    "too_large": "The limit is {request_limit}, after decompression.",
    "websocket": "Use HTTP for the calls that should take part.",
    "transcripts_dropped": "Keep the hub running, or raise journal.max_megabytes.",
    "exchanges_dropped": "Keep the hub running, or raise journal.max_megabytes.",
    "records_invalid": "Check the clock of each replica.",
    "overloaded": "Add workers, or raise http.memory_mb.",
    "batches_lost": "Results lack the exchanges and feedback in them. A restore, a lost store or damage does this.",
    "journal_damaged": "Check the disk of each replica.",
    "store_damaged": "Check the hub's disk. The damaged file is `store.damaged`, in the data folder.",
    "rows_lost": "This is the most that it can be. Results lack them, unless you restore a backup.",
    "texts_damaged": "Their exchanges still count, unscored.",
    "store_replaced": "Results lack all that came before, unless you restore a backup.",
    "store_behind": "Results lack what was stored in between. Rollbacks and pauses still stand.",
}

CountHistory = dict[int, dict[str, int]]
"""By hour since the epoch, the totals as that hour left them."""


def totals(report: Report) -> dict[str, int]:
    """Of all that a notice counts, over the store's life."""
    feedback = {"unmatched_feedback": report.feedback.unmatched, "ambiguous_feedback": report.feedback.ambiguous}
    return {name: count for name, count in (feedback | {n: report.events.get(n, 0) for n in _ADVICE}).items() if count}


def advance(history: CountHistory, counts: dict[str, int], now: float) -> tuple[CountHistory, Counter[str]]:
    """The history with the present totals in it, and how far they have grown in the last day."""
    first = max((hour for hour in history if hour < (now - DAY) // HOUR), default=0)
    kept = {hour: each for hour, each in history.items() if hour >= first}
    if not kept or kept[max(kept)] != counts:
        kept[int(now // HOUR)] = counts
    return kept, Counter(counts) - Counter(kept.get(first, {}))


def notices(
    report: Report,
    requests_seen: Mapping[str, int],
    recent: Sequence[Recent],
    last_day: Mapping[str, int],
    config: Config,
    config_problem: str | None,
) -> tuple[Notice, ...]:
    """`requests_seen` is the number of exchanges of any kind since each run began."""
    found = [Notice("config", config_problem)] if config_problem else []
    found += _of_upstream(recent[:_FAILING_OF])
    all_named = all(each.has_user for each in recent)
    for name, result in report.experiments.items():
        own = list(_of_unapplied(name, result, recent))
        if result.state == "running":
            own += _of_experiment(name, result, requests_seen.get(result.run, 0), all_named)
        found += (Notice(each.name, each.message, name) for each in own)
    if count := last_day.get("unmatched_feedback"):
        advice = "It counts once its exchange arrives. If none does, check the ids and task names that you send."
        found.append(
            Notice("unmatched_feedback", f"Feedback that matches nothing: {count:,} in the last day. {advice}")
        )
    if count := last_day.get("ambiguous_feedback"):
        advice = (
            "Its task or reply id is shared, so it is not counted. Send `user` beside `task`, or use X-Splitvane-Id."
        )
        found.append(Notice("ambiguous_feedback", f"Ambiguous feedback: {count:,} in the last day. {advice}"))
    for name, scorer in report.scorers.items():
        if scorer.failing:
            message = f"The scorer {name} is failing ({scorer.failing}). Check its settings under [scorers.{name}]."
            found.append(Notice("scorer_failing", message))
    for event, advice in _ADVICE.items():
        if count := last_day.get(event):
            what, advice = EVENTS[event], advice.format(request_limit=config.http.request_limit_text)
            found.append(Notice(event, f"{what[0].upper()}{what[1:]}: {count:,} in the last day. {advice}"))
    return tuple(found)


def _of_upstream(latest: Sequence[Recent]) -> Iterator[Notice]:
    failed = Counter(each.status for each in latest if each.result == "upstream_error")
    if failed.total() >= _ENOUGH_REQUESTS and failed.total() > len(latest) / 2:
        status = failed.most_common(1)[0][0]
        yield Notice(
            "upstream_failing",
            f"{failed.total()} of the last {len(latest)} requests failed upstream"
            f"{f', most often with status {status}' if status else ''}. Check `upstream`, the key and the model.",
        )


def _of_unapplied(name: str, result: ExperimentResult, recent: Sequence[Recent]) -> Iterator[Notice]:
    reasons = [(each.unapplied or {}).get(result.run) for each in recent]
    if result.state == "promoted":
        # Newest first. A request that still needed the change ends the count.
        latest = [
            reason
            for reason, each in zip(reasons, recent, strict=True)
            if reason == ADOPTED or name in each.experiments
        ]
        if len(latest) >= _ENOUGH_REQUESTS and set(latest[:_FAILING_OF]) == {ADOPTED}:
            yield Notice(
                "adopted", f"Your app now makes the change of {name} itself, so the experiment can be removed."
            )
    elif result.state == "running":
        for reason, count in Counter(filter(None, reasons)).most_common(2):
            yield Notice(
                "template_misfit",
                f"{count:,} of the last {len(recent):,} requests have a prompt that does not fit the old template of "
                f"{name}, so they are in no arm: {reason}. Correct the template or, if these calls have a prompt "
                "of their own, leave them out with `match`.",
            )


def _of_experiment(name: str, result: ExperimentResult, requests_seen: int, all_named: bool) -> Iterator[Notice]:
    arms = result.arms.values()
    matched = sum(arm.exchanges for arm in arms) + sum(result.outside.values())
    if not matched and requests_seen >= _ENOUGH_REQUESTS:
        yield Notice(
            "no_match",
            f"{name} matched none of the {requests_seen:,} requests since its run began. Check its `match`, and that "
            "every passage to swap is in the prompt, to the letter.",
        )
    if (anonymous := result.outside.get("no_user")) and not all_named:
        yield Notice(
            "no_user",
            f"{anonymous:,} of {matched:,} requests in {name} named no user, so they got {result.control} and are not "
            "compared. Send the header X-Splitvane-User.",
        )
    goal = result.metrics.get(result.goal)
    silent = not any(result.goal in arm.metrics and arm.metrics[result.goal].count for arm in arms)
    if goal and goal.source == "people" and silent and sum(arm.users for arm in arms) >= _ENOUGH_USERS:
        yield Notice("no_feedback", f"{name} has users but no {result.goal} yet. Post it to /splitvane/feedback.")


def outdated(report: Report) -> Notice:
    """For a reader who asked for a fresh report, and gets this one."""
    return Notice(
        "report_outdated",
        f"This report is from {wording.moment(report.generated_at)}, as the hub is busy recounting or rewriting its "
        "store. Ask again in a few minutes for a newer one.",
    )
