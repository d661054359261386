"""Makes the candidate groups of some tasks, and gives each a plain title."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from splitvane.analysis import wording
from splitvane.analysis.explain import topics
from splitvane.analysis.explain.findings import ExplainedTask, GroupKind
from splitvane.arrays import Floats, Mask

Masking = Callable[[str], str]
"""Replaces secrets and personal data in a text."""

LEAST_TASKS = 8
_LEAST_TOPIC_TASKS = 40
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_TITLE_SAMPLE = 150
_QUOTED_CHARS = 90
_RESULT_WORD = re.compile(r"(?<![\w-])[^\W\d_](?:[^\W\d]|-){2,30}(?![\w-])")
"""With no digit in it, so that it is no id, date or amount."""

_TITLES: dict[GroupKind, str] = {
    "model": "Answers from the model {}",
    "release": "Requests from the release {}",
    "segment": "Tasks in the segment {}",
    "tool_failed": "Tasks in which the tool {} failed",
    "tool_empty": "Tasks in which the tool {} came back empty",
    "tool_called": "Tasks that call the tool {}",
    "reply": "Replies that {}",
}
_RANGES: dict[GroupKind, str] = {"steps": "Tasks of {} steps", "length": "Answers of {} characters"}


@dataclass(frozen=True)
class Family:
    """The candidate groups of one kind and subject."""

    kind: GroupKind
    subject: str
    known: Mask
    """The tasks of which it is known whether they belong. Only these are compared."""
    members: Any
    """A sparse matrix, with a row for each group and a column for each task."""
    names: Sequence[Sequence[str]]
    """For each group, the labels that select exactly its tasks."""
    points: Floats | None = None
    """For topics, where each task lies."""

    def group(self, row: int) -> Mask:
        inside: Mask = self.members[[row]].toarray()[0] > 0
        return inside


def families(tasks: Sequence[ExplainedTask], kinds: Collection[GroupKind]) -> Iterator[Family]:
    for key in sorted({key for task in tasks for key in task.labels if key[0] in kinds}):
        yield _labelled(*key, [task.labels.get(key) for task in tasks])
    for kind in sorted({kind for task in tasks for kind in task.numbers if kind in kinds}):
        yield _ranges(kind, np.array([task.numbers.get(kind, np.nan) for task in tasks]))
    read = np.array([task.has_text for task in tasks])
    for key in sorted({key for task in tasks for key in task.texts if key[0] in kinds}):
        texts = [task.texts.get(key, "") for task in tasks]
        if key[0] == "tool_result":
            found = [_result_words(text) if known else None for text, known in zip(texts, read, strict=True)]
            yield _labelled(*key, found)
        elif key[0] != "topic":
            # Not to comment is known of every task, but a judge has issues only with the answers that it read.
            known = np.array([key in task.texts or key[0] == "comment" for task in tasks])
            yield _themes(*key, texts, known)
        elif read.sum() >= _LEAST_TOPIC_TASKS:
            rows, points = topics.topics([text for text, known in zip(texts, read, strict=True) if known])
            placed = np.zeros((len(tasks), points.shape[1]))
            placed[read] = points
            yield _family(*key, read, _widened(rows, read), [""] * len(rows), placed)


def _result_words(text: str) -> set[str]:
    return set(_RESULT_WORD.findall(text))


def _widened(rows: Mask, columns: Mask) -> Iterator[Any]:
    places = np.flatnonzero(columns)
    return (places[row] for row in rows)


def _family(
    kind: GroupKind,
    subject: str,
    known: Mask,
    groups: Iterator[Any],
    names: Sequence[str],
    points: Floats | None = None,
) -> Family:
    """`groups` gives the places of each one's tasks. Equal groups become one, and the tiny and the universal go."""
    merged, most = defaultdict[bytes, list[str]](list), known.sum() - LEAST_TASKS
    for places, name in zip(groups, names, strict=True):
        if LEAST_TASKS <= len(places) <= most:
            merged[np.asarray(places, np.int32).tobytes()].append(name)
    columns = np.frombuffer(b"".join(merged), np.int32)
    starts = np.cumsum([0, *(len(key) // 4 for key in merged)])
    members = sparse.csr_matrix((np.ones(len(columns), np.float32), columns, starts), (len(merged), len(known)))
    return Family(kind, subject, known, members, list(merged.values()), points)


def _labelled(kind: GroupKind, subject: str, labels: Sequence[Collection[str] | None]) -> Family:
    known, holders = np.array([each is not None for each in labels]), defaultdict[str, list[int]](list)
    for place, each in enumerate(labels):
        for label in each or ():
            holders[label].append(place)
    groups: dict[str, Any] = dict(holders)
    if kind in ("prompt", "tool_list"):
        # Here, to lack something is as much a change as to have it.
        common = {label: places for label, places in holders.items() if len(places) >= LEAST_TASKS}
        groups = {f"- {label}": np.setdiff1d(np.flatnonzero(known), places, True) for label, places in common.items()}
        groups |= {f"+ {label}": places for label, places in common.items()}
    return _family(kind, subject, known, iter(groups.values()), list(groups))


def _ranges(kind: GroupKind, numbers: Floats) -> Family:
    known = ~np.isnan(numbers)
    cuts = np.unique(np.quantile(numbers[known], _QUANTILES, method="nearest"))
    groups = {f"more than {cut:,.0f}": numbers > cut for cut in cuts}
    groups |= {f"at most {cut:,.0f}": numbers <= cut for cut in cuts}
    return _family(kind, "", known, map(np.flatnonzero, groups.values()), list(groups))


def _themes(kind: GroupKind, subject: str, texts: Sequence[str], known: Mask) -> Family:
    rows, centres = topics.themes([text for text in texts if text])
    return _family(kind, subject, known, _widened(rows, np.array(list(map(bool, texts)))), centres)


def title(family: Family, rows: Sequence[int], inside: Mask, tasks: Sequence[ExplainedTask], mask: Masking) -> str:
    """Of the union of these rows. Whatever comes from the traffic is masked before it is cut into words."""
    kind, subject, names = family.kind, mask(family.subject), family.names[rows[0]]

    def sample(chosen: Mask) -> list[ExplainedTask]:
        places = np.flatnonzero(chosen)
        return [tasks[place] for place in places[:: 1 + len(places) // _TITLE_SAMPLE]]

    def texts(chosen: Mask) -> list[str]:
        return [task.texts.get((kind, family.subject), "") for task in sample(chosen)]

    match kind:
        case "topic":
            # A placeholder, such as [email_1], is no keyword.
            ours = [re.sub(r"\[\w+_\d+\]", "", mask(text)) for text in texts(inside)]
            found = topics.keywords(ours, texts(family.known & ~inside))
            return f"Questions with words like {_quoted(found)}" if found else "One kind of question"
        case "tool_result":
            shown = [_shown_word(family.names[row], texts(family.group(row))[0], mask) for row in rows]
            return (
                f"Tasks in which the tool {subject} returned {_quoted(list(filter(None, shown)), 'or') or 'new text'}"
            )
        case "comment":
            return f"Comments like {_quoted([_cut(mask(names[0]))])}"
        case "judge_issue":
            return f"Answers in which {subject} finds issues like {_quoted([_cut(mask(names[0]))])}"
        case "scorer":
            counts = Counter(label for task in sample(inside) for label in task.labels[kind, family.subject] if label)
            kinds = list(filter(None, names)) or [label for label, _ in counts.most_common(3)]
            return f"Answers that {subject} flags ({', '.join(kinds).replace('_', ' ')})"
        case "prompt":
            change = next((name for name in names if name[0] == "+"), names[0])
            verb = "says" if change[0] == "+" else "does not say"
            return f"Tasks in which the caller's prompt {verb} {_quoted([_cut(mask(change[2:]))])}"
        case "tool_list":
            offers = (f"{'has' if name[0] == '+' else 'lacks'} {_cut(mask(name[2:]))}" for name in names[:3])
            return f"Tasks in which the tool list {wording.listing(offers)}"
    return (_TITLES | _RANGES)[kind].format(_cut(mask(names[0])))


def _shown_word(candidates: Sequence[str], context: str, mask: Masking) -> str | None:
    return max(sorted(_result_words(mask(context)).intersection(candidates)), key=len, default=None)


def _cut(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}…"


def _quoted(texts: Sequence[str], conjunction: str = "and") -> str:
    *others, last = [f"“{text}”" for text in texts] or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last
