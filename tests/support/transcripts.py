"""Short ways to build a transcript, and to read what a scorer made of it."""

import json

from splitvane.transcript import Message, ToolCall, Transcript


def call(name="lookup", arguments=None, result=None, **fields):
    def text(value):
        return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return ToolCall(name, text(arguments or {}), result=text(result), **fields)


def after_calls(answer, *calls, question="Have a look, please.", **fields):
    """An answer that follows one question and these calls."""
    turns = (Message("assistant", tool_calls=(made,)) for made in calls)
    return Transcript(answer, (Message("user", question), *turns), **fields)


def spans(transcript, score, severity):
    return [transcript.answer[found.start : found.end] for found in score.findings if found.severity == severity]
