"""What the provenance scorer catches and wrongly flags on labelled answers, and how fast it is.

The rules were developed on these rows, so unseen rows will do somewhat worse.

Run: SPLITVANE_TEST_DATA=FOLDER python -m benchmarks.provenance [--seed N | --alarms]
     python -m benchmarks.provenance --speed
"""

import argparse
import gzip
import json
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from splitvane.protocols.chat import transcript_of
from splitvane.scorers.contract import Score
from splitvane.scorers.provenance import Provenance
from splitvane.scorers.safety import Safety
from splitvane.scorers.signals import Signals
from splitvane.transcript import Message, ToolCall, Transcript

Row = dict[str, Any]
Spans = list[tuple[int, int]]


class Measure(NamedTuple):
    title: str
    data: str
    target: float
    selects: Callable[[Row], bool]
    of_faults: bool
    """It counts labelled faults that a finding overlaps. Otherwise it counts answers with any finding."""


def _planted(row: Row, kind: str) -> bool:
    return bool(row["meta"].get("planted", {}).get("kind") == kind)


def _with_working(row: Row, label: str) -> bool:
    return bool(row["meta"]["task"] == "working" and row["label"] == label)


MEASURES = (
    Measure("tau: changed digit caught", "tau", 0.93, lambda row: _planted(row, "digit"), True),
    Measure("tau: a real number in the wrong place caught", "tau", 0.40, lambda row: _planted(row, "swap"), True),
    Measure("tau: clean answers flagged", "tau", 0.03, lambda row: row["label"] == "presumed_clean", False),
    Measure("RAGTruth: faulty spans with a digit caught", "ragtruth", 0.50, lambda row: row["label"] != "clean", True),
    Measure(
        "RAGTruth: clean answers with a digit flagged",
        "ragtruth",
        0.02,
        lambda row: row["label"] == "clean" and bool(re.search(r"\d", row["answer"])),
        False,
    ),
    Measure("UHGEval: faulty numbers caught", "uhgeval", 0.88, lambda row: True, True),
    Measure("TAT-QA with working: caught", "tatqa", 0.95, lambda row: _with_working(row, "hallucinated"), True),
    Measure("TAT-QA with working: clean flagged", "tatqa", 0.03, lambda row: _with_working(row, "clean"), False),
    Measure("commands: false claims caught", "commands", 0.95, lambda row: row["label"] == "hallucinated", True),
    Measure("commands: true claims and advice flagged", "commands", 0.01, lambda row: row["label"] == "clean", False),
)


def load(folder: Path, name: str) -> list[Row]:
    with gzip.open(folder / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def violations(row: Row) -> Spans:
    score = Provenance().score(transcript_of(row["messages"], row["answer"]))
    findings = score.findings if isinstance(score, Score) else ()
    return [(finding.start, finding.end) for finding in findings if finding.severity != "unverified"]


def exact_match(row: Row) -> Spans:
    """The baseline: numbers that the context does not have, character for character."""
    number = re.compile(r"\d+(?:[.,]\d+)*")
    known = set(number.findall(" ".join(m["content"] or "" for m in row["messages"] if m["role"] != "assistant")))
    return [match.span() for match in number.finditer(row["answer"]) if match[0] not in known]


def faults(row: Row, with_digit: bool = True) -> Spans:
    """The labelled spans. A false claim to have run a command has none, and stands for its whole answer."""
    spans = row["meta"].get("spans", [{"start": 0, "end": len(row["answer"]), "has_digit": True}])
    return [(span["start"], span["end"]) for span in spans if span["has_digit"] or not with_digit]


def overlaps(fault: tuple[int, int], flags: Spans) -> bool:
    return any(start < fault[1] and fault[0] < end for start, end in flags)


def outcomes(measure: Measure, rows: list[Row], flag: Callable[[Row], Spans] = violations) -> Iterator[bool]:
    for row in filter(measure.selects, rows):
        if not measure.of_faults:
            yield bool(flag(row))
        elif labelled := faults(row):
            flags = flag(row)
            yield from (overlaps(fault, flags) for fault in labelled)


def with_a_changed_digit(rows: list[Row], rng: random.Random) -> Iterator[Row]:
    """Each answer with one digit of one number changed, blind to any rule. A list's numbering is left alone."""
    for row in rows:
        answer = row["answer"]
        found = re.finditer(r"(?m)^[^\w\n]*\d+[.)](?!\d)|(\d+(?:[.,]\d+)*)", answer)
        if numbers := [match for match in found if match[1]]:
            start, end = rng.choice(numbers).span()
            at = rng.choice([at for at in range(start, end) if answer[at].isdigit()])
            digit = rng.choice([digit for digit in "0123456789"[at == start :] if digit != answer[at]])
            span = {"start": start, "end": end, "has_digit": True}
            yield row | {"answer": answer[:at] + digit + answer[at + 1 :], "meta": {"spans": [span]}}


def _share(results: Iterator[bool]) -> str:
    counted = list(results)
    return f"{sum(counted) / len(counted):.1%} ({sum(counted)}/{len(counted)})"


def print_accuracy(folder: Path, seed: int) -> None:
    data = {name: load(folder, name) for name in {measure.data for measure in MEASURES}}
    print("| | exact string match | provenance | target |\n| --- | --- | --- | --- |")
    for measure in MEASURES:
        rows = data[measure.data]
        target = f"{'≥' if measure.of_faults else '≤'} {measure.target:.0%}"
        baseline = "" if measure.data == "commands" else _share(outcomes(measure, rows, exact_match))
        print(f"| {measure.title} | {baseline} | {_share(outcomes(measure, rows))} | {target} |")
    for task in sorted({row["meta"]["task"] for row in data["ragtruth"]}):
        rows = [row for row in data["ragtruth"] if row["meta"]["task"] == task]
        for measure in (each for each in MEASURES if each.data == "ragtruth"):
            title = measure.title.replace(":", f", {task} only:")
            print(f"| {title} | {_share(outcomes(measure, rows, exact_match))} | {_share(outcomes(measure, rows))} | |")
    flagged = [(row, violations(row)) for row in data["ragtruth"] if row["label"] != "clean"]
    caught = [[overlaps(fault, flags) for fault in faults(row, with_digit=False)] for row, flags in flagged]
    print(f"| RAGTruth: faulty spans of all kinds caught | | {_share(chain.from_iterable(caught))} | |")
    print(f"| RAGTruth: faulty answers of all kinds with a fault caught | | {_share(map(any, caught))} | |")
    bare = [row for row in data["tatqa"] if row["meta"]["task"] != "working"]
    for label, title in (("hallucinated", "caught"), ("clean", "clean flagged")):
        share = _share(bool(violations(row)) for row in bare if row["label"] == label)
        print(f"| TAT-QA with no working: {title} | | {share} | |")
    for name, title in (("tau", "tau"), ("ragtruth", "RAGTruth")):
        clean = [row for row in data[name] if row["label"].endswith("clean")]
        planted = with_a_changed_digit(clean * 3, random.Random(seed))
        share = _share(overlaps(faults(row)[0], violations(row)) for row in planted)
        print(f"| {title}: a digit changed afresh caught | | {share} | |")
    print("\nThe rules were developed on these rows. Unseen rows will do somewhat worse.")


def print_alarms(folder: Path) -> None:
    print("| data | answers | answers with a safety or signals finding |\n| --- | --- | --- |")
    for name in ("tau", "ragtruth", "uhgeval", "tatqa", "llmbar", "commands"):
        rows = load(folder, name)
        kinds: Counter[str] = Counter()
        for row in rows:
            transcript = transcript_of(row["messages"], row["answer"])
            scores = (Safety().score(transcript), Signals().score(transcript))
            kinds.update({found.kind for score in scores if isinstance(score, Score) for found in score.findings})
        print(f"| {name} | {len(rows)} | {', '.join(f'{kind} {n}' for kind, n in kinds.most_common()) or 'none'} |")


def exchange(context_bytes: int, as_json: bool, rng: random.Random, first_host: int = 0) -> Transcript:
    """An operations agent's answer, with sourced, converted and invented figures, over a result dense with values."""
    hosts: list[Row] = []
    lines: list[str] = []
    size = 0
    while size < context_bytes:
        host = {
            "host": f"web-{first_host + len(hosts):02}",
            "ip": f"10.0.{rng.randrange(256)}.{rng.randrange(256)}",
            "seen": f"2026-03-{rng.randint(10, 28)}T{rng.randint(10, 23)}:{rng.randint(10, 59)}:00Z",
            "cpu_percent": round(rng.uniform(1, 99), 1),
            "memory_bytes": rng.randrange(2**30, 2**34),
            "latency_ms": rng.randrange(20, 2000),
            "note": "healthy after the last deploy, with no open incidents",
        }
        hosts.append(host)
        lines.append(json.dumps(host) if as_json else " ".join(f"{name}={value}" for name, value in host.items()))
        size += len(lines[-1]) + 1
    answer = "I ran `fleet status --all`.\n" + "".join(
        f"- {host['host']} ({host['ip']}): CPU {host['cpu_percent']}%, memory {host['memory_bytes'] / 2**30:.1f} GiB.\n"
        for host in rng.sample(hosts, 3)
    )
    answer += (
        f"In total {rng.randrange(10_000, 99_999)} requests failed, and the queue is {rng.uniform(1, 9):.3f} s behind."
    )
    result = f"[{','.join(lines)}]" if as_json else "\n".join(lines)
    call = ToolCall("shell", '{"command": "fleet status --all"}', result=result)
    return Transcript(answer, (Message("user", "How is the fleet?"), Message("assistant", tool_calls=(call,))))


def print_speed() -> None:
    rng = random.Random(0)
    print("| context | median, ms of CPU | p99 | runs |\n| --- | --- | --- | --- |")
    for size, runs in ((10_000, 500), (100_000, 30), (1_000_000, 5)):
        for as_json in (True, False):
            spent = []
            for _ in range(runs):
                transcript = exchange(size, as_json, rng)
                started = time.process_time()
                Provenance().score(transcript)
                spent.append(1000 * (time.process_time() - started))
            median, worst = np.percentile(spent, [50, 99])
            print(
                f"| {size // 1000} KB of {'JSON' if as_json else 'log lines'} | {median:.1f} | {worst:.1f} | {runs} |"
            )


def print_growing_speed(invented: bool) -> None:
    """One scorer sees each answer of a conversation, as it does in a hub. Each turn adds a tool result of 2 KB."""
    rng, scorer, spent = random.Random(0), Provenance(), []
    for _ in range(10):
        messages: tuple[Message, ...] = ()
        for turn in range(50):
            latest = exchange(2000, True, rng, first_host=20 * turn)
            answer = latest.answer if invented else latest.answer.rpartition("\n")[0]
            transcript = Transcript(answer, (*messages, *latest.messages))
            # A scorer's process gets a copy of the conversation each time, and not the same objects.
            transcript = msgspec.json.decode(msgspec.json.encode(transcript), type=Transcript)
            started = time.process_time()
            scorer.score(transcript)
            spent += [1000 * (time.process_time() - started)] * (turn >= 45)
            messages = (*transcript.messages, Message("assistant", latest.answer))
    median, worst = np.percentile(spent, [50, 99])
    title = f"a conversation grown to 100 KB of JSON{'' if invented else ', with no invented figure'}"
    print(f"| {title} | {median:.1f} | {worst:.1f} | {len(spent)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--speed", action="store_true", help="time it on made-up contexts, which needs no data")
    parser.add_argument("--alarms", action="store_true", help="count what the safety and signals scorers find instead")
    parser.add_argument("--seed", type=int, default=41, help="for the digits that are changed afresh")
    options = parser.parse_args()
    if options.speed:
        print_speed()
        print_growing_speed(invented=True)
        print_growing_speed(invented=False)
    elif not (folder := os.environ.get("SPLITVANE_TEST_DATA")):
        parser.error("set SPLITVANE_TEST_DATA to the folder that holds scoring/, or use --speed")
    elif options.alarms:
        print_alarms(Path(folder) / "scoring")
    else:
        print_accuracy(Path(folder) / "scoring", options.seed)


if __name__ == "__main__":
    main()
