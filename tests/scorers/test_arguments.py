"""Tool calls against their schemas, as the signals scorer checks them."""

import socket

import pytest

from splitvane.scorers.safety import Safety
from splitvane.scorers.signals import Signals
from splitvane.transcript import Tool
from tests.support.transcripts import after_calls, call

REFUND = Tool(
    "refund",
    parameters={
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "order": {"type": "string", "pattern": "^W[0-9]+$"},
            "amount": {"$ref": "#/$defs/money"},
            "items": {"type": "array", "uniqueItems": True},
        },
        "required": ["order"],
        "additionalProperties": False,
        "$defs": {"money": {"type": "number", "minimum": 0}},
    },
)


def pending(name, arguments, **fields):
    return after_calls("", tool_calls=(call(name, arguments),), **fields)


def test_a_call_that_the_agent_then_corrected_is_a_signal_and_no_breach_of_safety():
    wrong, right = call("refund", {"order": "W1", "note": "x"}, "Error: note"), call("refund", {"order": "W1"}, "ok")
    transcript = after_calls("It is refunded.", wrong, right, tools=(REFUND,))

    assert Safety().score(transcript).value == 1
    assert [(found.severity, found.kind) for found in Signals().score(transcript).findings] == [
        ("soft", "tool_arguments")
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("refund", {"amount": 5}, "'order' is a required property"),
        ("refund", {"order": "private-words"}, "$.order, `pattern`"),
        ("refund", {"order": "W1", "amount": -1}, "$.amount, `minimum`"),
        ("refund", {"order": "W1", "items": [{"a": 1}, {"a": 1}]}, "`uniqueItems`"),
        ("refund", {"order": "W1", "note": "private-words"}, "`additionalProperties`"),
        ("refund", '{"order": "private-words', "not JSON"),
        ("refnud", {"order": "W1"}, "not among the tools"),
    ],
)
def test_a_malformed_call_is_explained_without_its_values(name, arguments, reason):
    score = Signals().score(pending(name, arguments, tools=(REFUND,)))

    assert (score.value, score.parts["tool_arguments"]) == (0, 0)
    assert reason in score.findings[0].message
    assert "private-words" not in repr(score)


def test_a_remote_schema_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        tool = Tool("remote", parameters={"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"})

        assert Signals().score(pending("remote", {}, tools=(tool,))).value == 1
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "dictionary"},
        {"properties": 3},
        {"properties": {"a": {"pattern": "^(a+)+b?!$"}}},
        {"properties": {"a": {"pattern": "(?=b)"}}},
        {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
        {
            "$ref": "#/$defs/0",
            "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}},
        },
    ],
)
def test_a_broken_or_costly_schema_ends_and_says_nothing_against_the_call(schema):
    arguments = {"a": "a" * 60 + "!", "a" * 60 + "!": 1}

    assert Signals().score(pending("odd", arguments, tools=(Tool("odd", parameters=schema),))).value == 1
