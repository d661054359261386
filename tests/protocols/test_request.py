import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.plan import Change
from splitvane.protocols.apis import api_for
from splitvane.protocols.chat import CHAT
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.request import Request
from splitvane.protocols.responses import RESPONSES

USER = {"role": "user", "content": "Hi"}
MARKER = {"cache_control": {"type": "ephemeral"}}
REPLACE, APPEND, PREPEND = Change(prompt="New."), Change(append="After."), Change(prepend="Before.")


def system(content, role="system"):
    return {"role": role, "content": content}


def block(text, **more):
    return {"type": "text", "text": text} | more


def changed(api, body, *changes):
    return json.loads(Request(api, json.dumps(body).encode()).apply(changes))


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ([system("Old."), USER], REPLACE, [system("New."), USER]),
        ([system("Old."), USER], APPEND, [system("Old.\n\nAfter."), USER]),
        ([system("Old.", "developer"), USER], PREPEND, [system("Before.\n\nOld.", "developer"), USER]),
        (
            [system("It is 3 May. Be formal."), USER],
            Change(swap=("formal", "warm")),
            [system("It is 3 May. Be warm."), USER],
        ),
        ([USER], REPLACE, [system("New."), USER]),
        ([USER], Change(prepend="A", append="B"), [system("A\n\nB"), USER]),
        ([system("A"), system("B"), USER], REPLACE, [system("New."), USER]),
        ([system("A"), system("B"), USER], APPEND, [system("A"), system("B\n\nAfter."), USER]),
        ([system("A"), USER, system("Remember.")], REPLACE, [system("New."), USER, system("Remember.")]),
        ([USER, system("Remember.")], APPEND, [system("After."), USER, system("Remember.")]),
        ([USER, system("Old.")], REPLACE, [USER, system("New.")]),
        ([system("A"), USER, system("B")], Change(swap=("B", "C")), [system("A"), USER, system("C")]),
        ([system([block("A", **MARKER), block("B")])], REPLACE, [system([block("New.", **MARKER)])]),
        ([system("A"), system([block("B", **MARKER)])], REPLACE, [system([block("New.", **MARKER)])]),
        ([system([block("A", **MARKER)])], APPEND, [system([block("A\n\nAfter.", **MARKER)])]),
        ([system([block("A"), block("B")])], Change(swap=("B", "")), [system([block("A")])]),
        ([system(None), USER], APPEND, [system("After."), USER]),
        ([system([]), USER], REPLACE, [system("New."), USER]),
    ],
)
def test_a_chat_prompt_is_changed_where_it_stands(before, change, after):
    assert changed(CHAT, {"messages": before}, change) == {"messages": after}


ATTRIBUTION = block("x-anthropic-billing-header: cc_version=2")


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (None, APPEND, "After."),
        ("Old.", PREPEND, "Before.\n\nOld."),
        ([block("A"), block("B", **MARKER)], REPLACE, [block("New.", **MARKER)]),
        ([ATTRIBUTION, block("A", **MARKER)], REPLACE, [ATTRIBUTION, block("New.", **MARKER)]),
        ([ATTRIBUTION, block("A")], PREPEND, [ATTRIBUTION, block("Before.\n\nA")]),
        ([ATTRIBUTION], APPEND, [ATTRIBUTION, block("After.")]),
    ],
)
def test_a_messages_prompt_keeps_its_markers_and_attribution(before, change, after):
    assert changed(MESSAGES, {"system": before, "messages": [USER]}, change) == {"system": after, "messages": [USER]}


TOOLS = {"type": "additional_tools", "role": "developer", "tools": []}
LATER_TURN = {"previous_response_id": "resp_1", "input": [system("For now.", "developer")]}


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ({"input": "Hi"}, APPEND, {"input": "Hi", "instructions": "After."}),
        ({"instructions": "A", "input": [system("B"), USER]}, REPLACE, {"instructions": "New.", "input": [USER]}),
        ({"input": [TOOLS, system("A"), USER]}, REPLACE, {"input": [TOOLS, system("New."), USER]}),
        (LATER_TURN | {"instructions": "A"}, REPLACE, LATER_TURN | {"instructions": "New."}),
        (LATER_TURN, APPEND, LATER_TURN | {"instructions": "After."}),
    ],
)
def test_a_responses_prompt_is_its_instructions_and_leading_items(before, change, after):
    assert changed(RESPONSES, before, change) == after


def test_fields_are_merged_and_the_model_is_set():
    body = {"messages": [], "model": "a", "reasoning": {"effort": "low", "summary": "auto"}, "text": None}
    change = Change(model="b", body={"reasoning": {"effort": "high"}, "text": {"verbosity": "low"}, "top_p": 0.5})

    assert changed(CHAT, body, change) == {
        "messages": [],
        "model": "b",
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"verbosity": "low"},
        "top_p": 0.5,
    }


def test_a_swap_never_acts_on_what_another_arm_added():
    result = changed(
        CHAT, {"messages": [system("Be formal.")]}, Change(append="Stay formal."), Change(swap=("formal", "warm"))
    )

    assert result["messages"] == [system("Be warm.\n\nStay formal.")]


def test_numbers_and_half_emoji_are_written_back_as_they_came():
    odd = rb'[1e999,0.10000000000000000001,340282366920938463463374607431768211457,"cut \ud83d","\\ud83d"]'
    body = b'{"x":%b,"messages":[{"role":"system","content":"A \\udc00","y":%b}]}' % (odd, odd)

    assert Request(CHAT, body).apply([APPEND]) == body.replace(b"udc00", rb"udc00\n\nAfter.")


def test_a_change_outside_the_body_leaves_the_very_bytes():
    body = b' { "messages" : [ ] , "a": 1, "a": 2 } '

    assert Request(CHAT, body).apply([Change(headers={"x-version": "2"})]) is body


words = st.text(st.characters() | st.sampled_from('\ud83d\udc00"\\'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
extras = st.dictionaries(words.map("x_".__add__), values, max_size=3)
PLACES = {
    CHAT: lambda prompt, extra: {"messages": [system(prompt) | extra, USER | extra]},
    RESPONSES: lambda prompt, extra: {"instructions": prompt, "input": [USER | extra]},
    MESSAGES: lambda prompt, extra: {"system": [block(prompt, **extra)], "messages": [USER | extra]},
}


@given(st.sampled_from(list(PLACES)), words, extras, extras, st.sampled_from([None, 2]), st.text(min_size=1))
def test_a_rewrite_changes_the_prompt_and_nothing_else(api, prompt, inner, outer, indent, added):
    body = json.dumps(PLACES[api](f"P{prompt}", inner) | outer, indent=indent).encode()

    for change, result in ((Change(prompt=added), added), (Change(append=added), f"P{prompt}\n\n{added}")):
        expected = json.loads(json.dumps(PLACES[api](result, inner) | outer))
        assert json.loads(Request(api, body).apply([change])) == expected


@pytest.mark.parametrize(
    ("path", "api"),
    [
        ("/openai/deployments/x/chat/completions?api-version=1", CHAT),
        ("/chat/completions/", CHAT),
        ("/api/v1/responses?beta=true", RESPONSES),
        ("/anthropic/v1/messages", MESSAGES),
        ("/v1/chat/completions/chatcmpl-1", None),
        ("/v1/responses/compact", None),
        ("/v1/messages/count_tokens", MESSAGES),
        ("/v1/threads/t1/messages", None),
        ("/v1/files?next=/responses", None),
    ],
)
def test_an_api_is_known_under_any_prefix_and_other_operations_are_not(path, api):
    assert api_for(path) is api


def test_a_great_many_system_messages_become_one():
    turns = [system("A"), system([block("B"), block("C")])] * 5000

    assert changed(CHAT, {"messages": [*turns, USER]}, REPLACE) == {"messages": [system("New."), USER]}


@pytest.mark.parametrize("number", [b"0.10000000000000000001", b"1e999", b"1e-999", b"1.50", b"-0.0", b"9" * 40])
@pytest.mark.parametrize("after", [b"", b',"tools":[{"n":2.5}]', b',"name":"n"'])
def test_a_number_at_the_top_keeps_every_digit(number, after):
    body = b'{"messages":[],"n" : %b%b}' % (number, after)
    assert b'"n":%b%b}' % (number, after) in Request(CHAT, body).apply([Change(append="More.")])


@pytest.mark.parametrize("field", [b'"n":1.0,"tools":{"n":1}', b'",":1.5,"stop":["a",":01.5"]'])
def test_a_number_at_the_top_is_not_respelt_as_a_later_lookalike(field):
    assert field in Request(CHAT, b'{"messages":[],%b}' % field).apply([Change(append="More.")])
