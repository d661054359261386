"""How often `explain` finds a planted cause, or one that is not there: `python -m benchmarks.explain`.

It needs BANKING77 and tau-bench's airline conversations, in `conversations/` under `SPLITVANE_TEST_DATA`.
"""

import argparse
import csv
import gzip
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace as changed

from benchmarks import explain_questions
from splitvane.analysis.explain import topics
from splitvane.analysis.explain.findings import ExplainedTask, GroupFinding
from splitvane.analysis.explain.questions import Analysis
from splitvane.analysis.metrics import FEEDBACK
from splitvane.hub.explaining.tasks import fixed_sentences, reduced
from splitvane.scorers.masking import mask
from splitvane.store.rated_tasks import RatedTask
from splitvane.transcript import Message, Tool, ToolCall, Transcript

Random = np.random.Generator
SUCCESS = FEEDBACK["task_success"]
QUESTIONS, INTENTS = 2000, 20
RUNS_A_SAMPLE = 10


def data(name: str) -> Path:
    return Path(os.environ["SPLITVANE_TEST_DATA"]) / "conversations" / name


@cache
def banking() -> list[tuple[str, str]]:
    with gzip.open(data("banking77.csv.gz"), "rt") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def asked(texts: Sequence[str], failed: Sequence[bool], users: Sequence[int], treated: Sequence[bool]) -> Analysis:
    tasks = [
        ExplainedTask(str(place), users[place], 1.0 - failed[place], treated[place], texts={("topic", ""): text})
        for place, text in enumerate(texts)
    ]
    return Analysis(tasks, SUCCESS, str)


def is_the_intent(findings: Sequence[GroupFinding], planted: np.ndarray) -> bool:
    """The top group is at least half that intent, and holds at least half of it."""
    hits = planted[list(map(int, findings[0].exchanges))].sum() if findings else 0
    return bool(findings) and 2 * hits >= max(findings[0].size, planted.sum())


def intents(name: str, questions: Sequence[tuple[str, str]], runs: int, rng: Random) -> None:
    """Topics never see an outcome, so one sample's are found once, and serve several runs."""
    texts, labels = (np.array(column) for column in zip(*questions, strict=True))
    find_topics, results = topics.topics, []
    for _ in range(runs // RUNS_A_SAMPLE):
        chosen = rng.choice(np.unique(labels), INTENTS, replace=False)
        sample = rng.permutation(np.flatnonzero(np.isin(labels, chosen)))[:QUESTIONS]
        said, count = texts[sample].tolist(), len(sample)
        found = find_topics(said)
        topics.topics = lambda _, found=found: found
        for intent in chosen[:RUNS_A_SAMPLE]:
            planted, alone = labels[sample] == intent, np.arange(count)
            arms, draws = rng.random(count) < 0.5, rng.random(count)
            # Returning users keep to one intent, and differ in how often they fail.
            users = np.unique(labels[sample], return_inverse=True)[1] * 100 + rng.lognormal(1, 1, count).astype(int)
            proneness, user_arms = (
                rng.beta(0.6, 3.4, users.max() + 1)[users],
                (rng.random(users.max() + 1) < 0.5)[users],
            )
            failing = asked(said, draws < np.where(planted, 0.45, 0.15), alone, arms).failures()
            harmed = asked(said, draws < np.where(arms, np.where(planted, 0.7, 0.15), 0.25), alone, arms)
            results.append(
                [
                    is_the_intent(failing.findings, planted),
                    is_the_intent(harmed.experiment("b", "a").findings, planted),
                    bool(asked(said, draws < 0.15, alone, arms).failures().findings),
                    bool(asked(said, draws < proneness, users, arms).failures().findings),
                    bool(asked(said, draws < proneness, users, user_arms).experiment("b", "a").findings),
                ]
            )
    topics.topics = find_topics
    print(f"| {name} | {len(results)} | {' | '.join(f'{share:.1%}' for share in np.mean(results, 0))} |", flush=True)


@dataclass(frozen=True)
class Conversation:
    transcript: Transcript
    success: bool
    model: str = "gpt-4o"
    release: str = "1.4.0"


@cache
def airline() -> list[Conversation]:
    with gzip.open(data("airline.jsonl.gz"), "rt") as file:
        rows = list(map(json.loads, file))
    names = {
        call["function"]["name"] for row in rows for each in row["messages"] for call in each.get("tool_calls") or ()
    }
    return [Conversation(_transcript(row["messages"], sorted(names)), bool(row["success"])) for row in rows]


def _transcript(messages: list[dict], tools: Sequence[str]) -> Transcript:
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    turns = [
        Message(
            each["role"],
            each["content"] or "",
            tuple(
                ToolCall(call["function"]["name"], result=results.get(call["id"]))
                for call in each.get("tool_calls") or ()
            ),
        )
        for each in messages
        if each["role"] in ("user", "assistant")
    ]
    last = max(place for place, turn in enumerate(turns) if turn.role == "assistant")
    return Transcript(turns[last].text, tuple(turns[:last]), messages[0]["content"], tools=tuple(map(Tool, tools)))


def _with(conversation: Conversation, **fields: object) -> Conversation:
    return replace(conversation, transcript=changed(conversation.transcript, **fields))


def _results(tool: str, rewrite: Callable[[str], str]) -> Callable[[Conversation, Random], Conversation | None]:
    def plant(conversation: Conversation, _: Random) -> Conversation | None:
        def turn(message: Message) -> Message:
            calls = (changed(c, result=rewrite(c.result or "")) if c.name == tool else c for c in message.tool_calls)
            return changed(message, tool_calls=tuple(calls))

        messages = tuple(map(turn, conversation.transcript.messages))
        return _with(conversation, messages=messages) if messages != conversation.transcript.messages else None

    return plant


def _new_topic(conversation: Conversation, rng: Random) -> Conversation:
    lost = [text for text, intent in banking() if intent == "lost_or_stolen_card"]
    return _with(conversation, messages=(Message("user", str(rng.choice(lost))),), answer="Please call your bank.")


@dataclass(frozen=True)
class Incident:
    name: str
    plant: Callable[[Conversation, Random], Conversation | None]
    """None where it does not touch the conversation."""
    kind: str
    named: str = ""
    """What the top finding's title must hold."""
    reach: float = 1.0
    """The share of conversations since the onset that it may touch."""
    harm: float = 0.5
    """The share of their successes that fail."""


INCIDENTS = (
    Incident(
        "A sentence is added to the prompt",
        lambda c, _: _with(c, prompt=c.transcript.prompt + "\nNever offer a refund."),
        "prompt",
        "Never offer a refund",
    ),
    Incident(
        "Another model answers 60% of tasks",
        lambda c, _: replace(c, model="gpt-4o-mini"),
        "model",
        "gpt-4o-mini",
        0.6,
        0.8,
    ),
    Incident(
        "A new release reaches 70% of tasks", lambda c, _: replace(c, release="1.5.0"), "release", "1.5.0", 0.7, 0.7
    ),
    Incident("A tool leaves the tool list", lambda c, _: _with(c, tools=c.transcript.tools[1:]), "tool_list", "lacks"),
    Incident(
        "A tool fails in 60% of its tasks",
        _results("get_reservation_details", lambda _: "Error: upstream timed out"),
        "tool_failed",
        "get_reservation_details",
        0.6,
        0.9,
    ),
    Incident(
        "A lookup comes back empty in 70% of its tasks",
        _results("get_reservation_details", lambda _: "[]"),
        "tool_empty",
        "get_reservation_details",
        0.7,
        0.9,
    ),
    Incident(
        "A tool returns stale data in 60% of its tasks",
        _results("get_reservation_details", lambda text: '{"source": "archive", ' + text[1:]),
        "tool_result",
        "get_reservation_details",
        0.6,
        0.9,
    ),
    Incident("A new topic makes up 40% of tasks", _new_topic, "topic", "card", 0.4, 0.9),
)
UNSEEN = Incident("Quality falls, and nothing in the traffic changes", lambda c, _: c, "")


def incident_findings(incident: Incident, rng: Random, before: int = 600, after: int = 300) -> Sequence[GroupFinding]:
    """The prompt holds the date throughout, and a model that does no harm answers a fifth of tasks."""
    tasks, sentences = [], cache(fixed_sentences)
    for place in range(before + after):
        conversation = airline()[rng.integers(len(airline()))]
        conversation = _with(
            conversation, prompt=f"Today is 2027-01-{1 + place // 100:02}.\n{conversation.transcript.prompt}"
        )
        conversation = replace(conversation, model="gpt-4.1") if rng.random() < 0.2 else conversation
        if place >= before and rng.random() < incident.reach and (planted := incident.plant(conversation, rng)):
            conversation = replace(planted, success=planted.success and rng.random() >= incident.harm)
        transcript, success, model, release = vars(conversation).values()
        rated = RatedTask(str(place), place, place, True, success, None, model, release, "ok", len(transcript.answer))
        tasks.append(
            reduced(rated, transcript, "", {}, treated=place >= before, fixed_topic=False, sentences=sentences)
        )
    return Analysis(tasks, SUCCESS, mask).change().findings


def incidents(runs: int, rng: Random) -> None:
    print("\n| Incident | Runs | The true cause is the top finding |\n| --- | --- | --- |")
    for incident in INCIDENTS:
        tops = [incident_findings(incident, rng)[:1] for _ in range(runs)]
        right = [any(top.kind == incident.kind and incident.named in top.title for top in each) for each in tops]
        print(f"| {incident.name} | {runs} | {np.mean(right):.0%} |", flush=True)
    blamed = [any(each.claim == "changed" for each in incident_findings(UNSEEN, rng)) for _ in range(2 * runs)]
    print(f"\n{UNSEEN.name}: a change is reported in {np.mean(blamed):.0%} of {2 * runs} runs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    print(
        "| Questions | Runs | The failing intent is top | The harmed intent is top | Any finding, with nothing planted "
        "| The same, with returning users | The same, between equal arms |\n" + "| --- " * 7 + "|"
    )
    intents("BANKING77", banking(), int(300 * options.scale), rng)
    intents("A Chinese online shop", explain_questions.questions(), int(200 * options.scale), rng)
    incidents(int(25 * options.scale), rng)
    print(f"\n{time.process_time():.0f} CPU-seconds.")


if __name__ == "__main__":
    main()
