"""The simulated judge. Like a real one, it sees the conversation but not the prompt, and it is sometimes wrong."""

import json
import re
from random import Random
from typing import Any

MISJUDGED = 0.08


def _grade(score: int, reasoning: str, issue: str | None = None) -> dict[str, Any]:
    return {
        "reasoning": f"Simulated judge: {reasoning}",
        "issues": [issue] if issue else [],
        "strengths": [] if issue else ["Names the cause and gives one command."],
        "suggestions": ["Quote the tool results."] if issue else [],
        "score": score,
    }


def grade(record: str) -> dict[str, Any]:
    """A grade from 1 to 3 for the record that the judge scorer sends. Of two replies, 1 and 3 choose a side."""
    shown = json.loads(record)
    reply = shown["reply"]["text"]
    if reply.startswith('{"A":'):
        sides = (json.dumps(shown | {"reply": side}) for side in json.loads(reply).values())
        first, second = (grade(side)["score"] for side in sides)
        return _grade(2 + (second > first) - (second < first), f"A is worth {first}, and B {second}.")
    results = " ".join(call["result"] or "" for turn in shown["conversation"] for call in turn.get("tool_calls", ()))
    command = re.search(r"`(?:bash\n)?([^`\n]+)\n?`", reply)
    reading = re.search(r"(?<= )\d+", reply)
    if Random(record).random() < MISJUDGED:
        return _grade(2, "the reply is plausible, but says little about why.", "It could explain more.")
    if not command or not reading:
        return _grade(1, "the reply names no cause and no fix.", "It does not answer the question.")
    if command[1] not in results:
        return _grade(1, "the runbook gives another command.", f"`{command[1]}` is in no tool result.")
    if f": {reading[0]}}}" not in results:
        return _grade(2, "the command is the runbook's, but the figure is wrong.", f"{reading[0]} is not the reading.")
    return _grade(3, "the figure is the one measured, and the command is the runbook's.")
