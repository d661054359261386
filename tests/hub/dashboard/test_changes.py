import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.hub.dashboard.changes import changes
from splitvane.plan import Change

prompts = st.text("ab .\n磁", min_size=1, max_size=60)


def side(found, signs):
    lines = (line for block in found.prompt for line in block.lines if line.sign in signs)
    return ["".join(text for text, _ in line.pieces) for line in lines]


def stressed(found):
    lines = (line for block in found.prompt for line in block.lines)
    return [(line.sign, text) for line in lines for text, kind in line.pieces if kind == "changed"]


@given(prompts, prompts)
def test_both_prompts_can_be_read_back_from_their_diff(before, after):
    found = changes(Change(prompt=before), Change(prompt=after), None)
    if before == after:
        assert found.prompt == []
    else:
        assert (side(found, ("", "-")), side(found, ("", "+"))) == (before.splitlines(), after.splitlines())


def test_a_swap_stresses_the_words_that_differ_and_folds_the_rest_of_the_callers_prompt():
    callers = "".join(f"Rule {n}.\n" for n in range(20)) + "Answer at once, and be polite."
    found = changes(Change(), Change(swap=("at once", "slowly")), callers)
    assert stressed(found) == [("-", "at once"), ("+", "slowly")]
    assert [len(block.lines) for block in found.prompt if block.folded] == [16]


def test_a_swap_shows_though_no_callers_prompt_has_been_seen():
    found = changes(Change(), Change(swap=("Be quick.", "Be careful.")), None)
    assert (side(found, ("-",)), side(found, ("+",))) == (["Be quick."], ["Be careful."])


def test_only_settings_that_differ_are_listed():
    found = changes(Change(model="m", body={"top_p": 1}), Change(model="m", body={"temperature": 0.2}), "Hi.")
    assert found == ([], {"body.top_p": ("1", None), "body.temperature": (None, "0.2")}, None, False)


@pytest.mark.parametrize("repeats", [0, 500, 5000])
@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ("退款不得超过五百元。", "退款不得超过五千元。", [("-", "百"), ("+", "千")]),
        ("你可以退款。", "你不可以退款。", [("+", "不")]),
        ("返金できます。", "返金できません。", [("-", "す"), ("+", "せん")]),
        ("Refund up to 500 dollars. ", "Refund up to 5000 dollars. ", [("-", "500 "), ("+", "5000 ")]),
    ],
)
def test_only_what_changed_is_stressed_however_long_the_paragraph(before, after, marked, repeats):
    filler = "请礼貌地回答问题。" * repeats
    found = changes(Change(prompt=(filler + before) * 2 + filler), Change(prompt=(filler + after) * 2 + filler), None)
    shown = [text for line in found.prompt[0].lines for text, kind in line.pieces if kind != "folded"]

    assert sorted(stressed(found)) == sorted(marked * 2)
    assert len("".join(shown)) < 1500


def test_a_prompt_is_not_compared_with_a_callers_prompt_that_is_unknown():
    found = changes(Change(), Change(prompt="Be kind.\nBe brief."), None)

    assert found.replaced_by == "arm"
    assert side(found, ("",)) == ["Be kind.", "Be brief."]
    assert side(found, ("+", "-")) == []


@given(st.text("xyab .\n", max_size=60), prompts, st.booleans())
def test_a_page_that_leaves_the_hub_has_no_word_that_only_the_callers_prompt_has(callers, written, is_control):
    arms = (Change(prompt=written), Change())[:: 1 if is_control else -1]
    found = changes(*arms, callers, masked=True)

    assert not {"x", "y"} & set("".join(side(found, ("", "+", "-"))))
