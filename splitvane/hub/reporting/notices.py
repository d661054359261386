"""Likely mistakes in the set-up, each with what to do about it. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from splitvane.analysis.abtest.results import ExperimentResult
from splitvane.analysis.report import Notice, Report
from splitvane.records import EVENTS
from splitvane.store.aggregates import Recent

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
    "too_large": "The limit is 64 MB after decompression.",
    "websocket": "Use HTTP for the calls that should take part.",
    "transcripts_dropped": "Keep the hub running, or raise journal.max_megabytes.",
    "exchanges_dropped": "Keep the hub running, or raise journal.max_megabytes.",
    "records_invalid": "Check the clock of each replica.",
    "batches_lost": "This follows from restoring a backup, and nothing more needs doing.",
}


def notices(
    report: Report, requests_seen: Mapping[str, int], recent: Sequence[Recent], config_problem: str | None
) -> tuple[Notice, ...]:
    """`requests_seen` is the number of exchanges of any kind since each run began."""
    found = [Notice("config", config_problem)] if config_problem else []
    found += _of_upstream(recent[:_FAILING_OF])
    all_named = all(each.has_user for each in recent)
    for name, result in report.experiments.items():
        if result.state == "running":
            found += _of_experiment(name, result, requests_seen.get(result.run, 0), all_named)
    if report.feedback.unmatched:
        advice = "It counts once its exchange arrives. If none does, check the ids and task names that you send."
        found.append(
            Notice("unmatched_feedback", f"Feedback that matches nothing: {report.feedback.unmatched:,}. {advice}")
        )
    if report.feedback.ambiguous:
        advice = (
            "Its task or reply id is shared, so it is not counted. Send `user` beside `task`, or use X-Splitvane-Id."
        )
        found.append(Notice("ambiguous_feedback", f"Ambiguous feedback: {report.feedback.ambiguous:,}. {advice}"))
    for name, scorer in report.scorers.items():
        if scorer.failing:
            message = f"The scorer {name} is failing ({scorer.failing}). Check its settings under [scorers.{name}]."
            found.append(Notice("scorer_failing", message))
    for event, advice in _ADVICE.items():
        if count := report.events.get(event):
            what = EVENTS[event]
            found.append(Notice(event, f"{what[0].upper()}{what[1:]}: {count:,}. {advice}"))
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
